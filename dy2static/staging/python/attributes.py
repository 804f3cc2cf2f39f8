"""Attribute loads and stores in staged code. They follow Python's lookup rules, one guarded step at a time.

Before:  self.scale * x     After:  guards: type(self) is Model, "scale" not in vars(Model), self.scale == 2.0
                                    ops:    multiply(2.0, x)
"""

from __future__ import annotations

import enum
import functools
import random
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dy2static import ops
from dy2static.common import own_code
from dy2static.ops import lookup
from dy2static.ops.core.layout import order_letter, require_c_order
from dy2static.ops.core.standins import HostObject, Opaque, StandIn
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import MISSING, Source
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.session import current
from dy2static.staging.control.paths import has_effects, rehearse
from dy2static.staging.opaque import stand_ins
from dy2static.staging.opaque.stand_ins import OpaqueObject
from dy2static.staging.state import draws, memory_maps
from dy2static.staging.state.array_flags import Flags
from dy2static.staging.state.fields import is_unset, own_field, place_of, source_of, when_settled
from dy2static.staging.state.library_objects import LibraryObject
from dy2static.staging.state.loading import Compiled
from dy2static.staging.state.snapshots import check_not_frozen
from dy2static.staging.state.structured import Structured
from dy2static.staging.state.variables import Place, class_place, global_place
from dy2static.staging.values.array_likes import ArrayLike
from dy2static.staging.values.choices import Choice, Forwarding, is_number, readable
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.materializing import Method, replay
from dy2static.staging.values.special_methods import class_name, class_of, defines, find, find_among, is_users_class
from dy2static.staging.values.text import Text
from dy2static.transformers import UNBOUND

# The descriptors for data that C keeps in the object itself.
_STORED = (types.MemberDescriptorType, types.GetSetDescriptorType)
_WRITING_OUT = ("dump", "dumps", "tobytes", "tofile")  # methods of arrays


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
        delete_attribute(object.__getattribute__(self, "owner"), name)


def adopt(value: Any) -> Any:
    """What unstaged code has computed, as staged code must hold it."""
    if type(value) is np.ndarray:
        return current().call(np.array)(value)
    return tuple(map(adopt, value)) if type(value) is tuple and np.ndarray in map(type, value) else value


def fields_of(owner: Any) -> dict[str, Any]:
    """A frozen copy of all of a record's attributes."""
    session = current()
    slots, names = set(objects.slots(type(owner))), list(objects.fields(owner))
    if session.objects.is_outside(owner):
        if (place := place_of(owner, "")) and place.namespace:
            if (mirror := place.mirror()) is None:
                session.guards.require_keys("{}", place.namespace, place.namespace.value)
            names = list(place.namespace.value if mirror is None else mirror)
        names += [*slots, *(name for holder, name in session.objects.overlay if holder == id(owner))]
    values = {name: own_field(owner, name, is_slot=name in slots) for name in dict.fromkeys(names)}
    found = {name: readable(value) for name, value in values.items() if not is_unset(value)}
    session.objects.freeze(found)
    return found


def _namespace_of(owner: Any) -> Any:
    """`vars(owner)`."""
    session = current()
    if (place := place_of(owner, "")) and place.namespace:
        return session.load(place.namespace)
    is_copy = any(id(owner) in each for each in (session.objects.pooled, session.objects.twins, session.objects.frozen))
    may_lack_some = any(isinstance(part, Choice) for part in objects.fields(owner).values())
    return fields_of(owner) if is_copy or may_lack_some else objects.namespace(owner)


def detached(value: Any) -> Any:
    """For a record that is outside or in a pool, a copy that unstaged code can read."""
    if pooled := current().objects.pooled.get(id(value)):
        found = {name: pooled.read(name) for name in pooled.reference.limit}
    elif current().objects.is_outside(value) and objects.is_record(value):
        found = fields_of(value)
    else:
        return value
    copy = Layout(type(value), tuple(found)).make(list(found.values()))
    current().objects.freeze(copy)
    return copy


# Loads


def get_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, StandIn):
        return _of_stand_in(owner, name)
    if isinstance(owner, StagedGenerator):
        return getattr(owner.advance(), name)
    if isinstance(owner, super):
        return _of_super(owner, name)
    if isinstance(owner, types.MethodType) and not hasattr(types.MethodType, name):
        return get_attribute(owner.__func__, name)
    if _is_read_directly(owner, name):
        find(type(owner), name)
        return adopt(getattr(owner, name))
    return when_settled(owner, name, lambda: _look_up(owner, name))


