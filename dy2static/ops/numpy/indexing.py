"""Reading and writing `x[key]`, for every kind of key.

    Before:  x[1:, None, rows]    After:  view = slice(x, range, new, all)
                                          transpose(gather(transpose(view), check_index(rows)))

Slices, integers and new axes make one view. Index arrays and masks then gather from it, or scatter into it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.types import BOOL, INT64, DType
from dy2static.ops.core.arrays import SEQUENCES, as_operand, asarray, copy_of, permuted
from dy2static.ops.core.broadcasting import common_shape, fit, insert_axes, stretch, unwrap_0d
from dy2static.ops.core.casting import cast, only_element, store_as
from dy2static.ops.core.emission import (
    axis_length,
    elementwise,
    emit,
    emit_view,
    emit_write,
    require,
    require_writeable,
    shape_of,
)
from dy2static.ops.core.integers import (
    any_of,
    as_index,
    at_least_zero,
    bounds,
    larger,
    minus,
    plus,
    quotient,
    same,
    select,
    smaller,
    within,
)
from dy2static.ops.core.layout import following, is_same_view, true_positions
from dy2static.ops.core.standins import ArrayConvertible, RunTimeList, StandIn
from dy2static.ops.core.symbols import INT64_MAX, Result, Symbol, is_array, is_python_number, of_same_rank, sample
from dy2static.ops.core.types import Array, Integer, Operand, Shape
from dy2static.ops.core.ufuncs import assign

_BAD_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are "
    "valid indices"
)
_BAD_VALUES = "shape mismatch: value array of shape % could not be broadcast to indexing result of shape %"


def checked_index(index: Integer, length: Integer, axis: int) -> Result:
    """An int64 index or array of indices, counted from the start."""
    if type(index) is int and type(length) is int:
        message = f"index {index} is out of bounds for axis {axis} with size {length}"
        require(-length <= index < length, IndexError, message)
        return index % length
    if not is_array(index) and within(bounds(index), (0, bounds(length)[0] - 1)):
        return index
    return emit(primitives.check_index, index, length, axis=axis)


def resolve_slice(key: slice, length: Integer) -> tuple[Integer, Integer, Integer]:
    """The start, step and length of what a slice takes from an axis."""
    start, stop, step = (None if part is None else _slice_bound(part) for part in (key.start, key.stop, key.step))
    step = 1 if step is None else step
    require(step != 0, ValueError, "slice step cannot be zero")
    if not isinstance(step, int):
        forward = step > 0
        up, down = _unit_range(start, stop, length), _reversed_unit_range(start, stop, length)
        first, span = (select(forward, *pair) for pair in zip(up, down))
        stride = select(forward, step, minus(0, larger(step, -INT64_MAX)))
    else:
        first, span = (_unit_range if step > 0 else _reversed_unit_range)(start, stop, length)
        stride = abs(step)
    return first, step, span if same(stride, 1) else at_least_zero(plus(quotient(minus(span, 1), stride), 1))


def _slice_bound(bound: object) -> Integer:
    try:
        index = as_index(bound)
    except TypeError:
        raise TypeError("slice indices must be integers or None or have an __index__ method") from None
    return index if type(index) is Symbol else max(min(index, 2**62), -(2**62))


def _unit_range(start: Integer | None, stop: Integer | None, length: Integer) -> tuple[Integer, Integer]:
    """The start and length of `[start:stop]`, written so that `[2:]`, `[1:-1]` and `[:-2]` have one length."""
    start = 0 if start is None else start
    if stop is None and type(start) is int and start < 0:
        count = smaller(length, -start)  # so that its bound is known
        return minus(length, count), count
    first = start if type(start) is int and start >= 0 else _clamp(start, length, 0)
    if stop is None:
        end = length
    elif type(stop) is int and stop < 0:
        end = plus(length, stop)
    else:
        end = _clamp(stop, length, 0)
    return first, at_least_zero(minus(end, first))


def _reversed_unit_range(start: Integer | None, stop: Integer | None, length: Integer) -> tuple[Integer, Integer]:
    first = minus(length, 1) if start is None else _clamp(start, length, -1)
    return first, at_least_zero(minus(first, -1 if stop is None else _clamp(stop, length, -1)))


def _clamp(bound: Integer, length: Integer, lowest: int) -> Integer:
    is_negative = bound < 0
    from_start = 0 if is_negative is True else smaller(bound, plus(length, lowest))
    from_end = 0 if is_negative is False else larger(plus(length, bound), lowest)
    return select(is_negative, from_end, from_start)


def _read_entry(entry: Any) -> Any:
    """None, `...`, a slice, an int64 scalar, or an array of int64 or bool."""
    if entry is None or entry is ... or type(entry) in (slice, int):
        return entry
    if isinstance(entry, RunTimeList) and getattr(getattr(entry.columns(), "type", None), "item", None) is not None:
        dtype = entry.columns().type.item.dtype
        entry = asarray(entry, dtype if dtype.kind in "iu" else None)
    elif isinstance(entry, ArrayConvertible):
        entry = entry.as_array(is_cast=True)
    elif isinstance(entry, (*SEQUENCES, RunTimeList, np.ndarray, bool, np.bool_)):
        entry = asarray(entry)
        if 0 in entry.value.tensor.shape:
            entry = cast(entry, INT64)
        elif entry.dtype.kind not in "biu":
            raise IndexError(_BAD_INDEX)
    if type(entry) is not Symbol:
        if not isinstance(entry, StandIn) and not hasattr(entry, "__index__"):
            raise IndexError(_BAD_INDEX)
        return as_index(entry)
    dtype = entry.value.dtype
    if dtype.kind not in "biu":
        raise IndexError(
            "arrays used as indices must be of integer (or boolean) type" if is_array(entry) else _BAD_INDEX
        )
    if dtype == BOOL:
        return asarray(entry)
    return entry if dtype == INT64 else cast(entry, INT64) if is_array(entry) else as_index(entry)


def _is_mask(entry: object) -> bool:
    return is_array(entry) and entry.value.dtype == BOOL


def _read_key(x: Array, key: object) -> list[Any]:
    """The entries of a key, followed by `...` if they leave axes over. `...` becomes the number of axes it spans."""
    entries = [_read_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    rank = x.value.tensor.ndim
    used = sum(entry.ndim if _is_mask(entry) else entry is not None and entry is not ... for entry in entries)
    ellipses = sum(entry is ... for entry in entries)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > rank:
        raise IndexError(f"too many indices for array: array is {rank}-dimensional, but {used} were indexed")
    if used < rank and not ellipses:
        entries.append(...)
    return [range(rank - used) if entry is ... else entry for entry in entries]


def _element_indices(x: Array, entries: list[Any]) -> list[Integer] | None:
    """The checked indices, if the key names one element."""
    for entry in entries:
        if type(entry) is not int and (type(entry) is not Symbol or entry.value.tensor.shape or _is_mask(entry)):
            return None
    return [checked_index(unwrap_0d(entry), axis_length(x, axis), axis) for axis, entry in enumerate(entries)]


@dataclass
class Selection:
    """What a key picks: `view[indices]`, with the index arrays' axes then moved to `position`."""

    view: Array
    indices: list[Array]
    position: int = 0
    sources: Sequence[Array] = ()  # the view before its picked axes were moved to the front

    @property
    def shape(self) -> Shape:
        picked, rest = shape_of(self.indices[0]), shape_of(self.view)[len(self.indices) :]
        return rest[: self.position] + picked + rest[self.position :]

    def read(self) -> Array:
        gathered = following(emit(primitives.gather, self.view, *self.indices), *self.sources, *self.indices)
        return permuted(gathered, _rotation(gathered.ndim, self.indices[0].ndim, self.position))

    def aligned(self, values: Operand) -> Result:
        """A scalar, or the values with the index arrays' axes first."""
        values = fit(values, self.shape, _BAD_VALUES)
        if not is_array(values):
            return values
        return permuted(values, _rotation(values.ndim, self.position, self.indices[0].ndim))

    def write(self, values: Operand, function: str | None = None) -> None:
        emit_write(primitives.scatter, self.view, self.aligned(values), *self.indices, function=function)


