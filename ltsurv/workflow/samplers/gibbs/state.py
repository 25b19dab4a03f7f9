"""The arrays that the compiled moves work on.

The *latent* vector holds each factor's effects, group by group, and then the coefficients. The
*point* holds the unconstrained parameters, and begins with the coefficients in another basis.
"""

from typing import NamedTuple

import numpy as np

START, GROUPS, WIDTH, COLUMN, CELL = range(5)
"""The columns of `System.factors`."""
NOW, TRIAL = 0, 1
"""The two rows of some of a `Chain`'s arrays."""
SAMPLING, TUNING, CLIMBING = range(3)
"""The phases of a run. Only the first leaves the posterior exactly unchanged."""


class System(NamedTuple):
    """What all chains share."""

    calls: np.ndarray
    """The addresses of the interpreter, the tape and the loop over rows, and where in the tape's
    outputs that loop's table begins."""
    columns: np.ndarray
    """What the loop reads, as (column, row)."""
    factors: np.ndarray
    """Where each begins in the latent vector, its groups, the effects of each, its first row of
    ``slopes``, and its first cell among the square matrices."""
    places: np.ndarray
    """Where each row's group begins in the latent vector, as (factor, row)."""
    slopes: np.ndarray
    """What the effects multiply, made orthonormal, as (effect, row)."""
    turns: np.ndarray
    """The square matrices from a group's own effects to those, and back."""
    fixed: np.ndarray
    """What the coefficients multiply, as (coefficient, row)."""
    basis: np.ndarray
    """The matrix from a move of the latent vector's coefficients to one of the point's."""
    loose: np.ndarray
    """One number: how many of the last coefficients are far from Normal, and so move alone."""
    surrogate: np.ndarray
    """Each row's w, t and step for differences. Its log-likelihood is near t x - w x**2 / 2."""
    stiffness: np.ndarray
    """Powers p and a reference point r. The surrogate is multiplied by exp(p @ (point - r))."""
    prior_pull: np.ndarray
    """The precision times the mean of a Normal that is near the coefficients' prior."""


class Block(NamedTuple):
    """Factors whose effects move jointly with the coefficients, in levels from the finest.

    A run holds one of these with a further first axis, along which all the blocks are padded.
    """

    counts: np.ndarray
    """Its factors, its ``directions``, and those among them that change the family's parameters."""
    members: np.ndarray
    ends: np.ndarray
    """Where each level ends in its own vector. The last level is the coefficients."""
    where: np.ndarray
    """Where each element of that vector is in the latent one."""
    starts: np.ndarray
    columns: np.ndarray
    """With ``starts``, the pattern of its precision's Cholesky factor."""
    values: np.ndarray
    """On that pattern, the surrogate's precision and that of the coefficients' prior."""
    cells: np.ndarray
    """On that pattern, which of `Chain.precisions` to add."""
    parts: np.ndarray
    """For each level and latent element, the part that accepts or rejects a move on its own."""
    sizes: np.ndarray
    """For each level, the number of parts."""
    directions: np.ndarray
    """The columns of a root of its parameters' covariance, then their duals, then their centre."""


class Chain(NamedTuple):
    """One chain's state, tuning and working memory."""

    point: np.ndarray
    outputs: np.ndarray
    """The tape's."""
    precisions: np.ndarray
    """Each factor's prior precision, and then a zero."""
    predictor: np.ndarray
    latent: np.ndarray
    """Its second row is the trial's step."""
    likelihood: np.ndarray
    """Each row's. Further rows are the loop's scratch."""
    lower: np.ndarray
    vectors: np.ndarray
    """Scratch, with a row for each of the names below."""
    steps: np.ndarray
    """For each block, the length of a step in each direction."""
    angles: np.ndarray
    """For each block and move, how far a proposal turns from the present toward a fresh draw."""
    trust: np.ndarray
    """For each block, how often a walk of the covariances on the surrogate is accepted."""
    sums: np.ndarray
    """Over the sweeps of a window, of each row's predictor, slope and curvature."""


ZEROS, PULL, GIVEN, SOLVED, NOISE, MOVE, GAINS, SQUARES, SIZES, TURNS, SCALES = range(11)
