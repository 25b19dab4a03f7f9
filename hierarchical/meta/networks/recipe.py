"""The recipe of a network meta-analysis."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from ltsurv.workflow.errors import check_choice, listing
from ltsurv.workflow.inputs import Design, Table, shared
from ltsurv.workflow.modelling import Effect, ModelBuilder, Pooled, group_effects
from ltsurv.workflow.results import Fit, replicate

from ...outcomes import Arrays, Outcome, Tensors
from ..arms import Counts
from ..estimates import Estimates
from ..synthesis import SPREAD, Synthesis, estimated
from .layout import Layout
from .structure import Structure

_ABSENT = (2 * np.pi) ** -0.5  # the error with which an absent contrast, of zero, has density 1


class Network(Synthesis):
    """The recipe of `network`.

    Attributes
    ----------
    reference : int
        Its position among the layout's treatments.
    """

    factory = "network"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options, options["study"])
        if options["study"] is None:
            raise ValueError("study= must name the column that says which trial each row is from.")
        check_choice("pooling", options["pooling"], ("partial", "common"))
        check_choice("interactions", options["interactions"], ("separate", "common"))
        self.pooling = "partial" if options["pooling"] == "partial" else "complete"
        self.studies = self.add_factor(options["study"], "study")
        self.layout = layout = Layout(self.table, self.subjects, self.options)
        self.measure, self.treatments = layout.measure, layout.treatments
        self.counts = layout.source if isinstance(layout.source, Counts) else None
        self.arm_names = [f"arm_{k + 1}" for k in range(layout.arms.shape[1])]
        self.contrast_names = [f"contrast_{k + 1}" for k in range(layout.arms.shape[1] - 1)]
        self.unit = self.measure.unit_for(
            layout.estimates[self.layout.real], 1 / layout.precisions[self.layout.real]
        )
        most_studied = int(np.diag(layout.trials_of_pairs()).argmax())
        given = options["reference"]
        self.reference = most_studied if given is None else layout.position(given, "reference")
        once = np.isin(np.arange(len(self.table)), self.subjects.first)
        self.design = Design(options["moderators"], self.table, 1.0 * once).require_intercept()
        self.designs = {"X": self.design}
        for column in self.design.columns:
            self.subjects.shared(column, self.table.used()[column].values)
        self.structure = Structure(
            layout, self.design, self.subjects.first, self.unit, self.settled()
        )
        self.parts = self.structure.parts

    def typical_variance(self) -> float:
        return self.variance_about(self.structure.matrix, self.layout.precisions[self.layout.real])

    def vet(self) -> None:
        super().vet()
        if isinstance(self.layout.source, Estimates):
            self.layout.source.vet()

    def settled(self) -> dict[str, Any]:
        return super().settled() | {"reference": self.treatments.tolist()[self.reference]}

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        if table is not self.table:
            self._refuse_rows()
        layout = self.layout
        arrays: dict[str, np.ndarray] = {}
        for j, contrast in enumerate(self.contrast_names):
            arrays |= {f"{contrast}_{k}": part.matrix[:, j] for k, part in self.parts.items()}
            if self.counts:
                loadings = zip(self.arm_names, layout.loadings[:, :, j].T, strict=True)
                arrays |= {f"{arm}_{contrast}": loading for arm, loading in loadings}
            else:
                precision = np.where(self.layout.real[:, j], layout.precisions[:, j], _ABSENT**-2)
                arrays[f"{contrast}_error"] = precision**-0.5
                arrays[f"{contrast}_real"] = 1.0 * self.layout.real[:, j]
        sizes = zip(self.arm_names, self.counts.sizes.T, strict=True) if self.counts else ()
        return arrays | {f"{arm}_size": size for arm, size in sizes}

    def _mean(self, p: Tensors, matrices: list[Any]) -> Any:
        parts = zip(matrices, self.parts, strict=True)
        return pt.add(*(matrix @ pt.atleast_1d(p[name]) for matrix, name in parts))

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        contrasts = {}
        for name in self.contrast_names:
            contrasts[name] = self._mean(p, [rows[f"{name}_{part}"] for part in self.parts])
            if self.pooling == "partial":
                contrasts[name] += p[f"{name}_deviation"][rows["study"]]
        if not self.counts:
            return [
                estimated(name, value * rows[f"{name}_real"], rows[f"{name}_error"])
                for name, value in contrasts.items()
            ]
        shifts = [
            pt.add(*(rows[f"{arm}_{name}"] * value for name, value in contrasts.items()))
            for arm in self.arm_names
        ]
        return self.arm_outcomes(p, rows, shifts)

    def declare(self, builder: ModelBuilder) -> None:
        layout, p = self.layout, builder.model.named_vars
        precisions = layout.precisions * self.informative[:, None]
        spread = SPREAD * self.unit * (self.pooling == "partial")
        self.structure.declare(builder, precisions / (1 + precisions * spread**2))
        contrasts = [
            self._mean(p, [shared(part.matrix[:, j]) for part in self.parts.values()])
            for j in range(len(self.contrast_names))
        ]
        if self.pooling == "partial":
            # As in a pairwise analysis, one mean is not counted against the studies.
            count = np.count_nonzero(precisions) - self.structure.matrix.shape[1] + 1
            sd = self.spread(builder, "effect_sd", count)
            for j, name in enumerate(f"{name}_deviation" for name in self.contrast_names):
                own = self.evidence(builder, layout.estimates[:, j], precisions[:, j], contrasts[j])
                effect = Effect(name, Pooled(0.0, sd), known=own, absent=~layout.real[:, j])
                group_effects(builder, self.studies, [effect])
                contrasts[j] += p[name]
            builder.exact = not self.counts
        if self.counts:
            shifts = [
                pt.add(*(shared(each) * value for each, value in zip(arm, contrasts, strict=True)))
                for arm in layout.loadings.transpose(1, 2, 0)
            ]
            group_effects(builder, self.studies, [self.level(builder, shifts)])
            self.report_baseline(builder, shifts)
        self.observe(builder, p)

    def outcome(self) -> dict[str, np.ndarray]:
        if self.counts:
            return dict(zip(self.arm_names, self.counts.events.T, strict=True))
        return dict(zip(self.contrast_names, self.layout.estimates.T, strict=True))

    def points(self) -> np.ndarray:
        return self.layout.present if self.counts else self.layout.real

    def masked(self, outcomes: xr.Dataset) -> xr.Dataset:
        """Outcomes by study, with NaN for the arms or contrasts that a study does not have."""
        masks = zip(self.outcome(), self.points().T, strict=True)
        return outcomes.assign(
            {k: outcomes[k].where(xr.DataArray(v, dims="row")) for k, v in masks}
        )

    def observed_data(self) -> xr.Dataset:
        return self.masked(super().observed_data())

    def _refuse_rows(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "A network predicts for treatments, not for rows or groups. Use hi.relative_effects or "
            "hi.absolute_risk, and hi.posterior_predictive or hi.residual_deviance to check it."
        )

    predicted = reported = _refuse_rows

    def describe(self) -> dict[str, str]:
        options, source = self.options, self.layout.source
        kind = "network" if options["consistency"] else "unrelated-means model"
        data = f"{len(self.studies):,} trials of {len(self.treatments)} treatments"
        data += f", {self.layout.present.sum():,} arms"
        if self.measure.arms in ("risks", "means") and not isinstance(source, Estimates):
            data += f", {source.sizes.sum():,.0f} patients"
        lines = {"Model": f"{self.family} {kind}, pooling {options['pooling']}", "Data": data}
        if options["split"] is not None:
            lines["Split"] = "{} against {}, whose treatment effects are indirect".format(
                *options["split"]
            )
        if self.design.names:
            lines["Moderators"] = f"{self.design.formula}, with {options['interactions']} slopes"
        return lines

    def reading(self) -> str:
        against = f' against "{self.treatments[self.reference]}"' * self.options["consistency"]
        at = ", at the mean moderators" if self.design.names else ""
        return f"{self.measure.reading}{against}{at}"

    def review(self, draws: Arrays) -> list[str]:
        notes, (free, spare) = [], self.structure.undetermined()
        if free:
            notes.append(
                f"The trials cannot tell {listing(free)} apart, so they rest on the prior."
            )
        if self.counts:
            arms = self.counts.events, self.counts.sizes
            totals = (self.layout.by_treatment(each)[None] for each in arms)
            if (lacking := Counts(self.measure, *totals).lacking[0]).any():
                notes.append(
                    f"Under {listing(self.treatments[lacking])}, no patient has the event or every "
                    "one does, so the size of the effect rests on the prior."
                )
        if self.pooling == "partial" and spare < 2:
            notes.append("With so few trials for each comparison, effect_sd rests on the prior.")
        return notes


@replicate.register
def _(recipe: Network, fit: Fit, rng: np.random.Generator) -> xr.Dataset:
    rows, index = recipe.fitted_rows(), recipe.subjects.index
    new = {
        name: fit.label(recipe.observations(fit.draws, rows, name, rng), index)
        for name in recipe.outcome()
    }
    return recipe.masked(xr.Dataset(new))
