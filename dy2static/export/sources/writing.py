"""Describes a function, and all that it reads, as the `source` of a document."""

from __future__ import annotations

import ast
import collections
import dataclasses
import functools
import graphlib
import inspect
import os
import types
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from dy2static.common import own_code
from dy2static.common.errors import ConversionError, Position
from dy2static.export.format import literals
from dy2static.export.format.literals import ArrayTable, Unsavable
from dy2static.export.sources import classes, names
from dy2static.export.sources.reading import OPAQUE
from dy2static.export.sources.rewriting import Rewritten, rewrite
from dy2static.staging.attempt import objects
from dy2static.staging.state.loading import Compiled
from dy2static.static_function.function import BoundStaticFunction

_CACHED = type(functools.cache(len))
_MAPPINGS = (dict, collections.defaultdict, collections.OrderedDict, collections.Counter)
_WITH_ATTRIBUTES = (np.ndarray, np.random.Generator, str, bytes, types.GeneratorType)
_COMMON_FIELDS = ("data", "base")  # more likely those of an argument's class than of an array
_FIX = "use numbers, strings, arrays, containers and plain classes, or do this outside the function that is saved."


class Writer:
    """Objects are listed as they are met, and filled afterwards, so cycles and long chains need no recursion."""

    def __init__(self, arrays: ArrayTable) -> None:
        self._arrays, self._objects = arrays, list[dict[str, Any]]()
        self._places: dict[int, tuple[int, object]] = {}  # each keeps its object, and so its id
        self._modules: dict[int, tuple[int, set[str], list[object]]] = {}
        self._pending: collections.deque[tuple[list[object], Iterable[object], Position | None]] = collections.deque()
        self._position: Position | None = None
        self._functions: list[Rewritten] = []
        self._fields: set[object] = set(_COMMON_FIELDS)
        self._views: dict[int, dict[int, Any]] = collections.defaultdict(dict)

    def source(self, root: object) -> dict[str, Any]:
        try:
            reference = self._refer(root)
            while self._pending:
                items, values, self._position = self._pending.popleft()
                items += map(self._refer, values)
        except Unsavable as error:
            raise ConversionError(f"This needs {error}, which cannot be saved.", error.fix, self._position) from None
        except RecursionError:
            raise ConversionError("This needs tuples nested too deeply to save.", _FIX, self._position) from None
        self._refuse_library_attributes()
        listed = [{key: part for key, part in entry.items() if part} for entry in self._objects]
        return {"root": reference, "modules": [items for *_, items in self._modules.values()], "objects": listed}

    @property
    def is_recursive(self) -> bool:
        calls: dict[object, set[object]] = collections.defaultdict(set)
        for node in (node for each in self._functions for node in ast.walk(each.tree)):
            if isinstance(node, ast.FunctionDef):
                callees = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
                calls[node.name] |= {getattr(each, "id", getattr(each, "attr", "")) for each in callees} - {"__init__"}
        try:
            graphlib.TopologicalSorter[object](calls).prepare()
        except graphlib.CycleError:
            return True
        return False

    def _refuse_library_attributes(self) -> None:
        """Their guards would raise, so it is better said now."""
        known = self._fields.union(*(each.stored for each in self._functions))
        for name, position in (pair for each in self._functions for pair in each.guarded.items()):
            if name not in known and any(hasattr(cls, name) for cls in _WITH_ATTRIBUTES):
                fix = "use an f-string." if name.startswith("format") else "do this outside the function that is saved."
                raise ConversionError(f"The attribute `{name}` cannot be saved.", fix, position)

    def _refer(self, value: object) -> object:
        if id(value) not in self._places:
            if type(value) not in (tuple, list, dict) and literals.is_literal(value):
                self._refuse_shared_memory(value)
                return literals.encode(value, self._arrays)
            if isinstance(value, Compiled) and not isinstance(value, BoundStaticFunction):
                return self._refer(value.dygraph_function)
            kind, args, items = self._describe(value)
            entry: dict[str, Any] = {"kind": kind, "args": list(map(self._refer, args)), "items": []}
            self._pending.append((entry["items"], items, self._position))
            self._places[id(value)] = len(self._objects), value
            self._objects.append(entry)
        return {"object": self._places[id(value)][0]}

    def _refuse_shared_memory(self, value: object) -> None:
        if isinstance(value, np.ndarray):
            views = self._views[id(value if value.base is None else value.base)]
            if id(value) not in views and any(np.shares_memory(value, other) for other in views.values()):
                raise Unsavable("two arrays that share memory", "take the view inside the function.")
            views[id(value)] = value

    def _describe(self, value: Any) -> tuple[str, Iterable[object], Iterable[object]]:
        """Its kind, what it is made from, and what it is filled with."""
        cls = type(value)
        if cls in (set, frozenset, *_MAPPINGS) and not all(map(_hashes_plainly, value)):
            raise Unsavable("a set or dict whose keys define `__hash__`", "fill it inside the function.")
        if cls in (tuple, frozenset):
            return cls.__name__, value, ()
        if cls in (list, set, collections.deque):
            return cls.__name__, [value.maxlen] if cls is collections.deque else (), value
        if cls in _MAPPINGS:
            return cls.__name__, [value.default_factory] if cls is collections.defaultdict else (), _flat(value)
        if cls in (bytes, bytearray):
            return cls.__name__, [value.hex()], ()
        if cls is types.CellType:
            return "cell", (), [] if value == types.CellType() else [value.cell_contents]
        if name := names.library_name(value):
            return "library", [name], ()
        if name := next((key for key, each in OPAQUE.items() if value is each or value is classes.opaque(each)), None):
            return "opaque", [name], ()
        if cls in (types.MethodType, BoundStaticFunction):
            return "method", [value.__func__, value.__self__], ()
        if cls in (staticmethod, classmethod):
            return cls.__name__, [value.__func__], ()
        if cls is property:
            return "property", [value.fget, value.fset, value.fdel], ()
        if cls is functools.partial:
            return "partial", [value.func, value.args, tuple(value.keywords.items())], ()
        if cls is _CACHED:
            return "cached", [value.__wrapped__, *map(value.cache_parameters().get, ("maxsize", "typed"))], ()
        if cls is types.FunctionType and _is_written(value):
            return "function", self._function(value), [value.__defaults__, value.__kwdefaults__]
        if cls in (type, classes.SavedClass, type(classes.MARKERS[0])) and classes.is_plain(value):
            return self._class(value)
        if cls is object or (classes.is_plain(cls) and objects.builtin_base(cls) in (object, tuple)):
            held = objects.fields(value) if cls is not object else {}
            self._fields.update(held)
            return "instance", [cls, *(tuple.__iter__(value) if isinstance(value, tuple) else ())], _flat(held)
        _refuse(value)

    def _function(self, function: types.FunctionType) -> list[object]:
        self._functions.append(found := rewrite(function))
        if not all(map(names.is_reserved, vars(function))):
            raise Unsavable(f"the attributes of `{function.__name__}`", "keep them in a global dict.")
        place, known, items = self._modules.setdefault(id(function.__globals__), (len(self._modules), set(), []))
        for name, (value, position) in found.globals.items():
            if name not in known:
                known.add(name)
                self._pending.append((items, [name, value], position))
        outer = self._position
        for cell, self._position in found.cells.values():
            self._refer(cell)
        self._position = outer or found.position
        file = os.path.basename(function.__code__.co_filename).removeprefix("<saved ").partition(" ")[0]
        return [found.text, file, function.__qualname__, place, *(cell for cell, _ in found.cells.values())]

    def _class(self, cls: Any) -> tuple[str, list[object], list[object]]:
        members = {name: each for name, each in vars(cls).items() if _is_member(cls, name, each)}
        args: list[object] = [cls.__qualname__, tuple(each for each in cls.__bases__ if each not in classes.MARKERS)]
        if "_field_defaults" in vars(cls):
            args += [cls._fields, tuple(cls._field_defaults.values())]
            members = {name: each for name, each in members.items() if name not in _of_named_tuple(cls._fields)}
        options, fields = None, {}
        if "__dataclass_fields__" in vars(cls):
            if any("InitVar" in str(each.type) for each in cls.__dataclass_fields__.values()):
                raise Unsavable(f"the `InitVar` of `{cls.__name__}`", "write its `__init__` by hand.")
            options = {name: getattr(cls.__dataclass_params__, name) for name in classes.OPTIONS}
            fields = {each.name: _settings(each) for each in dataclasses.fields(cls)}
            if options["unsafe_hash"] or members.get("__hash__", ...) is None:
                members.pop("__hash__", None)
        self._fields.update(vars(cls), fields)
        return "class", args, [options, fields, *_flat(members)]


