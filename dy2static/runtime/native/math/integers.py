"""The ufuncs on integers and bools. None traps, whatever a lane holds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from dy2static.ir.types import BOOL, FLOAT64
from dy2static.runtime.native.math.casts import astype
from dy2static.runtime.native.math.lanes import Lanes, call_declared, type_suffix, until_zero, where
from dy2static.runtime.native.math.outlined import either, outlined


def _truncated_divmod(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Division by zero gives zeros, and the lowest integer over -1 wraps."""
    negates = b.equals(-1) if a.dtype.kind == "i" else b.like(False, BOOL)
    divisor = where(b.equals(0) | negates, 1, b)
    if a.is_vector and a.width <= 32 and not isinstance(b.value, ir.Constant):
        quotient = astype(astype(a, FLOAT64) / astype(divisor, FLOAT64), a.dtype)  # exact, and there is a vector op
    elif a.is_vector and a.width == 64:
        offset = 2**51 * (a.dtype.kind == "i")
        is_large = ((a + offset) | (divisor + offset)).bits() >= 2**51 + offset
        quotient = either(is_large, lambda: a / divisor, lambda: _small_quotient(a, divisor))
    else:
        quotient = a / divisor
    return where(b.equals(0), 0, where(negates, -a, quotient)), a - quotient * divisor


def _small_quotient(a: Lanes, b: Lanes) -> Lanes:
    """Below 2^51, an integer is the low bits of a float, and the quotient of floats truncates to the right one."""
    shifter = a.like(1.5 * 2.0**52, FLOAT64)
    x, y = ((each + shifter.view(a.dtype)).view(FLOAT64) - shifter for each in (a, b))
    return ((x / y).intrinsic("trunc") + shifter).view(a.dtype) - shifter.view(a.dtype)


def _rounded_up(rest: Lanes, b: Lanes) -> Lanes:
    return rest.differs(0) & ((rest ^ b) < 0)


def floor_divide(a: Lanes, b: Lanes) -> Lanes:
    quotient, rest = _truncated_divmod(a, b)
    return quotient - astype(_rounded_up(rest, b), a.dtype)


def remainder(a: Lanes, b: Lanes) -> Lanes:
    rest = fmod(a, b)
    return where(_rounded_up(rest, b), rest + b, rest)


def fmod(a: Lanes, b: Lanes) -> Lanes:
    return _truncated_divmod(a, b)[1]


def left_shift(a: Lanes, count: Lanes) -> Lanes:
    return where(count.bits() < a.width, a << (count & (a.width - 1)), 0)


def right_shift(a: Lanes, count: Lanes) -> Lanes:
    shifted = a >> count.bits().at_most(a.width - 1)
    return shifted if a.dtype.kind == "i" else where(count < a.width, shifted, 0)


def power(base: Lanes, exponent: Lanes) -> Lanes:
    def square_and_multiply(product: Lanes, factor: Lanes, left: Lanes) -> tuple[Lanes, ...]:
        return where((left & 1).differs(0), product * factor, product), factor * factor, left >> 1

    return until_zero(square_and_multiply, base.like(1), base, exponent.bits())


def gcd(a: Lanes, b: Lanes) -> Lanes:
    def euclid(a: Lanes, b: Lanes) -> tuple[Lanes, ...]:
        return where(b.equals(0), a, b), fmod(a, b)

    return outlined("gcd", functools.partial(until_zero, euclid), abs(a).bits(), abs(b).bits()).view(a.dtype)


def lcm(a: Lanes, b: Lanes) -> Lanes:
    return floor_divide(abs(a).bits(), gcd(a, b).bits()).view(a.dtype) * abs(b)


def _overflows(intrinsic: str, a: Lanes, b: Lanes) -> Lanes:
    returns = ir.LiteralStructType([a.value.type, a.type_for(BOOL)])
    name = f"llvm.{intrinsic}.with.overflow.{type_suffix(a.value.type)}"
    return a.holding(a.builder.extract_value(call_declared(a.builder, name, returns, [a.value, b.value]), 1), BOOL)


def compare(relation: Callable[[Lanes, Lanes], Lanes], a: Lanes, b: Lanes) -> Lanes:
    """A relation of an int64 and a uint64, in either order. A negative number is below every unsigned one."""
    is_negative = (a if a.dtype.kind == "i" else b) < 0
    left, right = (0, 1) if a.dtype.kind == "i" else (1, 0)
    return relation(where(is_negative, left, a.bits()), where(is_negative, right, b.bits()))


ON_BOOLS_TOO: dict[str, Callable[..., Lanes]] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "absolute": abs,
    "maximum": Lanes.at_least,
    "minimum": Lanes.at_most,
    "fmax": Lanes.at_least,
    "fmin": Lanes.at_most,
    "clip": lambda x, low, high: x.at_least(low).at_most(high),
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda x: x),
    **dict.fromkeys(("isnan", "isinf"), lambda x: x.like(False, BOOL)),
    "isfinite": lambda x: x.like(True, BOOL),
}

ON_INTEGERS: dict[str, Callable[..., Lanes]] = {
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": fmod,
    "power": power,
    "gcd": gcd,
    "lcm": lcm,
    "left_shift": left_shift,
    "right_shift": right_shift,
    "sign": lambda x: astype(x > 0, x.dtype) - astype(x < 0, x.dtype),
    "reciprocal": lambda x: astype(1 / astype(x, FLOAT64), x.dtype),
    "bitwise_count": lambda x: astype(abs(x).intrinsic("ctpop"), np.dtype(np.uint8)),
    "add_overflows": functools.partial(_overflows, "sadd"),
    "subtract_overflows": functools.partial(_overflows, "ssub"),
    "multiply_overflows": functools.partial(_overflows, "smul"),
}
