"""The primitives that take the place of writes. Each gives a changed copy of its first operand."""

from __future__ import annotations

from typing import Any

from dy2static.ir import primitives
from dy2static.ir.program import Primitive, Role, Value
from dy2static.ir.types import Type


def _same_type(target: Value, *operands: Value, **attrs: Any) -> Type:
    return target.type


def _on_a_copy(name: str, write: Primitive) -> Primitive:
    """Takes the operands and attrs of `write`."""

    def evaluate(target: Any, *operands: Any, **attrs: Any) -> Any:
        changed = target.copy()
        write.evaluate(changed, *operands, **attrs)
        return changed

    return Primitive(name, Role.PURE, _same_type, evaluate, None)


def _through(name: str, view: Primitive) -> Primitive:
    """Takes the array, a scalar or an array of the view's shape, and then the other operands and attrs of `view`."""

    def evaluate(target: Any, source: Any, *operands: Any, **attrs: Any) -> Any:
        changed = target.copy()
        view.evaluate(changed, *operands, **attrs)[...] = source
        return changed

    return Primitive(name, Role.PURE, _same_type, evaluate, None)


with_item = _on_a_copy("with_item", primitives.set_item)
with_scattered = _on_a_copy("with_scattered", primitives.scatter)
with_slice = _through("with_slice", primitives.slice_)
with_complex_part = _through("with_complex_part", primitives.complex_part)
list_with_set = _on_a_copy("list_with_set", primitives.list_set)
list_with_inserted = _on_a_copy("list_with_inserted", primitives.list_insert)
list_without = _on_a_copy("list_without", primitives.list_delete)

UPDATE_FOR = {
    primitives.set_item: with_item,
    primitives.scatter: with_scattered,
    primitives.slice_: with_slice,
    primitives.complex_part: with_complex_part,
    primitives.list_set: list_with_set,
    primitives.list_insert: list_with_inserted,
    primitives.list_delete: list_without,
}


def in_place_of(write: Primitive) -> Primitive:
    return UPDATE_FOR.get(write) or UPDATE_FOR.setdefault(write, _on_a_copy(write.name, write))
