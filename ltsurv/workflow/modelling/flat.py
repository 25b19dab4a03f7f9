"""A model's posterior as a function of one flat vector, which is what samplers work on."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import graph_inputs

from ..errors import SamplingError
from ..evaluation import Batched, BoundBatch, SinglePrecisionBatch, narrowed
from ..numerics import FEW, Peak, Search, Span, maximise, settle
from .graph import Draws, ModelGraph

MOST_WHITENED = 100
"""The most parameters for which a mode and its Hessian are worth their cost."""
_CLIMBS, _FEWER_CLIMBS = 8, 2  # from each kind of start, where they are cheap and where not
_MANY_ROWS = 20_000
_PROBES = 16
_MOST_NOISE = 0.01  # the SD of rounding errors in the log density
_COSTLY = 1_000_000  # points times rows
_OFFSETS = 2 ** np.arange(-40, 50, 0.5)
_DROP = 7.0  # in log density: 3.7 SDs of a Normal
_QUANTILES, _MOST_MARKS = 32, 64


class FlatPosterior:
    """The unconstrained posterior.

    The vector holds the model's own parameters first and then its latent group effects. Latent
    effects that are exactly standard normal are integrated out, and drawn in `draws`.

    Attributes
    ----------
    size, shared_size : int
        The length of the vector, and of its part that is not latent.
    rival_modes : str
        Where the factory found modes of comparable mass, if it did.
    """

    def __init__(self, graph: ModelGraph, *, prior: bool = True) -> None:
        if discrete := [rv.name for rv in graph.free if not rv.dtype.startswith("float")]:
            raise SamplingError(
                f"{discrete} are discrete, and fit samples continuous variables only. Use "
                "pm.sample, then Fit(model, idata)."
            )
        if not graph.free:
            raise SamplingError("The model has no free variables, so there is nothing to sample.")
        self.graph = graph
        declared, origin = graph.declared, graph.origin
        self.rival_modes = origin.recipe.rival_modes if origin.has_recipe else ""
        self._multimodal = not origin.intact or origin.recipe.multimodal
        if origin.intact:
            start = graph.unconstrain({k: v[None] for k, v in declared.start.items()})
            start = [value[0] for value in start]
        else:
            point = graph.model.initial_point(random_seed=0)
            start = [point[value.name] for value in graph.values]
        self.shapes = [np.shape(value) for value in start]

        latent = [rv.name in declared.latent for rv in graph.free]
        integrate = prior and origin.intact and declared.exact
        self.slices: list[slice | None] = [None] * len(start)
        self.size = self.shared_size = self._integrated = 0
        for i in np.argsort(latent, kind="stable"):
            length = prod(self.shapes[i])
            if latent[i] and integrate:
                self._integrated += length
            else:
                self.slices[i] = slice(self.size, self.size + length)
                self.size += length
                self.shared_size += 0 if latent[i] else length
        self.start = self._flatten([value[None] for value in start])[0]
        sizes = [
            np.full((1, *s), declared.steps.get(rv.name, 1.0))
            for rv, s in zip(graph.free, self.shapes, strict=True)
        ]
        self.steps = self._flatten(sizes)[0]
        self._prior, self._posterior = prior, graph.posterior(prior=prior)
        self.rows = self._posterior.rows

    def _flatten(self, values: Sequence[np.ndarray]) -> np.ndarray:
        points = np.empty((len(values[0]), self.size))
        for where, value in zip(self.slices, values, strict=True):
            if where is not None:
                points[:, where] = value.reshape(len(points), -1)
        return points

    def _split(
        self, points: np.ndarray, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        values = []
        for where, shape in zip(self.slices, self.shapes, strict=True):
            shape = (len(points), *shape)
            if where is not None:
                values.append(points[:, where].reshape(shape))
            else:
                values.append(rng.standard_normal(shape) if rng else np.broadcast_to(0.0, shape))
        return values

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The log density at each point, with every constant. It is -inf where undefined."""
        flat = points.reshape(prod(points.shape[:-1]), self.size)
        return self._total(self._posterior, self.graph.distinct[1], flat).reshape(points.shape[:-1])

    def _total(
        self, bound: BoundBatch, weights: list[np.ndarray], points: np.ndarray
    ) -> np.ndarray:
        total = bound.total(self._split(points), weights)
        total += self._integrated * np.log(2 * np.pi) / 2
        return np.where(np.isfinite(total), total, -np.inf)

    @cached_property
    def _single(self) -> tuple[SinglePrecisionBatch, list[np.ndarray]]:
        bound = self.graph.posterior(prior=self._prior, single=True)
        assert isinstance(bound, SinglePrecisionBatch)
        return bound, list(map(narrowed, self.graph.distinct[1]))

    def at_proposals(self, points: np.ndarray) -> np.ndarray:
        """The log density of points in random order, in single precision if that is good enough.

        The first points are evaluated both ways, to see. Errors with an SD of e move no mean by
        more than e posterior SDs, and that only if they are all trend. So e is held under the Monte
        Carlo error of this many points.
        """
        if len(points) * self.rows < _COSTLY or len(points) < 8 * _PROBES:
            return self(points)
        probes = points[:_PROBES]
        self._single[0].dither(self._split(probes))
        with np.errstate(invalid="ignore"):
            error = self(probes) - self._total(*self._single, probes)
            if not error.std() < min(_MOST_NOISE, len(points) ** -0.5):
                return self(points)
        total = self._total(*self._single, points) + error.mean()
        if (overflowed := np.isinf(total)).any():
            total[overflowed] = self(points[overflowed])
        return total

    def draws(self, points: np.ndarray, rng: np.random.Generator | None) -> dict[str, np.ndarray]:
        """The named variables at each point. Without ``rng``, integrated effects are means."""
        return self.graph.constrain(self._split(points, rng))

    def points(self, draws: Draws) -> np.ndarray:
        """The inverse of `draws`."""
        return self._flatten(self.graph.unconstrain(draws))

    def check_start(self) -> None:
        """Refuse a model that has no density where the search would begin."""
        if not np.isfinite(self(self.start[None])[0]):
            named = self.draws(self.start[None], None)
            at = {k: np.round(v[0], 4).tolist() for k, v in named.items()}
            shown = ", ".join(f"{k} = {v}" for k, v in at.items() if np.size(v) < 9)
            raise SamplingError(
                f"The log density is not finite at the starting point ({shown}). Check that the "
                "priors allow the data; model.debug() names the variable at fault."
            )

    def span(self, axes: Sequence[int]) -> Span:
        """How far the prior and the data reach along some axes."""
        return _reach(self.graph, self._split, self.start, axes)

    @cached_property
    def _search(self) -> tuple[list[Peak], bool]:
        """The modes, and whether they are all sound and nothing else is higher."""
        if self.shared_size > MOST_WHITENED:
            return [], False
        if not self.shared_size:
            return [Peak(self.start, np.empty((0, 0)), 0.0, True)], True
        start, latent = np.split(self.start, [self.shared_size])

        def height(points: np.ndarray) -> np.ndarray:
            rest = np.broadcast_to(latent, (*points.shape[:-1], len(latent)))
            return self(np.concatenate([points, rest], axis=-1))

        # A typical draw lies shared_size / 2 below the peak, so this is well inside the bulk.
        close, steps = max(0.2, self.shared_size / 16), self.steps[: self.shared_size]
        if self._multimodal or (self.rival_modes and self.size == self.shared_size):
            *ends, marks = self.span(range(self.shared_size))
            low, centre, high = (end[: self.shared_size] for end in ends)
            cheap = self.shared_size <= FEW and self.rows < _MANY_ROWS
            climbs = _CLIMBS if cheap else _FEWER_CLIMBS
            search = Search(height, Span(low, centre, high, marks), steps, close, climbs)
            peaks = search.run(start)
            sound = bool(peaks) and all(p.interior for p in [*peaks, search.ends[0]])
        else:
            found = maximise(height, start[None], np.diag(steps), tolerance=close)
            found = settle(height, found, close)
            sound = bool(found.interior[0])
            peaks = [Peak(found.point[0], found.root[0], found.value[0], True)] if sound else []
        return [peak._replace(point=np.r_[peak.point, latent]) for peak in peaks], sound

    @property
    def modes(self) -> list[Peak]:
        """The modes that hold a share of the mass, largest first. The search may find none.

        Latent effects stay at zero, which gives the Laplace approximation to their integral. A
        model that may have several modes is searched across its prior and its data: chains that
        all began in one of them would agree with each other, and be wrong.
        """
        return self._search[0]

    @property
    def mode(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The main mode, and a root of the shared parameters' covariance there, if sound."""
        peaks, sound = self._search
        return (peaks[0].point, peaks[0].root) if sound else None


def _reach(
    graph: ModelGraph,
    split: Callable[[np.ndarray], list[np.ndarray]],
    start: np.ndarray,
    axes: Sequence[int],
) -> Span:
    """The range of each of some coordinates of ``start``, with the others held there.

    The prior's density is followed outwards, since drawing from it would have to compile.
    ``split`` turns points into the model's values.
    """

    def build() -> Batched:
        each = graph.model.logp(vars=graph.free, sum=False)
        return Batched(graph.values, graph.inputs, [part.sum() for part in each])

    prior = graph.cached("each prior", build).bind(graph.data)
    marks = np.empty(0) if graph.origin.intact else _marks(graph)
    # A flat prior has no end, so the data's size stands in.
    widest = 4 * np.abs(marks).max(initial=5)
    ends = np.array([start, start])
    for axis in axes:
        points = np.tile(start, (1 + 2 * len(_OFFSETS), 1))
        points[1:, axis] += np.r_[-_OFFSETS, _OFFSETS]
        values = split(points)
        # A variable's own prior alone: its children's would draw a scale towards zero.
        owner = next(i for i, value in enumerate(values) if (value[0] != value[-1]).any())
        heights = prior.outputs(values)[owner]
        inside = (heights[1:] > heights[0] - _DROP).reshape(2, -1)
        for end, sign, within in zip(ends, (-1, 1), inside, strict=True):
            last = np.flatnonzero(within).max(initial=0)
            end[axis] += sign * (widest if within[-1] else _OFFSETS[last + 1])
    return Span(ends[0], start, ends[1], marks)


def _marks(graph: ModelGraph) -> np.ndarray:
    """Quantiles of the data, which may be locations, and their logs, which may be log scales."""
    model = graph.model
    roots = [*(model.rvs_to_values[rv] for rv in model.observed_RVs), *model.potentials]
    arrays = [
        leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)
        for leaf in graph_inputs(roots)
        if isinstance(leaf, Constant) or leaf in graph.inputs
    ]
    found = [np.empty(0)]
    for array in arrays:
        numeric = isinstance(array, np.ndarray) and array.dtype.kind in "fiu"
        if numeric and len(finite := array[np.isfinite(array)]):
            shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
            found.append(np.quantile(finite, shares, method="nearest"))
    values = np.unique(np.concatenate(found))
    values = values[:: 1 + len(values) // _MOST_MARKS]
    return np.r_[values, np.log(values[values > 0])]
