"""Strings built from values that only a run can give."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.types import OBJECT, PYTHON_BOOL, PYTHON_INT, Type
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.values import watching
from dy2static.staging.values.materializing import call_at_run_time
from dy2static.staging.values.special_methods import any_overrides, checked, find, is_custom, overrides, special_method

# The methods of `str` that give a string.
TEXT_METHODS = frozenset(
    {"format", "join", "replace", "upper", "lower", "title", "capitalize"}
    | {"strip", "lstrip", "rstrip", "ljust", "rjust", "center", "zfill"}
)


_ANSWERS = {
    **dict.fromkeys(["startswith", "endswith", "isdigit", "isalpha", "isupper", "islower"], PYTHON_BOOL),
    **dict.fromkeys(["count", "find", "rfind", "index"], PYTHON_INT),
}
_TEXT_METHODS = ((format, "__format__"), (str, "__str__"), (repr, "__repr__"))
_NOT_TEXT = "__%s__ returned non-string (type {})"
_CALLED_BY_C = [
    f"__{name}__"
    for name in ("repr", "str", "format", "eq", "lt", "le", "gt", "ge", "index", "int", "float", "getitem", "missing")
]


class Text(Opaque):
    __slots__ = ()
    is_pythons_data = True

    def describe(self) -> str:
        return "a string that depends on the data"

    def known(self) -> str:
        """The string itself, as for `layers[f"w{i}"]`."""
        return str(current().concrete(self.value, "as a string"))

    def length(self) -> ops.Result:
        return ask(len, PYTHON_INT, self)

    def attribute(self, name: str) -> Any:
        if name in TEXT_METHODS:
            return functools.partial(build_text, getattr(str, name), self)
        if name in _ANSWERS:
            return functools.partial(ask, getattr(str, name), _ANSWERS[name], self)
        return super().attribute(name)

    def __getitem__(self, key: Any) -> Any:
        return build_text(operator.getitem, self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.known())

    def __mul__(self, count: ops.Integer) -> Any:
        return build_text(operator.mul, self, count)

    def __add__(self, other: Any) -> Any:
        return build_text(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return build_text(operator.add, other, self)

    def __mod__(self, values: Any) -> Any:
        return build_text(operator.mod, self, values)

    def __eq__(self, other: object) -> Any:
        return ask(operator.eq, PYTHON_BOOL, self, other)

    def __ne__(self, other: object) -> Any:
        return ops.logical_not(self == other)

    def __hash__(self) -> int:
        return hash(self.known())


for _order in (operator.lt, operator.le, operator.gt, operator.ge):
    setattr(Text, f"__{_order.__name__}__", lambda self, other, order=_order: ask(order, PYTHON_BOOL, self, other))


def _is_fixed(value: Any) -> bool:
    object_table = current().objects
    return not any(isinstance(part, StandIn) or object_table.is_outside(part) for part in objects.reachable(value))


def is_known(value: Any) -> bool:
    """Whether comparing it, or turning it into text, now gives what every run would."""
    return _is_fixed(value) and not any_overrides(value, *_CALLED_BY_C)


def _text_method(function: Callable[..., Any], obj: Any, spec: Any = "") -> Callable[[], Any] | None:
    """The user's method that `repr`, `str` or `format` calls. Those of `object` each hand on to the next."""
    for each, name in _TEXT_METHODS[[each for each, _ in _TEXT_METHODS].index(function) :]:
        if overrides(obj, name):
            method: Any = special_method(obj, name)
            complaint = "__format__ must return a str, not {}" if each is format else _NOT_TEXT % function.__name__
            return lambda: checked(method(spec) if each is format else method(), str, complaint)
        if spec or find(type(obj), name)[0] is not object:
            break
    return None


def build_text(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which gives a string."""
    is_fixed = _is_fixed((args, kwargs))
    is_direct = function in (repr, str, format) and 0 < len(args) <= 1 + (function is format) and not kwargs
    is_staged = is_direct and is_custom(args[0]) and (is_fixed or watching.changes_state(args[0]))
    if is_staged and (method := _text_method(function, *args)):
        return method()
    if is_fixed and not any_overrides((args, kwargs), *_CALLED_BY_C):
        if any(isinstance(part, np.generic) for part in objects.reachable((args, kwargs))):
            options = Source.constant(np.get_printoptions, "").then("np.get_printoptions()", "{}()")
            current().load(options.item("legacy"))
        return function(*args, **kwargs)
    (result,) = call_at_run_time(function.__name__.strip("_"), function, args, kwargs, [OBJECT])
    return Text(result, str)


def ask(function: Callable[..., Any], answer: Type, /, *args: Any) -> Any:
    """`function(*args)`, which looks at strings and gives a number."""
    (result,) = call_at_run_time(function.__name__, function, args, {}, [answer])
    return ops.wrap(result)


def concatenate(*parts: str) -> str:
    return "".join(parts)
