"""Elementwise functions, and new arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dy2static.ir import functions
from dy2static.ir.primitives.record import (
    Conditions,
    as_array,
    c_ordered,
    common_shape,
    extents,
    pure,
    replaced,
    require,
    require_scalars,
)
from dy2static.ir.program import Value
from dy2static.ir.types import INT64, DType, Kind, TensorType, Type, array_type, computed_type


@functools.cache
def dtype_of_call(function: str, dtypes: tuple[DType, ...]) -> DType:
    """The result of a function that gives one element for one of each operand."""
    if function in functions.OVERFLOW_TESTS:
        require(dtypes == (INT64, INT64), "needs two int64 scalars")
    elif function != "where":
        # Asking NumPy for just any attribute could import a submodule.
        require(function.startswith("scipy.special.") or function in vars(np), "no such function")
        ufunc = functions.ufunc_named(function)
        is_elementwise = (ufunc.nin, ufunc.nout, ufunc.signature) == (len(dtypes), 1, None)
        require(is_elementwise, f"{function} is not elementwise on these")
    return functions.result_dtype(function, dtypes)


def _elementwise(*operands: Any, function: str, kind: Kind | None = None) -> Any:
    return c_ordered(functions.evaluator(function)(*operands))


@pure(_elementwise, requires=lambda need, *operands, **_: need.same_shape(operands))
def elementwise(*operands: Value, function: str, kind: Kind | None = None) -> Type:
    """A one-result ufunc by name, `where`, or an overflow test. `kind` marks a result as a Python number."""
    dtype = dtype_of_call(function, tuple(operand.dtype for operand in operands))
    shape = common_shape(operands)
    require(not shape or function not in functions.OVERFLOW_TESTS, "needs two int64 scalars")
    return TensorType(dtype, kind=kind) if kind and not shape else computed_type(dtype, shape)


def _cast(x: Any, *, dtype: DType, kind: Kind | None = None) -> Any:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    return x.astype(dtype, order="C")


@pure(_cast, requires=None)
def cast(x: Value, *, dtype: DType, kind: Kind | None = None) -> Type:
    """`astype`, which for an array always copies. `kind` marks a scalar result as a Python number."""
    return x.tensor.with_dtype(dtype) if x.tensor.is_array else TensorType(dtype, kind=kind or Kind.SCALAR)


@pure(lambda fill, *lengths: np.full(lengths, fill), requires=lambda need, fill, *lengths: need.is_shape(lengths))
def full(fill: Value, *lengths: Value) -> Type:
    require_scalars([fill], fill.dtype)
    return array_type(fill.dtype, extents(lengths))


@pure(lambda *lengths, dtype: np.zeros(lengths, dtype), requires=lambda need, *lengths, **_: need.is_shape(lengths))
def empty(*lengths: Value, dtype: DType) -> Type:
    return array_type(dtype, extents(lengths))


@pure(lambda length: np.arange(length, dtype=INT64), requires=lambda need, length: need.is_shape([length]))
def iota(length: Value) -> Type:
    return array_type(INT64, extents([length]))


@pure(lambda x: x.copy(), requires=None)
def copy(x: Value) -> Type:
    return as_array(x)


@pure(lambda *scalars: np.array(scalars), requires=None)
def pack(*scalars: Value) -> Type:
    """A vector of one or more scalars."""
    require_scalars(scalars, scalars[0].dtype)
    return array_type(scalars[0].dtype, (len(scalars),))


def _parts_fit(need: Conditions, total: Value, *parts: Value, axis: int) -> None:
    shapes = list(map(need.shape, parts))
    along = [shape.pop(axis) for shape in shapes]
    for shape in shapes[1:]:
        need.equal_lengths(shapes[0], shape)
    need.is_shape([total, *shapes[0]])
    need.equal_lengths([total], [functools.reduce(functools.partial(need.compute, "add"), along)])


@pure(lambda total, *parts, axis: c_ordered(np.concatenate(parts, axis)), requires=_parts_fit)
def concatenate(total: Value, *parts: Value, axis: int) -> Type:
    """`total` is the sum of the parts' lengths along `axis`."""
    first = as_array(parts[0])
    shape = replaced(first.shape, axis, *extents([total]))
    require(all(part.dtype == first.dtype and as_array(part).ndim == len(shape) for part in parts), "parts differ")
    return array_type(first.dtype, shape)
