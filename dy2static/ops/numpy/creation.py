"""Functions that make new arrays. None of them allocates while staging."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.memory import base_of, is_new
from dy2static.ir.types import INT64, DType
from dy2static.ops.core.arrays import as_operand, as_shape, asarray, flat
from dy2static.ops.core.broadcasting import fit, insert_axes, unwrap_0d, with_rank
from dy2static.ops.core.casting import as_dtype, cast, convert, joint_dtype, store_as, to_python_number
from dy2static.ops.core.emission import emit, require, require_as, shape_of
from dy2static.ops.core.integers import as_index, at_least_zero, leave_to_numpy_if_narrow, same, select
from dy2static.ops.core.layout import contiguity, copy_in, following, in_order, order_letter, resolved_order
from dy2static.ops.core.registry import Unsupported, compose, implements
from dy2static.ops.core.symbols import Result, Symbol, class_of, concrete, flag, is_array, sample, tensor_of
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array, ArrayLike, DTypeLike, Flag, Integer, Operand, Order, Shape, ShapeLike, xp
from dy2static.ops.core.ufuncs import choose
from dy2static.ops.numpy import views


def _laid_out(order: Order, shape: Shape, make: Callable[[Shape], Array]) -> Array:
    return make(shape[::-1]).T if order_letter(order) == "F" and len(shape) > 1 else make(shape)


def _like(
    make: Callable[..., Array],
    /,
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: Order = "K",
    subok: object = True,
    shape: ShapeLike | None = None,
) -> Array:
    model = as_operand(a)
    shape, dtype = shape_of(model) if shape is None else shape, tensor_of(model).dtype if dtype is None else dtype
    letter = resolved_order(order, model)
    made = make(shape, dtype=dtype, order=letter)
    return following(made, model) if letter == "K" and made.ndim == tensor_of(model).ndim else made


@implements("empty", always_staged=True, ignores="device like")
def empty(shape: ShapeLike, dtype: DTypeLike = None, order: Order = "C") -> Array:
    return _laid_out(order, as_shape(shape), lambda lengths: emit(primitives.empty, *lengths, dtype=as_dtype(dtype)))


@implements("ndarray", always_staged=True)
def ndarray(shape: ShapeLike, dtype: DTypeLike = None) -> Array:
    return empty(shape, dtype)


@implements("full", always_staged=True, ignores="device like")
def full(shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, order: Order = "C") -> Array:
    lengths, fill = as_shape(shape), unwrap_0d(as_operand(fill_value))
    dtype = tensor_of(fill).dtype if dtype is None else as_dtype(dtype)
    fill = fit(convert(fill, dtype) if class_of(fill) is int else cast(fill, dtype), lengths)
    if is_array(fill):
        return copy_in("F" if order_letter(order) == "F" else "C", fill)
    return _laid_out(order, lengths, lambda lengths: emit(primitives.full, fill, *lengths))


@implements("zeros", always_staged=True, ignores="device like")
def zeros(shape: ShapeLike, dtype: DTypeLike = None, order: Order = "C") -> Array:
    return full(shape, 0, as_dtype(dtype), order)


@implements("ones", always_staged=True, ignores="device like")
def ones(shape: ShapeLike, dtype: DTypeLike = None, order: Order = "C") -> Array:
    return full(shape, 1, as_dtype(dtype), order)


@implements("full_like", ignores="device")
def full_like(a: ArrayLike, fill_value: ArrayLike, *args: Any, **options: Any) -> Array:
    return compose(_like, functools.partial(full, fill_value=fill_value), a, *args, **options)


@implements("empty_like", ignores="device")
def empty_like(prototype: ArrayLike, *args: Any, **options: Any) -> Array:
    return compose(_like, empty, prototype, *args, **options)


zeros_like = implements("zeros_like", ignores="device")(functools.partial(_like, zeros))
ones_like = implements("ones_like", ignores="device")(functools.partial(_like, ones))


@implements("array", always_staged=True, ignores="like")
def array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    *,
    copy: Flag = True,
    order: Order = "K",
    subok: object = False,
    ndmin: Integer = 0,
) -> Array:
    x, order = asarray(object, dtype), order_letter(order)
    if isinstance(copy, enum.Enum):  # NumPy's own `_CopyMode`
        copy = None if copy.name == "IF_NEEDED" else bool(copy)
    if copy is not None and not flag(copy):
        if x is not object:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        if order not in "KA" and not contiguity(x.T if order == "F" else x):
            raise Unsupported
    elif x is object and copy is not None:
        x = copy_in(resolved_order(order, x), x)
    elif is_array(object) and x is not object:  # it has been cast
        x = in_order(resolved_order(order, object), x)
    elif order in "CF":
        x = _contiguous(order, x)
    return with_rank(x, operator.index(concrete(ndmin, "as a rank")))


def _contiguous(order: str, x: Array) -> Array:
    """`x` itself if it is contiguous in this order, and otherwise a copy."""
    is_reversed = order == "F" and x.ndim > 1
    source = x.T if is_reversed else x
    is_known = contiguity(source)
    if is_known is not None:
        return x if is_known else copy_in(order, x)
    result = views.contiguous(source, shape_of(source))
    return result.T if is_reversed else result


@implements("asarray asanyarray", always_staged=True, ignores="device like")
def as_array(a: ArrayLike, dtype: DTypeLike = None, order: Order = None, *, copy: Flag = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray", ignores="like")
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("asfortranarray", ignores="like")
def asfortranarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("asarray_chkfinite")
def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike = None, order: Order = None) -> Array:
    x = as_array(a, dtype, order)
    require(xp.isfinite(x).all(), ValueError, "array must not contain infs or NaNs")
    return x


@implements("require")
def require_array(a: ArrayLike, dtype: DTypeLike = None, requirements: Any = None) -> Array:
    letters = {name[0].upper() for name in requirements or ()}
    if not letters <= {"C", "F", "A", "E", "W", "O"} or letters >= {"C", "F"}:
        raise Unsupported
    order = next(iter(letters & {"C", "F"}), None)
    x = as_array(a, dtype, order)
    is_own = is_new(base_of(x.value)) and not (is_array(a) and base_of(a.value) is base_of(x.value))
    if is_own or all(current().call(getattr)(x, "flags")[letter] for letter in sorted(letters & {"W", "O"})):
        return x
    return array(x, order=order or "A")


@implements("copy")
def copy(a: ArrayLike, order: Order = "K", subok: object = False) -> Array:
    return array(a, order=order)


@implements("fromiter", always_staged=True, ignores="like")
def fromiter(iter: Any, dtype: DTypeLike, count: Integer = -1) -> Array:
    count, staged = as_index(count), current().call
    if isinstance(iter, Iterator) and type(count) is int and count >= 0:  # it may be endless
        iter = staged(itertools.islice)(iter, count)
    x = staged(np.asarray)(staged(list)(iter), dtype)
    if x.ndim != 1:
        raise ValueError("setting an array element with a sequence.")
    message = "iterator too short: Expected {} but iterator had only {} items."
    require(x.size >= count, ValueError, message, count, x.size)
    return x if same(count, -1) else views.span(x, 0, 0, select(count < 0, x.size, count))


@implements("ndarray.astype")
def astype(
    a: Result, dtype: DTypeLike, order: Order = "K", casting: Any = "unsafe", subok: object = True, copy: Flag = True
) -> Result:
    dtype = as_dtype(dtype)
    if casting == "same_value":
        raise Unsupported
    if casting != "unsafe":
        np.empty(0, a.dtype).astype(dtype, casting=casting)
    return array(a, dtype, copy=flag(copy) or None, order=order) if is_array(a) else cast(a, dtype)


@implements("astype", ignores="device")
def astype_function(x: Result, dtype: DTypeLike, /, *, copy: Flag = True) -> Result:
    np.astype(sample(x), x.dtype)
    return astype(x, dtype, copy=copy)


def _scalar_class(dtype: DType) -> Callable[..., Any]:
    def construct(x: Operand, /) -> Result:
        x = unwrap_0d(as_operand(x) if type(x) is Symbol else asarray(x, dtype))
        return cast(convert(x, dtype), dtype)

    return construct


for _code in "?bhilqBHILQefdFD":
    implements(np.dtype(_code).type.__name__)(_scalar_class(np.dtype(_code)))


def iota(length: Integer) -> Array:
    return emit(primitives.iota, length)


@implements("arange", always_staged=True, ignores="device like")
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: DTypeLike = None) -> Array:
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() requires stop to be specified.")
    defaults = zip((start, stop, step), (0, 0, 1))
    start, stop, step = numbers = [unwrap_0d(as_operand(default if x is None else x)) for x, default in defaults]
    joint = np.result_type(INT64, *(tensor_of(x).dtype for x in numbers))
    dtype = joint if dtype is None else as_dtype(dtype)
    if any(map(is_array, numbers)) or dtype.kind in "bc" or dtype == np.float16 or joint.kind == "c":
        raise Unsupported
    leave_to_numpy_if_narrow(*numbers)
    if joint.kind == "i":
        require_as(step != 0, np.arange, 0, class_of(stop)(1), class_of(step)(0))
        span, stride = (to_python_number(x, int) for x in (stop - start, step))
        count = at_least_zero(span if same(stride, 1) else -(-span // stride))
    else:
        steps = to_python_number((stop - start) / step, float)
        require(steps == steps, ValueError, "arange: cannot compute length")
        require(abs(steps) < 2.0**62, ValueError, "Maximum allowed size exceeded")
        count = at_least_zero(-to_python_number(xp.floor(-steps), int))
    # NumPy stores the first two elements, and continues by their difference.
    first, second = (cast(x, dtype) if joint.kind == "i" else store_as(x, dtype) for x in (start, start + step))
    with np.errstate(all="ignore"):
        difference = second - first
    result = cast(iota(count), dtype)
    result = result if same(difference, 1) else result * difference
    return result if same(first, 0) and same(difference, 1) else result + first


@implements("linspace", always_staged=True, ignores="device")
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Integer = 50,
    endpoint: Flag = True,
    retstep: Flag = False,
    dtype: DTypeLike = None,
    axis: Integer = 0,
) -> Any:
    num, endpoint = as_index(num), flag(endpoint)
    require(num >= 0, ValueError, "Number of samples, {}, must be non-negative.", num)
    start, stop = as_operand(start), as_operand(stop)
    working = joint_dtype(start, stop, 0.0)
    start, stop = cast(start, working), cast(stop, working)
    intervals = num - 1 if endpoint else num
    delta = stop - start
    step = delta / select(intervals > 0, intervals, 1)
    index = insert_axes(iota(at_least_zero(num)), range(1, tensor_of(delta).ndim + 1))
    result = cast(index, working) * step + start
    if endpoint:
        result = choose(index == select(num > 1, intervals, -1), stop, result)
    if dtype is not None:
        result = cast(xp.floor(result) if as_dtype(dtype).kind in "iu" else result, as_dtype(dtype))
    result = result if same(axis, 0) else views.moveaxis(result, 0, axis)
    if not flag(retstep):
        return result
    return result, np.nan if (intervals > 0) is False else choose(intervals > 0, step, np.nan)


@implements("logspace", always_staged=True)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Integer = 50,
    endpoint: Flag = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: Integer = 0,
) -> Array:
    if is_array(as_operand(base)):
        raise Unsupported
    return asarray(xp.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


def _column_less_row(rows: Integer, columns: Integer | None, k: Integer) -> tuple[Array, Array]:
    """Each row's index plus `k`, as a column, and each column's index."""
    rows, columns = as_shape((rows, rows if columns is None else columns))
    shifted = iota(rows) if same(k, 0) else iota(rows) + k
    return insert_axes(shifted, [1]), iota(columns)


@implements("eye", always_staged=True, ignores="device like")
def eye(N: Integer, M: Integer | None = None, k: Integer = 0, dtype: DTypeLike = float, order: Order = "C") -> Array:
    row, column = _column_less_row(N, M, as_index(k))
    return as_array(row == column, as_dtype(dtype), order)


@implements("identity", always_staged=True, ignores="like")
def identity(n: Integer, dtype: DTypeLike = None) -> Array:
    return eye(n, dtype=dtype)


@implements("tri", always_staged=True, ignores="like")
def tri(N: Integer, M: Integer | None = None, k: Integer = 0, dtype: DTypeLike = float) -> Array:
    leave_to_numpy_if_narrow(k)
    if any(issubclass(class_of(option), (float, np.floating)) for option in (N, M, k)):
        raise Unsupported
    rows, columns = (at_least_zero(as_index(length)) for length in (N, N if M is None else M))
    row, column = _column_less_row(rows, columns, k)
    return cast(row >= column, as_dtype(dtype))


def _triangle_mask(x: Array, k: Integer) -> Array:
    if not x.ndim:
        raise TypeError("tri() missing 1 required positional argument: 'N'")
    lengths = shape_of(x)[-2:]
    return tri(lengths[0], lengths[-1], k, bool)


@implements("tril")
def tril(m: ArrayLike, k: Integer = 0) -> Array:
    x = asarray(m)
    return choose(_triangle_mask(x, k), x, x.dtype.type(0))


@implements("triu")
def triu(m: ArrayLike, k: Integer = 0) -> Array:
    x = asarray(m)
    return choose(_triangle_mask(x, k - 1), x.dtype.type(0), x)


@implements("diag")
def diag(v: ArrayLike, k: Integer = 0) -> Array:
    x = asarray(v)
    if x.ndim == 2:
        return views.diagonal(x, k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    leave_to_numpy_if_narrow(k)
    side = x.size + abs(as_index(k))
    if same(k, 0):
        return choose(eye(side, dtype=bool), x, x.dtype.type(0))
    result = zeros((side, side), x.dtype)
    views.diagonal_view(result, k, 0, 1)[...] = x
    return result


@implements("diagflat")
def diagflat(v: ArrayLike, k: Integer = 0) -> Array:
    return diag(flat(v), k)
