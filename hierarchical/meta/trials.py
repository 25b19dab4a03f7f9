"""Read a table that has one row for each comparison, in any of the forms that reviewers hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow import limits
from ltsurv.workflow.errors import DataWarning, listing, warn
from ltsurv.workflow.inputs import Design, Table
from ltsurv.workflow.modelling import Factor

from . import measures
from .arms import Counts, Means, read_counts, read_means, read_sizes
from .estimates import Estimates, named_columns, refuse_unused

ARMS = ("treated", "control")
USUAL_COLUMNS = {"treated": ("rt", "nt"), "control": ("rc", "nc")}
_OF_COUNTS = ["odds_ratio", "risk_ratio", "risk_difference", "rate_ratio"]
_OF_MEANS = ["mean_difference", "standardised_difference"]


class Trials:
    """The studies of a pairwise meta-analysis.

    Attributes
    ----------
    source : Estimates, Means or Counts
    arm_names : list of str
        Empty for estimates, one for proportions, and otherwise two.
    columns : list
        Those that hold the results.
    """

    def __init__(self, table: Table, options: Mapping[str, Any]) -> None:
        self._options = options
        named = {k: options[k] for k in ARMS if not _same(options[k], USUAL_COLUMNS[k])}
        self.source: Estimates | Means | Counts
        self.arm_names: list[str] = []
        if options.get("estimate") is not None:
            refuse_unused(named, "estimate=", *ARMS)
            refuse_unused(options, "estimate=", "events", "n")
            self.source, self.columns = Estimates(table, options), [options["estimate"]]
        elif options.get("events") is not None or options.get("n") is not None:
            refuse_unused(named, "events= and n=", *ARMS)
            self._read_proportions(table)
        else:
            self._read_arms(table)
        if self.arm_names:
            refuse_unused(options, "arms and no estimate=", "se", "variance", "interval")
        self.measure = self.source.measure

    def _read_proportions(self, table: Table) -> None:
        columns = self._options["events"], self._options["n"]
        if None in columns or self._options["measure"] not in (None, "proportion", "PLO"):
            raise ValueError(
                "A proportion needs both events= and n=, and no other measure=. For two arms, "
                "pass treated=(events, patients) and control=(events, patients)."
            )
        counts = read_counts(table, columns, measures.PROPORTION, "n= counts all the patients")
        self.source = Counts(measures.PROPORTION, *counts[:, :, None])
        self.arm_names, self.columns, self._sizes = ["events"], [columns[0]], [columns[1]]

    def _read_arms(self, table: Table) -> None:
        options, self.arm_names = self._options, list(ARMS)
        means = isinstance(options["treated"], tuple | list) and len(options["treated"]) == 3
        measure = measures.of_arms(
            options.get("measure"), _OF_MEANS + _OF_COUNTS if means else _OF_COUNTS + _OF_MEANS
        )
        size = "person-time" if measure.arms == "rates" else "patients"
        parts = ("mean", "SD", size) if measure.arms == "means" else ("events", size)
        columns = {arm: named_columns(options, arm, *parts) for arm in ARMS}
        self.columns, self._sizes = ([each[at] for each in columns.values()] for at in (0, -1))
        if measure.arms == "means":
            arms = [read_means(table, each, measure) for each in columns.values()]
            self.source = Means(measure, *np.stack(arms, axis=-1))
            return
        arms = [
            read_counts(table, each, measure, f"{arm}= is (events, {size})")
            for arm, each in columns.items()
        ]
        events, sizes = np.stack(arms, axis=-1)
        self.source = Counts(measure, events.astype(np.int64), sizes)

    def own(self, *, always: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each study's own estimate and its variance. ``always`` is as in `Counts.own`."""
        source = self.source
        if isinstance(source, Estimates):
            return source.values, source.variances
        levels, variances = (
            source.own(always=always) if isinstance(source, Counts) else source.own()
        )
        return levels[:, 0] - levels[:, 1:].sum(axis=1), variances.sum(axis=1)

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        """The standard errors or the arms' sizes, in any table."""
        if isinstance(self.source, Estimates):
            return {"estimate_error": self.source.errors(table)}
        if isinstance(self.source, Means):
            return {"estimate_error": np.sqrt(Trials(table, self._options).own()[1])}
        columns = zip(self.arm_names, self._sizes, strict=True)
        return {f"{arm}_size": read_sizes(table, each, self.measure) for arm, each in columns}

    def vet(self) -> None:
        """Refuse columns that are probably not meant."""
        if isinstance(self.source, Estimates):
            self.source.vet()
        elif len(set(self.columns)) < len(self.columns):
            what = "means" if isinstance(self.source, Means) else "events"
            raise ValueError(f"treated= and control= name one column of {what}. Give each its own.")

    def describe(self) -> str:
        """The totals, for a printed fit."""
        source = self.source
        if isinstance(source, Estimates):
            return f"{len(source.values):,} estimates"
        trials = f"{len(source.sizes):,} trials"
        if isinstance(source, Means):
            treated, control = source.sizes.sum(axis=0)
            return f"{trials}; {treated:,.0f} treated and {control:,.0f} control patients"
        totals = [source.summed(0).cells(arm)[0] for arm in range(len(self.arm_names))]
        if len(totals) == 1:
            return f"{len(source.sizes):,} studies; events in {totals[0]} patients"
        what = "patients" if source.binary else "units of person-time"
        return f"{trials}; events in {totals[0]} treated and {totals[1]} control {what}"


