"""Choose the fastest callback that agrees with PyTensor on a model's density and gradient."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np

from ...evaluation import NumpyFunction, Plain, graphs, proof
from ...modelling import FlatPosterior
from .callback import Callback
from .gradient import Problem
from .recording import record

_PROOF_ROWS = 2048  # One plain gradient on this many costs little more than on one.

Route = Callable[[Problem], Callback | None]


def _compiled(problem: Problem, *, with_simd: bool) -> Callback | None:
    from .compiled import compile_callback

    return compile_callback(problem, with_simd=with_simd)


FAST_ROUTES: dict[str, Route] = {
    "The tape": record,
    "The compiled gradient with SIMD": partial(_compiled, with_simd=True),
    "The compiled gradient": partial(_compiled, with_simd=False),
}


def callback_for(target: FlatPosterior, centre: np.ndarray, root: np.ndarray) -> Callback:
    """The callback of the first route that suits a target and proves itself."""
    problem = Problem.of(target, centre, root)
    for name, route in FAST_ROUTES.items():
        verdict = graphs.cached((problem.gradient.key, name), partial(proof.Proof, name))
        try:
            callback = None if verdict.failed else route(problem)
        except proof.FAILURES as error:
            logging.getLogger("ltsurv").info("%s cannot take this graph: %r", name, error)
            continue
        if callback and verdict.holds(partial(_trial, problem, route, callback)):
            return callback
    return Callback.in_python(_evaluator(problem, NumpyFunction))


def _evaluator(problem: Problem, kind: type) -> Callable[[np.ndarray], np.ndarray]:
    """A function from z to the log density and its gradient, end to end."""
    gradient, root, whitened = problem.gradient, problem.root, len(problem.root)
    function = kind([*gradient.values, *gradient.data], [gradient.log_density, *gradient.slopes])

    def evaluate(z: np.ndarray) -> np.ndarray:
        point = problem.centre + np.r_[root @ z[:whitened], z[whitened:]]
        layout = zip(problem.slices, problem.shapes, strict=True)
        pieces = [point[at].reshape(shape) if at else np.zeros(shape) for at, shape in layout]
        values = [np.asarray(x, v.dtype) for x, v in zip(pieces, gradient.values, strict=True)]
        log_density, *slopes = function(*values, *problem.data)
        slope = np.empty(len(z))
        for where, part in zip(problem.slices, slopes, strict=True):
            if where:
                slope[where] = np.ravel(part)
        return np.r_[log_density, root.T @ slope[:whitened], slope[whitened:]]

    return evaluate


def _trial(problem: Problem, route: Route, callback: Callback) -> tuple[proof.Pairs, float]:
    """A route's results at a few points and on a few rows, beside PyTensor's."""
    if problem.rows > _PROOF_ROWS:
        few = problem.on_rows(_PROOF_ROWS)
        if smaller := route(few):
            problem, callback = few, smaller
    reference, pairs = _evaluator(problem, Plain), []
    for z in np.random.default_rng(0).uniform(-1.5, 1.5, (3, len(problem.centre))):
        try:
            expected = reference(z)
        except proof.FAILURES:
            continue
        found = callback(z)
        if np.isfinite(expected).all():
            # A slope near zero is a difference of large sums, so each is held to the largest.
            scale = np.r_[1, np.full(len(z), max(1, *abs(expected[1:])))]
            pairs.append((found / scale, expected / scale))
        elif not np.isfinite(expected[0]) and np.isfinite(found[0]):
            pairs.append((found, expected))
    gradient = problem.gradient
    return pairs, proof.tolerance_of([gradient.log_density, *gradient.slopes])
