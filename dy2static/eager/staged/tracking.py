"""Adds ops that find, on each run, which sources a value was computed from, as the tape would have it.

    Before:  y = a * 2 if c else b      After:  y, y_bits = (a * 2, 0b01) if c else (b, 0b10)

Each value has a shadow, an int with a bit for each source. Memory that is written has a cell instead, which its
views share, and a list has a list of shadows. What nothing reads of them is dead code.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.autodiff.activity import is_continuous
from dy2static.autodiff.markers import is_stop
from dy2static.eager.staged.state import WORD_BITS, as_bits
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_loop, is_reference, loop_state, written_operands
from dy2static.ir.builder import Builder, constant
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import clone_program, free_values
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import INT64, ListType, TensorType, Type, array_type

_BITS, _CELL = TensorType(INT64), array_type(INT64, ())
_NONE: Value = constant(np.int64(0))


class Tracking(NamedTuple):
    """`program` also yields, at the places in `words[at]`, the bits of the yield at `at`, or of its items."""

    program: Program
    words: Mapping[int, Sequence[int]]

    def bits(self, results: Sequence[Any], at: int, item: int | None = None) -> int:
        words = [results[place] for place in self.words.get(at, ())]
        return as_bits([int(word if item is None else word[item]) for word in words])


def with_tracking(program: Program, bits: Mapping[int, int], outputs: Sequence[int]) -> Tracking:
    """A copy that tracks the yields at `outputs`. `bits` has the bit of the parameter at each place."""
    copy = clone_program(program)
    body, words = copy.body, dict[int, list[int]]()
    found = track([body], {body.params[at]: bit for at, bit in bits.items()}, [body.yields[at] for at in outputs])
    for at, values in zip(outputs, found):
        words[at] = list(range(len(body.yields), len(body.yields) + len(values)))
        body.yields += values
    remove_dead_code(copy)
    return Tracking(copy, words)


def track(blocks: Sequence[Block], bits: Mapping[Value, int], outputs: Sequence[Value]) -> list[list[Value]]:
    """Add to `blocks`, each of which is open within the one before. Gives each output's bits at the end, in words."""
    found: list[list[Value]] = [[] for _ in outputs]
    for shift in range(0, max(bits.values(), default=0).bit_length(), WORD_BITS):
        seeds = {value: constant(np.int64((bit >> shift) % (1 << WORD_BITS))) for value, bit in bits.items()}
        for words, word in zip(found, _Tracker(blocks, seeds, outputs).run()):
            words.append(word)
    return found


