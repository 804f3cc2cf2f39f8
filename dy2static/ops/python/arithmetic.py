"""Operators between Python's own numbers, with Python's results and errors. Ints are checked int64.

    Before:  a // b    After:  check(b != 0, ZeroDivisionError); check(the result fits); floor_divide(a, b)

A check that follows from the operands' ranges is left out.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from dy2static.common.errors import ConversionError
from dy2static.ir.program import Value
from dy2static.ir.types import INT64
from dy2static.ops.core import integers
from dy2static.ops.core.casting import cast, to_python_number
from dy2static.ops.core.compensated import exact_product
from dy2static.ops.core.control import branch, call_unless
from dy2static.ops.core.emission import elementwise, python_op, require, require_as, require_int64
from dy2static.ops.core.hosting import call_named
from dy2static.ops.core.integers import COMPARISONS, all_of, any_of, bounds, limits, logical_not, select, within
from dy2static.ops.core.symbols import INT64_MIN, Result, Symbol, class_of, sample, tensor_of, to_value, wrap
from dy2static.ops.core.types import Boolean, Integer, Number, Real

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "matmul": operator.matmul,
    "divmod": divmod,
    **COMPARISONS,
}
_UNCHECKED = {"add": integers.plus, "subtract": integers.minus, "multiply": integers.times}
_DIVISIONS = ("divide", "floor_divide", "remainder")
_TOWER = (bool, int, float, complex)
_EXACT_IN_A_FLOAT = (-(2**53), 2**53)


def binary(function: str, a: Result, b: Result) -> Result:
    """`a` and `b` under the operator that has this ufunc's name. At least one is a Symbol."""
    left, right = class_of(a), class_of(b)
    if left is right is int and function in COMPARISONS:
        return integers.compare(function, a, b)
    OPERATORS[function](left(1), right(1))
    if function == "divmod":
        require_as(b != 0, divmod, left(1), right(0))
        return a // b, a % b
    if function in _DIVISIONS:
        require_as(b != 0, OPERATORS[function], left(1), right(0))
    joint = max(left, right, key=_TOWER.index)
    if joint is bool and function.startswith("bitwise"):
        return python_op(function, a, b)
    if function in COMPARISONS and joint is float and int in (left, right):
        return _compare_exactly(function, a, b)
    if function == "divide" and joint is int:
        return _divide_ints(to_python_number(a, int), to_python_number(b, int))
    joint = float if function == "divide" and joint is not complex else int if joint is bool else joint
    a, b = to_python_number(a, joint), to_python_number(b, joint)
    if joint is int:
        return _on_ints(function, a, b)
    if function == "power":
        return _float_power(a, b) if joint is float else _complex_power(a, b)
    return python_op(function, a, b)


def unary(function: str, x: Symbol) -> Result:
    """ "negative", "positive", "absolute" or "invert"."""
    if x.python_type in (bool, int):
        x = to_python_number(x, int)
        if function in ("negative", "absolute"):
            require_int64(x != INT64_MIN)
    elif function == "invert":
        operator.invert(sample(x))
    if function == "positive":
        return x
    result = python_op(function, x)
    if function == "absolute" and x.python_type is complex:
        require_no_overflow(result, [x], abs, complex(1.7e308, 1.7e308))
    return result


def require_no_overflow(result: Number, operands: list[Number], failing: Callable[..., Any], *example: object) -> None:
    """Python raises where finite operands give an infinite result."""
    unbounded = (logical_not(python_op("isfinite", x)) for x in operands)
    require_as(any_of([logical_not(python_op("isinf", result)), *unbounded]), failing, *example)


def _on_ints(function: str, a: Integer, b: Integer) -> Number:
    if function in COMPARISONS:
        return integers.compare(function, a, b)
    if function in _UNCHECKED:
        if not within(integers.bounds_of(function, bounds(a), bounds(b)), limits(INT64)):
            require_int64(logical_not(python_op(f"{function}_overflows", a, b)))
        return _UNCHECKED[function](a, b)
    if function == "power":
        return _int_power(a, b)
    if function == "floor_divide":
        differs = b != -1
        require_int64(differs is True or any_of([differs, a != INT64_MIN]))
        return integers.quotient(a, b)
    if function in ("remainder", "bitwise_and") and type(b) is int and b > limits(INT64)[1]:
        require_int64(a >= 0)  # a 64-bit modulus or mask leaves every other int64 within int64
        return a if function == "remainder" else a & (b & limits(INT64)[1])
    if function.endswith("shift"):
        require_as(b >= 0, operator.lshift, 1, -1)
    result = python_op(function, a, b)
    if function == "left_shift":
        require_int64(python_op("right_shift", result, b) == a)
    return result


