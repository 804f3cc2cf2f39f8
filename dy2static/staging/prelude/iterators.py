"""`itertools`, and the builtins that wrap an iterable, as generators that a loop can stage as part of itself."""

from __future__ import annotations

from typing import Any

from dy2static.staging.prelude import NOTHING


def numbered(items: Any, number: int) -> Any:
    for item in items:
        yield number, item
        number += 1


def mapping(function: Any, items: Any) -> Any:
    for item in items:
        yield function(item)


def filtered(keep: Any, items: Any) -> Any:
    for item in items:
        if item if keep is None else keep(item):
            yield item


def zipped(before: Any, items: Any, after: Any) -> Any:
    """`zip(*before, items, *after)` for sequences around a generator, which is advanced no further than there."""
    place = 0
    if all(len(each) for each in before):
        for item in items:
            if any(place >= len(each) for each in after):
                return
            yield (*[each[place] for each in before], item, *[each[place] for each in after])
            place += 1
            if any(place >= len(each) for each in before):
                return


def drawn(iterator: Any) -> Any:
    """The items of an object with a `__next__` of the user's."""
    while True:
        try:
            item = next(iterator)
        except StopIteration:
            return
        yield item


def from_iterable(iterables: Any, /) -> Any:
    for items in iterables:
        yield from items


def chain(*iterables: Any) -> Any:
    return from_iterable(iterables)


def filterfalse(drop: Any, items: Any, /) -> Any:
    for item in items:
        if not (item if drop is None else drop(item)):
            yield item


def takewhile(keep: Any, items: Any, /) -> Any:
    for item in items:
        if not keep(item):
            return
        yield item


def dropwhile(drop: Any, items: Any, /) -> Any:
    dropping = True
    for item in items:
        if not (dropping and drop(item)):
            dropping = False
            yield item


def compress(data: Any, selectors: Any) -> Any:
    for item, selected in zip(data, selectors):
        if selected:
            yield item


def starmap(function: Any, items: Any, /) -> Any:
    for item in items:
        yield function(*item)


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total = NOTHING
    if initial is not None:
        total = initial
        yield total
    for item in iterable:
        total = item if total is NOTHING else total + item if func is None else func(total, item)
        yield total


def pairwise(items: Any, /) -> Any:
    previous = NOTHING
    for item in items:
        if previous is not NOTHING:
            yield previous, item
        previous = item


def sliced(items: Any, start: int, stop: int | None, step: int) -> Any:
    place = 0
    if stop is None or max(start, stop) > 0:
        for item in items:
            if place >= start and (stop is None or place < stop) and (place - start) % step == 0:
                yield item
            place += 1
            if stop is not None and place >= max(start, stop):
                return


def choosing(pool: Any, count: int, start: int, gap: int) -> Any:
    """`combinations` from the place `start` on, or with a `gap` of 0, `combinations_with_replacement`."""
    if count == 0:
        yield ()
    else:
        for place in range(start, len(pool)):
            for rest in choosing(pool, count - 1, place + gap, gap):
                yield (pool[place], *rest)


def arranging(pool: Any, count: int, taken: Any) -> Any:
    """`permutations` of the items that are not at the places `taken`."""
    if count == 0:
        yield ()
    else:
        for place in range(len(pool)):
            if place not in taken:
                for rest in arranging(pool, count - 1, (*taken, place)):
                    yield (pool[place], *rest)


def push_in_step(items: Any, advance: Any, emit: Any) -> None:
    """A loop over an opaque wrapper of `items`. `emit` is its body, and says whether to stop."""
    for item in items:
        advance(False)
        if emit(item):
            return
    advance(True)


def push_drawn(draw: Any, emit: Any) -> None:
    while True:
        is_there, item = draw()
        if not is_there or emit(item):
            return