class _Tracker:
    def __init__(self, blocks: Sequence[Block], seeds: Mapping[Value, Value], outputs: Sequence[Value]) -> None:
        self._blocks, self._seeds, self._outputs = blocks, seeds, outputs
        whole = Block(ops=[op for block in blocks for op in block.ops], yields=list(outputs))
        whole.params = self._given = free_values(whole)
        self._group = Aliases(Program("", whole)).group
        stopped, self._written = set[Value](), set[Value]()
        for op in whole.walk():
            is_view = op.primitive.role is Role.VIEW and op.operands[0] in stopped
            stopped.update(result for result in op.results if is_view or is_stop(result))
            arrays = (each for each in written_operands(op) if isinstance(each.type, TensorType))
            self._written.update(self._group(array) for array in arrays if array not in stopped)
        self._shadows: dict[Value, Value] = {}
        self._builder = Builder(Program("", Block()))

    def run(self) -> list[Value]:
        pending = [block.ops.copy() for block in self._blocks]
        for block in self._blocks:
            block.ops.clear()
        with self._builder.inside(self._blocks[0]):
            self._start()
        for block, ops in zip(self._blocks, pending):
            with self._builder.inside(block):
                self._follow(ops)
        with self._builder.inside(self._blocks[-1]):
            return list(map(self._finally, self._outputs))

    def _start(self) -> None:
        """Arrays from before may be views of one another, but not of a source."""
        shared: dict[Value, Value] = {}
        for value in filter(is_continuous, self._given):
            shadow = self._new(value, self._seeds.get(value, _NONE))
            is_shared = shadow.type == _CELL and value not in self._seeds
            self._shadows[value] = shared.setdefault(self._group(value), shadow) if is_shared else shadow

    def _follow(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self._builder.locate = functools.partial(getattr, op, "position")
            if op.blocks:
                self._control(op)
            else:
                self._builder.open_blocks[-1].ops.append(op)
                self._step(op)
            for result in op.results:
                if result in self._seeds:
                    self._shadows[result] = self._new(result, self._seeds[result])

    def _step(self, op: Op) -> None:
        primitive, emit = op.primitive, self._builder.emit_all
        results, targets = (list(filter(is_continuous, values)) for values in (op.results, written_operands(op)))
        if not (results or targets):
            return
        if primitive in (primitives.list_insert, primitives.list_set):
            items, item, index = op.operands
            emit(primitive, self._shadow(items), self._shadow(item, self._item_type(items)), index)
        elif primitive in (primitives.list_get, primitives.list_delete):
            self._shadows.update(zip(results, emit(primitive, self._shadow(op.operands[0]), op.operands[1])))
        elif primitive is primitives.list_new or (primitive is primitives.undefined and _is_list(op.result)):
            (self._shadows[op.result],) = emit(primitives.list_new, item=self._item_type(op.result))
        elif primitive.role is Role.VIEW and is_reference(op.result) and not is_stop(op.result):
            self._shadows[op.result] = self._shadow(op.operands[0], self._type(op.result))
        else:
            bits = functools.reduce(self._either, map(self._read, op.operands), _NONE)
            for shadow in map(self._shadow, targets):
                if shadow.type == _CELL:
                    emit(primitives.set_item, shadow, bits)
            self._shadows.update((each, self._new(each, _NONE if is_stop(each) else bits)) for each in results)

    def _control(self, op: Op) -> None:
        types = {at: self._type(result) for at, result in enumerate(op.results) if is_continuous(result)}
        if is_loop(op):
            state = loop_state(op)
            for at, type_ in types.items():
                op.operands.append(self._shadow(op.operands[1 + at], type_))
                op.blocks[0].params.append(self._shadows.setdefault(state[at], Value(type_)))
        for block in op.blocks:
            ops, block.ops = block.ops, []
            with self._builder.inside(block):
                self._follow(ops)
                block.yields += [self._shadow(block.yields[is_loop(op) + at], type_) for at, type_ in types.items()]
        self._builder.open_blocks[-1].ops.append(op)
        for at, type_ in types.items():
            op.results.append(self._shadows.setdefault(op.results[at], Value(type_, op)))

    def _type(self, value: Value) -> Type:
        return ListType(self._item_type(value)) if _is_list(value) else self._item_type(value)

    def _item_type(self, value: Value) -> TensorType:
        return _CELL if self._group(value) in self._written else _BITS

    def _shadow(self, value: Value, type_: Type | None = None) -> Value:
        """With `type_`, for a place that holds that type. Constants and ints have no shadow of their own."""
        shadow = self._shadows.get(value, _NONE)
        return self._builder.emit(primitives.full, shadow) if type_ == _CELL != shadow.type else shadow

    def _new(self, value: Value, bits: Value) -> Value:
        item_type = self._item_type(value)

        def item(*_: Value) -> Value:
            return self._builder.emit(primitives.full, bits) if item_type == _CELL else bits

        return self._builder.list_like(value, item_type, item) if _is_list(value) else item()

    def _read(self, value: Value) -> Value:
        shadow = self._shadow(value)
        if not _is_list(shadow):
            return self._contents(shadow)
        count = self._builder.emit(primitives.list_length, shadow)
        return self._builder.repeat(count, lambda at, bits: [self._either(bits, self._item(shadow, at))], _NONE)[0]

    def _finally(self, output: Value) -> Value:
        shadow = self._shadow(output)
        if _is_list(shadow):
            return self._builder.list_like(shadow, _BITS, functools.partial(self._item, shadow))
        return self._contents(shadow)

    def _item(self, shadows: Value, index: Value) -> Value:
        return self._contents(self._builder.emit(primitives.list_get, shadows, index))

    def _contents(self, shadow: Value) -> Value:
        return self._builder.emit(primitives.item, shadow) if shadow.type == _CELL else shadow

    def _either(self, bits: Value, others: Value) -> Value:
        if bits is others or (isinstance(others, Constant) and not others.data):
            return bits
        if isinstance(bits, Constant) and not bits.data:
            return others
        return self._builder.emit(primitives.elementwise, bits, others, function="bitwise_or")


def _is_list(value: Value) -> bool:
    return isinstance(value.type, ListType)
