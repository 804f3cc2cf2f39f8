"""Neighbouring columns, such as `a[rows, 0]` and `a[rows, 1]`: one load for each lane, and a transposition."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from dy2static.common.optimizations import is_on
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Emitter, Val
from dy2static.runtime.native.expressions import Load, Node

Record: TypeAlias = dict[Load, int]  # each field's position, in order

_RECORD_BYTES = 16  # shuffles are cheap within this many
# For records of two and of four fields: rounds of shuffles, each of which takes two vectors and gives two.
_ROUNDS: dict[int, list[Sequence[Sequence[int]]]] = {
    2: [((0, 2), (1, 3))],
    4: [((0, 4, 1, 5), (2, 6, 3, 7)), ((0, 1, 4, 5), (2, 3, 6, 7))],
}


def find_records(places: Sequence[Load], lanes: int) -> Iterator[Record]:
    """Both ends of a record are among the places, so all of it is the array's memory."""
    columns: dict[object, list[tuple[int, Load]]] = defaultdict(list)
    for place in places:
        index, size = place.index, place.dtype.itemsize
        if isinstance(index.offset, int) and place.dtype.kind in "iuf" and size >= 4 and lanes * size >= _RECORD_BYTES:
            columns[place.data, place.base, place.dtype, index.steps, index.picks].append((index.offset, place))
    for left in columns.values():
        left.sort(key=lambda pair: pair[0])
        while len(left) > 1 and is_on("records"):
            first, size = left[0][0], left[0][1].dtype.itemsize
            offsets = range(first, first + _RECORD_BYTES, size)
            record = {place: offsets.index(offset) for offset, place in left if offset in offsets}
            is_whole = len(offsets) - 1 in record.values()
            left[:] = [pair for pair in left[1:] if not (is_whole and pair[1] in record)]
            if is_whole:
                yield record


def load_fields(code: Emitter, record: Record, starts: Sequence[Val]) -> dict[Node, Number]:
    """`starts` has the record's address in each lane."""
    dtype, lanes = next(iter(record)).dtype, len(starts)
    count = _RECORD_BYTES // dtype.itemsize
    loaded = [arithmetic.load(code, dtype, start, count, count, movable=True)[0] for start in starts]
    rows = [_joined(code, loaded[first::count]) for first in range(count)]

    def within_records(picks: Sequence[int]) -> list[int]:
        return [first + pick % count + pick // count * lanes for first in range(0, lanes, count) for pick in picks]

    for number, pair in enumerate(_ROUNDS[count]):
        sides = [(rows[0], rows[2]), (rows[1], rows[3])] if number else zip(rows[::2], rows[1::2])
        rows = [arithmetic.shuffle(code, a, b, within_records(picks)) for a, b in sides for picks in pair]
    return {place: (rows[position],) for place, position in record.items()}


def _joined(code: Emitter, vectors: Sequence[Val]) -> Val:
    if len(vectors) == 1:
        return vectors[0]
    low, high = _joined(code, vectors[: len(vectors) // 2]), _joined(code, vectors[len(vectors) // 2 :])
    return arithmetic.shuffle(code, low, high, range(2 * arithmetic.lane_count((low,))))
