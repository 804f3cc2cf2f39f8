"""Functions that join, repeat, pad or shift arrays into a new one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.trees import leaves
from dy2static.ir import primitives
from dy2static.ir.program import Value
from dy2static.ir.types import Dim, array_type
from dy2static.ops.core.arrays import (
    SEQUENCES,
    as_axis,
    as_integers,
    as_operand,
    as_shape,
    asarray,
    copy_of,
    flat,
    item_type,
    reshaped,
    stack_columns,
    stacked,
)
from dy2static.ops.core.broadcasting import insert_axes, shapes_equal, stretch, unwrap_0d, with_rank
from dy2static.ops.core.casting import as_dtype, cast, convert, joint_dtype, store_as, to_python_number
from dy2static.ops.core.control import warn_if
from dy2static.ops.core.emission import axis_length, emit, require, require_as, shape_of
from dy2static.ops.core.hosting import call_named
from dy2static.ops.core.integers import (
    all_of,
    as_index,
    at_least_zero,
    larger,
    leave_to_numpy_if_narrow,
    minus,
    plus,
    same,
)
from dy2static.ops.core.layout import following, may_overlap
from dy2static.ops.core.registry import NATIVE, Unsupported, implements
from dy2static.ops.core.standins import ArrayConvertible, Opaque, RunTimeList
from dy2static.ops.core.symbols import Result, Symbol, class_of, concrete, is_array, of_same_rank, tensor_of
from dy2static.ops.core.types import Array, ArrayLike, Axes, DTypeLike, Integer, Out, ShapeLike, xp
from dy2static.ops.core.ufuncs import assign, into, require_fit
from dy2static.ops.numpy import creation, views
from dy2static.ops.numpy.indexing import checked_index


def _parts(arrays: Any) -> list[Any]:
    if not isinstance(arrays, SEQUENCES) and not is_array(arrays):
        raise TypeError('arrays to stack must be passed as a "sequence" type such as list or tuple.')
    if is_array(arrays) and arrays.ndim and isinstance(arrays.value.tensor.shape[0], Dim):
        raise Unsupported
    return list(arrays)


def _in_one_dtype(parts: list[Result], dtype: DTypeLike, casting: Any) -> list[Result]:
    dtype = joint_dtype(*parts) if dtype is None else as_dtype(dtype)
    for part in filter(is_array, parts):
        np.empty(0, part.dtype).astype(dtype, casting=casting)
    return [convert(part, dtype) for part in parts]


def _join_list(name: str, items: RunTimeList, **options: Any) -> Result:
    """Join a list whose length depends on the data. NumPy does it if the items' lengths may differ."""
    columns = items.columns()
    if not isinstance(columns, Value):
        require(items.length() > 0, ValueError, "need at least one array to concatenate")
        return getattr(np, name)(asarray(items), **options)
    item = item_type(columns)
    options = {key: concrete(option, f"as `{key}`") for key, option in options.items()}
    is_end_to_end = name == "concatenate" and options["axis"] == 0 and options["dtype"] is None
    fixed = tuple(extent for extent in item.shape if not isinstance(extent, Dim))
    if fixed == item.shape and ((is_end_to_end and item.ndim) or (name == "vstack" and not options)):
        require(items.length() > 0, ValueError, "need at least one array to concatenate")
        first, *rest = fixed if is_end_to_end else (1,) * (2 - item.ndim) + fixed
        return reshaped(stack_columns(columns, items.length(), None), (items.length() * first, *rest))

    def shape_for(count: int, open_length: int) -> Any:
        example = np.zeros([open_length if isinstance(e, Dim) else e for e in item.shape], item.dtype)
        return getattr(np, name)([example] * count, **options)

    one, other = shape_for(1, 2), shape_for(2, 3)
    shape = tuple(a if a == b else Dim() for a, b in zip(one.shape, other.shape))
    return call_named(f"numpy.{name}", [Opaque(columns, list)], options, array_type(one.dtype, shape))


def join(parts: list[Array], axis: int, total: Integer | None = None) -> Array:
    """Concatenate arrays of one dtype whose other lengths are known to agree."""
    if total is None:
        total = functools.reduce(plus, (axis_length(part, axis) for part in parts))
    return emit(primitives.concatenate, total, *parts, axis=axis)


