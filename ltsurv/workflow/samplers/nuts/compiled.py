"""Compile a log density and its gradient into the C callback that nutpie's sampler calls.

``nutpie.compile_pymc_model`` fixes the parameters' shapes and recompiles its wrappers in each
process. This callback reads shapes and data from a table of addresses, so it serves every data set
of a structure, and Numba keeps it on disk.
"""

import hashlib
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.mode import get_mode
from pytensor.graph import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import DenseTensorType

from ...evaluation import NumpyFunction, graphs
from ...numba_backend import compile_numba_function_src, numba_funcify_and_cache_key
from . import simd
from .callback import SIGNATURE, Callback, pointer
from .gradient import Gradient, Problem, stabilised

_SOURCE = """
def logp(size, z, gradient, result, address):
    table = carray(address, {length}, np.int64)
    {arrays}
    whitened = len(root)
    point = np.empty(len(centre))
    for i in range(len(centre)):
        point[i] = centre[i] + (z[i] if whitened <= i < size else 0.0)
    for i in range(whitened):
        for j in range(whitened):
            point[i] += root[i, j] * z[j]
    inputs = (point,){inputs}
    try:
        density, slope = evaluate(*inputs)
    except Exception:
        return 1
    check = result[0] = density[()]
    for i in range(size):
        gradient[i] = 0.0 if i < whitened else slope[i]
        check += slope[i]
    for i in range(whitened):
        for j in range(whitened):
            gradient[j] += root[i, j] * slope[i]
    return 0 if np.isfinite(check) else 3
"""


def compile_callback(problem: Problem, *, with_simd: bool = True) -> Callback | None:
    """The callback for a problem, compiled once for each structure, unless Numba cannot."""
    offsets = [len(problem.centre) if where is None else where.start for where in problem.slices]
    order, gradient = tuple(np.argsort(offsets, kind="stable").tolist()), problem.gradient
    try:
        build = partial(_Kernel, gradient, order, with_simd)
        return graphs.cached((gradient.key, "compiled", order, with_simd), build).bind(problem)
    except numba.NumbaError:
        return None


class _Kernel:
    """The compiled gradient of one model structure."""

    def __init__(self, gradient: Gradient, order: Sequence[int], with_simd: bool) -> None:
        point = pt.vector("point")
        values = [gradient.values[i] for i in order]
        # Shapes and offsets are inputs, so that the code does not depend on the data's size.
        layout = [[pt.lscalar() for _ in range(2 + value.ndim)] for value in values]
        pieces = {
            variable: variable.type.filter_variable(
                _piece(point, variable.ndim, *where).astype(variable.dtype)
            )
            for variable, where in zip(values, layout, strict=True)
        }
        slope = pt.concatenate([gradient.slopes[i].ravel() for i in order]).astype("float64")
        outputs = graphs.rebuild([gradient.log_density.astype("float64"), slope], pieces)

        # Whatever depends on the data alone is computed once, outside the compiled code.
        moving = graphs.dependence(outputs, {point: 1})
        fixed = graphs.frontier(outputs, lambda v: moving[v] == 1 or not _is_array(v))
        places = (v for where in layout for v in where)
        self._fixed = NumpyFunction([*gradient.data, *places], fixed)
        self._dtypes = [variable.dtype for variable in fixed]
        inputs = [variable.type() for variable in fixed]
        outputs = graphs.rebuild(outputs, dict(zip(fixed, inputs, strict=True)))
        if set(gradient.data) & set(ancestors(outputs)):
            raise TypeError("Compiled code takes its data as dense arrays only.")
        outputs = simd.vectorise(stabilised(outputs)) if with_simd else outputs
        self._callback = _compile([point, *inputs], outputs)
        self._order = order

    def bind(self, problem: Problem) -> Callback:
        layout, offset = [], 0
        for shape in (problem.shapes[i] for i in self._order):
            layout += [offset, offset := offset + int(np.prod(shape)), *shape]
        fixed = self._fixed(*problem.data, *map(np.asarray, layout))
        # Integrated effects follow the sampled ones, and stay at zero.
        centre = np.pad(problem.centre, (0, offset - len(problem.centre)))
        arrays = [centre, np.ascontiguousarray(problem.root)]
        arrays += [np.asarray(v, d, order="C") for v, d in zip(fixed, self._dtypes, strict=True)]
        table = np.array([n for a in arrays for n in (a.ctypes.data, *a.shape)], dtype=np.int64)
        return Callback(self._callback, table, arrays)


def _is_array(variable: Any) -> bool:
    return isinstance(variable.type, DenseTensorType)


def _piece(point: Any, ndim: int, first: Any, last: Any, *shape: Any) -> Any:
    if ndim == 0:
        return point[first]
    return point[first:last] if ndim == 1 else point[first:last].reshape(shape)


def _compile(variables: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """The C function for a graph of the point, and then of the data."""
    graph, inputs = FunctionGraph(variables, outputs, clone=False), variables[1:]
    # The supervisor keeps rewrites from overwriting the data.
    add_supervisor_to_fgraph(graph, [pytensor.In(variable) for variable in graph.inputs])
    get_mode("NUMBA").optimizer.rewrite(graph)
    evaluate, key = numba_funcify_and_cache_key(graph)
    names = [f"input{i}" for i in range(len(inputs))]
    kinds = [(1, "float64"), (2, "float64"), *((v.ndim, v.dtype) for v in inputs)]
    lines, slot = [], 0
    for name, (ndim, dtype) in zip(["centre", "root", *names], kinds, strict=True):
        shape = "".join(f"table[{slot + 1 + axis}], " for axis in range(ndim))
        scalar = "bool_" if dtype == "bool" else dtype
        lines.append(f"{name} = carray(pointer(table[{slot}]), ({shape}), np.{scalar})")
        slot += 1 + ndim
    # Numba cannot read a call, or a tuple, that is written with more than 30 items.
    tuples = "".join(f" + ({', '.join(some)},)" for some in batched(names, 25))
    source = _SOURCE.format(length=slot, arrays="\n    ".join(lines), inputs=tuples)
    scope = {
        "__name__": __name__,
        "np": np,
        "carray": numba.carray,
        "pointer": pointer,
        "evaluate": evaluate,
    }
    identity = f"{__name__}{key}{source}{pytensor.__version__}{pytensor.config.numba__fastmath}"
    digest = None if key is None else hashlib.sha256(identity.encode()).hexdigest()
    function = compile_numba_function_src(source, "logp", scope, cache_key=digest)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Cannot cache compiled", numba.NumbaWarning)
        return numba.cfunc(SIGNATURE, cache=key is not None)(function)
