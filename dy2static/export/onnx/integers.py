"""NumPy's functions of integers, on int64 and uint64. Narrower integers wrap when they are cast back."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from dy2static.export.onnx.graph import Wire, any_of, select


def _truncated_quotient(a: Wire, b: Wire) -> Wire:
    """The processor traps on a divisor of 0, where NumPy gives 0, and on the least integer over -1."""
    traps = b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)
    return a / b if b.data is not None and np.all(b.data > 0) else select(traps, a * b, a / select(traps, 1, b))


def _fmod(a: Wire, b: Wire) -> Wire:
    return select(b.equals(0), 0, a - _truncated_quotient(a, b) * b)


def _overshoots(a: Wire, b: Wire) -> Wire:
    return (~_fmod(a, b).equals(0) & ((a < 0) ^ (b < 0))).to(a.dtype)


def _shifted(x: Wire, count: Wire, direction: str) -> Wire:
    count = count.to(np.uint64)
    return select(count < 64, x.to(np.uint64).then("BitShift", count & 63, direction=direction).to(x.dtype), 0)


def _right_shift(x: Wire, count: Wire) -> Wire:
    sign = -(x < 0).to(x.dtype)
    return _shifted(x ^ sign, count, "RIGHT") ^ sign


def _power(base: Wire, exponent: Wire) -> Wire:
    """By squaring, since ONNX Runtime's Pow goes through floats."""

    def step(_: Wire, result: Wire, square: Wire, bits: Wire) -> list[Wire]:
        return [any_of(bits > 1), select((bits & 1).equals(1), result * square, result), square * square, bits / 2]

    return base.graph.loop(None, True, [base * 0 + exponent * 0 + 1, base, exponent], step)[0]


def _gcd(a: Wire, b: Wire) -> Wire:
    def step(_: Wire, a: Wire, b: Wire) -> list[Wire]:
        return [any_of(~b.equals(0)), select(b.equals(0), a, b), _fmod(a, b)]

    return abs(a.graph.loop(None, True, [a, b], step)[0])


def _bitwise_count(x: Wire) -> Wire:
    bits = abs(x).to(np.uint64)
    for width, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = (bits & mask) + (bits / 2**width & mask)
    return bits * 0x0101010101010101 / 2**56


def _multiply_overflows(a: Wire, b: Wire) -> Wire:
    """A product that wraps is off by a multiple of 2**64, which rounding cannot hide."""
    return abs(a.to(float) * b.to(float) - (a * b).to(float)) > 2.0**62


FUNCTIONS: dict[str, Callable[..., Wire]] = {
    "floor_divide": lambda a, b: _truncated_quotient(a, b) - _overshoots(a, b),
    "remainder": lambda a, b: _fmod(a, b) + _overshoots(a, b) * b,
    "fmod": _fmod,
    "power": _power,
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    **dict.fromkeys(["maximum", "fmax"], lambda a, b: select(a < b, b, a)),
    **dict.fromkeys(["minimum", "fmin"], lambda a, b: select(a < b, a, b)),
    **dict.fromkeys(["floor", "ceil", "trunc"], lambda x: x),
    **dict.fromkeys(["isnan", "isinf"], lambda x: x < x),
    "isfinite": lambda x: x.equals(x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": lambda x, count: _shifted(x, count, "LEFT"),
    "right_shift": _right_shift,
    "bitwise_count": _bitwise_count,
    "gcd": _gcd,
    "lcm": lambda a, b: abs(_truncated_quotient(a, _gcd(a, b))) * abs(b),
    "add_overflows": lambda a, b: ((a ^ (a + b)) & (b ^ (a + b))) < 0,
    "subtract_overflows": lambda a, b: ((a ^ b) & (a ^ (a - b))) < 0,
    "multiply_overflows": _multiply_overflows,
}
