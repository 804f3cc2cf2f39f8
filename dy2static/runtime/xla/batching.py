"""Marks the loops whose iterations each work on a slab of their own, so that they can be traced as one batch.

Before:  for i in range(n):              After:  rows = empty(n, 1, m)
             out[i, 0] += f(x[i])                for i in range(n):  # batched
                                                     row = out[i : i + 1].copy(); row[0, 0] += f(x[i]); rows[i] = row
                                                 out[:n] = rows[:, 0]

It is still a valid loop, and runs as one if the batch turns out too large or needs Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.affine import Affine
from dy2static.ir.analysis.aliases import Aliases, is_reference, loop_state, written_within
from dy2static.ir.analysis.knowledge import consequences
from dy2static.ir.analysis.memory import base_of
from dy2static.ir.analysis.queries import defined_within, is_array, may_stop, name_of, number, operands_if, used_within
from dy2static.ir.builder import Builder, constant
from dy2static.ir.primitives.views import slice_parts
from dy2static.ir.program import Block, Op, Program, Role, Value

BATCHED = "batched"  # an attr of such a loop
_FEWEST_ITERATIONS = 8


class _Slab(NamedTuple):
    """Iteration `i` uses only what lies at `i + offset` along an axis."""

    array: Value
    axis: int
    offset: int


def mark_batches(program: Program) -> None:
    """Outer loops go first, and those inside then find the slabs."""

    def visit(block: Block) -> None:
        for op in list(block.ops):
            if op.primitive is primitives.for_ and _is_plain(op) and (slabs := _slabs(op, program)):
                place = block.ops.index(op)
                block.ops[place : place + 1] = _rewritten(op, slabs, program)
            for inner in op.blocks:
                visit(inner)

    visit(program.body)


def _is_plain(loop: Op) -> bool:
    (body,), ops = loop.blocks, list(loop.blocks[0].walk())
    if loop.results or number(body.yields[0]) is not True or (number(loop.operands[0]) or 0) < _FEWEST_ITERATIONS:
        return False
    values = [value for op in ops for value in (*op.operands, *op.results)]
    if any(op.primitive.role is Role.HOST for op in ops) or any(is_reference(v) and not is_array(v) for v in values):
        return False
    # Python never begins an iteration after one that fails, so in a batch none of those may be endless.
    may_raise = any(op.primitive.role is Role.CHECK and op.attrs.get("error") is not ConversionError for op in ops)
    return not may_raise or all(_is_bounded(op) for op in ops if op.primitive is primitives.while_)


def _is_bounded(loop: Op) -> bool:
    (body,), inner = loop.blocks, defined_within(loop.blocks[0])
    counters = [
        following
        for param, following in zip(loop_state(loop), body.yields[1:])
        if (terms := operands_if(following, "add")) and terms[0] is param and param.dtype.kind == "i"
        if number(terms[1]) == 1
    ]
    tests = [operands_if(flag, "less") for flag, truth in consequences(body.yields[0], True) if truth]
    return any(test and test[0] in counters and test[1] not in inner for test in tests)


def _slabs(loop: Op, program: Program) -> list[_Slab]:
    """One for each array from outside that the loop writes, or else none."""
    aliases, affine = Aliases(program), Affine(loop)
    outside = [value for value in dict.fromkeys(used_within(loop.blocks[0])) if value not in affine.inner]
    written = aliases.roots_of(written_within(loop))
    arrays = [value for value in outside if is_array(value) and not aliases.roots(value).isdisjoint(written)]
    if may_stop(loop) and not aliases.roots_of(arrays).isdisjoint(aliases.seen_on_failure):
        return []  # the caller would have to see the writes of just the iterations before a failure
    slabs = []
    for array in arrays:
        places = [_places(op, array, affine) for op in _users(loop, array)]
        shared = sorted(set.intersection(*places)) if places else []
        is_alone = not any(aliases.may_share(array, other) for other in arrays if other is not array)
        if not shared or not is_alone or base_of(array) is not array:
            return []
        axis, offset = shared[0]
        length = array.tensor.shape[axis]
        if not isinstance(length, int) or not 0 <= offset <= length - number(loop.operands[0]):
            return []
        slabs.append(_Slab(array, axis, offset))
    return slabs


def _users(loop: Op, array: Value) -> Iterator[Op]:
    for op in loop.blocks[0].walk():
        if array in (*op.operands, *(value for block in op.blocks for value in block.yields)) and name_of(op) != "dim":
            yield op


def _index_places(op: Op) -> list[int | None]:
    """For each axis of the array, where its one index is among the operands."""
    if op.primitive in (primitives.item, primitives.set_item):
        return list(range(1 + (op.primitive is primitives.set_item), len(op.operands)))
    if op.primitive is not primitives.slice_:
        return []
    parts = slice_parts(op.attrs["axes"], range(1, len(op.operands)))
    return [places[0] if entry == "index" else None for entry, places in parts if entry != "new"]


def _places(op: Op, array: Value, affine: Affine) -> set[tuple[int, int]]:
    """The axes along which an op's index is the loop's own, each with an offset."""
    found = set()
    for axis, place in enumerate(_index_places(op) if op.operands[0] is array else ()):
        terms = None if place is None else affine.of(op.operands[place])
        if terms is not None and terms.get(affine.index) == 1 and terms.keys() <= {affine.index, None}:
            found.add((axis, terms.get(None, 0)))
    return found


def _rewritten(loop: Op, slabs: Sequence[_Slab], program: Program) -> list[Op]:
    (body,), count = loop.blocks, loop.operands[0]
    builder, index = Builder(program, lambda: loop.position), body.params[0]
    before, start, end, after = Block(), Block(), Block(), Block()
    for array, axis, offset in slabs:
        zero, one, rank = constant(0), constant(1), array.tensor.ndim
        along = tuple("range" if each == axis else "all" for each in range(rank))
        with builder.inside(before):
            part = builder.emit(primitives.slice_, array, constant(offset), one, count, axes=along)
            lengths = [one if each == axis else length for each, length in enumerate(builder.dims(array))]
            rows = builder.emit(primitives.empty, count, *lengths, dtype=array.dtype)
        with builder.inside(start):
            row = builder.emit(primitives.copy, builder.emit(primitives.slice_, part, index, one, one, axes=along))
        with builder.inside(end):
            place = builder.emit(primitives.slice_, rows, index, axes=("index", *["all"] * rank))
            builder.emit_all(primitives.write, place, row)
        with builder.inside(after):
            flat = builder.emit(
                primitives.slice_, rows, zero, axes=("all", *(e.replace("range", "index") for e in along))
            )
            order = (*range(1, axis + 1), 0, *range(axis + 1, rank))
            builder.emit_all(primitives.write, part, builder.emit(primitives.transpose, flat, axes=order))
        for op in list(_users(loop, array)):
            own = _index_places(op)[axis]
            op.operands = [row if at == 0 else zero if at == own else value for at, value in enumerate(op.operands)]
    body.ops, loop.attrs[BATCHED] = [*start.ops, *body.ops, *end.ops], True
    return [*before.ops, loop, *after.ops]
