"""A write whose source may be the memory it changes: tested at run time, and sent through a copy if need be."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dy2static.ir.program import Op
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Flag, Int, Val, Variable
from dy2static.runtime.native.expressions import Load, Node
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.schedule import repeats_elements
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.memory import LARGEST


def protect(
    frame: Frame, write: Op, target: Load, nodes: Sequence[Node], extents: Sequence[Int]
) -> tuple[Load, Callable[[], None]]:
    """The place to store to instead of `target`, and what to emit afterwards.

    The stand-in has the target's strides, so one set of loops serves both.
    """
    code, facts, size = frame.code, frame.values.facts, target.dtype.itemsize
    low, high = _bounds(code, _start(code, target), extents, target.index.steps, size)
    is_unsafe: Flag = repeats_elements(write.operands[0], facts)
    for node in nodes:
        if isinstance(node, Load) and node.base and facts.may_share(node.base, write.operands[0]):
            crosses = _indices_meet(frame, node, target, extents)
            if crosses is True:
                crosses = _crosses(frame, node, target, extents, (low, high))
            is_unsafe = is_unsafe is True or is_unsafe | crosses
    for extent in extents:
        is_unsafe = _both(is_unsafe, extent > 0)
    axes = [pair for pair in zip(extents, target.index.steps) if pair[0] != 1]
    if is_unsafe is False or not axes:
        return target, lambda: None

    owner, data = Variable(code, "ptr", 0), Variable(code, "ptr", target.data)
    with code.when(is_unsafe, rarely=True):
        owner.value = buffer = frame.allocate([high - low], write)
        data.value = buffer + Buffer.SIZE + (code.convert("ptrtoint", target.data, "i64") - low)
    stand_in = Load(target.dtype, target.axes, data.value, target.index, target.spaced)

    def copy_back() -> None:
        with code.when(is_unsafe, rarely=True):
            words = code.reserve(f"[{2 * len(axes)} x i64]")
            for position, word in enumerate(word for pair in axes for word in pair):
                words[Field(position * WORD)] = word
            ends = (place.data + target.index.offset for place in (target, stand_in))
            code.run("copy_strided", *ends, words, len(axes), size)
            frame.release(owner.value)

    return stand_in, copy_back


def _both(a: Flag, b: Flag) -> Flag:
    return False if a is False or b is False else a & b


def _start(code: Emitter, place: Load) -> Val:
    return code.convert("ptrtoint", place.data, "i64") + place.index.offset


def _bounds(code: Emitter, start: Int, extents: Sequence[Int], steps: Sequence[Int], size: int) -> tuple[Int, Int]:
    low, high = start, start + size
    for extent, step in zip(extents, steps):
        reach = (extent - 1) * step
        if isinstance(step, int):
            low, high = (low + reach, high) if step < 0 else (low, high + reach)
        else:
            low, high = low + code.minimum(reach, 0), high + code.maximum(reach, 0)
    return low, high


def _indices_meet(frame: Frame, source: Load, target: Load, extents: Sequence[Int]) -> Flag:
    """Whether two views of an array may meet at different points. True leaves the question to their addresses.

    They do not if they keep apart along some axis, as a column and the block beside it do.
    """
    code, facts, base = frame.code, frame.values.facts, source.base
    assert base is not None
    if base is not target.base or not (facts.is_contiguous(base) or base in facts.orders):
        return True  # other arrays may hold an element at several indices
    meets: Flag = True
    is_shifted: Flag = False
    for pair in zip(source.indices, target.indices):
        if pair[0] == pair[1]:
            continue
        is_alike = pair[0].steps == pair[1].steps and not pair[0].picks and is_shifted is not True
        is_shifted = not is_alike or is_shifted | code.compare("ne", pair[0].offset, pair[1].offset)
        if pair[0].picks:
            continue
        if not pair[0].axes | pair[1].axes:
            meets = _both(meets, code.equal(pair[0].offset, pair[1].offset))
            continue
        period = math.gcd(*(step if isinstance(step, int) else 1 for index in pair for step in index.steps))
        gap = pair[0].offset - pair[1].offset
        if period > 1 and (isinstance(gap, int) or period.bit_count() == 1):  # such as odd and even rows
            meets = _both(meets, code.equal(gap % period if isinstance(gap, int) else gap & (period - 1), 0))
        (low, high), (other_low, other_high) = (_bounds(code, each.offset, extents, each.steps, 1) for each in pair)
        meets = _both(meets, _both(low < other_high, other_low < high))
    return meets if isinstance(meets, bool) else meets & is_shifted


def _crosses(frame: Frame, source: Load, target: Load, extents: Sequence[Int], bounds: tuple[Int, Int]) -> Flag:
    """Whether `source` may be read at one point after `target` was written there at another."""
    code, size = frame.code, source.dtype.itemsize
    if source.index.picks:
        assert source.base is not None
        whole = frame.values.stored(source.base)
        start = code.convert("ptrtoint", whole.data, "i64")
        low, high = _bounds(code, start, whole.shape, whole.strides, source.base.dtype.itemsize)
        return (low < bounds[1]) & (bounds[0] < high)
    start, target_start = _start(code, source), _start(code, target)
    is_in_step = source.index.steps == target.index.steps and size == target.dtype.itemsize
    if is_in_step and start is target_start:
        return False
    low, high = _bounds(code, start, extents, source.index.steps, size)
    crosses = (low < bounds[1]) & (bounds[0] < high)
    if is_in_step:
        crosses &= start.differs(target_start)
    steps = (*source.index.steps, *target.index.steps)
    period = math.gcd(*(step if isinstance(step, int) else 1 for step in steps))
    if period >= size + target.dtype.itemsize:  # such as two columns of a matrix, which interleave
        phase = code.binary("urem", start - target_start + LARGEST // period * period, period)
        crosses &= (phase < target.dtype.itemsize) | (phase > period - size)
    return crosses
