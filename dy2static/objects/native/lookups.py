"""Works out where the instances of a class keep an attribute, for a site to remember."""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Callable

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Primitive
from dy2static.objects.ir.meanings import in_class
from dy2static.objects.native import abi
from dy2static.objects.native.layout import Attribute
from dy2static.objects.native.lowerings import Found
from dy2static.runtime.native.emitter import WORD, Field

_MISSING = object()
_TUPLE_FIELD = type(vars(collections.namedtuple("Probe", "field"))["field"])


def version_of(cls: type) -> int:
    """Zero if CPython will not give the class one. A lookup makes it do so."""
    with contextlib.suppress(AttributeError):
        type.__getattribute__(cls, "no such attribute")
    return abi.read(id(cls), abi.Class.VERSION)


def has_slot_of(cls: type, base: type, slot: Field) -> bool:
    return abi.read(id(cls), slot) == abi.read(id(base), slot)


def _has_values(cls: type) -> bool:
    if abi.HAS_INLINE_VALUES:
        return bool(cls.__flags__ & abi.Class.INLINE_VALUES) and cls.__basicsize__ == object.__basicsize__
    return bool(cls.__flags__ & abi.Class.MANAGED_DICT)


def look_up(primitive: Primitive, cls: type, name: str, undecorated: Callable[[object], object]) -> Found:
    is_store, found = primitive is primitives.set_attribute, in_class(cls, name, _MISSING)
    if cls is types.ModuleType:
        return Found(Attribute.OF_MODULE if found is _MISSING and not is_store else Attribute.GENERIC)
    if cls is type:
        return Found(Attribute.OF_TYPE if found is _MISSING and not is_store else Attribute.GENERIC)
    if not has_slot_of(cls, object, abi.Class.SET_ATTRIBUTE if is_store else abi.Class.GET_ATTRIBUTE):
        return Found(Attribute.GENERIC)
    if any(in_class(type(found), method) for method in ("__set__", "__delete__")):
        return _by_descriptor(cls, found, is_store)
    keys, names = abi.shared_keys(cls) if _has_values(cls) else (0, [])
    # A value's own class could gain a `__set__`, which changes no version here.
    is_inert = found is _MISSING or not type(found).__flags__ & abi.Class.HEAP_TYPE
    if name in names and is_inert:
        return Found(Attribute.FIELD, names.index(name))
    if found is _MISSING and keys:
        return Found(Attribute.IN_DICT)
    if is_store or found is _MISSING or name in names or (cls.__dictoffset__ and not keys):
        return Found(Attribute.GENERIC)
    method = undecorated(found) or found
    if type(method).__flags__ & abi.Class.METHOD_DESCRIPTOR:
        return Found(Attribute.METHOD, len(names), keys, method)
    is_plain = is_inert and not in_class(type(found), "__get__")
    return Found(Attribute.OF_CLASS, len(names), keys, found) if is_plain else Found(Attribute.GENERIC)


def _by_descriptor(cls: type, descriptor: object, is_store: bool) -> Found:
    if isinstance(descriptor, types.MemberDescriptorType) and issubclass(cls, descriptor.__objclass__):
        offset = abi.slot_offset(descriptor)
        return Found(Attribute.SLOT, offset) if offset else Found(Attribute.GENERIC)
    if is_store:
        return Found(Attribute.GENERIC)
    if type(descriptor) is _TUPLE_FIELD and issubclass(cls, tuple):
        return Found(Attribute.OF_TUPLE, abi.read(id(descriptor), Field(2 * WORD)))
    if type(descriptor) is property and type(descriptor.fget) is types.FunctionType:
        return Found(Attribute.PROPERTY, value=descriptor.fget)
    return Found(Attribute.GENERIC)
