"""Combinatorics and number theory on Python's ints. Python takes the calls that fail, or that need over 64 bits."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dy2static.ir.types import INT64
from dy2static.runtime.native.emitter import Emitter, Int, Val, Variable
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.values import Held

_LARGEST = 2**63 - 1


def _of_naturals(compute: Callable[..., Val], call: NativeCall, *given: Any) -> Callable[[], Held]:
    operands = [call.tensor(each, "i") for each in given or call.arguments.values()]
    call.require_results((INT64, 0))

    def attempt() -> Held:
        numbers = [call.scalar(each, INT64) for each in operands]
        for number in numbers:
            call.decline_if(number < 0)
        return (compute(call, *numbers),)

    return attempt


def _divided(code: Emitter, instruction: str, a: Int, b: Int) -> Val:
    """In its place, since a pure value may be computed before the test that its divisor is not zero."""
    return code.effect("i64", f"{instruction} {code.lift(a)}, {code.lift(b).text}")


def _times(call: NativeCall, a: Val, b: Val) -> Val:
    call.decline_if(a > _divided(call.code, "udiv", _LARGEST, call.code.maximum(b, 1)))
    return call.code.binary("mul", a, b)


def _falling(call: NativeCall, n: Val, k: Val, *, is_unordered: bool = False) -> Val:
    """The ways to choose `k` of `n`. A long loop overflows within 64 iterations."""
    code = call.code
    count = code.select(k > n, 0, code.minimum(k, n - k) if is_unordered else k)
    ways = Variable(code, "i64", code.select(k > n, 0, 1))
    for done in code.loop(0, count):
        more = _times(call, ways.value, n - done)
        ways.value = _divided(code, "udiv", more, done + 1) if is_unordered else more
    return ways.value


def _least_multiple(call: NativeCall, a: Val, b: Val) -> Val:
    code = call.code
    divisor, rest = Variable(code, "i64", a), Variable(code, "i64", b)
    with code.repeat() as done:
        old, new = divisor.value, rest.value
        code.jump_if(new.equals(0), done)
        divisor.value, rest.value = new, _divided(code, "urem", old, new)
    return _times(call, _divided(code, "udiv", a, code.maximum(divisor.value, 1)), b)


def _modular_power(call: NativeCall, base: Val, exponent: Val, modulus: Val) -> Val:
    code = call.code
    call.decline_if(modulus.equals(0) | (modulus > 2**32))  # so that a product of two residues fits
    power, square = (Variable(code, "i64", _divided(code, "urem", each, modulus)) for each in (1, base))
    bits = Variable(code, "i64", exponent)
    with code.repeat() as done:
        left, factor = bits.value, square.value
        code.jump_if(left.equals(0), done)
        power.value = _divided(code, "urem", power.value * code.select((left & 1).differs(0), factor, 1), modulus)
        square.value, bits.value = _divided(code, "urem", factor * factor, modulus), left // 2
    return power.value


_combinations = functools.partial(_falling, is_unordered=True)


def _exact_combinations(call: NativeCall) -> Callable[[], Held]:
    call.option("exact", True)
    call.option("repetition", False)
    return _of_naturals(_combinations, call, call.arguments["N"], call.arguments["k"])


def _of_two(call: NativeCall) -> Callable[[], Held]:
    require(len(call.arguments["integers"]) == 2)
    return _of_naturals(_least_multiple, call, *call.arguments["integers"])


SHORTCUTS: dict[str, Shortcut] = {
    "math.comb": functools.partial(_of_naturals, _combinations),
    "math.perm": functools.partial(_of_naturals, _falling),
    "math.factorial": functools.partial(_of_naturals, lambda call, n: _falling(call, n, n)),
    "math.lcm": _of_two,
    "builtins.pow": functools.partial(_of_naturals, _modular_power),
    "scipy.special.comb": _exact_combinations,
}