def _rotation(rank: int, first: int, second: int) -> list[int]:
    """The order of axes that swaps the `first` leading ones with the `second` after them."""
    return [*range(first, first + second), *range(first), *range(first + second, rank)]


def _select(x: Array, entries: list[Any]) -> Selection:
    axes: list[str] = []
    operands: list[Integer] = []
    picks: dict[int, Array] = {}  # by axis of the view
    picking_entries: list[int] = []  # an integer counts as an index array when NumPy places the new axes
    position = axis = 0
    for number, entry in enumerate(entries):
        kept = len(axes) - axes.count("index")
        if entry is None:
            axes.append("new")
        elif type(entry) is range:
            axes += ["all"] * len(entry)
            axis += len(entry)
        elif type(entry) is slice:
            is_whole = entry.start is None and entry.stop is None and entry.step is None
            axes.append("all" if is_whole else "range")
            operands += () if is_whole else resolve_slice(entry, axis_length(x, axis))
            axis += 1
        else:
            position = position if picking_entries else kept
            picking_entries.append(number)
            if _is_mask(entry):
                _require_mask_shape(entry, x, axis)
                picks.update(enumerate(true_positions(entry if entry.ndim else insert_axes(entry, [0])), kept))
                axes += ["all"] * entry.ndim or ["new"]
                axis += entry.ndim
                continue
            index = checked_index(unwrap_0d(entry), axis_length(x, axis), axis)
            if is_array(index):
                picks[kept] = index
            else:
                operands.append(index)
            axes.append("all" if is_array(index) else "index")
            axis += 1
    if not picks:
        return Selection(emit_view(primitives.slice_, x, *operands, axes=tuple(axes)), [])
    source = x if set(axes) == {"all"} else emit_view(primitives.slice_, x, *operands, axes=tuple(axes))
    view = permuted(source, [*picks, *(other for other in range(source.ndim) if other not in picks)])
    complaint = "shape mismatch: indexing arrays could not be broadcast together with shapes"
    shape = common_shape([shape_of(index) for index in picks.values()], IndexError, complaint)
    are_adjacent = picking_entries[-1] - picking_entries[0] < len(picking_entries)
    return Selection(
        view, [stretch(index, shape) for index in picks.values()], position if are_adjacent else 0, [source]
    )


