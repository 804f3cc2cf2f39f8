"""Builtins and list methods spelled out in Python. They are staged like a user's helpers, loops and all."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

NOTHING = object()


def owns(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a module of this package."""
    return namespace.get("__package__") == __name__


def to_list(items: Any) -> Any:
    made = []
    for item in items:
        made.append(item)
    return made


def to_deque(items: Any) -> Any:
    made: Any = collections.deque()
    for item in items:
        made.append(item)
    return made


def total(items: Any, start: Any) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Any, start: Any) -> Any:
    for item in items:
        start = start * item
    return start


def fold(function: Any, items: Any, result: Any) -> Any:
    for item in items:
        result = item if result is NOTHING else function(result, item)
    if result is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def any_true(items: Any) -> Any:
    found = False
    for item in items:
        if item:
            found = True
            break
    return found


def all_true(items: Any) -> Any:
    return not any_true(not item for item in items)


def extreme(items: Any, beats: Any, default: Any, complaint: str) -> Any:
    best = NOTHING
    for item in items:
        if best is NOTHING or beats(item, best):
            best = item
    if best is not NOTHING:
        return best
    if default is NOTHING:
        raise ValueError(complaint)
    return default


def extreme_by(items: Any, key: Any, beats: Any, default: Any, complaint: str) -> Any:
    ranked = (None, default) if default is not NOTHING else NOTHING
    return extreme(((key(item), item) for item in items), lambda a, b: beats(a[0], b[0]), ranked, complaint)[1]


def first(items: Any, default: Any) -> Any:
    for item in items:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


def same(item: Any, wanted: Any) -> Any:
    """How containers compare their items. Staging adds that an object is the same as itself, even a NaN."""
    return item == wanted


def in_turn(items: Any, place: Any) -> Any:
    """Tells staging that no item is read twice, so that copying them makes no duplicates."""
    return items[place]


def contains(items: Any, wanted: Any) -> Any:
    if isinstance(items, (set, frozenset, dict)):
        exact = _as_key(wanted)
        return any_true(same(key.item() if isinstance(key, np.inexact) else key, exact) for key in items)
    return any_true(same(item, wanted) for item in items)


def _as_key(wanted: Any) -> Any:
    """Keys go by their hash, so a float equals one only exactly, and not once either has been rounded to float32."""
    if isinstance(wanted, tuple):
        return tuple([_as_key(part) for part in wanted])
    return wanted.item() if isinstance(wanted, np.inexact) else wanted


def look_up(table: Any, wanted: Any, default: Any) -> Any:
    exact = _as_key(wanted)
    for key, value in table.items():
        stored = key.item() if isinstance(key, np.inexact) else key
        if isinstance(key, tuple) == isinstance(wanted, tuple) and stored == exact:
            return value
    if default is NOTHING:
        raise KeyError(wanted)
    return default


def extend(items: Any, more: Any) -> None:
    if isinstance(more, (list, collections.deque)):
        for place in range(len(more)):  # it may be `items` itself
            items.append(in_turn(more, place))
    else:
        for item in more:
            items.append(item)


def clear(items: Any) -> None:
    while items:
        items.pop()


