"""Values that differ between paths in more than their data: an array or None, one string or another."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from dy2static import ops
from dy2static.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Value
from dy2static.ir.types import Kind
from dy2static.ops.standins import StandIn
from dy2static.staging.session import current
from dy2static.staging.signals import PathEnded, Refusal
from dy2static.staging.unpacking import is_augmented
from dy2static.transformers import UNBOUND

BINARY_OPERATORS = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)
COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
UNARY_OPERATORS = ("neg", "pos", "abs", "invert")


@dataclass(frozen=True)
class Unreadable:
    """The option of a `Choice` whose value the Program does not hold. Reading it fails at run time."""

    reason: str
    fix: str
    position: Position | None = None


class Forwarding(StandIn):
    """A stand-in that hands every operator to `apply`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy scalars then leave the operator to this class

    def apply(self, function: Callable[[Any], Any]) -> Any:
        """The result of `function` on the real value."""
        raise NotImplementedError


def _forward(name: str, function: Callable[..., Any]) -> None:
    setattr(Forwarding, f"__{name}__", lambda self, *others: self.apply(lambda real: function(real, *others)))


def _reflected(name: str) -> Callable[[Forwarding, Any], Any]:
    def method(self: Forwarding, left: Any) -> Any:
        function = getattr(operator, f"__i{name}__" if is_augmented() else f"__{name}__")
        return self.apply(lambda right: function(left, right))

    return method


for _name in (*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS):
    _forward(_name, getattr(operator, f"__{_name}__"))
for _name in BINARY_OPERATORS:
    setattr(Forwarding, f"__r{_name}__", _reflected(_name))
    _forward(f"i{_name}", getattr(operator, f"__i{_name}__"))


class Unusable(Forwarding):
    """Stands for a value that cannot be staged. That is an error only if the value is used."""

    __slots__ = ("error", "may_be_none")

    def __init__(self, error: ConversionError, *, may_be_none: bool = False) -> None:
        self.error, self.may_be_none = error, may_be_none

    def refuse_use(self, use: str) -> NoReturn:
        session, error = current(), self.error
        session.send(Refusal(ConversionError(error.reason, error.fix, error.position or session.locate())))

    def apply(self, function: Callable[[Any], Any]) -> NoReturn:
        self.refuse_use("using it")

    def __iter__(self) -> NoReturn:
        self.refuse_use("iterating over it")


