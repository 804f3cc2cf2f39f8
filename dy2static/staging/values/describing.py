"""Gives the `Exact` abstract value of a Python value, as it is at this moment."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from dy2static import ops
from dy2static.common.errors import data_refusal
from dy2static.ops.core.standins import Opaque, StandIn, one
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.session import current, latest
from dy2static.staging.values.abstract_values import (
    ABSENT,
    AbstractObject,
    AbstractTensor,
    AbstractValue,
    Broken,
    Compound,
    Either,
    Exact,
)
from dy2static.staging.values.array_likes import Indexable
from dy2static.staging.values.choices import Choice, Unreadable, Unusable
from dy2static.staging.values.dicts import GrowingTable
from dy2static.staging.values.lists import GrowingList
from dy2static.staging.values.numbers import number_type
from dy2static.staging.values.records import POOLED
from dy2static.transformers import NO_VALUE, UNBOUND


class Describer:
    """Describes the values of one path. `outlives` says whether an object means the same after the block."""

    def __init__(self, outlives: Callable[[Any], bool]) -> None:
        self._outlives = outlives
        self._seen: dict[int, Exact | None] = {}

    def __call__(self, value: Any) -> AbstractValue:
        value = latest(value)
        if value is NO_VALUE:
            return ABSENT
        if isinstance(value, Choice):
            return self.choice(value)
        if isinstance(value, Unusable):
            return Broken(value.error, may_be_none=value.may_be_none)
        if isinstance(value, ops.Symbol):
            return Exact(value, AbstractTensor(value.value.tensor, value.writeable), lasting=False)
        if objects.is_value(value) or value is UNBOUND or isinstance(value, Unreadable):
            return self.constant(value)
        if isinstance(value, Indexable):
            return self.indexable(value)
        if id(value) in current().objects.twins:
            return self.twin(value)
        if isinstance(value, Opaque):
            error = value.why_it_stays()
            return Broken(error) if error else Exact(value, AbstractObject(value.stated_type, type(value)), False)
        if isinstance(pooled := current().objects.pooled.get(id(value), value), POOLED):
            return Exact(value, pooled.reference, lasting=False)
        if isinstance(value, (GrowingList, GrowingTable)):
            return Exact(value, value.aval, lasting=False)
        return self.container(value)

    def choice(self, choice: Choice) -> AbstractValue:
        options = choice.options()
        avals = [self(option) for option in options.values()]
        return avals[0] if len(avals) == 1 else Exact(choice, Either(avals, list(options)), lasting=False)

    def indexable(self, value: Indexable) -> AbstractValue:
        packed = value.packed()
        lasting = id(value) in current().objects.twins
        return Exact(value, packed and Compound(packed[0], [self(packed[1])]), lasting)

    def constant(self, value: Any) -> Exact:
        number = number_type(value)
        return Exact(value, AbstractTensor(number) if number else None, lasting=True)

    def twin(self, obj: Any) -> AbstractValue:
        if isinstance(obj, Opaque):
            return Exact(obj, AbstractObject(obj.python_type, type(obj)), lasting=True)
        return Exact(obj, None, lasting=True) if current().objects.is_outside(obj) else self.container(obj)

    def container(self, obj: Any) -> AbstractValue:
        lasting = objects.is_definition(obj) or id(obj) in current().objects.twins or self._outlives(obj)
        lasting = lasting or (type(obj) is object and obj in current().objects.sentinels)
        contents = objects.parts(obj)
        if contents is None or (id(obj) in self._seen and self._seen[id(obj)] is None):  # opaque, or within itself
            return Exact(obj, None, lasting)
        if earlier := self._seen.get(id(obj)):
            if isinstance(earlier.inside, Compound):
                self.share(earlier.inside, obj)
            return earlier
        self._seen[id(obj)] = None
        object_table = current().objects
        inside = Compound(
            Layout.of(obj, contents), [self(part) for part in contents.values()], object_table.sites_of(obj)
        )
        inside.outer_sites = object_table.outer_sites.get(id(obj), frozenset())
        inside.record_sites = object_table.record_sites.get(id(obj), (obj, frozenset()))[1]
        if not objects.is_mutable(obj):
            del self._seen[id(obj)]
            return Exact(obj, inside, all(isinstance(part, Exact) and part.lasting for part in inside.parts))
        if lasting or id(obj) in object_table.frozen:
            self.share(inside, obj)
        exact = self._seen[id(obj)] = Exact(obj, inside, lasting)
        return exact

    def share(self, aval: Compound, obj: Any) -> None:
        aval.shared = [obj]


def kind_of(obj: Any) -> str:
    """What a message calls an object, which is never by the name of a class of the compiler's."""
    if isinstance(obj, Iterator):
        return "An iterator or generator"
    return "A" + one(obj.python_type if isinstance(obj, StandIn) else type(obj))[1:]


def loosen(aval: AbstractValue) -> AbstractValue:
    """The abstract value that carries a described value out of its block."""
    if isinstance(aval, Exact):
        if aval.lasting:
            return aval
        if aval.inside is None:
            return Broken(
                data_refusal(
                    f"{kind_of(aval.value)} that is made under a test on the data cannot be used after it.",
                    "make it before the `if` or the loop, or use it inside.",
                    current().locate(),
                )
            )
        return loosen(aval.inside)
    if isinstance(aval, Compound):
        return replace(aval, parts=[loosen(part) for part in aval.parts])
    if isinstance(aval, Either):
        options = [loosen(option) for option in aval.options]
        return next((option.absorbing(options) for option in options if isinstance(option, Broken)), Either(options))
    return aval
