"""Finds how far a write in place lies from what its source reads, as in `u[1:-1] = f(u[:-2], u[2:])`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array, number
from dy2static.ir.program import Value
from dy2static.runtime.native.facts import Facts

_LEAST_BYTES, _LEAST_LAGS = 16 << 10, 8  # of a target, and of its rows


def lag_behind(target: Value, reads: Iterable[Value], facts: Facts) -> int:
    """The most rows between an element of the target and one read for it. 0 if that is not known or gains nothing."""
    base, first = facts.base(target), _first_row(target, facts)
    shape = [extent if isinstance(extent, int) else 0 for extent in target.tensor.shape]
    if first is None or math.prod(shape) * target.dtype.itemsize < _LEAST_BYTES or not facts.is_contiguous(base):
        return 0
    lag = 0
    for read in reads:
        if is_array(read) and facts.may_share(target, read):
            if facts.base(read) is not base or (row := _first_row(read, facts)) is None:
                return 0
            lag = max(lag, abs(row - first), read is not target)
    return lag if lag * _LEAST_LAGS <= shape[0] and is_on("lagging_writes") else 0


def _first_row(view: Value, facts: Facts) -> int | None:
    """If the view's rows are parts of consecutive rows of its base."""
    row = 0
    for op in facts.views(view):
        if op.primitive is not primitives.slice_:
            return None
        entry, bounds = primitives.slice_parts(op.attrs["axes"], op.operands[1:])[0]
        start, step = map(number, bounds[:2]) if entry == "range" else (0, entry == "all")
        if start is None or step != 1:
            return None
        row += start
    return row


def meet(target: Value, read: Value) -> bool:
    """Whether two boxes of one array are sure to overlap without being the same."""
    boxes = [view.op for view in (target, read) if view.op and view.op.primitive is primitives.slice_]
    if target is read or len(boxes) < 2 or boxes[0].operands[0] is not boxes[1].operands[0]:
        return False
    parts = [primitives.slice_parts(op.attrs["axes"], list(map(number, op.operands[1:]))) for op in boxes]
    return all(
        one == other or (one[0] == other[0] == "range" and _ranges_meet(one[1], other[1])) for one, other in zip(*parts)
    )


def _ranges_meet(one: Sequence[int], other: Sequence[int]) -> bool:
    return None not in (*one, *other) and one[1] == other[1] == 1 and abs(one[0] - other[0]) < one[2]
