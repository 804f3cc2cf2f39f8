"""Functions that rearrange an array without copying it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.memory import is_contiguous
from dy2static.ir.types import Dim
from dy2static.ops.core.arrays import (
    SEQUENCES,
    as_axes,
    as_axis,
    as_integers,
    as_operand,
    as_shape,
    asarray,
    copy_of,
    flat,
    permuted,
    reshaped,
)
from dy2static.ops.core.broadcasting import (
    common_shape,
    drop_axes,
    insert_axes,
    same_shape,
    shape_text,
    stretch,
    stretches_to,
    unwrap_0d,
    with_rank,
)
from dy2static.ops.core.casting import as_dtype, store_as
from dy2static.ops.core.emission import axis_length, emit_view, require, shape_of
from dy2static.ops.core.integers import all_of, as_index, at_least_zero, minus, plus, product, quotient, same, smaller
from dy2static.ops.core.layout import contiguity, copy_in, order_letter
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import (
    Result,
    Symbol,
    class_of,
    concrete,
    flag,
    is_array,
    is_python_number,
    of_same_rank,
    tensor_of,
)
from dy2static.ops.core.tracing import current, refuse
from dy2static.ops.core.types import (
    Array,
    ArrayLike,
    Axes,
    DTypeLike,
    Flag,
    Integer,
    Operand,
    Order,
    Shape,
    ShapeLike,
    xp,
)
from dy2static.ops.numpy.resized_views import resized_view


def read_only(x: Array) -> Array:
    return Symbol(x.value, False)


def along(x: Array, axis: int, key: object) -> Array:
    """`x` indexed by `key` on one axis."""
    return x[(*[slice(None)] * axis, key)]


def span(x: Array, axis: int, start: Integer, length: Integer, step: Integer = 1) -> Array:
    """A range of one axis that is known to be in bounds."""
    axes = tuple("range" if each == axis else "all" for each in range(x.ndim))
    return emit_view(primitives.slice_, x, start, step, length, axes=axes)


def new_view(x: Array, original: object) -> Result:
    """What NumPy returns as another object even when nothing moved, and as a scalar for a scalar."""
    if x is original:
        return x[...]
    return x if is_array(original) or is_python_number(original) else unwrap_0d(x)


def is_fortran(order: Order, x: Array) -> bool:
    """Whether elements are to be taken in Fortran's order. An order that follows the memory needs that to be known."""
    order = order_letter(order, "C")
    if order in "AK" and x.ndim > 1:
        if (in_c := contiguity(x)) or (in_fortran := contiguity(x.T)):
            return not in_c
        if (order == "A" and in_fortran is False) or current().ask_of_inputs(_strides_fall, x.value):
            return False
        if order == "K" and current().ask_of_inputs(_strides_rise, x.value):
            return True
        refuse(f"Order {order!r} depends on the array's memory layout, which is not fixed.", "name the order it is in.")
    return bool(order == "F" and x.ndim > 1)


def _strides_fall(array: np.ndarray[Any, Any]) -> bool:
    return all(a > b for a, b in itertools.pairwise([*map(abs, array.strides), 0]))


def _strides_rise(array: np.ndarray[Any, Any]) -> bool:
    return _strides_fall(array.T)


