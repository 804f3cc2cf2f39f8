"""The primitives that take the place of writes. Each gives a changed copy of its first operand."""

from __future__ import annotations

from typing import Any

from dy2static.ir import primitives
from dy2static.ir.program import Primitive, Role, Value
from dy2static.ir.types import Type

UPDATE_FOR: dict[Primitive, Primitive] = {}


def _same_type(target: Value, *operands: Value, **attrs: Any) -> Type:
    return target.type


def update_for(primitive: Primitive, name: str = "") -> Primitive:
    """The update for a write takes the operands and attrs of that.

    The one for a view takes the array, a scalar or an array of the view's shape, and then the rest of the view's.
    """

    def evaluate(target: Any, *operands: Any, **attrs: Any) -> Any:
        changed = target.copy()
        if primitive.role is Role.VIEW:
            primitive.evaluate(changed, *operands[1:], **attrs)[...] = operands[0]
        else:
            primitive.evaluate(changed, *operands, **attrs)
        return changed

    return UPDATE_FOR.setdefault(primitive, Primitive(name or primitive.name, Role.PURE, _same_type, evaluate, None))


with_item = update_for(primitives.set_item, "with_item")
with_scattered = update_for(primitives.scatter, "with_scattered")
with_slice = update_for(primitives.slice_, "with_slice")
with_complex_part = update_for(primitives.complex_part, "with_complex_part")
list_with_set = update_for(primitives.list_set, "list_with_set")
list_with_inserted = update_for(primitives.list_insert, "list_with_inserted")
list_without = update_for(primitives.list_delete, "list_without")