def _refuse(value: object) -> NoReturn:
    name = getattr(value, "__name__", None) if callable(value) or inspect.ismodule(value) else None
    raise Unsavable(f"`{name}`" if name else f"a `{type(value).__name__}` object", _FIX)


def _flat(mapping: dict[Any, Any]) -> list[object]:
    return [each for pair in mapping.items() for each in pair]


def _hashes_plainly(key: object) -> bool:
    if isinstance(type(key).__hash__, types.FunctionType):
        return False
    return not isinstance(key, (tuple, frozenset)) or all(map(_hashes_plainly, key))


def _is_written(function: types.FunctionType) -> bool:
    """By the user, rather than by a library or by `dataclass`."""
    is_made = inspect.unwrap(function).__code__.co_filename == "<string>" and function.__name__.startswith("__")
    module = str(function.__globals__.get("__name__"))
    return not (is_made or objects.is_library_module(module) or own_code.is_within(module, own_code.PACKAGE))


def _of_named_tuple(fields: tuple[str, ...]) -> set[str]:
    return {*fields, "_fields", "_field_defaults", "_make", "_replace", "_asdict", "_is_protocol"}


def _is_member(cls: type, name: str, member: object) -> bool:
    """Whether it is the user's, and not something that Python makes for a class."""
    function = getattr(member, "__func__", member)
    is_function = isinstance(function, types.FunctionType)
    if name.startswith("__") and is_function and not _is_written(function):  # type: ignore[arg-type]
        return False
    if not names.is_reserved(name):
        return name != "_abc_impl" and not isinstance(member, types.MemberDescriptorType)
    is_hook = (is_function or isinstance(member, property)) and not name.startswith("__annotate")
    if (is_hook and not (name == "__new__" and "_field_defaults" in vars(cls))) or name.startswith("__array"):
        raise Unsavable(f"`{cls.__name__}.{name}`", "use ordinary methods and operators.")
    return False


def _settings(field: dataclasses.Field[object]) -> dict[str, object]:
    given = {name: getattr(field, name) for name in (*classes.SETTINGS, "default", "default_factory")}
    return {name: value for name, value in given.items() if value is not dataclasses.MISSING}
