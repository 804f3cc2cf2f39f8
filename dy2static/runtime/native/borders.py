"""Finds new arrays whose interior is overwritten before anything reads it, as a stencil's next state is.

Before:  v = u.copy(); v[1:-1] = f(u)      After:  v = empty_like(u); v[:1] = u[:1]; v[-1:] = u[-1:]; v[1:-1] = f(u)
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import number, values_used
from dy2static.ir.program import Block, Op, Value
from dy2static.runtime.native.facts import Facts

_SMALLEST = 512  # elements
_LEAST_SHARE = 0.75


def overwritten_interiors(block: Block, facts: Facts) -> dict[Value, list[range]]:
    """For each such `copy` or `full` of a block, the range of each axis that is overwritten."""
    unread: set[Value] = set()
    interiors = {}
    for op in block.ops:
        if unread and not facts.is_view(op):
            is_write = op.primitive is primitives.write
            used = list(values_used(op))[is_write:]
            unread.difference_update(map(facts.base, used))
            if is_write and (array := facts.base(op.operands[0])) in unread:
                unread.remove(array)
                if spans := _large_box(op.operands[0].op, array):
                    interiors[array] = spans
        if op.primitive in (primitives.copy, primitives.full):
            unread.add(op.result)
    return interiors


def _static_shape(array: Value) -> list[int]:
    """With 0 for a length that is not known."""
    return [extent if isinstance(extent, int) else 0 for extent in array.tensor.shape]


def _large_box(view: Op | None, array: Value) -> list[range] | None:
    if view is None or view.primitive is not primitives.slice_ or view.operands[0] is not array:
        return None
    spans, shape = [], _static_shape(array)
    if not {"all", "range"}.issuperset(view.attrs["axes"]) or None in map(number, view.operands[1:]):
        return None
    for (_, bounds), length in zip(primitives.slice_parts(view.attrs["axes"], view.operands[1:]), shape):
        start, step, count = map(number, bounds) if bounds else (0, 1, length)
        spans.append(range(start, start + count * (step == 1)))
    is_inside = all(span.start >= 0 and span.stop <= length for span, length in zip(spans, shape))
    is_large = math.prod(map(len, spans)) >= max(_SMALLEST, _LEAST_SHARE * math.prod(shape))
    return spans if is_inside and is_large else None


def border_boxes(array: Value, interior: Sequence[range]) -> Iterator[list[range]]:
    """Boxes that make up the rest of the array."""
    whole = list(map(range, _static_shape(array)))
    for axis, span in enumerate(interior):
        for side in (range(span.start), range(span.stop, whole[axis].stop)):
            if side:
                yield [*interior[:axis], side, *whole[axis + 1 :]]
