"""Attribute loads and stores in staged code. They follow Python's lookup rules, one guarded step at a time."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ops.standins import Opaque, StandIn
from dy2static.staging import containers, effects
from dy2static.staging.choices import Choice, Forwarding, readable
from dy2static.staging.containers import Layout
from dy2static.staging.exporting import replay
from dy2static.staging.generators import StagedGenerator
from dy2static.staging.heap import check_not_frozen
from dy2static.staging.lists import GrowingList, OnlyAppended
from dy2static.staging.outside import Compiled
from dy2static.staging.places import Place, class_place, field_place, global_place, guard_absence
from dy2static.staging.session import current
from dy2static.staging.sources import MISSING, Source
from dy2static.staging.special_methods import is_users_class, unwrapped
from dy2static.staging.tables import Table
from dy2static.staging.text import Text
from dy2static.transformers import UNBOUND

# Their attributes are taken never to change, which saves a guard for every `np.exp`.
_TRUSTED_PACKAGES = ("numpy", "scipy", "math", "cmath", "builtins", "itertools", "functools", "operator", "dy2static")


class Attributes:
    """What `_jst.attrs(owner)` gives."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        return get_attribute(object.__getattribute__(self, "owner"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(object.__getattribute__(self, "owner"), name, value)

    def __delattr__(self, name: str) -> None:
        owner = object.__getattribute__(self, "owner")
        if id(owner) in current().ledger.twins or not containers.is_record(owner):
            current().refuse(f"Deleting the attribute `{name}` of this object cannot be compiled.", "assign None.")
        check_not_frozen(owner)
        delattr(owner, name)


def adopt(value: Any) -> Any:
    """What unstaged code has computed, as staged code must hold it."""
    if type(value) is np.ndarray:
        return current().call(np.array)(value)
    return tuple(map(adopt, value)) if type(value) is tuple and np.ndarray in map(type, value) else value


def get_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, StandIn):
        return _of_stand_in(owner, name)
    if isinstance(owner, types.ModuleType):
        return _of_module(owner, name)
    if isinstance(owner, StagedGenerator):
        return getattr(owner.advance(), name)
    if isinstance(owner, super):
        return _of_super(owner, name)
    if isinstance(owner, type):
        return _of_class(owner, name)
    if isinstance(owner, types.FunctionType) and (source := current().ledger.source_of(owner)):
        value = current().load(source.attribute(name))
        return getattr(owner, name) if value is MISSING else value
    if not containers.is_record(owner) and not is_users_class(type(owner)):
        return adopt(getattr(owner, name))
    try:
        custom = _find(type(owner).__mro__, "__getattribute__")[1]
        is_custom = isinstance(custom, types.FunctionType)
        return current().call(custom)(owner, name) if is_custom else get_plainly(owner, name)
    except AttributeError:
        cls, fallback = _find(type(owner).__mro__, "__getattr__")
        if cls is None:
            raise
    return _bind(cls, "__getattr__", fallback, owner, type(owner))(name)


def _of_stand_in(owner: StandIn, name: str) -> Any:
    if name == "__class__" and not isinstance(owner, Forwarding):
        return owner.python_type
    if isinstance(owner, OnlyAppended) and name == "append":
        return owner.append
    if isinstance(owner, Forwarding):
        resolved = readable(owner)
        if isinstance(resolved, Choice) and all(_has_method(option, name) for option in resolved.all_options()):
            return lambda *args, **kwargs: resolved.apply(
                lambda option: current().call(get_attribute(option, name))(*args, **kwargs)
            )
        return owner.apply(lambda option: get_attribute(option, name))
    if isinstance(owner, (GrowingList, Table)):
        return owner.attribute(name)
    if isinstance(owner, Text) and (method := owner.method(name)):
        return method
    if owner.python_type is range and name in ("start", "step"):
        return getattr(owner, name)
    if isinstance(owner, Opaque) and (method := effects.method_of(owner, name)):
        return method
    source = current().ledger.source_of(owner)
    if isinstance(owner, Opaque) and source and not hasattr(owner.python_type, name):  # one of the instance's own
        value = current().load(source.attribute(name))
        return getattr(source.value, name) if value is MISSING else value
    if isinstance(owner, Text) or not isinstance(owner, (ops.Symbol, Opaque)):
        owner.refuse_use(f"its attribute `{name}`")
    return ops.get_attribute(owner, name)


