"""Abstract values: how a Python value that depends on the path taken is carried by IR values.

    (x, None) if c else (y, 1.5)        Compound(tuple, [AbstractTensor, Either([None, AbstractTensor])])

`describing` gives an `Exact` one for each path, and `joins` merges them. The result turns each path's value into IR
values (`flatten`), and IR values back into one Python value (`rebuild`).
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.host import read_only
from dy2static.ir.program import Block, Constant, Value
from dy2static.ir.types import OBJECT, PYTHON_INT, Dim, TensorType, Type
from dy2static.ops.core.standins import Opaque
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.session import current
from dy2static.staging.values import numbers
from dy2static.staging.values.choices import Choice, Unreadable, Unusable
from dy2static.transformers import NO_VALUE

DimKey = Callable[[Dim], Hashable]


class AbstractValue(abc.ABC):
    def types(self) -> list[Type]:
        """The types of the IR values that carry it."""
        return []

    def inner(self) -> Sequence[AbstractValue]:
        return ()

    def only_for_types(self) -> list[bool]:
        """For each of those values, whether all that it adds is the type of a number that another one holds."""
        marks = [mark for aval in self.inner() for mark in aval.only_for_types()] if self.types() else []
        return marks + [False] * (len(self.types()) - len(marks))

    def walk(self) -> Iterator[AbstractValue]:
        yield self
        for aval in self.inner():
            yield from aval.walk()

    def flatten(self, given: AbstractValue) -> list[Value]:
        """Those values, for one of the paths that were joined."""
        if not isinstance(given, Exact) or not self.types():
            return [placeholder(carried) for carried in self.types()]
        if isinstance(given.inside, Either):
            return self.flatten_choice(given.value, list(zip(given.inside.numbers, given.inside.options)))
        return self.flatten_exact(given)

    def flatten_exact(self, given: Exact) -> list[Value]:
        raise NotImplementedError

    def flatten_choice(self, choice: Choice, options: Sequence[tuple[int, AbstractValue]]) -> list[Value]:
        (number, option), *rest = options
        if not rest:
            return self.flatten(option)
        session, test = current(), choice.selects(number)
        if_true, if_false = Block(), Block()
        with session.inside(if_true):
            if_true.yields = self.flatten(option)
        with session.inside(if_false):
            if_false.yields = self.flatten_choice(choice, rest)
        return session.builder.append(primitives.if_, [test], self.types(), [if_true, if_false])

    @abc.abstractmethod
    def rebuild(self, values: Iterator[Value]) -> Any:
        """The value for staged code to go on with."""

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        """The real value, at run time. `made` keeps an object that appears twice one object."""
        raise NotImplementedError

    @abc.abstractmethod
    def signature(self, dim_key: DimKey) -> Hashable:
        """Equal for those that mean the same."""

    def holds(self, given: Exact) -> bool:
        """As an option of an `Either`, whether this is the one that `given` was joined into."""
        return False

    def carries(self, given: AbstractValue) -> bool:
        """Whether nothing of a described value is lost, in any of its parts."""
        if isinstance(given, Exact) and isinstance(given.inside, Either):
            return all(map(self.carries, given.inside.options))
        return not isinstance(given, Exact) or self.carries_exact(given)

    def carries_exact(self, given: Exact) -> bool:
        return self.holds(given)


def placeholder(carried: Type) -> Value:
    if isinstance(carried, TensorType) and not carried.is_array:
        return Constant(carried, carried.dtype.type(0))  # passes any later range check, unlike garbage
    return current().builder.emit(primitives.undefined, type=carried)


class _Absent(AbstractValue):
    """No value: the path has left by a jump, or nothing reads the variable."""

    def rebuild(self, values: Iterator[Value]) -> Any:
        return NO_VALUE

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        return None

    def signature(self, dim_key: DimKey) -> Hashable:
        return "absent"


ABSENT = _Absent()


@dataclass(eq=False)
class Exact(AbstractValue):
    """One object on every path, so that nothing is carried. `inside` is its structure, if it has any.

    It is `lasting` if it means the same outside the block that described it.
    """

    value: Any
    inside: AbstractValue | None
    lasting: bool

    def inner(self) -> Sequence[AbstractValue]:
        return [self.inside] if self.inside else []

    def rebuild(self, values: Iterator[Value]) -> Any:
        return self.value

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        return self.value

    def signature(self, dim_key: DimKey) -> Hashable:
        value = self.value
        if type(value) in (*objects.NUMBERS, str, bytes, range) or isinstance(value, np.generic):
            return (id(type(value)), repr(value))
        return Unreadable if isinstance(value, Unreadable) else id(value)

    def holds(self, given: Exact) -> bool:
        return self.signature(id) == given.signature(id)


@dataclass(eq=False)
class Broken(AbstractValue):
    """The paths' values cannot be joined. `mismatch` says that arrays differ in dtype or rank."""

    error: ConversionError
    mismatch: bool = False
    may_be_none: bool = False

    def rebuild(self, values: Iterator[Value]) -> Any:
        return Unusable(self.error, may_be_none=self.may_be_none)

    def signature(self, dim_key: DimKey) -> Hashable:
        return ("broken", self.may_be_none)

    def absorbing(self, others: Iterable[AbstractValue]) -> Broken:
        """This, standing for other options as well."""
        nones = (
            other.value is None if isinstance(other, Exact) else getattr(other, "may_be_none", False)
            for other in others
        )
        return replace(self, may_be_none=self.may_be_none or any(nones))

    def carries_exact(self, given: Exact) -> bool:
        return True