def _same(columns: Any, usual: tuple[str, str]) -> bool:
    return columns is None or (isinstance(columns, tuple | list) and tuple(columns) == usual)


def read_studies(table: Table, column: Any, cluster: Any) -> Factor:
    """A label for each row. One that repeats across clusters is joined to its cluster's."""
    if column is None:
        limits.GROUPS.check(len(table), "The table has", "Is each row a trial?")
        index = table.index
        usable = index.is_unique and index.inferred_type in ("integer", "string")
        labels = index.tolist() if usable and not index.hasnans else range(len(index))
        own = pd.Categorical.from_codes(np.arange(len(index)), pd.Index(labels))
        return Factor("study", None, own)
    studies = Factor.read("study", table, [column])
    remedy = (
        "Give one row to each trial, with a label of its own. Merge arms that share a control, "
        "and for several effects in one study, name this column as cluster= instead."
    )
    if cluster is not None and len(studies) < len(table):
        remedy = "study= labels each row of a cluster. Leave it out to use the table's index."
        if cluster != column:
            studies = Factor.read("study", table, [cluster, column])
    table.refuse(column, pd.Index(studies.codes).duplicated(), "repeats a trial", remedy)
    return studies


def warn_if_confounded(counts: Counts) -> None:
    """Compare the summed table's ratio with Mantel and Haenszel's, made within trials."""
    (a, c), sizes = counts.events.T.astype(float), counts.sizes.T
    b, d = sizes - (a, c) if counts.binary else sizes
    size, cells = sizes.sum(axis=0), np.sum([a, b, c, d], axis=1)
    above, below = (a * d / size).sum(), (b * c / size).sum()
    if not (above and below):
        return
    crude, within = cells[0] * cells[3] / (cells[1] * cells[2]), above / below
    if np.log(crude / within) ** 2 > counts.summed(0).levels(0)[1].sum():
        ratio = "an odds ratio" if counts.binary else "a rate ratio"
        warn(
            f'pooling="complete" adds the trials up, which gives {ratio} of {crude:.3g}, '
            f"but within trials it is {within:.3g}. Their baseline risks differ: use "
            'pooling="common" for one effect with a baseline for each trial.',
            DataWarning,
        )


def empty_cells(counts: Counts, design: Design, unrelated: pd.Categorical | None) -> list[str]:
    """Say which estimates rest on the prior for want of events. ``unrelated`` labels the trials."""
    if counts.measure.name == "risk_difference":
        return []
    notes, single = [], counts.events.shape[1] == 1
    kinds = {"has the event": counts.events.T}
    if counts.binary and counts.measure.name != "risk_ratio":
        kinds["is free of the event"] = (counts.sizes - counts.events).T
    for what, arms in kinds.items():
        if empty := [arm for arm, cells in zip(ARMS, arms, strict=False) if not cells.any()]:
            who = "patient" if single else f"{' or '.join(empty)} patient"
            notes.append(f"No {who} {what}, so the size of the effect rests on the prior.")
            continue
        if where := "; ".join(filter(None, dict.fromkeys(map(design.without, arms)))):
            notes.append(
                f"{'No' if single else 'In one arm, no'} patient {what} {where}, so the "
                "coefficients that compare those trials rest on the prior."
            )
        if unrelated is not None and (lacking := arms.min(axis=0) == 0).any():
            notes.append(
                f"In an arm of trials {listing(unrelated[lacking].tolist())}, no "
                f'patient {what}, so their effects rest on the prior. Use pooling="partial".'
            )
    return notes
