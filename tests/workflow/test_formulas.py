"""A row's code depends on the fitted rows alone, and only true collinearity is refused."""

import numpy as np
import pandas as pd
import pytest

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.inputs.design import Design
from ltsurv.workflow.inputs.tables import Table

VETERAN = lt.datasets.veteran().assign(stage=lambda d: d.index % 4 + 1)
SLEEP = hi.datasets.sleep().assign(arm=lambda d: np.where(d.Subject % 2, "a", "b"))


def fitted(formula, data=VETERAN, **options):
    model = lt.regression(data, formula, time="time", event="status", family="weibull", **options)
    return lt.fit(model, random_seed=1)


@pytest.mark.parametrize(
    "formula",
    [
        "I(center(age)*center(age))",
        "I(scale(age)*scale(age)) + center(log(center(karno) + 100))",
        "center(`a b`) + center(`a.b`)",
        "bs(age, df=5) + ns(karno, df=3) + poly(diagtime, 2) + cr(`a b`, df=4):celltype",
        "C(stage % 2):C(age > 60, Sum) + I(celltype == 'large')",
    ],
)
def test_a_rows_code_is_the_same_alone_and_beside_any_others(formula):
    data = VETERAN.assign(**{"a b": np.sqrt(VETERAN.index), "a.b": VETERAN.age**2})
    design = Design(formula, Table(data))
    rng = np.random.default_rng(1)
    for size in (1, 2, 9):
        rows = rng.choice(137, size)
        np.testing.assert_allclose(
            design.encode(Table(data.iloc[rows])), design.matrix[rows], atol=1e-9
        )


def test_a_repeated_call_has_the_fitted_centre_each_time():
    design = Design("I(center(age)*center(age))", Table(VETERAN))
    assert design.encode(Table({"age": [35, 80]}))[0, 0] == pytest.approx(
        (35 - VETERAN.age.mean()) ** 2
    )


def test_c_makes_a_factor_only_where_it_stands():
    design = Design("C(stage) + trt:stage", Table(VETERAN))
    assert design.names == [*(f"C(stage)[T.{i}]" for i in (2, 3, 4)), "trt:stage"]
    assert design.encode(Table({"stage": 3, "trt": 2})).tolist() == [[0, 1, 0, 6]]


def test_a_computed_level_that_the_fit_has_not_seen_is_refused():
    design = Design("C(age // 20)", Table(VETERAN))
    with pytest.raises(lt.DataError, match=r"age // 20.* has not seen in row 1"):
        design.encode(Table({"age": [50, 5]}))


def test_a_refused_prediction_leaves_the_fit_as_it_was():
    data = SLEEP.assign(dose=SLEEP.Subject % 5 + 1)
    model = hi.longitudinal(data, "log(dose)*Days", y="Reaction", time="Days", group="Subject")
    fit = hi.fit(model, random_seed=1)
    before = hi.predict(fit, data[:3])
    with pytest.raises(lt.DataError, match="undefined"):
        hi.predict(fit, data[:3].assign(dose=0))
    np.testing.assert_array_equal(hi.predict(fit, data[:3]), before)
    assert hi.elpd(fit, "kfold", folds=2).elpd == pytest.approx(-875, abs=25)


def test_splines_beyond_their_range_have_rs_values():
    fitted_at = Table({"x": [1, 2, 4, 7, 11, 16, 22, 29]})
    natural = [
        [0.31038160046, -0.8182787648, 0.5078971644],
        [-0.09441975702, 0.2630481906, -0.1632712907],
        [0.27351897844, 0.5150449335, -0.2800817690],
        [-1.05851477449, 0.5406298600, 1.5178849145],
    ]
    found = Design("ns(x, df=3)", fitted_at).encode(Table({"x": [-5, 3, 12, 40]}))
    np.testing.assert_allclose(found, natural, atol=1e-9)
    cubic = [
        [-4.99649234694, 0.6715561224, -0.03443877551, 0],
        [-0.08488520408, 0.9368239796, -3.57581377551, 3.723875],
    ]
    found = Design("bs(x, df=4)", fitted_at).encode(Table({"x": [-5, 40]}))
    np.testing.assert_allclose(found, cubic, atol=1e-6)


def test_a_name_with_a_micro_sign_or_a_functions_name_can_be_an_argument():
    data = {"\u00b5g": [1.0, 2, 4], "scale": [1.0, 9, 4]}
    expected = np.column_stack([np.log([1, 2, 4]), [1, 3, 2]])
    np.testing.assert_allclose(Design("log(\u00b5g) + sqrt(scale)", Table(data)).matrix, expected)


