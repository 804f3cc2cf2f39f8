"""Generates a Program's function: its blocks, its control flow, and who holds a reference to what.

A block holds one reference to each buffer it makes or is handed, and lets it go after the last step that needs it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dy2static.ir import primitives
from dy2static.ir.aliases import loop_state
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import TensorType
from dy2static.runtime.native import arithmetic, fusion
from dy2static.runtime.native.emitter import Emitter, Int, Val, Variable
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.kernels.expressions import held
from dy2static.runtime.native.kernels.tasks import emit_kernel
from dy2static.runtime.native.operations import emit_op
from dy2static.runtime.native.schedule import Kernel, schedule, sources
from dy2static.runtime.native.support.memory import retain
from dy2static.runtime.native.tables import Table, record_bytes
from dy2static.runtime.native.values import Array, Handle, Held, Values, c_strides, owner_of, write_record

ENTRY_NAME = "program"


def generate(program: Program, facts: Facts, code: Emitter, table: Table) -> None:
    """Define `bool program(context, table, input records, output records)`; false means that an exception is set."""
    with code.function(ENTRY_NAME, "i1", "ptr", "ptr", "ptr", "ptr") as (context, table_start, inputs, outputs):
        frame = Frame(Values(code, facts, table, table_start), context)
        for param in program.body.params:
            frame.values.read(param, inputs, facts.orders.get(param))
            inputs += record_bytes(param.type)
        for result, value in zip(_Blocks(frame).emit(program.body, []), program.body.yields):
            write_record(code, result, outputs)
            outputs += record_bytes(value.type)
        code.return_(True)
        frame.finish()


class _Carried:
    """The variables that take a value out of a branch, or from one pass of a loop to the next."""

    def __init__(self, values: Values, slot: Value) -> None:
        self._values, self._type, code = values, slot.type, values.code
        types = ["ptr"]
        if isinstance(self._type, TensorType) and self._type.is_array:
            self._is_contiguous = values.facts.is_contiguous(slot)
            types += ["ptr", *["i64"] * self._type.ndim * (1 if self._is_contiguous else 2)]
        elif isinstance(self._type, TensorType):
            types = [arithmetic.part_type(slot.dtype)] * arithmetic.part_count(slot.dtype)
        self._variables = [Variable(code, type) for type in types]

    def set(self, thing: Held) -> None:
        words = (thing.owner, thing.data, *thing.shape, *thing.strides) if isinstance(thing, Array) else thing
        for variable, word in zip(self._variables, words):
            assert word is not None
            variable.value = word

    def bind(self, value: Value) -> None:
        """Let `value` stand for what the variables hold now."""
        values, type = self._values, self._type
        words = tuple(variable.value for variable in self._variables)
        if not isinstance(type, TensorType) or not type.is_array:
            values.held[value] = words if isinstance(type, TensorType) else Handle(*words)
            return
        shape = tuple(
            word if length == (value, axis) else values.length(length)
            for axis, (length, word) in enumerate(zip(values.facts.shape(value), words[2:]))
        )
        strides = c_strides(shape, type.dtype.itemsize) if self._is_contiguous else words[2 + type.ndim :]
        values.held[value] = Array(words[0], words[1], shape, strides)


class _Blocks:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._code, self._values, self._facts = frame, frame.code, frame.values, frame.values.facts

    def emit(self, block: Block, given: Sequence[Value]) -> list[Held]:
        """Gives the yields, each with a reference of its own. The block holds one to each value in `given`."""
        plan = schedule(block, self._facts)
        self._values.inlined |= plan.inlined
        self._frame.shown |= plan.shown
        last_use = {value: number for number, step in enumerate(plan.steps) for value in step.needs}
        last_use |= dict.fromkeys(sources(block.yields, self._facts), len(plan.steps))
        owned: dict[Value, Val] = {}

        def settle(made: Sequence[Value], number: int) -> None:
            for value in made:
                if value in self._values.held and (owner := owner_of(self._values[value])) is not None:
                    owned[value] = owner
            for value in [value for value in owned if last_use.get(value, -1) <= number]:
                self._frame.release(owned.pop(value))

        settle(given, -1)
        for number, step in enumerate(plan.steps):
            work = step.work
            if isinstance(work, Kernel):
                emit_kernel(self._frame, work)
                settle([result for nest in work.nests for result in nest.made], number)
                continue
            if work.primitive is primitives.if_:
                self._branch(work)
            elif work.blocks:
                (body,) = work.blocks
                inside = set(
                    sources([*body.yields, *(v for op in body.ops for v in fusion.values_used(op))], self._facts)
                )
                spare = [value for value in owned if last_use[value] == number and value not in inside]
                self._loop(work, self._hand_on(work.operands, owned, spare))
            else:
                emit_op(self._frame, work)
            settle(work.results, number)
        return self._hand_on(block.yields, owned, list(owned))

    def _hand_on(self, values: Sequence[Value], owned: dict[Value, Val], spare: Collection[Value]) -> list[Held]:
        """The values, each with a reference. That of a `spare` base moves to its first value, or is released."""
        things = [held(self._values, value) for value in values]
        for value, thing in zip(values, things):
            base, owner = self._facts.base(value), owner_of(thing)
            if base in spare and base in owned:
                del owned[base]
            elif owner is not None:
                retain(owner)
        for value in spare:
            self._frame.release(owned.pop(value, None))
        return things

    def _branch(self, op: Op) -> None:
        results = [_Carried(self._values, result) for result in op.results]
        for side in self._code.branches(self._values.number(op.operands[0])[0]):
            for carried, thing in zip(results, self.emit(op.blocks[not side], [])):
                carried.set(thing)
        for carried, result in zip(results, op.results):
            carried.bind(result)

    def _loop(self, op: Op, operands: Sequence[Held]) -> None:
        code, frame, (body,) = self._code, self._frame, op.blocks
        params = loop_state(op)
        state = [_Carried(self._values, param) for param in params]
        for carried, thing in zip(state, operands[1:]):
            carried.set(thing)
        is_counted, (start,) = op.primitive is primitives.for_, self._values.number(op.operands[0])
        index = Variable(code, "i64", 0)
        outer_cycles, frame.cycles = frame.cycles, 0
        frame.loop_depth += 1
        with code.when(start > 0 if is_counted else start), code.repeat() as done:
            position: Int = index.value
            if is_counted:
                self._values.held[body.params[0]] = (code.lift(position),)
            for carried, param in zip(state, params):
                carried.bind(param)
            go_on, *things = self.emit(body, params)
            for carried, thing in zip(state, things):
                carried.set(thing)
            frame.poll()
            index.value = following = code.effect("i64", f"add nuw nsw {position}, 1")
            assert isinstance(go_on[0], Val)
            code.jump_if(~(go_on[0] & (following < start if is_counted else True)), done)
        frame.loop_depth -= 1
        frame.cycles = outer_cycles + 1
        for carried, result in zip(state, op.results):
            carried.bind(result)
