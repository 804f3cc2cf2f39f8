"""The Mersenne Twister inside a `random.Random`, stepped where it is.

Each draw takes the address of the object, and leaves it as Python's method would. Its only lock is the GIL, which the
caller must hold. Ask `has_known_layout` first.
"""

from __future__ import annotations

import ctypes
import functools
import math
import random
import sys

from dy2static.ir.types import FLOAT64
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.numpy_abi import NUMBER_OFFSET, TYPE
from dy2static.runtime.native.relocation import object_address, python_function, relocatable

_WORDS, _FAR, _WORD_BYTES, _LANES = 624, 397, 4, 4
_POSITION, _STATE_OFFSET = Field(object.__basicsize__, "i32"), object.__basicsize__ + _WORD_BYTES
_SPARE_NAME = sys.intern("gauss_next")


@functools.cache
def has_known_layout() -> bool:
    sample = random.Random(1)
    sample.random()
    if type(sample).__basicsize__ < _STATE_OFFSET + _WORDS * _WORD_BYTES:
        return False
    position, *state = (ctypes.c_uint32 * (_WORDS + 1)).from_address(id(sample) + _POSITION.offset)
    return (*state, position) == sample.getstate()[1] and getattr(sys, "_is_gil_enabled", lambda: True)()


def is_generator(code: Emitter, thing: Val) -> Val:
    """Whether an object is a `random.Random`, and not of a class that may draw in another way."""
    return thing[TYPE].equals(code.symbol("twister.Random", object_address(random.Random)))


def uniform(code: Emitter, generator: Val) -> Val:
    """`random()`."""
    high, low = (code.binary("lshr", _word(code, generator), dropped) for dropped in (5, 6))
    whole = code.convert("sitofp", code.binary("shl", high, 26) | low, "double")
    return code.binary("fmul", whole, _real(code, 2.0**-53))


def bits(code: Emitter, generator: Val, count: Int) -> Val:
    """`getrandbits(count)`, for a count from 1 to 64."""
    drawn = Variable(code, "i64", _word(code, generator))
    for is_short in code.branches(count <= 32):
        if is_short:
            drawn.value = code.binary("lshr", drawn.value, 32 - count)
        else:
            drawn.value |= code.binary("shl", code.binary("lshr", _word(code, generator), 64 - count), 32)
    return drawn.value


def below(code: Emitter, generator: Val, limit: Int) -> Val:
    """`randrange(limit)`, for a limit that is not 0. Both are unsigned."""
    count: Int = (
        limit.bit_length()
        if isinstance(limit, int)
        else 64 - code.intrinsic("i64", "ctlz.i64", limit, code.lift(False))
    )
    drawn = Variable(code, "i64")
    with code.repeat() as done:
        drawn.value = bits(code, generator, count)
        code.jump_if(code.compare("ult", drawn.value, limit), done)
    return drawn.value


def normal(code: Emitter, generator: Val) -> Val:
    """What `gauss` scales and shifts. NaN, with nothing drawn, means that Python has to do it."""
    if "twister.normal" not in code.globals:
        _define_normal(code)
    return code.call("double", "twister.normal", generator)


def _real(code: Emitter, number: float) -> Val:
    return arithmetic.constant(code, number, FLOAT64)[0]


def _word(code: Emitter, generator: Val) -> Val:
    """The next 32 bits, in an i64."""
    if "twister.refill" not in code.globals:
        _define_refill(code)
    with code.when(generator[_POSITION] >= _WORDS, rarely=True):
        code.run("twister.refill", generator)
    position = generator[_POSITION]
    generator[_POSITION] = position + 1
    word = code.load("i32", generator + _STATE_OFFSET + code.convert("zext", position, "i64") * _WORD_BYTES)
    for shift, places, mask in (("lshr", 11, -1), ("shl", 7, 0x9D2C5680), ("shl", 15, 0xEFC60000), ("lshr", 18, -1)):
        word = code.binary("xor", word, code.binary(shift, word, places) & mask)
    return code.convert("zext", word, "i64")


def _define_refill(code: Emitter) -> None:
    def twist(place: Int, following: Int, far: Int, lanes: int) -> None:
        own, after, partner = (
            code.load(arithmetic.vector("i32", lanes), state + at * _WORD_BYTES) for at in (place, following, far)
        )
        joined = (own & 0x80000000) | (after & 0x7FFFFFFF)
        mixed = code.binary("xor", code.binary("lshr", joined, 1), (0 - (joined & 1)) & 0x9908B0DF)
        code.store(code.binary("xor", partner, mixed), state + place * _WORD_BYTES)

    with code.function("twister.refill", "internal void", "ptr") as (generator,):
        state = generator + _STATE_OFFSET
        for begin, end, offset in ((0, _WORDS - _FAR, _FAR), (_WORDS - _FAR, _WORDS - 1, _FAR - _WORDS)):
            middle = end - (end - begin) % _LANES
            for first, last, lanes in ((begin, middle, _LANES), (middle, end, 1)):
                for place in code.loop(first, last, lanes):
                    twist(place, place + 1, place + offset, lanes)
        twist(_WORDS - 1, 0, _FAR - 1, 1)
        generator[_POSITION] = 0
        code.return_()


@relocatable
def _spare_name() -> int:
    """Of the interned string, which an attribute is found by most quickly."""
    return id(_SPARE_NAME)


def _define_normal(code: Emitter) -> None:
    """The Box-Muller transform gives two numbers, and the second waits in an attribute."""

    def api(name: str) -> Val:
        return code.symbol(f"twister.{name}", python_function(name))

    def give_up_if(test: Val) -> None:
        with code.when(test, rarely=True):
            code.run(api("PyErr_Clear"))
            code.return_(_real(code, math.nan))

    def keep(spare: Val) -> Val:
        return code.call("i32", api("PyObject_GenericSetAttr"), generator, name, spare)

    name, none = (
        code.symbol("twister.spare_name", _spare_name()),
        code.symbol("twister.None", object_address(None)),
    )
    number = Field(NUMBER_OFFSET, "double")
    with code.function("twister.normal", "internal double", "ptr") as (generator,):
        spare = code.call("ptr", api("PyObject_GenericGetAttr"), generator, name)
        give_up_if(spare.equals(0))
        code.run(api("Py_DecRef"), spare)  # the generator still holds it
        with code.when(spare.differs(none)):
            give_up_if(spare[TYPE].differs(code.symbol("twister.float", object_address(float))))
            waiting = spare[number]
            give_up_if(code.compare("uno", waiting, waiting))
            give_up_if(keep(none) < 0)
            code.return_(waiting)
        spare = code.call("ptr", api("PyFloat_FromDouble"), _real(code, 0))  # first, since it alone can fail
        give_up_if(spare.equals(0))
        status = keep(spare)
        code.run(api("Py_DecRef"), spare)
        give_up_if(status < 0)
        angle = code.binary("fmul", uniform(code, generator), _real(code, math.tau))
        logarithm = code.call("double", "log", code.binary("fsub", _real(code, 1), uniform(code, generator)))
        radius = code.intrinsic("double", "sqrt.f64", code.binary("fmul", logarithm, _real(code, -2)))
        spare[number] = code.binary("fmul", code.call("double", "sin", angle), radius)
        code.return_(code.binary("fmul", code.call("double", "cos", angle), radius))
