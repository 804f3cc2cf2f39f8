"""Strings built from values that only a run can give."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from dy2static import ops
from dy2static.ir.types import OBJECT, PYTHON_BOOL, PYTHON_INT, Type
from dy2static.ops.standins import Opaque, StandIn
from dy2static.staging import containers
from dy2static.staging.exporting import call_at_run_time
from dy2static.staging.session import current

# The methods of `str` that give a string.
TEXT_METHODS = frozenset(
    {"format", "join", "replace", "upper", "lower", "title", "capitalize"}
    | {"strip", "lstrip", "rstrip", "ljust", "rjust", "center", "zfill"}
)


_ANSWERS = {
    **dict.fromkeys(["startswith", "endswith", "isdigit", "isalpha", "isupper", "islower"], PYTHON_BOOL),
    **dict.fromkeys(["count", "find", "rfind", "index"], PYTHON_INT),
}


class Text(Opaque):
    __slots__ = ()

    def describe(self) -> str:
        return "a string that depends on the data"

    def known(self) -> str:
        """The string itself, as for `layers[f"w{i}"]`."""
        return str(current().concrete(self.value, "as a string"))

    def length(self) -> Any:
        return ask(len, PYTHON_INT, self)

    def method(self, name: str) -> Callable[..., Any] | None:
        if name in TEXT_METHODS:
            return functools.partial(build_text, getattr(str, name), self)
        return functools.partial(ask, getattr(str, name), _ANSWERS[name], self) if name in _ANSWERS else None

    def __getitem__(self, key: Any) -> Any:
        return build_text(operator.getitem, self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.known())

    def __mul__(self, count: Any) -> Any:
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


def is_known(value: Any) -> bool:
    """Whether turning it into text now gives what every run would."""
    ledger = current().ledger
    return not any(isinstance(part, StandIn) or ledger.is_outside(part) for part in containers.reachable(value))


def build_text(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which gives a string."""
    if is_known((args, kwargs)):
        return function(*args, **kwargs)
    (result,) = call_at_run_time(function.__name__.strip("_"), function, args, kwargs, [OBJECT])
    return Text(result, str)


def ask(function: Callable[..., Any], answer: Type, /, *args: Any) -> Any:
    """`function(*args)`, which looks at strings and gives a number."""
    (result,) = call_at_run_time(function.__name__, function, args, {}, [answer])
    return ops.wrap(result)


def concatenate(*parts: str) -> str:
    return "".join(parts)
