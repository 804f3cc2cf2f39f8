"""Emits the backward pass: for each op of a region, from the last to the first, the ops that give its gradients.

Forward:  for i in range(n):        Backward:  for i in reversed(range(n)):
              s = s * x[i]                         dx[i] += ds * tape[i]    # `s` as iteration i saw it
                                                   ds = ds * x[i]
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from dy2static.autodiff import kinks
from dy2static.autodiff.activity import Activity
from dy2static.autodiff.cotangents import Cotangents
from dy2static.autodiff.edits import Edits
from dy2static.autodiff.emitting import add_into, compact, into, list_item, store
from dy2static.autodiff.markers import name_as_gradient
from dy2static.autodiff.memory import may_copy
from dy2static.autodiff.recomputed import recomputed_ops
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.rules.lists import item_by_item
from dy2static.autodiff.rules.step import BackwardStep, Rule
from dy2static.autodiff.rules.writes import for_source, undo_write
from dy2static.autodiff.shadows import Shadows
from dy2static.autodiff.tape import ForwardValues
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import LIST_WRITES, is_loop, loop_state, written_operands
from dy2static.ir.analysis.queries import is_array, number
from dy2static.ir.builder import constant
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import PYTHON_INT, Dim, ListType, TensorType, accepts, computed_type
from dy2static.ops.core.arrays import copy_of, reshaped
from dy2static.ops.core.broadcasting import shapes_equal, unwrap_0d
from dy2static.ops.core.emission import emit, emit_write, shape_of
from dy2static.ops.core.integers import minus, plus
from dy2static.ops.core.symbols import Symbol, tensor_of, to_value, wrap
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Integer


class Reversal:
    """Appends the backward pass to `top`, and what that needs of the forward pass to `edits`."""

    def __init__(self, active: Activity, edits: Edits, top: Block, rule: Rule, orders: int, *, is_open: bool) -> None:
        self._region, self._memory, self._active = active.region, active.memory, active
        self._edits, self._top, self._rule, self._orders = edits, top, rule, orders
        self._shadows = Shadows(active, edits)
        self._values = ForwardValues(active.memory, edits, top)
        self._cotangents = Cotangents(active.memory, self._shadows, self._values, top, self._apply_rule)
        self._recomputed = recomputed_ops(active)
        self._is_steep = kinks.steep_values(active, is_open=is_open)
        self._found: dict[Value, Any] = {}

    def gradients(self, cotangents: Sequence[Any], sources: Sequence[Value]) -> list[Any]:
        region, self._found = self._region, dict.fromkeys(sources)
        for output, cotangent in zip(region.top.yields, cotangents):
            is_list = isinstance(output.type, ListType)
            self._give(output, item_by_item(cotangent) if is_list else unwrap_0d(cotangent))
        self._undo_all(region.top, self._top)
        for source in self._found:
            if region.maker(source) is None and source in self._active:
                self._found[source] = self._cotangents.take(source)
        found = self._found
        return [self._cotangents.zero(v) if found[v] is None else self._shaped_like(v, found[v]) for v in sources]

    def _give(self, value: Value, gradient: Any) -> None:
        if gradient is not None and value in self._active:
            self._cotangents.add(value, gradient)

    def _undo_all(self, forward: Block, backward: Block) -> None:
        for op in itertools.filterfalse(self._recomputed.__contains__, reversed(forward.ops)):
            with into(backward, op.position):
                if not op.blocks:
                    self._undo(op)
                elif self._has_work(op):
                    (self._undo_loop if is_loop(op) else self._undo_branch)(op)

    def _has_work(self, control: Op) -> bool:
        inner = self._region.ops[self._region.start[control] : self._region.end[control] + 1]
        written = (target for op in inner for target in written_operands(op))
        return any(map(self._active.has_active_memory, (*control.results, *written)))

    # Ops without blocks

    def _undo(self, op: Op) -> None:
        if any(map(self._active.has_active_memory, written_operands(op))):
            if op.primitive not in (primitives.write, primitives.set_item, primitives.scatter, *LIST_WRITES):
                refuse(op, "writes to an array and has no gradient rule")
            (self._undo_list_write if op.primitive in LIST_WRITES else self._undo_write)(op)
        elif any(result in self._active for result in op.results):
            if op.primitive is primitives.list_get and self._cotangents.has_shadow(op.result):
                return
            if may_copy(op) and self._cotangents.has_shadow(op.result):
                self._undo_live_reshape(op)
                return
            is_needed = any(v in self._active for v in op.operands) or any(v in self._found for v in op.results)
            cotangents = [self._take(op, v) if is_needed and v in self._active else None for v in op.results]
            self._found.update((v, g) for v, g in zip(op.results, cotangents) if v in self._found)
            if any(cotangent is not None for cotangent in cotangents):
                self._apply_rule(op, cotangents)

    def _take(self, op: Op, result: Value) -> Any:
        is_boxed = self._shadows.is_boxed(result)
        return self._values.value(self._shadows.entries(op, result)) if is_boxed else self._cotangents.take(result)

    def _step(self, op: Op, cotangents: Sequence[Any] = ()) -> BackwardStep:
        return BackwardStep(op, cotangents, self._orders, self._active, self._values, self._is_steep)

    def _apply_rule(self, op: Op, cotangents: list[Any]) -> None:
        step = self._step(op, cotangents)
        if not step.wanted():
            return
        if op.primitive is primitives.list_get and self._shadows.is_boxed(op.operands[0]):
            add_into(self._values.value(self._shadows.entry(op)), step.cotangent)
            return
        for index, gradient in self._rule(step):
            if self._shadows.is_boxed(op.operands[index]):
                gradient.add_to(self._values.value(self._shadows.entries(op, op.operands[index])))
            else:
                self._give(op.operands[index], gradient)

    def _undo_live_reshape(self, op: Op) -> None:
        """Moving the cotangent to the operand's shadow is right for a copy, and changes nothing for a view."""
        shadow = self._cotangents.buffer(op.result)
        cotangent = copy_of(shadow)
        store(shadow, op.result.dtype.type(0))
        add_into(
            self._cotangents.buffer(op.operands[0]), unwrap_0d(reshaped(cotangent, self._values.shape(op.operands[0])))
        )

    def _undo_write(self, op: Op) -> None:
        target, source = op.operands[:2]
        is_whole = op.primitive is primitives.write or not target.tensor.ndim
        while is_whole and (view := self._memory.view_op(target)) and set(view.attrs.get("axes", "-")) <= {"all"}:
            target = view.operands[0]
        is_plain = self._memory.view_op(target) is None and not self._cotangents.has_shadow(target)
        if is_whole and is_plain and self._cotangents.is_at_home(target):
            cotangent = self._cotangents.take(target)
            self._give(source, cotangent if cotangent is None else for_source(self._step(op), cotangent))
        elif self._cotangents.has_buffer(target):
            self._give(source, undo_write(self._step(op), self._cotangents.buffer(target)))
        else:
            refuse(op, "through a view whose elements overlap has no gradient rule")

    def _undo_list_write(self, op: Op) -> None:
        has_gradient = op.primitive is not primitives.list_delete and not self._memory.is_shared(op.operands[0])
        if self._shadows.is_boxed(op.operands[0]):
            if has_gradient:
                self._give(op.operands[1], unwrap_0d(self._values.value(self._shadows.entry(op))))
            return
        items, index = self._cotangents.buffer(op.operands[0]), self._values.value(op.operands[-1])
        if has_gradient:
            self._give(op.operands[1], unwrap_0d(list_item(items, index)))
        if op.primitive is primitives.list_insert:
            emit_write(primitives.list_delete, items, index)
        else:
            restore = primitives.list_set if op.primitive is primitives.list_set else primitives.list_insert
            emit_write(restore, items, self._values.value(self._shadows.replaced[op]), index)

    # Control flow

    def _carried(self, slots: Sequence[Value]) -> list[int]:
        """The places of the values whose cotangents the backward op passes on. Shadows need no such thing."""
        return [at for at, slot in enumerate(slots) if slot in self._active and not self._shadows.is_needed_for(slot)]

    @contextlib.contextmanager
    def _undoing(self, forward: Block, backward: Block, iteration: Integer | None = None) -> Iterator[None]:
        with (
            self._values.undoing(forward, backward, iteration),
            self._cotangents.undoing(forward, backward),
            into(backward),
        ):
            yield

    def _undo_branch(self, op: Op) -> None:
        given = {at: self._cotangents.take(op.results[at]) for at in self._carried(op.results)}
        test = self._values.value(op.operands[0])
        blocks, sides = [Block(), Block()], []
        for forward, backward in zip(op.blocks, blocks):
            with self._undoing(forward, backward):
                for at, cotangent in given.items():
                    self._hand_back(forward.yields[at], op.results[at], cotangent)
                self._undo_all(forward, backward)
                # Zeros on the other side would cost too much for an array from beyond an enclosing loop.
                for value in self._cotangents.pending_outside():
                    if is_array(value) and any(map(is_loop, self._region.enclosing(op, self._region.home(value)))):
                        self._cotangents.settle(value)
                sides.append({value: self._cotangents.take(value) for value in self._cotangents.pending_outside()})
        values = list(dict.fromkeys(value for side in sides for value in side))
        for side, backward in zip(sides, blocks):
            with into(backward):
                backward.yields = [self._passed(v, side[v] if v in side else self._cotangents.zero(v)) for v in values]
        results = current().builder.append(primitives.if_, [to_value(test)], list(map(_slot, values)), blocks)
        for value, result in zip(values, results):
            self._cotangents.add(value, Symbol(name_as_gradient(result, value)))

    def _undo_loop(self, op: Op) -> None:
        (forward,), state = op.blocks, loop_state(op)
        places = self._carried(state)
        count = self._values.value(self._count_iterations(op))
        initial = [self._passed(op.results[at], self._cotangents.take_or_zero(op.results[at])) for at in places]
        backward = Block([Value(PYTHON_INT), *(name_as_gradient(Value(_slot(state[at])), state[at]) for at in places)])
        with into(backward):
            iteration = minus(minus(count, 1), Symbol(backward.params[0]))
        with self._undoing(forward, backward, iteration):
            for at, cotangent in zip(places, backward.params[1:]):
                self._hand_back(forward.yields[1 + at], op.results[at], Symbol(cotangent))
            self._undo_all(forward, backward)
            following = [self._passed(state[at], self._cotangents.take_or_zero(state[at])) for at in places]
            for array in filter(is_array, self._cotangents.pending_outside()):
                self._cotangents.settle(array)
            scalars = self._cotangents.pending_outside()
            for scalar in scalars:
                backward.params.append(name_as_gradient(Value(_slot(scalar)), scalar))
                self._cotangents.add(scalar, Symbol(backward.params[-1]))
                initial.append(to_value(self._cotangents.zero(scalar)))
                following.append(to_value(self._cotangents.take(scalar)))
        backward.yields = [constant(True), *following]
        types = [param.tensor.with_new_dims() for param in backward.params[1:]]
        results = current().builder.append(primitives.for_, [to_value(count), *initial], types, [backward])
        for at, result in zip(places, results):
            self._hand_back(op.operands[1 + at], state[at], Symbol(result))
        for scalar, result in zip(scalars, results[len(places) :]):
            self._cotangents.add(scalar, Symbol(result))

    def _count_iterations(self, loop: Op) -> Value:
        (body,) = loop.blocks
        if loop.primitive is primitives.for_ and number(body.yields[0]) is True:
            return loop.operands[0]
        body.params.append(Value(PYTHON_INT))
        with self._edits.at_end(body):
            body.yields.append(to_value(plus(Symbol(body.params[-1]), 1)))
        loop.operands.append(constant(0))
        loop.results.append(self._region.define(Value(PYTHON_INT, loop), self._region.home(loop)))
        return loop.results[-1]

    def _hand_back(self, source: Value, slot: Value, cotangent: Any) -> None:
        """Give a cotangent to the value that went into a result or a loop's state."""
        if cotangent is None or source not in self._active:
            return
        if source in self._region.undefined and any(isinstance(extent, Dim) for extent in slot.tensor.shape):
            # While an array holds nothing yet, its lengths need not agree with themselves.
            fits = shapes_equal(shape_of(cotangent), self._values.shape(source))
            blocks = [Block(), Block()]
            for block, is_kept in zip(blocks, (True, False)):
                with into(block):
                    block.yields = [self._passed(source, cotangent if is_kept else self._cotangents.zero(source))]
            cotangent = wrap(current().builder.append(primitives.if_, [to_value(fits)], [_slot(source)], blocks)[0])
        self._cotangents.add(source, cotangent)

    def _passed(self, value: Value, cotangent: Any) -> Value:
        """A cotangent that can leave a block."""
        fits = accepts(_slot(value), tensor_of(cotangent))
        return to_value(compact(cotangent if fits else self._shaped_like(value, cotangent)))

    def _shaped_like(self, value: Value, cotangent: Any) -> Any:
        if tensor_of(cotangent).shape == value.tensor.shape:
            return cotangent
        return emit(primitives.broadcast, cotangent, *self._values.shape(value))


def _slot(value: Value) -> TensorType:
    return computed_type(value.dtype, value.tensor.with_new_dims().shape)
