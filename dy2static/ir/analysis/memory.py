"""What the ops that made an array say about its memory. `aliases` follows it through control flow and lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.primitives.record import Layout, View
from dy2static.ir.program import Op, Role, Value


def is_view(op: Op) -> bool:
    """Whether the op gives an array in its operand's memory. A reshape counts, though it may copy."""
    return op.primitive.role is Role.VIEW and is_array(op.result)


def views_of(value: Value, through: Callable[[Op], bool] = is_view) -> Iterator[Op]:
    """The ops that lead back from a view to its base."""
    while value.op is not None and through(value.op):
        yield value.op
        value = value.op.operands[0]


def base_of(value: Value, through: Callable[[Op], bool] = is_view) -> Value:
    """The value that holds the memory of a view; any other value itself."""
    while value.op is not None and through(value.op):
        value = value.op.operands[0]
    return value


def is_new(value: Value) -> bool:
    """Whether the op that gave the array allocated it, in C order."""
    op = value.op
    if op is None or op.primitive in (primitives.undefined, primitives.list_get):
        return False
    return op.primitive.role in (Role.PURE, Role.CHECK, Role.HOST)


def is_contiguous(array: Value) -> bool:
    """Whether the array is certain to be C-contiguous."""
    for view in views_of(array):
        if view.attrs.get("contiguous"):
            return True
        if not keeps_contiguous(view):
            return False
        array = view.operands[0]
    return is_new(array) or not array.tensor.shape


def keeps_contiguous(view: Op) -> bool:
    return record_of(view).layout(view) is Layout.CONTIGUOUS


def record_of(view: Op) -> View:
    assert isinstance(view.primitive, View)
    return view.primitive


def source_index(view: Op, index: Sequence[Any], integers: Sequence[Any]) -> Sequence[Any]:
    """Where a view's element is in the array that it views. `integers` stand for its other operands."""
    index_map = record_of(view).source_index
    if index_map is None:
        reason = f"The view `{view.primitive.name}` has no index map, and this back end has no lowering for it."
        raise ConversionError(reason, 'give it a `source_index`, or use `backend="numpy"`.', view.position)
    source: Sequence[Any] = index_map(index, *integers, **view.attrs)
    return source
