"""Where outside values come from, and the guards that keep a Program from going stale."""

from __future__ import annotations

import functools
import marshal
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir.sharding import sharding_of
from dy2static.staging.attempt import objects
from dy2static.transformers.operators import Sentinel

MISSING = Sentinel("<missing>")

# Templates that read a name, or give a default: from a dict, from an object's `__dict__`, and from a slot or cell.
ENTRY, FIELD, SLOT = "{}.get({}, {})", "{}.__dict__.get({}, {})", "optional({}, {}, {})"


def _optional_attribute(owner: object, name: str, default: object) -> Any:
    """An empty slot or cell gives the default, and no `__getattr__` of the user's runs."""
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):
        return default


def has_c_order(array: np.ndarray[Any, Any]) -> bool:
    """Whether NumPy lays out what it computes from this array in C order."""
    strides = [abs(stride) for stride, length in zip(getattr(array, "strides", ()), array.shape) if length > 1]
    return strides == sorted(strides, reverse=True)


def exact_keys(keys: Iterable[Any]) -> list[Any]:
    """Equal only for keys that behave alike: `==` would take `(1,)` for `(1.0,)`, and one object for its equal."""
    return [key if type(key) is str else _exact_key(key) for key in keys]


def _exact_key(key: Any) -> Any:
    if isinstance(key, (tuple, frozenset)):
        return type(key), exact_keys(key)
    if isinstance(key, (float, complex, np.inexact)):
        return type(key), repr(key)
    return type(key), key if objects.is_value(key) else id(key)


# What templates may call.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getattr": getattr,
    "type": type,
    "len": len,
    "repr": repr,
    "dict": dict,
    "dumps": marshal.dumps,
    "optional": _optional_attribute,
    "keys": exact_keys,
    "classes": lambda items: set(map(type, items)),
    "distinct": lambda *objects: len(set(map(id, objects))) == len(objects),
    "has_c_order": has_c_order,
    "sharding_of": sharding_of,
}


@dataclass(frozen=True, eq=False)
class Source:
    """A load that can be repeated on every call, and the value that it gives now.

    `template` is a Python expression with a `{}` for each of `arguments`, which are sources or constants.
    `key` is the same in every staging of the function, and `label` is how the user would write the load.
    """

    value: Any
    label: str
    key: Hashable
    template: str
    arguments: tuple[Any, ...] = ()
    is_argument: bool = False

    @staticmethod
    def parameter(name: str, value: Any) -> Source:
        return Source(value, name, name, name, is_argument=True)

    @staticmethod
    def constant(value: Any, label: str) -> Source:
        return Source(value, label, id(value), "{}", (value,))

    @property
    def is_constant(self) -> bool:
        return self.template == "{}"

    def then(self, label: str, template: str, *constants: Any) -> Source:
        """The source that applies `template` to this one."""
        value = evaluator(template)(self.value, *constants)
        return Source(value, label, (self.key, template, constants), template, (self, *constants))

    def through(self, label: str, function: Callable[..., Any], *others: Any) -> Source:
        """The source that is `function(self, *others)`. Those are sources or constants."""
        template, arguments = f"{{}}({'{}, ' * (1 + len(others))})", (function, self, *others)
        value = function(self.value, *(part.value if isinstance(part, Source) else part for part in others))
        keys = tuple(part.key if isinstance(part, Source) else part for part in others)
        return Source(value, label, (self.key, function, keys), template, arguments)

    def attribute(self, name: str) -> Source:
        return self.then(f"{self.label}.{name}", "getattr({}, {}, {})", name, MISSING)

    def item(self, key: Hashable) -> Source:
        arguments = (self, key)
        label = f"{self.label}[{objects.key_text(key)}]"
        own = (
            key if objects.is_plain_key(key) else repr(exact_keys([key]))
        )  # hashing an object could run the user's code
        return Source(self.value[key], label, (self.key, own), "{}[{}]", arguments, self.is_argument)


@functools.cache
def evaluator(template: str) -> Callable[..., Any]:
    names = [f"a{index}" for index in range(template.count("{}"))]
    evaluate: Callable[..., Any] = eval(f"lambda {', '.join(names)}: {template.format(*names)}", dict(_FUNCTIONS))
    return evaluate


@dataclass(frozen=True)
class GuardLine:
    """Assigns `expression` to `target` or, without one, requires it to be true."""

    target: str | None
    expression: str
    label: str


class Reliance(NamedTuple):
    """Staged code last relied on the value of `source`, or on the outcome of a `test`, at this time of the clock."""

    moment: float
    source: Source
    test: str = ""


