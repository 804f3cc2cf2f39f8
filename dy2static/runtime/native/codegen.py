"""Generates a Program's function: its blocks, its control flow, and who holds a reference to what.

A block holds one reference to each buffer it makes or is handed, and lets it go after the last step that needs it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, loop_state
from dy2static.ir.analysis.queries import defined_within, is_array
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.runtime.native import fusion
from dy2static.runtime.native.emitter import Emitter, Val, Variable
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.frame import FUEL, Frame
from dy2static.runtime.native.kernels.expressions import held
from dy2static.runtime.native.kernels.tasks import emit_kernel
from dy2static.runtime.native.operations import emit_op
from dy2static.runtime.native.schedule import Kernel, schedule, sources
from dy2static.runtime.native.support.memory import retain
from dy2static.runtime.native.tables import Table, record_bytes
from dy2static.runtime.native.values import Carried, Held, Values, owner_of, write_record

ENTRY_NAME = "program"


def generate(program: Program, facts: Facts, code: Emitter, table: Table) -> bool:
    """Define `bool program(context, table, input records, output records)`; false means that an exception is set.

    Gives whether it has a loop of scalar ops, which is worth all of LLVM's passes.
    """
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
    return frame.has_scalar_loop


class _Blocks:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._code, self._values, self._facts = frame, frame.code, frame.values, frame.values.facts

    def emit(self, block: Block, given: Sequence[Value]) -> list[Held]:
        """Gives the yields, each with a reference of its own. The block holds one to each value in `given`."""
        plan = schedule(block, self._facts)
        self._values.inlined |= plan.inlined
        self._frame.escaping |= plan.escaping
        last_use = {value: number for number, step in enumerate(plan.steps) for value in step.needs}
        last_use |= dict.fromkeys(sources(block.yields, self._facts), len(plan.steps))
        owned: dict[Value, Val] = {}

        def settle(made: Sequence[Value], number: int) -> None:
            for value in made:
                if value in self._values.held and (owner := owner_of(self._values[value])) is not None:
                    owned[value] = owner
            for value in [value for value in owned if last_use.get(value, -1) <= number]:
                is_listed = value.op is not None and value.op.primitive is primitives.list_get
                (self._frame.release_shared if is_listed else self._frame.release)(owned.pop(value))

        settle(given, -1)
        for number, step in enumerate(plan.steps):
            work = step.work
            if isinstance(work, Kernel):
                emit_kernel(self._frame, work)
                settle([result for nest in work.nests for result in nest.made], number)
                continue
            if work.primitive is primitives.if_:
                self._branch(work)
            elif is_loop(work):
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
        results = [Carried(self._values, result) for result in op.results]
        for side in self._code.branches(self._values.number(op.operands[0])[0]):
            for carried, thing in zip(results, self.emit(op.blocks[not side], [])):
                carried.set(thing)
        for carried, result in zip(results, op.results):
            carried.bind(result)

    def _loop(self, op: Op, operands: Sequence[Held]) -> None:
        code, frame, (body,) = self._code, self._frame, op.blocks
        params = loop_state(op)
        state = [Carried(self._values, param) for param in params]
        for carried, thing in zip(state, operands[1:]):
            carried.set(thing)
        outer_cycles, frame.cycles = frame.cycles, 0
        frame.loops.append(defined_within(body))
        go_on = Variable(code, "i1")
        for index in self._passes(op, go_on):
            if op.primitive is primitives.for_:
                self._values.held[body.params[0]] = (index,)
            for carried, param in zip(state, params):
                carried.bind(param)
            _, *things = self.emit(body, params)
            for carried, thing in zip(state, things):
                carried.set(thing)
            go_on.value = self._values.number(body.yields[0])[0]
        frame.loops.pop()
        frame.cycles = outer_cycles + 1
        for carried, result in zip(state, op.results):
            carried.bind(result)

    def _passes(self, loop: Op, go_on: Variable) -> Iterator[Val]:
        """Opens a loop, and gives the number of the pass. The body sets `go_on`."""
        code, frame = self._code, self._frame
        is_counted, (start,) = loop.primitive is primitives.for_, self._values.number(loop.operands[0])
        count = start.folded
        # A poll would keep LLVM from optimising a loop of scalar ops, so that is left to a loop around it.
        is_scalar = not any(_is_heavy(op, self._facts) for op in loop.blocks[0].walk())
        passes_per_poll = max(4 * FUEL // _scalar_cost(loop, self._facts), 1) if is_scalar else 1
        pauses = is_scalar and not (is_counted and isinstance(count, int) and count <= passes_per_poll)
        frame.has_scalar_loop |= is_scalar
        index = Variable(code, "i64", 0)
        with code.when(count > 0 if is_counted else start), code.repeat() as done:
            limit = code.minimum(count, index.value + passes_per_poll) if pauses and is_counted else count
            with code.repeat() as paused:
                yield (position := index.value)
                if not is_scalar:
                    with code.when(frame.end_pass(), rarely=True):
                        frame.check_signals()
                index.value = following = code.effect("i64", f"add nuw nsw {position}, 1")
                code.jump_if(~go_on.value, done)
                if is_counted:
                    code.jump_if(following >= limit, paused)
                elif is_scalar:
                    code.jump_if(frame.end_pass(), paused, rarely=True)
            code.jump_if(not pauses or (is_counted and limit >= count), done)
            if pauses:
                frame.check_signals()
        if is_scalar and is_counted and len(frame.loops) > 1:
            frame.spent(index.value * (frame.cycles + 1))


def _scalar_cost(loop: Op, facts: Facts) -> int:
    return 16 + sum(fusion.cost(op, facts) or 1 for op in loop.blocks[0].walk())


def _is_heavy(op: Op, facts: Facts) -> bool:
    makes_array = any(map(is_array, op.results)) and not facts.is_view(op)
    return makes_array or op.primitive.name in ("for", "while", "host") or fusion.runs_in_nest(op, facts)