def _has_method(option: Any, name: str) -> bool:
    """Whether to put off the split until the call, since bound methods cannot be joined."""
    cls = option.python_type if isinstance(option, StandIn) else type(option)
    return option is None or callable(getattr(cls, name, None))


def _of_module(module: types.ModuleType, name: str) -> Any:
    if module.__name__.partition(".")[0] in _TRUSTED_PACKAGES:
        return getattr(module, name)
    value = global_place(vars(module), name, f"{module.__name__}.{name}").get()
    if value is UNBOUND:
        value = current().load(Source.constant(module, module.__name__).attribute(name))
    return getattr(module, name) if value is MISSING else readable(value)


def _find(classes: Sequence[type], name: str) -> tuple[type | None, Any]:
    """The first class that has the attribute, and its value there."""
    overlay = current().ledger.overlay
    for cls in classes:
        if (id(cls), name) in overlay or name in vars(cls):
            return cls, unwrapped(vars(cls).get(name))
    return None, None


def _bind(cls: type, name: str, attribute: Any, instance: Any, owner: type) -> Any:
    """What an attribute that was found on `cls` gives for an instance, or with None for the class `owner`."""
    session = current()
    guard_absence(owner.__mro__, name, cls)
    if (id(cls), name) in session.ledger.overlay or not hasattr(type(attribute), "__get__"):
        return readable(class_place(cls, name).get()) if is_users_class(cls) else attribute
    session.guard_class_attribute(cls, name, attribute)
    if isinstance(attribute, Compiled):
        attribute = attribute.dygraph_function
    if isinstance(attribute, (staticmethod, classmethod)) and isinstance(attribute.__func__, Compiled):
        attribute = type(attribute)(attribute.__func__.dygraph_function)
    if instance is not None and isinstance(attribute, property) and attribute.fget:
        return session.call(attribute.fget)(instance)
    if instance is not None and isinstance(attribute, functools.cached_property):
        value = session.call(attribute.func)(instance)
        _store_field(instance, name, value)
        return value
    if is_users_class(type(attribute)):
        descriptor = session.load(class_place(cls, name).source)
        return session.call(get_attribute(descriptor, "__get__"))(instance, owner)
    if instance is not None and isinstance(attribute, functools.partialmethod):
        return functools.partial(attribute.func, instance, *attribute.args, **attribute.keywords)
    return type(attribute).__get__(attribute, instance, owner)


def get_plainly(owner: Any, name: str) -> Any:
    """`object.__getattribute__(owner, name)`."""
    session = current()
    if name == "__dict__" and containers.is_record(owner):
        return fields_of(owner)
    if isinstance(owner, enum.Enum) and name in ("value", "name"):
        return session.load(Source.constant(owner, str(owner.name)).attribute(name))
    cls, attribute = _find(type(owner).__mro__, name)
    is_slot = isinstance(attribute, types.MemberDescriptorType) and cls is not None and containers.is_python_class(cls)
    if is_slot or not hasattr(type(attribute), "__set__"):
        value = _own_field(owner, name, is_slot=is_slot)
        if value is not UNBOUND:
            return readable(value)
    if cls is None or is_slot:
        guard_absence(type(owner).__mro__, name, cls)
        raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")
    return _bind(cls, name, attribute, owner, type(owner))


def _place_of(owner: Any, name: str, *, is_slot: bool) -> Place | None:
    if isinstance(owner, enum.Enum):
        return field_place(Source.constant(owner, str(owner.name)), name, is_slot=is_slot)
    ledger = current().ledger
    source = ledger.source_of(owner)
    return field_place(source, name, is_slot=is_slot) if source and ledger.is_outside(owner) else None


def _own_field(owner: Any, name: str, *, is_slot: bool) -> Any:
    if not is_slot and not type(owner).__dictoffset__:
        return UNBOUND
    if pooled := current().ledger.pooled.get(id(owner)):
        return pooled.read(name) if name in pooled.reference.limit else UNBOUND
    place = _place_of(owner, name, is_slot=is_slot)
    return place.get() if place else containers.fields(owner).get(name, UNBOUND)


