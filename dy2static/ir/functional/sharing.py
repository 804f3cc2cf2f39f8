"""What may be true of a Program's memory at one point, where which array is which depends on the data.

A base is an array or list whose versions are followed. Where paths join different bases, the result is a new
base that may share with them. Writing to a base makes those that it may share with stale, which is harmless
unless one of them is read afterwards.
"""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dy2static.common.errors import Position
from dy2static.ir.program import Value
from dy2static.ir.types import ListType


class May(enum.Enum):
    SHARE = "two bases, or their items, share memory; said of one list, two of its items do"
    BE_SAME_LIST = "two bases are one list"
    BE_STALE = "the base was changed through another"
    BE_STRIDED = "the base, or an item of it, is not C-contiguous"
    HAVE_MOVED = "the base is no longer at the index of the list where it was found"


class Fact(NamedTuple):
    may: May
    base: Value
    other: Value | None = None


class Sharing:
    """A set of facts, each with the line that made it so. Facts about two bases are held both ways round."""

    def __init__(self, facts: dict[Fact, Position | None] | None = None) -> None:
        self.facts = dict(facts or {})

    def holds(self, may: May, base: Value, other: Value | None = None) -> bool:
        return Fact(may, base, other) in self.facts

    def add(self, may: May, base: Value, other: Value | None = None, position: Position | None = None) -> None:
        self.facts.setdefault(Fact(may, base, other), position)
        if other is not None:
            self.facts.setdefault(Fact(may, other, base), position)

    def partners(self, may: May, base: Value) -> list[Value]:
        return [fact.other for fact in self.facts if fact.base is base and fact.may is may and fact.other is not None]

    def share(self, holder: Value, source: Value) -> None:
        """`holder` comes to refer to memory of `source`."""
        for other in (source, *self.partners(May.SHARE, source)):
            self.add(May.SHARE, holder, other)

    def absorb(self, other: Sharing) -> bool:
        """Allow for what `other` allows. True if that is anything new."""
        count = len(self.facts)
        self.facts = other.facts | self.facts
        return len(self.facts) > count

    def passed_on(self, moves: Iterable[tuple[Value, Value]], survives: Callable[[Value], bool]) -> Sharing:
        """The facts after each (source, destination) base is passed on at once, and those that do not survive end."""
        destinations: dict[Value, list[Value]] = defaultdict(list)
        for source, destination in moves:
            destinations[source].append(destination)

        def names(base: Value) -> list[Value]:
            return [*destinations.get(base, ()), *[base] * survives(base)]

        after = Sharing()
        for (may, base, other), position in self.facts.items():
            for pair in itertools.product(names(base), [None] if other is None else names(other)):
                after.facts[Fact(may, *pair)] = position
        for source in destinations:
            for one, another in itertools.combinations(names(source), 2):
                after.add(May.SHARE, one, another)
                if isinstance(source.type, ListType):
                    after.add(May.BE_SAME_LIST, one, another)
        return after
