"""Takes apart and rebuilds the Python objects that can hold staged values."""

from __future__ import annotations

import collections
import contextlib
import datetime
import decimal
import enum
import fractions
import operator
import pathlib
import re
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.common.own_code import is_own_module
from dy2static.common.threads import lazy
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import StandIn
from dy2static.transformers import UNBOUND

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

NUMBERS = (bool, int, float, complex)
# Objects that never change and hold nothing that could.
_VALUES = (
    *NUMBERS,
    *(str, bytes, range, types.NoneType, types.EllipsisType, types.NotImplementedType, enum.Enum),
    *(np.generic, np.dtype, np.finfo, np.iinfo, fractions.Fraction, decimal.Decimal, pathlib.PurePath, re.Pattern),
    *(datetime.date, datetime.time, datetime.timedelta, types.UnionType, types.GenericAlias),
)
DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_STANDARD_PACKAGES = sys.stdlib_module_names | {"numpy"}
_LIBRARY_PACKAGES = _STANDARD_PACKAGES | {"scipy"}
_DEFINITIONS = (
    type,
    types.ModuleType,
    np.ufunc,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    type(np.sum),  # NumPy's wrapper for the functions that other libraries may override
)


def is_value(obj: object) -> bool:
    return type(obj) in NUMBERS or is_value_class(type(obj))


def is_value_class(cls: type) -> bool:
    """A user's subclass of `float`, say, may have attributes that change."""
    if not issubclass(cls, _VALUES):
        return _is_struct_sequence(cls)
    return cls.__module__.partition(".")[0] in _STANDARD_PACKAGES or issubclass(cls, enum.Enum)


def _is_struct_sequence(cls: type) -> bool:
    """Like `sys.version_info` or a `struct_time`, which cannot be made again from their items."""
    return issubclass(cls, tuple) and "n_sequence_fields" in vars(cls)


def is_definition(obj: object) -> bool:
    """A class, a module or a function written in C: the same thing on every call."""
    if isinstance(obj, types.BuiltinFunctionType):
        return obj.__self__ is None or isinstance(obj.__self__, _DEFINITIONS)
    return isinstance(obj, _DEFINITIONS)


def is_own(obj: Any) -> bool:
    """Whether the compiler itself defines this function or class."""
    return is_own_module(str(getattr(obj, "__module__", "")))


def module_of(obj: Any) -> str:
    """Where a function or class was written. A function's `__module__` may be that of one that it wraps."""
    written_in = obj.__globals__.get("__name__") if isinstance(obj, types.FunctionType) else None
    return str(written_in or getattr(obj, "__module__", ""))


def package_of(obj: Any) -> str:
    return module_of(obj).partition(".")[0].lstrip("_")


def is_library_module(name: str) -> bool:
    return name.partition(".")[0] in _LIBRARY_PACKAGES


def is_inlined(definition: Any) -> bool:
    """Whether it is a library's function or class, and is staged like the user's where that works."""
    module = module_of(definition)
    return module.startswith("scipy.") and not module.startswith("scipy.sparse._")


def is_inlined_file(path: str) -> bool:
    return "scipy" in sys.modules and path.startswith(tuple(sys.modules["scipy"].__path__))


def is_numeric_module(module: types.ModuleType) -> bool:
    return module.__name__.partition(".")[0] in ("numpy", "scipy", "math", "cmath")


def can_change(cls: type) -> bool:
    """Whether a program may give the class other attributes."""
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not is_own(cls)


def is_python_class(cls: type) -> bool:
    """Whether a `class` statement made it, rather than an extension module."""
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not isinstance(
        vars(cls).get("__new__"), types.BuiltinFunctionType
    )


def builtin_base(cls: type) -> type:
    return next(base for base in cls.__mro__ if not is_python_class(base))


def is_record(obj: object) -> bool:
    """Whether all of an object's state is in its attributes."""
    cls = type(obj)
    if cls is object or is_value(obj) or isinstance(obj, StandIn) or (is_own(cls) and not isinstance(obj, Box)):
        return False
    return builtin_base(cls) in (object, types.SimpleNamespace, threading.local) or isinstance(obj, BaseException)


def inherits_from_object(obj: object, method: str) -> bool:
    """Whether it is a record that leaves `__eq__` or `__hash__` to its identity."""
    return is_record(obj) and getattr(type(obj), method) is getattr(object, method)


def slots(cls: type) -> Iterator[str]:
    for base in [each for each in cls.__mro__ if "__slots__" in vars(each) and is_python_class(each)]:
        yield from (name for name, member in vars(base).items() if isinstance(member, types.MemberDescriptorType))


def has_namespace(cls: type) -> bool:
    """Whether its instances have a `__dict__`."""
    return bool(cls.__dictoffset__) or issubclass(cls, threading.local)


def namespace(obj: Any) -> dict[str, Any]:
    """`vars(obj)`, read without running any of its class's code."""
    base = threading.local if issubclass(type(obj), threading.local) else object
    found: dict[str, Any] = base.__getattribute__(obj, "__dict__")
    return found