def _require_mask_shape(mask: Array, x: Array, first_axis: int) -> None:
    for axis, given in enumerate(shape_of(mask), first_axis):
        length = axis_length(x, axis)
        message = (
            f"boolean index did not match indexed array along axis {axis}; size of axis is {{}} but size of "
            "corresponding boolean axis is {}"
        )
        require(length == given, IndexError, message, length, given)


def selection_of(x: Array, key: object) -> Selection:
    return _select(x, _read_key(x, key))


def get_item(x: Array, key: object) -> Result:
    entries = _read_key(x, key)
    indices = _element_indices(x, entries)
    if indices is not None:
        return emit(primitives.item, x, *indices)
    selection = _select(x, entries)
    if selection.indices:
        return selection.read()
    # An index array with no axes picks like an integer, but still gives a copy.
    return copy_of(selection.view) if any(map(is_array, entries)) else selection.view


def as_stored(values: Any, dtype: DType) -> Result:
    """What an assignment of `values` stores, before broadcasting."""
    if isinstance(values, (*SEQUENCES, RunTimeList, ArrayConvertible)):
        return asarray(values, dtype)
    return store_as(values if values is None or isinstance(values, str) else as_operand(values), dtype)


def set_item(x: Array, key: object, values: Any) -> None:
    require_writeable(x)
    entries = _read_key(x, key)
    dtype = x.value.dtype
    indices = _element_indices(x, entries)
    if indices is not None:
        emit_write(primitives.set_item, x, as_element(values, dtype), *indices)
        return
    is_numpys = isinstance(values, (Symbol, np.generic)) and not is_python_number(values)
    if is_numpys and any(map(is_array, entries)):
        values = cast(values, dtype)
    values = unwrap_0d(as_stored(values, dtype))
    is_one_mask = bool(entries) and _is_mask(entries[0]) and all(type(entry) is range for entry in entries[1:])
    if is_one_mask and not is_array(values) and x.ndim:
        (mask, *_) = entries
        _require_mask_shape(mask, x, 0)
        mask = stretch(insert_axes(mask, range(mask.ndim, x.ndim)), shape_of(x))
        assign(x, elementwise("where", mask, values, x))
        return
    selection = _select(x, entries)
    if not selection.indices:
        if not (is_array(values) and is_same_view(values.value, selection.view.value)):  # as after `x[a:b] += y`
            assign(selection.view, values)
        return
    if is_one_mask and len(entries) == 1 and is_array(values):
        _require_masked_values(values, selection.shape[0])
    selection.write(values)


def as_element(values: Any, dtype: DType) -> Result:
    values = store_as(list(map(sample, values)), dtype) if isinstance(values, SEQUENCES) else as_stored(values, dtype)
    if not is_array(values):
        return values
    store_as(sample(values), dtype)
    return only_element(values, ValueError, "setting an array element with a sequence.")


def _require_masked_values(values: Array, count: Integer) -> None:
    if values.ndim > 1:
        np.ones(1)[np.ones(1, bool)] = of_same_rank(values)  # raises NumPy's own error
    (given,) = shape_of(values)
    message = (
        "NumPy boolean array indexing assignment cannot assign {} input values to the {} output values where the "
        "mask is true"
    )
    require(same(given, count) or any_of([given == count, given == 1]), ValueError, message, given, count)
