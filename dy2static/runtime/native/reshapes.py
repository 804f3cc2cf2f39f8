"""A reshape of a strided array: a view if the strides turn out to allow one, as in NumPy, and otherwise a copy."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from dy2static.ir.program import Op
from dy2static.ir.types import Dim, Extent
from dy2static.runtime.native.emitter import Emitter, Flag, Int
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.support.memory import retain
from dy2static.runtime.native.values import Array, Carried, c_strides


def emit_reshape(frame: Frame, op: Op) -> None:
    code, values, dtype = frame.code, frame.values, op.result.dtype
    source, shape = array_of(values, op.operands[0]), values.shape(op.result)
    before, after, must_be_contiguous = op.operands[0].tensor.shape, op.result.tensor.shape, op.attrs.get("contiguous")
    groups = [(slice(None), slice(None))] if must_be_contiguous else _groups(before, after)
    is_view: Flag = True
    strides: list[Int] = []
    for old, new in groups:
        finest, is_even = _as_one_axis(code, source.shape[old], source.strides[old], dtype.itemsize)
        is_view &= is_even & (not must_be_contiguous or code.equal(finest, dtype.itemsize))
        strides += c_strides(shape[new], finest)
    # Lengths that are equal only at run time may allow a view that the groups do not show.
    unsure = [(*before[old], *after[new]) for old, new in groups if len(before[old]) > 1 and len(after[new]) > 1]
    is_exact = must_be_contiguous or not any(isinstance(extent, Dim) for extents in unsure for extent in extents)

    result = Carried(values, op.result)
    for side in code.branches(is_view):
        if side:
            assert source.owner is not None
            retain(source.owner)
            result.set(Array(source.owner, source.data, shape, tuple(strides)))
        elif is_exact:
            frame.escaping.add(op.result)
            result.set(copy := frame.new_array(op.result))
            as_source = Array(None, copy.data, source.shape, c_strides(source.shape, dtype.itemsize))
            frame.spend(math.prod(shape))
            copy_array(values, dtype, source, as_source)
        else:
            frame.evaluate_in_python(op)
            result.set(values[op.result])
    result.bind(op.result)


def _groups(before: Sequence[Extent], after: Sequence[Extent]) -> list[tuple[slice, slice]]:
    """Runs of old axes, each with the run of new ones that has as many elements."""

    def size(extents: Sequence[Extent]) -> tuple[int, Counter[Extent]]:
        return math.prod(e for e in extents if isinstance(e, int)), Counter(e for e in extents if isinstance(e, Dim))

    cuts = [(0, 0)]
    for old, new in itertools.product(range(1, len(before)), range(1, len(after))):
        if old > cuts[-1][0] and new > cuts[-1][1] and size(before[:old]) == size(after[:new]):
            cuts.append((old, new))
    cuts.append((len(before), len(after)))
    return [(slice(start[0], end[0]), slice(start[1], end[1])) for start, end in itertools.pairwise(cuts)]


def _as_one_axis(code: Emitter, lengths: Sequence[Int], strides: Sequence[Int], item_size: int) -> tuple[Int, Flag]:
    """The stride from each element to the next in C order, and whether that is the same for all."""
    finest: Int = item_size
    count: Int = 1
    is_even: Flag = True
    for length, stride in zip(reversed(lengths), reversed(strides)):
        is_single = code.equal(length, 1)
        finest = code.select(code.equal(count, 1), code.select(is_single, finest, stride), finest).folded
        is_even &= is_single | code.equal(stride, finest * count)
        count *= length
    return finest, is_even
