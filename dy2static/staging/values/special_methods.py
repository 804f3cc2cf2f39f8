"""Finds the special methods, such as `__add__`, that staging must call itself because Python would run them unseen."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from dy2static import ops
from dy2static.common.trees import map_leaves
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import FIELD, MISSING, Source
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import Choice
from dy2static.staging.values.generators import StagedGenerator
from dy2static.transformers import UNBOUND

_HEAP_TYPE = 1 << 9
_IN_C = (types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType)


def is_users_class(cls: type) -> bool:
    package = cls.__module__.partition(".")[0]
    is_library = package in sys.stdlib_module_names or package in ("numpy", "scipy") or objects.is_own(cls)
    return objects.is_python_class(cls) and (not is_library or objects.is_inlined(cls))


def _is_staged_class(cls: type) -> bool:
    """The user's, or one such as `UserDict` or `Sequence`, whose methods read attributes and call the user's."""
    is_record = objects.is_python_class(cls) and objects.builtin_base(cls) is object
    return (is_record and cls.__module__.partition(".")[0] in ("collections", "argparse")) or is_users_class(cls)


def is_custom(obj: Any) -> bool:
    """Whether its class may have special methods that are to be staged."""
    cls = type(obj)
    if cls is ops.Symbol or not cls.__flags__ & _HEAP_TYPE:
        return False
    known = current().objects.custom_classes
    if id(cls) not in known:
        known[id(cls)] = cls, not issubclass(cls, StandIn) and any(map(_is_staged_class, cls.__mro__))
    return known[id(cls)][1]


def may_be_custom(value: Any) -> bool:
    return any(map(is_custom, value.all_options())) if isinstance(value, Choice) else is_custom(value)


def class_of(value: Any) -> type:
    if isinstance(value, StagedGenerator):
        return types.GeneratorType
    return value.python_type if isinstance(value, StandIn) else type(value)


def find(cls: type, name: str) -> tuple[type | None, Any]:
    """The class from which `cls` has this attribute, and the attribute. Guards keep that true, and so its absence."""
    return find_among(cls.__mro__, name)


def find_among(classes: Sequence[type], name: str) -> tuple[type | None, Any]:
    """The first of the classes that has the attribute, and the attribute as it is there. Guards keep that true."""
    session = current()
    guards, overlay = session.guards, session.objects.overlay
    if classes:
        guard_bases(classes[0])
    for cls in classes:
        attribute = vars(cls).get(name, MISSING)
        if (id(cls), name) in overlay:
            attribute = MISSING if overlay[id(cls), name] is UNBOUND else overlay[id(cls), name]
        elif not objects.can_change(cls):
            pass
        elif attribute is MISSING or hasattr(type(attribute), "__get__") or hasattr(type(attribute), "__set__"):
            guards.require_entry(cls, name, attribute, f"{cls.__name__}.{name}")
        else:  # plain data, whose value is guarded if it is read
            guards.require_type(Source.constant(cls, cls.__name__).then(f"{cls.__name__}.{name}", FIELD, name, MISSING))
        if attribute is not MISSING:
            return cls, attribute
    return None, None


def defines(cls: type, name: str) -> bool:
    return find(cls, name)[0] is not None


def guard_bases(cls: type) -> None:
    """Python lets no class change its bases from `object` alone."""
    session = current()
    if id(cls) not in session.objects.classes and cls.__bases__ != (object,) and is_users_class(cls):
        session.objects.classes[id(cls)] = cls
        session.guards.require("{}.__mro__ is {}", Source.constant(cls, f"{cls.__name__}.__bases__"), cls.__mro__)


def is_staged(obj: Any, name: str) -> bool:
    holder, method = find(type(obj), name) if is_custom(obj) else (None, None)
    return holder is not None and method is not None and not isinstance(method, _IN_C) and _is_staged_class(holder)


def special_method(obj: Any, name: str) -> Callable[..., Any] | None:
    """What to call for this method of `obj`. None if there is none, or if Python may run it as it is."""
    return current().call(current().bound_special(obj, name)) if is_staged(obj, name) else None


def overrides(obj: Any, *names: str) -> bool:
    """Whether one of these methods of `obj` is written by hand, unlike those of a dataclass or a named tuple."""
    return any(is_staged(obj, name) and not _is_generated(*find(type(obj), name)) for name in names)


def _is_generated(holder: Any, method: Any) -> bool:
    if not isinstance(method, types.FunctionType) or not is_users_class(holder):
        return False
    package = objects.package_of(method)
    return method.__code__.co_filename == "<string>" or package in ("collections", "dataclasses", "enum", "reprlib")


def any_overrides(value: Any, *names: str) -> bool:
    """The same for `value` and all that it holds."""
    of_each_class = {id(type(part)): part for part in objects.reachable(value) if is_custom(part)}
    return any(overrides(part, *names) for part in of_each_class.values())


def checked(result: Any, cls: type, complaint: str) -> Any:
    """The result of a special method that must give an instance of `cls`. `complaint` has a `{}` for another class."""
    if isinstance(result, Choice):
        return result.apply(lambda option: checked(option, cls, complaint))
    if not issubclass(class_of(result), cls):
        raise TypeError(complaint.format(class_name(result)))
    return result


def class_name(value: Any) -> str:
    """As Python's own messages give it."""
    cls = class_of(value)
    is_bare = objects.is_python_class(cls) or cls.__module__ == "builtins"
    return cls.__name__ if is_bare else f"{cls.__module__}.{cls.__name__}"


def as_index(value: Any) -> ops.Integer:
    """`operator.index`."""
    method = special_method(value, "__index__")
    return ops.as_index(checked(method(), int, "__index__ returned non-int (type {})") if method else value)


def as_indices(key: Any) -> Any:
    """The subscript of a sequence or an array, with a number for each object that has an `__index__` of the user's."""

    def as_number(part: Any) -> Any:
        return as_index(part) if is_staged(part, "__index__") and not isinstance(part, int) else part

    return map_leaves(as_number, key, (tuple, slice))


def item_getter(container: Any) -> Callable[..., Any] | None:
    """What to call for `container[key]`, if that is the user's code."""
    if isinstance(container, type) and not find(type(container), "__getitem__")[0]:
        holder, _ = find(container, "__class_getitem__")
        is_users = holder and is_users_class(holder)
        return current().call(current().call(getattr)(container, "__class_getitem__")) if is_users else None
    return special_method(container, "__getitem__")
