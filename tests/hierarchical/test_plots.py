import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

import hierarchical as hi

SLEEP = hi.datasets.sleep()
COLUMNS = {"y": "Reaction", "time": "Days", "group": "Subject"}


@pytest.fixture(scope="module")
def sleep():
    return hi.fit_all({p: hi.book.sleep(p) for p in ("none", "partial", "complete")}, random_seed=1)


def test_a_new_groups_title_names_the_covariates_that_it_was_given():
    data = SLEEP.assign(arm=np.where(SLEEP.Subject < 340, "early", "late"))
    fit = hi.fit(hi.longitudinal(data, "arm", **COLUMNS), random_seed=1)
    titles = [ax.get_title() for ax in hi.plot_trajectories(fit, [372, "new"])]
    assert titles == ["Subject 372", "Subject new, arm = early"]


def test_long_titles_stay_above_their_own_panels():
    data = SLEEP.assign(Subject="from the ward numbered " + SLEEP.Subject.astype(str))
    fit = hi.fit(hi.longitudinal(data, **COLUMNS, pooling="complete"), random_seed=1)
    left, right, *_ = hi.plot_trajectories(fit, data.Subject.unique()[:5])
    left.figure.canvas.draw()
    assert left.title.get_window_extent().x1 < right.title.get_window_extent().x0


def test_shrinkage_shows_pooled_slopes_closer_together(sleep):
    ax = hi.plot_shrinkage(sleep, "slope")
    medians = {line.get_label(): np.array(line.get_xdata()) for line in ax.lines}
    assert (np.diff(medians["none"]) > 0).all()
    assert np.ptp(medians["partial"]) < np.ptp(medians["none"])
    assert medians["complete"][0] == pytest.approx(10.5, abs=0.2)


def test_trajectories_show_a_groups_data_and_none_for_a_new_group(sleep):
    known, new = hi.plot_trajectories(sleep["partial"], [309, "new"])
    np.testing.assert_array_equal(known.lines[1].get_ydata(), SLEEP.Reaction[SLEEP.Subject == 309])
    assert len(new.lines[1].get_ydata()) == 0
    assert new.lines[0].get_ydata()[-1] == pytest.approx(250.7 + 9 * 10.45, abs=5)
    assert (known.get_xlabel(), known.get_ylabel()) == ("Days", "Reaction")


def test_trajectories_use_each_groups_own_covariates_on_one_axes():
    data = SLEEP.assign(arm=np.where(SLEEP.Subject > 340, "b", "a"))
    data["Reaction"] += 1000 * (data.arm == "b")
    fit = hi.fit(hi.longitudinal(data, "arm", **COLUMNS, pooling="complete"), random_seed=1)
    ax = hi.plot_trajectories(fit, [308, 372], ax=plt.subplots()[1])
    assert ax.lines[2].get_ydata()[0] - ax.lines[0].get_ydata()[0] == pytest.approx(1000, abs=40)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["308", "372"]


def test_arviz_draws_a_rootogram_of_replicated_counts():
    fit = hi.fit(hi.book.cancer("poisson"), random_seed=1)
    replicated = hi.posterior_predictive(fit, draws=100, random_seed=1)
    assert "observed_markers" in az.plot_ppc_rootogram(replicated, backend="matplotlib").viz
