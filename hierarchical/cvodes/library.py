"""The C functions of SUNDIALS, declared for Numba.

Compiled code refers to them by name, never by address, so that it can be cached on disk. Every C
pointer travels as an integer.
"""

import ctypes
import platform
from importlib.util import find_spec
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

# Keeps these names apart from any other SUNDIALS in the process.
PREFIX = "hierarchical_cvodes_"

CV_BDF = 2
CV_ONE_STEP = 2
SUN_COMM_NULL = 0

_ptr, _int, _index, _real = types.intp, types.intc, types.int64, types.float64
_void, _out = types.void, types.voidptr

RHS_SIGNATURE = _int(_real, _ptr, _ptr, _ptr)
JACOBIAN_SIGNATURE = _int(_real, *[_ptr] * 7)

_REQUIRED: list[str] = []

# Numba's annotations describe an intrinsic's definition, not the way compiled code calls it.
intrinsic: Any = extending.intrinsic
jit: Any = extending.register_jitable(error_model="numpy", no_cfunc_wrapper=True)


class SolverUnavailableError(RuntimeError):
    """CVODES cannot be called on this installation."""


def _declare(name: str, signature: Any) -> Any:
    _REQUIRED.append(name)
    return types.ExternalFunction(PREFIX + name, signature)


SUNContext_Create = _declare("SUNContext_Create", _int(_int, _out))
SUNContext_ClearErrHandlers = _declare("SUNContext_ClearErrHandlers", _int(_ptr))
SUNContext_Free = _declare("SUNContext_Free", _int(_out))
N_VNew_Serial = _declare("N_VNew_Serial", _ptr(_index, _ptr))
N_VEnableFusedOps_Serial = _declare("N_VEnableFusedOps_Serial", _int(_ptr, _int))
N_VGetArrayPointer = _declare("N_VGetArrayPointer", _ptr(_ptr))
N_VDestroy = _declare("N_VDestroy", _void(_ptr))
SUNBandMatrix = _declare("SUNBandMatrix", _ptr(_index, _index, _index, _ptr))
SUNBandMatrix_Column = _declare("SUNBandMatrix_Column", _ptr(_ptr, _index))
SUNBandMatrix_Columns = _declare("SUNBandMatrix_Columns", _index(_ptr))
SUNBandMatrix_LDim = _declare("SUNBandMatrix_LDim", _index(_ptr))
SUNBandMatrix_UpperBandwidth = _declare("SUNBandMatrix_UpperBandwidth", _index(_ptr))
SUNMatDestroy = _declare("SUNMatDestroy", _void(_ptr))
SUNLinSol_Band = _declare("SUNLinSol_Band", _ptr(_ptr, _ptr, _ptr))
SUNLinSolFree = _declare("SUNLinSolFree", _int(_ptr))
CVodeCreate = _declare("CVodeCreate", _ptr(_int, _ptr))
CVodeInit = _declare("CVodeInit", _int(_ptr, _ptr, _real, _ptr))
CVodeReInit = _declare("CVodeReInit", _int(_ptr, _real, _ptr))
CVodeSVtolerances = _declare("CVodeSVtolerances", _int(_ptr, _real, _ptr))
CVodeSetUserData = _declare("CVodeSetUserData", _int(_ptr, _ptr))
CVodeSetLinearSolver = _declare("CVodeSetLinearSolver", _int(_ptr, _ptr, _ptr))
CVodeSetJacFn = _declare("CVodeSetJacFn", _int(_ptr, _ptr))
CVodeSetMaxHnilWarns = _declare("CVodeSetMaxHnilWarns", _int(_ptr, _int))
CVodeSetStopTime = _declare("CVodeSetStopTime", _int(_ptr, _real))
CVode = _declare("CVode", _int(_ptr, _real, _ptr, _out, _int))
CVodeGetDky = _declare("CVodeGetDky", _int(_ptr, _real, _int, _ptr))
CVodeFree = _declare("CVodeFree", _void(_out))


def load() -> ctypes.CDLL:
    """Register the C functions with LLVM, which aborts the process on a name it cannot resolve."""
    spec = find_spec("sundials4py")
    if spec is None or spec.origin is None:
        raise _unavailable("sundials4py is not installed")
    try:
        library = ctypes.CDLL(spec.origin)
    except OSError as error:
        raise _unavailable(f"sundials4py could not be loaded ({error})") from error
    if missing := [name for name in _REQUIRED if not hasattr(library, name)]:
        raise _unavailable(f"this build of sundials4py does not export {', '.join(missing)}")
    for name in _REQUIRED:
        binding.add_symbol(PREFIX + name, ctypes.cast(library[name], ctypes.c_void_p).value)
    return library


def _unavailable(reason: str) -> SolverUnavailableError:
    return SolverUnavailableError(
        f"CVODES is not available on {platform.system()} {platform.machine()}: {reason}. It runs "
        "on x86-64 Linux (WSL too) and macOS, after `pip install sundials4py`. Elsewhere use a "
        'closed form: solver="exact" for the growth curves, or your own PyTensor solution.'
    )


def _cast_to(element: Any) -> Any:
    pointer = types.CPointer(element)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(_ptr), codegen


@intrinsic
def doubles(typing_context: Any, address: Any) -> Any:
    """Cast an address to ``double *``."""
    return _cast_to(types.float64)


@intrinsic
def words(typing_context: Any, address: Any) -> Any:
    """Cast an address to a pointer to addresses."""
    return _cast_to(_ptr)


@intrinsic
def call(typing_context: Any, function: Any, t: Any, state: Any, result: Any, data: Any) -> Any:
    """Call the function at an address, which has ``RHS_SIGNATURE``."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(_int), [arg.type for arg in args[1:]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return _int(_ptr, *RHS_SIGNATURE.args), codegen


@intrinsic(prefer_literal=True)
def address_of(typing_context: Any, name: Any) -> Any:
    """The address registered under a name, looked up each time the code is loaded."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [])
        symbol = cgutils.get_or_insert_function(builder.module, kind, name.literal_value)
        return builder.ptrtoint(symbol, context.get_value_type(_ptr))

    return _ptr(name), codegen
