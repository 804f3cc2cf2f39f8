"""Values that differ between paths in more than their data: an array or None, one string or another."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from dy2static import ops
from dy2static.common import trees
from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Constant, Value
from dy2static.ir.types import INT64, PYTHON_INT, Kind, TensorType
from dy2static.ops.core.standins import StandIn, refusing
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.signals import PathEnded
from dy2static.staging.attempt.unpacking import is_augmented
from dy2static.staging.values import numbers
from dy2static.staging.values.numbers import Chosen
from dy2static.transformers import UNBOUND

_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
BINARY_OPERATORS = (*_ARITHMETIC, "lshift", "rshift", "and", "or", "xor")
MAX_COMBINATIONS = 256  # of the options of one call's arguments; the call is staged for each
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
        """The result of `function` on the real value. That is refused, unless a subclass has the value."""
        self.refuse_use("using it")

    __iter__ = refusing("iterating over it")

    def as_index(self) -> Any:
        return self.apply(ops.as_index)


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
        remedies.refuse_use_of(self.error)


class Choice(Forwarding):
    """The option that `tag` selects at run time. Using it stages that use once for each option."""

    __slots__ = ("_options", "_tests", "tag")

    def __init__(self, tag: Value, options: dict[int, Any]) -> None:
        self.tag, self._options = tag, options
        self._tests: tuple[object, dict[int, Value]] = None, {}

    def describe(self) -> str:
        return "a value whose type depends on the path taken"

    def selects(self, number: int) -> Value:
        builder = current().builder
        if self._tests[0] is not builder.open_blocks[-1]:  # every use asks again
            self._tests = builder.open_blocks[-1], {}
        tests = self._tests[1]
        return tests.get(number) or tests.setdefault(number, self._test_for(number))

    def _test_for(self, number: int) -> Value:
        builder, op = current().builder, self.tag.op
        sides = op.operands[1:] if op and op.attrs.get("function") == "where" else []
        if op and op.primitive is primitives.if_:
            sides = [block.yields[op.results.index(self.tag)] for block in op.blocks]
        if op and sides and all(isinstance(tag, Constant) for tag in sides):
            # The test that chose the tag, so that what is known of one choice is known of those made with it.
            test, *tags = map(ops.wrap, (op.operands[0], *sides))
            if (tags[0] == number) != (tags[1] == number):
                return ops.to_value(test if tags[0] == number else ops.logical_not(test))
        return builder.emit(primitives.elementwise, self.tag, constant(number), function="equal", kind=Kind.PYTHON)

    def all_options(self) -> list[Any]:
        return list(self._options.values())

    def among(self, wanted: Collection[int]) -> Any:
        """The value, where the tag is known to be one of these."""
        options = {number: option for number, option in self._options.items() if number in wanted}
        return Choice(self.tag, options) if len(options) > 1 else options.popitem()[1]

    def as_type(self, wanted: TensorType) -> Value:
        """The chosen number as a payload of this type would hold it. If no number is chosen, it means nothing."""
        if payload := numbers.payloads(self._options.values()).get(wanted.dtype):
            return numbers.as_type(payload, wanted)
        result = None
        for number, option in self.options().items():
            if (own := numbers.number_type(option)) and numbers.fills(own.dtype, wanted.dtype):
                value = ops.wrap(numbers.as_type(ops.to_value(option), wanted))
                result = value if result is None else ops.select(ops.wrap(self.selects(number)), value, result)
        return Constant(wanted, wanted.dtype.type(0)) if result is None else ops.to_value(result)

    def number_types(self) -> list[TensorType]:
        return [ops.to_value(option).tensor for option in self._options.values()]

    def widest_payload(self) -> Value:
        """For a choice of numbers, the value that people would take for the number itself."""
        return self.as_type(numbers.widest(self.number_types()))

    def holding(self, number: Any) -> Any:
        """For a choice of numbers: another number, in the type that the tag selects."""
        if type(number) is not ops.Symbol:
            return number
        converted = (ops.Symbol(numbers.as_type(number.value, each)) for each in self.number_types())
        return Choice(self.tag, dict(zip(self._options, converted)))

    def as_index(self) -> Any:
        if all(_fits_an_index(option) for option in self._options.values()):
            return ops.wrap(self.as_type(PYTHON_INT))
        return super().as_index()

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
        if not isinstance(value, Choice):
            return function(value)
        options = list(value.options().items())
        if all(numbers.number_type(option) for _, option in options):
            options.sort(key=lambda entry: _likelihood(entry[1]), reverse=True)
        return value._split(options, function)

    def _split(self, options: Sequence[tuple[int, Any]], function: Callable[[Any], Any]) -> Any:
        (number, option), *rest = options
        if not rest:
            return function(option)
        chosen: list[Chosen | None] = []
        if all(numbers.number_type(each) for _, each in options):
            payloads = numbers.payloads(self._options.values())
            chosen = [Chosen(ops.to_value(each), payloads) for _, each in options[:2]]
            chosen[1] = None if rest[1:] else chosen[1]
        test = ops.wrap(self.selects(number))
        return current().split(test, lambda: function(option), lambda: self._split(rest, function), chosen)

    def known(self, purpose: str) -> Any:
        """The option itself, for what must be known while staging."""
        value = self.readable()
        return value._options[current().concrete(value.tag, purpose)] if isinstance(value, Choice) else value

    def test(self, predicate: Callable[[Any], Any], has_effects: Callable[[Any], bool]) -> Any:
        """Like `apply` for a predicate, but later code knows the option from the outcome where it can.

        For that every option is asked, so not if asking one `has_effects`, such as a check or a call.
        """
        value = self.readable()
        if not isinstance(value, Choice):
            return predicate(value)
        if any(map(has_effects, value.options().values())):
            return value.apply(predicate)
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


def _when_known(name: str, function: Callable[[Any], Any], purpose: str) -> None:
    def method(self: Choice) -> Any:
        return function(self.known(purpose)) if is_number(self) else self.refuse_use(f"using it {purpose}")

    setattr(Choice, f"__{name}__", method)


for _convert in (int, float, complex, bool):
    _when_known(_convert.__name__, _convert, f"as a Python {_convert.__name__}")
_when_known("index", operator.index, "as a Python int")
_when_known("hash", hash, "as a key")


def _fits_an_index(option: Any) -> bool:
    own = numbers.number_type(option)
    return own is not None and own.dtype.kind in "iu" and np.can_cast(own.dtype, INT64)


def _likelihood(number: Any) -> tuple[Any, ...]:
    """A constant is most often a starting value, and a Python number gives way to NumPy's."""
    own = ops.to_value(number).tensor
    return type(number) is ops.Symbol, own.kind is not Kind.PYTHON, numbers.breadth(own.dtype)