def _is_read_directly(owner: Any, name: str) -> bool:
    """Whether only the object's class could change the answer, and no code of the user's gives it."""
    if isinstance(owner, type):
        return not objects.can_change(owner)
    if isinstance(owner, types.ModuleType):
        return own_code.is_own_module(owner.__name__)
    if isinstance(owner, functools.partial) and name in ("func", "args", "keywords"):
        return True
    return not (objects.is_record(owner) or is_users_class(type(owner)) or source_of(owner))


def _look_up(owner: Any, name: str) -> Any:
    session = current()
    try:
        custom = _overriding(owner, "__getattribute__")
        if custom:
            _check_unnoticed(custom)
        return session.call(custom)(name) if custom else get_plainly(owner, name)
    except AttributeError:
        fallback = special(owner, "__getattr__")
        if fallback is MISSING:
            raise
    return session.call(fallback)(name)


def _check_unnoticed(getattribute: Any) -> None:
    """Staging's own `isinstance` asks a real object for its `__class__`, which must then leave no trace."""
    session = current()
    if not session.objects.is_rehearsing:
        rehearsal = rehearse(lambda: session.call(getattribute)("__class__"), getattribute)
        if has_effects(rehearsal):
            session.refuse(
                "The `__getattribute__` of this object has effects, which the compiler's own lookups would set off.",
                "let it skip them for names that start with two underscores, which Python itself also asks for.",
            )


def special(owner: Any, name: str) -> Any:
    """The special method that Python would call, bound to `owner`. `MISSING` if its class has none."""
    cls, attribute = find(type(owner), name)
    return MISSING if cls is None else _bind(cls, name, attribute, owner, type(owner))


def _overriding(owner: Any, name: str) -> Any:
    """The same, or None if the usual one would run."""
    cls, attribute = find(type(owner), name)
    if cls is None or (isinstance(attribute, types.WrapperDescriptorType) and attribute.__name__ == name):
        return None
    return _bind(cls, name, attribute, owner, type(owner))


def get_plainly(owner: Any, name: str) -> Any:
    """`object.__getattribute__(owner, name)`, or that of `type` or of modules."""
    cls, attribute = find(type(owner), name)
    if name == "__dict__" and isinstance(owner, threading.local):  # which has no descriptor for it
        return _namespace_of(owner)
    if not (cls and is_data_descriptor(attribute) and defines(type(attribute), "__get__")):
        own: Callable[[Any, str], Any] = _of_module if isinstance(owner, types.ModuleType) else own_field
        if not is_unset(value := _of_class(owner, name) if isinstance(owner, type) else own(owner, name)):
            return readable(value)
    if cls is None:
        _no_attribute(owner, name)
    return _bind(cls, name, attribute, owner, type(owner))


def is_data_descriptor(attribute: Any) -> bool:
    return defines(type(attribute), "__set__") or defines(type(attribute), "__delete__")


def _no_attribute(owner: Any, name: str) -> NoReturn:
    if isinstance(owner, (type, types.ModuleType)):
        what = f"{'type object' if isinstance(owner, type) else 'module'} '{owner.__name__}'"
    else:
        what = f"'{class_name(owner)}' object"
    raise AttributeError(f"{what} has no attribute '{name}'", name=name)


def _of_class(cls: Any, name: str) -> Any:
    """What the class or one of its bases has under this name, or `UNBOUND`."""
    if issubclass(cls, enum.Enum) and name in cls.__members__:
        return cls.__members__[name]
    found, attribute = find(cls, name)
    return _bind(found, name, attribute, None, cls) if found else UNBOUND


def _of_module(module: Any, name: str) -> Any:
    session, place = current(), global_place(vars(module), name, f"{module.__name__}.{name}")
    if not objects.is_library_module(module.__name__):
        value = place.get()
        fallback = global_place(vars(module), "__getattr__", module.__name__).get() if value is UNBOUND else UNBOUND
        return value if fallback is UNBOUND else session.call(fallback)(name)
    value = getattr(module, name, MISSING)  # which imports a submodule on first use
    if name not in vars(module) and value is not MISSING and place.get() is UNBOUND:
        return session.load(Source.constant(module, module.__name__).attribute(name))
    if objects.is_value(value) and place.key not in session.objects.overlay and objects.is_numeric_module(module):
        session.guards.require_identity(place.source)  # quicker than comparing `np.pi` by its value
        return value
    return place.get()