def reverse(items: Any) -> None:
    last = len(items) - 1
    for low in range(len(items) // 2):
        items[low], items[last - low] = in_turn(items, last - low), in_turn(items, low)


def index(items: Any, wanted: Any) -> Any:
    for place, item in enumerate(items):
        if same(item, wanted):
            return place
    raise ValueError(f"{wanted!r} is not in list")


def count(items: Any, wanted: Any) -> Any:
    return total((1 for item in items if same(item, wanted)), 0)


def remove(items: Any, wanted: Any) -> None:
    if wanted not in items:
        raise ValueError("list.remove(x): x not in list")
    del items[index(items, wanted)]


def sort(items: Any, *, key: Any = None, reverse: Any = False) -> None:
    for place, item in enumerate(sorted(items, key=key, reverse=reverse)):
        items[place] = item


def reordered(items: Any, order: Any) -> Any:
    return [in_turn(items, place) for place in order]


def sliced(items: Any, part: Any) -> Any:
    return [in_turn(items, place) for place in range(len(items))[part]]


def replace_slice(items: Any, part: Any, new: Any) -> None:
    """`items[part] = new`, where `new` is a list of its own."""
    places = range(len(items))[part]
    if part.step is not None and part.step != 1:
        if len(new) != len(places):
            raise ValueError(f"attempt to assign sequence of size {len(new)} to extended slice of size {len(places)}")
    else:
        if len(new) < len(places):
            close_gap(items, places.start + len(new), len(places) - len(new))
        if len(new) > len(places):
            open_gap(items, places.start + len(places), len(new) - len(places), new[0])
    for offset, item in enumerate(new):
        items[places.start + offset * places.step] = item


def delete_slice(items: Any, part: Any) -> None:
    places = range(len(items))[part]
    if part.step is None or part.step == 1:
        close_gap(items, places.start, len(places))
    elif is_replayed(items):
        for place in sorted(places, reverse=True):
            del items[place]
    elif places:
        kept, stride = min(places[0], places[-1]), abs(places.step)
        lowest, highest = kept, max(places[0], places[-1])
        for place in range(lowest, len(items)):
            if place > highest or (place - lowest) % stride:
                move(items, kept, place)
                kept += 1
        for _ in places:
            items.pop()


def move(items: Any, target: Any, source: Any) -> None:
    items[target] = items[source]


def is_replayed(items: Any) -> Any:
    """Staging tells whether a real list has to follow each change to this one."""
    return False


def _is_quicker_singly(count: Any, before: Any, after: Any) -> Any:
    """One insertion or deletion moves the shorter side, as a block, which is several times as quick as item by item."""
    return count * min(before, after) <= 8 * after


def close_gap(items: Any, start: Any, count: Any) -> None:
    after = len(items) - start - count
    if not is_replayed(items) and not _is_quicker_singly(count, start, after):
        for place in range(start, start + after):
            move(items, place, place + count)
        start, after = start + after, 0
    for done in range(count):
        del items[start if start < after else start + count - 1 - done]


def open_gap(items: Any, start: Any, count: Any, filler: Any) -> None:
    after = len(items) - start
    moves = not is_replayed(items) and not _is_quicker_singly(count, start, after)
    for done in range(count):
        items.insert(len(items) if moves else start if start < after else start + done, filler)
    if moves:
        for place in range(start + after - 1, start - 1, -1):
            move(items, place + count, place)


def extend_left(items: Any, more: Any) -> None:
    for item in to_list(more):
        items.appendleft(item)


def rotate(items: Any, steps: Any = 1) -> None:
    rightwards = steps % len(items) if items else 0
    if 2 * rightwards <= len(items):
        for _ in range(rightwards):
            items.appendleft(items.pop())
    else:
        for _ in range(len(items) - rightwards):
            items.append(items.popleft())


def column(rows: Any, place: int) -> Any:
    return tuple(row[place] for row in rows)


def lists_ordered(left: Any, right: Any, holds: Any) -> Any:
    for a, b in zip(left, right):
        if not same(a, b):
            return holds(a, b)
    return holds(len(left), len(right))


def joined(left: Any, right: Any) -> Any:
    made = to_list(left)
    extend(made, right)
    return made


def repeated(items: Any, times: Any) -> Any:
    return [item for _ in range(times) for item in items]


def repeat_in_place(items: Any, times: Any) -> Any:
    made = repeated(items, times)
    items.clear()
    extend(items, made)
    return items


def lists_equal(left: Any, right: Any) -> Any:
    return len(left) == len(right) and all_true(same(item, right[place]) for place, item in enumerate(left))


def mapped(function: Any, items: Any) -> Any:
    return [function(item) for item in items]


def call_on_each(function: Any, items: Any) -> None:
    for item in items:
        function(item)


def calling(function: Any) -> Any:
    """A Python function for a callable that is not one, such as a ufunc or a `functools.partial`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


def leave(status: Any = NOTHING) -> None:
    raise SystemExit if status is NOTHING else SystemExit(status)


def trim(items: Any, limit: int, end: int) -> None:
    if len(items) > limit:
        del items[end]


def flipped(array: Any, axes: Any) -> Any:
    """`np.flip`, along axes that the data chooses."""
    array = np.asarray(array)
    counts = np.zeros(array.ndim, int)
    for axis in axes:
        counts[axis] += 1
    if (counts > 1).any():
        raise ValueError("repeated axis")
    for axis in range(array.ndim):
        array = np.flip(array, axis) if counts[axis] else array
    return array
