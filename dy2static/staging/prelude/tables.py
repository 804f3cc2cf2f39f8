"""The methods of dicts and sets whose keys depend on the data.

A table keeps its `_entries`, pairs of key and value, in order. Its `_slots` are an open-addressed index into them,
at most half full, with -1 for a free slot. `_entry`, `_slot` and their `_put` forms index these without checks.

An entry that is removed from a dict stays as a hole, which no slot points to, until the order is needed or the slots
are crowded. After the slots comes a number that falls from -1 with each hole. A set keeps no order, and so no holes.
"""

from __future__ import annotations

import collections
import math
from typing import Any

from dy2static.staging.prelude import NOTHING, same

FEWEST_SLOTS = 8


def search(table: Any, key: Any) -> Any:
    """The key's slot, and its place among the entries or else -1."""
    slots, place = table._slots, -1
    slot = table._scramble(key)
    if table._has_item_type and slots:
        slot &= len(slots) - 2
        while (place := table._slot(slot)) >= 0 and not table._same_key(table._entry(place)[0], key):
            slot = (slot + 1) & (len(slots) - 2)
    return slot, place


def find(table: Any, key: Any) -> Any:
    return search(table, key)[1]


def slot_of(table: Any, place: Any) -> Any:
    """The slot that points to an entry. For one that has none, the free slot that it would get."""
    mask = len(table._slots) - 2
    slot = table._scramble(table._entry(place)[0]) & mask
    while ((found := table._slot(slot)) >= 0) & (found != place):
        slot = (slot + 1) & mask
    return slot


def count_holes(table: Any) -> Any:
    return -1 - table._slot(len(table._slots) - 1) if table._slots else 0


def add_holes(table: Any, count: Any) -> None:
    last = len(table._slots) - 1
    table._put_slot(last, table._slot(last) - count)


def same_parts(table: Any, left: Any, right: Any) -> Any:
    return len(left) == len(right) and all(table._same_key(part, right[place]) for place, part in enumerate(left))


def index_all(table: Any) -> None:
    for slot in range(len(table._slots)):
        table._put_slot(slot, -1)
    for place in range(len(table._entries)):
        table._put_slot(slot_of(table, place), place)


def resize(table: Any) -> None:
    """Close the holes, and make the slots at most a quarter full. They have to be filled again afterwards."""
    entries, slots = table._entries, table._slots
    wanted = max(2 * len(slots) - 1, FEWEST_SLOTS + 1)
    if table._may_have_holes:
        kept, wanted = 0, FEWEST_SLOTS + 1
        for place in range(len(entries)):
            if table._slot(slot_of(table, place)) >= 0:
                table._move_entry(kept, place)
                kept += 1
                wanted = wanted if 4 * kept < wanted else 2 * wanted - 1
        for _ in range(len(entries) - kept):
            table._drop_entry(len(entries) - 1)
        for _ in range(len(slots) - wanted):
            table._drop_slot(len(slots) - 1)
    for _ in range(wanted - len(slots)):
        slots.append(-1)


def close_holes(table: Any) -> None:
    if count_holes(table):
        resize(table)
        index_all(table)


def append(table: Any, slot: Any, key: Any, value: Any) -> None:
    """`slot` is where a search for the key has just ended."""
    entries = table._entries
    table._check_findable(key)
    if is_crowded := 2 * len(entries) + 2 >= len(table._slots):
        resize(table)
    entries.append((key, value))
    if is_crowded:
        index_all(table)
    else:
        table._put_slot(slot, len(entries) - 1)


def enter(table: Any, key: Any, value: Any) -> None:
    """For a key that is known to be new."""
    append(table, search(table, key)[0], key, value)


def free_slot(table: Any, slot: Any) -> None:
    """Each later slot of the run moves back into the gap, unless a search would start after that."""
    mask = len(table._slots) - 2
    later = (slot + 1) & mask
    while (place := table._slot(later)) >= 0:
        if (later - table._scramble(table._entry(place)[0])) & mask >= (later - slot) & mask:
            table._put_slot(slot, place)
            slot = later
        later = (later + 1) & mask
    table._put_slot(slot, -1)


def store(table: Any, key: Any, value: Any) -> None:
    slot, place = search(table, key)
    if place < 0:
        append(table, slot, key, value)
    else:
        table._put_entry(place, (table._entry(place)[0], value))


