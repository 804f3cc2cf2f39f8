"""Makes, in the forward pass, the cotangents of lists and of shared memory.

A shadow starts as zeros and goes wherever its original goes, through views, branches, loops and lists. So two
shadows are the same memory exactly when their originals are.

The backward pass undoes the changes to a list on its shadow, for which it has to find that very list again. No tape can
hold one, so a list that is handed from block to block is *boxed*: its shadow's entries are all arrays, each op notes
those that it touched, and the backward pass goes straight to them.
"""

from __future__ import annotations

from dataclasses import replace

from dy2static.autodiff.activity import Activity
from dy2static.autodiff.edits import Edits
from dy2static.autodiff.emitting import list_item, mapped_list, new_list, zeros
from dy2static.autodiff.memory import handed_on, may_copy
from dy2static.autodiff.refusals import refuse
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import LIST_WRITES, flows, is_loop, is_reference, loop_state
from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import Kind, ListType, TensorType, Type
from dy2static.ops.core.arrays import item_type
from dy2static.ops.core.emission import shape_of
from dy2static.ops.core.symbols import Symbol, to_value
from dy2static.ops.core.tracing import current

# What is added to one of these views is added once to each element that it covers.
ONE_TO_ONE = (primitives.slice_, primitives.transpose, primitives.diagonal, primitives.reshape, primitives.complex_part)


class Shadows:
    def __init__(self, active: Activity, edits: Edits) -> None:
        self._region, self._memory, self._active, self._edits = (region := active.region), active.memory, active, edits
        self._shadows: dict[Value, Value] = {}
        self.replaced: dict[Op, Value] = {}  # the entry of a shadow list that each write to it takes out
        passed = {value for op in region.ops if op.blocks for pair in flows(op) for value in pair}
        lists = (value for value in passed if isinstance(value.type, ListType) and region.home(value) is not region.top)
        self._boxed = set(map(self._memory.group, lists))
        self._mirror_all(region.top.ops)

    def is_boxed(self, value: Value) -> bool:
        return isinstance(value.type, ListType) and self._memory.group(value) in self._boxed

    def entry(self, op: Op) -> Value:
        """The entry of a boxed list's shadow that an op reads or stores."""
        with self._edits.after(op):
            return to_value(list_item(Symbol(self[op.operands[0]]), Symbol(op.operands[-1])))

    def entries(self, op: Op, items: Value) -> Value:
        """A list of its own with the entries of a boxed list's shadow, as they are just after the op."""
        shadow = Symbol(self[items])
        with self._edits.after(op):
            return mapped_list(shadow).value

    def is_needed_for(self, value: Value) -> bool:
        is_tracked = is_reference(value) and (isinstance(value.type, ListType) or self._memory.is_shared(value))
        return is_tracked and self._active.has_active_memory(value)

    def __getitem__(self, value: Value) -> Value:
        if value not in self._shadows:
            assert isinstance(value, Constant) or value in self._region.top.params
            with self._edits.at_start():
                self._shadows[value] = self._zeros_for(value)
        return self._shadows[value]

    def _type_for(self, value: Value) -> Type:
        return ListType(replace(item_type(value), kind=Kind.ARRAY)) if self.is_boxed(value) else value.type

    def _zeros_for(self, value: Value) -> Value:
        given, held = Symbol(value), self._type_for(value)
        if not isinstance(held, ListType):
            return _zeros_like(given, held)
        return mapped_list(given, lambda item: Symbol(_zeros_like(item, held.item)), new_list(held.item)).value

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
        held, attrs = self._type_for(result), op.attrs
        if op.primitive in (primitives.list_new, primitives.undefined):
            operands = []
            attrs = {"item": item_type(Value(held))} if op.primitive is primitives.list_new else {"type": held}
        elif op.primitive is primitives.list_get:
            operands = [self[op.operands[0]], op.operands[1]]
        elif not self._memory.view_op(result):
            with self._edits.after(op):
                self._shadows[result] = self._zeros_for(result)
            return
        elif op.primitive in ONE_TO_ONE and result in self._active and self._has_shadow(op.operands[0]):
            operands = [self[op.operands[0]], *op.operands[1:]]
        else:
            if may_copy(op) and self._memory.is_live_view(result) and result in self._active:
                refuse(op, "of a broadcast array that is written to has no gradient rule")
            return
        with self._edits.after(op):
            (self._shadows[result],) = current().builder.append(op.primitive, operands, [held], **attrs)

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
            if op.primitive is not primitives.list_insert and not self.is_boxed(op.operands[0]):
                self.replaced[op] = to_value(list_item(items, Symbol(index)))
            entries = entries or [_zeros_like(Symbol(value), item_type(items.value)) for value in handed_on(op)]
            current().builder.emit_all(op.primitive, items.value, *entries, index)

    def _mirror_control(self, op: Op) -> None:
        places = [place for place, result in enumerate(op.results) if self.is_needed_for(result)]
        if is_loop(op):
            for place in places:
                (body,), param = op.blocks, loop_state(op)[place]
                op.operands.append(self._handed_on(op.operands[1 + place]))
                self._shadows[param] = self._region.define(Value(self._type_for(param)), body)
                body.params.append(self._shadows[param])
        for block in op.blocks:
            self._mirror_all(block.ops)
            block.yields += [self._handed_on(block.yields[is_loop(op) + place]) for place in places]
        for result in [op.results[place] for place in places]:
            self._shadows[result] = self._region.define(Value(self._type_for(result), op), self._region.home(op))
            op.results.append(self._shadows[result])


def _zeros_like(x: Symbol, held: Type) -> Value:
    assert isinstance(held, TensorType)
    return to_value(zeros(shape_of(x), held.dtype) if held.is_array else held.dtype.type(0))
