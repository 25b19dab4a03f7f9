"""Read a network's table, and turn each study's arms into independent contrasts.

Under a common heterogeneity, orthonormal contrasts of a study's arms have independent random
effects. Those that are also the axes of the sampling covariance have independent errors. So a
trial of many arms is a few two-arm trials side by side, and no arm is singled out.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow import limits
from ltsurv.workflow.errors import DataError, listing, suggestion
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.modelling import Subjects

from .. import measures
from ..arms import Counts, Means, read_counts, read_means
from ..estimates import Estimates, refuse_unused

ARMS = limits.Limit(20, "arms")
_ROUNDING = 0.25  # standard errors by which the contrasts of one trial may fail to add up
_TILT = 1e-7  # parts tied axes, so that every machine finds the same ones
_CONTRAST_OPTIONS = ("versus", "se", "variance", "interval", "versus_se")


class Layout:
    """The studies of a network, as arrays that are padded to the most arms of any.

    Attributes
    ----------
    treatments : Index
    arms : ndarray
        The treatments (study, arm) by position, in rising order and then -1.
    source : Estimates, Means or Counts
    loadings : ndarray
        The multiples (study, arm, contrast) of the contrasts that give the arms' shifts. For two
        arms they are -1/2 and 1/2, and the contrast is the second arm less the first.
    estimates, precisions : ndarray
        Each study's own (study, contrast). An absent contrast has a precision of zero.
    real : ndarray
        Whether each study has each contrast.
    """

    def __init__(self, table: Table, studies: Subjects, options: Mapping[str, Any]) -> None:
        self._table, self._studies, self._options = table, studies, options
        self.source: Estimates | Means | Counts
        by_arm = options["estimate"] is None
        levels, gaps = self._read_arms() if by_arm else self._read_contrasts()
        self.measure = self.source.measure
        self._rotate(levels, gaps)
        self.real = self.precisions > 0
        self._refuse_disconnected()

    def position(self, treatment: Any, option: str) -> int:
        """Where the treatment that an option names stands among them all."""
        known = self.treatments.tolist()
        if treatment not in known:
            raise ValueError(
                f"{option}= names {listing([treatment])}, which is not among the treatments: "
                f"{listing(known, 20)}.{suggestion(treatment, known)}"
            )
        return known.index(treatment)

    def pair(self, treatments: Any, option: str) -> np.ndarray:
        """The positions of two treatments, as one row."""
        if not isinstance(treatments, tuple | list) or len(treatments) != 2:
            raise ValueError(f"{option}= needs two treatments, as a pair, not {treatments!r}.")
        return np.array([[self.position(each, option) for each in treatments]])

    @property
    def present(self) -> np.ndarray:
        """Whether each study has each arm."""
        return self.arms >= 0

    def _place(self, studies: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        """Set `arms` from pairs of a study and a treatment, and return the arm of each pair."""
        count = len(self.treatments)
        remedy = "Is each of its labels a treatment?"
        limits.DESIGN_COLUMNS.check(count, f'Column "{self._options["treatment"]}" makes', remedy)
        keys, pair = np.unique(studies * count + treatments, return_inverse=True)
        study, treatment = np.divmod(keys, count)
        arm = np.arange(len(keys)) - np.searchsorted(study, study)
        ARMS.check(arm.max() + 1, "A study has", "Does study= name the column of the trials?")
        self.arms = np.full((len(self._studies), arm.max() + 1), -1)
        self.arms[study, arm] = treatment
        self._studies.refuse(
            np.flatnonzero(self.present.sum(axis=1) < 2),
            "there is only one treatment",
            "Add the other arms, check the spelling of the study, or drop it.",
        )
        return arm[pair]

    def _read_arms(self) -> tuple[np.ndarray, np.ndarray]:
        """The arms' levels, and the variances (study, arm, arm) of their differences."""
        table, options, study = self._table, self._options, self._studies.codes
        refuse_unused(options, "arms and no estimate=", *_CONTRAST_OPTIONS)
        given = {k: options[k] for k in ("events", "mean", "sd", "n", "exposure")}
        given = {name: column for name, column in given.items() if column is not None}
        choices = {
            ("events", "n"): ["odds_ratio"],
            ("events", "exposure"): ["rate_ratio"],
            ("mean", "sd", "n"): ["mean_difference", "standardised_difference"],
        }.get(tuple(given))
        if choices is None:
            raise ValueError(
                "Give each arm's events= and n=, or events= and exposure=, or mean=, sd= and n=; "
                "or give contrasts as estimate= and versus=."
            )
        if len(set(columns := list(given.values()))) < len(columns):
            raise ValueError(f"{' and '.join(f'{k}=' for k in given)} each need their own column.")
        measure, labels = (
            measures.of_arms(options["measure"], choices),
            table.labels(options["treatment"]),
        )
        self.treatments = labels.categories
        table.refuse(
            options["treatment"],
            pd.Index(study * len(self.treatments) + labels.codes).duplicated(),
            "repeats a treatment of its study",
            "Merge those arms into one row, or name them apart, as by their doses.",
        )
        arm = self._place(study, labels.codes)
        if measure.arms == "means":
            values = read_means(table, columns, measure)
        else:
            values = read_counts(table, columns, measure, "n= counts all the patients")
        wide = np.zeros((len(values), *self.arms.shape), values.dtype)
        wide[:, study, arm] = values
        if measure.arms == "means":
            self.source = Means(measure, *wide)
            levels, variances = self.source.own()
        else:
            self.source = Counts(measure, wide[0].astype(np.int64), wide[1])
            levels, variances = self.source.own(always=True)
        gaps = variances[:, :, None] + variances[:, None]
        return levels, gaps * (1 - np.eye(len(gaps[0])))

    def _read_contrasts(self) -> tuple[np.ndarray, np.ndarray]:
        """The same as `_read_arms`, from rows that each compare two arms."""
        table, options, study = self._table, self._options, self._studies.codes
        refuse_unused(options, "estimate=", "events", "mean", "sd", "n", "exposure")
        if options["versus"] is None:
            raise ValueError("estimate= needs versus=, the column of the treatments compared with.")
        columns = options["treatment"], options["versus"]
        sides = [pd.Series(table.labels(column), table.index, object) for column in columns]
        both = " or ".join(map(str, columns))
        labels = Table({both: pd.concat(sides)}).labels(both)
        self.treatments, (one, other) = labels.categories, labels.codes.reshape(2, -1)
        table.refuse(columns[1], one == other, f'equals "{columns[0]}"', "Drop those rows.")
        one, other = self._place(np.tile(study, 2), labels.codes).reshape(2, -1)
        pairs = pd.DataFrame([study, np.minimum(one, other), np.maximum(one, other)]).T
        remedy = "Give each comparison of a study once."
        table.refuse(columns[0], pairs.duplicated().to_numpy(), "repeats a comparison", remedy)

        self.source = source = Estimates(table, options)
        width = self.arms.shape[1]
        differences, gaps = np.zeros((2, len(self.arms), width, width))
        differences[study, one, other] = source.values
        gaps[study, one, other] = source.variances
        differences, gaps = differences - differences.mT, gaps + gaps.mT
        arms = self.present.sum(axis=1)
        if (partial := np.bincount(study) < arms * (arms - 1) // 2).any():
            self._complete(differences, gaps, partial, other)
        levels = differences.sum(axis=2) / arms[:, None]
        slack = np.abs(levels[study, one] - levels[study, other] - source.values)
        self._studies.refuse(
            study[slack > _ROUNDING * np.sqrt(source.variances)],
            "the estimates do not add up: A against B and B against C must give A against C",
            "Check their signs, and which treatment is in which column.",
        )
        return levels, gaps

    def _complete(
        self, differences: np.ndarray, gaps: np.ndarray, partial: np.ndarray, versus: np.ndarray
    ) -> None:
        """Fill in the other comparisons of trials that compare each arm with one."""
        studies, column = self._studies, self._options["versus_se"]
        rows = partial[studies.codes]
        base = versus[studies.first]
        studies.refuse(
            studies.codes[rows & ((versus != base[studies.codes]) | (column is None))],
            "there are three or more arms, whose estimates are correlated",
            "Give a row to every pair of its arms. Or compare each arm with the same one, and give "
            "the standard error of that arm's own mean or log odds as versus_se=.",
        )
        errors = np.where(rows, self._table.numbers(column, needed=rows), 1)
        self._table.refuse(column, errors <= 0, "is not positive", "Correct those rows.")
        shared = studies.shared(column, errors) ** 2
        for i in np.flatnonzero(partial):
            others = self.present[i] & (np.arange(self.arms.shape[1]) != base[i])
            among, step, gap = (
                np.ix_(others, others),
                differences[i, others, base[i]],
                gaps[i, base[i], others],
            )
            differences[i][among] = step[:, None] - step
            gaps[i][among] = (gap[:, None] + gap - 2 * shared[i]) * (1 - np.eye(len(gap)))

    def _rotate(self, levels: np.ndarray, gaps: np.ndarray) -> None:
        from scipy.linalg import helmert

        (studies, width), arms = self.arms.shape, self.present.sum(axis=1)
        self.loadings = np.zeros((studies, width, width - 1))
        self.precisions = np.zeros((studies, width - 1))
        for count in np.unique(arms):
            some, basis, steps = np.flatnonzero(arms == count), helmert(count), np.arange(count)
            covariance = -basis @ gaps[some, :count, :count] @ basis.T
            tilt = _TILT * np.linalg.trace(covariance)[:, None, None] * np.diag(steps[:-1])
            turn = np.linalg.eigh(covariance + tilt)[1]
            variances = np.linalg.diagonal(turn.mT @ covariance @ turn)
            self._studies.refuse(
                some[variances[:, 0] <= _TILT * variances[:, -1]],
                "no one trial could give these standard errors",
                "Check them. That of a shared arm is smaller than that of any comparison with it.",
            )
            axes = basis.T @ turn
            axes *= np.sign(steps**np.pi @ axes)[:, None]
            self.loadings[some, :count, : count - 1] = axes / np.sqrt(2)
            self.precisions[some, : count - 1] = 1 / variances
        self.estimates = self.contrasts(levels[..., None])[..., 0]

    def contrasts(self, by_arm: np.ndarray) -> np.ndarray:
        """The contrasts (study, contrast, column) of values (study, arm, column)."""
        return 2 * self.loadings.mT @ by_arm

    def indicators(self) -> np.ndarray:
        """Whether each arm has each treatment, as (study, arm, treatment)."""
        return 1.0 * (self.arms[..., None] == np.arange(len(self.treatments)))

    def by_treatment(self, by_arm: np.ndarray) -> np.ndarray:
        """Each treatment's total of values (study, arm)."""
        return np.bincount(self.arms[self.present], by_arm[self.present])

    def trials_of_pairs(self) -> np.ndarray:
        """How many studies have each two treatments. The diagonal counts those that have one."""
        has = self.indicators().sum(axis=1)
        return (has.T @ has).astype(np.int64)

    def pairs(self, reference: int) -> np.ndarray:
        """The rows (treatment, versus) of the comparisons that are made, by position."""
        order = np.argsort(np.arange(len(self.treatments)) != reference, kind="stable")
        made = np.triu(self.trials_of_pairs()[np.ix_(order, order)], 1)
        return order[np.argwhere(made)[:, ::-1]]

    def _refuse_disconnected(self) -> None:
        from scipy.sparse.csgraph import connected_components

        count, part = connected_components(self.trials_of_pairs(), directed=False)
        if count > 1:
            parts = "; ".join(
                f"[{listing(self.treatments[part == i])}]" for i in range(min(count, 8))
            )
            raise DataError(
                f"The network falls into {count} parts that no trial joins: {parts}. Check the "
                f'spelling in column "{self._options["treatment"]}", or fit each part alone.'
            )