def _resolve_shape(old: Shape, new: Shape) -> Shape:
    """The new shape, with its -1 filled in and its size checked."""
    unknown = [at for at, length in enumerate(new) if type(length) is int and length < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    given = [length for at, length in enumerate(new) if at not in unknown]
    reason = "A length in the new shape is negative, and only a literal -1 can be left for `reshape` to work out."
    require(all_of(length >= 0 for length in given), ConversionError, reason, fix="compute the length yourself.")
    # Lengths on both sides cancel, so that `x.reshape(len(x), -1)` has a known second length.
    rest = list(old)
    others: list[Integer] = []
    shared: list[Integer] = []
    for length in given:
        match = next((at for at, each in enumerate(rest) if type(each) is Symbol and same(each, length)), None)
        (others if match is None else shared).append(length)
        if match is not None:
            del rest[match]
    size, divisor = product(rest), math.prod(sorted(others, key=lambda length: type(length) is int))
    missing = 0 if not unknown or same(divisor, 0) else quotient(size, divisor)
    if unknown:
        holds = all_of([divisor != 0, missing * divisor == size, *(length != 0 for length in shared)])
    else:
        holds = True if same(size, divisor) else product(old) == math.prod(shared, start=divisor)
    if holds is not True:
        shown = ["newaxis" if at in unknown else length for at, length in enumerate(new)]
        shown = shown[1:] if unknown == [0] and len(new) > 1 else shown
        text = shape_text(shown) if len(new) == 1 else f"({','.join(['{}'] * len(shown))})"
        require(holds, ValueError, f"cannot reshape array of size {{}} into shape {text}", product(old), *shown)
    return tuple(missing if at in unknown else at_least_zero(length) for at, length in enumerate(new))


@implements("reshape")
def reshape(
    a: ArrayLike, /, shape: ShapeLike | None = None, order: Order = "C", *, newshape: Any = None, copy: Flag = None
) -> Array:
    if (shape is None and newshape is None) or (copy is not None and not flag(copy)):
        raise Unsupported
    if newshape is not None:
        np.reshape(0, newshape=1)  # type: ignore[call-overload]  # later versions of NumPy raise
    x, order = asarray(a), order_letter(order, "C")
    if order == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    old = shape_of(x)
    new = _resolve_shape(old, as_integers(newshape if shape is None else shape))
    old_ones, new_ones = ([at for at, length in enumerate(each) if same(length, 1)] for each in (old, new))
    if same_shape(*(tuple(length for length in each if not same(length, 1)) for each in (old, new))):
        result = x if same_shape(old, new) else insert_axes(drop_axes(x, old_ones), new_ones)
    elif is_fortran(order, x) or order == "F":
        result = _maybe_copied(reshaped(x.T, new[::-1]).T, x.T)
    else:
        result = _maybe_copied(reshaped(x, new), x)
    return copy_in("F" if order == "F" else "C", result) if flag(copy) else new_view(result, a)


def _maybe_copied(result: Array, source: Array) -> Array:
    """A copy of a read-only array is writeable, and only a run can tell whether a reshape made one."""
    return Symbol(result.value, None) if source.writeable is False and not is_contiguous(source.value) else result


def contiguous(x: Array, shape: Shape) -> Array:
    """A view of `x` with this shape if it is C-contiguous, and otherwise a copy."""
    options = {} if is_contiguous(x.value) else {"contiguous": True}
    return _maybe_copied(emit_view(primitives.reshape, x, *shape, **options), x)


@implements("ravel ndarray.ravel")
def ravel(a: ArrayLike, order: Order = "C") -> Array:
    x = asarray(a)
    return contiguous(x.T if is_fortran(order, x) else x, (x.size,))


@implements("ndarray.flatten")
def flatten(a: ArrayLike, order: Order = "C") -> Array:
    x = asarray(a)
    return copy_of(flat(x.T if is_fortran(order, x) else x))


def _rearranged(rearrange: Callable[..., np.ndarray[Any, Any]], a: ArrayLike, *axes: Axes) -> Array:
    """NumPy itself checks the axes and orders them, on an array in which each has its number as its stride."""
    x = asarray(a)
    marked = np.ndarray([1] * x.ndim, bool, b"0", strides=range(x.ndim))
    return new_view(permuted(x, rearrange(marked, *concrete(axes, "as an axis")).strides), a)


@implements("transpose permute_dims")
def transpose(a: ArrayLike, axes: Axes = None) -> Array:
    return _rearranged(np.transpose, a, None if axes is None else as_integers(axes))


@implements("matrix_transpose linalg.matrix_transpose")
def matrix_transpose(x: ArrayLike, /) -> Array:
    return _rearranged(np.matrix_transpose, x)


@implements("swapaxes ndarray.swapaxes")
def swapaxes(a: ArrayLike, axis1: Integer, axis2: Integer) -> Array:
    return _rearranged(np.swapaxes, a, axis1, axis2)


@implements("moveaxis")
def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> Array:
    return _rearranged(np.moveaxis, a, source, destination)


@implements("rollaxis")
def rollaxis(a: Array, axis: Integer, start: Integer = 0) -> Array:
    return _rearranged(np.rollaxis, a, axis, start)


@implements("squeeze ndarray.squeeze")
def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    x = asarray(a)
    extents = x.value.tensor.shape
    if axis is None:
        require(
            all_of(axis_length(x, at) != 1 for at, extent in enumerate(extents) if isinstance(extent, Dim)),
            ConversionError,
            "`squeeze` met an axis of length 1 that is longer on other calls, so its result has no fixed rank.",
            fix="name the axes to remove, as in `squeeze(axis=0)`.",
        )
        axes = tuple(at for at, extent in enumerate(extents) if extent == 1)
    else:
        axes = () if not extents and concrete(axis, "as an axis") in (0, -1) else as_axes(axis, x.ndim)
        message = "cannot select an axis to squeeze out which has size not equal to one"
        require(all_of(axis_length(x, at) == 1 for at in axes), ValueError, message)
    return drop_axes(x, axes) if is_array(a) else new_view(drop_axes(x, axes), a)


@implements("expand_dims")
def expand_dims(a: ArrayLike, axis: Axes) -> Array:
    x = asarray(a)
    return new_view(insert_axes(x, as_axes(axis, x.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1))), x)


