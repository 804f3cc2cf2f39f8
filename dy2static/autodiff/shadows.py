"""Makes, in the forward run, the cotangents of lists and of shared memory.

A shadow starts as zeros and goes wherever its original goes, through views, branches, loops and lists. So two
shadows are the same memory exactly when their originals are.
"""

from __future__ import annotations

from typing import Any

from dy2static.autodiff.activity import Activity
from dy2static.autodiff.edits import Edits
from dy2static.autodiff.emitting import list_item, list_length, new_list, push, repeat, zeros
from dy2static.autodiff.memory import Memory, handed_on, may_copy
from dy2static.autodiff.region import Region, is_loop
from dy2static.autodiff.rules.step import refuse
from dy2static.ir import primitives
from dy2static.ir.aliases import is_reference, loop_state
from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import ListType, TensorType
from dy2static.ops.symbols import Symbol, is_array, shape_of, to_value
from dy2static.ops.tracing import current

LIST_WRITES = (primitives.list_insert, primitives.list_set, primitives.list_delete)
# What is added to one of these views is added once to each element that it shows.
ONE_TO_ONE = (primitives.slice_, primitives.transpose, primitives.diagonal, primitives.reshape, primitives.complex_part)


class Shadows:
    def __init__(self, region: Region, memory: Memory, active: Activity, edits: Edits) -> None:
        self._region, self._memory, self._active, self._edits = region, memory, active, edits
        self._shadows: dict[Value, Value] = {}
        self.replaced: dict[Op, Value] = {}  # the entry of a shadow list that each write to it takes out
        self._mirror_all(region.top.ops)

    def is_needed_for(self, value: Value) -> bool:
        is_tracked = is_reference(value) and (isinstance(value.type, ListType) or self._memory.is_shared(value))
        return is_tracked and self._active.has_active_memory(value)

    def __getitem__(self, value: Value) -> Value:
        if value not in self._shadows:
            assert isinstance(value, Constant) or value in self._region.top.params
            with self._edits.at_start():
                self._shadows[value] = to_value(_zeros_like(Symbol(value)))
        return self._shadows[value]

    def _mirror_all(self, ops: list[Op]) -> None:
        for op in ops:
            if op.blocks:
                self._mirror_control(op)
            elif op.primitive in LIST_WRITES:
                if self.is_needed_for(op.operands[0]):
                    self._mirror_list_write(op)
            else:
                for result in filter(self.is_needed_for, op.results):
                    self._mirror(op, result)

    def _mirror(self, op: Op, result: Value) -> None:
        if op.primitive in (primitives.list_new, primitives.undefined):
            operands = []
        elif op.primitive is primitives.list_get:
            operands = [self[op.operands[0]], op.operands[1]]
        elif not self._memory.view_op(result):
            with self._edits.after(op):
                self._shadows[result] = to_value(_zeros_like(Symbol(result)))
            return
        elif op.primitive in ONE_TO_ONE and result in self._active and self._has_shadow(op.operands[0]):
            operands = [self[op.operands[0]], *op.operands[1:]]
        else:
            if may_copy(op) and self._memory.is_live_view(result) and result in self._active:
                refuse(op, "of a broadcast array that is written to has no gradient rule")
            return
        with self._edits.after(op):
            (self._shadows[result],) = current().builder.append(op.primitive, operands, [result.type], **op.attrs)

    def _has_shadow(self, value: Value) -> bool:
        return value in self._shadows or self._memory.view_op(value) is None

    def _handed_on(self, value: Value) -> Value:
        if not self._has_shadow(value):
            assert value.op is not None
            refuse(value.op, "gives a read-only or detached view that takes turns with an array that is written to")
        return self[value]

    def _mirror_list_write(self, op: Op) -> None:
        items, index = Symbol(self[op.operands[0]]), op.operands[-1]
        entries = [self._handed_on(value) for value in handed_on(op) if self._memory.is_shared(op.operands[0])]
        with self._edits.after(op):
            if op.primitive is not primitives.list_insert:
                self.replaced[op] = to_value(list_item(items, Symbol(index)))
            entries = entries or [to_value(_zeros_like(Symbol(value))) for value in handed_on(op)]
            current().builder.emit_all(op.primitive, items.value, *entries, index)

    def _mirror_control(self, op: Op) -> None:
        places = [place for place, result in enumerate(op.results) if self.is_needed_for(result)]
        for place in places if is_loop(op) else ():
            (body,), param = op.blocks, loop_state(op)[place]
            op.operands.append(self._handed_on(op.operands[1 + place]))
            self._shadows[param] = self._region.define(Value(param.type), body)
            body.params.append(self._shadows[param])
        for block in op.blocks:
            self._mirror_all(block.ops)
            block.yields += [self._handed_on(block.yields[is_loop(op) + place]) for place in places]
        for result in [op.results[place] for place in places]:
            self._shadows[result] = self._region.define(Value(result.type, op), self._region.home(op))
            op.results.append(self._shadows[result])


def _zeros_like(x: Symbol) -> Any:
    held = x.value.type
    if isinstance(held, TensorType):
        return zeros(shape_of(x), held.dtype) if is_array(x) else held.dtype.type(0)
    assert isinstance(held, ListType)
    items = new_list(held.item)
    repeat(list_length(x), lambda index: push(items, _zeros_like(list_item(x, index))))
    return items