def _divide_ints(a: Integer, b: Integer) -> Real:
    """Python rounds the exact quotient, so an int that a float cannot hold must not be rounded first."""
    x, y = to_python_number(a, float), to_python_number(b, float)
    rough = python_op("divide", x, y)

    def corrected() -> list[Value]:
        rounded, error = exact_product(rough, y)
        residual = (x - rounded) - error + _lost(a, x) - rough * _lost(b, y)
        return [to_value(select(residual == 0, rough, rough + python_op("divide", residual, y)))]

    low, high = _EXACT_IN_A_FLOAT
    is_long = any_of(test for whole in (a, b) for test in (whole < low, whole > high))
    return wrap(branch(is_long, corrected, [to_value(rough)])[0])


def _lost(whole: Integer, rounded: Real) -> Real:
    """What an int exceeds its nearest float by."""
    if type(whole) is int:
        return float(whole - int(rounded))
    low = whole % 2**32
    return (to_python_number(integers.minus(whole, low), float) - rounded) + to_python_number(low, float)


def _int_power(a: Integer, b: Integer) -> Real:
    if type(b) is int and b < 0:
        return _float_power(to_python_number(a, float), float(b))
    if type(b) is int and b <= 3:
        return (1, a)[b] if b < 2 else _int_power(a, b - 1) * a
    require(
        b >= 0,
        ConversionError,
        "An int to a negative power is a float, but the compiled code expects an int.",
        fix="where the exponent is negative, write `float(base) ** exponent`.",
    )
    estimate = python_op("power", to_python_number(a, float), to_python_number(b, float))
    require_int64(abs(estimate) < 2.0**63 - 2.0**20)  # the margin covers the estimate's rounding
    return python_op("power", a, b)


def _float_power(a: Real, b: Real) -> Real:
    is_finite, is_real = power_domain(a, b)
    require_as(is_finite, operator.pow, 0.0, -1.0)
    reason = "A negative float to a fractional power is complex, but the compiled code expects a float."
    require(is_real, ConversionError, reason, fix="write `complex(base) ** exponent` where the base is negative.")
    return real_power(a, b, operator.pow)


def power_domain(a: Real, b: Real) -> tuple[Boolean, Boolean]:
    """Whether `a ** b` of floats has no pole, and whether it is real."""
    is_negative, is_fraction = b < 0, python_op("floor", b) < b
    at_pole = is_negative is not False and all_of([is_negative, a == 0, b > -math.inf])
    is_complex = is_fraction is not False and all_of([is_fraction, a < 0, a > -math.inf])
    return logical_not(at_pole), logical_not(is_complex)


def real_power(a: Real, b: Real, function: Callable[[float, float], Any]) -> Real:
    """`function(a, b)` within its domain."""
    is_root = b == 0.5  # NumPy takes a square root, which differs at -0.0 and minus infinity
    base = a if is_root is False else select(is_root, abs(a), a)
    result = python_op("square", a) if integers.same(b, 2) else python_op("power", base, b)
    if type(b) is Symbol or not 0 <= b <= 1:
        require_no_overflow(result, [a, b], function, 1e300, 2.0)
    return result


def bit_length(x: Integer) -> Integer:
    filled = abs(x)
    for shift in (1, 2, 4, 8, 16, 32):
        filled |= filled >> shift
    return to_python_number(elementwise("bitwise_count", filled), int)


def _complex_power(a: Number, b: Number) -> Number:
    if type(b) is not complex or b not in (2, 3, 4):
        return call_named("operator.pow", (a, b), {}, tensor_of(0j))
    square = a * a
    result = square if b == 2 else a * square if b == 3 else square * square
    return call_unless(python_op("isfinite", result), result, "operator.pow", a, b)


def _compare_exactly(function: str, a: Result, b: Result) -> Boolean:
    """An int and a float, which Python compares without rounding the int."""
    whole, real = (a, b) if class_of(a) is int else (b, a)

    def ordered(x: Number, y: Number) -> tuple[Number, Number]:
        return (x, y) if whole is a else (y, x)

    rounded = to_python_number(whole, float)
    rough = python_op(function, *ordered(rounded, real))
    if within(bounds(whole), _EXACT_IN_A_FLOAT) or (type(real) is float and not 2**53 <= abs(real) <= 2**63):
        return rough
    if type(whole) is int:
        on_a_tie = COMPARISONS[function](*ordered(whole, rounded))
    else:
        as_ints = python_op(function, *ordered(whole, cast(real, INT64)))
        on_a_tie = select(real < 2.0**63, as_ints, COMPARISONS[function](*ordered(0, 1)))
    return select(rounded == real, on_a_tie, rough)
