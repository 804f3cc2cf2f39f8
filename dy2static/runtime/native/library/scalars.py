"""Functions of `math` and `cmath` for the arguments that raise nothing, and arrays as lists of Python numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dy2static.ir.types import FLOAT64, INT64, DType, Kind, ListType, TensorType, type_of
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Val
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.memory import use_records
from dy2static.runtime.native.tables import record_bytes
from dy2static.runtime.native.values import Array, Handle, Held

_LARGEST_EXPONENT = 700.0
_FAR = 4096  # a shift by more gives the same
_COMPLEX = np.dtype(complex)


def _from_libm(name: str, call: NativeCall) -> Callable[[], Held]:
    x = call.tensor(call.arguments["x"], "iuf")
    call.require_results((FLOAT64, 0))
    return lambda: (call.code.call("double", name, call.scalar(x, FLOAT64)),)


def _scaled(call: NativeCall) -> Callable[[], Held]:
    code, x, exponent = call.code, call.tensor(call.arguments["x"], "iuf"), call.tensor(call.arguments["i"], "i")
    require(exponent.tensor.kind is Kind.PYTHON)  # Python takes no other
    call.require_results((FLOAT64, 0))

    def attempt() -> Held:
        shift = code.lift(code.minimum(code.maximum(call.scalar(exponent, INT64), -_FAR), _FAR))
        return (
            _finite(call, code.call("double", "ldexp", call.scalar(x, FLOAT64), code.convert("trunc", shift, "i32"))),
        )

    return attempt


def _remainder(call: NativeCall) -> Callable[[], Held]:
    pair = [call.tensor(each, "iuf") for each in call.arguments.values()]
    call.require_results((FLOAT64, 0))
    return lambda: (_finite(call, call.code.call("double", "remainder", *(call.scalar(x, FLOAT64) for x in pair))),)


def _split(name: str, dtype: DType, call: NativeCall) -> Callable[[], list[Held]]:
    """`frexp` and `modf`, whose second results come through a pointer."""
    code, x = call.code, call.tensor(call.arguments["x"], "iuf")
    call.require_results((FLOAT64, 0), (dtype, 0))

    def attempt() -> list[Held]:
        place = code.reserve(stored := "double" if dtype == FLOAT64 else "i32")
        first = code.call("double", name, _finite(call, call.scalar(x, FLOAT64)), place)
        second = code.effect(stored, f"load {stored}, {place}")
        return [(first,), (second if dtype == FLOAT64 else code.convert("sext", second, "i64"),)]

    return attempt


def _finite(call: NativeCall, x: Val) -> Val:
    call.decline_if(call.code.compare("uge", call.code.intrinsic("double", "fabs.f64", x), call.real(math.inf)))
    return x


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
    "math.ldexp": _scaled,
    "math.remainder": _remainder,
    "math.frexp": functools.partial(_split, "frexp", INT64),
    "math.modf": functools.partial(_split, "modf", FLOAT64),
    "cmath.exp": _complex_exp,
    "numpy.ndarray.tolist": _to_list,
}
