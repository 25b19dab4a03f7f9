"""Predictions from several fits: side by side, or mixed in given proportions."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Concatenate, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import StorageError, listing, suggestion
from ..results import Fit
from ..scoring import compare
from ..seeds import Seed


class Average:
    """Fits whose draws are mixed, as `average` makes. Every survival prediction takes one.

    Attributes
    ----------
    fits : dict of Fit
    weights : Series
        Each fit's share of the draws.
    """

    def __init__(
        self, fits: Mapping[Any, Fit], weights: np.ndarray, member: np.ndarray, draw: np.ndarray
    ) -> None:
        """Each (chain, draw) is the ``draw`` at one position of the ``member`` at another."""
        self.fits, self._member, self._draw = dict(fits), member, draw
        self.weights = pd.Series(weights, pd.Index(list(fits), tupleize_cols=False), name="weight")

    def thinned(self, draws: int | None) -> "Average":
        """The same with about ``draws`` draws in all, in the same proportions."""
        chains, size = len(self._member), self._member.size
        if draws is None or draws >= size:
            return self
        if draws < 1:
            raise ValueError(f"draws must be positive, not {draws}.")
        count, order = max(1, draws // chains) * chains, np.argsort(self._member, None, "stable")
        kept = np.sort(order[((np.arange(count) + 0.5) * size / count).astype(int)])
        member, draw = (a.ravel()[kept].reshape(chains, -1) for a in (self._member, self._draw))
        return Average(self.fits, self.weights.to_numpy(), member, draw)

    def mixed(self, predict: Callable[[Fit], xr.DataArray]) -> xr.DataArray:
        """A prediction in which each draw comes from its own fit."""
        fits, used = list(self.fits.values()), np.unique(self._member)
        parts = _aligned([predict(fits[i].chosen(self._draw[self._member == i])) for i in used])
        values = np.empty((*self._member.shape, *parts[0].shape[2:]))
        for i, part in zip(used, parts, strict=True):
            values[self._member == i] = part.values[0]
        first = parts[0].drop_vars(["chain", "draw"])
        sample = dict(zip(("chain", "draw"), map(np.arange, self._member.shape), strict=True))
        return xr.DataArray(
            values, sample | dict(first.coords), first.dims, first.name, first.attrs
        )

    def save(self, path: Any) -> None:
        """Refuse: a file holds one fit."""
        raise StorageError("A file holds one fit. Save each of .fits, and join them after loading.")

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {weight:.1%}" for name, weight in self.weights.items())
        return f"An average of {self._member.size:,} draws: {shares}"


Several = Fit | Average | Mapping[Any, Fit | Average]
"""What a prediction takes."""


def members(fit: Several) -> list[Fit]:
    """The fits that a prediction would use."""
    if isinstance(fit, Mapping):
        return [each for part in fit.values() for each in members(part)]
    if isinstance(fit, Average):
        return [each for each, share in zip(fit.fits.values(), fit.weights, strict=True) if share]
    return [fit]


def _aligned(parts: list[xr.DataArray]) -> list[xr.DataArray]:
    """Predictions with the same labels. A model that has one row for all stands for each."""
    widest = max(parts, key=lambda part: part.sizes.get("row", 0))
    found = []
    for part in parts:
        if part.sizes.get("row") == 1 < widest.sizes["row"]:
            part = part.isel(row=np.zeros(widest.sizes["row"], int)).assign_coords(
                row=widest["row"]
            )
        if "state" in part.dims and set(part["state"].values) == set(widest["state"].values):
            part = part.sel(state=widest["state"])
        for dim in widest.dims[2:]:
            if not np.array_equal(part[dim], widest[dim]):
                raise ValueError(
                    f'These fits\' predictions differ in their "{dim}". Pass new=, times= and any '
                    "levels=, so that all predict the same thing."
                )
        found.append(part)
    return found


def over_fits[**P](
    function: Callable[Concatenate[Fit, P], xr.DataArray],
) -> Callable[Concatenate[Several, P], xr.DataArray]:
    """Let a prediction take an `Average`, or a dict of fits, which adds the dimension ``model``."""

    @wraps(function)
    def predict(fit: Several, *arguments: Any, **options: Any) -> xr.DataArray:
        if isinstance(fit, Average):
            thinned = fit.thinned(options.pop("draws", None))
            return thinned.mixed(lambda each: function(each, *arguments, **options))
        if not isinstance(fit, Mapping):
            return function(fit, *arguments, **options)
        if not fit:
            raise ValueError("The dict of fits is empty.")
        parts = _aligned([predict(each, *arguments, **options) for each in fit.values()])
        labels = pd.Index(list(fit), name="model", dtype=object, tupleize_cols=False)
        joined = xr.concat(_equally_long(parts), labels, coords="minimal", compat="override")
        return joined.transpose("chain", "draw", ...)

    return predict


def _equally_long(parts: list[xr.DataArray]) -> list[xr.DataArray]:
    """Each part with as many evenly spaced draws as the shortest has."""
    shape = min((part.shape[:2] for part in parts), key=np.prod)
    found = []
    for part in parts:
        if part.shape[:2] != shape:
            kept = np.linspace(0, np.prod(part.shape[:2]) - 1, np.prod(shape)).round().astype(int)
            values = part.values.reshape(-1, *part.shape[2:])[kept].reshape(*shape, *part.shape[2:])
            rest = part.drop_vars(["chain", "draw"]).coords
            part = xr.DataArray(values, rest, part.dims, part.name, part.attrs)
        found.append(part.assign_coords(chain=np.arange(shape[0]), draw=np.arange(shape[1])))
    return found


def _require_one_outcome(fits: Mapping[Any, Fit]) -> None:
    """Refuse fits whose predictions would be in other units, or of other events."""
    (name, first), *others = (
        (name, np.sort(np.repeat(fit.likelihood.outcome(), fit.likelihood.weights, axis=0), axis=0))
        for name, fit in fits.items()
    )
    for other, outcome in others:
        if outcome.shape != first.shape or not np.allclose(outcome, first, equal_nan=True):
            raise ValueError(
                f"{name!r} and {other!r} were fitted to different outcomes, or only one has a "
                "background hazard, so their predictions do not mix. Fit both to the same ones."
            )


def _read_weights(fits: Mapping[Any, Fit], weights: Any) -> np.ndarray:
    if isinstance(weights, str) and weights == "stacking":
        return compare(fits)["weight"][list(fits)].to_numpy() if len(fits) > 1 else np.ones(1)
    if not isinstance(weights, Mapping | pd.Series):
        raise ValueError('weights= takes "stacking", or a dict of a weight for each fit\'s name.')
    weights = dict(weights)
    for name in weights.keys() - fits.keys():
        raise ValueError(f"weights= names {name!r}, which is no fit.{suggestion(name, fits)}")
    if missing := [name for name in fits if name not in weights]:
        raise ValueError(f"weights= has none for {listing(missing)}. Give each one, if only 0.")
    values = np.array([weights[name] for name in fits], dtype=float)
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError(f"Weights must be finite, at least 0 and not all 0, not {weights}.")
    return values


def average(
    fits: Mapping[Any, Fit],
    weights: Mapping[Any, float] | Literal["stacking"] = "stacking",
    *,
    random_seed: Seed = None,
) -> Average:
    """Mix several models' predictions, so that intervals include the doubt about the model.

    Each draw of a prediction comes from one of the fits, and a contrast compares the arms within
    that fit. So a mean is the weighted mean of the fits' means.

    Parameters
    ----------
    fits : dict of Fit by name
    weights : dict or "stacking"
        Given weights are scaled to add up to 1. Stacking takes those of `compare`, which predict
        best within the data, and cannot know which tail is right.
    random_seed : int or Generator, optional
        For the choice of draws.

    Examples
    --------
    >>> fits = lt.fit_all({name: lt.paper.model(name) for name in ("lte", "ltw")}, random_seed=1)
    >>> lt.average(fits, {"lte": 1, "ltw": 3})
    An average of 4,000 draws: lte 25.0%, ltw 75.0%
    """
    if (
        not isinstance(fits, Mapping)
        or not fits
        or not all(isinstance(f, Fit) for f in fits.values())
    ):
        raise TypeError('average takes single fits by name, as in average({"a": a, "b": b}).')
    _require_one_outcome(fits)
    shares, rng = _read_weights(fits, weights), np.random.default_rng(random_seed)
    shares = shares / shares.sum()
    shortest = min(fits.values(), key=lambda fit: fit.size)
    counts = np.diff(np.rint(np.cumsum(shares) * shortest.size), prepend=0).astype(int)
    pairs = zip(fits.values(), counts, strict=True)
    draw = np.concatenate([rng.choice(fit.size, count, replace=False) for fit, count in pairs])
    order = rng.permutation(shortest.size).reshape(shortest.posterior.sizes["chain"], -1)
    return Average(fits, shares, np.repeat(np.arange(len(fits)), counts)[order], draw[order])
