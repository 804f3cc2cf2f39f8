"""The classes of a loaded file, and the guards that keep its code to objects of plain classes."""

from __future__ import annotations

import abc
import builtins
import collections
import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Callable

from dy2static.common import own_code
from dy2static.common.errors import ConversionError
from dy2static.export.format import allowlist
from dy2static.export.sources import names, syntax
from dy2static.staging.attempt import objects

MODULE = "<saved>"
CONTAINERS = (list, tuple, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)
BASES = (object, *CONTAINERS, *allowlist.EXCEPTIONS.values())
MARKERS: tuple[object, ...] = (abc.ABC, typing.Generic)  # bases that add no behaviour
OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")  # of a dataclass
SETTINGS = ("init", "repr", "hash", "compare", "kw_only")  # of its fields
# As source, so that it joins its callers' object code.
_GUARD = "def guard(x):\n    return x if type(x) in plain else check(x)"


class SavedClass(type):
    """A caller has no way to import these classes, so its own class of the same name counts as the same."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, other: type) -> bool:
        if type.__subclasscheck__(cls, other):
            return True
        return any(_is_users(base) and base.__name__ == cls.__name__ for base in other.__mro__)


class Opaque(type):
    """Stands for a class that saved code may test for, but not call."""

    __real__: type

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other.__real__ if isinstance(other, Opaque) else other, cls.__real__)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__real__)

    def __call__(cls, *args: object, **kwargs: object) -> typing.NoReturn:
        raise ConversionError(f"A loaded function cannot call the class `{cls.__name__}`.")


@functools.cache
def opaque(real: type) -> type:
    return Opaque(real.__name__, (), {"__real__": real, "__module__": real.__module__})


def _is_users(cls: type) -> bool:
    is_library = objects.is_library_module(cls.__module__) or objects.package_of(cls) == own_code.PACKAGE
    return objects.is_python_class(cls) and not is_library


def is_plain(cls: type) -> bool:
    """Whether the user wrote the class and its bases, down to those of Python's that hide nothing."""
    return _is_users(cls) and all(_is_users(base) or base in (*BASES, *MARKERS) for base in cls.__mro__)


class Guards:
    """What the code of one file has in place of Python's builtins."""

    def __init__(self) -> None:
        self.classes: list[type] = []
        self._plain: set[type] = {types.NoneType, bool, int, float, *CONTAINERS}  # they raise Python's own errors
        self._stand_ins: dict[type, type] = {}
        scope = {"__name__": MODULE, "plain": self._plain, "check": self._check_fields}
        provided = names.BUILTINS | {
            "type": self._class_of,
            "__import__": builtins.__import__,  # C code looks for it here. Saved code cannot name it
            syntax.SPECIAL_GUARD: self._check,
        }
        guard = types.FunctionType(syntax.own_code(_GUARD), scope)  # a global, which is found faster than a builtin
        self.globals: dict[str, object] = {"__name__": MODULE, "__builtins__": provided, syntax.FIELD_GUARD: guard}

    def _check_fields(self, value: object) -> object:
        if type(value) is not types.SimpleNamespace:  # whose `__init__` would set any attribute
            self._check(value)
        if not isinstance(value, (type, super)):
            self._plain.add(type(value))
        return value

    def _check(self, value: object) -> object:
        cls = type(value)
        if isinstance(value, super):
            cls = value.__self_class__  # type: ignore[attr-defined]
        elif cls in (type, abc.ABCMeta, SavedClass):
            cls = typing.cast(type, value)
        if cls in (object, *CONTAINERS) or (cls is value and cls in BASES) or is_plain(cls):
            return value
        fix = "pass numbers, strings, arrays, containers, and objects of plain classes."
        raise ConversionError(f"A loaded function cannot use this attribute of a `{cls.__name__}`.", fix)

    def _class_of(self, value: object) -> type:
        cls: type = type(value)
        if cls not in self._stand_ins:
            if is_plain(cls):
                same = (each for each in self.classes if each.__name__ == cls.__name__ and cls not in self.classes)
                self._stand_ins[cls] = next(same, cls)
            else:
                self._stand_ins[cls] = cls if names.is_known(cls) else opaque(cls)
        return self._stand_ins[cls]


def make_dataclass(cls: type, options: dict[str, bool], fields: dict[str, dict[str, typing.Any]]) -> None:
    own = set(vars(cls))
    cls.__annotations__, cls.__doc__ = dict.fromkeys(fields, object), cls.__name__
    for name, settings in fields.items():
        setattr(cls, name, dataclasses.field(**settings))
    dataclasses.dataclass(**options)(cls)
    compared = [name for name, settings in fields.items() if settings["compare"]]
    for name in names.COMPARISONS:
        if f"__{name}__" in vars(cls).keys() - own:
            setattr(cls, f"__{name}__", _comparing(getattr(operator, name), compared))


def _comparing(compare: Callable[[object, object], object], fields: list[str]) -> Callable[[object, object], object]:
    """As a dataclass's own method, but also with the caller's class of the same name."""

    def method(self: object, other: object) -> object:
        if type(other).__name__ != type(self).__name__ or not isinstance(other, type(self)):
            return NotImplemented
        return compare(*(tuple(getattr(each, name) for name in fields) for each in (self, other)))

    return method