def _of_super(proxy: Any, name: str) -> Any:
    heir, owner = proxy.__self_class__, proxy.__self__
    cls, attribute = find_among(heir.__mro__[heir.__mro__.index(proxy.__thisclass__) + 1 :], name)
    if cls is None or name == "__class__":
        return getattr(proxy, name)
    return _bind(cls, name, attribute, None if owner is heir else owner, heir)


def _bind(cls: type, name: str, attribute: Any, instance: Any, owner: type) -> Any:
    """What an attribute that was found on `cls` gives for an instance, or with None for the class `owner`."""
    session, kind = current(), type(attribute)
    if kind is types.FunctionType:
        return attribute if instance is None else types.MethodType(attribute, instance)
    definer, getter = find(kind, "__get__")
    if definer is None:
        return readable(class_place(cls, name).get()) if objects.can_change(cls) else adopt(attribute)
    if isinstance(attribute, Compiled):
        return _bind(cls, name, attribute.dygraph_function, instance, owner)

    def part(field: str) -> Any:
        held = getattr(attribute, field)
        if held is None or isinstance(held, (types.FunctionType, types.BuiltinFunctionType)):
            return held
        return session.load(Source.constant(attribute, f"{cls.__name__}.{name}").attribute(field))

    if definer is staticmethod:
        return part("__func__")
    if definer is classmethod and isinstance(attribute.__func__, property) and sys.version_info < (3, 13):
        return session.call(attribute.__func__.fget)(owner)
    if definer is classmethod:
        function = part("__func__")
        return types.MethodType(function, owner) if callable(function) else functools.partial(call, function, owner)
    if definer is functools.partialmethod:
        inner = attribute.func if isinstance(attribute.func, (staticmethod, classmethod)) else part("func")
        return _bind_partially(inner, part("args"), part("keywords"), instance, owner)
    if instance is not None:
        if isinstance(instance, enum.Enum) and cls is enum.Enum and name in ("value", "name"):
            return own_field(instance, f"_{name}_")
        if definer in (property, types.DynamicClassAttribute, enum.property) and attribute.fget:
            return session.call(part("fget"))(instance)
        if definer is functools.cached_property and objects.has_namespace(type(instance)):
            value = session.call(part("func"))(instance)
            _store_field(instance, attribute.attrname, value)
            return value
        if kind in _STORED and name != "__class__":
            return _get_stored(instance, name, attribute)
    if is_users_class(definer):
        return session.call(getter)(class_place(cls, name).get(), instance, owner)
    bound = getter(attribute, instance, owner)
    if kind in (functools.partial, functools._lru_cache_wrapper):  # what they hold comes from outside
        loaded = class_place(cls, name).get()
        return loaded if bound is attribute else functools.partial(call, loaded, instance)
    return bound


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current().call(function)(*args, **kwargs)


def _bind_partially(function: Any, args: Any, keywords: Any, instance: Any, owner: type) -> Any:
    """What a `functools.partialmethod` gives."""
    if isinstance(function, (staticmethod, classmethod)):
        return functools.partial(call, _bind(owner, "", function, instance, owner), *args, **keywords)
    if instance is not None:
        return functools.partial(call, function, instance, *args, **keywords)
    return lambda self, /, *more, **named: call(function, self, *args, *more, **(keywords | named))


def _get_stored(owner: Any, name: str, descriptor: Any) -> Any:
    if name == "__dict__" and not isinstance(owner, type):
        return _namespace_of(owner)
    if not source_of(owner) and id(owner) not in current().objects.pooled:
        value = descriptor.__get__(owner)
    else:
        value = own_field(owner, name, is_slot=True)
    return _no_attribute(owner, name) if is_unset(value) else readable(value)