class Choice(Forwarding):
    """The option that `tag` selects at run time. Using it stages that use once for each option."""

    __slots__ = ("_options", "tag")

    def __init__(self, tag: Value, options: dict[int, Any]) -> None:
        self.tag, self._options = tag, options

    def describe(self) -> str:
        return "a value whose type depends on the path taken"

    def selects(self, number: int) -> Value:
        builder = current().builder
        return builder.emit(primitives.elementwise, self.tag, constant(number), function="equal", kind=Kind.PYTHON)

    def all_options(self) -> list[Any]:
        return list(self._options.values())

    def options(self) -> dict[int, Any]:
        """The options that the tests passed so far have left possible."""
        outcomes = {number: current().outcome(self.selects(number)) for number in self._options}
        certain = [number for number, outcome in outcomes.items() if outcome]
        possible = certain or [number for number, outcome in outcomes.items() if outcome is None]
        return {number: self._options[number] for number in possible or outcomes}

    def excluding(self, unwanted: Callable[[Any], bool], error: type[Exception], message: str, fix: str = "") -> Any:
        """The value, after a check that raises `error` if it is an unwanted option."""
        options = self.options()
        for number in [number for number, option in options.items() if unwanted(option)]:
            test = self.selects(number)
            ops.require(ops.logical_not(ops.wrap(test)), error, message, fix=fix)
            current().assume(test, False)
            del options[number]
        if not options:
            raise PathEnded
        return Choice(self.tag, options) if len(options) > 1 else options.popitem()[1]

    def refusing(self, unwanted: Any, why: Unreadable) -> Any:
        """The value, after a check that refuses one option at run time."""
        with current().located_at(why.position):
            return self.excluding(functools.partial(operator.is_, unwanted), ConversionError, why.reason, why.fix)

    def readable(self) -> Any:
        """The value, less the options that stand for none."""
        for option in self.options().values():
            if option is UNBOUND or isinstance(option, Unreadable):
                why = option if isinstance(option, Unreadable) else _UNSET
                return readable(self.refusing(option, why))
        options = self.options()
        return self if len(options) > 1 else options.popitem()[1]

    def apply(self, function: Callable[[Any], Any]) -> Any:
        value = self.readable()
        return value._split(list(value.options().items()), function) if isinstance(value, Choice) else function(value)

    def _split(self, options: Sequence[tuple[int, Any]], function: Callable[[Any], Any]) -> Any:
        (number, option), *rest = options
        if not rest:
            return function(option)
        test = ops.wrap(self.selects(number))
        return current().split(test, lambda: function(option), lambda: self._split(rest, function))

    def test(self, predicate: Callable[[Any], Any]) -> Any:
        """Like `apply` for a predicate, but later code knows the option from the outcome where it can."""
        value = self.readable()
        if not isinstance(value, Choice):
            return predicate(value)
        answers = {number: predicate(option) for number, option in value.options().items()}
        for answer in (True, False):
            matching = [number for number in answers if answers[number] is answer]
            if len(matching) == 1 and all(type(other) is bool for other in answers.values()):
                selected = ops.wrap(value.selects(matching[0]))
                return selected if answer else ops.logical_not(selected)
        return value.apply(predicate)

    def __iter__(self) -> Any:
        items = self.apply(tuple)
        if isinstance(items, Choice):
            current().refuse(
                "This is unpacked, but its structure depends on the data.",
                "give it the same length on every path; a list can grow, but a tuple cannot.",
            )
        return iter(items)


_UNSET = Unreadable("An attribute that is set on some paths only was read on another.", "set it on every path.")
_NO_INDEX = Unreadable(
    "An index that is None on some paths was used while it was None.", "test it with `is None` first."
)


def readable(value: Any) -> Any:
    return value.readable() if isinstance(value, Choice) else value


def resolve(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function(value)`, staged for each option if there are several."""
    return value.apply(function) if isinstance(value, Forwarding) else function(value)


def resolve_nested(value: Any, function: Callable[[Any], Any]) -> Any:
    """The same, for choices anywhere within tuples, lists, dicts and slices."""
    path = _path_to_choice(value, depth=4)
    if path is None:
        return function(value)
    choice = functools.reduce(lambda outer, key: _items(outer)[key], path, value)
    return choice.apply(lambda option: resolve_nested(_replaced(value, path, option), function))


def resolve_key(key: Any, function: Callable[[Any], Any]) -> Any:
    """The same for an array's subscript, where an index that may be None is not meant as a new axis."""

    def definite(part: Any) -> Any:
        is_optional = isinstance(part, Choice) and any(option is None for option in part.options().values())
        return part.refusing(None, _NO_INDEX) if is_optional and len(part.options()) > 1 else part

    return resolve_nested(tuple(map(definite, key)) if type(key) is tuple else definite(key), function)


def _items(container: Any) -> Any:
    return (container.start, container.stop, container.step) if type(container) is slice else container


def _path_to_choice(value: Any, depth: int) -> tuple[Any, ...] | None:
    if isinstance(value, Forwarding):
        return ()
    if depth and type(value) in (tuple, list, dict, slice):
        for key, part in value.items() if type(value) is dict else enumerate(_items(value)):
            if (path := _path_to_choice(part, depth - 1)) is not None:
                return (key, *path)
    return None


def _replaced(value: Any, path: tuple[Any, ...], option: Any) -> Any:
    if not path:
        return option
    copy: Any = dict(value) if type(value) is dict else list(_items(value))
    copy[path[0]] = _replaced(copy[path[0]], path[1:], option)
    return slice(*copy) if type(value) is slice else type(value)(copy)
