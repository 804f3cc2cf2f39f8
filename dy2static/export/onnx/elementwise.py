"""Elementwise functions and casts, for every dtype.

ONNX Runtime lacks kernels for many dtypes, so arithmetic is done in float32, float64, int64 or uint64.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from dy2static.common.errors import Unsupported
from dy2static.export.onnx import complexes, integers, reals
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.graph import Wire, select
from dy2static.ir.types import BOOL, FLOAT64, INT64, DType

COMPARISONS: dict[str, Callable[..., Wire]] = {
    "equal": lambda a, b: a.equals(b),
    "not_equal": lambda a, b: ~a.equals(b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_OF_ANY_REAL: dict[str, Callable[..., Wire]] = {
    **COMPARISONS,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "square": lambda x: x * x,
    "negative": operator.neg,
    "absolute": abs,
    **dict.fromkeys(["positive", "conjugate"], lambda x: x),
}
_LOGICAL: dict[str, Callable[..., Wire]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}
_FLOAT, _INTEGER = _OF_ANY_REAL | reals.FUNCTIONS, _OF_ANY_REAL | integers.FUNCTIONS
_ON_BOOLS = {
    **dict.fromkeys(["multiply", "minimum", "fmin", "bitwise_and"], "logical_and"),
    **dict.fromkeys(["add", "maximum", "fmax", "bitwise_or"], "logical_or"),
    **dict.fromkeys(["not_equal", "bitwise_xor"], "logical_xor"),
    "invert": "logical_not",
}


def logical_form(function: str, dtype: DType) -> str:
    """The logical function that this one is for bools; else itself."""
    return _ON_BOOLS.get(function, function) if dtype == BOOL else function


def part_dtypes(dtype: DType) -> list[DType]:
    return [np.finfo(dtype).dtype] * 2 if dtype.kind == "c" else [dtype]


def widened(x: Wire) -> Wire:
    if x.dtype.kind == "f":
        return x.to(np.promote_types(x.dtype, np.float32))
    return x if x.dtype == np.uint64 else x.to(INT64)


def cast(x: Parts, dtype: DType) -> Parts:
    if dtype == BOOL and x[0].dtype != BOOL:
        is_zero = widened(x[0]).equals(0)
        return (~(is_zero & x[1].equals(0) if x[1:] else is_zero),)
    if dtype.kind == "c":
        parts = x if x[1:] else (x[0], x[0].like(0).expanded(x[0].shape()))
        return tuple(map(Wire.to, parts, part_dtypes(dtype)))
    wraps = x[0].dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 8 and dtype != np.int32
    return (x[0].to(INT64).to(dtype) if wraps else x[0].to(dtype),)


def apply(function: str, operands: list[Parts], dtype: DType) -> Parts:
    """`dtype` is that of the result."""
    if function == "where":
        return complexes.where(operands[0][0], *operands[1:])
    function = logical_form(function, operands[0][0].dtype)
    if dtype == np.float16 and function in ("maximum", "minimum", "fmax", "fmin"):
        operands = operands[::-1]  # of two zeros NumPy takes the first, in this dtype alone
    if function in _LOGICAL:
        return (_LOGICAL[function](*(cast(operand, BOOL)[0] for operand in operands)),)
    if len(operands[0]) == 2:
        results = _of_complexes(function, operands)
    else:
        results = (_of_reals(function, [widened(x) for (x,) in operands]),)
    return tuple(map(Wire.to, results, part_dtypes(dtype)))


def _of_complexes(function: str, operands: list[Parts]) -> Parts:
    if function in complexes.FUNCTIONS:
        return complexes.FUNCTIONS[function](*operands)
    if function in complexes.DOUBLE_FUNCTIONS:
        return complexes.DOUBLE_FUNCTIONS[function](*(tuple(x.to(FLOAT64) for x in z) for z in operands))
    raise Unsupported(f"`{function}` of complex numbers", "write it in terms of `.real` and `.imag`.")


def _of_reals(function: str, operands: list[Wire]) -> Wire:
    first, last = operands[0], operands[-1]
    if function in COMPARISONS and first.dtype != last.dtype:  # int64 with uint64
        is_negative = (first if first.dtype == INT64 else last) < 0
        if_negative = COMPARISONS[function](first.to(FLOAT64), last.to(FLOAT64))
        return select(is_negative, if_negative, COMPARISONS[function](first.to(np.uint64), last.to(np.uint64)))
    if first.dtype.kind == "f" and function in reals.DOUBLE_FUNCTIONS:
        return reals.DOUBLE_FUNCTIONS[function](*(x.to(FLOAT64) for x in operands))
    table = _FLOAT if first.dtype.kind == "f" else _INTEGER
    if function not in table or first.dtype != last.dtype:
        raise Unsupported(f"`{function}` of {'floats' if first.dtype.kind == 'f' else 'integers'}")
    return table[function](*operands)