def _of_stand_in(owner: StandIn, name: str) -> Any:
    if isinstance(owner, Choice):
        return _of_choice(owner, name)
    if type(owner) is OpaqueObject or (isinstance(owner, ArrayLike) and name != "__class__"):
        return owner.attribute(name)
    if is_array(owner) and name in _WRITING_OUT:
        return functools.partial(_write_out, owner, name)
    if is_array(owner) and name in ("flags", *memory_maps.OWN_NAMES):
        return Flags(owner) if name == "flags" else memory_maps.attribute(owner, name)
    if name == "__class__" and not isinstance(owner, Forwarding):
        return owner.python_type
    if isinstance(owner, Opaque) and not isinstance(owner, Text):
        return _of_opaque(owner, name)
    return ops.get_attribute(owner, name) if isinstance(owner, ops.Symbol) else owner.attribute(name)


def _write_out(array: ops.Symbol, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "tobytes" and order_letter(args[0] if args else kwargs.get("order"), "C") in "AK":
        require_c_order(array, "What `tobytes` gives in this order")
    return stand_ins.call(f"ndarray.{name}", Method(name), (array, *args), kwargs)


def _of_choice(owner: Choice, name: str) -> Any:
    resolved = readable(owner)
    if isinstance(resolved, Choice) and _is_method(resolved, name):
        return lambda *args, **kwargs: resolved.apply(lambda each: call(get_attribute(each, name), *args, **kwargs))
    return owner.apply(lambda option: get_attribute(option, name))


def _of_opaque(owner: Opaque, name: str) -> Any:
    cls, attribute = find(owner.python_type, name)
    source = source_of(owner)
    if source and not (cls and is_data_descriptor(attribute)):
        if not is_unset(value := own_field(owner, name)):
            return readable(value)
        is_computed = defines(owner.python_type, "__getattr__") or not objects.has_namespace(owner.python_type)
        if cls is None and is_computed:
            current().objects.asked.append(source)
            value = current().load(source.attribute(name))
        if cls is None:
            return _no_attribute(owner, name) if value is MISSING or not is_computed else value
    if source and cls in (property, staticmethod, classmethod) and type(attribute) in _STORED:
        return _get_stored(owner, name, attribute)
    if isinstance(owner, LibraryObject):
        return owner.attribute(name)
    if issubclass(owner.python_type, random.Random) and (method := draws.method_of(owner, name)):
        return method
    is_generator = owner.python_type.__module__.startswith("numpy.random.")
    if is_generator and (method := lookup.bound(f"numpy.random.{owner.python_type.__name__}.{name}", owner)):
        return method
    if (cls or not source) and (stand_ins.is_opaque(owner) or is_generator):
        return stand_ins.of(owner).attribute(name)
    if cls is None and objects.has_namespace(owner.python_type) and not isinstance(owner, HostObject):
        owner.refuse_use(f"its attribute `{name}`")
    return ops.get_attribute(owner, name)


def _is_method(choice: Choice, name: str) -> bool:
    """Whether to put off the split until the call, since bound methods cannot be joined."""
    found = [(option, find(class_of(option), name)[1]) for option in choice.all_options()]
    needed = [method for option, method in found if method is not None or not (option is None or is_number(option))]
    return bool(needed) and all(map(callable, needed))


def has_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, StandIn):
        if defines(owner.python_type, name):
            return True
        if isinstance(owner, Structured):
            return owner.is_field_attribute(name)
        if name in memory_maps.OWN_NAMES:
            memory_maps.check_class_is_known(owner)
        if not (isinstance(owner, Opaque) and objects.has_namespace(owner.python_type)):
            return False
    return get_or(owner, name, lambda value: True, False)


def get_or(owner: Any, name: str, change: Callable[[Any], Any], default: Any) -> Any:
    """`change(owner.name)`, or the default if there is no such attribute."""

    def get() -> Any:
        try:
            return change(get_attribute(owner, name))
        except AttributeError:
            return default

    return when_settled(owner, name, get)


# Stores. Deleting an attribute stores `UNBOUND`.


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if type(owner) is OpaqueObject:
        _set_opaquely(owner, name, value)
    elif isinstance(owner, Forwarding):
        owner.apply(lambda option: set_attribute(option, name, value))
    elif isinstance(owner, StandIn):
        _set_on_stand_in(owner, name, value)
    elif custom := _overriding(owner, "__delattr__" if value is UNBOUND else "__setattr__"):
        if isinstance(owner, enum.EnumType):
            _refuse_store(owner, name)
        current().call(custom)(name, *_given(value))
    else:
        set_plainly(owner, name, value)


