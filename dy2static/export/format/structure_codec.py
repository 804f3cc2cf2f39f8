"""Structures as JSON, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dy2static.export.format import literals
from dy2static.export.format.literals import ArrayTable, expect, fields, pick, tagged
from dy2static.export.format.structure import (
    KINDS,
    ROW_KINDS,
    SLOT_FORMS,
    Fixed,
    Nest,
    OneOf,
    Rows,
    Slot,
    Structure,
    Unread,
    class_of,
    exception_class,
)
from dy2static.ir.types import INT64, ListType, TensorType, Type


def encode(structure: Structure, arrays: ArrayTable) -> Any:
    match structure:
        case Slot(index, form):
            return {form: index}
        case Fixed(value, about):
            return {"compiled_in": about} if about else {"fixed": literals.encode(value, arrays)}
        case Nest(kind, parts, name, base):
            pairs = [[literals.encode(key, arrays), encode(part, arrays)] for key, part in parts.items()]
            names = {key: word for key, word in (("name", name), ("base", base)) if word}
            return {"nest": {"kind": kind, "parts": pairs, **names}}
        case Rows(kind, length_from, item):
            return {"rows": {"kind": kind, "length_from": length_from.index, "item": encode(item, arrays)}}
        case OneOf(tag, options):
            return {"one_of": {"tag": tag.index, "options": [encode(option, arrays) for option in options]}}
    return {"unread": None}


def decode(node: Any, types: Sequence[Type], arrays: Mapping[int, Any]) -> Structure:
    """`types` are those of the values that its slots may stand for."""

    def slot(index: Any, form: str = "slot") -> Slot:
        if not 0 <= expect(index, int, "a slot") < len(types):
            raise ValueError(f"there is no slot {index}")
        if form not in ("slot", "c_ordered_slot") and not isinstance(types[index], TensorType):
            raise ValueError(f"a {form} cannot be made of {types[index]}")
        return Slot(index, form)

    tag, body = tagged(node, "a structure")
    match tag:
        case _ if tag in SLOT_FORMS:
            return slot(body, tag)
        case "fixed":
            return Fixed(literals.decode(body, arrays))
        case "compiled_in":
            return Fixed(..., expect(body, str, "a description"))
        case "unread":
            return Unread()
        case "nest":
            kind, pairs, name, base = fields(body, "a nest", "kind parts", name="", base="")
            listed = (expect(pair, list, "a part") for pair in expect(pairs, list, "the parts of a nest"))
            parts = {literals.decode(key, arrays): decode(part, types, arrays) for key, part in listed}
            return _nest(kind, parts, expect(name, str, "a name"), expect(base, str, "a name"))
        case "rows":
            kind, length_from, item = fields(body, "rows", "kind length_from item")
            pick(ROW_KINDS, kind, "kind of rows")
            source = types[slot(length_from).index]
            if _entry_type(source) is source:
                raise ValueError("rows are made from lists or vectors")
            item_types = [_entry_type(each) if type(each) is type(source) else each for each in types]
            return Rows(kind, slot(length_from), decode(item, item_types, arrays))
        case "one_of":
            index, options = fields(body, "a choice", "tag options")
            stated = types[slot(index).index]
            if not isinstance(stated, TensorType) or stated.is_array or stated.dtype != INT64:
                raise ValueError(f"the tag of a choice cannot be {stated}")
            return OneOf(slot(index), [decode(option, types, arrays) for option in expect(options, list, "options")])
    raise ValueError(f"{tag!r} is not a known structure")


def _entry_type(column: Type) -> Type:
    if isinstance(column, TensorType) and column.ndim == 1:
        return TensorType(column.dtype)
    return column.item if isinstance(column, ListType) else column


def _nest(kind: Any, parts: dict[Any, Structure], name: str, base: str) -> Nest:
    nest = Nest(pick({each: each for each in KINDS}, kind, "kind of container"), parts, name, base)
    if kind == "exception":
        exception_class(name, base)
    elif kind in ("named_tuple", "record"):
        class_of(kind, name, tuple(expect(key, str, "a field") for key in parts))
    return nest
