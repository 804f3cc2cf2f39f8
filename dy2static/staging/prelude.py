"""Builtins and list methods spelled out in Python. They are staged like a user's helpers, loops and all."""

from __future__ import annotations

import collections
from typing import Any

NOTHING = object()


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


def contains(items: Any, wanted: Any) -> Any:
    return any_true(item == wanted for item in items)


def look_up(table: Any, wanted: Any, default: Any) -> Any:
    for key, value in table.items():
        if key == wanted:
            return value
    if default is NOTHING:
        raise KeyError(wanted)
    return default


def extend(items: Any, more: Any) -> None:
    if isinstance(more, (list, collections.deque)):
        for place in range(len(more)):  # it may be `items` itself
            items.append(more[place])
    else:
        for item in more:
            items.append(item)


def clear(items: Any) -> None:
    while items:
        items.pop()


def reverse(items: Any) -> None:
    last = len(items) - 1
    for low in range(len(items) // 2):
        items[low], items[last - low] = items[last - low], items[low]


def index(items: Any, wanted: Any) -> Any:
    for place, item in enumerate(items):
        if item == wanted:
            return place
    raise ValueError(f"{wanted!r} is not in list")


def count(items: Any, wanted: Any) -> Any:
    return total((1 for item in items if item == wanted), 0)


def remove(items: Any, wanted: Any) -> None:
    if wanted not in items:
        raise ValueError("list.remove(x): x not in list")
    del items[index(items, wanted)]


def sort(items: Any, key: Any, descending: Any) -> None:
    for place, item in enumerate(sorted(items, key=key, reverse=descending)):
        items[place] = item


def reordered(items: Any, order: Any) -> Any:
    return [items[place] for place in order]


def sliced(items: Any, part: Any) -> Any:
    return [items[place] for place in range(len(items))[part]]


def joined(left: Any, right: Any) -> Any:
    made = to_list(left)
    extend(made, right)
    return made


def repeated(items: Any, times: Any) -> Any:
    return [item for _ in range(times) for item in items]


def lists_equal(left: Any, right: Any) -> Any:
    return len(left) == len(right) and all_true(item == right[place] for place, item in enumerate(left))


def mapped(function: Any, items: Any) -> Any:
    return [function(item) for item in items]


def calling(function: Any) -> Any:
    """A Python function for a callable that is not one, such as a ufunc or a `functools.partial`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


def numbered(items: Any, number: Any) -> Any:
    for item in items:
        yield number, item
        number += 1


def filtered(keep: Any, items: Any) -> Any:
    for item in items:
        if item if keep is None else keep(item):
            yield item


def trim(items: Any, limit: int, end: int) -> None:
    if len(items) > limit:
        del items[end]


# The heap functions move items exactly as `heapq` does, since programs may look at the list.


def heap_rise(heap: Any, top: Any, place: Any, item: Any) -> None:
    while place > top and item < heap[(place - 1) // 2]:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = item


def heap_settle(heap: Any, top: Any, item: Any) -> None:
    """Open the place `top` down to a leaf along the smaller children, then let `item` rise from there."""
    place = top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    heap_rise(heap, top, place, item)


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    heap_rise(heap, 0, len(heap) - 1, item)


def heappop(heap: Any) -> Any:
    smallest, last = heap[0], heap.pop()
    if heap:
        heap_settle(heap, 0, last)
    return smallest


def heapreplace(heap: Any, item: Any) -> Any:
    smallest = heap[0]
    heap_settle(heap, 0, item)
    return smallest


def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any) -> None:
    for top in reversed(range(len(heap) // 2)):
        heap_settle(heap, top, heap[top])
