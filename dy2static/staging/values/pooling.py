"""Decides which containers and records lie in pools. None does until a copy of its parts, or a row, will not do.

nodes.append(Node(v))       As a copy:  `nodes` has a column for each field of a Node
nodes[i].value += 1         In a pool:  the pool has those columns, and `nodes` holds numbers in it
"""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any

from dy2static.staging.attempt.plan import Maker, Site, pool_site
from dy2static.staging.attempt.session import current
from dy2static.staging.values import dicts, records
from dy2static.staging.values.abstract_values import AbstractValue, Compound, Either
from dy2static.staging.values.lists import Growing
from dy2static.staging.values.pools import PoolReference
from dy2static.staging.values.rows import AbstractRow

Collection = Compound | Growing | PoolReference

DEEPEST_COPY = 8  # items that nest deeper than this are taken to refer to each other
DEEPEST_ITEM = 16
TUPLE_LENGTHS = 2  # tuples of more lengths than this, in one place of a list's items, are taken to grow


def class_of(aval: Collection) -> tuple[type, object]:
    """With a deque's limit, a defaultdict's factory or a record's fields."""
    if not isinstance(aval, Compound):
        return aval.cls, aval.limit
    return aval.layout.cls, aval.layout.keys if records.is_changeable(aval.layout) else aval.layout.setting


def _sites(aval: Collection) -> frozenset[Site]:
    return (aval.record_sites or aval.sites) if isinstance(aval, Compound) else aval.sites


def can_pool(aval: AbstractValue | None) -> bool:
    """Not what comes from outside, whose changes must be replayed."""
    if isinstance(aval, AbstractRow):
        return True
    if not isinstance(aval, Collection) or {type(site) for site in _sites(aval)} != {Maker}:
        return False
    return not isinstance(aval, Compound) or _is_copy(aval)


def share_pool(sites: Iterable[Site]) -> None:
    """Stage again, unless all that is made at these sites is in one pool already."""
    session, sites = current(), set(map(pool_site, sites))
    pools, growing = session.plan.pools, session.plan.growing
    merged = frozenset(sites.union(*(pools.get(site, ()) for site in sites)))
    if any(pools.get(site) != merged for site in merged):
        session.end_scouting()
        for site in [site for site, item in growing.items() if site in merged or any(map(_is_copy, item.walk()))]:
            del growing[site]  # what it was found to hold may be out of date
        session.decide(pools.at(*merged, value=merged))


def _pool(*avals: Collection) -> None:
    for aval in avals:
        if isinstance(aval, AbstractRow):
            current().decide(current().plan.by_reference.at(*aval.sites))
    share_pool(site for aval in avals for site in _sites(aval))


def join_references(a: Any, b: Any) -> AbstractValue | None:
    """One of them is a reference. None keeps them apart."""
    if not (isinstance(a, Collection) and isinstance(b, Collection)) or class_of(a) != class_of(b):
        return None
    if can_pool(a) and can_pool(b):
        _pool(a, b)
    reference, other = (a, b) if isinstance(a, PoolReference) else (b, a)
    assert isinstance(reference, PoolReference)
    return reference if isinstance(other, PoolReference) or reference.takes(other) else None


def pool_nested(items: Iterable[AbstractValue]) -> None:
    """Give a pool to whatever these items hold that could have one."""
    for item in items:
        for part in item.walk():
            if isinstance(part, Compound):
                current().decide(current().plan.by_reference.at(*part.outer_sites))
            if isinstance(part, Collection) and can_pool(part):
                _pool(part)


def needs_references(items: Iterable[AbstractValue], joined: AbstractValue) -> bool:
    """Whether items nest on and on, or hold what grows, what differs in size, or a copy of what lies in a pool."""
    if any(isinstance(part, Growing) for item in items for part in item.walk()) or depth(joined) > DEEPEST_COPY:
        return True
    for choice in (part for part in joined.walk() if isinstance(part, Either)):
        copies = [each for each in choice.options if isinstance(each, Compound) and _is_copy(each)]
        classes = [
            *map(class_of, copies),
            *(class_of(each) for each in choice.options if isinstance(each, PoolReference)),
        ]
        if len(classes) > len(set(classes)):
            return True
    return False


def depth(aval: AbstractValue) -> int:
    return 1 + max(map(depth, aval.inner()), default=0)


def with_long_tuples(item: AbstractValue, site: Site) -> AbstractValue:
    """The item, with a reference wherever tuples of like items keep coming in new lengths (`path + (step,)`)."""
    if isinstance(item, Compound):
        return Compound(item.layout, [with_long_tuples(part, (site, place)) for place, part in enumerate(item.parts)])
    options = item.options if isinstance(item, Either) else []
    others = [each for each in options if not (isinstance(each, Compound) and each.layout.cls is tuple)]
    if any(isinstance(each, PoolReference) and each.cls is tuple for each in others):
        return Either(others) if len(others) > 1 else others[0]
    parts = [part for each in options if each not in others for part in each.inner()]
    dtypes = {tuple(getattr(carried, "dtype", None) for carried in part.types()) for part in parts}
    if len(options) - len(others) <= TUPLE_LENGTHS or len(dtypes) > 1:
        return item
    maker = Maker(site)
    if maker not in (plan := current().plan).pools:  # the caller decides on the item, and so stages again
        plan.adopt(plan.pools.at(maker, value=frozenset([maker])))
    return Either([*others, PoolReference(maker, tuple)]) if others else PoolReference(maker, tuple)


def _is_copy(aval: AbstractValue) -> bool:
    """Whether it holds the parts of something that could lie in a pool."""
    if not isinstance(aval, Compound):
        return isinstance(aval, AbstractRow)
    return aval.layout.cls in (list, collections.deque, *dicts.CLASSES) or records.is_changeable(aval.layout)
