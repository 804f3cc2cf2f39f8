"""Generates a Program's function: its blocks, its control flow, and who holds a reference to what.

A block holds one reference to each buffer it makes or is handed, and lets it go after the last step that needs it.

Loops of scalar ops are worth all of LLVM's passes, which take more than linear time in a function's length. So in a
long Program only the nests with a loop that may be vectorised get them, each as a function of its own.

Before:  program: long array code; for i: y[i] = i; more        After:  program: long array code; call nest; more
                                                                        nest:    for i: y[i] = i
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, loop_state
from dy2static.ir.analysis.queries import defined_within, ends_in_raise, is_array, may_stop, number, used_within
from dy2static.ir.builder import is_scalar
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import ListType
from dy2static.runtime.native import fusion
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Emitter, Int, Val, Variable
from dy2static.runtime.native.expressions import held
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.frame import FUEL, Frame
from dy2static.runtime.native.kernels.tasks import emit_kernel
from dy2static.runtime.native.maps.launching import Attempt
from dy2static.runtime.native.maps.planning import ParallelMap
from dy2static.runtime.native.maps.workers import WorkerFrame
from dy2static.runtime.native.marks import MARKS
from dy2static.runtime.native.operations import emit_op
from dy2static.runtime.native.schedule import Kernel, schedule, sources
from dy2static.runtime.native.support.memory import retain
from dy2static.runtime.native.tables import Table, record_bytes
from dy2static.runtime.native.values import Carried, Held, Values, owner_of, write_record

ENTRY_NAME = "program"
_LONGEST_HOT = 1300  # scalar ops in a function
_HEAVY_OP = 14  # the scalar ops that take LLVM as long
_FEWEST_VECTORISED = 16  # iterations


def generate(program: Program, facts: Facts, maps: Mapping[Op, ParallelMap], code: Emitter, table: Table) -> None:
    """Define `bool program(context, table, input records, output records)`; false means that an exception is set."""
    if is_hot := _is_hot(list(_in_line(program.body, maps)), facts, _is_scalar_loop):
        code.hot.add(ENTRY_NAME)
    with code.function(ENTRY_NAME, "i1", "ptr", "ptr", "ptr", "ptr") as (context, table_start, inputs, outputs):
        frame = Frame(Values(code, facts, table, table_start), context)
        if marks := MARKS.get():
            marks.begin(code)
        for param in program.body.params:
            frame.values.read(param, inputs, facts.orders.get(param))
            inputs += record_bytes(param.type)
        for result, value in zip(_Blocks(frame, maps, is_hot=is_hot).emit(program.body, []), program.body.yields):
            write_record(code, result, outputs)
            outputs += record_bytes(value.type)
        code.return_(True)
        frame.finish()
        code.return_(False)


class _Blocks:
    def __init__(self, frame: Frame, maps: Mapping[Op, ParallelMap], *, is_hot: bool) -> None:
        self._maps, self._is_hot = maps, is_hot
        self._frame, self._code, self._values, self._facts = frame, frame.code, frame.values, frame.values.facts

    def emit(self, block: Block, given: Sequence[Value]) -> list[Held]:
        """Gives the yields, each with a reference of its own. The block holds one to each value in `given`."""
        plan = schedule(block, self._facts)
        self._values.inlined |= plan.inlined
        self._frame.escaping |= plan.escaping
        last_use = {value: position for position, step in enumerate(plan.steps) for value in step.needs}
        last_use |= dict.fromkeys(sources(block.yields, self._facts), len(plan.steps))
        owned: dict[Value, Val] = {}
        dying: dict[int, list[Value]] = defaultdict(list)  # by the step that needs them last

        def settle(made: Sequence[Value], position: int) -> None:
            for value in made:
                if value in self._values.held and (owner := owner_of(self._values[value])) is not None:
                    owned[value] = owner
                    dying[max(last_use.get(value, -1), position)].append(value)
            for value in filter(owned.__contains__, dying[position]):
                is_listed = value.op is not None and value.op.primitive is primitives.list_get
                (self._frame.release_shared if is_listed else self._frame.release)(owned.pop(value))

        settle(given, -1)
        for position, step in enumerate(plan.steps):
            work = step.work
            if marks := MARKS.get():
                is_in_lanes = isinstance(work, Op) and work in self._maps and self._maps[work].lanes is not None
                is_whole = is_in_lanes or (isinstance(work, Op) and _may_vectorise(work, self._facts))
                marks.before(self._values, work, plan.steps[position - 1].work if position else None, is_whole=is_whole)
            if isinstance(work, Kernel):
                emit_kernel(self._frame, work)
                settle([result for nest in work.nests for result in nest.made], position)
                continue
            if work.primitive is primitives.if_:
                self._branch(work)
            elif is_loop(work):
                inside = set(sources(used_within(work.blocks[0]), self._facts))
                spare = dict.fromkeys(value for value in dying[position] if value not in inside)
                (self._map if work in self._maps else self._loop)(work, self._hand_on(work.operands, owned, spare))
            else:
                emit_op(self._frame, work)
            settle(work.results, position)
        return self._hand_on(block.yields, owned, dict(owned))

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
            if isinstance(self._frame, WorkerFrame) and ends_in_raise(op.blocks[not side]):
                self._frame.give_up_if(True)
                continue
            for carried, thing in zip(results, self.emit(op.blocks[not side], [])):
                carried.set(thing)
        for carried, result in zip(results, op.results):
            carried.bind(result)

    def _map(self, op: Op, operands: Sequence[Held]) -> None:
        code, values, maps = self._code, self._values, self._maps

        def some_iterations(frame: WorkerFrame, begin: Int, end: Int, state: Sequence[Number]) -> list[Number]:
            _Blocks(frame, maps, is_hot=True)._loop(op, [(code.lift(end - begin),), *state], begin)
            return list(map(values.number, op.results))

        is_hot = _is_hot([op, *_in_line(op.blocks[0], maps)], self._facts, _is_scalar_loop)
        attempt = Attempt(self._frame, op, maps[op], some_iterations, is_hot=is_hot)
        is_done, state = attempt.emit(list(map(values.number, op.operands[1:])))
        results = [Carried(values, result) for result in op.results]
        for side in code.branches(True if attempt.is_sure and not attempt.may_give_up else is_done):
            if not side:
                _Blocks(self._frame, {}, is_hot=self._is_hot or attempt.is_sure)._loop(op, operands)
            for carried, thing in zip(results, state if side else map(values.number, op.results)):
                carried.set(thing)
        for carried, result in zip(results, op.results):
            carried.bind(result)

    def _loop(self, op: Op, operands: Sequence[Held], first: Int = 0) -> None:
        code, frame, (body,) = self._code, self._frame, op.blocks
        if not self._is_hot and _is_hot([op, *_in_line(body, self._maps)], self._facts, _may_vectorise):
            self._hot_loop(op, operands)
            return
        params = loop_state(op)
        state = [Carried(self._values, param) for param in params]
        for carried, thing in zip(state, operands[1:]):
            carried.set(thing)
        outer_cycles, frame.cycles = frame.cycles, 0
        frame.loops.append(defined_within(body))
        go_on = Variable(code, "i1")
        for index in self._iterations(op, operands[0], go_on):
            if op.primitive is primitives.for_:
                self._values.held[body.params[0]] = (index + first,)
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

    def _hot_loop(self, op: Op, operands: Sequence[Held]) -> None:
        results = {result: Carried(self._values, result) for result in op.results}
        with self._frame.hot_function() as frame:
            _Blocks(frame, self._maps, is_hot=True)._loop(op, operands)
            for result, carried in results.items():
                carried.set(self._values[result])
        for result, carried in results.items():
            carried.bind(result)

    def _iterations(self, loop: Op, bound: Held, go_on: Variable) -> Iterator[Val]:
        """Opens a loop, and gives the number of the iteration. The body sets `go_on`."""
        code, frame = self._code, self._frame
        is_counted, start = loop.primitive is primitives.for_, bound[0]
        assert start is not None
        count = start.folded
        # A poll would keep LLVM from optimising a loop of scalar ops, so that is left to a loop around it.
        is_light = _is_scalar_loop(loop, self._facts)
        between_polls = max(4 * FUEL // _scalar_cost(loop, self._facts), 1) if is_light else 1
        pauses = is_light and not (is_counted and isinstance(count, int) and count <= between_polls)
        index = Variable(code, "i64", 0)
        with code.when(count > 0 if is_counted else start), code.repeat() as done:
            limit = code.minimum(count, index.value + between_polls) if pauses and is_counted else count
            with code.repeat() as paused:
                yield (position := index.value)
                if not is_light:
                    with code.when(frame.end_iteration(), rarely=True):
                        frame.check_signals()
                index.value = following = code.effect("i64", f"add nuw nsw {position}, 1")
                code.jump_if(~go_on.value, done)
                if is_counted:
                    code.jump_if(following >= limit, paused)
                elif is_light:
                    code.jump_if(frame.end_iteration(), paused, rarely=True)
            code.jump_if(not pauses or (is_counted and limit >= count), done)
            if pauses:
                frame.check_signals()
        if is_light and is_counted and len(frame.loops) > 1:
            frame.spent(index.value * (frame.cycles + 1))


def _in_line(block: Block, maps: Mapping[Op, ParallelMap]) -> Iterator[Op]:
    """The ops of a block, less the maps that are sure to run in functions of their own."""
    for op in block.ops:
        if op not in maps or number(op.operands[0]) is None or maps[op].dependences.tests:
            yield op
            yield from (inner for each in op.blocks for inner in _in_line(each, maps))


def _is_hot(ops: Sequence[Op], facts: Facts, gains: Callable[[Op, Facts], bool]) -> bool:
    """Whether a function of these ops should get all of LLVM's passes."""
    if not any(gains(op, facts) for op in ops) or not is_on("scalar_pipeline"):
        return False
    return sum(_HEAVY_OP if _is_heavy(op, facts) else 1 for op in ops) <= _LONGEST_HOT


def _is_scalar_loop(op: Op, facts: Facts) -> bool:
    return is_loop(op) and not any(_is_heavy(inner, facts) for inner in op.blocks[0].walk())


def _may_vectorise(op: Op, facts: Facts) -> bool:
    """Not with a way out, a list, or a carried float, which must be rounded in order."""
    if op.primitive is not primitives.for_ or not _is_scalar_loop(op, facts) or may_stop(op):
        return False
    (body,), count = op.blocks, number(op.operands[0])
    has_list = any(isinstance(value.type, ListType) for inner in body.walk() for value in inner.operands)
    carries_ints = all(is_scalar(value) and value.dtype.kind in "biu" for value in op.results)
    is_long = number(body.yields[0]) is True and (count is None or count >= _FEWEST_VECTORISED)
    return is_long and carries_ints and not has_list


def _scalar_cost(loop: Op, facts: Facts) -> int:
    return 16 + sum(fusion.cost(op, facts) or 1 for op in loop.blocks[0].walk())


def _is_heavy(op: Op, facts: Facts) -> bool:
    makes_array = any(map(is_array, op.results)) and not facts.is_view(op)
    return makes_array or op.primitive.name in ("for", "while", "host") or fusion.runs_in_nest(op, facts)
