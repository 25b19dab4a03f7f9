"""The SDs and correlations of one factor's effects.

Correlated effects have their default priors at the typical covariates. At covariates of zero, far
from the data, an intercept and a slope are correlated almost perfectly whatever the groups do.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..inputs import Design, Prior, defaults, distribution, shared, undone
from .builder import ModelBuilder
from .factors import Root

Block = tuple[Design, bool]
"""The columns of one group term, and whether their effects are correlated."""


def labels_of(design: Design) -> list[str]:
    """A design's columns, with its intercept."""
    return ["Intercept"] * design.intercept + design.names


class Covariance:
    """The covariance of effects on the columns of some blocks. Blocks are independent.

    Attributes
    ----------
    labels : list of str
        What each effect multiplies.
    pairs : list
        The positions of each two effects that are correlated.
    """

    def __init__(self, name: str, blocks: Sequence[Block]) -> None:
        self._name, self._blocks = name, blocks
        self.labels = [label for design, _ in blocks for label in labels_of(design)]
        self.pairs: list[tuple[int, int]] = []
        # This maps the effects to their level at the typical covariates, and their remainders'.
        self.centring = np.eye(len(self.labels))
        self._linked = np.eye(len(self.labels), dtype=bool)
        self._shapes: list[float] = []
        end = 0
        for design, correlated in blocks:
            first, end = end, end + len(labels_of(design))
            if not correlated:
                continue
            slopes = slice(first + design.intercept, end)
            self.centring[slopes, slopes] = design.remainders.sums
            if design.intercept:
                self.centring[first, slopes] = design.remainders.centre
            self._correlate(first, end)

    def _correlate(self, first: int, end: int) -> None:
        self._linked[first:end, first:end] = np.tri(end - first, dtype=bool).T
        pairs = list(combinations(range(first, end), 2))
        self.pairs += pairs
        # What the Beta shape of each partial correlation adds to an LKJ prior's eta.
        self._shapes += [(later - first - 1) / 2 for _, later in pairs]

    def _named(self, part: str) -> str:
        return f"{self._name}_{part}"

    def scales(self, centred: bool) -> np.ndarray:
        """The SD of each effect that would change the predictor by about 1."""
        scales = []
        for design, correlated in self._blocks:
            slopes, level = 1 / design.remainders.spread, 1.0
            if not (centred and correlated):
                level = np.hypot(1, np.linalg.norm(design.remainders.centre * slopes))
            scales += [level] * design.intercept + slopes.tolist()
        return np.array(scales)

    def declare(self, builder: ModelBuilder, unit: float, start: float, count: int) -> Root:
        """Declare the parameters, and return a root of the covariance.

        ``unit`` is a large change in the predictor, ``start`` a plausible SD of an intercept, and
        ``count`` the number of groups that tell of the SDs.
        """
        model, several = builder.model, len(self.labels) > 1
        reported = ["sd", "correlation"][: 1 + bool(self.pairs)]
        stated = [builder.override(self._named(part)) for part in reported]
        centred = not any(stated) and bool((self.centring != np.eye(len(self.labels))).any())
        prefix, where = ("centred_", defaults.AT_CENTRE) if centred else ("", "")
        dim = self._named("coef") if several else None
        if several:
            model.add_coord(dim, self.labels)
        scales = self.scales(centred) if several else self.scales(centred)[0]
        shapes = {np.shape(v) for v in stated[0].parameters.values()} if stated[0] else set()
        if shapes - {(), np.shape(scales)}:
            raise ValueError(
                f'The prior of "{self._named("sd")}" needs one number, or one for each of '
                f"{self.labels}."
            )
        prior = defaults.spread(unit * scales, count).noted(where, default=True)
        name = self._named(f"{prefix}sd")
        builder.parameter(name, prior, start * scales, support="positive", dims=dim)
        if self.pairs:
            self._declare_correlations(builder, prefix, where)
        builder.internal += self.internal
        columns = self._columns(model.named_vars, shared)
        if centred or len(self.pairs) > 1:
            self._report(model, columns, dim if centred else None)
        return self._entries(columns, centred)

    def _declare_correlations(self, builder: ModelBuilder, prefix: str, where: str) -> None:
        name, one = self._named(f"{prefix}correlation"), len(self.pairs) == 1
        default = (defaults.correlation() if one else Prior("LKJ")).noted(where, default=True)
        prior = builder.choose(name, default, "correlation")
        if one and prior.name != "LKJ":
            builder.parameter(name, default, 0, support="correlation")
            return
        if prior.name != "LKJ" or np.ndim(prior.parameters["eta"]):
            raise ValueError(
                f'"{name}" holds several correlations, which constrain each other. Give it one '
                'prior such as Prior("LKJ", eta=2).'
            )
        eta, dims = prior.parameters["eta"] + np.squeeze(self._shapes), None
        if not one:
            name, dims = self._named("partial_correlation"), (self._named("pair"),)
            labels = [f"{self.labels[i]}, {self.labels[j]}" for i, j in self.pairs]
            builder.model.add_coord(dims[0], labels)
        within = pm.distributions.transforms.Interval(-1.0, 1.0)
        variable = distribution("LKJ", eta=shared(eta))
        builder.model.register_rv(variable, name, dims=dims, default_transform=within)
        builder.start[name] = np.zeros_like(eta)

    def _report(self, model: pm.Model, columns: list[Any], dim: str | None) -> None:
        """Add the correlations and, given their ``dim``, the SDs, as the formula writes them."""
        sd = pt.sqrt(pt.add(*(column**2 for column in columns)))
        if dim:
            pm.Deterministic(self._named("sd"), sd, dims=dim)
        first, second = np.array(self.pairs).T if self.pairs[1:] else self.pairs[0]
        products = pt.add(*(column[first] * column[second] for column in columns))
        dims = self._named("pair") if self.pairs[1:] else None
        pm.Deterministic(self._named("correlation"), products / sd[first] / sd[second], dims=dims)

    def _sds(self, p: Mapping[str, Any], prefix: str) -> Any:
        return p[self._named(f"{prefix}sd")]

    def _columns(self, p: Mapping[str, Any], data: Callable[[Any], Any]) -> list[Any]:
        """The columns of a root, from one draw's tensors or from arrays of draws."""
        centred, size = self._named("centred_sd") in p, len(self.labels)
        prefix = "centred_" * centred
        left = self._sds(p, prefix)
        if size == 1:
            return [left]
        if not self.pairs:
            return [left * own for own in np.eye(size)]
        if self.pairs[1:]:
            partials = p[self._named("partial_correlation")]
        else:
            partials = p[self._named(f"{prefix}correlation")][..., None]
        # From the last effect back, each takes its share of the variance that the others have left.
        columns, back = [], data(undone(self.centring).T)
        place = {pair: position for position, pair in enumerate(self.pairs)}
        for k in reversed(range(size)):
            places = np.array([place.get((i, k), -1) for i in range(size)])
            share = partials[..., places.clip(0)] * (1.0 * (places >= 0))
            column = left * (share + np.eye(size)[k])
            columns.append(column @ back if centred else column)
            left = left * (1 - share**2) ** 0.5
        return columns[::-1]

    def _entries(self, columns: list[Any], centred: bool) -> Root:
        if len(columns) == 1:
            return {(0, 0): columns[0]}
        reach = (undone(self.centring) != 0) @ self._linked if centred else self._linked
        return {(i, k): columns[k][i] for i, k in np.argwhere(reach).tolist()}

    def root(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """A square root of the covariance at each draw, as an array (draw, effect, effect)."""
        size = len(self.labels)
        return np.stack(self._columns(draws, np.asarray), axis=-1).reshape(-1, size, size)

    @property
    def internal(self) -> list[str]:
        """The variables that only restate the reported SDs and correlations."""
        parts = ("centred_sd", "centred_correlation", "partial_correlation")
        return [self._named(part) for part in parts]


class Correlation(Covariance):
    """The correlations of some effects whose SDs are declared apart."""

    def __init__(self, name: str, labels: Sequence[str]) -> None:
        super().__init__(name, [])
        self.labels, self._linked = list(labels), np.eye(len(labels), dtype=bool)
        self.centring = np.eye(len(labels))
        self._correlate(0, len(labels))

    def _sds(self, p: Mapping[str, Any], prefix: str) -> Any:
        return np.ones(len(self.labels))

    def declare_among(self, builder: ModelBuilder, sds: Sequence[Any]) -> Root:
        """Declare the correlations, and return a root of the covariance that has these SDs."""
        self._declare_correlations(builder, "", "")
        builder.internal += self.internal
        columns = self._columns(builder.model.named_vars, shared)
        if len(self.pairs) > 1:
            self._report(builder.model, columns, None)
        return {(i, k): sds[i] * entry for (i, k), entry in self._entries(columns, False).items()}


class Stacked(Covariance):
    """The effects of several predictors, all correlated, given each one's own and its unit."""

    def __init__(self, name: str, parts: Mapping[Any, tuple[Covariance, float]]) -> None:
        from scipy.linalg import block_diag

        super().__init__(name, [])
        self._parts = list(parts.values())
        self.labels = [f"{key}: {label}" for key, (own, _) in parts.items() for label in own.labels]
        self.centring = block_diag(*(own.centring for own, _ in self._parts))
        self._linked = np.eye(len(self.labels), dtype=bool)
        self._correlate(0, len(self.labels))

    def scales(self, centred: bool) -> np.ndarray:
        return np.concatenate([unit * own.scales(centred) for own, unit in self._parts])
