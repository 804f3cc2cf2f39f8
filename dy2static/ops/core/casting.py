"""Changes of dtype: casts, which never fail, and conversions of single numbers, which can."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dy2static.common.threads import quietly
from dy2static.ir import primitives
from dy2static.ir.types import BOOL, DTYPES, FLOAT64, INT64, DType, Kind
from dy2static.ops.core.control import warn_if
from dy2static.ops.core.emission import elementwise, emit, require, require_as, require_int64
from dy2static.ops.core.integers import all_of, bounds, limits, same, size_of, widen, within
from dy2static.ops.core.symbols import Result, Symbol, class_of, concrete, is_array, is_python_number, sample, tensor_of
from dy2static.ops.core.tracing import refuse
from dy2static.ops.core.types import DTypeLike, Integer, Number, Operand


def as_dtype(spelling: DTypeLike) -> DType:
    dtype: DType = np.dtype(concrete(spelling, "as a dtype"))
    if dtype not in DTYPES:
        fix = "do this step outside the compiled function."
        refuse(f"Arrays of dtype {dtype} cannot be compiled.", fix, is_about_data=dtype.kind in "mMV")
    return dtype


def promotion_key(x: Operand) -> Any:
    """What `np.result_type` should see for `x`: Python numbers are weak."""
    return class_of(x)() if is_python_number(x) else tensor_of(x).dtype


def joint_dtype(*operands: Operand) -> DType:
    return np.result_type(*map(promotion_key, operands))


def cast(x: Operand, dtype: DType) -> Result:
    """A NumPy scalar or array of `dtype`, which is `x` itself if it is one already."""
    if type(x) is int and not within(bounds(x), limits(INT64)):
        return np.array(x).astype(dtype)[()]
    tensor = tensor_of(x)
    _warn_if_discarding(tensor.dtype, dtype)
    return x if tensor.dtype == dtype and tensor.kind is not Kind.PYTHON else emit(primitives.cast, x, dtype=dtype)


def _warn_if_discarding(source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind not in "cb":
        warn_if(True, "Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)


def convert(x: Operand, dtype: DType) -> Result:
    """An operand in `dtype`. Unlike anything of NumPy's, a Python number must fit."""
    return store_as(x, dtype) if is_python_number(x) else cast(x, dtype)


def store_as(x: Any, dtype: DType) -> Result:
    """What `array[i] = x` stores, for a scalar `x`. An array is cast."""
    if type(x) is not Symbol:
        holder = np.empty(1, dtype)
        if isinstance(x, np.complexfloating) and dtype.kind not in "cb":
            x = cast(x, x.real.dtype)
        holder[0] = x
        return holder[0]
    source = x.value.dtype
    if source == dtype:
        return x
    if x.python_type is complex and dtype.kind not in "cb":
        store_as(1j, dtype)
    # NumPy sends Python's numbers through `int`, and its own scalars too if the array is signed.
    if is_array(x) or source.kind in "bc" or dtype.kind not in ("iu" if is_python_number(x) else "i"):
        return cast(x, dtype)
    if source.kind == "f":
        x = float_to_int(x)
    if not within(bounds(x), limits(dtype)):
        low, high = limits(dtype)
        require(all_of([x >= low, x <= high]), OverflowError, f"Python integer {{}} out of bounds for {dtype}", x)
    return cast(x, dtype)


def float_to_int(x: Number) -> Integer:
    """`int(x)` of a float scalar."""
    x = x if tensor_of(x).dtype == FLOAT64 else emit(primitives.cast, x, dtype=FLOAT64)
    magnitude = elementwise("absolute", x)
    require_as(elementwise("equal", x, x), int, math.nan)
    require_as(elementwise("not_equal", magnitude, math.inf), int, math.inf)
    require_int64(elementwise("less", magnitude, 2.0**63))
    return emit(primitives.cast, x, dtype=INT64, kind=Kind.PYTHON)


def only_element(x: Symbol, error: type[Exception], message: str) -> Result:
    require(size_of(x) == 1, error, message)
    return emit(primitives.item, x, *[0] * x.value.tensor.ndim)


def to_python_number(x: Number, cls: type) -> Result:
    """`int(x)`, `float(x)` or `complex(x)`."""
    if type(x) is not Symbol:
        return cls(x)
    if x.python_type is cls:
        return x
    quietly(cls, sample(x))
    if is_array(x):
        x = only_element(x, TypeError, "only length-1 arrays can be converted to Python scalars")
    _warn_if_discarding(x.value.dtype, np.dtype(cls))
    if cls is int:
        return widen(x) if x.value.dtype.kind in "biu" else float_to_int(x)
    return emit(primitives.cast, x, dtype=np.dtype(cls), kind=Kind.PYTHON)


def truth(x: object) -> bool | Symbol:
    """`bool(x)`, as a bool or a Python-bool Symbol."""
    if type(x) is not Symbol:
        return bool(x)
    if is_array(x):
        size = x.size
        require_as(size <= 1, bool, np.ones(2))
        require_as(size > 0, bool, np.ones(0))
        x = emit(primitives.item, x, *[0] * x.ndim) if same(size, 1) else x.any()
    return x if x.python_type is bool else emit(primitives.cast, x, dtype=BOOL, kind=Kind.PYTHON)
