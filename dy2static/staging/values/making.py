"""What stands for a list, dict or set that the code has just made: itself, unless the plan says otherwise."""

from __future__ import annotations

import collections
from typing import Any

from dy2static.staging.attempt.plan import Site, pool_site
from dy2static.staging.attempt.session import current
from dy2static.staging.values import dicts
from dy2static.staging.values.abstract_values import AbstractValue
from dy2static.staging.values.lists import Growing, GrowingList
from dy2static.staging.values.pools import new_pooled
from dy2static.staging.values.records import new_record


def new_list(made: Any, site: Site | None = None) -> Any:
    session = current()
    if type(made) not in (list, collections.deque) or session.objects.sites_of(made):
        return made
    return _as_planned(made, site or session.list_site())


def new_table(made: Any) -> Any:
    session = current()
    if type(made) not in dicts.CLASSES:
        return made
    site = session.list_site()
    return made if id(new_record(made, site)) in session.objects.pooled else _as_planned(made, site)


def _as_planned(made: Any, site: Site) -> Any:
    session, sites = current(), frozenset([site])
    if pool_site(site) in session.plan.pools:
        return new_pooled(made, site)
    if site not in session.plan.growing:
        session.objects.note_sites(made, sites)
        return made
    grown = empty_like(made, session.plan.growing[site], sites)
    grown.take_all(made)
    return grown


def empty_like(made: Any, item: AbstractValue, sites: frozenset[Site]) -> GrowingList | dicts.GrowingTable:
    """A container of the same class that can grow."""
    if type(made) in dicts.CLASSES:
        table = dicts.AbstractTable(item, sites, type(made), getattr(made, "default_factory", None))
        return dicts.GrowingTable(table, table.new_columns())
    aval = Growing(item, sites, type(made), getattr(made, "maxlen", None))
    return GrowingList(aval, aval.new_columns())