def fields_of(owner: Any) -> dict[str, Any]:
    """A frozen copy of all of a record's attributes."""
    session = current()
    names = list(containers.fields(owner))
    source = session.ledger.source_of(owner)
    if source and session.ledger.is_outside(owner):
        if type(owner).__dictoffset__:
            session.guards.require_keys("{}.__dict__", source, vars(owner))
        names += [name for holder, name in session.ledger.overlay if holder == id(owner) and name not in names]
    found = {name: get_plainly(owner, name) for name in names}
    session.ledger.freeze(found)
    return found


def detached(value: Any) -> Any:
    """For a record that is outside or in a pool, a copy that unstaged code can read."""
    if pooled := current().ledger.pooled.get(id(value)):
        found = {name: pooled.read(name) for name in pooled.reference.limit}
    elif current().ledger.is_outside(value) and containers.is_record(value):
        found = fields_of(value)
    else:
        return value
    copy = Layout(type(value), tuple(found)).make(list(found.values()))
    current().ledger.freeze(copy)
    return copy


def _of_class(cls: type, name: str) -> Any:
    found, attribute = _find(cls.__mro__, name)
    metaclass, inherited = _find(type(cls).__mro__, name)
    if metaclass and is_users_class(metaclass) and (found is None or hasattr(type(inherited), "__set__")):
        guard_absence(cls.__mro__, name, found)
        return _bind(metaclass, name, inherited, cls, type(cls))
    if found is None or not is_users_class(found) or issubclass(cls, enum.Enum) or hasattr(type(cls), name):
        guard_absence(cls.__mro__, name, found)
        return unwrapped(getattr(cls, name))
    return _bind(found, name, attribute, None, cls)


def _of_super(proxy: Any, name: str) -> Any:
    classes = proxy.__self_class__.__mro__
    cls, attribute = _find(classes[classes.index(proxy.__thisclass__) + 1 :], name)
    if cls is None or not is_users_class(cls):
        return getattr(proxy, name)
    instance = None if isinstance(proxy.__self__, type) else proxy.__self__
    return _bind(cls, name, attribute, instance, cls if instance is not None else proxy.__self_class__)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Forwarding):
        owner.apply(lambda option: set_attribute(option, name, value))
    elif isinstance(owner, StandIn):
        ops.set_attribute(owner, name, value)
    elif isinstance(owner, types.ModuleType):
        global_place(vars(owner), name, f"{owner.__name__}.{name}").store(value)
    elif isinstance(owner, type) and is_users_class(owner):
        class_place(owner, name).store(value)
    elif isinstance(_find(type(owner).__mro__, "__setattr__")[1], types.FunctionType):
        current().call(get_attribute(owner, "__setattr__"))(name, value)
    else:
        set_plainly(owner, name, value)


def set_plainly(owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__(owner, name, value)`."""
    session = current()
    cls, attribute = _find(type(owner).__mro__, name)
    if cls is not None and isinstance(attribute, property) and attribute.fset:
        session.guard_class_attribute(cls, name, attribute)
        session.call(attribute.fset)(owner, value)
    elif cls is not None and is_users_class(type(attribute)) and hasattr(type(attribute), "__set__"):
        session.call(get_attribute(session.load(class_place(cls, name).source), "__set__"))(owner, value)
    elif isinstance(attribute, property) or not (type(owner).__dictoffset__ or hasattr(type(attribute), "__set__")):
        object.__setattr__(owner, name, value)  # raises Python's error
    else:
        _store_field(owner, name, value)


def _store_field(owner: Any, name: str, value: Any) -> None:
    session = current()
    if not containers.is_record(owner) and (session.is_nested or id(owner) in session.ledger.twins):
        session.refuse(
            f"Setting the attribute `{name}` of a {type(owner).__name__} cannot be compiled here.",
            "keep the value in a variable, a dict or an instance of a plain class.",
        )
    is_slot = isinstance(_find(type(owner).__mro__, name)[1], types.MemberDescriptorType)
    if place := _place_of(owner, name, is_slot=is_slot):
        return place.store(value)
    if pooled := session.ledger.pooled.get(id(owner)):
        pooled.write(name, value)
        return None
    check_not_frozen(owner)
    object.__setattr__(owner, name, value)
    session.ledger.accept(owner)
    return replay(owner, object.__setattr__, name, value)
