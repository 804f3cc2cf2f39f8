"""The methods of dicts and sets whose keys depend on the data.

A table keeps its `_entries`, pairs of key and value, in order. Its `_slots` are an open-addressed index into them,
at most half full, with -1 for a free slot. `_entry`, `_slot` and their `_put` forms index these without checks.
"""

from __future__ import annotations

import collections
from typing import Any

from dy2static.staging.prelude import NOTHING, same

FEWEST_SLOTS = 8


def find(table: Any, key: Any) -> Any:
    """The place of the key among the entries, or -1."""
    slots, place = table._slots, -1
    slot = table._scramble(key)
    if table._has_item_type and slots:
        slot &= len(slots) - 1
        while (place := table._slot(slot)) >= 0 and not table._same_key(table._entry(place)[0], key):
            slot = (slot + 1) & (len(slots) - 1)
    return place


def same_parts(table: Any, left: Any, right: Any) -> Any:
    return len(left) == len(right) and all(table._same_key(part, right[place]) for place, part in enumerate(left))


def index_from(table: Any, first: Any) -> None:
    """Give each entry from `first` on a slot. From 0, the old slots are dropped."""
    entries, slots = table._entries, table._slots
    for slot in range(len(slots) if first == 0 else 0):
        table._put_slot(slot, -1)
    for place in range(first, len(entries)):
        slot = table._scramble(table._entry(place)[0]) & (len(slots) - 1)
        while table._slot(slot) >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        table._put_slot(slot, place)


def append(table: Any, key: Any, value: Any) -> None:
    entries, slots = table._entries, table._slots
    table._check_findable(key)
    entries.append((key, value))
    is_crowded = 2 * len(entries) > len(slots)
    for _ in range(max(len(slots), FEWEST_SLOTS) if is_crowded else 0):
        slots.append(-1)
    index_from(table, 0 if is_crowded else len(entries) - 1)


def store(table: Any, key: Any, value: Any) -> None:
    if (place := find(table, key)) < 0:
        append(table, key, value)
    else:
        table._put_entry(place, (table._entry(place)[0], value))


def load(table: Any, key: Any) -> Any:
    if (place := find(table, key)) >= 0:
        return table._entry(place)[1]
    if type(table) is collections.Counter:
        return 0
    if (factory := getattr(table, "default_factory", None)) is None:
        raise KeyError(key)
    append(table, key, factory())
    return table._entry(len(table) - 1)[1]


def holds(table: Any, key: Any) -> Any:
    return find(table, key) >= 0


def get(table: Any, key: Any, default: Any = None, /) -> Any:
    return default if (place := find(table, key)) < 0 else table._entry(place)[1]


def setdefault(table: Any, key: Any, default: Any = None, /) -> Any:
    if (place := find(table, key)) < 0:
        place = len(table)
        append(table, key, default)
    return table._entry(place)[1]


def pop(table: Any, key: Any, default: Any = NOTHING, /) -> Any:
    if (place := find(table, key)) >= 0:
        _, value = table._entries.pop(place)
        index_from(table, 0)
        return value
    if default is NOTHING:
        raise KeyError(key)
    return default


def popitem(table: Any) -> Any:
    if not table:
        raise KeyError("popitem(): dictionary is empty")
    entry = table._entries.pop()
    index_from(table, 0)
    return entry


def clear(table: Any) -> None:
    table._entries.clear()
    table._slots.clear()


def add(table: Any, key: Any, /) -> None:
    if find(table, key) < 0:
        append(table, key, None)


def discard(table: Any, key: Any, /) -> None:
    pop(table, key, None)


def remove(table: Any, key: Any, /) -> None:
    pop(table, key)


def most_common(table: Any, n: Any = None) -> Any:
    ranked = sorted(table.items(), key=lambda entry: entry[1], reverse=True)
    return ranked if n is None else ranked[: max(n, 0)]


def total(table: Any) -> Any:
    return sum(table.values())


# These also take plain dicts and sets, which start to grow when they must.


def unordered(items: Any) -> Any:
    """For a loop whose outcome does not depend on the order. Staging lets that run over a set that grows."""
    return items


def update(table: Any, other: Any = (), /, **named: Any) -> Any:
    if isinstance(table, set):
        for key in unordered(other):
            table.add(key)
    elif isinstance(table, collections.Counter):
        for key, count in other.items() if isinstance(other, dict) else ((key, 1) for key in other):
            table[key] = table.get(key, 0) + count
    else:
        for key, value in other.items() if isinstance(other, dict) else other:
            table[key] = value
    if named:
        update(table, named)


def filled(table: Any, other: Any = (), /, **named: Any) -> Any:
    update(table, other, **named)
    return table


def from_keys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}


def union(left: Any, right: Any, /) -> Any:
    return filled(filled(set() if isinstance(left, set) else {}, left), right)


def intersection(left: Any, right: Any, /) -> Any:
    return {key for key in unordered(right) if key in left}


def difference(left: Any, right: Any, /) -> Any:
    excluded = right if isinstance(right, (set, frozenset)) else set(right)
    return {key for key in unordered(left) if key not in excluded}


def symmetric_difference(left: Any, right: Any, /) -> Any:
    others = set(right)
    return union(difference(left, others), difference(others, left))


def issuperset(left: Any, right: Any, /) -> Any:
    return all(key in left for key in unordered(right))


def issubset(left: Any, right: Any, /) -> Any:
    return issuperset(set(right), left)


def isdisjoint(left: Any, right: Any, /) -> Any:
    return not any(key in left for key in unordered(right))


def replace_all(table: Any, other: Any) -> Any:
    table.clear()
    return filled(table, other)


def equal(left: Any, right: Any) -> Any:
    if len(left) != len(right):
        return False
    if isinstance(left, dict):
        return all(key in left and same(left[key], value) for key, value in right.items())
    return issuperset(left, right)
