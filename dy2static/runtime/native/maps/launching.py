"""Runs a parallel map, as an attempt. If it may not run, or gives up, the serial loop does the work and raises.

if the iterations are independent and worth it:
    save what the serial loop or the caller would see changed
    run the tasks; merge their reductions
    if one gave up: put back what was saved
if that was not done: run the serial loop
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

from dy2static.ir.analysis.aliases import is_loop, is_reference
from dy2static.ir.analysis.queries import is_array, number, used_within
from dy2static.ir.program import Op, Role
from dy2static.ir.types import DType
from dy2static.runtime.native import arithmetic, fusion
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Field, Flag, Int, Outlined, Val, Variable
from dy2static.runtime.native.frame import FUEL, Frame
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.maps import planning
from dy2static.runtime.native.maps.counting import Counts
from dy2static.runtime.native.maps.gathering import LaneTotals, Totals
from dy2static.runtime.native.maps.guards import MOST_WORK, Guards
from dy2static.runtime.native.maps.lanes import LaneBody
from dy2static.runtime.native.maps.planning import ParallelMap
from dy2static.runtime.native.maps.vectors import Mask, Ramp, Shape
from dy2static.runtime.native.maps.workers import Status, Team, WorkerFrame
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.locks import now
from dy2static.runtime.native.support.memory import LARGEST
from dy2static.runtime.native.threads import MOST_TASKS
from dy2static.runtime.native.values import Array, c_strides

SAVED_BYTES_PER_CYCLE = 8  # of scalar work, beyond which saving costs more than the map gains
_CYCLES_PER_NANOSECOND, _CLOCK_NANOSECONDS = 3, 60
_MOST_REPEATED_OPS = 40  # of a body that is emitted again for the last vectors, so that the others need no mask
_STEPS_BETWEEN_POLLS = 1024
_SLOT = 16  # bytes for any number


class SerialCode(Protocol):
    def __call__(self, frame: WorkerFrame, begin: Int, end: Int, state: Sequence[Number]) -> Sequence[Number]:
        """Emit some of the iterations one after another, and give the state after them."""


class Attempt:
    def __init__(self, frame: Frame, loop: Op, plan: ParallelMap, serial: SerialCode, *, is_hot: bool) -> None:
        self._frame, self._code, self._values = frame, frame.code, frame.values
        self._loop, self._plan, self._serial, self._is_hot = loop, plan, serial, is_hot
        self._guards = Guards(frame.values, plan.dependences)
        self._count = frame.values.integer(loop.operands[0])
        self._quantum = plan.lanes.count if plan.lanes else 1  # iterations that are never parted
        self._ops = list(loop.blocks[0].walk())
        self._record_bytes = _SLOT * (1 + len(loop.results))
        self.is_sure = False  # that it runs, so that the serial loop is only there to fail
        self.may_give_up = False

    def emit(self, initial: Sequence[Number]) -> tuple[Val, list[Number]]:
        """Gives whether the loop has been run, and if so its results."""
        code, frame, plan = self._code, self._frame, self._plan
        is_nested = isinstance(frame, WorkerFrame)
        if isinstance(frame, WorkerFrame):
            team = frame.team
        else:
            team = Team(code, frame.context, code.reserve("i64", 64), plan.dependences.forms.inner)
        totals, is_done = Totals(self._values, self._loop, plan.reductions, initial), Variable(code, "i1", False)
        scalar_work = self._guards.work(self._loop)
        work = scalar_work * 16 // max(round(16 * plan.speed), 1)
        may_run = self._count >= self._quantum
        if not plan.lanes and not any(map(is_loop, self._ops)) and not self._guards.is_guess:
            may_run &= work >= 2 * planning.TASK_CYCLES  # or else the loop is better left in line
        # Within a task there is nobody to meet, and the map around it undoes what it must.
        self._counts = Counts(frame, [] if is_nested else list(plan.dependences.tallies), scalar_work)
        may_run &= (self._counts.most_tasks > 0) & self._guards.are_independent()
        self.is_sure = may_run is True and not any(array.dtype.kind == "f" for array in plan.dependences.tallies)
        with code.when(may_run):
            declined, finished = code.name(), code.name()
            self._cut = [Variable(code, "i64") for _ in range(3)]  # the first quantum, how many, and the tasks
            self._cut[0].value = 0
            self._records = code.reserve(f"[{(MOST_TASKS if plan.uses_threads else 1) * self._record_bytes} x i8]", 64)
            self._counts.allocate(finished)
            task = self._task(team, totals.starts())
            self.may_give_up = not is_nested and (team.may_give_up or any(r.overflow_tests for r in plan.reductions))
            saved = self._save(scalar_work, declined) if self.may_give_up else []
            if not is_nested:
                code.store(code.lift(Status.RUNNING), team.word)
            burnt = self._run(task, team, totals, work)
            if is_nested:
                frame.leave_unless(team.status.equals(Status.RUNNING))
            else:
                frame.leave_unless(team.status.differs(Status.INTERRUPTED))
            is_done.value = team.status.equals(Status.RUNNING) if self.may_give_up else True
            self._restore(saved, ~is_done.value)
            frame.spend(burnt)
            code.place(declined)
            self._counts.add_up(is_done.value)
            code.place(finished)
        return is_done.value, totals.get()

    # The tasks

    def _task(self, team: Team, starts: Sequence[Number]) -> Outlined:
        code, outer, plan = self._code, self._frame, self._plan
        owns_context = not isinstance(outer, WorkerFrame) and any(self._allocates(op) for op in self._ops)
        earlier, team.forward = team.forward, team.forward | plan.dependences.forward
        with self._borrowed_arrays(), code.outlined(is_hot=self._is_hot and not plan.lanes) as task:
            index, worker = task.arguments
            if plan.uses_threads:
                with code.when(index < 0):  # the caller has run out of tasks, and waits for the others
                    team.poll(True)
                    code.return_()
                code.return_if(team.status.differs(Status.RUNNING))
            context = code.call("ptr", "open_context") if owns_context else outer.context
            is_caller = outer.is_caller if isinstance(outer, WorkerFrame) else worker.equals(0)
            frame = WorkerFrame(outer, team, context, is_caller)
            with frame.running(owns_context=owns_context), self._counts.of_task(self._cut[0].value + index):
                frame.give_up_if(owns_context and context.equals(0))
                begin, end = self._share(index) if plan.uses_threads else (0, self._count)
                state = (self._in_lanes if plan.lanes else self._serial)(frame, begin, end, starts)
                record = self._records + index * self._record_bytes
                record[Field(0)] = frame.burnt
                for position, part in enumerate(state, 1):
                    arithmetic.store(code, part, record + position * _SLOT)
        team.forward = earlier
        return task

    def _allocates(self, op: Op) -> bool:
        makes = any(map(is_reference, op.results)) and not self._values.facts.is_view(op)
        return makes or op.primitive.role is Role.HOST or fusion.runs_in_nest(op, self._values.facts)

    @contextlib.contextmanager
    def _borrowed_arrays(self) -> Iterator[None]:
        """References are not counted atomically, so the tasks count theirs on an owner that never dies."""
        values = self._values
        bases = dict.fromkeys(
            values.facts.base(value) for value in used_within(self._loop.blocks[0]) if is_array(value)
        )
        outer = [base for base in bases if base in values.held and base not in self._plan.dependences.forms.inner]
        originals = {base: values.stored(base) for base in outer}
        values.held.update({base: array._replace(owner=values.immortal(None)) for base, array in originals.items()})
        yield
        values.held.update(originals)

    def _share(self, task: Val) -> tuple[Int, Int]:
        """The last share takes what is less than a quantum too."""
        first, quanta, tasks = (variable.value for variable in self._cut)
        each, extra = quanta // tasks, self._code.binary("urem", quanta, tasks)
        begin, end = ((first + each * n + self._code.minimum(n, extra)) * self._quantum for n in (task, task + 1))
        return begin, self._code.select(end + self._quantum > self._count, self._count, end)

    def _in_lanes(self, frame: WorkerFrame, begin: Int, end: Int, state: Sequence[Number]) -> Sequence[Number]:
        """The last vectors move back to end at the last iteration, and mask the lanes that they must not repeat."""
        code, lanes = self._code, self._plan.lanes
        assert lanes is not None
        shape = Shape(code, lanes.width, lanes.groups)
        totals = Totals(self._values, self._loop, self._plan.reductions, state)
        gathered = LaneTotals(shape, totals, frame.give_up_if)
        body = LaneBody(frame, shape, lanes.divergence, frame.team.forward, gathered.safe_tests())

        def step(first: Int, repeated: Int) -> None:
            index, is_full = Ramp(code.lift(first), 1), code.equal(repeated, 0)
            mask = Mask(shape.lanes_from(repeated), is_whole=True, is_full=is_full)
            gathered.update(body.emit(self._loop.blocks[0], [index, *gathered.arguments()], mask), index, mask)

        is_even = isinstance(self._count, int) and self._count % shape.count == 0
        is_innermost = not any(map(is_loop, self._ops))
        ends_apart = not is_even and is_innermost and len(self._ops) <= _MOST_REPEATED_OPS
        stop = end - (shape.count - 1) if ends_apart else end
        for start in code.loop(begin, stop, stretch := shape.count * (_STEPS_BETWEEN_POLLS if is_innermost else 1)):
            limit = code.minimum(start + stretch, stop)
            for position in code.loop(start, limit, shape.count) if is_innermost else [start]:
                first = position if is_even or ends_apart else code.minimum(position, end - shape.count)
                step(first, 0 if first is position else position - first)
            frame.spent(frame.cycles * ((limit - start) // shape.count))
            with code.when(frame.end_iteration(), rarely=True):
                frame.check_signals()
        if ends_apart:
            with code.when((left := (end - begin) & (shape.count - 1)) > 0):
                step(end - shape.count, shape.count - left)
        gathered.finish()
        return totals.get()

    # Running them

    def _run(self, task: Outlined, team: Team, totals: Totals, work: Int) -> Int:
        """Gives the work that the tasks have not yet counted towards a poll."""
        code, burnt = self._code, Variable(self._code, "i64", 0)

        def launch(first: Int, quanta: Int, tasks: Int) -> None:
            for variable, value in zip(self._cut, (first, quanta, tasks)):
                variable.value = value
            for is_alone in code.branches(code.equal(tasks, 1)):
                if is_alone:
                    code.run(task.function, task.closure, 0, 0)
                else:
                    self._frame.release_gil()
                    code.run("parallel_map", task.function, task.closure, tasks)
            with code.when(team.status.equals(Status.RUNNING)):
                for index in code.loop(0, tasks):
                    record = self._records + index * self._record_bytes
                    burnt.value += record[Field(0)]
                    self._merge(totals, team, record + _SLOT)

        if not self._plan.uses_threads:
            launch(0, 0, 1)
            return burnt.value
        first: Int = 0
        quanta = self._count // self._quantum
        if (
            self._guards.is_guess
            and (is_doubtful := (work < MOST_TASKS * planning.TASK_CYCLES) & (quanta > 2)) is not False
        ):
            # Only running it tells how long an iteration takes.
            done, measured = Variable(code, "i64", 0), Variable(code, "i64", work)
            with code.when(is_doubtful):
                started = now(code)
                launch(0, 1, 1)
                elapsed = code.maximum(now(code) - started - _CLOCK_NANOSECONDS, 0) * _CYCLES_PER_NANOSECOND
                done.value, measured.value = 1, code.maximum(code.product([elapsed, quanta], MOST_WORK), work)
            first, quanta, work = done.value, quanta - done.value, measured.value
        tasks = code.maximum(
            code.minimum(code.minimum(work // planning.TASK_CYCLES, self._counts.most_tasks) & -2, quanta), 1
        )
        if number(self._loop.operands[0]) is None and any(
            fusion.runs_in_nest(op, self._values.facts) for op in self._ops
        ):
            tasks = code.select(self._count < planning.FEWEST_ARRAY_ITERATIONS, 1, tasks)
        launch(first, quanta, tasks)
        return code.minimum(burnt.value, 2 * FUEL)

    def _merge(self, totals: Totals, team: Team, record: Val) -> None:
        def give_up_if(test: Flag) -> None:
            team.may_give_up = True
            with self._code.when(test, rarely=True):
                team.report(Status.GIVEN_UP)

        part = [arithmetic.load(self._code, dtype, record + n * _SLOT) for n, dtype in enumerate(totals.dtypes)]
        totals.take_in(part, give_up_if)

    # Undoing

    def _save(self, work: Int, declined: str) -> list[tuple[Array, Array, DType]]:
        code, parts = self._code, list(self._guards.saved_parts())
        if not parts:
            return []
        sizes = [(code.product([base.dtype.itemsize, *part.shape], LARGEST) + 63) & -64 for base, part in parts]
        is_too_large = sum(sizes) > work * SAVED_BYTES_PER_CYCLE
        self.is_sure &= is_too_large is False
        code.jump_if(is_too_large, declined)
        owner = code.call("ptr", "allocate", self._frame.context, sum(sizes))
        code.jump_if(owner.equals(0), declined, rarely=True)
        saved, data = [], owner + Buffer.SIZE
        for (base, part), size in zip(parts, sizes):
            copy = Array(owner, data, part.shape, c_strides(part.shape, base.dtype.itemsize))
            self._copy(base.dtype, part, copy)
            saved.append((part, copy, base.dtype))
            data += size
        return saved

    def _restore(self, saved: Sequence[tuple[Array, Array, DType]], has_given_up: Val) -> None:
        if saved:
            with self._code.when(has_given_up, rarely=True):
                for part, copy, dtype in saved:
                    self._copy(dtype, copy, part)
            self._frame.release(saved[0][1].owner)

    def _copy(self, dtype: DType, source: Array, target: Array) -> None:
        code = self._code
        if source.strides == target.strides == c_strides(source.shape, dtype.itemsize):
            code.call("ptr", "memmove", target.data, source.data, math.prod(source.shape) * dtype.itemsize)
            return
        with code.outlined() as copying:
            copy_array(self._values, dtype, source, target)
        code.run(copying.function, copying.closure, 0, 0)
