"""Functions of `math` and `cmath` for the arguments that raise nothing, and arrays as lists of Python numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dy2static.ir.types import FLOAT64, INT64, ListType, TensorType, type_of
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.memory import use_records
from dy2static.runtime.native.tables import record_bytes
from dy2static.runtime.native.values import Array, Handle, Held

_LARGEST_EXPONENT = 700.0
_COMPLEX = np.dtype(complex)


def _from_libm(name: str, call: NativeCall) -> Callable[[], Held]:
    x = call.tensor(call.arguments["x"], "iuf")
    call.require_results((FLOAT64, 0))
    return lambda: (call.code.call("double", name, call.scalar(x, FLOAT64)),)


def _from_python(function: Callable[[float], float], call: NativeCall) -> Callable[[], Held]:
    """Python has its own formula for these, so its C function is called with nothing around it."""
    frame, x = call.frame, call.tensor(call.arguments["x"], "iuf")
    call.require_results((FLOAT64, 0))

    def attempt() -> Held:
        builtin = frame.values.immortal(function)[Buffer.OBJECT]
        answer = call.code.call("double", "call_on_float", frame.context, builtin, call.scalar(x, FLOAT64))
        call.decline_if(call.code.compare("uno", answer, answer))
        return (answer,)

    return attempt


def _complex_exp(call: NativeCall) -> Callable[[], Held]:
    code, z = call.code, call.tensor(call.arguments["z"], "iufc")
    call.require_results((_COMPLEX, 0))

    def attempt() -> Held:
        real, imag = arithmetic.cast(code, call.frame.values.number(z), z.dtype, _COMPLEX)
        for part, limit in ((real, _LARGEST_EXPONENT), (imag, math.inf)):
            call.decline_if(code.compare("uge", code.intrinsic("double", "fabs.f64", part), call.real(limit)))
        size = code.call("double", "exp", real)
        return tuple(code.binary("fmul", size, code.call("double", name, imag)) for name in ("cos", "sin"))

    return attempt


def _whole_root(call: NativeCall) -> Callable[[], Held]:
    code, n = call.code, call.tensor(call.arguments["n"], "i")
    call.require_results((INT64, 0))

    def attempt() -> Held:
        square = call.scalar(n, INT64)
        call.decline_if(code.compare("uge", square, 2**52))  # below which the rounded root has the right floor
        root = code.intrinsic("double", "sqrt.f64", code.convert("sitofp", square, "double"))
        return (code.convert("fptosi", root, "i64"),)

    return attempt


def _to_list(call: NativeCall) -> Callable[[], Held]:
    frame, code = call.frame, call.code
    vector = call.tensor(call.arguments["self"], "biufc", range(1, 2))
    require(vector.dtype != np.uint64)
    item = type_of(vector.dtype.type().item())
    assert isinstance(item, TensorType)
    call.require_results(ListType(item))
    dtype, size = item.dtype, record_bytes(item)

    def attempt() -> Held:
        source = array_of(frame.values, vector)
        frame.spend(source.shape[0] * 8)
        items = frame.require_memory(code.call("ptr", "new_list", frame.context, size, 0), call.op)
        records = frame.allocate([size, source.shape[0]], call.op)
        frame.release(items[Buffer.ITEMS])
        use_records(items, records, 0)
        items[Buffer.LENGTH] = source.shape[0]
        copy_array(frame.values, vector.dtype, source, Array(None, records + Buffer.SIZE, source.shape, (size,)), dtype)
        return Handle(items)

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    **{f"math.{name}": functools.partial(_from_libm, name) for name in ("erf", "erfc")},
    **{f"math.{each.__name__}": functools.partial(_from_python, each) for each in (math.gamma, math.lgamma)},
    "math.isqrt": _whole_root,
    "cmath.exp": _complex_exp,
    "numpy.ndarray.tolist": _to_list,
}