def delete_attribute(owner: Any, name: str) -> None:
    set_attribute(owner, name, UNBOUND)


def _given(value: Any) -> tuple[Any, ...]:
    return () if value is UNBOUND else (value,)


def _set_on_stand_in(owner: StandIn, name: str, value: Any) -> None:
    if isinstance(owner, Structured) and value is not UNBOUND:
        return owner.set_attribute(name, value)
    if isinstance(owner, ArrayLike):
        owner.refuse_use(f"assigning its attribute `{name}`")
    if not isinstance(owner, Opaque) and value is not UNBOUND:
        return ops.set_attribute(owner, name, value)
    is_plain = isinstance(find(owner.python_type, "__setattr__")[1], types.WrapperDescriptorType)
    place = is_plain and not is_data_descriptor(find(owner.python_type, name)[1]) and place_of(owner, name)
    if not place and stand_ins.is_opaque(owner):
        return _set_opaquely(stand_ins.of(owner), name, value)
    return _store_in(place, owner, value) if place else _refuse_store(owner, name)


def _set_opaquely(owner: OpaqueObject, name: str, value: Any) -> None:
    owner.do(f"{owner.name}.{name} = ...", delattr if value is UNBOUND else setattr, name, *_given(value))


def set_plainly(owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__(owner, name, value)`, or that of `type`."""
    session = current()
    cls, attribute = find(type(owner), name)
    if cls is None or not is_data_descriptor(attribute):
        return _store_field(owner, name, value)
    method = "__delete__" if value is UNBOUND else "__set__"
    definer, setter = find(type(attribute), method)
    if definer is None:
        raise AttributeError(method)
    if definer is property and (function := attribute.fdel if value is UNBOUND else attribute.fset):
        session.call(function)(owner, *_given(value))
    elif is_users_class(definer):
        session.call(setter)(class_place(cls, name).get(), owner, *_given(value))
    elif definer not in _STORED and not getattr(attribute, "fdel" if value is UNBOUND else "fset", None):
        setter(attribute, owner, *_given(value))  # raises Python's error
    elif objects.is_record(owner) and (name in objects.slots(type(owner)) or name == "args"):
        _store_field(owner, name, value, is_slot=True)
    elif source_of(owner) or name == "__class__" or (session.is_nested and not isinstance(owner, BaseException)):
        _refuse_store(owner, name)
    else:
        _store_field(owner, name, value)
    return None


def _store_field(owner: Any, name: str, value: Any, *, is_slot: bool = False) -> None:
    session = current()
    is_fixed = isinstance(owner, type) and not objects.is_python_class(owner)
    if not is_fixed and (place := place_of(owner, name, is_slot=is_slot)):
        return _store_in(place, owner, value)
    if pooled := session.objects.pooled.get(id(owner)):
        if value is UNBOUND:
            _refuse_store(owner, name)
        pooled.write(name, value)
        return None
    has_room = is_slot or (objects.has_namespace(type(owner)) and not is_fixed)
    is_unseen = not objects.is_record(owner) and (session.is_nested or id(owner) in session.objects.twins)
    if isinstance(owner, types.FunctionType):  # a snapshot follows the attributes that it finds
        is_unseen = name not in vars(owner) and any(each.holds(owner) for each in session.objects.snapshots)
    if has_room and (is_unseen or (value is UNBOUND and isinstance(objects.fields(owner).get(name), Choice))):
        _refuse_store(owner, name)
    check_not_frozen(owner)
    base = objects.builtin_base(type(owner))
    change: Any = base.__delattr__ if value is UNBOUND else base.__setattr__
    change(owner, name, *_given(value))
    session.objects.accept(owner)
    return replay(owner, change, name, *_given(value))


def _store_in(place: Place, owner: Any, value: Any) -> None:
    def store() -> None:
        if value is UNBOUND and is_unset(place.get()):
            _no_attribute(owner, place.name)
        place.store(value)

    if value is UNBOUND:
        when_settled(owner, place.name, store)
    else:
        store()


def _refuse_store(owner: Any, name: str) -> NoReturn:
    current().refuse(
        f"Changing the attribute `{name}` of this {class_of(owner).__name__} cannot be compiled here.",
        "change it outside the compiled function, or keep the value in an instance of a plain class.",
        is_about_data=isinstance(owner, StandIn) and owner.is_pythons_data,
    )
