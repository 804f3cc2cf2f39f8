"""Arithmetic on lengths and indices.

It never checks for overflow, and it simplifies as it goes: a test whose answer follows from the operands' ranges
emits nothing, and equal lengths come out as one value, so that the arrays that have them share a dimension.

    Before:  minus(plus(n, 3), 1), compare("less", n, 0)    After:  add(n, 2), False    (n is a length)
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.program import Constant, Value
from dy2static.ir.types import INT64, Kind
from dy2static.ops.core.emission import elementwise, emit, python_op, require_int64, shape_of
from dy2static.ops.core.registry import Unsupported
from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.symbols import (
    INT64_MAX,
    INT64_MIN,
    Result,
    Symbol,
    class_of,
    is_array,
    is_python_number,
    sample,
    tensor_of,
    wrap,
)
from dy2static.ops.core.types import Boolean, Integer, Number, Operand

Range = tuple[int, int]

_LONGEST_AXIS = 2**53
_SEARCH_DEPTH = 6
COMPARISONS: dict[str, Callable[[Any, Any], Result]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
}


def bounds(x: Integer | Boolean) -> Range:
    """The least and the greatest value that an integer or bool can have."""
    return _bounds(x.value, _SEARCH_DEPTH) if type(x) is Symbol else (int(x), int(x))


def bounds_of(function: str, a: Range, b: Range) -> Range:
    """The range of the exact result of a function that is monotonic in each operand."""
    corners = [_MONOTONIC[function](left, right) for left in a for right in b]
    return min(corners), max(corners)


@functools.cache
def limits(dtype: np.dtype[Any]) -> Range:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _bounds(value: Value, depth: int) -> Range:
    widest, op = limits(value.dtype), value.op
    if value.tensor.is_array:
        return widest
    if isinstance(value, Constant):
        return int(value.data), int(value.data)
    if op is None or not depth:
        return widest
    if op.primitive in (primitives.dim, primitives.list_length, primitives.check_index, primitives.arg_extreme):
        return 0, _LONGEST_AXIS
    function = op.attrs["function"] if op.primitive is primitives.elementwise else None
    found = widest
    if op.primitive is primitives.cast and op.operands[0].dtype.kind in "biu":
        found = _bounds(op.operands[0], depth - 1)
    elif function in _MONOTONIC:
        found = bounds_of(function, *(_bounds(operand, depth - 1) for operand in op.operands))
    elif function == "where":
        a, b = (_bounds(operand, depth - 1) for operand in op.operands[1:])
        found = min(a[0], b[0]), max(a[1], b[1])
    elif function in ("remainder", "bitwise_and", "floor_divide"):
        low, high = _bounds(op.operands[1], depth - 1)
        if low >= 0 and function == "floor_divide":
            low, high = _bounds(op.operands[0], depth - 1)
            found = min(low, 0), max(high, 0)
        elif low >= 0:
            found = 0, max(high - (function == "remainder"), 0)
    return found if within(found, widest) else widest


def same(a: object, b: object) -> bool:
    """Whether two numbers are certain to be equal."""
    if type(a) is Symbol or type(b) is Symbol:
        return type(a) is Symbol and type(b) is Symbol and a.value is b.value
    return bool(a == b)


def _operands_of(x: Integer, function: str) -> list[Result] | None:
    op = x.value.op if type(x) is Symbol else None
    if op is None or op.primitive is not primitives.elementwise or op.attrs["function"] != function:
        return None
    operands = [wrap(operand) for operand in op.operands]
    return operands if all(map(is_python_number, operands)) else None


def _split_offset(x: Integer) -> tuple[Integer, int]:
    """`x` as something plus a known int."""
    operands = _operands_of(x, "add")
    return (operands[0], operands[1]) if operands and type(operands[1]) is int else (x, 0)


def plus(a: Integer, b: Integer) -> Integer:
    if type(a) is not Symbol:
        return plus(b, a) if type(b) is Symbol else a + b
    if type(b) is Symbol:
        return python_op("add", a, b)
    base, offset = _split_offset(a)
    if not INT64_MIN <= offset + b <= INT64_MAX:
        base, offset = a, 0
    return python_op("add", base, offset + b) if offset + b else base


def minus(a: Integer, b: Integer) -> Integer:
    if type(b) is not Symbol and b != INT64_MIN:
        return plus(a, -b)
    (left, left_offset), (right, right_offset) = _split_offset(a), _split_offset(b)
    if same(left, right) and abs(left_offset - right_offset) <= INT64_MAX:
        return left_offset - right_offset
    return python_op("subtract", a, b)


def times(a: Integer, b: Integer) -> Integer:
    if type(a) is not Symbol:
        return times(b, a) if type(b) is Symbol else a * b
    return 0 if same(b, 0) else a if same(b, 1) else python_op("multiply", a, b)


def product(lengths: Iterable[Integer]) -> Integer:
    """The known factors are gathered into one, so that their order does not matter."""
    return functools.reduce(times, [1, *sorted(lengths, key=lambda length: type(length) is not Symbol)])


def quotient(a: Integer, b: Integer) -> Integer:
    """`a // b`, or anything when a run-time `b` is zero."""
    if type(a) is not Symbol and type(b) is not Symbol:
        return a // b
    factors = _operands_of(a, "multiply") or []
    divides = factors and type(b) is type(factors[1]) is int and factors[1] % b == 0
    if divides and within(bounds_of("multiply", *map(bounds, factors)), limits(INT64)):
        return times(factors[0], factors[1] // b)
    return a if same(b, 1) else python_op("floor_divide", a, b)


def size_of(x: Operand) -> Integer:
    return product(shape_of(x))


def compare(function: str, a: Integer, b: Integer) -> Boolean:
    """One of `COMPARISONS` on Python ints."""
    test = COMPARISONS[function]
    if same(a, b):
        return test(0, 0)
    low, high = bounds_of("subtract", bounds(a), bounds(b))
    answers = {test(difference, 0) for difference in (low, high, min(max(0, low), high))}
    return answers.pop() if len(answers) == 1 else python_op(function, a, b)


def larger(a: Integer, b: Integer) -> Integer:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return a if a_low >= b_high or same(a, b) else b if b_low >= a_high else python_op("maximum", a, b)


def smaller(a: Integer, b: Integer) -> Integer:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return a if a_high <= b_low or same(a, b) else b if b_high <= a_low else python_op("minimum", a, b)


def at_least_zero(x: Integer) -> Integer:
    """`max(x, 0)`. Shortening a length twice gives the same value as shortening it once by the sum."""
    base, offset = _split_offset(x)
    clamped = _operands_of(base, "maximum")
    if offset < 0 and clamped and same(clamped[1], 0) and bounds(clamped[0])[0] + offset >= INT64_MIN:
        x = plus(clamped[0], offset)
    return larger(x, 0)


def select(test: Boolean, a: Number, b: Number) -> Result:
    """`a if test else b`, for scalars of one type."""
    if type(test) is not Symbol:
        return a if test else b
    if is_python_number(a) and is_python_number(b):
        return python_op("where", test, a, b)
    return elementwise("where", test, a, b)


def logical_not(x: Number) -> Boolean:
    if type(x) is not Symbol:
        return np.logical_not(x) if isinstance(x, np.generic) else not x
    return python_op("logical_not", x) if is_python_number(x) else elementwise("logical_not", x)


def all_of(tests: Iterable[Boolean]) -> Boolean:
    return _combine("logical_and", True, tests)


def any_of(tests: Iterable[Boolean]) -> Boolean:
    return _combine("logical_or", False, tests)


def _combine(function: str, neutral: bool, tests: Iterable[Boolean]) -> Boolean:
    result: Boolean = neutral
    for test in tests:
        if type(test) is Symbol:
            result = test if result is neutral else python_op(function, result, test)
        elif bool(test) is not neutral:
            return not neutral
    return result


def as_index(x: Any) -> Integer:
    """`operator.index`: an int or a Python-int Symbol."""
    if type(x) is not Symbol:
        return x.as_index() if isinstance(x, StandIn) else operator.index(x)
    if x.python_type is int:
        return x
    operator.index(sample(x))
    return widen(emit(primitives.item, x) if is_array(x) else x)


def leave_to_numpy_if_narrow(*options: object) -> None:
    """For functions that NumPy writes with arithmetic on an option, which wraps around or raises in such a type."""
    for option in options:
        if issubclass(class_of(option), (np.unsignedinteger, np.int8, np.int16)):
            raise Unsupported


def widen(x: Number) -> Integer:
    """An integer or bool scalar as a Python int."""
    if tensor_of(x).dtype == np.uint64:
        require_int64(elementwise("less_equal", x, np.uint64(INT64_MAX)))
    return emit(primitives.cast, x, dtype=INT64, kind=Kind.PYTHON)