_UNSET = Unreadable("An attribute that is set on some paths only was read on another.", "set it on every path.")
_NO_INDEX = Unreadable(
    "An index that is None on some paths was used while it was None.", "test it with `is None` first."
)


def alternatives(value: Any) -> list[Any]:
    """All that the value may be: the options of a choice, or else the value itself."""
    return value.all_options() if isinstance(value, Choice) else [value]


def is_number(value: Any) -> bool:
    """Whether it is a Python number or a NumPy scalar on every path."""
    return all(map(numbers.number_type, alternatives(value)))


def readable(value: Any) -> Any:
    return value.readable() if isinstance(value, Choice) else value


def resolve(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function(value)`, staged for each option if there are several."""
    return value.apply(function) if isinstance(value, Forwarding) else function(value)


def resolve_nested(value: Any, function: Callable[[Any], Any]) -> Any:
    """The same, for choices anywhere within tuples, lists, dicts and slices."""
    staged = itertools.count(1)

    def narrow(value: Any) -> Any:
        if found := trees.find(Forwarding, value):
            path, choice = found
            return choice.apply(lambda option: narrow(trees.replaced(value, path, option)))
        if next(staged) > MAX_COMBINATIONS:
            reason = f"The types of these values depend on the data, in more than {MAX_COMBINATIONS} combinations."
            current().refuse(reason, "give each number one type, as with `float(...)` or `int(...)`.")
        return function(value)

    return narrow(value)


def resolve_key(key: Any, function: Callable[[Any], Any]) -> Any:
    """The same for an array's subscript, where an index that may be None is not meant as a new axis."""

    def definite(part: Any) -> Any:
        is_optional = isinstance(part, Choice) and any(option is None for option in part.options().values())
        return as_position(part.refusing(None, _NO_INDEX) if is_optional and len(part.options()) > 1 else part)

    return resolve_nested(tuple(map(definite, key)) if type(key) is tuple else definite(key), function)


def as_position(key: Any) -> Any:
    """An index or slice of a sequence, to which it is all one what kind of integer a choice holds."""
    if type(key) is slice:
        return trees.map_leaves(as_position, key, (slice,))
    return key.as_index() if isinstance(key, Choice) and all(map(_fits_an_index, key.all_options())) else key
