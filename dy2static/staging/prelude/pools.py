"""Lists that each take a span of one long list. `spans[number]` has a list's start, its length and its room."""

from __future__ import annotations

from typing import Any


def insert(items: Any, spans: Any, number: Any, index: Any, item: Any) -> None:
    """An `index` of None appends. A full list grows where it is if it is the last, and otherwise moves to the end."""
    start, length, room = spans[number]
    if length == room:
        end = items.count()
        is_last = start + room == end
        for place in range(start, start if is_last else start + length):
            items.add(items.get(place))
        start, room = (start, length + 1) if is_last else (end, 2 * length + 1)
        for _ in range(room - length):
            items.add(item)
    if index is not None:
        for place in range(start + length, start + index, -1):
            items.put(place, items.get(place - 1))
    items.put(start + (length if index is None else index), item)
    spans[number] = (start, length + 1, room)


def delete(items: Any, spans: Any, number: Any, index: Any) -> None:
    start, length, room = spans[number]
    if index == 0:
        start, room = start + 1, room - 1
    else:
        for place in range(start + index, start + length - 1):
            items.put(place, items.get(place + 1))
    spans[number] = (start, length - 1, room)