def _join_into(out: Out, parts: list[Array], axis: int) -> Array:
    """NumPy stores each part in turn, so one that overlaps `out` is read after the earlier ones are written."""
    joined = join(parts, axis)
    if not is_array(out) or not any(may_overlap(out, part) for part in parts[1:]):
        return into(out, joined)
    require_fit(out, joined)
    start: Integer = 0
    for part in parts:
        assign(views.span(out, axis, start, axis_length(part, axis)), part)
        start = plus(start, axis_length(part, axis))
    return out


@implements("concatenate")
def concatenate(
    arrays: Any, /, axis: Axes = 0, out: Out = None, *, dtype: DTypeLike = None, casting: Any = "same_kind"
) -> Array:
    if out is not None and dtype is not None:
        raise Unsupported
    if isinstance(arrays, RunTimeList):
        return into(out, _join_list("concatenate", arrays, axis=axis, dtype=dtype, casting=casting))
    parts = list(map(as_operand, _parts(arrays)))
    np.concatenate(list(map(of_same_rank, parts)), concrete(axis, "as an axis"))
    parts = _in_one_dtype(parts, dtype if out is None else out.dtype, casting)
    if axis is None:
        return _join_into(out, list(map(flat, parts)), 0)
    axis = as_axis(axis, parts[0].ndim)
    for number, part in enumerate(parts[1:], 1):
        for other in range(part.ndim):
            if other != axis:
                want, have = axis_length(parts[0], other), axis_length(part, other)
                message = (
                    "all the input array dimensions except for the concatenation axis must match exactly, but along "
                    f"dimension {other}, the array at index 0 has size {{}} and the array at index {number} has "
                    "size {}"
                )
                require(want == have, ValueError, message, want, have)
    return _join_into(out, parts, axis)


@implements("stack")
def stack(
    arrays: Any, axis: Integer = 0, out: Out = None, *, dtype: DTypeLike = None, casting: Any = "same_kind"
) -> Array:
    if isinstance(arrays, RunTimeList) or is_array(arrays):
        count = arrays.length() if isinstance(arrays, RunTimeList) else arrays.shape[0]
        require(count > 0, ValueError, "need at least one array to stack")
        whole = arrays if type(arrays) is Symbol else stack_columns(arrays.columns(), count, None, "numpy.stack")
        (whole,) = _in_one_dtype([whole], dtype, casting)
        return into(out, whole if same(axis, 0) and whole is not arrays else copy_of(views.moveaxis(whole, 0, axis)))
    parts = list(map(as_operand, _parts(arrays)))
    if not parts:
        raise ValueError("need at least one array to stack")
    first = shape_of(parts[0])
    require(
        all_of(shapes_equal(shape_of(x), first) for x in parts), ValueError, "all input arrays must have the same shape"
    )
    axis = as_axis(axis, len(first) + 1)
    parts = _in_one_dtype([cast(x, tensor_of(x).dtype) for x in parts], dtype if out is None else out.dtype, casting)
    if not first:
        return into(out, emit(primitives.pack, *map(unwrap_0d, parts)))
    return stacked(parts, axis) if out is None else _join_into(out, [insert_axes(x, [axis]) for x in parts], axis)


def _stacker(name: str, prepare: Callable[[Any], Array], axis: int) -> None:
    def stack_prepared(tup: Any, **options: Any) -> Array:
        if options.keys() - ({"dtype", "casting"} if name in ("vstack", "hstack") else set()):
            raise Unsupported
        if isinstance(tup, RunTimeList):
            return _join_list(name, tup, **options)
        parts = list(map(prepare, _parts(tup)))
        return concatenate(parts, min(axis, parts[0].ndim - 1) if parts else 0, **options)

    implements(name)(stack_prepared)


def _as_column(a: ArrayLike) -> Array:
    x = views.atleast_1d(a)
    return insert_axes(x, [1]) if x.ndim == 1 else x


_stacker("vstack", views.atleast_2d, 0)
_stacker("hstack", views.atleast_1d, 1)
_stacker("dstack", views.atleast_3d, 2)
_stacker("column_stack", _as_column, 1)


@implements("row_stack")
def row_stack(tup: Any, **options: Any) -> Result:
    stacked_rows = NATIVE["numpy.vstack"](tup, **options)
    warn_if(True, "`row_stack` alias is deprecated. Use `np.vstack` directly.", DeprecationWarning)
    return stacked_rows


