"""How well dynamic predictions from a landmark time come true."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ltsurv.checks import Forecasts, auc_of, brier_of, target_of, without_each_fold
from ltsurv.events import as_list
from ltsurv.predictions.cohort import number, numbers
from ltsurv.workflow import Fit
from ltsurv.workflow.inputs import Table

from .forecasts import Outlook, joint_recipe, read_cohort


def landmark_scores(
    fit: Fit,
    landmark: float,
    horizon: ArrayLike,
    visits: Any = None,
    people: Any = None,
    *,
    state: Any = None,
    folds: Any = 5,
    prob: float = 0.95,
    draws: int | None = 400,
    executor: Any = None,
    random_seed: int = 0,
) -> pd.DataFrame:
    """The AUC and Brier score of each `forecast` made at a landmark time, among those then at risk.

    They are weighted for censoring as in ``ltsurv.brier_score``.

    Parameters
    ----------
    landmark : float
    horizon : number or list
        On the original clock.
    visits, people : DataFrame, optional
        Held-out people, with their outcomes. Without them, the fitted people are cross-validated.
    state : label, optional
        The kind of event that is judged, if several compete.
    folds, prob, draws, executor, random_seed
        As in ``ltsurv.concordance``.

    Returns
    -------
    DataFrame
        By horizon: the number ``at_risk``, ``auc`` with its interval, and the columns of
        ``ltsurv.brier_score``.

    Examples
    --------
    >>> visits, people = hi.datasets.cirrhosis()
    >>> model = hi.joint(visits.query("id < 40"), people.query("id < 40"), marker="year + (1 | id)",
    ...                  y="logbili", at="year", time="years", event="death", id="id")
    >>> new = visits.query("id >= 40"), people.query("id >= 40")
    >>> bool(hi.landmark_scores(hi.fit(model, random_seed=1), 2, 5, *new)["auc"].item() > 0.8)
    True
    """
    recipe, now = joint_recipe(fit), number("landmark", landmark)
    events, at = recipe.events, np.atleast_1d(numbers("horizon", horizon))
    target = target_of(events, state)
    kind = 0 if target is None else [to for _, to in events.states.moves].index(target)
    cohort, times, fits = recipe.cohort, recipe.times, [(fit, recipe.weights)]
    if visits is not None or people is not None:
        cohort = read_cohort(recipe, visits, people)
        if target is not None:  # A label that the fit has not seen would pass for another cause.
            known = Table(recipe.table.frame).labels(recipe.options["event"]).categories
            cohort.people.codes(
                recipe.options["event"],
                known.union(as_list(recipe.options["censored"]), sort=False),
            )
        times = events.read(Table(cohort.people.frame.iloc[cohort.subjects.first]))[1].times
        cohort.refuse_late(times.lower, recipe.options["time"])
        fits = [(fit, times.weights)]
    followed = (times.entry <= now) & (times.lower > now)
    if not followed.any() or not (now < at.min() and at.max() <= times.lower.max()):
        raise ValueError(
            f"Choose a landmark, and a horizon after it, before time {times.lower.max():g}."
        )
    if cohort is recipe.cohort and folds is not None:
        fits = without_each_fold(fit, folds, random_seed, executor)
    risks, fold = np.zeros((len(followed), len(at))), np.zeros(len(followed), int)
    for position, (own, held_out) in enumerate(fits):
        if (some := np.flatnonzero(followed * held_out)).size:
            given, rng = np.full(len(some), now), own.generator(random_seed)
            outlook = Outlook(own.thinned(draws), cohort, some, given, rng)
            risks[some], fold[some] = outlook.risks(at)[:, :, kind].mean(axis=0), position
    wanted = times.failed
    if target is not None:
        causes = cohort.people.column(recipe.options["event"]).iloc[cohort.subjects.first]
        wanted = (causes == state).to_numpy()
    sample, scores = times._replace(entry=np.zeros(len(followed))), {}
    for time, risk in zip(at, risks.T, strict=True):
        found = Forecasts(time, sample, wanted, risk, fold).take(followed)
        auc = auc_of(found, prob)
        ranking = {"auc": float(auc), "auc_lower": auc.lower, "auc_upper": auc.upper}
        scores[time] = {"at_risk": int(followed.sum())} | ranking | brier_of(found, prob)
    return pd.DataFrame.from_dict(scores, "index").rename_axis("horizon")
