"""Where an object's own attributes are: in itself, in a pool, or outside."""

from __future__ import annotations

import enum
import types
from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.common import own_code
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.state.variables import Place, class_place, field_place, global_place
from dy2static.staging.values.choices import Choice
from dy2static.transformers import UNBOUND, code_role


def source_of(owner: Any) -> Source | None:
    """None for an object that staged code made or copied, whose attributes are read from itself."""
    object_table = current().objects
    if id(owner) in object_table.originals:
        return object_table.originals[id(owner)][1]
    if object_table.is_outside(owner) or isinstance(owner, Opaque):
        return object_table.source_of(owner)
    if isinstance(owner, enum.Enum):
        return Source.constant(owner, str(owner._name_))
    if isinstance(owner, types.FunctionType):
        is_outside = not code_role(owner.__code__) and not own_code.is_own_module(objects.module_of(owner))
        return Source.constant(owner, owner.__name__) if is_outside else None
    if isinstance(owner, (type, types.ModuleType)):
        return Source.constant(owner, owner.__name__)
    return None


def place_of(owner: Any, name: str, *, is_slot: bool = False) -> Place | None:
    if isinstance(owner, types.ModuleType) and not is_slot:
        return global_place(vars(owner), name, f"{owner.__name__}.{name}")
    if isinstance(owner, type) and not is_slot:
        return class_place(owner, name)
    source = source_of(owner)
    if source and (is_slot or objects.has_namespace(type(source.value))):
        return field_place(source, name, is_slot=is_slot)
    return None


def own_field(owner: Any, name: str, *, is_slot: bool = False) -> Any:
    """`UNBOUND` if it has none. If that depends on the path, a choice with that option."""
    if pooled := current().objects.pooled.get(id(owner)):
        return pooled.read(name) if name in pooled.reference.limit else UNBOUND
    if place := place_of(owner, name, is_slot=is_slot):
        return place.get()
    return UNBOUND if isinstance(owner, StandIn) else objects.fields(owner).get(name, UNBOUND)


def when_settled(owner: Any, name: str, use: Callable[[], Any]) -> Any:
    """`use()`, staged both ways if the attribute has been set on some paths only."""
    if type(is_missing := lacks_value(_stored_field(owner, name))) is bool:
        return use()
    return current().split(is_missing, use, lambda: when_settled(owner, name, use))


def lacks_value(value: Any) -> Any:
    """Whether a name is unset: a bool, or a symbolic one if it has been set on some paths only."""
    options = value.options() if isinstance(value, Choice) else {0: value}
    unset = [number for number, option in options.items() if option is UNBOUND]
    return ops.wrap(value.selects(unset[0])) if unset and len(options) > 1 else bool(unset)


def _stored_field(owner: Any, name: str) -> Any:
    """What staged code has put in the attribute, if anything."""
    object_table = current().objects
    if id(owner) in object_table.pooled or not objects.is_record(owner):
        return None
    if not object_table.is_outside(owner):
        return objects.fields(owner).get(name)
    return object_table.overlay.get((id(owner), name))


def is_unset(value: Any) -> bool:
    options = value.options().values() if isinstance(value, Choice) else [value]
    return all(option is UNBOUND for option in options)
