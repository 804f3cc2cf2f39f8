"""Where it could show that a list that grows, or a join, holds copies of objects rather than the objects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dy2static.ir.program import Value
from dy2static.staging.attempt.plan import Site

Sites = frozenset[Site]


class Copies:
    """Follows containers and records into growing lists, and from one such list to another.

    `[d, d]` must come back from the Program as one dict twice, so such a list has to hold its items by reference.
    Most lists get each object once, and stay copies, which are quicker and can be saved.
    """

    def __init__(self) -> None:
        self.numbers: set[Value] = set()  # those that were copied, and their copies
        self._taken_once: set[int] = set()
        self._repeating: set[Site] = set()
        self._stores: defaultdict[Site, defaultdict[Site, set[Site]]] = defaultdict(lambda: defaultdict(set))

    def take_once(self, objects: Iterable[Any]) -> None:
        """These were read from a list by something that reads no item twice."""
        self._taken_once.update(map(id, objects))

    def store(self, obj: Any, target: Sites, source: Sites, statement: Site, *, is_copy: bool, repeats: bool) -> None:
        """`source` is the list that `obj` was read from. The `statement` `repeats` if it can meet one object again."""
        if repeats or (is_copy and id(obj) not in self._taken_once):
            self._repeating |= target
        self._taken_once.discard(id(obj))
        for site in target:
            for origin in source:
                self._stores[site][origin].add(statement)

    def may_repeat(self, holders: list[Sites]) -> bool:
        """Whether one object may be in two places of these lists, or of the lists that filled them."""
        seen: set[Site] = set()
        for sites in holders:
            origins = self._origins(sites)
            twice = any(len(statements) > 1 for site in origins for statements in self._stores[site].values())
            if twice or not origins.isdisjoint(seen | self._repeating):
                return True
            seen |= origins
        return False

    def _origins(self, sites: Sites) -> set[Site]:
        found, pending = set(), list(sites)
        while pending:
            if (site := pending.pop()) not in found:
                found.add(site)
                pending += self._stores[site]
        return found
