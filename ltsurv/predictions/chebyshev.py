"""Interpolation in a family's parameters, for many rows and draws that differ in nothing else.

A prediction is then one smooth function of a few numbers, and its values on a small grid stand for
any number of rows and draws.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..workflow.evaluation import BLOCK
from ..workflow.parallel import slices

_TOLERANCE = 2e-9
_HIGHEST_DEGREE = 256
_MOST_VALUES = 4_000_000

Function = Callable[[list[np.ndarray]], np.ndarray]
"""From parameters that broadcast to (point, column), to values (point, width, column)."""


class Interpolant(NamedTuple):
    """A Chebyshev series in several parameters, of which at most the first two vary by row.

    Attributes
    ----------
    coefficients : ndarray
        By draw (or 1 for all), by degree in each parameter, and by width.
    places : list of ndarray
        Each parameter as (draw, row or 1), mapped to [-1, 1].
    infinite : ndarray
        By draw (or 1) and width: the value if that is infinite throughout, and else 0.
    """

    coefficients: np.ndarray
    places: list[np.ndarray]
    infinite: np.ndarray

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Some draws, their series (draw, i, j, width), and two bases (draw, degree, row)."""
        size, rows = self.places[0].shape
        _, *degrees, width = self.coefficients.shape
        by_row = 1 + (len(degrees) > 1 and self.places[1].shape[1] > 1)
        second = degrees[1] if by_row == 2 else 1
        held = max(rows * max(degrees[0] / 2, second * width), prod(degrees[:by_row]) * width)
        for some in slices(size, max(4 * BLOCK // held, min(4, _MOST_VALUES // held))):
            bases = [
                _basis(places[some], count)
                for places, count in zip(self.places, degrees, strict=True)
            ]
            count = some.stop - some.start
            fixed = np.ones((count, 1))
            for basis in bases[by_row:]:
                fixed = (fixed[:, :, None] * basis[:, None, :, 0]).reshape(count, -1)
            series = self.coefficients if len(self.coefficients) == 1 else self.coefficients[some]
            series = series.reshape(len(series), degrees[0] * second, -1, width)
            if len(series) == 1:
                series = np.tensordot(fixed, series[0], (1, 1))
            else:
                series = np.einsum("df,difw->diw", fixed, series)
            other = bases[1] if by_row == 2 else np.ones((count, 1, rows))
            yield some, series.reshape(count, degrees[0], second, width), bases[0], other

    def values(self) -> np.ndarray:
        """The function at each row, as (row, width, draw)."""
        size, rows = self.places[0].shape
        found = np.empty((size, self.coefficients.shape[-1], rows))
        for some, series, first, second in self._blocks():
            count, degree, other, width = series.shape
            inner = series.reshape(count, degree, -1).transpose(0, 2, 1) @ first
            np.einsum(
                "djwr,djr->dwr", inner.reshape(count, other, width, rows), second, out=found[some]
            )
        found += self.infinite[:, :, None]
        return found.T

    def mean(self, shares: np.ndarray) -> np.ndarray:
        """The function's mean over rows that have shares (row, draw), as (width, draw)."""
        found = np.empty((shares.shape[1], self.coefficients.shape[-1]))
        for some, series, first, second in self._blocks():
            moments = first @ (second * shares.T[some, None]).transpose(0, 2, 1)
            found[some] = np.einsum("dij,dijw->dw", moments, series)
        return (found + self.infinite).T


def _basis(x: np.ndarray, count: int) -> np.ndarray:
    """``chebvander`` as (draw, degree, row), without its temporary arrays."""
    basis, twice = np.empty((count + 1, *x.shape)), 2 * x
    basis[0], basis[1] = 1, x
    for degree in range(2, count):
        np.multiply(twice, basis[degree - 1], out=basis[degree])
        basis[degree] -= basis[degree - 2]
    return basis[:count].transpose(1, 0, 2)


@cache
def _rule(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes that contain those of half the degree, and the matrix from values to coefficients."""
    nodes = np.cos(np.linspace(0, np.pi, degree + 1))
    return nodes, np.linalg.inv(chebvander(nodes, degree))


def interpolate(
    function: Function, parameters: Sequence[np.ndarray], *, by_draw: bool, degree: int = 4
) -> Interpolant | None:
    """Fit a function of parameters (row or 1, draw) to about 1e-9. The first varies by row.

    The grid spans the rows of each draw if ``by_draw``, and else all the draws at once. The result
    is None if evaluating every row would be little slower, or if the function is not smooth.
    Each parameter's ``degree`` doubles until the series converges.
    """
    rows, size = parameters[0].shape
    varying = [i for i, values in enumerate(parameters) if not i or len(values) > 1]
    if len(varying) > 2:
        return None
    axes = varying + [i for i in range(len(parameters)) if i not in varying and not by_draw]
    over = 0 if by_draw else None
    low, high = ([f(parameters[i], over, keepdims=True) for i in axes] for f in (np.min, np.max))
    centres = [(a + b) / 2 for a, b in zip(low, high, strict=True)]
    halves = [np.maximum((b - a) / 2, 1e-12) for a, b in zip(low, high, strict=True)]
    most = (rows - 12) / 3 if by_draw else rows * size / 10

    def on_grid(nodes: list[np.ndarray]) -> np.ndarray:
        """Values by draw (or 1), by node in each parameter, and by width."""
        grid, given = np.meshgrid(*nodes, indexing="ij"), list(parameters)
        for i, x, centre, half in zip(axes, grid, centres, halves, strict=True):
            given[i] = centre + half * x.reshape(-1 if by_draw else len(x), 1 if by_draw else -1)
        values = function(given)
        ordered = values.transpose(2, 0, 1) if by_draw else values.transpose(0, 2, 1)
        return ordered.reshape(-1, *grid[0].shape, values.shape[1])

    degrees, values = [degree] * len(axes), None
    while prod(d + 1 for d in degrees) < most and max(degrees) <= _HIGHEST_DEGREE:
        nodes = [_rule(d)[0] for d in degrees]
        if values is None:
            values = on_grid(nodes)
        else:
            # One degree has doubled, which puts a new node between each two.
            axis = int(np.argmax(np.array(degrees) >= values.shape[1:-1]))
            between = on_grid([*nodes[:axis], nodes[axis][1::2], *nodes[axis + 1 :]])
            values = np.insert(values, np.arange(1, between.shape[axis + 1] + 1), between, axis + 1)
        corner = values[(slice(None), *[slice(1)] * len(axes))]
        infinite = np.isinf(corner)
        series = np.where(infinite & (values == corner), 0, values)
        if not np.isfinite(series).all() or np.where(infinite, values != corner, False).any():
            return None
        for axis, d in enumerate(degrees, 1):
            series = np.moveaxis(np.tensordot(_rule(d)[1], series, (1, axis)), 0, axis)
        sizes = _sizes(series)
        errors = [each[-2:].max() for each in sizes]
        if max(errors) < _TOLERANCE:
            kept = (slice(np.flatnonzero(s > _TOLERANCE / 10).max(initial=0) + 1) for s in sizes)
            places = [
                np.ascontiguousarray(((parameters[i] - centre) / half).T)
                for i, centre, half in zip(axes, centres, halves, strict=True)
            ]
            series = np.ascontiguousarray(series[(slice(None), *kept)])
            infinities = np.where(infinite, corner, 0).reshape(len(series), -1)
            return Interpolant(series, places, infinities)
        if values.size > _MOST_VALUES:
            return None
        degrees[int(np.argmax(errors))] *= 2
    return None


def _sizes(series: np.ndarray) -> list[np.ndarray]:
    """For each parameter, the most that the terms of each degree in it can add to a value."""
    magnitude, axes = np.abs(series), range(1, series.ndim - 1)
    return [magnitude.sum(tuple(set(axes) - {axis})).max(axis=(0, 2)) for axis in axes]