@implements("block")
def block(arrays: Any) -> Array:
    def depth_of(nest: Any) -> int:
        if isinstance(nest, tuple):
            raise TypeError("arrays is a tuple. Only lists can be used to arrange blocks.")
        if isinstance(nest, RunTimeList):
            nest.refuse_use("passing it to `np.block`")
        if not isinstance(nest, list):
            return 0
        depths = set(map(depth_of, nest))
        if len(depths) != 1:
            raise ValueError("List depths are mismatched." if depths else "List at arrays cannot be empty")
        return depths.pop() + 1

    def rank_of(nest: Any) -> int:
        return max(map(rank_of, nest)) if isinstance(nest, list) else tensor_of(as_operand(nest)).ndim

    def assemble(nest: Any, depth: int) -> Array:
        return (
            concatenate([assemble(part, depth - 1) for part in nest], -depth)
            if depth
            else with_rank(asarray(nest), rank)
        )

    outer = depth_of(arrays)
    rank = max(outer, rank_of(arrays))
    return assemble(arrays, outer) if outer else creation.array(arrays)


@implements("append")
def append(arr: ArrayLike, values: ArrayLike, axis: Axes = None) -> Array:
    return concatenate([asarray(arr), asarray(values)], axis)


def on_axis(a: ArrayLike, axis: Axes) -> tuple[Array, int]:
    """An array and an axis of it, where None means all its elements in a row."""
    x = flat(a) if axis is None else asarray(a)
    return x, 0 if axis is None else as_axis(axis, x.ndim)


def _is_integer(x: object) -> bool:
    is_many = isinstance(x, (*SEQUENCES, slice, RunTimeList, ArrayConvertible)) or is_array(x)
    return not is_many and tensor_of(x).dtype.kind in "iu"


@implements("delete")
def delete(arr: ArrayLike, obj: Any, axis: Axes = None) -> Array:
    if not _is_integer(obj):
        raise Unsupported
    x, axis = on_axis(arr, axis)
    length = axis_length(x, axis)
    index = as_index(checked_index(as_index(obj), length, axis))
    remaining = at_least_zero(minus(length, 1))
    return join(
        [views.span(x, axis, 0, index), views.span(x, axis, plus(index, 1), minus(remaining, index))], axis, remaining
    )


@implements("insert")
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: Axes = None) -> Array:
    x, axis = on_axis(arr, axis)
    if not _is_integer(obj) or (x.ndim > 1 and tensor_of(as_operand(values)).ndim > 1):
        raise Unsupported
    index, length = as_index(obj), axis_length(x, axis)
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    require((index >= -length) & (index <= length), IndexError, message, index, length)
    new = views.moveaxis(with_rank(asarray(values, x.dtype), x.ndim), 0, axis)
    new = views.broadcast_to(new, _with_length(x, axis, axis_length(new, axis)))
    parts = [views.along(x, axis, slice(index)), new, views.along(x, axis, slice(index, None))]
    return join(parts, axis, plus(length, axis_length(new, axis)))


def _with_length(x: Array, axis: int, length: Integer) -> tuple[Integer, ...]:
    return tuple(length if at == axis else each for at, each in enumerate(shape_of(x)))


def _repeated(x: Array, outer: list[Integer], inner: list[Integer], *models: Array) -> Array:
    """Each axis `outer` times over, with each element `inner` times in a row."""
    lengths = list(zip(outer, shape_of(x), inner))
    spread = [(at, length) for triple in lengths for at, length in enumerate(triple) if at == 1 or not same(length, 1)]
    x = insert_axes(x, [axis for axis, (at, _) in enumerate(spread) if at != 1])
    copied = following(copy_of(stretch(x, tuple(length for _, length in spread))), *models)
    return reshaped(copied, [a * b * c for a, b, c in lengths])


@implements("tile", always_staged=True)
def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    leave_to_numpy_if_narrow(*leaves(reps))
    counts = as_shape(reps)
    x = with_rank(asarray(A), len(counts))
    models = [] if any(type(count) is int and count != 1 for count in counts) else [x]  # once over is a plain copy
    return _repeated(x, [*[1] * (x.ndim - len(counts)), *counts], [1] * x.ndim, *models)


