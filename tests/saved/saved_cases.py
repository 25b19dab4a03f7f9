"""One small model for each factory. Run this module to write the files of a new format version.

The files of earlier versions are never written again: they stand for fits that users have saved.
"""

import json
import warnings
from pathlib import Path

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.storage import FORMAT

FOLDER = Path(__file__).parent


def decay(t, y, p):
    return {"c": -p.rate * y.c}


def models():
    kidney = lt.datasets.kidney().query("id <= 8")
    bacteria = hi.datasets.bacteria()[::10]
    late = hi.datasets.theophylline().query("Time > 3 and Subject <= 3")
    positive = lt.Prior("LogNormal", mu=0, sigma=2)
    return {
        "regression": lt.regression(
            kidney, "sex + center(age)", time="time", event="status", family="weibull", frailty="id"
        ),
        "spline": lt.regression(kidney, time="time", event="status", family="spline", cure=True),
        "meta_analysis": hi.meta_analysis(hi.datasets.beta_blockers()[:6], study="trial"),
        "longitudinal": hi.longitudinal(
            hi.datasets.sleep()[:50], y="Reaction", time="Days", group="Subject"
        ),
        "rates": hi.rates(
            hi.datasets.cancer()[:40], count="X", exposure="N", family="negative_binomial"
        ),
        "growth": hi.growth(bacteria, y="count", time="time", group="replicate"),
        "bacteria": hi.book.bacteria("partial", bacteria, solver="exact"),
        "ode": hi.ode(
            late,
            decay,
            y={"c": "conc"},
            time="Time",
            parameters={"rate": positive},
            initial={"c": positive},
        ),
    }


def load(name, path):
    if name in ("regression", "spline"):
        return lt.load(path)
    return hi.load(path, **({"rhs": decay} if name == "ode" else {}))


def results(name, fit):
    """Numbers that depend on the draws, the table and the model together."""
    if name in ("regression", "spline"):
        prediction = lt.survival(fit, times=[30, 200])
    else:
        prediction = hi.predict(fit)
    return [float(prediction.mean()), float(prediction.std()), lt.elpd(fit, "waic").elpd]


def small_fit(model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return lt.fit(model, method="independence", draws=50, chains=2, random_seed=1)


if __name__ == "__main__":
    folder = FOLDER / f"format{FORMAT}"
    folder.mkdir()
    fits = {name: small_fit(model) for name, model in models().items()}
    for name, fit in fits.items():
        fit.save(folder / f"{name}.nc")
    expected = {name: results(name, fit) for name, fit in fits.items()}
    (folder / "results.json").write_text(json.dumps(expected, indent=1) + "\n")