def load(table: Any, key: Any) -> Any:
    if (place := find(table, key)) >= 0:
        return table._entry(place)[1]
    if type(table) is collections.Counter:
        return 0
    if (factory := getattr(table, "default_factory", None)) is None:
        raise KeyError(key)
    enter(table, key, factory())
    return table._entry(len(table._entries) - 1)[1]


def holds(table: Any, key: Any) -> Any:
    return find(table, key) >= 0


def holds_item(table: Any, item: Any) -> Any:
    if not (isinstance(item, tuple) and len(item) == 2):
        return False
    return (place := find(table, item[0])) >= 0 and bool(same(table._entry(place)[1], item[1]))


def get(table: Any, key: Any, default: Any = None, /) -> Any:
    return default if (place := find(table, key)) < 0 else table._entry(place)[1]


def setdefault(table: Any, key: Any, default: Any = None, /) -> Any:
    slot, place = search(table, key)
    if place < 0:
        append(table, slot, key, default)
        place = len(table._entries) - 1
    return table._entry(place)[1]


def pop(table: Any, key: Any, default: Any = NOTHING, /) -> Any:
    slot, place = search(table, key)
    if place >= 0:
        _, value = table._take_entry(place)
        if not table._keeps_order:
            last = len(table._entries) - 1
            table._put_slot(slot_of(table, last), place)
            table._move_entry(place, last)
            table._drop_entry(last)
        else:
            table._allow_holes()
            add_holes(table, 1)
        free_slot(table, slot)
        return value
    if default is NOTHING:
        raise KeyError(key)
    return default


def popitem(table: Any) -> Any:
    if not (table._has_item_type and table):
        raise KeyError("popitem(): dictionary is empty")
    entries = table._entries
    while table._may_have_holes and table._slot(slot_of(table, len(entries) - 1)) < 0:
        table._drop_entry(len(entries) - 1)
        add_holes(table, -1)
    free_slot(table, slot_of(table, len(entries) - 1))
    return entries.pop()


def clear(table: Any) -> None:
    table._entries.clear()
    table._slots.clear()


def add(table: Any, key: Any, /) -> None:
    slot, place = search(table, key)
    if place < 0:
        append(table, slot, key, None)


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


def _is_larger_set(other: Any, members: Any) -> Any:
    """Python then runs over the smaller one, and takes the keys from there."""
    return isinstance(other, (set, frozenset)) and len(other) > len(members)


def intersection(left: Any, right: Any, /) -> Any:
    common = set()
    if _is_larger_set(right, left):
        for key in unordered(left):
            if key in right:
                common.add(key)
    else:
        for key in unordered(right):
            if key in left:
                common.add(key)
    return common


def difference(left: Any, right: Any, /) -> Any:
    excluded = right if isinstance(right, (set, frozenset)) else set(right)
    return {key for key in unordered(left) if key not in excluded}


def symmetric_difference(left: Any, right: Any, /) -> Any:
    others = set(right)
    return union(difference(left, others), difference(others, left))


def issuperset(left: Any, right: Any, /) -> Any:
    return all(key in left for key in unordered(right))


def issubset(left: Any, right: Any, /) -> Any:
    return issuperset(right if isinstance(right, (set, frozenset)) else set(right), left)


def isdisjoint(left: Any, right: Any, /) -> Any:
    if _is_larger_set(right, left):
        return not any(key in right for key in unordered(left))
    return not any(key in left for key in unordered(right))


def intersection_update(table: Any, other: Any, /) -> None:
    common = intersection(table, other)
    table.clear()
    update(table, common)


def difference_update(table: Any, other: Any, /) -> None:
    for key in list(unordered(other)):  # it may be the table itself
        table.discard(key)


def symmetric_difference_update(table: Any, other: Any, /) -> None:
    for key in unordered(set(other)):
        if key in table:
            table.remove(key)
        else:
            table.add(key)


def equal(left: Any, right: Any) -> Any:
    if len(left) != len(right):
        return False
    if isinstance(left, dict):
        return all(key in left and same(left[key], value) for key, value in right.items())
    return issuperset(left, right)


def tamed(number: Any) -> Any:
    """A float times a power of two, such that an int64 holds its whole part and another its fraction."""
    while ((size := abs(number)) > 0) & (size < 2.0**-10) | (size >= 2.0**63) & (size < math.inf):
        number = number * (2.0**40 if size < 1 else 2.0**-40)
    return number
