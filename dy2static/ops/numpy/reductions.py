"""Reductions, scans and statistics."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import functions, primitives
from dy2static.ir.types import BOOL, FLOAT64, INT64, DType
from dy2static.ops.core.arrays import as_axes, as_axis, as_numpy, as_operand, asarray, copy_of
from dy2static.ops.core.broadcasting import fit, insert_axes, shapes_equal, unwrap_0d, with_rank
from dy2static.ops.core.casting import as_dtype, cast, store_as
from dy2static.ops.core.control import warn_if
from dy2static.ops.core.emission import axis_length, elementwise, emit, require, shape_of
from dy2static.ops.core.integers import product, same
from dy2static.ops.core.registry import Unsupported, compose, implements, numpy_is_at_least
from dy2static.ops.core.symbols import Result, concrete, flag, is_array, tensor_of
from dy2static.ops.core.types import Array, ArrayLike, Axes, DTypeLike, Flag, Integer, Number, Operand, Out, Real, xp
from dy2static.ops.core.ufuncs import choose, into, refuse_out
from dy2static.ops.numpy import creation, views
from dy2static.ops.numpy.joining import join, on_axis

EMPTY_MEAN = "Mean of empty slice" if numpy_is_at_least("2.4") else "Mean of empty slice."
NO_FREEDOM = "Degrees of freedom <= 0 for slice"


@functools.cache
def _folded_dtype(ufunc: np.ufunc, source: DType, requested: str | None, out: str | None) -> DType:
    target = None if out is None else np.empty((), out)
    if target is None or requested is not None:
        return as_dtype(ufunc.reduce(np.ones(1, source), dtype=requested).dtype)
    return ufunc.resolve_dtypes((target.dtype, source, None), reduction=True, casting="unsafe")[0]


def _in_working_dtype(ufunc: np.ufunc, x: Array, dtype: DTypeLike, out: Out) -> Array:
    if functions.name_of(ufunc) not in functions.FOLDS:
        raise Unsupported
    requested = None if dtype is None else as_dtype(dtype).str
    return cast(x, _folded_dtype(ufunc, x.dtype, requested, None if out is None else out.dtype.str))


def _reduced_axes(axis: Axes, rank: int) -> tuple[int, ...]:
    axis = concrete(axis, "as an axis")
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return () if not rank and axis in (0, -1) else tuple(sorted(as_axes(axis, rank)))


def keep_axes(result: Operand, axes: tuple[int, ...], keepdims: Flag) -> Result:
    return insert_axes(asarray(result), axes) if axes and flag(keepdims) else result


def _store(out: Out, result: Result, ufunc: np.ufunc) -> Result:
    """NumPy keeps partial results in `out`. Sums and products wrap around alike in any width; extremes do not."""
    if out is None:
        return result
    casting: Any = "same_kind" if ufunc in (np.add, np.multiply) else "safe"
    if np.can_cast(result.dtype, out.dtype, casting):
        result = cast(result, out.dtype)
    elif casting == "safe":
        refuse_out(out, result)
    return into(out, result)


@implements("ufunc.reduce")
def fold(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: Flag = False,
    initial: Number | None = None,
    where: ArrayLike = True,
) -> Result:
    source = asarray(array)
    x = _in_working_dtype(ufunc, source, dtype, out)
    name, axes = ufunc.__name__, _reduced_axes(axis, x.ndim)
    start = None if initial is None else store_as(unwrap_0d(as_operand(initial)), x.dtype)
    has_identity = ufunc.identity is not None
    if where is not True:
        if not has_identity and start is None:
            ufunc.reduce(np.ones(1, x.dtype), where=[True])  # NumPy asks for `initial`
        neutral: Result = np.array(ufunc.identity).astype(x.dtype)[()] if has_identity else start
        x = asarray(choose(_mask_for(where, x), x, neutral))
    if not has_identity:
        for each in axes:
            is_filled = axis_length(x, each) > 0
            if start is None:
                require(is_filled, ValueError, f"zero-size array to reduction operation {name} which has no identity")
            elif is_filled is not True:
                shape = [1 if at == each else length for at, length in enumerate(shape_of(x))]
                x = join([creation.full(shape, start), x], each)
    result = emit(primitives.reduce, x, function=name, axes=axes) if axes else unwrap_0d(copy_of(x))
    if start is not None:
        result = elementwise(name, start, result)
    return _store(out, keep_axes(result, axes, keepdims), ufunc)


def _mask_for(where: ArrayLike, x: Array) -> Result:
    mask = as_numpy(where)
    np.empty(0, tensor_of(mask).dtype).astype(BOOL, casting="safe")
    return fit(mask, shape_of(x))


def _without_nans(a: ArrayLike, replacement: float) -> Array:
    x = asarray(a)
    return asarray(choose(xp.isnan(x), replacement, x)) if x.dtype.kind in "fc" else x


def _total(names: str, ufunc: np.ufunc, prepare: Callable[[ArrayLike], Array] = asarray) -> Callable[..., Result]:
    @implements(names)
    def total(a: ArrayLike, axis: Axes = None, *args: Any, **options: Any) -> Result:
        return compose(fold, ufunc, prepare(a), axis, *args, **options)

    return total


def _extreme(names: str, ufunc: np.ufunc) -> None:
    @implements(names)
    def extreme(a: ArrayLike, axis: Axes = None, *args: Any, **options: Any) -> Result:
        result = compose(fold, ufunc, a, axis, None, *args, **options)
        if ufunc in (np.fmax, np.fmin) and result.dtype.kind in "fc":
            warn_if(xp.isnan(result), f"All-NaN {'slice' if is_array(a) else 'axis'} encountered")
        return result


def _test(names: str, ufunc: np.ufunc) -> None:
    @implements(names)
    def test(
        a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: Flag = False, *, where: ArrayLike = True
    ) -> Result:
        return fold(ufunc, a, axis, BOOL, out, keepdims, where=where)


total = _total("sum ndarray.sum", np.add)
_total("prod ndarray.prod", np.multiply)
_total("nansum", np.add, lambda a: _without_nans(a, 0))
_total("nanprod", np.multiply, lambda a: _without_nans(a, 1))
_extreme("max amax ndarray.max", np.maximum)
_extreme("min amin ndarray.min", np.minimum)
_extreme("nanmax", np.fmax)
_extreme("nanmin", np.fmin)
_test("any ndarray.any", np.logical_or)
_test("all ndarray.all", np.logical_and)


@implements("ptp")
def ptp(a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: Flag = False) -> Result:
    x = asarray(a)
    return xp.subtract(xp.max(x, axis, keepdims=keepdims), xp.min(x, axis, keepdims=keepdims), out=out)


@implements("count_nonzero")
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: Flag = False) -> Result:
    count = total(asarray(a, BOOL), axis, keepdims=keepdims)
    is_python_int = axis is None and not flag(keepdims) and not numpy_is_at_least("2.3")
    return count.item() if is_python_int else count


def _count(x: Array, axis: Axes, keepdims: Flag, where: ArrayLike) -> Result:
    if where is True:
        return product(axis_length(x, each) for each in as_axes(axis, x.ndim))
    return total(views.broadcast_to(where, shape_of(x)), axis, keepdims=keepdims)


def _divided(summed: Operand, count: Integer) -> Result:
    dtype = tensor_of(summed).dtype
    return cast(xp.divide(summed, cast(count, dtype if dtype.kind in "fc" and dtype != np.float16 else FLOAT64)), dtype)


@implements("mean ndarray.mean")
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: Flag = False,
    *,
    where: ArrayLike = True,
) -> Result:
    result, count = _mean(asarray(a), axis, dtype, keepdims, where)
    warn_if(count == 0, EMPTY_MEAN)
    return into(out, result)


def _mean(x: Array, axis: Axes, dtype: DTypeLike, keepdims: Flag, where: ArrayLike) -> tuple[Result, Result]:
    """The mean, and the number of elements in it."""
    is_half = dtype is None and x.dtype == np.float16
    working = dtype if dtype is not None else FLOAT64 if x.dtype.kind in "biu" else np.float32 if is_half else None
    count = _count(x, axis, keepdims, where)
    result = _divided(total(x, axis, working, None, keepdims, where=where), count)
    return cast(result, x.dtype) if is_half else result, count


@implements("nanmean")
def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, out: Out = None, keepdims: Flag = False
) -> Result:
    x = asarray(a)
    if dtype is not None:
        raise Unsupported
    if x.dtype.kind not in "fc":
        return mean(x, axis, None, out, keepdims)
    result, count = _mean(x, axis, None, keepdims, ~xp.isnan(x))
    warn_if(count == 0, "Mean of empty slice")
    return into(out, result)


def squared_magnitude(x: Result) -> Result:
    return xp.square(x.real) + xp.square(x.imag) if x.dtype.kind == "c" else xp.square(x)


@implements("var ndarray.var")
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    ddof: Real = 0,
    keepdims: Flag = False,
    *,
    where: ArrayLike = True,
    correction: Real | None = None,
) -> Result:
    if correction is not None and not same(ddof, 0):
        raise ValueError("ddof and correction can't be provided simultaneously.")
    result, freedom = _variance(asarray(a), axis, dtype, ddof if correction is None else correction, keepdims, where)
    warn_if(freedom == 0, NO_FREEDOM)
    return into(out, result)


def _variance(
    x: Array, axis: Axes, dtype: DTypeLike, lost: Real, keepdims: Flag, where: ArrayLike
) -> tuple[Result, Result]:
    """The variance, and the degrees of freedom that are left."""
    dtype = FLOAT64 if dtype is None and x.dtype.kind in "biu" else dtype
    centre = _divided(total(x, axis, dtype, None, True, where=where), _count(x, axis, True, where))
    squares = total(squared_magnitude(x - centre), axis, dtype, None, keepdims, where=where)
    freedom = xp.maximum(cast(_count(x, axis, keepdims, where), INT64) - lost, 0)
    return _divided(squares, freedom), freedom


@implements("std ndarray.std")
def std(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, out: Out = None, *args: Any, **named: Any) -> Result:
    variance = compose(var, a, axis, dtype, None, *args, **named)
    return into(out, cast(xp.sqrt(variance), variance.dtype))


@implements("nanvar")
def nanvar(a: ArrayLike, axis: Axes = None, *, ddof: Real = 0, keepdims: Flag = False) -> Result:
    x = asarray(a)
    if x.dtype.kind not in "fc":
        return var(x, axis, ddof=ddof, keepdims=keepdims)
    variance, freedom = _variance(x, axis, None, ddof, keepdims, ~xp.isnan(x))
    warn_if(freedom == 0, f"{NO_FREEDOM}.")
    return choose(freedom > 0, variance, np.nan)


@implements("nanstd")
def nanstd(a: ArrayLike, axis: Axes = None, *, ddof: Real = 0, keepdims: Flag = False) -> Result:
    return xp.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@implements("average")
def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: Flag = False, *, keepdims: Flag = False
) -> Result:
    x = asarray(a)
    if flag(returned):
        raise Unsupported
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    w = asarray(weights)
    if w.ndim == x.ndim:
        message = "Axis must be specified when shapes of a and weights differ."
        require(shapes_equal(shape_of(w), shape_of(x)), TypeError if axis is None else ValueError, message)
    elif axis is not None and w.ndim == 1 == len(as_axes(axis, x.ndim)):
        (weighted,) = as_axes(axis, x.ndim)
        message = "Shape of weights must be consistent with shape of a along specified axis."
        require(w.size == axis_length(x, weighted), ValueError, message)
        w = insert_axes(w, [other for other in range(x.ndim) if other != weighted])
    else:
        raise Unsupported
    dtype = np.result_type(x.dtype, w.dtype, *[FLOAT64] * (x.dtype.kind in "biu"))
    scale = total(w, axis, dtype, None, keepdims)
    require(xp.all(scale != 0), ZeroDivisionError, "Weights sum to zero, can't be normalized")
    return total(xp.multiply(x, w, dtype=dtype), axis, keepdims=keepdims) / scale


def _arg_extreme(name: str, losing: float) -> None:
    @implements(f"{name} ndarray.{name}")
    def arg_extreme(a: ArrayLike, axis: Axes = None, out: Out = None, *, keepdims: Flag = False) -> Result:
        source = asarray(a)
        x, each = on_axis(with_rank(source, 1), axis)
        require(axis_length(x, each) > 0, ValueError, f"attempt to get {name} of an empty sequence")
        result = emit(primitives.arg_extreme, x, largest=name == "argmax", axis=each)
        return into(out, keep_axes(result, _reduced_axes(axis, source.ndim), keepdims))

    @implements(f"nan{name}")
    def ignoring_nans(a: ArrayLike, axis: Axes = None, out: Out = None, *, keepdims: Flag = False) -> Result:
        x = asarray(a)
        if x.dtype.kind in "fc":
            require((x.size == 0) | ~xp.any(xp.all(xp.isnan(x), axis)), ValueError, "All-NaN slice encountered")
        return arg_extreme(_without_nans(x, losing), axis, out, keepdims=keepdims)


_arg_extreme("argmax", -np.inf)
_arg_extreme("argmin", np.inf)


@implements("ufunc.accumulate")
def accumulate(ufunc: np.ufunc, array: ArrayLike, axis: Axes = 0, dtype: DTypeLike = None, out: Out = None) -> Array:
    x = asarray(array)
    if not x.ndim or axis is None or isinstance(axis, tuple):
        raise Unsupported
    x = _in_working_dtype(ufunc, x, dtype, out)
    return _store(out, emit(primitives.scan, x, function=ufunc.__name__, axis=as_axis(axis, x.ndim)), ufunc)


def _running(names: str, ufunc: np.ufunc, prepare: Callable[[ArrayLike], Array] = asarray) -> None:
    @implements(names)
    def running(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, out: Out = None) -> Array:
        return accumulate(ufunc, *on_axis(with_rank(prepare(a), 1), axis), dtype, out)


def _cumulative(name: str, ufunc: np.ufunc) -> None:
    @implements(name)
    def cumulative(
        x: ArrayLike, /, *, axis: Axes = None, dtype: DTypeLike = None, out: Out = None, include_initial: Flag = False
    ) -> Array:
        x = with_rank(asarray(x), 1)
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
        x, axis = on_axis(x, axis)
        result = accumulate(ufunc, x, axis, dtype)
        if flag(include_initial):
            result = xp.pad(result, [(int(at == axis), 0) for at in range(x.ndim)], constant_values=ufunc.identity)
        return into(out, result)


_running("cumsum ndarray.cumsum", np.add)
_running("cumprod ndarray.cumprod", np.multiply)
_running("nancumsum", np.add, lambda a: _without_nans(a, 0))
_running("nancumprod", np.multiply, lambda a: _without_nans(a, 1))
_cumulative("cumulative_sum", np.add)
_cumulative("cumulative_prod", np.multiply)


@implements("trace ndarray.trace")
def trace(
    a: ArrayLike, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1, dtype: DTypeLike = None, out: Out = None
) -> Result:
    return total(views.diagonal(a, offset, axis1, axis2), -1, dtype, out)