@implements("repeat ndarray.repeat", always_staged=True)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: Axes = None) -> Array:
    x, axis = on_axis(with_rank(asarray(a), 1), axis)
    counts = unwrap_0d(as_operand(repeats))
    if is_array(counts):
        shape = tuple(Dim() if at == axis else extent for at, extent in enumerate(x.value.tensor.shape))
        return call_named("numpy.repeat", [x, counts, axis], {}, array_type(x.dtype, shape))
    if not _is_integer(counts):
        raise Unsupported
    (count,) = as_shape(counts)
    return _repeated(x, [1] * x.ndim, [count if at == axis else 1 for at in range(x.ndim)])


def _as_shift(shift: Result) -> Integer:
    if issubclass(class_of(shift), (float, np.floating)) or (is_array(shift) and shift.dtype.kind == "f"):
        require_as(False, np.roll, [0, 0], 1.0)  # older releases take only integers
        return to_python_number(shift, int)
    return as_index(shift)


@implements("roll")
def roll(a: ArrayLike, shift: ShapeLike, axis: Axes = None) -> Array:
    x = asarray(a)
    if axis is None:
        return roll(x, shift, 0) if x.ndim == 1 else reshaped(roll(flat(x), shift, 0), shape_of(x))
    shifts, axes = as_integers(shift, _as_shift), as_integers(axis)
    (count,) = np.broadcast_shapes(len(shifts), len(axes))
    result = x
    for at in range(count):
        each = as_axis(axes[at % len(axes)], x.ndim)
        length = axis_length(x, each)
        moved = shifts[at % len(shifts)] % larger(length, 1)
        kept = minus(length, moved)
        result = join([views.span(result, each, kept, moved), views.span(result, each, 0, kept)], each, length)
    return copy_of(x) if result is x else result


def _half_turn(sign: int, x: ArrayLike, axes: Axes = None) -> Array:
    x = asarray(x)
    axes = range(x.ndim) if axes is None else concrete(as_integers(axes), "as an axis")
    return roll(x, [sign * (shape_of(x)[axis] // 2) for axis in axes], axes)


for _module in ("numpy.fft", "scipy.fft"):
    implements("fftshift", module=_module)(functools.partial(_half_turn, 1))
    implements("ifftshift", module=_module)(functools.partial(_half_turn, -1))


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A (before, after) pair for each axis, from any of the short ways to write them."""
    if isinstance(given, (dict, RunTimeList)):
        raise Unsupported

    def nested(part: Any) -> Any:
        return list(map(nested, part)) if isinstance(part, SEQUENCES) or tensor_of(part).ndim else unwrap_0d(part)

    def numbered(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(numbered, part))
        numbers.append(part)
        return len(numbers) - 1

    numbers: list[Any] = []
    places = np.broadcast_to(numbered(nested(given)), (rank, 2))
    return [(numbers[before], numbers[after]) for before, after in places]


def _source_index(mode: str, index: Array, length: Integer) -> Array:
    """The element that each place of a padded axis repeats."""
    if mode == "edge":
        return xp.clip(index, 0, length - 1)
    if mode == "wrap":
        return index % length
    last = 2 * length - (2 if mode == "reflect" else 1)
    index = index % larger(last + (mode == "symmetric"), 1)
    return xp.minimum(index, last - index)


@implements("pad")
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Array:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Unsupported
    if mode != "constant" and constant_values is not None:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {{'constant_values'}}")
    result = x = asarray(array)
    widths, fills = _pairs(pad_width, x.ndim), _pairs(0 if constant_values is None else constant_values, x.ndim)
    if widths and np.result_type(*(tensor_of(width).dtype for pair in widths for width in pair)).kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    for axis, (pair, fill_pair) in enumerate(zip(widths, fills)):
        before, after = map(as_index, pair)
        require(all_of([before >= 0, after >= 0]), ValueError, "index can't contain negative values")
        if same(before, 0) and same(after, 0):
            continue
        length = axis_length(x, axis)
        if mode == "constant":
            ends = [
                creation.full(_with_length(result, axis, width), store_as(cast(fill, tensor_of(fill).dtype), x.dtype))
                for width, fill in zip((before, after), fill_pair)
            ]
        else:
            message = f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
            require((length > 0) | (before + after == 0), ValueError, message)
            places = creation.arange(before) - before, creation.arange(after) + length
            ends = [views.along(result, axis, _source_index(mode, index, length)) for index in places]
        result = join([ends[0], result, ends[1]], axis)
    return copy_of(x) if result is x else result
