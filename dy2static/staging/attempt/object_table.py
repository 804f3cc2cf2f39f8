"""What staging knows about particular Python objects. Entries keep their objects alive, so ids stay unique."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dy2static.common.errors import Position
from dy2static.ir.program import Value
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.copies import Copies
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.plan import Site


@dataclass
class Twin:
    """An object in staged code that corresponds to a real one at run time, to which its changes are replayed.

    The real one comes from `source`, or is the result `value` of the op that built it to be stored outside.
    """

    staged: Any
    source: Source | None
    value: Value | None = None
    changed: bool = False
    compared: bool = False


@dataclass
class ObjectTable:
    twins: dict[int, Twin] = field(default_factory=dict)
    loaded: dict[int, tuple[Source, Any]] = field(default_factory=dict)  # by the id of the real object
    tuple_sources: dict[int, tuple[Any, Source]] = field(default_factory=dict)  # by the id of the copy
    # For a partial or a function that stands for an outside one, by its id: whose attributes it has.
    originals: dict[int, tuple[Any, Source]] = field(default_factory=dict)
    list_sites: dict[int, tuple[Any, frozenset[Site]]] = field(default_factory=dict)
    outgrown: dict[int, Any] = field(default_factory=dict)  # what a scout uses for a list that has to grow
    record_sites: dict[int, tuple[Any, frozenset[Site]]] = field(default_factory=dict)
    outer_sites: dict[int, frozenset[Site]] = field(default_factory=dict)  # for a copy read from a growing list
    pooled: dict[int, Any] = field(default_factory=dict)  # for a record whose fields lie in a pool
    # Objects that stand for, or are copied into, others. A change to one would be missed through the other.
    frozen: set[int] = field(default_factory=set)
    # Stores to globals, cells and attributes of outside objects, by place.
    overlay: dict[tuple[int, str], Any] = field(default_factory=dict)
    places: dict[tuple[int, str], Any] = field(default_factory=dict)
    read_places: dict[tuple[int, str], Any] = field(default_factory=dict)
    classes: dict[int, type] = field(default_factory=dict)  # whose bases are guarded
    asked: list[Source] = field(default_factory=list)  # library objects that the guards read for the Program
    copied_late: list[tuple[str, Position | None]] = field(default_factory=list)  # answers that a write may precede
    decimal_settings: Any = None  # those of the call, once they are guarded
    data_loads: int = 0  # of anything but code, each time it is read
    is_rehearsing: bool = False
    copies: Copies = field(default_factory=Copies)
    custom_classes: dict[int, tuple[type, bool]] = field(default_factory=dict)  # whether special methods are staged
    sentinels: set[object] = field(default_factory=set)  # each `object()` from outside
    has_custom_keys: bool = False
    admitted_tables: set[int] = field(default_factory=set)  # copies of outside dicts and sets, with checked keys
    pool_lists: dict[Hashable, Any] = field(default_factory=dict)
    member_lists: set[Value] = field(default_factory=set)  # a column of each of those that give members their numbers
    snapshots: list[Any] = field(default_factory=list)
    _watched: dict[int, tuple[Any, dict[Any, Any]]] = field(default_factory=dict)

    def source_of(self, obj: object) -> Source | None:
        twin = self.twins.get(id(obj))
        return twin.source if twin else None

    def is_outside(self, obj: object) -> bool:
        """Whether this is the caller's own object, which staging must never change."""
        source = self.source_of(obj)
        return source is not None and source.value is obj

    def sites_of(self, items: object) -> frozenset[Site]:
        return self.list_sites.get(id(items), (None, frozenset()))[1]

    def note_sites(self, items: object, sites: frozenset[Site]) -> None:
        self.list_sites[id(items)] = (items, sites)

    def freeze(self, obj: object) -> None:
        self.frozen.add(id(obj))
        self.watch(obj)

    def watch(self, obj: object) -> None:
        """From now on, `unseen_changes` reports this object if it changes without `accept`."""
        contents = objects.parts(obj)
        if contents is not None:
            self._watched.setdefault(id(obj), (obj, contents))

    def accept(self, obj: object) -> None:
        if self._watched.pop(id(obj), None):
            self.watch(obj)

    def has_changed(self, obj: object) -> bool:
        watched = self._watched.get(id(obj))
        return watched is not None and not objects.same_parts(objects.parts(obj) or {}, watched[1])

    def unseen_changes(self) -> Iterator[Any]:
        return (obj for obj, _ in list(self._watched.values()) if self.has_changed(obj))

    def note_compared(self, *roots: Any) -> None:
        """Which of the outside objects in here are one and the same now matters."""
        for obj in objects.reachable(roots):
            if twin := self.twins.get(id(obj)):
                twin.compared = True
