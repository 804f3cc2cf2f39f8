"""The scalar ops of a loop's body, for one iteration in each lane. A check that fails in a running lane gives up."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from dy2static.ir.analysis.queries import name_of, number
from dy2static.ir.analysis.ranges import OPPOSITE, is_index
from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.program import Op, Value
from dy2static.ir.types import BOOL, INT64
from dy2static.runtime.native import arithmetic, fusion
from dy2static.runtime.native import math as formulas
from dy2static.runtime.native.emitter import Flag, Val
from dy2static.runtime.native.maps.costs import LONG_FORMULA
from dy2static.runtime.native.maps.divergence import Divergence, is_piecewise
from dy2static.runtime.native.maps.vectors import Mask, Ramp, Register, Row, Shape, Spread, Uniform, Vectors
from dy2static.runtime.native.maps.workers import WorkerFrame

_LEAST_WITH_SLOW_PATH = 8  # additions


class Verdict(NamedTuple):
    """Scalars that say a flag is surely true in every lane, or surely in none."""

    all: Flag
    none: Flag


class LaneArithmetic:
    def __init__(
        self, frame: WorkerFrame, shape: Shape, divergence: Divergence, forward: Collection[Op], safe: Collection[Op]
    ) -> None:
        """The checks in `forward` must not count from the end, and the overflow tests in `safe` are false."""
        self._frame, self._code, self._values, self._shape = frame, frame.code, frame.values, shape
        self._divergence, self._forward, self._safe = divergence, forward, safe
        self._spreads: dict[Value, Spread] = {}
        self._verdicts: dict[Value, Verdict] = {}

    def _get(self, value: Value) -> Spread:
        return self._spreads[value] if value in self._divergence.varying else Uniform(self._values.number(value))

    def _bind(self, value: Value, spread: Spread) -> None:
        if value in self._divergence.varying:
            self._spreads[value] = spread
        else:
            assert isinstance(spread, Uniform)
            self._values.held[value] = spread.number

    def _register(self, value: Value, initial: Spread | None = None) -> Register:
        return Register(self._shape, value.dtype, initial, is_uniform=value not in self._divergence.varying)

    def _compute(self, op: Op, mask: Mask) -> Spread | None:
        name, shape, operands = name_of(op), self._shape, list(map(self._get, op.operands))
        if name == "check":
            self._give_up_where(mask, operands[0], truth=False)
            return None
        if name in OVERFLOW_TESTS:
            return self._rule_out_overflow(op, mask)
        if all(map(is_index, (*op.operands, op.result))):
            if name in ("add", "subtract", "multiply"):
                return shape.combine(name, *operands)
            if name in ("cast", "negative"):
                return operands[0] if name == "cast" else shape.combine("subtract", shape.integer(0), operands[0])
            if is_piecewise(op) and isinstance(operands[0], Ramp) and isinstance(operands[1], Uniform):
                return self._piecewise(op, operands[0], operands[1].number[0], mask)
        if name == "check_index":
            self._check_index(op, mask)
        if op.result.dtype == BOOL and (verdict := self._verdict(op)) is not None:
            self._verdicts[op.result] = verdict
        return self._by_lane(op, mask) if name.startswith("libm.") else self._in_vectors(op, mask)

    def _verdict(self, op: Op) -> Verdict | None:
        """For comparisons of evenly spaced integers, the first and the last lane tell."""
        name, shape = name_of(op), self._shape
        if name in ("logical_and", "logical_or", "logical_not"):
            parts = [part for part in map(self._verdict_on, op.operands) if part is not None]
            if len(parts) < len(op.operands):
                return None
            x, y = parts[0], parts[-1]
            if name == "logical_and":
                return Verdict(x.all & y.all, x.none | y.none)
            return Verdict(x.all | y.all, x.none & y.none) if name == "logical_or" else Verdict(x.none, x.all)
        if name not in OPPOSITE or not all(map(is_index, op.operands)):
            return None
        a, b = map(self._get, op.operands)
        if isinstance(a, list) or isinstance(b, list) or not isinstance(gap := shape.combine("subtract", a, b), Ramp):
            return None
        is_exact = shape.is_within(gap.step, 2**40) & gap.holds
        for operand in (a, b):
            is_exact &= shape.is_within(operand.base if isinstance(operand, Ramp) else operand.number[0], 2**60)
        first, last = shape.ends(gap)

        def always(relation: str) -> Flag:
            if relation == "not_equal":
                return always("less") | always("greater")
            (at_first,), (at_last,) = (
                arithmetic.apply(self._code, relation, (INT64, INT64), [(end,), (self._code.lift(0),)])
                for end in (first, last)
            )
            return at_first & at_last & is_exact

        return Verdict(always(name), always(OPPOSITE[name]))

    def _verdict_on(self, value: Value) -> Verdict | None:
        if value in self._divergence.varying or value.dtype != BOOL:
            return self._verdicts.get(value)
        (flag,) = self._values.number(value)
        return Verdict(flag, ~flag)

    def _give_up_where(self, mask: Mask, test: Spread, *, truth: bool = True) -> None:
        self._frame.give_up_if(self._shape.any(self._shape.where(mask, test, truth=truth)))

    def _in_vectors(self, op: Op, mask: Mask | None = None) -> Vectors:
        code, name, dtypes = self._code, name_of(op), tuple(operand.dtype for operand in op.operands)

        def apply(*numbers: arithmetic.Number) -> arithmetic.Number:
            if name == "check_index":
                (index,), (length,) = numbers
                return (index if op in self._forward else code.select(index < 0, index + length, index),)
            if name == "complex_part":
                return (numbers[0][op.attrs["part"] == "imag"],)
            if name in ("cast", "reinterpret"):
                convert = arithmetic.cast if name == "cast" else arithmetic.reinterpret
                return convert(code, numbers[0], dtypes[0], op.result.dtype)
            return arithmetic.apply(code, name, dtypes, numbers)

        is_long = fusion.cost(op, self._values.facts) >= LONG_FORMULA
        operands = list(map(self._get, op.operands))
        has_slow_path = fusion.cost(op, self._values.facts) >= _LEAST_WITH_SLOW_PATH and dtypes[0].kind in "fc"
        if mask is not None and not mask.is_whole and has_slow_path:  # which what an idle lane holds must not take
            ones = Uniform(arithmetic.constant(code, 1, dtypes[0]))
            operands[0] = self._shape.select(mask, operands[0], ones)
        return (self._shape.together if is_long else self._shape.each)(apply, *operands)

    def _by_lane(self, op: Op, mask: Mask) -> Vectors:
        """The C library gives Python's bits. It is called only for the lanes that are running."""
        shape, dtypes = self._shape, tuple(operand.dtype for operand in op.operands)
        code, operands, found = self._code, list(map(self._get, op.operands)), None
        if quick := formulas.in_vectors(name_of(op)):
            found = shape.together(lambda *numbers: arithmetic.apply(code, quick, dtypes, numbers), *operands)
            mask = shape.where(mask, [(code.compare("uno", part, part),) for (part,) in found])
        result = Register(shape, op.result.dtype, found)
        with code.when(found is None or shape.any(mask)):
            rows, answers = [Row(shape, *each) for each in zip(dtypes, operands)], Row(shape, op.result.dtype, found)
            for lane in shape.lanes_of(mask):
                answers[lane] = arithmetic.apply(code, name_of(op), dtypes, [row[lane] for row in rows])
            result.set(answers.vectors())
        return shape.vectors(result.get())

    def _check_index(self, op: Op, mask: Mask) -> None:
        outside = self._shape.each(
            lambda index, length: (self._code.compare("uge", index[0], length[0]),),
            self._in_vectors(op),
            self._get(op.operands[1]),
        )
        self._give_up_where(mask, outside)

    def _piecewise(self, op: Op, ramp: Ramp, bound: Val, mask: Mask) -> Ramp:
        code, shape, name = self._code, self._shape, name_of(op)
        if name in ("maximum", "minimum"):
            first, last = (end >= bound if name == "maximum" else end <= bound for end in shape.ends(ramp))
            holds: Flag = (
                first & last & ramp.holds & shape.is_within(ramp.base, 2**60) & shape.is_within(ramp.step, 2**40)
            )
            return Ramp(ramp.base, ramp.step, holds, lambda: self._in_vectors(op))
        if name == "bitwise_and":
            ramp, bound = Ramp(ramp.base & bound, ramp.step, ramp.holds), bound + 1
        if name == "remainder":
            dtypes = op.result.dtype, op.result.dtype
            (rest,) = arithmetic.apply(code, name, dtypes, [(ramp.base,), (bound,)])
            ramp = Ramp(rest, ramp.step, (bound > 0) & shape.is_within(ramp.base, 2**60) & ramp.holds)
        holds = shape.lies_below(ramp, bound)
        if name == "check_index":
            with code.when(~code.lift(holds), rarely=True):
                self._check_index(op, mask)
            if op in self._forward:
                return ramp
        return Ramp(ramp.base, ramp.step, holds, lambda: self._in_vectors(op))

    def _rule_out_overflow(self, op: Op, mask: Mask) -> Uniform:
        """Small operands are told quickly. A vector product has no test of its own for overflow."""
        code, shape = self._code, self._shape
        bound, are_small = 2**61, code.lift(True)
        if name_of(op) == "multiply_overflows":
            factor: int | None = number(op.operands[1])
            bound = 2**31 if factor is None else max(2**62 >> abs(factor).bit_length(), 2 * shape.count)
        for value in op.operands if op not in self._safe else ():
            operand = self._get(value)
            if number(value) is not None:
                are_small &= abs(number(value)) <= (2**61 if bound == 2**61 else 2**62 // bound)
            elif isinstance(operand, Uniform):
                are_small &= shape.is_within(operand.number[0], bound)
            elif isinstance(operand, Ramp):
                are_small &= shape.is_within(operand.base, bound // 2) & operand.holds
                are_small &= shape.is_within(operand.step, bound // 2 // shape.count)
            else:
                are_small &= shape.are_within(operand, bound, mask)
        if op not in self._safe:
            with code.when(~are_small, rarely=True):
                rows = [Row(shape, initial=self._get(operand)) for operand in op.operands]
                dtypes = tuple(operand.dtype for operand in op.operands)
                for lane in shape.lanes_of(mask):
                    self._frame.give_up_if(arithmetic.apply(code, name_of(op), dtypes, [row[lane] for row in rows])[0])
        return Uniform((code.lift(False),))
