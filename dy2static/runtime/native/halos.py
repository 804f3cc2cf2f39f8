"""Makes the rolled copies of an array, as a periodic stencil has them, slices of one copy with a border.

Before:  roll(u, 1) + roll(u, -1)      After:  h = [u[-1], *u, u[0]]; h[:-2] + h[2:]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, written_within
from dy2static.ir.analysis.queries import number, operands_if
from dy2static.ir.builder import Builder, constant
from dy2static.ir.program import Block, Op, Program, Value

_WIDEST_BORDER = 1 / 8  # of an axis


@dataclass(eq=False)
class _Family:
    """Ops that roll what one array holds at one time. Element `i` of each is the array's `i + offsets`."""

    array: Value
    shape: Sequence[int]
    offsets: dict[Op, list[int]] = field(default_factory=dict)


def share_rolls(program: Program, aliases: Aliases) -> None:
    for block in program.blocks:
        firsts = {next(iter(family.offsets)): family for family in _families(block, aliases) if len(family.offsets) > 1}
        ops, block.ops = block.ops, []
        places: dict[Op, Value] = {}
        for op in ops:
            if op in firsts:
                builder = Builder(program, lambda op=op: op.position)  # type: ignore[misc]
                with builder.inside(block):
                    places |= _bordered(builder, firsts[op])
            if op in places:
                op.primitive, op.operands, op.attrs = primitives.copy, [places[op]], {}
            block.ops.append(op)


def _families(block: Block, aliases: Aliases) -> Iterator[_Family]:
    current: dict[Value, _Family] = {}  # by the array that is rolled, or by a member's result
    for op in block.ops:
        if roll := _as_roll(op):
            source, axis, offset = roll
            shape = [extent for extent in source.tensor.shape if isinstance(extent, int)]
            family = current[op.result] = current.setdefault(source, _Family(source, shape))
            offsets = family.offsets[op] = list(family.offsets.get(source.op or op, [0] * len(shape)))
            offsets[axis] += offset
            if abs(offsets[axis]) > shape[axis] * _WIDEST_BORDER:
                del family.offsets[op], current[op.result]
        elif current and (written := set(map(aliases.group, written_within(op)))):
            changed = {family for array, family in current.items() if aliases.group(array) in written}
            yield from changed
            current = {array: family for array, family in current.items() if family not in changed}
    yield from set(current.values())


def _as_roll(op: Op) -> tuple[Value, int, int] | None:
    """For an array's tail joined to its head: the array, the axis, and the offset that is nearest to 0."""
    if op.primitive is not primitives.concatenate or len(op.operands) != 3:
        return None
    axis, shape, parts = op.attrs["axis"], op.result.tensor.shape, op.operands[1:]
    axes = tuple("range" if each == axis else "all" for each in range(len(shape)))
    if not all(operands_if(part, "slice") and part.op and part.op.attrs["axes"] == axes for part in parts):
        return None
    (source, *tail), (other, *head) = (operands_if(part, "slice") for part in parts)
    if source is not other or source.tensor.shape != shape or not all(isinstance(extent, int) for extent in shape):
        return None
    cut, length = number(head[2]), op.result.tensor.shape[axis]
    if cut is None or [*map(number, (*tail, *head))] != [cut, 1, length - cut, 0, 1, cut]:
        return None
    return source, axis, cut if 2 * cut <= length else cut - length


def _bordered(builder: Builder, family: _Family) -> dict[Op, Value]:
    """Copy the array with a border that wraps around. Gives each member's slice of that."""
    borders = [max(map(abs, column)) for column in zip(*family.offsets.values())]
    lengths = [length + 2 * border for length, border in zip(family.shape, borders)]
    whole = builder.emit(primitives.empty, *map(constant, lengths), dtype=family.array.dtype)

    def part(spans: dict[int, tuple[int, int]]) -> Value:
        bounds = [constant(bound) for start, length in spans.values() for bound in (start, 1, length)]
        axes = tuple("range" if axis in spans else "all" for axis in range(len(lengths)))
        return builder.emit(primitives.slice_, whole, *bounds, axes=axes)

    def shifted(offsets: Sequence[int]) -> Value:
        return part({axis: (borders[axis] + offset, family.shape[axis]) for axis, offset in enumerate(offsets)})

    builder.emit_all(primitives.write, shifted([0] * len(lengths)), family.array)
    for axis, (length, border) in enumerate(zip(family.shape, borders)):
        for starts in ((0, length), (length + border, border)) if border else ():
            builder.emit_all(primitives.write, *(part({axis: (start, border)}) for start in starts))
    return {op: shifted(offsets) for op, offsets in family.offsets.items()}
