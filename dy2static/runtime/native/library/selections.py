"""Sorts of which only the first or last few places are read, as in `np.argsort(x)[:k]`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import find_readers, is_array, number, operands_if
from dy2static.ir.program import Op, Program, Value
from dy2static.ir.types import DType
from dy2static.runtime.native import arithmetic, machine
from dy2static.runtime.native.emitter import WORD, Emitter, Int, Val, Variable

_MOST_PLACES = 64
_LEAST_LENGTH = 4  # times the places
_LONGEST = 2**62  # stands for a length that is not known


class Places(NamedTuple):
    size: Int
    are_last: bool


def calls(op: Op, *functions: object) -> bool:
    return op.primitive is primitives.host and op.attrs["call"].function in functions


def mark_partial_sorts(program: Program) -> None:
    """Give each such sort its `places`."""
    sorts = [op for op in program.body.walk() if calls(op, np.sort, np.argsort)]
    readers = find_readers(program) if sorts else {}
    for op in sorts:
        if len(op.results) == 1 and is_array(op.result) and op.result.tensor.ndim:
            length = extent if isinstance(extent := op.result.tensor.shape[-1], int) else _LONGEST
            ends = [end for span in _spans(op.result, range(length), readers) if span for end in (span[0], span[-1])]
            size, are_last = min((max(ends, default=0) + 1, False), (length - min(ends, default=0), True))
            if size <= min(_MOST_PLACES, length // _LEAST_LENGTH):
                op.attrs["places"] = Places(size, are_last)


def _spans(view: Value, span: range, readers: dict[Value, list[Op | None]]) -> Iterator[range]:
    """The places that may be read through a view whose last axis covers `span`."""
    for op in readers[view]:
        if op is not None and op.primitive is primitives.item and number(op.operands[-1]) is not None:
            yield span[number(op.operands[-1]) :][:1]
        elif op is None or op.primitive is not primitives.slice_:
            yield span
        else:
            entry, bounds = primitives.slice_parts(op.attrs["axes"], op.operands[1:])[-1]
            if None in map(number, bounds[:2]) or entry == "new":
                yield span
            elif entry == "index":
                yield span[number(bounds[0]) :][:1]
            else:
                yield from _spans(op.result, _part(span, *bounds) if bounds else span, readers)


def _part(span: range, start: Value, step: Value, count: Value) -> range:
    """What a slice keeps, and perhaps more after that."""
    limits = [limit for limit in map(number, (count, *operands_if(count, "minimum"))) if limit is not None]
    return span[number(start) :: number(step) or 1][: min(limits, default=None)]


def select(code: Emitter, places: Places, dtype: DType, keys: Val, length: Int, result: Val, gives_order: bool) -> Val:
    """Fills the places of one row, and gives whether it could. NaNs and ties, which fall in NumPy's way, stop it."""
    size, lanes, is_done = dtype.itemsize, machine.vector_bytes() // dtype.itemsize, Variable(code, "i1", False)
    with code.when((places.size <= _MOST_PLACES) & (length >= code.maximum(lanes, places.size * _LEAST_LENGTH))):
        leaders, declined = _Leaders(code, places, dtype), code.name()
        for first in code.loop(0, length, lanes):
            start = code.minimum(first, length - lanes)
            vector = arithmetic.load(code, dtype, keys + start * size, lanes, lanes)[0]
            flags = leaders.may_beat(vector, arithmetic.splat(code, (leaders.key(places.size),), lanes)[0])
            bits = code.convert("zext", code.convert("bitcast", flags, f"i{lanes}"), "i64")
            candidates = Variable(code, "i64", code.binary("lshr", bits, first - start))
            with code.repeat() as done:
                left = candidates.value
                code.jump_if(left.equals(0), done)
                candidates.value = left & (left - 1)
                index = code.intrinsic("i64", "cttz.i64", left, code.lift(True)) + first
                key = arithmetic.load(code, dtype, keys + index * size)[0]
                code.jump_if(dtype.kind == "f" and code.compare("uno", key, key), declined, rarely=True)
                leaders.offer(key, index)
        for rank in code.loop(0, places.size):
            code.jump_if(~leaders.may_beat(leaders.key(rank), leaders.key(rank + 1)), declined, rarely=True)
        for rank in code.loop(0, places.size):
            place = length - 1 - rank if places.are_last else rank
            found = leaders.index(rank) if gives_order else leaders.key(rank)
            code.store(found, result + place * (WORD if gives_order else size))
        is_done.value = True
        code.place(declined)
    return is_done.value


class _Leaders:
    """The best keys so far in order, and one more than is wanted, to show a tie for the last place."""

    def __init__(self, code: Emitter, places: Places, dtype: DType) -> None:
        self._code, self._places, self._dtype = code, places, dtype
        self._keys, self._indices = (code.reserve(f"[{_MOST_PLACES + 2} x i64]") for _ in range(2))
        limits = (np.inf, -np.inf) if dtype.kind == "f" else (np.iinfo(dtype).max, np.iinfo(dtype).min)
        for rank in code.loop(0, places.size + 1):
            self._put(rank, arithmetic.constant(code, limits[places.are_last], dtype)[0], code.lift(0))

    def key(self, rank: Int) -> Val:
        return self._code.load(arithmetic.part_type(self._dtype), self._keys + rank * WORD)

    def index(self, rank: Int) -> Val:
        return self._code.load("i64", self._indices + rank * WORD)

    def may_beat(self, key: Val, other: Val) -> Val:
        """True for a NaN too."""
        relation = ("s" if self._dtype.kind == "i" else "u") + ("gt" if self._places.are_last else "lt")
        return self._code.compare(relation, key, other)

    def offer(self, key: Val, index: Val) -> None:
        code, gap = self._code, Variable(self._code, "i64", self._places.size + 1)
        with code.repeat() as done:
            rank = gap.value
            code.jump_if(rank.equals(0), done)
            ahead = self.key(rank - 1)
            code.jump_if(~self.may_beat(key, ahead), done)
            self._put(rank, ahead, self.index(rank - 1))
            gap.value = rank - 1
        self._put(gap.value, key, index)

    def _put(self, rank: Int, key: Val, index: Val) -> None:
        self._code.store(key, self._keys + rank * WORD)
        self._code.store(index, self._indices + rank * WORD)