@dataclass(eq=False)
class AbstractTensor(AbstractValue):
    type: TensorType
    writeable: bool | None = True

    def types(self) -> list[Type]:
        return [self.type]

    def flatten_exact(self, given: Exact) -> list[Value]:
        return [_copied(ops.to_value(given.value))]

    def rebuild(self, values: Iterator[Value]) -> Any:
        return ops.Symbol(_copied(next(values)), self.writeable)

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        return read_only(next(data)) if self.writeable is False else next(data)

    def signature(self, dim_key: DimKey) -> Hashable:
        shape = tuple((dim_key(extent),) if isinstance(extent, Dim) else extent for extent in self.type.shape)
        return (self.type.dtype, self.type.kind, shape, self.writeable)

    def holds(self, given: Exact) -> bool:
        if not isinstance(given.inside, AbstractTensor):
            return False
        other = given.inside.type
        return (other.kind, other.dtype, other.ndim) == (self.type.kind, self.type.dtype, self.type.ndim)

    def carries_exact(self, given: Exact) -> bool:
        shape = given.inside.type.shape if isinstance(given.inside, AbstractTensor) else ()
        return self.holds(given) and all(isinstance(own, Dim) or own == n for own, n in zip(self.type.shape, shape))


def _copied(value: Value) -> Value:
    current().objects.copies.numbers.add(value)
    return value


@dataclass(eq=False)
class AbstractObject(AbstractValue):
    """An opaque object. `wrapper` is the class of its stand-in."""

    python_type: type
    wrapper: type[Opaque] = Opaque

    def types(self) -> list[Type]:
        return [OBJECT]

    def flatten_exact(self, given: Exact) -> list[Value]:
        return [object_operand(given.value)]

    def rebuild(self, values: Iterator[Value]) -> Any:
        return self.wrapper(next(values), self.python_type)

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        return next(data)

    def signature(self, dim_key: DimKey) -> Hashable:
        return ("handle", self.python_type)

    def holds(self, given: Exact) -> bool:
        if isinstance(given.inside, AbstractObject):
            return given.inside.python_type is self.python_type
        return type(given.value) is self.python_type is str


def object_operand(obj: Any) -> Value:
    """The real object behind a twin, an opaque stand-in or a constant."""
    twin = current().objects.twins.get(id(obj))
    if twin is None:
        return obj.value if isinstance(obj, Opaque) else Constant(OBJECT, obj)
    if twin.source is not None:
        return current().inputs.of_object(twin.source)
    assert twin.value is not None
    return twin.value


@dataclass(eq=False)
class Compound(AbstractValue):
    """A container or record. `shared` holds the objects that it copies while other references may remain."""

    layout: Layout
    parts: list[AbstractValue]
    sites: frozenset[Hashable] = frozenset()
    shared: list[Any] = field(default_factory=list)
    identity: int | None = None
    outer_sites: frozenset[Hashable] = frozenset()  # of the growing lists that it was read from
    record_sites: frozenset[Hashable] = frozenset()

    def inner(self) -> Sequence[AbstractValue]:
        return self.parts

    def joined(self, other: Compound, parts: list[AbstractValue]) -> Compound:
        origins = (self.outer_sites | other.outer_sites, self.record_sites | other.record_sites)
        return Compound(self.layout, parts, self.sites | other.sites, [*self.shared, *other.shared], None, *origins)

    def types(self) -> list[Type]:
        return [carried for part in self.parts for carried in part.types()]

    def flatten_exact(self, given: Exact) -> list[Value]:
        assert isinstance(given.inside, Compound)
        return [value for part, other in zip(self.parts, given.inside.parts) for value in part.flatten(other)]

    def rebuild(self, values: Iterator[Value]) -> Any:
        made = self.layout.make([part.rebuild(values) for part in self.parts])
        object_table = current().objects
        if self.sites:
            object_table.note_sites(made, self.sites)
        if self.outer_sites:
            object_table.outer_sites[id(made)] = self.outer_sites
        if self.record_sites:
            object_table.record_sites[id(made)] = (made, self.record_sites)
        if self.shared:
            for obj in (made, *self.shared):
                object_table.freeze(obj)
        return made

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        restored = self.layout.make([part.restore(data, made) for part in self.parts])
        return restored if self.identity is None else made.setdefault(self.identity, restored)

    def signature(self, dim_key: DimKey) -> Hashable:
        return (self.layout, tuple(part.signature(dim_key) for part in self.parts), bool(self.shared), self.sites)

    def holds(self, given: Exact) -> bool:
        return isinstance(given.inside, Compound) and given.inside.layout == self.layout

    def carries_exact(self, given: Exact) -> bool:
        others = given.inside.parts if isinstance(given.inside, Compound) else []
        return self.holds(given) and all(part.carries(other) for part, other in zip(self.parts, others))


