"""Emits a loop's body once for several iterations, one in each lane, under masks where their paths differ.

Each iteration does its own arithmetic in its own order, so no bit changes. A check that fails in any running lane
ends the attempt, and leaves it to the serial loop to raise the error.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import is_loop, loop_state
from dy2static.ir.analysis.queries import CHEAP, name_of, number
from dy2static.ir.analysis.ranges import is_index
from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.program import Block, Op, Value
from dy2static.runtime.native import arithmetic, fusion
from dy2static.runtime.native import math as formulas
from dy2static.runtime.native.emitter import Flag, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.maps import costs
from dy2static.runtime.native.maps.costs import LONG_FORMULA
from dy2static.runtime.native.maps.divergence import ALLOCATING, ELEMENT_OPS, Cell, Divergence, indices_of, is_piecewise
from dy2static.runtime.native.maps.places import Index, Place
from dy2static.runtime.native.maps.vectors import (
    Mask,
    MaskRegister,
    Ramp,
    Register,
    Row,
    Shape,
    Spread,
    Uniform,
    Vectors,
)
from dy2static.runtime.native.maps.workers import WorkerFrame
from dy2static.runtime.native.operations import emit_op
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.values import Array, c_strides

_LARGEST_ON_STACK = 8 << 10
_MOST_UNGUARDED = 10  # cheap ops that run sooner than a test for whether any lane needs them
_UNGUARDED = CHEAP | {"complex_part"}
_UNPOLLED_TRIPS = 4096
PATIENCE = 2048  # polls for which lanes wait for others


@dataclass
class _Kept:
    register: Register
    mask: Mask  # of the lanes that entered the loop


class LaneBody:
    def __init__(
        self, frame: WorkerFrame, shape: Shape, divergence: Divergence, forward: Collection[Op], safe: Collection[Op]
    ) -> None:
        """The checks in `forward` must not count from the end, and the overflow tests in `safe` are false."""
        self._frame, self._code, self._values, self._shape = frame, frame.code, frame.values, shape
        self._divergence, self._forward, self._safe = divergence, forward, safe
        self._spreads: dict[Value, Spread] = {}
        self._private: dict[Value, tuple[Array, Mask]] = {}
        self._kept: dict[Cell, _Kept] = {}

    def emit(self, body: Block, arguments: Sequence[Spread], mask: Mask) -> list[Spread]:
        """Gives the next state."""
        self._spreads.update(zip(body.params, arguments))
        self._all_lanes, self._waited = mask, Variable(self._code, "i64", 0)
        self._has_checks = any(op.primitive.name.startswith("check") for op in body.walk())
        return self._block(body, mask)[1:]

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

    def _block(self, block: Block, mask: Mask) -> list[Spread]:
        for op in block.ops:
            if is_loop(op):
                self._loop(op, mask)
            elif op.blocks:
                self._branch(op, mask)
            elif op.primitive in ALLOCATING:
                self._allocate(op, mask)
            elif memory.is_view(op):
                continue
            elif op.primitive is primitives.set_item or self._divergence.varies(op):
                if (result := self._op(op, mask)) is not None:
                    self._bind(op.result, result)
                self._frame.spend(math.ceil(costs.op_cost(op, self._values.facts) * self._shape.groups))
            else:
                emit_op(self._frame, op)
        for op in block.ops:
            if op.primitive in ALLOCATING:
                self._frame.release(self._private[op.result][0].owner)
        return list(map(self._get, block.yields))

    # Control flow

    def _branch(self, op: Op, mask: Mask) -> None:
        test, results = self._get(op.operands[0]), list(map(self._register, op.results))
        if op not in self._divergence.divergent and not (
            all(map(_is_cheap, op.blocks)) and self._divergence.varies(op)
        ):
            for side in self._code.branches(_flag(test)):
                for result, spread in zip(results, self._block(op.blocks[not side], mask)):
                    result.set(spread)
        else:
            for block, truth in zip(op.blocks, (True, False)):
                own = self._shape.where(mask, test, truth=truth)
                with self._code.when(_is_cheap(block) or self._shape.any(own), speculate=_is_cheap(block)):
                    for result, spread in zip(results, self._block(block, own)):
                        result.set(spread if truth else self._shape.choose(test, result.get(), spread))
        for value, result in zip(op.results, results):
            self._bind(value, result.get())

    def _loop(self, op: Op, mask: Mask) -> None:
        code, shape, divergence = self._code, self._shape, self._divergence
        start, *initials = map(self._get, op.operands)
        state = list(map(self._register, loop_state(op), initials))
        # A lane that has left goes on computing, so what it had then is kept, but only if something needs it.
        last = {
            position: register if param in divergence.varying else self._register(result, initial)
            for position, (register, param, result, initial) in enumerate(
                zip(state, loop_state(op), op.results, initials)
            )
            if op in divergence.divergent and result in divergence.used
        }
        index = Variable(code, "i64", 0) if op.primitive is primitives.for_ else None
        enters = start if index is None else self._is_less(shape.integer(0), start)
        running = MaskRegister(shape, shape.where(mask, enters)) if op in divergence.divergent else None
        with code.when(shape.any(running.mask()) if running else _flag(enters), speculate=True):
            self._keep_cells(op, mask)
            outer_cycles, self._frame.cycles = self._frame.cycles, 0
            with code.repeat() as done:
                with code.repeat() as paused:  # a call in the loop itself would cost it its registers
                    code.jump_if(~self._iteration(op, state, last, index, running or mask), done)
                    code.jump_if(not _short_count(op) and self._frame.end_iteration(), paused, rarely=True)
                self._poll(running)
            self._frame.cycles = outer_cycles + self._frame.cycles * (_short_count(op) or 0)
            self._release_cells(op, mask)
        for position, result in enumerate(op.results):
            self._bind(result, last.get(position, state[position]).get())

    def _iteration(
        self,
        op: Op,
        state: list[Register],
        last: dict[int, Register],
        index: Variable | None,
        lanes: Mask | MaskRegister,
    ) -> Val:
        """Gives whether there is another."""
        shape, (body,) = self._shape, op.blocks
        mask = lanes if isinstance(lanes, Mask) else lanes.mask()
        if index:
            self._values.held[body.params[0]] = (position := index.value,)
            index.value = position + 1
        for param, register in zip(loop_state(op), state):
            self._bind(param, register.get())
        go_on, *following = self._block(body, mask)
        for place, (register, spread) in enumerate(zip(state, following)):
            if place in last:
                last[place].set(spread, mask)
            if last.get(place) is not register:
                register.set(spread)
        tests = [go_on, *([self._is_less(Uniform((index.value,)), self._get(op.operands[0]))] if index else [])]
        more: Flag = True
        for test in tests:
            if isinstance(test, Uniform):
                more &= test.number[0]
            else:
                mask = shape.where(mask, test)
        if isinstance(lanes, MaskRegister):
            lanes.set(mask)
            more &= shape.any(mask)
        return self._code.lift(more)

    def _poll(self, running: MaskRegister | None) -> None:
        self._frame.check_signals()
        if running is not None and self._has_checks:
            # A lane that waits may be about to fail, and Python would then never have begun the endless ones.
            waiting = self._shape.where(self._all_lanes, self._shape.flags(running.mask()), truth=False)
            self._waited.value += self._code.convert("zext", self._shape.any(waiting), "i64")
            self._frame.give_up_if(self._waited.value > PATIENCE)

    def _is_less(self, a: Spread, b: Spread) -> Spread:
        if isinstance(a, Uniform) and isinstance(b, Uniform):
            return Uniform((a.number[0] < b.number[0],))
        return self._shape.each(lambda x, y: (x[0] < y[0],), a, b)

    # Memory

    def _place(self, array: Value, index_values: Sequence[Value]) -> Place:
        shape, dtype, skipped = self._shape, array.dtype, 0
        indices = [Index(shape, self._get(value)) for value in index_values]
        while array in self._divergence.varying and array not in self._private:
            view = array.op
            assert view is not None
            if view.primitive is primitives.complex_part:
                skipped = view.result.dtype.itemsize * (view.attrs["part"] == "imag")
            else:
                bounds = [Index(shape, self._get(value)) for value in view.operands[1:]]
                indices = list(memory.source_index(view, indices, bounds))
            array = view.operands[0]
        base = self._private[array][0] if array in self._private else array_of(self._values, array)
        base = base._replace(data=base.data + skipped)
        return Place(shape, base, dtype, [index.spread for index in indices], is_private=array in self._private)

    def _allocate(self, op: Op, mask: Mask) -> None:
        code, shape, dtype = self._code, self._shape, op.result.dtype
        lengths: list[Int] = list(map(self._values.integer, op.operands[op.primitive is not primitives.empty :]))
        size = math.prod([dtype.itemsize, shape.count, *lengths])
        if isinstance(size, int) and size <= _LARGEST_ON_STACK:
            owner, data = None, code.reserve(f"[{size} x i8]", 32)
        else:
            owner = self._frame.allocate([dtype.itemsize, shape.count, *lengths], op)
            data = owner + Buffer.SIZE
        strides = c_strides([*lengths, shape.count], dtype.itemsize)
        self._private[op.result] = Array(owner, data, tuple(lengths), strides), mask
        if op.primitive is not primitives.empty:
            flat = Array(None, data, (math.prod(lengths),), (shape.count * dtype.itemsize, dtype.itemsize))
            for position in code.loop(0, flat.shape[0], unroll=16):
                Place(shape, flat, dtype, [shape.integer(position)], is_private=True).store(
                    self._get(op.operands[0]), None
                )

    def _keep_cells(self, loop: Op, mask: Mask) -> None:
        for cell in self._divergence.cells[loop]:
            first = self._place(cell.array, cell.indices).load(mask, may_miss=True)
            self._kept[cell] = _Kept(Register(self._shape, cell.array.dtype, first), mask)

    def _release_cells(self, loop: Op, mask: Mask) -> None:
        for cell in self._divergence.cells[loop]:
            if cell.is_written:
                self._place(cell.array, cell.indices).store(self._kept[cell].register.get(), mask, may_miss=True)

    def _element(self, op: Op, mask: Mask) -> Spread | None:
        array, is_load = op.operands[0], op.primitive is primitives.item
        if op in self._divergence.cell_of:
            kept = self._kept[self._divergence.cell_of[op]]
            if is_load:
                return kept.register.get()
            kept.register.set(self._get(op.operands[1]), None if mask is kept.mask else mask)
            return None
        place, base = self._place(array, indices_of(op)), memory.base_of(array)
        if is_load:
            return place.load(mask)
        is_everywhere = base in self._private and self._private[base][1] is mask and place.is_uniform
        place.store(self._get(op.operands[1]), None if is_everywhere else mask)
        return None

    # Arithmetic

    def _op(self, op: Op, mask: Mask) -> Spread | None:
        if op.primitive in ELEMENT_OPS:
            return self._element(op, mask)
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
        return self._by_lane(op, mask) if name.startswith("libm.") else self._in_vectors(op)

    def _give_up_where(self, mask: Mask, test: Spread, *, truth: bool = True) -> None:
        self._frame.give_up_if(self._shape.any(self._shape.where(mask, test, truth=truth)))

    def _in_vectors(self, op: Op) -> Vectors:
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
        return (self._shape.together if is_long else self._shape.each)(apply, *map(self._get, op.operands))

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


def _is_cheap(block: Block) -> bool:
    names = [name_of(op) for op in block.ops]
    return len(names) <= _MOST_UNGUARDED and all(n in _UNGUARDED and n not in OVERFLOW_TESTS for n in names)


def _flag(spread: Spread) -> Val:
    assert isinstance(spread, Uniform)
    return spread.number[0]


def _short_count(loop: Op) -> int | None:
    """The count of an innermost loop that ends too soon to need a poll."""
    count: int | None = number(loop.operands[0]) if loop.primitive is primitives.for_ else None
    is_innermost = not any(map(is_loop, loop.blocks[0].walk()))
    return count if count is not None and count <= _UNPOLLED_TRIPS and is_innermost else None