def one_or_tuple(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@implements("atleast_1d")
def atleast_1d(*arrays: ArrayLike) -> Result:
    return one_or_tuple([with_rank(asarray(x), 1) for x in arrays])


@implements("atleast_2d")
def atleast_2d(*arrays: ArrayLike) -> Result:
    return one_or_tuple([with_rank(asarray(x), 2) for x in arrays])


@implements("atleast_3d")
def atleast_3d(*arrays: ArrayLike) -> Result:
    return one_or_tuple([x if x.ndim > 2 else insert_axes(x, [2]) for x in map(atleast_2d, arrays)])


@implements("broadcast_to", always_staged=True)
def broadcast_to(array: ArrayLike, shape: ShapeLike, subok: object = False) -> Array:
    x, lengths = asarray(array), as_shape(shape)
    given = shape_of(x)
    message = f"operands could not be broadcast together: {shape_text(given)} and requested shape {shape_text(lengths)}"
    require(stretches_to(given, lengths), ValueError, message, *given, *lengths)
    return read_only(_stretched(x, lengths))


def _stretched(x: Array, shape: Shape) -> Array:
    view = new_view(stretch(x, shape), x)
    if not same_shape(shape_of(x), shape):  # NumPy's copy of it has the repeated axes last in memory
        current().builder.order_followed[view.value] = None
    return view


def _broadcast_shape(shapes: list[Shape]) -> Shape:
    return common_shape(shapes, complaint="shape mismatch: objects cannot be broadcast to a single shape:")


@implements("broadcast_arrays")
def broadcast_arrays(*args: ArrayLike, subok: object = False) -> tuple[Array, ...]:
    arrays = list(map(asarray, args))
    shape = _broadcast_shape(list(map(shape_of, arrays)))
    return tuple(x if same_shape(shape_of(x), shape) else overlapping(_stretched(x, shape)) for x in arrays)


def overlapping(x: Array) -> Array:
    """A view whose elements share memory. What writing to one does depends on NumPy's order, so it is refused."""
    return Symbol(x.value, None)


@implements("broadcast_shapes")
def broadcast_shapes(*args: ShapeLike) -> Shape:
    return _broadcast_shape(list(map(as_shape, args)))


@implements("flip")
def flip(m: ArrayLike, axis: Axes = None) -> Array:
    x = asarray(m)
    for each in as_axes(axis, x.ndim):
        x = span(x, each, minus(axis_length(x, each), 1), axis_length(x, each), step=-1)
    return unwrap_0d(x)


@implements("flipud")
def flipud(m: ArrayLike) -> Array:
    return flip(of_rank(m, 1, "Input must be >= 1-d."), 0)


@implements("fliplr")
def fliplr(m: ArrayLike) -> Array:
    return flip(of_rank(m, 2, "Input must be >= 2-d."), 1)


def of_rank(a: ArrayLike, least: int, complaint: str) -> Array:
    x = asarray(a)
    if x.ndim < least:
        raise ValueError(complaint)
    return x


@implements("rot90")
def rot90(m: ArrayLike, k: Integer = 1, axes: Sequence[Integer] = (0, 1)) -> Array:
    x = asarray(m)
    first, second = axes = concrete(tuple(axes), "as an axis")
    np.rot90(of_same_rank(x), 0, axes)
    turns = concrete(k, "as the number of turns") % 4
    if turns % 2:
        return swapaxes(flip(x, second if turns == 1 else first), first, second)
    return flip(x, axes) if turns else x[...]


def diagonal_view(a: ArrayLike, offset: Integer, axis1: Integer, axis2: Integer) -> Array:
    x = of_rank(a, 2, "diag requires an array of at least two dimensions")
    axes = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    if axes[0] == axes[1]:
        raise ValueError("axis1 and axis2 cannot be the same")
    x = permuted(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    offset = as_index(offset)
    top, left = at_least_zero(-offset), at_least_zero(offset)
    rows, columns = shape_of(x)[-2:]
    count = at_least_zero(smaller(minus(rows, top), minus(columns, left)))
    if not (same(rows, count) and same(columns, count)):
        x = span(span(x, x.ndim - 2, top, count), x.ndim - 1, left, count)
    return emit_view(primitives.diagonal, x)


@implements("diagonal ndarray.diagonal")
def diagonal(a: ArrayLike, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1) -> Array:
    return read_only(diagonal_view(a, offset, axis1, axis2))


def _complex_part(x: Operand, part: str) -> Result:
    return emit_view(primitives.complex_part, x, part=part) if type(x) is Symbol else getattr(x, part)


@implements("real")
def real(val: ArrayLike) -> Result:
    x = as_operand(val)
    return _complex_part(x, "real") if tensor_of(x).dtype.kind == "c" else x


@implements("imag")
def imag(val: ArrayLike) -> Result:
    x = as_operand(val)
    if tensor_of(x).dtype.kind == "c":
        return _complex_part(x, "imag")
    return read_only(xp.zeros_like(x)) if is_array(x) else class_of(x)(0)


@implements("ndarray.view")
def view(a: Symbol, dtype: DTypeLike = None) -> Result:
    if dtype is None or dtype is np.ndarray:
        return new_view(asarray(a), a)
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        reason = f"`{dtype.__name__}` is a subclass of `ndarray`, and a view as one cannot be compiled."
        refuse(reason, "take the view outside the function.", is_about_data=True)
    dtype = as_dtype(dtype)
    is_resized = dtype.itemsize != a.dtype.itemsize
    if (is_resized and not a.ndim) or dtype.kind == "b":
        refuse(f"A view of {a.value.type} as {dtype} cannot be compiled.", "take the view outside the function.")
    return resized_view(a, dtype) if is_resized else emit_view(primitives.reinterpret, a, dtype=dtype)


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    x: ArrayLike, window_shape: ShapeLike, axis: Axes = None, *, subok: object = False, writeable: Flag = False
) -> Array:
    x, widths = asarray(x), as_integers(window_shape)
    given = list(window_shape) if isinstance(window_shape, SEQUENCES) else [window_shape] * len(widths)
    require(all_of(width >= 0 for width in widths), ValueError, "`window_shape` cannot contain negative values")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(concrete(axis, "as an axis"), x.ndim, None, True)
    if len(axes) != len(widths):
        raise ValueError(f"Must provide matching length window_shape and axis; got {len(widths)} and {len(axes)}.")
    for each, width, as_given in zip(axes, widths, given):
        length = axis_length(x, each)
        require_in_range_of(as_given, length)
        require(width <= length, ValueError, "window shape cannot be larger than input array shape")
        x = emit_view(primitives.windows, x, at_least_zero(plus(minus(length, width), 1)), width, axis=each)
    return overlapping(x) if flag(writeable) else read_only(x)


def require_in_range_of(option: object, length: Integer) -> None:
    """NumPy combines the two, and so raises if the option's type cannot hold the length."""
    if issubclass(class_of(option), np.integer):
        store_as(length, tensor_of(option).dtype)


@implements("trim_zeros")
def trim_zeros(filt: ArrayLike, trim: str = "fb") -> Array:
    if not is_array(filt) or filt.ndim != 1 or trim.lower() not in ("f", "b", "fb", "bf"):
        raise Unsupported
    kept = xp.flatnonzero(filt)
    start = kept.min(initial=filt.size) if "f" in trim.lower() else None
    return filt[start : kept.max(initial=-1) + 1 if "b" in trim.lower() else None]
