"""Adds to a Program the ops that compute the tags which `identities` describes."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import LIST_WRITES, Aliases, flows, is_loop, loop_state, reachable, references
from dy2static.ir.analysis.queries import holds_arrays, is_array
from dy2static.ir.builder import Builder, constant
from dy2static.ir.primitives.record import bare
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import INT64, ListType, TensorType, array_type
from dy2static.runtime.xla.identities import HEADER, NO_MEMORY

_NEW_TAG, _VIEW_TAG = bare("new_tag", Role.PURE), bare("view_tag", Role.PURE)


@dataclass(frozen=True)
class Tags:
    """`arguments` has the places of the parameters whose tags the Program now takes, after all the others."""

    of: dict[Value, Value]
    arguments: list[int]


def may_be_shared(program: Program, aliases: Aliases, leaving: Sequence[Value]) -> list[Value]:
    """Of the values that leave the Program, those that need a tag: to share memory, or to lie in another order."""
    arrays = list(filter(holds_arrays, leaving))
    roots = (root for value in (*arrays, *program.body.params) for root in aliases.read_roots(value))
    counts = collections.Counter(roots)
    shared = {root for root, count in counts.items() if count > 1}
    transposed = aliases.roots_of(op.result for op in program.body.walk() if op.primitive is primitives.transpose)
    return [x for x in arrays if not is_array(x) or aliases.roots(x) & (shared | transposed - {x})]


def add_tags(program: Program, wanted: Iterable[Value]) -> Tags:
    """Follow these arrays and lists, and whatever they may come from."""
    sources = collections.defaultdict(list)
    for op in program.body.walk():
        for source, destination in references(op):
            sources[destination].append(source)
        joined = [pair for pair in flows(op) if isinstance(pair[0].type, ListType)]  # a change to one changes both
        if is_loop(op):
            joined += zip(loop_state(op), op.results)
        for one, other in joined:
            sources[one].append(other)
            sources[other].append(one)
    followed, body = reachable(wanted, sources), program.body
    arguments = [at for at, value in enumerate(body.params) if value in followed]
    tags = {body.params[at]: Value(_tag_type(body.params[at])) for at in arguments}
    body.params += tags.values()
    if followed:
        _Tagger(program, followed, tags).block(body, in_loop=False)
    return Tags(tags, arguments)


class _Tagger:
    def __init__(self, program: Program, followed: set[Value], tags: dict[Value, Value]) -> None:
        self._followed, self._tags, self._count = followed, tags, len(program.body.params)
        self._position: Position | None = None
        self._builder = Builder(program, lambda: self._position)
        # What a loop makes is numbered as it runs, from beyond the numbers that are given out here.
        self._counter = Op(primitives.full, [constant(2**32), constant(1)], {}, [array_type(INT64, (1,))])
        program.body.ops.insert(0, self._counter)

    def block(self, block: Block, *, in_loop: bool) -> None:
        ops, block.ops = block.ops, []
        with self._builder.inside(block):
            for op in ops:
                block.ops.append(op)
                self._position = op.position
                if op.blocks:
                    self._control(op, in_loop=in_loop)
                elif op.primitive in LIST_WRITES and op.operands[0] in self._followed:
                    *references, index = op.operands
                    self._builder.emit_all(op.primitive, *map(self._of, references), index)
                else:
                    for result in filter(self._followed.__contains__, op.results):
                        self._tags[result] = self._made(op, result, in_loop=in_loop)

    def _of(self, value: Value) -> Value:
        return _no_tag(value) if isinstance(value, Constant) else self._tags[value]

    def _number(self, *, in_loop: bool) -> Value:
        if not in_loop:
            self._count += 1
            return constant(self._count)
        emit, counter = self._builder.emit, self._counter.result
        number = emit(primitives.elementwise, emit(primitives.item, counter, constant(0)), constant(1), function="add")
        self._builder.emit_all(primitives.set_item, counter, number, constant(0))
        return number

    def _made(self, op: Op, result: Value, *, in_loop: bool) -> Value:
        builder, tag_type = self._builder, _tag_type(result)
        if isinstance(tag_type, ListType):
            if op.primitive is primitives.host:
                reason = f"XLA cannot follow the arrays in the list that `{op.attrs['call'].name}` gives."
                raise ConversionError(
                    reason, "use the native back end, or give out copies if nothing will write to them.", op.position
                )
            return builder.emit(primitives.list_new, item=tag_type.item)
        if op.primitive is primitives.undefined:
            return _no_tag(result)
        if op.primitive is primitives.list_get:
            return builder.emit(primitives.list_get, self._of(op.operands[0]), op.operands[1])
        if op.primitive.role is not Role.VIEW:
            operands = [self._number(in_loop=in_loop), *builder.dims(result)]
            return builder.append(_NEW_TAG, operands, [tag_type], itemsize=result.dtype.itemsize)[0]
        source, *bounds = op.operands
        number = self._number(in_loop=in_loop) if op.primitive is primitives.reshape else constant(NO_MEMORY)
        operands = [self._of(source), *bounds, *builder.dims(source), number]
        return builder.append(_VIEW_TAG, operands, [tag_type], view=op)[0]

    def _control(self, op: Op, *, in_loop: bool) -> None:
        places = [at for at, result in enumerate(op.results) if result in self._followed]
        if is_loop(op):
            state = [loop_state(op)[at] for at in places]
            op.operands += [self._of(op.operands[1 + at]) for at in places]
            self._tags.update({value: Value(_tag_type(value)) for value in state})
            op.blocks[0].params += map(self._of, state)
        for block in op.blocks:
            self.block(block, in_loop=in_loop or is_loop(op))
            block.yields += [self._of(block.yields[is_loop(op) + at]) for at in places]
        self._tags.update({op.results[at]: Value(_tag_type(op.results[at]), op) for at in places})
        op.results += [self._of(op.results[at]) for at in places]


def _tag_type(value: Value) -> TensorType | ListType:
    if isinstance(value.type, ListType):
        return ListType(_tag_type(Value(value.type.item)))  # type: ignore[arg-type]
    return array_type(INT64, (HEADER + value.tensor.ndim,))


def _no_tag(array: Value) -> Value:
    return constant(np.full(HEADER + array.tensor.ndim, NO_MEMORY))
