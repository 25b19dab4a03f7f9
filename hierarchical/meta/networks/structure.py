"""What a network expects of each study's contrasts: consistent, split or unrelated means."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ltsurv.workflow import limits
from ltsurv.workflow.errors import listing
from ltsurv.workflow.inputs import Design, defaults
from ltsurv.workflow.modelling import ModelBuilder

from .exchangeable import exchangeable
from .layout import Layout


class Part(NamedTuple):
    """A parameter of the means, with its design (study, contrast, element)."""

    dim: str | None
    labels: Any
    matrix: np.ndarray
    scale: Any
    """That of its default prior."""
    sums: np.ndarray | None = None
    """As in `exchangeable`, if it is measured against the reference."""


class Structure:
    """The parameters of the means. ``first`` holds each study's first row of the ``design``.

    Attributes
    ----------
    parts : dict of Part
    matrix : ndarray
        Their designs side by side, with a row for each real contrast.
    """

    def __init__(
        self,
        layout: Layout,
        design: Design,
        first: np.ndarray,
        unit: float,
        options: Mapping[str, Any],
    ) -> None:
        self._layout, self._wide = layout, defaults.WIDE * unit
        reference = layout.position(options["reference"], "reference")
        self._others = layout.treatments.delete(reference)
        self._consistent = np.delete(layout.contrasts(layout.indicators()), reference, axis=2)
        if options["consistency"]:
            effects = Part("treatment", self._others, self._consistent, self._wide, np.eye(1))
            self.parts = {"treatment_effect": effects}
        else:
            self.parts = {"direct_effect": self._unrelated(reference)}
        if options["split"] is not None:
            if not options["consistency"]:
                raise ValueError("split= frees one comparison, and consistency=False frees all.")
            self.parts["inconsistency"] = self._split(options["split"])
        if design.names:
            self.parts["beta"] = self._slopes(design, first, options["interactions"] == "common")
        self.matrix = np.hstack([part.matrix[layout.real] for part in self.parts.values()])

    def _refuse_size(self, columns: int) -> None:
        what, remedy = "The network would have", "Use fewer treatments or moderators."
        limits.DESIGN_COLUMNS.check(columns, what, remedy)
        limits.DESIGN_CELLS.check(columns * self._layout.arms.size, what, remedy)

    def _direct(self, pairs: np.ndarray) -> np.ndarray:
        """The design of an effect for each pair: half on each arm, in the trials that have both."""
        one, other = np.moveaxis(self._layout.indicators()[..., pairs], -1, 0)
        both = one.sum(axis=1, keepdims=True) * other.sum(axis=1, keepdims=True)
        return self._layout.contrasts(both * (one - other) / 2)

    def can_split(self, pairs: np.ndarray) -> np.ndarray:
        """Whether each pair of treatments has both direct and indirect evidence."""
        consistent, direct = (m[self._layout.real] for m in (self._consistent, self._direct(pairs)))
        unexplained = direct - consistent @ np.linalg.lstsq(consistent, direct)[0]
        return np.abs(unexplained).max(axis=0) > 1e-8

    def _unrelated(self, reference: int) -> Part:
        """An arm's mean is the average of its differences from all the arms of its trial."""
        layout, pairs = self._layout, self._layout.pairs(reference)
        self._refuse_size(len(pairs))
        labels = [f"{one} vs {other}" for one, other in layout.treatments.to_numpy()[pairs]]
        shares = 2 / layout.present.sum(axis=1)[:, None, None]
        return Part("comparison", labels, shares * self._direct(pairs), self._wide)

    def _split(self, treatments: Any) -> Part:
        pair = self._layout.pair(treatments, "split")
        if not self.can_split(pair).item():
            raise ValueError(
                f"{listing(treatments)} do not have both direct and indirect evidence, so they "
                "cannot be split. hi.node_split(fit) finds the comparisons that do."
            )
        return Part(None, [None], self._direct(pair), self._wide)

    def _slopes(self, design: Design, first: np.ndarray, common: bool) -> Part:
        effects, labels = self._consistent, design.names
        if common:
            effects = effects.sum(axis=2, keepdims=True)
        else:
            labels = [f"{name}:{treatment}" for name in labels for treatment in self._others]
        self._refuse_size(len(labels))
        centred = design.matrix[first] - design.mean
        matrix = (centred[:, None, :, None] * effects[:, :, None]).reshape(*effects.shape[:2], -1)
        scales = self._wide / design.remainders.spread
        scale = scales.item() if len(scales) == 1 else np.repeat(scales, effects.shape[2])
        return Part("coef", labels, matrix, scale, design.remainders.sums)

    def declare(self, builder: ModelBuilder, weights: np.ndarray) -> None:
        """Declare the parts, which start from least squares with ``weights`` (study, contrast)."""
        real, each = self._layout.real, self.parts.values()
        scales = [np.broadcast_to(part.scale, len(part.labels)) for part in each]
        scale, edges = np.concatenate(scales), np.cumsum(list(map(len, scales)))[:-1]
        design = self.matrix * scale
        covariance = np.linalg.inv(design.T * weights[real] @ design + np.eye(len(scale)))
        estimate = covariance @ design.T @ (weights * self._layout.estimates)[real]
        rough = np.hsplit(scale * np.stack([estimate, np.diag(covariance) ** 0.5]), edges)
        for (name, part), (start, step) in zip(self.parts.items(), rough, strict=True):
            prior = defaults.real(0, part.scale)
            if part.dim is None:
                builder.parameter(name, prior, start.item(), step=step.item())
                continue
            builder.model.add_coord(part.dim, part.labels)
            if part.sums is None:
                builder.parameter(name, prior, start, step=step, dims=part.dim)
            else:
                exchangeable(builder, name, prior, start, step=step, dims=part.dim, sums=part.sums)

    def undetermined(self) -> tuple[list[str], int]:
        """The parameters that no amount of such data would fix, and the contrasts to spare."""
        design = self.matrix / np.linalg.norm(self.matrix, axis=0).clip(1e-300)
        values, vectors = np.linalg.eigh(design.T @ design)
        flat = values < 1e-10
        names = [
            f"{name}[{label}]" if part.dim else name
            for name, part in self.parts.items()
            for label in part.labels
        ]
        free = np.flatnonzero(np.abs(vectors[:, flat]).max(axis=1, initial=0) > 1e-6)
        return [names[i] for i in free], len(design) - int((~flat).sum())
