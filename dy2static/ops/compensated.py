"""Arithmetic on Python floats that keeps its rounding errors, for results that Python rounds only once."""

from __future__ import annotations

import functools

from dy2static.ops.integers import all_of, select
from dy2static.ops.symbols import Number, python_op

_SCALE = 2.0**600


def exact_product(a: Number, b: Number) -> tuple[Number, Number]:
    """`a * b` and its rounding error, by Dekker's method. Nothing may overflow or underflow."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    rounded = a * b
    return rounded, a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Number) -> tuple[Number, Number]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _exact_sum(a: Number, b: Number) -> tuple[Number, Number]:
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


def length(sides: list[Number]) -> Number:
    """The root of the sum of the squares of floats that are not negative: an estimate, and one Newton step."""
    rough = functools.reduce(functools.partial(python_op, "hypot"), sides)
    if len(sides) == 1:
        return rough
    scale = select(rough > 2.0**400, 1 / _SCALE, select(rough < 2.0**-400, _SCALE, 1.0))
    is_usual = all_of([rough > 0, python_op("isfinite", rough)])
    scaled = select(is_usual, rough * scale, 1.0)
    total, error = exact_product(scaled, -scaled)
    for side in sides:
        square, product_error = exact_product(side * scale, side * scale)
        total, sum_error = _exact_sum(total, square)
        error += product_error + sum_error
    better = scaled + python_op("divide", total + error, 2 * scaled)
    return select(is_usual, python_op("divide", better, scale), rough)