def fields(obj: object) -> dict[str, Any]:
    """An object's own attributes, read without running any of its class's code."""
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError):
        found.update(namespace(obj))
    for name in slots(type(obj)):
        with contextlib.suppress(AttributeError):
            found[name] = object.__getattribute__(obj, name)
    return found


def parts(obj: Any) -> dict[Any, Any] | None:
    """What a container or record holds, by index, key or name. None for anything else."""
    if type(obj) in (list, tuple):  # a snapshot reads thousands
        return dict(enumerate(obj))
    if isinstance(obj, (tuple, list, collections.deque)) and not _is_struct_sequence(type(obj)):
        return dict(enumerate(builtin_base(type(obj)).__iter__(obj)))  # type: ignore[attr-defined]
    if isinstance(obj, dict):
        return dict(builtin_base(type(obj)).items(obj))  # type: ignore[attr-defined]
    if isinstance(obj, (set, frozenset)):
        return dict.fromkeys(obj)
    if isinstance(obj, slice):
        return dict(enumerate((obj.start, obj.stop, obj.step)))
    if not is_record(obj):
        return None
    return fields(obj) | {"args": obj.args} if isinstance(obj, BaseException) else fields(obj)


def is_mutable(obj: object) -> bool:
    """For an object that has `parts`, whether they can change."""
    return not isinstance(obj, (tuple, frozenset, slice))


def same_parts(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    return list(a) == list(b) and all(map(operator.is_, a.values(), b.values()))


def refill(obj: Any, contents: dict[Any, Any]) -> None:
    """Give a mutable container or record exactly these parts."""
    base: Any = builtin_base(type(obj))
    if isinstance(obj, (list, collections.deque)):
        base.clear(obj)
        base.extend(obj, contents.values())
    elif isinstance(obj, dict):
        base.clear(obj)
        for key, part in contents.items():
            base.__setitem__(obj, key, part)
    elif isinstance(obj, set):
        base.clear(obj)
        base.update(obj, contents)
    else:
        stored = set(slots(type(obj))) | ({"args"} if isinstance(obj, BaseException) else set())
        for name in stored.intersection(fields(obj)):
            object.__delattr__(obj, name)
        own = namespace(obj) if has_namespace(type(obj)) else {}
        own.clear()
        for name, part in contents.items():
            if part is UNBOUND:
                continue
            if name in stored:
                object.__setattr__(obj, name, part)
            else:
                own[name] = part


@dataclass(frozen=True)
class Layout:
    """All that is needed, besides its parts, to make a container or record again."""

    cls: Any
    keys: tuple[Any, ...]
    setting: Any = None  # a defaultdict's factory, or a deque's limit

    @staticmethod
    def of(obj: Any, contents: dict[Any, Any]) -> Layout:
        if isinstance(obj, collections.defaultdict):
            return Layout(type(obj), tuple(contents), obj.default_factory)
        return Layout(type(obj), tuple(contents), obj.maxlen if isinstance(obj, collections.deque) else None)

    @lazy
    def _base(self) -> Any:
        return builtin_base(self.cls)

    def make(self, values: Sequence[Any]) -> Any:
        base = self._base
        if base is slice:
            return slice(*values)
        if issubclass(base, (tuple, frozenset)):
            return base.__new__(self.cls, values if issubclass(base, tuple) else self.keys)
        contents = dict(zip(self.keys, values))
        if self.cls in (list, dict):
            return list(values) if self.cls is list else contents
        made = base.__new__(self.cls)
        if base is collections.defaultdict:
            base.__init__(made, self.setting)
        elif base is collections.deque:
            base.__init__(made, (), self.setting)
        elif issubclass(base, BaseException):
            made = base.__new__(self.cls, *contents["args"])
            base.__init__(made, *contents["args"])
        refill(made, contents)
        return made


def map_parts(change: Callable[[Any], Any], obj: Any) -> Any:
    """A container or record of the same class with each part changed. It is `obj` itself if none is."""
    contents = parts(obj) or {}
    changed = {key: change(part) for key, part in contents.items()}
    return obj if same_parts(contents, changed) else Layout.of(obj, contents).make(list(changed.values()))


def reachable(obj: Any, skipped: Iterable[int] = ()) -> Iterator[Any]:
    """The object and all that its containers and records hold, each once. It does not enter the ids in `skipped`."""
    pending, seen = [obj], set(skipped)
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            pending.extend((parts(current) or {}).values())


def count_parts(obj: Any, limit: int) -> int:
    """How many values a container holds, at any depth. It stops counting soon after `limit`."""
    count, pending, seen = 0, [obj], set()
    while pending and count <= limit:
        if id(part := pending.pop()) not in seen:
            seen.add(id(part))
            if type(part) in (list, tuple, dict, set) and len(part) > limit:
                return len(part)
            inner = (parts(part) or {}).values()
            count += len(inner)
            pending += inner
    return count


def is_plain_key(key: object) -> bool:
    return all(is_value(part) or isinstance(part, tuple) for part in reachable(key))


def key_text(key: object) -> str:
    """For messages. Runs no `__repr__` of the user's."""
    return repr(key) if is_plain_key(key) else f"<{type(key).__name__}>"


def holds_stand_in(obj: Any) -> bool:
    return any(isinstance(part, StandIn) for part in reachable(obj))