@dataclass
class Guards:
    """The loads and tests that a call must pass to use a Program, as lines of Python.

    The user's values and names appear only in `constants`, never in the text. Every name in the text, builtins
    too, starts with `prefix`, which no parameter of the function does.
    """

    prefix: str
    steps: list[GuardLine] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    context: str | None = None  # the variable that holds a context manager for the run
    relied_on: dict[Hashable, Reliance] = field(default_factory=dict)
    clock: int = 0
    open_loads: int = 0  # what a load tests needs no repeating while its value is the same object
    _names: dict[Hashable, str] = field(default_factory=dict)
    _required: set[str] = field(default_factory=set)
    _keys: dict[Hashable, list[Any]] = field(default_factory=dict)
    _entries: dict[tuple[int, str], tuple[Source, str]] = field(default_factory=dict)
    _class_dicts: dict[int, Mapping[str, Any]] = field(default_factory=dict)

    @staticmethod
    def for_parameters(names: Collection[str]) -> Guards:
        prefix = "_g"
        while any(name.startswith(prefix) for name in names):
            prefix += "g"
        return Guards(prefix)

    def name(self, part: Any) -> str:
        """The variable that holds a source's value, or a constant."""
        if not isinstance(part, Source):
            name = self._names.setdefault(("constant", id(part)), f"{self.prefix}{len(self._names)}")
            self.constants[name] = part
            return name
        if not part.arguments:
            return part.template
        if part.is_constant:
            return self.name(part.value)
        if ("source", part.key) not in self._names:
            expression = self._format(part.template, part.arguments)
            target = self._names["source", part.key] = f"{self.prefix}{len(self._names)}"
            self.steps.append(GuardLine(target, expression, part.label))
        return self._names["source", part.key]

    def reading(self, source: Source, is_copy: Callable[[Source], bool] = lambda source: False) -> str:
        """The expression that loads it anew, and also each copy that it is read from, such as a table's column."""

        def text(part: Any) -> str:
            return self.reading(part, is_copy) if isinstance(part, Source) and is_copy(part) else self.name(part)

        return self._format(source.template, source.arguments, text)

    def rely_on(self, source: Source, test: str = "", *, throughout: bool = False) -> None:
        if not self.open_loads and (test or (source.arguments and not source.is_constant)):
            self.clock += 1
            self.relied_on[test or source.key] = Reliance(math.inf if throughout else self.clock, source, test)

    def require(self, template: str, source: Source, *others: Any, throughout: bool = False) -> None:
        expression = self._format(template, (source, *others))
        self.rely_on(source, expression, throughout=throughout)
        if expression not in self._required:
            self._required.add(expression)
            self.steps.append(GuardLine(None, expression, source.label))

    def require_identity(self, source: Source) -> None:
        if source.template == ENTRY and source.arguments[0].is_constant:
            holder, name, _ = source.arguments
            self.require_entry(holder.value, name, source.value, source.label)
        elif not source.is_constant:
            self.require("{} is {}", source, source.value)

    def require_entry(self, holder: Any, name: str, value: Any, label: str) -> None:
        """A dict or a class keeps this very object under the name, or with `MISSING` nothing.

        Every global, builtin and method has such a guard, so it is one subscript. A `KeyError` fails it too.
        """
        if (id(holder), name) not in self._entries:
            table = self._class_dicts.setdefault(id(holder), vars(holder)) if isinstance(holder, type) else holder
            key, within = self.name(name), self.name(table)
            test = f"{key} not in {within}" if value is MISSING else f"{within}[{key}] is {self.name(value)}"
            self.steps.append(GuardLine(None, test, label))
            self._entries[id(holder), name] = Source.constant(holder, label), test
        self.rely_on(*self._entries[id(holder), name])

    def require_keys(self, template: str, source: Source, table: Iterable[Any]) -> None:
        """`template` gives the dict or set that is now `table`. It must keep its keys, in their order."""
        keys = self._keys.setdefault((template, source.key), exact_keys(table))
        self.require(f"keys({template}) == {{}}", source, keys)

    def require_type(self, source: Source) -> None:
        if not source.is_constant:
            self.require("type({}) is {}", source, type(source.value))

    def require_value(self, source: Source) -> None:
        """The same type and bits, for a number, a string or containers of them."""
        value = source.value
        self.require_type(source)
        if type(value) in (int, str, bytes) or (type(value) is float and value == value and value != 0):
            self.require("{} == {}", source, value)
        else:  # `==` would take -0.0 for 0.0, and [1] for [1.0]
            self.require("dumps({}, 2) == {}", source, marshal.dumps(value, 2))

    def _format(self, template: str, parts: tuple[Any, ...], text: Callable[[Any], str] | None = None) -> str:
        for name, function in _FUNCTIONS.items():
            if f"{name}(" in template:
                template = template.replace(f"{name}(", f"{self.name(function)}(")
        return template.format(*map(text or self.name, parts))
