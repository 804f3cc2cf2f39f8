"""`RandomState`'s normal and exponential draws. NumPy promises never to change them, but exports no code for them."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from dy2static.runtime.native.emitter import WORD, Field, Val, Variable
from dy2static.runtime.native.library.calls import NativeCall
from dy2static.runtime.native.support.layouts import Context

_BITGEN_WORDS = 5
_BITS, _NEXT_DOUBLE = Field(0, "ptr"), Field(3 * WORD, "ptr")  # of a `bitgen_t`
_HAS_SPARE, _SPARE = Field(WORD, "i32"), Field(2 * WORD, "double")  # of an `aug_bitgen_t`


@functools.cache
def spare_offset() -> int | None:
    """Where a `RandomState` keeps its `aug_bitgen_t`: after its `bitgen_t`, and starting with that one's address."""
    sample = np.random.RandomState(0)
    sample.standard_normal()
    spare = np.float64(sample.get_state(legacy=False)["gauss"]).view(np.uint64)
    words = list((ctypes.c_uint64 * (type(sample).__basicsize__ // WORD)).from_address(id(sample)))
    for at in range(len(words) - 2):
        if words[at : at + 3] == [id(sample) + (at - _BITGEN_WORDS) * WORD, 1, spare]:
            return at * WORD
    return None


def draw(call: NativeCall, name: str, state: Val, parameters: list[Val]) -> Val:
    number = STANDARD[name](call, state)
    for instruction, parameter in zip(("fmul", "fadd"), reversed(parameters)):
        number = call.code.binary(instruction, number, parameter)
    return number


def _uniform(call: NativeCall, state: Val) -> Val:
    return call.code.call("double", state[_NEXT_DOUBLE], state[_BITS])


def _exponential(call: NativeCall, state: Val) -> Val:
    logarithm = call.code.call("double", "log", call.code.binary("fsub", call.real(1), _uniform(call, state)))
    return call.code.pure("double", f"fneg {logarithm}", logarithm)


def _normal(call: NativeCall, state: Val) -> Val:
    """Marsaglia's polar method, which makes two numbers at a time."""
    code, number = call.code, Variable(call.code, "double")
    kept = call.frame.context[Context.GENERATOR] + (spare_offset() or 0)
    for has_spare in code.branches(kept[_HAS_SPARE].differs(0)):
        kept[_HAS_SPARE] = int(not has_spare)
        if has_spare:
            number.value, kept[_SPARE] = kept[_SPARE], call.real(0)
            continue
        with code.repeat() as done:
            doubled = [code.binary("fmul", _uniform(call, state), call.real(2)) for _ in range(2)]
            x, y = (code.binary("fsub", each, call.real(1)) for each in doubled)
            square = code.binary("fadd", code.binary("fmul", x, x), code.binary("fmul", y, y))
            with code.when(code.compare("olt", square, call.real(1)) & code.compare("one", square, call.real(0))):
                radius = code.binary("fmul", code.call("double", "log", square), call.real(-2))
                scale = code.intrinsic("double", "sqrt.f64", code.binary("fdiv", radius, square))
                kept[_SPARE], number.value = code.binary("fmul", scale, x), code.binary("fmul", scale, y)
                code.leave(f"br label {done}")
    return number.value


# For each method, the draw that its parameters scale and shift.
STANDARD = dict(normal=_normal, standard_normal=_normal, exponential=_exponential, standard_exponential=_exponential)
