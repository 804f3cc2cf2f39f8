#!/usr/bin/env python3
"""Measure how the operations of containers that a function makes grow with their size, against Python's.

    python benchmarks/containers.py [NAME ...]

Each program does about n operations on a container of about n items. Its time is the least CPU time of a few warm
calls, at n and at 10n. Work that is linear grows about 10 times, and work that is quadratic about 100 times.
"""

from __future__ import annotations

import collections
import sys
import time
from collections.abc import Callable

import numpy as np

from dy2static import to_static

SIZE = 10_000
NAMES = tuple(f"name {number}" for number in range(12))


def string_keys(x):
    counts = {}
    for value in x.tolist():
        key = f"item {value}"
        counts[key] = counts.get(key, 0) + 1
    return len(counts)


def string_and_number_keys(x):
    counts = collections.Counter()
    for value in x.tolist():
        counts[NAMES[value % 12], value // 12] += 1
    return len(counts)


def tiny_float_keys(x):
    return len({value * 1e-30 for value in x.tolist()})


def huge_float_keys(x):
    return len({value * 1e30 for value in x.tolist()})


def keys_that_differ_in_high_bits(x):
    return len({value << 44 for value in x.tolist()})


def removal_from_a_dict(x):
    places = {value: place for place, value in enumerate(x.tolist())}
    return sum(places.pop(value, 0) for value in range(len(x)))


def removal_from_a_set(x):
    members = set(x.tolist())
    for value in range(0, len(x), 2):
        members.discard(value)
    return len(members)


def popitem(x):
    places, total = {value: place for place, value in enumerate(x.tolist())}, 0
    while places:
        total += places.popitem()[1]
    return total


def popleft(x):
    queue, total = collections.deque(x.tolist()), 0
    for value in x.tolist():
        total += queue.popleft()
        queue.append(value)
    return total


def appendleft(x):
    queue = collections.deque()
    for value in x.tolist():
        queue.appendleft(value)
    return queue[0] + len(queue)


def appendleft_in_a_list_of_deques(x):
    queues = [collections.deque() for _ in range(5)]
    for value in x.tolist():
        queues[value % 5].appendleft(value)
    return queues[0][0]


def rotation(x):
    ring = collections.deque(x.tolist())
    for value in x.tolist():
        ring.rotate(value % 5 - 2)
    return ring[0]


def slice_insertion(x):
    items, half = x.tolist(), len(x) // 2
    for _ in range(10):
        items[half:half] = items[:half]
    return items[-half]


def slice_deletion(x):
    items = x.tolist()
    for _ in range(10):
        del items[len(items) // 4 : len(items) // 3]
        del items[::50]
    return items[-1] + len(items)


def key_in_keys(x):
    places = {value: place for place, value in enumerate(x.tolist())}
    return sum(value in places.keys() for value in range(len(x)))  # noqa: SIM118


def small_set_with_a_big_one(x):
    big, found = set(x.tolist()), 0
    for value in x.tolist():
        small = {value + 1, value + 2}
        found += len(small & big) + small.isdisjoint(big) + small.issubset(big)
        big -= small
    return found


def string_that_grows(x):
    text = ""
    for value in x.tolist():
        text += "even " if value % 2 == 0 else "odd "
    return len(text)


def lists_that_are_replaced(x):
    rows = [[] for _ in range(10)]
    for step, value in enumerate(x.tolist()):
        rows[value % 10].append(value)
        rows[step % 10] = [value]
    return sum(len(row) for row in rows)


PROGRAMS = (
    *(string_keys, string_and_number_keys, tiny_float_keys, huge_float_keys, keys_that_differ_in_high_bits),
    *(removal_from_a_dict, removal_from_a_set, popitem, popleft, appendleft, appendleft_in_a_list_of_deques, rotation),
    *(slice_insertion, slice_deletion, key_in_keys, small_set_with_a_big_one, string_that_grows),
    lists_that_are_replaced,
)


def seconds(function: Callable[[np.ndarray], int], x: np.ndarray) -> float:
    def once() -> float:
        start = time.process_time()
        function(x)
        return time.process_time() - start

    return min(once() for _ in range(4))


def row(program: Callable[[np.ndarray], int]) -> str:
    compiled, inputs = to_static(program), [np.random.default_rng(0).integers(n, size=n) for n in (SIZE, 10 * SIZE)]
    if any(compiled(x) != program(x) for x in inputs):
        raise AssertionError(f"{program.__name__} differs from Python")
    (small, large), (plain_small, plain_large) = ([seconds(each, x) for x in inputs] for each in (compiled, program))
    figures = (
        f"{large / small:.0f} | {plain_large / plain_small:.0f} | {plain_small / small:.1f} | {plain_large / large:.1f}"
    )
    return f"| {program.__name__.replace('_', ' ')} | {figures} |"


def report(names: list[str] | None = None) -> list[str]:
    """The rows of a Markdown table."""
    heading = f"| Program | Growth | Python's growth | Speed at {SIZE:,} | Speed at {10 * SIZE:,} |"
    rows = [row(program) for program in PROGRAMS if not names or program.__name__ in names]
    return [heading, "|---|--:|--:|--:|--:|", *rows]


if __name__ == "__main__":
    print("\n".join(report(sys.argv[1:])))
