"""The constructors that `dataclass` and `namedtuple` write. They have no source, so they are spelled out here."""

from __future__ import annotations

import dataclasses
import types
from typing import Any

from dy2static.common.signatures import true_signature
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.python import attributes
from dy2static.staging.values.making import new_list


def is_generated(function: types.FunctionType) -> bool:
    is_special = function.__name__.startswith("__") and function.__qualname__ != function.__name__
    return function.__code__.co_filename == "<string>" and is_special


def _arguments(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those that the call gives, by name."""
    try:
        return true_signature(function).bind(*args, **kwargs).arguments
    except TypeError:
        function(*args, **kwargs)  # raises Python's own
        raise


def _default(function: types.FunctionType, name: str) -> Any:
    session, code = current(), function.__code__
    source = Source.constant(function, function.__qualname__)
    if name in (function.__kwdefaults__ or ()):
        return session.load(source.attribute("__kwdefaults__").item(name))
    defaults = source.attribute("__defaults__")
    default = defaults.item(code.co_varnames.index(name) - code.co_argcount)
    if type(default.value) not in (*objects.NUMBERS, str, types.NoneType):
        return session.load(default)
    session.guards.require_identity(defaults)  # one guard then serves them all
    return default.value


def new_tuple(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    given, code = _arguments(function, args, kwargs), function.__code__
    unset = [name for name in code.co_varnames[: code.co_argcount] if name not in given]
    return function(*args, **kwargs, **{name: _default(function, name) for name in unset})


def initialise(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> None:
    session, given = current(), _arguments(function, args, kwargs)
    code = function.__code__
    made = given.pop(code.co_varnames[0])
    cls = next((base for base in type(made).__mro__ if vars(base).get("__init__") is function), type(made))
    if "__dataclass_fields__" not in vars(cls):
        session.refuse(f"`{function.__qualname__}` has no source.", "write this `__init__` out in the class.")
    store = attributes.set_plainly if vars(cls)["__dataclass_params__"].frozen else attributes.set_attribute

    def argument(name: str) -> Any:
        return given[name] if name in given else _default(function, name)

    fields = {field.name: field for field in dataclasses.fields(cls)}
    for name, field in fields.items():
        label = f"{cls.__name__}.{name}"
        if field.default_factory is list and name not in given:
            store(made, name, new_list([], session.list_site(name)))
        elif field.default_factory is not dataclasses.MISSING and name not in given:
            store(made, name, session.call(session.load(Source.constant(field.default_factory, label)))())
        elif field.init:
            store(made, name, argument(name))
        elif field.default is not dataclasses.MISSING and name in objects.slots(cls):
            store(made, name, session.load(Source.constant(field, label).attribute("default")))
    if "__post_init__" in code.co_names:
        parameters = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        passed_on = [name for name in vars(cls)["__dataclass_fields__"] if name in parameters and name not in fields]
        session.call(attributes.get_attribute(made, "__post_init__"))(*map(argument, passed_on))
