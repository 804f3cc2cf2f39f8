"""Lists. Like Python's, they are mutable and hold references: an array in a list is not a copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ir.primitives.record import Conditions, extents, pure, require, require_scalars, writing
from dy2static.ir.program import Value
from dy2static.ir.types import INT64, PYTHON_INT, DType, ListType, ObjectType, TensorType, Type, accepts, array_type


def _item_type(items: Value, *indices: Value) -> TensorType | ObjectType:
    if not isinstance(items.type, ListType):
        raise TypeError(f"expected a list, not {items.type}")
    require_scalars(indices, INT64)
    return items.type.item.with_new_dims() if isinstance(items.type.item, TensorType) else items.type.item


@pure(lambda *, item: [], requires=None)
def list_new(*, item: TensorType | ObjectType) -> Type:
    return ListType(item)


@pure(lambda items: np.int64(len(items)), requires=None)
def list_length(items: Value) -> Type:
    _item_type(items)
    return PYTHON_INT


def _in_list(need: Conditions, items: Value, *operands: Value) -> None:
    need.is_index(operands[-1], need.length(items, 0))


@pure(lambda items, index: items[index], requires=_in_list)
def list_get(items: Value, index: Value) -> Type:
    return _item_type(items, index)


@writing(lambda items, value, index: items.__setitem__(index, value), requires=_in_list)
def list_set(items: Value, value: Value, index: Value) -> None:
    require(accepts(_item_type(items, index), value.type), f"{value.type} does not fit {items.type}")


def _up_to_end(need: Conditions, items: Value, value: Value, index: Value) -> None:
    need.holds("an index out of bounds", need.at_most(0, index), need.at_most(index, need.length(items, 0)))


@writing(lambda items, value, index: items.insert(index, value), requires=_up_to_end)
def list_insert(items: Value, value: Value, index: Value) -> None:
    """`index` is at most the length, where this appends."""
    require(accepts(_item_type(items, index), value.type), f"{value.type} does not fit {items.type}")


@writing(lambda items, index: items.__delitem__(index), requires=_in_list)
def list_delete(items: Value, index: Value) -> None:
    _item_type(items, index)


def _list_stack(items: list[Any], length: Any, *lengths: Any, dtype: DType) -> Any:
    return np.array(items, dtype).reshape(length, *lengths)


def _items_fit(need: Conditions, items: Value, *lengths: Value, dtype: DType) -> None:
    need.is_shape(lengths)
    need.equal_lengths([need.length(items, 0)], lengths[:1])
    if len(lengths) > 1:
        need.each_item(items, lambda item: need.equal_lengths(need.shape(item), lengths[1:]))


@pure(_list_stack, requires=_items_fit)
def list_stack(items: Value, *lengths: Value, dtype: DType) -> Type:
    """The items as one array. `lengths` is its shape: the list's length, then the shape that every item has."""
    item_type = _item_type(items)
    fits = isinstance(item_type, TensorType) and (item_type.dtype, item_type.ndim + 1) == (dtype, len(lengths))
    require(fits, f"cannot stack {items.type}")
    return array_type(dtype, extents(lengths))
