"""Objects, and dicts with names as keys, that change in place after the data has chosen among them.

Each is held by its number in a pool, which has a list for each field. Staged code holds a real instance with empty
fields, so that its class works as usual.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from dy2static import ops
from dy2static.ir.program import Value
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.plan import Site, pool_site
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.values.abstract_values import ABSENT, Exact
from dy2static.staging.values.lists import Growing, GrowingList
from dy2static.staging.values.pools import PooledList, PooledTable, PoolReference, pool_list


def is_changeable(layout: Layout) -> bool:
    """Whether it is that of a record that could lie in a pool."""
    cls = layout.cls
    if cls is dict or not layout.keys:
        return set(map(type, layout.keys)) == {str}
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    is_plain = objects.builtin_base(cls) is object and not objects.is_own(cls)
    return is_plain and not is_frozen and not issubclass(cls, Box)


@dataclass(eq=False)
class RecordReference(PoolReference):
    """`limit` has the names of the fields."""

    def flatten_exact(self, given: Exact) -> list[Value]:
        return [ops.to_value(current().objects.pooled[id(given.value)].number)]

    def rebuild(self, values: Iterator[Value]) -> Any:
        return self.occupy(Layout(self.cls, ()).make([]), ops.wrap(next(values)))

    def occupy(self, obj: Any, number: ops.Integer) -> Any:
        object_table = current().objects
        objects.refill(obj, {name: _InPool() for name in self.limit})
        object_table.pooled[id(obj)] = PooledRecord(self, number)
        object_table.freeze(obj)
        return obj

    def storage(self, *, of_slots: bool = False) -> list[GrowingList]:
        return list(map(self.column, self.limit))

    def column(self, name: str) -> GrowingList:
        item = current().plan.growing.get((self.site, self.limit, name), ABSENT)
        return pool_list(Growing(item, frozenset((site, self.limit, name) for site in self.sites)), name)

    def contents(self, items: list[Growing], columns: list[Any], number: int, made: dict[int, Any]) -> dict[Any, Any]:
        fields = zip(self.limit, items, columns)
        return {name: aval.item.restore((part[number] for part in parts), made) for name, aval, parts in fields}


@dataclass(frozen=True, eq=False)
class PooledRecord:
    reference: RecordReference
    number: Any

    def read(self, name: str) -> Any:
        return self.reference.column(name).at(self.number)

    def write(self, name: Hashable, value: Any) -> None:
        if not isinstance(name, str) or name not in self.reference.limit:
            refuse_data(
                f"The data chooses this {self.reference.cls.__name__}, so it cannot gain {objects.key_text(name)}.",
                "give it all of its fields when it is made.",
            )
        self.reference.column(name).put(self.number, value)


POOLED = (PooledList, PooledTable, PooledRecord)


class _InPool(StandIn):
    """What code that staging does not follow finds in a field."""

    __slots__ = ()

    def describe(self) -> str:
        return "a field of an object that the data chooses and that changes in place"


def new_record(made: Any, site: Site) -> Any:
    """Call when a record is complete. If those made here lie in a pool, its fields move there."""
    session, contents = current(), objects.parts(made) or {}
    object_table = session.objects
    if not is_changeable(Layout.of(made, contents)) or any(
        id(made) in each for each in (object_table.frozen, object_table.twins)
    ):
        return made
    if pool_site(site) not in session.plan.pools:
        object_table.record_sites[id(made)] = (made, frozenset([site]))
        return made
    reference = RecordReference(pool_site(site), type(made), tuple(contents))
    reference.occupy(made, reference.next_number())
    for name, value in contents.items():
        reference.column(name).append(value)
    return made
