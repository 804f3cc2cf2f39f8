"""Arithmetic on Python floats that keeps its rounding errors, for results that Python rounds only once."""

from __future__ import annotations

import functools
import math

from dy2static.ops.core.emission import python_op
from dy2static.ops.core.integers import select
from dy2static.ops.core.types import Real

_SCALE = 2.0**600


def exact_product(a: Real, b: Real) -> tuple[Real, Real]:
    """`a * b` and its rounding error, by Dekker's method. Nothing may overflow or underflow."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    rounded = a * b
    return rounded, a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Real) -> tuple[Real, Real]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _exact_sum(a: Real, b: Real) -> tuple[Real, Real]:
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


def length(sides: list[Real]) -> Real:
    """The root of the sum of the squares of floats that are not negative: an estimate, and one Newton step."""
    if len(sides) == 1:
        return sides[0]
    longest = functools.reduce(functools.partial(python_op, "fmax"), sides)
    is_long, is_short = longest > 2.0**400, longest < 2.0**-400
    scale, inverse = (select(is_long, 1 / each, select(is_short, each, 1.0)) for each in (_SCALE, 1 / _SCALE))
    (total, error), *others = (exact_product(side * scale, side * scale) for side in sides)
    for square, product_error in others:
        total, sum_error = _exact_sum(total, square)
        error += product_error + sum_error
    is_zero = total == 0
    root = python_op("sqrt", select(is_zero, 1.0, total))
    square, square_error = exact_product(root, root)
    better = root + python_op("divide", total - square + (error - square_error), 2 * root)
    return select(longest == math.inf, math.inf, select(is_zero, 0.0, better * inverse))