@dataclass(eq=False)
class Either(AbstractValue):
    """One of several options, told apart by a tag. In a described `Choice`, `numbers` holds each option's tag."""

    options: list[AbstractValue]
    numbers: Sequence[int] = ()

    def inner(self) -> Sequence[AbstractValue]:
        return self.options

    def types(self) -> list[Type]:
        return [PYTHON_INT, *(carried for option in self.options for carried in option.types())]

    def only_for_types(self) -> list[bool]:
        _, *payloads = self.types()
        if not (payloads and number_options(self)):
            return [False, *(mark for option in self.options for mark in option.only_for_types())]
        widest = payloads.index(numbers.widest(each for each in payloads if isinstance(each, TensorType)))
        return [True, *(place != widest for place in range(len(payloads)))]

    def flatten_exact(self, given: Exact) -> list[Value]:
        place = self._place_of(given)
        own = numbers.number_type(given.value)

        def payload(wanted: TensorType) -> Value:
            is_filled = own is not None and numbers.fills(own.dtype, wanted.dtype)
            return numbers.as_type(_copied(ops.to_value(given.value)), wanted) if is_filled else placeholder(wanted)

        return [constant(place), *self._flatten_options({place: given}, payload)]

    def flatten_choice(self, choice: Choice, options: Sequence[tuple[int, AbstractValue]]) -> list[Value]:
        places = {self._place_of(option): (number, option) for number, option in options}
        if len(places) < len(options):
            return super().flatten_choice(choice, options)
        tag = choice.tag
        for place, (number, _) in places.items():
            if place != number:
                tag = ops.to_value(ops.select(ops.wrap(choice.selects(number)), place, ops.wrap(tag)))
        return [tag, *self._flatten_options({place: option for place, (_, option) in places.items()}, choice.as_type)]

    def carries_exact(self, given: Exact) -> bool:
        return any(option.carries(given) for option in self.options)

    def _flatten_options(self, given: dict[int, AbstractValue], payload: Callable[[TensorType], Value]) -> list[Value]:
        values = []
        for place, option in enumerate(self.options):
            if isinstance(option, AbstractTensor) and not option.type.is_array:
                values.append(payload(option.type))
            else:
                values += option.flatten(given.get(place, ABSENT))
        return values

    def narrowed(self, choice: Choice, given: AbstractValue) -> Any:
        """The choice, once it is known to come from the path that `given` describes."""
        return choice.among(set(map(self._place_of, options_of(given)))) if isinstance(given, Exact) else choice

    def _place_of(self, given: AbstractValue) -> int:
        """The option that holds `given` most exactly, or else the one that stands for unreadable values."""
        assert isinstance(given, Exact)

        def fit(place: int) -> tuple[bool, ...]:
            option = self.options[place]
            if not option.holds(given):
                return (False, option.signature(id) is Unreadable)
            return (
                True,
                isinstance(option, Exact),
                option.carries(given),
                isinstance(option, Compound) and option.identity == id(given.value),
                given.inside is not None and option.types() == given.inside.types(),
            )

        return max(range(len(self.options)), key=fit)

    def rebuild(self, values: Iterator[Value]) -> Any:
        return Choice(next(values), {number: option.rebuild(values) for number, option in enumerate(self.options)})

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        tag, chosen = next(data), None
        for number, option in enumerate(self.options):
            own = [next(data) for _ in option.types()]
            if number == tag:
                chosen = option.restore(iter(own), made)
        return chosen

    def signature(self, dim_key: DimKey) -> Hashable:
        return ("either", *(option.signature(dim_key) for option in self.options))


def number_options(aval: AbstractValue) -> list[AbstractTensor]:
    """The abstract value of each type that a number may have. Empty if it may be anything else."""
    options = list(map(structure_of, options_of(aval)))
    found = [option for option in options if isinstance(option, AbstractTensor) and not option.type.is_array]
    return found if len(found) == len(options) else []


def structure_of(aval: AbstractValue) -> AbstractValue | None:
    return aval.inside if isinstance(aval, Exact) else aval


def options_of(aval: AbstractValue) -> list[AbstractValue]:
    structure = structure_of(aval)
    return list(structure.options) if isinstance(structure, Either) else [aval]
