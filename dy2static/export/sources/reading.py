"""Makes the functions and objects that the `source` of a document describes. See docs/saving.md."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dy2static.export.format import literals
from dy2static.export.format.literals import expect, fields, pick
from dy2static.export.sources import classes, names, syntax

OPAQUE: dict[str, type] = {"numpy.ndarray": np.ndarray, "NoneType": types.NoneType}
_MAKERS: dict[str, Callable[..., object]] = {
    **{cls.__name__: cls for cls in (*classes.CONTAINERS, frozenset, collections.Counter)},
    **{cls.__name__: cls for cls in (staticmethod, classmethod, property)},
    "bytes": bytes.fromhex,
    "bytearray": bytearray.fromhex,
    "cell": types.CellType,
    "method": types.MethodType,
    "partial": lambda function, args, keywords: functools.partial(function, *args, **dict(keywords)),
    "cached": lambda function, size, is_typed: functools.lru_cache(size, is_typed)(function),
    "library": lambda name: names.library_object(expect(name, str, "a name")),
    "opaque": lambda name: classes.opaque(pick(OPAQUE, name, "class")),
}


def read(node: object, arrays: Mapping[Any, Any]) -> Callable[..., Any]:
    """Classes get their methods last, so no key is hashed by the file's code while its object is half made."""
    root, modules, listed = fields(node, "the source", "root modules objects")
    reader = _Reader(arrays, len(expect(modules, list, "the modules")))
    entries = [fields(each, "an object", "kind", args=[], items=[]) for each in expect(listed, list, "the objects")]
    try:
        for kind, args, _ in entries:
            reader.make(kind, args)
        for place, (kind, _, items) in sorted(enumerate(entries), key=lambda entry: entry[1][0] == "class"):
            reader.fill(kind, reader.objects[place], reader.values(items))
        for namespace, items in zip(reader.modules.values(), modules):
            namespace.update(_named(reader.values(items)))
    except (AttributeError, LookupError, SyntaxError) as fault:
        raise ValueError(f"an object is not valid: {fault}") from None
    function: Callable[..., Any] = reader.value(root)
    if not callable(function):
        raise ValueError("what it saves is not a function")
    return function


def _pairs(items: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(items[::2], items[1::2], strict=True))


def _named(items: list[Any]) -> dict[str, Any]:
    return {_name(key): value for key, value in _pairs(items)}


def _name(name: object) -> str:
    text = expect(name, str, "a name")
    if not text.isidentifier() or names.is_reserved(text) or not names.is_normal(text):
        raise ValueError(f"{name!r} is not allowed as a name")
    return text


class _Reader:
    def __init__(self, arrays: Mapping[Any, Any], modules: int) -> None:
        self._arrays, self._guards = arrays, classes.Guards()
        self.objects: dict[int, Any] = {}
        # No value can refer to one of these, or code could replace a guard.
        self.modules = {place: dict(self._guards.globals) for place in range(modules)}

    def value(self, node: object) -> Any:
        if type(node) is dict and "object" in node:
            return pick(self.objects, fields(node, "a reference", "object")[0], "earlier object")
        return literals.decode(node, self._arrays)

    def values(self, nodes: object) -> list[Any]:
        return list(map(self.value, expect(nodes, list, "the parts of an object")))

    def make(self, kind: object, args: object) -> None:
        own: dict[str, Callable[..., object]] = {
            "function": self._function,
            "class": self._class,
            "instance": _instance,
        }
        maker, given = pick(_MAKERS | own, kind, "kind of object"), self.values(args)
        if kind in ("tuple", "frozenset"):
            given = [given]
        elif kind == "deque":
            given = [(), *given]
        self.objects[len(self.objects)] = maker(*given)

    def _function(self, text: str, file: str, name: str, module: int, *cells: types.CellType) -> types.FunctionType:
        code, variables = syntax.checked_code(expect(text, str, "a function's source"), expect(file, str, "a file"))
        by_name = dict(zip(variables, cells, strict=True))
        closure = tuple(by_name.get(each, types.CellType()) for each in code.co_freevars)
        function = types.FunctionType(code, pick(self.modules, module, "module"), None, None, closure)
        function.__qualname__ = name
        return function

    def _class(self, name: str, bases: tuple[type, ...], tuple_fields: Any = None, defaults: Any = ()) -> type:
        if not all(isinstance(base, classes.SavedClass) or base in classes.BASES for base in bases):
            raise ValueError(f"the class {name!r} has a base that is not allowed")
        short = _name(expect(name, str, "a name").rpartition(".")[2])
        if tuple_fields is not None:
            bases = (collections.namedtuple(short, tuple_fields, defaults=defaults, module=classes.MODULE),)
        self._guards.classes.append(classes.SavedClass(short, bases, {"__module__": classes.MODULE}))
        self._guards.classes[-1].__qualname__ = name
        return self._guards.classes[-1]

    def fill(self, kind: str, made: Any, items: list[Any]) -> None:
        if not items:
            return
        match kind:
            case "list" | "deque":
                made.extend(items)
            case "set":
                made.update(items)
            case "dict" | "defaultdict" | "OrderedDict" | "Counter":
                for key, value in _pairs(items):
                    made[key] = value
            case "cell":
                (made.cell_contents,) = items
            case "function":
                made.__defaults__, made.__kwdefaults__ = items
            case "instance":
                for name, value in _named(items).items():
                    setattr(made, name, value)
            case "class":
                _fill_class(made, *items)
            case _:
                raise ValueError(f"a {kind} has no items")


def _instance(cls: Any, *contents: object) -> object:
    is_allowed = cls is object or isinstance(cls, classes.SavedClass)
    if not is_allowed:
        raise ValueError("an instance is not of a saved class")
    return tuple.__new__(cls, contents) if tuple in cls.__mro__ else object.__new__(cls)


def _fill_class(cls: type, options: Any, listed: Any, *members: object) -> None:
    """Other classes may have their methods by now, so nothing but exact dicts and strings is looked into."""
    for name, member in _named(list(members)).items():
        if name == "__match_args__":
            member = tuple(map(_name, expect(member, tuple, name)))
        setattr(cls, name, member)
    if options is not None:
        described = {_name(name): _flags(each) for name, each in expect(listed, dict, "the fields").items()}
        classes.make_dataclass(cls, _flags(options), described)


def _flags(settings: object) -> dict[str, Any]:
    for name, value in (found := expect(settings, dict, "the settings")).items():
        if name not in ("default", "default_factory") and value is not None:
            pick(dict.fromkeys(classes.OPTIONS + classes.SETTINGS), name, "setting")
            expect(value, bool, name)
    return found
