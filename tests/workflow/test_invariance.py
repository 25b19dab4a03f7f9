"""Under default priors, no prediction depends on a covariate's, a time's or an outcome's units."""

import numpy as np
import pandas as pd
import pytest

import hierarchical as hi
import ltsurv as lt

pytestmark = pytest.mark.filterwarnings("ignore::ltsurv.PriorWarning")

FORMULAS = ["arm*x + z", "x*z + I(x**2)", "arm*ns(x, df=2) + z"]
MORE = [
    "I(x**3) + I(x**2) + x",
    "bs(x, df=4) + z*arm",
    "poly(x, 2, raw=True)",
    "0 + C(arm) + C(arm):x",
]


def table(rows, seed):
    """So few rows that the priors matter. ``x``, ``z`` and ``arm`` are the same in each group."""
    rng = np.random.default_rng(seed)
    each = pd.DataFrame({"x": rng.normal(size=12), "z": rng.lognormal(size=12), "arm": [0, 1] * 6})
    data = each.loc[np.arange(rows) % 12].reset_index(names="g")
    return rng, data.assign(t=np.arange(rows) // 12 + rng.uniform(size=rows))


def moved(data, rng, shifted=(), scaled=()):
    """The table in other units and from other origins, and each column's factor and offset."""
    changes = {}
    for name in ["x", "z", "arm", *shifted, *scaled]:
        factor = 10 ** rng.uniform(-3, 3)
        changes[name] = (
            factor,
            factor * rng.choice([-1, 1]) * 10 ** rng.uniform(2, 3.3) * (name not in scaled),
        )
    return data.assign(**{k: a * data[k] + b for k, (a, b) in changes.items()}), changes


def assert_alike(first, second):
    """The quartiles agree to within Monte Carlo error, which is about 0.03 of their range."""
    a, b = (np.quantile(each, [0.25, 0.5, 0.75], axis=(0, 1)) for each in (first, second))
    assert (np.abs(a - b) / (a[2] - a[0])).max() < 0.15


def fitted(model):
    fit = lt.fit(model, random_seed=1)
    assert fit.diagnostics.r_hat < 1.02
    return fit


SURVIVAL = [({"family": "ltw"}, formula) for formula in FORMULAS + MORE] + [
    ({"family": "gompertz", "shape_formula": "x"}, "arm*x"),
    ({"family": "weibull", "shape_formula": "x + I(x**2)", "frailty": "g"}, "arm"),
    ({"family": "spline", "cure": "arm*x"}, "x"),
]


@pytest.mark.parametrize(("seed", "case"), list(enumerate(SURVIVAL)), ids=map(str, SURVIVAL))
def test_survival(seed, case):
    (options, formula), (rng, data) = case, table(36, seed)
    data = data.assign(t=rng.weibull(1.5, 36) * np.exp(data.x / 3), d=rng.uniform(size=36) < 0.7)
    other, changes = moved(data, rng, scaled=["t"])
    curves = [
        lt.survival(
            fitted(lt.regression(d, formula, time="t", event="d", **options)), d[:4], times=unit
        )
        for d, unit in ((data, 1.0), (other, changes["t"][0]))
    ]
    assert_alike(*curves)


@pytest.mark.parametrize(("seed", "formula"), list(enumerate(FORMULAS)))
def test_meta_analysis(seed, formula):
    rng, data = table(12, seed)
    data = data.assign(nt=40, nc=20, rt=rng.binomial(40, 0.2, 12), rc=rng.binomial(20, 0.1, 12))
    pooling = ["partial", "common", "complete"][seed]
    fits = [
        (fitted(hi.meta_analysis(d, moderators=formula, pooling=pooling)), d[:4])
        for d in (data, moved(data, rng)[0])
    ]
    assert_alike(*(np.log(hi.odds_ratio(*each)) for each in fits))


@pytest.mark.parametrize(("seed", "formula"), list(enumerate([*FORMULAS, "t*x + I(t**2)"])))
def test_rates(seed, formula):
    rng, data = table(24, seed)
    data = data.assign(n=rng.uniform(1, 3, 24), y=rng.poisson(3, 24))
    options = [
        {},
        {"family": "negative_binomial"},
        {"group": "g"},
        {"group": "arm", "pooling": "none"},
    ]
    other = moved(data, rng, ["t"], ["n"])[0]
    fits = (
        fitted(hi.rates(d, formula, count="y", exposure="n", **options[seed]))
        for d in (data, other)
    )
    assert_alike(*(np.log(hi.predict(fit)[..., :4]) for fit in fits))


LINES = [("arm*t + x*z", "partial"), ("I(t**2) + bs(x, df=3)", "partial"), ("x*t*arm", "complete")]


@pytest.mark.parametrize(("seed", "case"), list(enumerate([*LINES, ("I(t**2)", "none")])))
def test_longitudinal(seed, case):
    (formula, pooling), (rng, data) = case, table(36, seed)
    data["y"] = rng.normal(data.x + rng.normal(size=12)[data.g] * data.t)
    other, changes = moved(data, rng, ["t", "y"])
    first, second = (
        hi.predict(
            fitted(hi.longitudinal(d, formula, y="y", time="t", group="g", pooling=pooling)),
            d[:36:9].assign(g=[0, 9, "new", "new"]),
            random_seed=1,
        )
        for d in (data, other)
    )
    assert_alike(first, (second - changes["y"][1]) / changes["y"][0])


@pytest.mark.parametrize(
    ("seed", "formula"), list(enumerate(["arm*x", "x + I(x**2)", "ns(x, df=2)"]))
)
def test_growth(seed, formula):
    rng, data = table(72, seed)
    rate = 1.5 * np.exp(0.2 * data.x + rng.normal(0, 0.1, 12)[data.g])
    data["y"] = rng.normal(1 / (1 + 20 * np.exp(-rate * data.t)), 0.08)
    other, changes = moved(data, rng, ["t"], ["y"])
    pooling = dict.fromkeys(["growth_rate", "carrying_capacity", "initial_size"], "complete")
    options = {"pooling": pooling | {"growth_rate": "complete" if seed else "partial"}}
    options["formulas"] = {"growth_rate": formula}
    first, second = (
        hi.predict(fitted(hi.growth(d, y="y", time="t", group="g", **options)))[..., 24:28]
        for d in (data, other)
    )
    assert_alike(first, second / changes["y"][0])


def test_ode():
    rng, data = table(36, 0)
    data["y"] = rng.lognormal(-0.5 * np.exp(0.3 * data.x) * data.t, 0.4)
    other, changes = moved(data, rng, scaled=["t", "y"])
    predictions = []
    for d, per_time, size in ((data, 1, 1), (other, changes["t"][0], changes["y"][0])):
        model = hi.ode(
            d,
            lambda t, y, p: {"c": -p.rate * y.c},
            y="y",
            time="t",
            group="g",
            parameters={"rate": lt.Prior("LogNormal", mu=-np.log(per_time))},
            initial={"c": size},
            formulas={"rate": "arm*x + I(x**2)"},
            pooling="complete",
            error="lognormal",
        )
        predictions.append(hi.predict(fitted(model))[..., 12:16] / size)
    assert_alike(*predictions)
