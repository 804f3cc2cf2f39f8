"""Lists that each take a span of one long list.

`spans[number]` has a list's start and its length, and the places where the room around it begins and ends.
"""

from __future__ import annotations

from typing import Any


def insert(items: Any, spans: Any, number: Any, index: Any, item: Any) -> None:
    """An `index` of None appends. The items on the shorter side make way."""
    start, length, low, high = spans[number]
    at_front = index is not None and 2 * index < length
    if start == low if at_front else start + length == high:
        # A list that has shrunk moves within its room, and the last one grows where it is. Any other moves to the end.
        end, is_roomy = items.count(), high - low > 2 * length + 1
        if not at_front and not is_roomy and high == end:
            items.add(item)
            high += 1
        else:
            if not is_roomy:
                low, high = end, end + 2 * length + 2
                for _ in range(high - low):
                    items.add(item)
            first = low + (0 if index is None else (high - low - length) // 2)
            for done in range(length):
                offset = length - 1 - done if first > start else done
                items.put(first + offset, items.get(start + offset))
            start = first
    if at_front:
        start -= 1
        for place in range(start, start + index):
            items.put(place, items.get(place + 1))
    elif index is not None:
        for place in range(start + length, start + index, -1):
            items.put(place, items.get(place - 1))
    items.put(start + (length if index is None else index), item)
    spans[number] = (start, length + 1, low, high)


def delete(items: Any, spans: Any, number: Any, index: Any) -> None:
    start, length, low, high = spans[number]
    at_front = 2 * index < length - 1
    step, place = -1 if at_front else 1, start + index
    for _ in range(index if at_front else length - 1 - index):
        items.put(place, items.get(place + step))
        place += step
    spans[number] = (start + at_front, length - 1, low, high)
