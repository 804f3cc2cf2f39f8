"""The draws of Python's `random` that its other methods are written with."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, INT64, ObjectType
from dy2static.runtime.native.emitter import Int, Val
from dy2static.runtime.native.library import twister
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.values import Handle, Held


def _arguments(call: NativeCall, kinds: str) -> list[Value]:
    """Those after the generator, but for any that is None."""
    generator, *others = call.arguments.values()
    require(twister.has_known_layout() and isinstance(generator, Value) and isinstance(generator.type, ObjectType))
    return [call.tensor(argument, kinds) for argument in others if argument is not None]


def _generator(call: NativeCall) -> Val:
    """Its address, with the GIL held."""
    handle = call.frame.values[call.arguments["self"]]
    assert isinstance(handle, Handle)
    call.hold_gil()
    call.decline_if(~twister.is_generator(call.code, generator := handle.owner[Buffer.OBJECT]))
    return generator


def _random(call: NativeCall) -> Callable[[], Held]:
    _arguments(call, "")
    call.require_results((FLOAT64, 0))
    return lambda: (twister.uniform(call.code, _generator(call)),)


def _gauss(call: NativeCall) -> Callable[[], Held]:
    code, given = call.code, _arguments(call, "iuf")
    require(len(given) == 2 and all(value.dtype != np.float32 for value in given))
    call.require_results((FLOAT64, 0))

    def attempt() -> Held:
        mean, deviation = (call.scalar(value, FLOAT64) for value in given)
        drawn = twister.normal(code, _generator(call))
        call.decline_if(code.compare("uno", drawn, drawn))
        return (code.binary("fadd", mean, code.binary("fmul", drawn, deviation)),)

    return attempt


def _bits(call: NativeCall) -> Callable[[], Held]:
    given = _arguments(call, "i")
    require(given)
    call.require_results((INT64, 0))

    def attempt() -> Held:
        count = call.scalar(given[0], INT64)
        call.decline_if((count < 1) | (count > 63))
        return (twister.bits(call.code, _generator(call), count.folded),)

    return attempt


def _in_range(call: NativeCall) -> Callable[[], Held]:
    code, given, is_closed = call.code, _arguments(call, "i"), call.host.name.endswith("randint")
    if call.arguments.get("stop", 0) is None:
        call.option("step", 1)
        given.pop()
    require(len(given) == 2 if is_closed else len(given) in (1, 3) and call.arguments.get("start", 0) is not None)
    call.require_results((INT64, 0))

    def attempt() -> Held:
        numbers = [call.scalar(value, INT64) for value in given]
        start, stop = numbers[:2] if len(numbers) > 1 else (code.lift(0), numbers[0])
        step: Int = numbers[2].folded if len(numbers) == 3 else 1
        if is_closed:  # where NumPy's integers would wrap round
            call.decline_if(stop.equals(int(np.iinfo(given[1].dtype).max)))
            stop += 1
        is_rising = step > 0
        low, high = code.select(is_rising, start, stop), code.select(is_rising, stop, start)
        call.decline_if((low >= high) | code.equal(step, 0))
        stride = code.select(is_rising, step, 0 - step).folded
        count = (high - low - 1) // stride + 1
        return (start + twister.below(code, _generator(call), count) * step,)

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "random.Random.random": _random,
    "random.Random.gauss": _gauss,
    "random.Random.getrandbits": _bits,
    **{f"random.Random.{name}": _in_range for name in ("_randbelow", "randrange", "randint")},
}
