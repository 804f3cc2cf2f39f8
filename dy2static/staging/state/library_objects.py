"""Outside containers whose class is a library's: `os.environ`, an `np.load` file, a sparse matrix, a config parser.

Their contents are not all in their attributes. So the guards put each question to the real object on every call, and
the answer is an outside value like any other.
"""

from __future__ import annotations

import collections.abc
import copy
import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from dy2static import ops
from dy2static.common.trees import leaves, map_leaves
from dy2static.ops.core.standins import ArrayConvertible, StandIn, refusing
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.opaque.stand_ins import OutsideObject
from dy2static.staging.values.choices import BINARY_OPERATORS, UNARY_OPERATORS, resolve_nested
from dy2static.staging.values.materializing import replay
from dy2static.staging.values.text import Text

# Methods that change nothing, of mappings, sequences and config parsers.
_READERS = frozenset(
    {"get", "items", "index", "count", "getint", "getfloat", "getboolean", "has_option", "has_section", "options"}
    | {"sections", "defaults", "__getitem__", "__contains__", "__len__"}
)


def is_library_container(obj: Any) -> bool:
    """Those of `collections` keep all in their attributes, and are staged like the user's own."""
    cls = type(obj)
    if not objects.is_record(obj) or not objects.is_library_module(cls.__module__):
        return cls is types.MappingProxyType
    if (package := objects.package_of(cls)) in ("numpy", "scipy"):
        return any(hasattr(cls, name) for name in ("__getitem__", "__iter__", "__add__"))
    return package != "collections" and isinstance(obj, (collections.abc.Mapping, collections.abc.Sequence))


@dataclass(frozen=True)
class Question:
    """`function(obj, *args)`. Two are the same if they are written the same, so `1` is not `1.0`."""

    text: str
    place: Hashable  # in the code, if each needs an answer of its own
    function: Callable[..., Any] = field(compare=False)
    args: tuple[Any, ...] = field(compare=False)

    def __call__(self, obj: Any) -> Any:
        try:
            return self.function(obj, *self.args)
        except Exception as error:
            return _Raised(repr(error), error.with_traceback(None))


@dataclass(frozen=True)
class _Raised:
    text: str
    error: Exception = field(compare=False)


def _is_made_afresh(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return not np.may_share_memory(first, second)
    return type(first) in (list, dict, set) and first is not second


class LibraryObject(OutsideObject):
    __slots__ = ()

    def _source(self) -> Source:
        return current().objects.source_of(self) or self.refuse_use("reading one that the data chooses")

    def _ask(self, text: str, function: Callable[..., Any], *args: Any) -> Any:
        return self._ask_at(None, text, function, *args)

    def _ask_at(self, place: Hashable, text: str, function: Callable[..., Any], *args: Any) -> Any:
        session, source = current(), self._source()
        session.objects.asked.append(source)
        question = Question(text, place, function, args)
        answer = source.through(text.replace("$", source.label, 1), question)
        if isinstance(answer.value, _Raised):
            session.guards.require_type(answer)
            session.guards.require("{} == {}", answer, answer.value)
            raise copy.copy(answer.value.error)
        loaded = session.load(answer)
        return session.call(copy.copy)(loaded) if _is_made_afresh(answer.value, question(source.value)) else loaded

    def _known(self, part: Any) -> Any:
        if isinstance(part, Text):
            return part.known()
        if isinstance(part, ops.Symbol) and not part.value.tensor.is_array:
            return current().concrete(part.value, f"to read {self.describe()}")
        if not objects.is_value(part) and not objects.is_definition(part):
            self.refuse_use("reading it with anything but numbers and strings")
        return part

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def ask(given: Any) -> Any:
            args, kwargs = map_leaves(self._known, given)
            written = ", ".join([*map(repr, args), *(f"{key}={part!r}" for key, part in kwargs.items())])
            text = f"$[{written}]" if name == "__getitem__" else f"$.{name}({written})"
            return self._ask(text, operator.methodcaller(name, *args, **kwargs))

        if not hasattr(self.python_type, name):
            self.refuse_use(f"its method `{name}`")
        if name == "get" and len(args) == 2 and not kwargs and not all(map(objects.is_value, leaves(args[1]))):
            return self[args[0]] if args[0] in self else args[1]
        return resolve_nested((args, kwargs), ask)

    def attribute(self, name: str) -> Any:
        """One that its class defines."""
        if not callable(getattr(self.python_type, name)):
            return self._ask(f"$.{name}", getattr, name)
        if name in ("keys", "values", "items") and issubclass(self.python_type, collections.abc.Mapping):
            return functools.partial(self._view, name)
        if name not in _READERS:
            self.leave_to_host_ops(f"its method `{name}`")
        return functools.partial(self._call, name)

    def leave_to_host_ops(self, use: str) -> NoReturn:
        """Stage again with one of SciPy's objects left to host ops, or else refuse."""
        session, source = current(), current().objects.source_of(self)
        if source and objects.package_of(self.python_type) == "scipy":
            session.decide(session.plan.held.at(source.key))
        self.refuse_use(use)

    def _view(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return self._call(name, *args, **kwargs)
        return getattr({key: None if name == "keys" else self[key] for key in self}, name)()

    def keys(self) -> Any:
        """For `**mapping`."""
        return self.attribute("keys")()

    def __getitem__(self, key: Any) -> Any:
        return self._call("__getitem__", key)

    def __contains__(self, key: Any) -> Any:
        return self._call("__contains__", key)

    def length(self) -> ops.Result:
        return self._ask("len($)", len)

    def __bool__(self) -> bool:
        return bool(self._ask("bool($)", bool))

    def __iter__(self) -> Iterator[Any]:
        items: tuple[Any, ...] = self._ask("tuple($)", tuple)
        return iter(items)

    def change(self, function: Callable[..., Any], *args: Any) -> None:
        """Call `function(real, *args)` at this point of every run."""
        if current().objects.source_of(self) is None:
            self.refuse_use("changing one that the data chooses")
        replay(self, function, *args)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.change(operator.setitem, key, value)

    def __delitem__(self, key: Any) -> None:
        self.change(operator.delitem, key)


class LargeContainer(LibraryObject, ArrayConvertible):
    """A list, a dict or the like, of which only a few items can be read without work in proportion to it."""

    __slots__ = ()

    def _known(self, part: Any) -> Any:
        if isinstance(part, StandIn):
            self.refuse_use("reading it by the data")
        return super()._known(part)

    def as_array(self, *, is_cast: bool) -> Any:
        return self._ask("np.array($)", np.array)

    def _view(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return LargeKeys(self) if name == "keys" and not (args or kwargs) else super()._view(name, *args, **kwargs)

    __iter__ = refusing("iterating over it")
    change = as_operand = refusing("using it as a whole")


class LargeKeys(StandIn):
    """Of a large dict, for `key in table.keys()`."""

    __slots__ = ("_table",)
    python_type, is_pythons_data = objects.DICT_VIEWS[0], True
    __iter__ = refusing("iterating over it")

    def __init__(self, table: LargeContainer) -> None:
        self._table = table

    def describe(self) -> str:
        return f"the keys of {self._table.describe()}"

    def __contains__(self, key: Any) -> Any:
        return self._table.__contains__(key)


for _name in (*BINARY_OPERATORS, *(f"r{name}" for name in BINARY_OPERATORS), *UNARY_OPERATORS):
    setattr(LibraryObject, f"__{_name}__", lambda self, *others: self.leave_to_host_ops("computing with it"))
