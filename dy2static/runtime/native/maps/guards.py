"""What is found out just before a parallel map runs: whether it may, how much work it is, and what it must save."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.dependences import Ascends, Band, Dependences, Differ, Disjoint, Misses
from dy2static.ir.analysis.lengths import Length
from dy2static.ir.analysis.polynomials import Polynomial
from dy2static.ir.analysis.queries import number
from dy2static.ir.program import Block, Op, Value
from dy2static.runtime.native import arithmetic, fusion
from dy2static.runtime.native.emitter import Flag, Int, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.maps import costs
from dy2static.runtime.native.values import Array, Values

MOST_WORK = 1 << 40
_LARGEST_STEP = 1 << 31  # so that no sum of a few products overflows
_PARTS = 8  # of a cycle, in which work is counted


class Guards:
    def __init__(self, values: Values, dependences: Dependences) -> None:
        self._values, self._code, self._facts = values, values.code, values.facts
        self._dependences, self._forms = dependences, dependences.forms
        self.is_guess = False  # whether `work` has met a count that only the run will tell

    def are_independent(self) -> Flag:
        tests = [*map(self._holds, self._dependences.tests)]
        for base in self._dependences.writes:
            if not self._facts.is_contiguous(base):
                tests += self._repeats_nothing(array_of(self._values, base), base.dtype.itemsize)
        return _all(tests)

    def _evaluate(self, form: Polynomial) -> Int:
        """An index that varies is taken halfway."""
        total: Int = 0
        for monomial, factor in form.terms:
            product: Int = factor
            for symbol in monomial:
                outer = self._forms.outer.get(symbol)
                if outer is None:
                    product *= self._code.maximum(self._evaluate(self._forms.counts[symbol]), 0) // 2
                else:
                    product *= self._values.length(outer)
            total += product
        return total

    def _magnitude(self, value: Int) -> Int:
        return self._code.maximum(value, 0 - value)

    def _holds(self, test: Ascends | Band | Differ | Misses | Disjoint) -> Flag:
        code = self._code
        if isinstance(test, Ascends):
            return self._ascends(test)
        if isinstance(test, Differ):
            return self._magnitude(self._evaluate(test.difference)) > 0
        if isinstance(test, Misses):
            pivot = self._evaluate(test.pivot)
            return (pivot < 0) | (pivot >= self._evaluate(self._forms.counts[0]))
        if isinstance(test, Disjoint):
            (low, high), (other_low, other_high) = map(self._extent, test)
            return (high <= other_low) | (other_high <= low)
        lows, highs, sizes = [], [], [self._evaluate(test.step)]
        for sweep in test.sweeps:
            spans = [(self._evaluate(step), self._evaluate(count) - 1) for step, count in sweep.steps]
            start = self._evaluate(sweep.start)
            lows.append(start + sum(code.minimum(step * last, 0) for step, last in spans))
            highs.append(start + sum(code.maximum(step * last, 0) for step, last in spans))
            sizes += [size for span in spans for size in span]
        width = functools.reduce(code.maximum, highs) - functools.reduce(code.minimum, lows)
        are_small = [(size < _LARGEST_STEP) & (size > -_LARGEST_STEP) for size in sizes]
        return _all([width >= 0, width < self._magnitude(sizes[0]), *are_small])

    def _ascends(self, test: Ascends) -> Flag:
        code, table, dtype = self._code, array_of(self._values, test.table), test.table.dtype
        holds = Variable(code, "i1", True)
        end = code.minimum(self._evaluate(test.offset) + self._evaluate(self._forms.counts[0]), table.shape[0])
        for index in code.loop(1, end):
            pair = [arithmetic.load(code, dtype, table.address([index + step])) for step in (-1, 0)]
            holds.value &= arithmetic.apply(code, "less_equal", (dtype, dtype), pair)[0]
        return holds.value

    def _extent(self, value: Value) -> tuple[Int, Int]:
        code, array = self._code, array_of(self._values, value)
        start = code.convert("ptrtoint", array.data, "i64")
        spans = [stride * (length - 1) for length, stride in zip(array.shape, array.strides)]
        low, high = (start + sum(extreme(span, 0) for span in spans) for extreme in (code.minimum, code.maximum))
        return low, high + value.dtype.itemsize

    def _repeats_nothing(self, array: Array, item_size: int) -> Iterator[Flag]:
        """Each stride passes over all that the shorter ones reach."""
        strides = list(map(self._magnitude, array.strides))
        for axis, stride in enumerate(strides):
            reach: Int = item_size
            for other, (length, step) in enumerate(zip(array.shape, strides)):
                reach += 0 if other == axis else self._code.select(step <= stride, step * (length - 1), 0).folded
            yield (array.shape[axis] <= 1) | (stride >= reach)

    # Work

    def work(self, loop: Op) -> Int:
        """Roughly the cycles of the loop in scalar code."""
        return self._loop_work(loop) // _PARTS

    def _loop_work(self, loop: Op) -> Int:
        (body,), count = loop.blocks, None
        if loop.primitive is primitives.for_ and number(body.yields[0]) is True:
            count = self._count(loop.operands[0])
        elif loop.primitive is primitives.while_ or (number(loop.operands[0]) or math.inf) > costs.UNKNOWN_TRIPS:
            self.is_guess = True
        each = self._code.maximum(self._block_work(body), int(_PARTS * costs.latency(loop, self._facts)) + 4)
        return self._code.product([int(costs.trips(loop)) if count is None else count, each], MOST_WORK)

    def _block_work(self, block: Block) -> Int:
        total: Int = 0
        for op in block.ops:
            if is_loop(op):
                total += self._loop_work(op)
            elif op.blocks:
                total += functools.reduce(self._code.maximum, map(self._block_work, op.blocks))
            elif fusion.runs_in_nest(op, self._facts):
                points = self._code.product(list(map(self._count, fusion.nest_shape(op, self._facts))), MOST_WORK)
                total += 4 * _PARTS + points * math.ceil(_PARTS * costs.op_cost(op, self._facts) / 4)
            else:
                total += math.ceil(_PARTS * costs.op_cost(op, self._facts))
        return total

    def _count(self, length: Length) -> Int:
        form = self._forms.of_count(length)
        if self._is_known(form):
            return self._code.maximum(self._evaluate(form), 0)
        self.is_guess = True
        return costs.UNKNOWN_TRIPS

    def _is_known(self, form: Polynomial) -> bool:
        forms = self._forms
        return all(s in forms.outer or (s in forms.counts and self._is_known(forms.counts[s])) for s in form.symbols)

    # Undoing

    def saved_parts(self) -> Iterator[tuple[Value, Array]]:
        """The memory that must be as it was before the serial loop takes over: the caller's, or what it reads."""
        aliases, code = self._facts.aliases, self._code
        for base, writes in self._dependences.writes.items():
            if base in self._dependences.tallies:
                continue
            if base not in self._dependences.rereads and aliases.roots(base).isdisjoint(aliases.seen_on_failure):
                continue
            whole = array_of(self._values, base)
            data, shape = whole.data, list(whole.shape)
            for axis, indices in enumerate(zip(*(write.indices for write in writes))):
                if len(set(indices)) == 1 and indices[0].symbols <= self._forms.outer.keys():
                    position = self._evaluate(indices[0])
                    is_inside = (position >= 0) & (position < shape[axis])
                    data += code.select(is_inside, position, 0).folded * whole.strides[axis]
                    shape[axis] = code.select(is_inside, 1, shape[axis]).folded
            yield base, Array(None, data, tuple(shape), whole.strides)


def _all(tests: list[Flag]) -> Flag:
    holds: Flag = not any(test is False for test in tests) and functools.reduce(operator.and_, tests, True)
    return holds
