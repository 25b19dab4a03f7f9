"""What the plots draw, read back from their axes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ltsurv as lt
from ltsurv.workflow.results.plotting import plain_log_ticks

pytestmark = pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")


def quick(model):
    return lt.fit(model, method="independence", draws=100, random_seed=1)


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def fit():
    data = lt.datasets.veteran()
    data["_arm"] = np.where(data["trt"] == 1, "$5 < $6", "b")
    return quick(lt.regression(data, "karno + age + trt", time="time", event="status"))


@pytest.fixture(scope="module")
def turbine():
    data = lt.datasets.turbine()
    return quick(lt.regression(data, time=("lower", "upper"), weights="parts", family="weibull"))


@pytest.mark.parametrize(
    ("plot", "predict"), [(lt.plot_survival, lt.survival), (lt.plot_hazard, lt.hazard)]
)
def test_each_group_gets_its_standardised_curve_and_numbers_at_risk(fit, plot, predict):
    ax = plot(fit, by="trt")
    times, drawn = line(ax, "trt = 2")
    expected = predict(fit, lt.datasets.veteran().query("trt == 2"), times, standardize=True)
    assert drawn == pytest.approx(expected.median(("chain", "draw")).values)
    assert {"69", "68", "Number at risk"} <= {text.get_text() for text in ax.texts}


@pytest.mark.parametrize("rows", [3000, 30_000])
def test_a_large_group_is_drawn_to_within_a_line_width(rows):
    rng = np.random.default_rng(1)
    x = rng.normal(size=rows)
    fit = quick(
        lt.regression(pd.DataFrame({"x": x, "t": rng.exponential(np.exp(x))}), "x", time="t")
    )
    times, drawn = line(lt.plot_survival(fit), "Model")
    expected = lt.survival(fit, times=times[::6], standardize=True).median(("chain", "draw"))
    assert drawn[::6] == pytest.approx(expected.values, abs=0.003 if rows < 20_000 else 0.006)


def test_overlaid_fits_mark_the_end_of_follow_up_only_when_extrapolating(fit):
    assert legend(lt.plot_survival({"A": fit, "B": fit})) == ["A", "B", "Kaplan–Meier"]
    assert line(lt.plot_survival({"A": fit, "B": fit}, times=2000), "End of follow-up")[0][0] == 999


def test_new_rows_get_a_curve_each_and_no_data(fit):
    new = pd.DataFrame({"karno": [30, 90], "age": 60, "trt": 1}, index=["frail", "fit"])
    assert legend(lt.plot_survival(fit, new)) == ["frail", "fit"]
    with pytest.raises(ValueError, match="curves"):
        lt.plot_survival(fit, by="age")


def test_labels_show_as_typed(fit):
    assert legend(lt.plot_survival(fit, by="_arm"))[0] == r" _arm = \$5 < \$6"


def test_a_curve_is_conditional_on_the_first_entry_as_kaplan_meier_is():
    data = lt.datasets.veteran().query("time > 50").assign(entry=50)
    ax = lt.plot_survival(quick(lt.regression(data, time="time", event="status", entry="entry")))
    times, drawn = line(ax, "Model")
    assert (times[0], drawn[0], ax.get_ylabel()) == (50, 1, "Survival, given 50")


def test_a_weibull_is_a_line_of_slope_k_on_weibull_paper(turbine):
    ax = lt.plot_weibull(turbine)
    times, percent = line(ax, "Model")
    slope = np.polyfit(np.log(times), ax.yaxis.get_transform().transform(percent), 1)[0]
    assert slope == pytest.approx(1.4848, abs=0.05)
    assert ax.lines[0].get_ydata()[0] == pytest.approx(100 * 5 / 167)


def test_a_family_is_drawn_as_density_distribution_survival_and_hazard():
    t, law = np.linspace(0.1, 5, 20), stats.weibull_min(2, scale=3)
    panels = lt.plot_family("weibull", [{"k": 2, "scale": 3}], t)
    expected = [law.pdf(t), law.cdf(t), law.sf(t), law.pdf(t) / law.sf(t)]
    np.testing.assert_allclose([ax.lines[0].get_ydata() for ax in panels.flat], expected)
    with pytest.raises(ValueError, match='takes "scale", "k"'):
        lt.plot_family("ltw", {"scale": 1}, t)


@pytest.mark.parametrize(
    "plot",
    [
        lt.plot_survival,
        lt.plot_hazard,
        lt.plot_weibull,
        lt.plot_predictive,
        lt.plot_residuals,
        lambda fit, ax: lt.plot_calibration(fit, 186, ax=ax),
        lambda fit, ax: lt.plot_curves(lt.quantile(fit, q=[0.1, 0.5], standardize=True), ax=ax),
    ],
)
def test_plots_draw_on_the_given_axes_and_label_them(fit, turbine, plot):
    for each in (fit, turbine):
        ax = plt.subplots()[1]
        assert plot(each, ax=ax) is ax
        ax.figure.canvas.draw()
        assert all([ax.get_xlabel(), ax.get_ylabel(), ax.lines])


def test_coefficients_are_drawn_as_ratios(fit):
    drawn = lt.plot_coefficients(fit).lines[0].get_xdata()
    assert drawn == pytest.approx(np.median(np.exp(fit.draws["beta"][:, 1:]), axis=0))


@pytest.mark.parametrize(
    "limits", [(0.98, 1.01), (0.55, 1.25), (0.55, 2), (0.02, 5), (1e-7, 1e3), (0.1, 1e30)]
)
def test_a_ratio_axis_has_a_tick_at_one(limits):
    ax = plt.subplots(subplot_kw={"xscale": "log", "xlim": limits})[1]
    plain_log_ticks(ax.xaxis)
    assert "1" in [label.get_text() for label in ax.get_xticklabels()]


def test_a_crowded_legend_goes_beside_axes_that_keep_their_size(fit):
    data = lt.datasets.veteran()
    data["site"] = [f"University Hospital of Region {i % 12}" for i in range(len(data))]
    plain = lt.plot_survival(fit)
    ax = lt.plot_survival(quick(lt.regression(data, time="time", event="status")), by="site")
    for each in (plain, ax):
        each.figure.canvas.draw()
    key, everything = ax.get_legend().get_window_extent(), ax.get_tightbbox()
    assert key.x0 > ax.bbox.x1
    assert all(ax.figure.bbox.contains(*corner) for corner in everything.corners())
    assert ax.bbox.size == pytest.approx(plain.bbox.size, rel=0.03)
    assert len({line.get_color() for line in ax.get_legend().get_lines()}) == 13


def test_the_figure_of_given_axes_keeps_its_size(fit):
    figure, ax = plt.subplots(figsize=(4, 3))
    lt.plot_survival(fit, by="celltype", ax=ax)
    assert figure.get_size_inches().tolist() == [4, 3]


def test_models_and_groups_get_one_legend_entry_each(fit):
    ax = lt.plot_survival({"A": fit, "B": fit}, by="trt", ax=plt.subplots()[1])
    assert legend(ax) == ["trt = 1", "trt = 2", "A", "B", "Kaplan–Meier"]
    first, second, a, b, _ = ax.get_legend().get_lines()
    keyed = [(arm.get_color(), m.get_linestyle()) for m in (a, b) for arm in (first, second)]
    assert [(line.get_color(), line.get_linestyle()) for line in ax.lines[:4]] == keyed
    assert len(set(keyed)) == 4


def test_fits_with_other_groups_are_not_overlaid(fit):
    one_arm = lt.datasets.veteran().query("trt == 1")
    other = quick(lt.regression(one_arm, time="time", event="status"))
    with pytest.raises(ValueError, match='"B" has other groups'):
        lt.plot_survival({"A": fit, "B": other}, by="trt")


def test_fits_of_different_rows_each_get_their_own_estimate():
    arms = dict(list(lt.datasets.veteran().groupby("trt")))
    fits = {
        f"arm {k}": quick(lt.regression(d, time="time", event="status")) for k, d in arms.items()
    }
    ax = lt.plot_survival(fits)
    assert legend(ax) == ["arm 1", "arm 2", "Kaplan–Meier, arm 1", "Kaplan–Meier, arm 2"]
    assert {"69", "68", "arm 1", "arm 2"} <= {text.get_text() for text in ax.texts}
    assert ax.get_xlim()[1] == 999
    steps = [each for each in ax.lines if each.get_drawstyle() == "steps-post"]
    for step, data in zip(steps, arms.values(), strict=True):
        sample = stats.CensoredData.right_censored(data["time"], data["status"] == 0)
        times, drawn = step.get_data()
        assert drawn == pytest.approx(stats.ecdf(sample).sf.evaluate(times))