def rank_of(*columns):
    return np.linalg.matrix_rank(np.column_stack(columns).astype(float))


@pytest.mark.parametrize(
    ("formula", "count"),
    [("bs(Days, df=4)", 3), ("poly(Days, 2)", 1), ("C(arm)*C(Days)", 18), ("arm*center(Days)", 2)],
)
def test_a_curve_in_time_loses_the_column_that_the_models_own_slope_holds(formula, count):
    model = hi.longitudinal(SLEEP, formula, y="Reaction", time="Days", group="Subject")
    fit = hi.fit(model, random_seed=1)
    assert fit.posterior.sizes["coef"] == count
    assert "Dropped:" in repr(fit)
    # In balanced data the fitted means of the days are those of least squares.
    x = np.column_stack([np.ones(180), Design(formula, Table(SLEEP)).matrix])
    residual = SLEEP.Reaction - hi.predict(fit, SLEEP).mean(("chain", "draw")).values
    assert np.abs(x @ np.linalg.lstsq(x, residual)[0]).max() < 2


def test_a_spline_that_holds_the_intercept_fits_as_the_natural_spline_does():
    # With knots at the same places the two span the same curves.
    forms = ("cr(age, knots=[50, 62])", "ns(age, knots=[50, 62])")
    a, b = (lt.elpd(fitted(formula), "aic") for formula in forms)
    assert (a.elpd, a.p) == pytest.approx((b.elpd, b.p), abs=0.01)


def test_an_empty_cell_is_dropped_named_and_never_predicted():
    data = VETERAN.query("not (celltype == 'adeno' and trt == 2)")
    fit = fitted("celltype*C(trt)", data)
    assert fit.posterior.sizes["coef"] == 7
    assert 'no row has celltype = "adeno" and trt = 2' in repr(fit)
    assert lt.survival(fit, data, times=50).sizes["row"] == len(data)
    with pytest.raises(lt.DataError, match='celltype = "adeno" and trt = 2'):
        lt.survival(fit, {"celltype": ["large", "adeno"], "trt": [2, 2]}, times=50)


def test_nested_factors_have_a_coefficient_for_each_cell():
    data = VETERAN.assign(site=VETERAN.celltype + (VETERAN.index % 3).astype(str))
    design = Design("celltype/site", Table(data))
    assert len(design.names) + 1 == 12 == rank_of(np.ones(137), design.matrix)


@pytest.mark.parametrize(
    "formula",
    ["age + I(2*age)", "trt + C(trt)", "bs(age, df=4) + bs(months, df=4)", "age + months"],
)
def test_true_collinearity_is_refused(formula):
    with pytest.raises(lt.DataError, match="collinear"):
        Design(formula, Table(VETERAN.assign(months=12 * VETERAN.age)))


@pytest.mark.parametrize(
    ("formula", "spared", "message"),
    [
        ("celltype*C(trt)", "celltype == 'adeno' and trt == 1", 'celltype = "adeno" and trt = 1'),
        ("trt*prior", "trt == 1 and prior == 0", "trt = 1 and prior = 0"),
        ("I(age > 69)", "age > 69", r"I\(age > 69\) = True"),
        ("stage", "stage > 1", 'boundary in "stage"'),
    ],
)
@pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")
def test_rows_with_no_events_are_named_wherever_they_lie(formula, spared, message):
    data = VETERAN.assign(status=VETERAN.status.mask(VETERAN.eval(spared), 0))
    with pytest.warns(lt.PriorWarning, match=f"no events .*{message}"):
        fitted(formula, data)


@pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")
def test_tied_times_and_a_lone_group_rest_on_the_prior():
    with pytest.warns(lt.PriorWarning, match="k rests on the prior"):
        fitted("1", pd.DataFrame({"time": [5.0] * 20, "status": 1}))
    with pytest.warns(lt.PriorWarning, match="frailty_sd rests on the prior"):
        fitted("karno", VETERAN.assign(site="a"), frailty="site")


def test_a_groups_rate_includes_its_own_covariates():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": range(30), "x": rng.normal(5, 1, 30), "n": 1e4})
    data["y"] = rng.poisson(data.n * np.exp(-0.3 * data.x + rng.normal(0, 0.3, 30)))
    fit = hi.fit(hi.rates(data, "x", count="y", exposure="n", group="g"), random_seed=1)
    np.testing.assert_allclose(fit.draws["group_rate"].mean(axis=0), data.y / data.n, rtol=0.02)
    assert list(hi.new_group(fit)) == ["adjusted_group_rate"]
