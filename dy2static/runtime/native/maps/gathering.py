"""Reductions in a parallel map: what each lane and each task starts from, and how their results are put together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir.analysis.aliases import loop_state
from dy2static.ir.analysis.queries import name_of, number
from dy2static.ir.analysis.reductions import Gathers, Reduction
from dy2static.ir.program import Op
from dy2static.ir.types import INT64
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Flag, Variable
from dy2static.runtime.native.maps.vectors import Mask, Ramp, Register, Row, Shape, Spread, Uniform
from dy2static.runtime.native.values import Values

_SMALL_TERM = 1024  # no run has time to add so many of these that they overflow


class Totals:
    """The loop's state, as scalars."""

    def __init__(self, values: Values, loop: Op, reductions: Sequence[Reduction], initial: Sequence[Number]) -> None:
        self.values, self.reductions, self.dtypes = values, reductions, [param.dtype for param in loop_state(loop)]
        scalars = Shape(values.code, 1, 1)
        self._registers = [
            Register(scalars, *each, is_uniform=True) for each in zip(self.dtypes, map(Uniform, initial))
        ]

    def get(self) -> list[Number]:
        return [spread.number for register in self._registers if isinstance(spread := register.get(), Uniform)]

    def starts(self) -> list[Number]:
        """For a part of the iterations. Where meeting a value twice changes nothing, that is the state itself."""
        starts = self.get()
        for reduction in self.reductions:
            if reduction.kind is Gathers.FOLD and reduction.function.endswith(("add", "xor")):
                (position,) = reduction.positions
                starts[position] = arithmetic.constant(self.values.code, 0, self.dtypes[position])
        return starts

    def take_in(self, part: Sequence[Number], give_up_if: Callable[[Flag], None]) -> None:
        """The state after the next task. A sum in order has only one, which has started from the total."""
        for reduction in self.reductions:
            if reduction.kind is Gathers.ORDERED_SUM:
                self._registers[reduction.positions[0]].set(Uniform(part[reduction.positions[0]]))
            else:
                self.merge(reduction, part, give_up_if)

    def merge(
        self, reduction: Reduction, part: Sequence[Number], give_up_if: Callable[[Flag], None], wins_tie: Flag = False
    ) -> Flag:
        """Take in the state of later iterations. Gives whether a selection has chosen it."""
        code, state, key = self.values.code, self.get(), reduction.positions[0]
        old, new, dtypes = state[key], part[key], (self.dtypes[key],) * 2
        if reduction.kind in (Gathers.FOLD, Gathers.ORDERED_SUM):
            if reduction.overflow_tests:
                give_up_if(arithmetic.apply(code, "add_overflows", dtypes, [old, new])[0])
            self._registers[key].set(Uniform(arithmetic.apply(code, reduction.function, dtypes, [old, new])))
            return False
        if reduction.constant is not None:
            (takes,) = arithmetic.apply(code, "equal", dtypes, [new, self.values.number(reduction.constant)])
        else:
            (takes,) = arithmetic.apply(code, reduction.function, dtypes, [new, old])
            takes |= arithmetic.apply(code, "equal", dtypes, [new, old])[0] & wins_tie
        for position in reduction.positions:
            self._registers[position].set(Uniform(arithmetic.select(code, takes, part[position], state[position])))
        return takes


class LaneTotals:
    """Each lane gathers by itself. A selection notes in which iteration it chose, since the first of equals wins."""

    def __init__(self, shape: Shape, totals: Totals, give_up_if: Callable[[Flag], None]) -> None:
        self._shape, self._totals, self._give_up_if = shape, totals, give_up_if
        self._state = [Register(shape, *each) for each in zip(totals.dtypes, map(Uniform, totals.starts()))]
        selections = [each for each in totals.reductions if each.kind is Gathers.SELECTION]
        self._chosen_at = {reduction: Register(shape, INT64, shape.integer(-1)) for reduction in selections}
        self._sums = [each for each in totals.reductions if each.kind is Gathers.ORDERED_SUM]

    def safe_tests(self) -> list[Op]:
        """The tests for overflow that a count from zero passes."""
        safe = []
        for reduction in self._totals.reductions:
            terms = [op.operands[1] for op in reduction.overflow_tests]
            is_flag = [
                name_of(t.op) == "cast" and t.op is not None and t.op.operands[0].dtype.kind == "b" for t in terms
            ]
            if all(flag or abs(number(term) or _SMALL_TERM) < _SMALL_TERM for flag, term in zip(is_flag, terms)):
                safe += reduction.overflow_tests
        return safe

    def arguments(self) -> list[Spread]:
        """A sum starts from minus zero each time, which leaves just the iteration's term."""
        state = [register.get() for register in self._state]
        for (position,) in (reduction.positions for reduction in self._sums):
            state[position] = self._nothing(position)
        return state

    def _nothing(self, position: int) -> Uniform:
        dtype = self._totals.dtypes[position]
        return Uniform(arithmetic.constant(self._shape.code, complex(-0.0, -0.0), dtype))

    def update(self, following: Sequence[Spread], index: Ramp, mask: Mask) -> None:
        shape, code = self._shape, self._shape.code
        for reduction in self._totals.reductions:
            key = reduction.positions[0]
            if reduction in self._sums:
                for terms in shape.select(mask, following[key], self._nothing(key)):
                    for lane in range(shape.width):
                        term = arithmetic.take(code, terms, [lane])
                        self._totals.merge(reduction, [term] * len(following), self._give_up_if)
                continue
            if reduction in self._chosen_at:
                pairs = zip(shape.vectors(following[key]), shape.vectors(self._state[key].get()))
                dtypes = (self._totals.dtypes[key],) * 2
                is_better = [arithmetic.apply(code, reduction.function, dtypes, pair) for pair in pairs]
                self._chosen_at[reduction].set(index, shape.where(mask, is_better))
            for position in reduction.positions:
                self._state[position].set(following[position], mask)

    def finish(self) -> None:
        shape, totals = self._shape, self._totals
        if not (reductions := [each for each in totals.reductions if each not in self._sums]):
            return
        rows = [Row(shape, dtype, register.get()) for dtype, register in zip(totals.dtypes, self._state)]
        times = {reduction: Row(shape, INT64, register.get()) for reduction, register in self._chosen_at.items()}
        earliest = {reduction: Variable(shape.code, "i64", -1) for reduction in times}
        for lane in shape.code.loop(0, shape.count):
            part = [row[lane] for row in rows]
            for reduction in reductions:
                if reduction not in times:
                    totals.merge(reduction, part, self._give_up_if)
                    continue
                (now,), then = times[reduction][lane], earliest[reduction].value
                takes = totals.merge(reduction, part, self._give_up_if, now < then)
                earliest[reduction].value = shape.code.select(takes, now, then)
