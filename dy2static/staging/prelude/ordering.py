"""`heapq` and `bisect`. Each moves items as the original does."""

from __future__ import annotations

from typing import Any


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


def nsmallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


def nlargest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def _place_in(items: Any, low: Any, high: Any, key: Any, goes_before: Any) -> Any:
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(items) if high is None else high
    while low < high:
        middle = (low + high) // 2
        if goes_before(items[middle] if key is None else key(items[middle])):
            high = middle
        else:
            low = middle + 1
    return int(low)


def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _place_in(a, lo, hi, key, lambda item: not item < x)


def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _place_in(a, lo, hi, key, lambda item: x < item)


def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)
