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
from dy2static.ir.analysis.queries import CHEAP, ends_in_raise, is_array, name_of, number
from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.program import Block, Op, Value
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Flag, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.maps import costs
from dy2static.runtime.native.maps.divergence import (
    ALLOCATING,
    ELEMENT_OPS,
    Cell,
    Divergence,
    indices_of,
    is_fallback,
)
from dy2static.runtime.native.maps.lane_arithmetic import LaneArithmetic
from dy2static.runtime.native.maps.places import Index, Place
from dy2static.runtime.native.maps.vectors import (
    Mask,
    MaskRegister,
    Register,
    Shape,
    Spread,
    Uniform,
)
from dy2static.runtime.native.maps.workers import WorkerFrame
from dy2static.runtime.native.operations import emit_op
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.values import Array, c_strides

_LARGEST_ON_STACK = 8 << 10
_MOST_UNGUARDED = 10  # cheap ops that run sooner than a test for whether any lane needs them
_UNGUARDED = CHEAP | {"complex_part"}
_MOST_REPEATED = 60  # ops of a branch that gets a second copy, without a mask
_UNPOLLED_TRIPS = 4096
PATIENCE = 2048  # polls for which lanes wait for others


@dataclass
class _Kept:
    register: Register
    mask: Mask  # of the lanes that entered the loop


class _Turns:
    """The private arrays that a loop carries."""

    def __init__(self, shape: Shape, private: dict[Value, tuple[Array, Mask | None]], loop: Op) -> None:
        self._private, self._lanes, code = private, shape.count, shape.code
        self._words = [
            [Variable(code, "ptr"), *(Variable(code, "i64") for _ in array.tensor.shape)]
            for array in filter(is_array, loop.results)
        ]
        self.set(loop.operands[1:])

    def set(self, values: Sequence[Value]) -> None:
        for words, (array, _) in zip(self._words, map(self._private.__getitem__, filter(is_array, values))):
            for variable, word in zip(words, (array.data, *array.shape)):
                variable.value = word

    def bind(self, values: Sequence[Value]) -> None:
        for (data, *words), value in zip(self._words, filter(is_array, values)):
            shape = tuple(e if isinstance(e, int) else word.value for e, word in zip(value.tensor.shape, words))
            self._private[value] = (
                Array(None, data.value, shape, c_strides([*shape, self._lanes], value.dtype.itemsize)),
                None,
            )


class LaneBody(LaneArithmetic):
    def __init__(
        self, frame: WorkerFrame, shape: Shape, divergence: Divergence, forward: Collection[Op], safe: Collection[Op]
    ) -> None:
        super().__init__(frame, shape, divergence, forward, safe)
        self._private: dict[Value, tuple[Array, Mask | None]] = {}  # each with the lanes that made it
        self._is_rare = False  # within the masked copy of such a branch
        self._kept: dict[Cell, _Kept] = {}

    def emit(self, body: Block, arguments: Sequence[Spread], mask: Mask) -> list[Spread]:
        """Gives the next state."""
        self._spreads.update(zip(body.params, arguments))
        self._all_lanes, self._waited = mask, Variable(self._code, "i64", 0)
        self._has_checks = any(op.primitive.name.startswith(("check", "host")) for op in body.walk())
        return self._block(body, mask)[1:]

    def _block(self, block: Block, mask: Mask) -> list[Spread]:
        if ends_in_raise(block):
            self._frame.give_up_if(True)
            return [Uniform(arithmetic.constant(self._code, 0, value.dtype)) for value in block.yields]
        for op in block.ops:
            if is_loop(op):
                self._loop(op, mask)
            elif op.blocks:
                self._branch(op, mask)
            elif op.primitive in ALLOCATING:
                self._allocate(op, mask)
            elif memory.is_view(op):
                continue
            elif tally := self._divergence.tallies.get(op):
                if op is tally.store:
                    self._place(op.operands[0], indices_of(op)).add(self._get(tally.term), mask)
            elif op.primitive is primitives.dim and op.operands[0] in self._private:
                self._bind(op.result, self._shape.integer(self._private[op.operands[0]][0].shape[op.attrs["axis"]]))
            elif is_fallback(op):
                self._frame.give_up_if(True)
                for value in op.results:
                    self._bind(value, Uniform(arithmetic.constant(self._code, 0, value.dtype)))
            elif op.primitive is primitives.set_item or self._divergence.varies(op):
                if (result := (self._element if op.primitive in ELEMENT_OPS else self._compute)(op, mask)) is not None:
                    self._bind(op.result, result)
                self._frame.spend(math.ceil(costs.op_cost(op, self._values.facts) * self._shape.groups))
            else:
                emit_op(self._frame, op)
        for op in block.ops:
            if op.primitive in ALLOCATING:
                self._frame.release(self._private[op.result][0].owner)
        return [self._get(value) for value in block.yields if not is_array(value)]

    # Control flow

    def _branch(self, op: Op, mask: Mask) -> None:
        code, test, results = self._code, self._get(op.operands[0]), list(map(self._register, op.results))

        def take(*, truth: bool) -> None:
            for result, spread in zip(results, self._block(op.blocks[not truth], mask)):
                result.set(spread)

        def take_both() -> None:
            for block, truth in zip(op.blocks, (True, False)):
                own = self._shape.where(mask, test, truth=truth)
                with code.when(_is_cheap(block) or self._shape.any(own), speculate=_is_cheap(block)):
                    for result, spread in zip(results, self._block(block, own)):
                        result.set(spread if truth else self._shape.choose(test, result.get(), spread))

        verdict, busier = self._verdicts.get(op.operands[0]), len(op.blocks[0].ops) >= len(op.blocks[1].ops)
        if all(map(_is_cheap, op.blocks)) and self._divergence.varies(op):
            take_both()
        elif op not in self._divergence.divergent:
            for side in code.branches(_flag(test)):
                take(truth=side)
        elif verdict and sum(1 for _ in op.walk()) <= _MOST_REPEATED and not self._is_rare:
            # As at a border, or on a diagonal: nearly always, all lanes go the same way.
            for agree in code.branches(verdict.all if busier else verdict.none, usually=True):
                self._is_rare = not agree
                take(truth=busier) if agree else take_both()
            self._is_rare = False
        else:
            take_both()
        for value, result in zip(op.results, results):
            self._bind(value, result.get())

    def _loop(self, op: Op, mask: Mask) -> None:
        code, shape, divergence = self._code, self._shape, self._divergence
        start, *initials = (self._get(value) for value in op.operands if not is_array(value))
        params, results = ([value for value in each if not is_array(value)] for each in (loop_state(op), op.results))
        state = list(map(self._register, params, initials))
        # A lane that has left goes on computing, so what it had then is kept, but only if something needs it.
        last = {
            position: state[position] if params[position] in divergence.varying else self._register(result, initial)
            for position, (result, initial) in enumerate(zip(results, initials))
            if op in divergence.divergent and result in divergence.used
        }
        turns = _Turns(shape, self._private, op)
        index = Variable(code, "i64", 0) if op.primitive is primitives.for_ else None
        enters = start if index is None else self._is_less(shape.integer(0), start)
        running = MaskRegister(shape, shape.where(mask, enters)) if op in divergence.divergent else None
        with code.when(shape.any(running.mask()) if running else _flag(enters), speculate=True):
            self._keep_cells(op, mask)
            outer_cycles, self._frame.cycles = self._frame.cycles, 0
            with code.repeat() as done:
                with code.repeat() as paused:  # a call in the loop itself would cost it its registers
                    turns.bind(loop_state(op))
                    more = self._iteration(op, dict(zip(params, state)), last, index, running or mask)
                    turns.set(op.blocks[0].yields[1:])
                    code.jump_if(~more, done)
                    code.jump_if(not _short_count(op) and self._frame.end_iteration(), paused, rarely=True)
                self._poll(running)
            self._frame.cycles = outer_cycles + self._frame.cycles * (_short_count(op) or 0)
            self._release_cells(op, mask)
        turns.bind(op.results)
        for position, result in enumerate(results):
            self._bind(result, last.get(position, state[position]).get())

    def _iteration(
        self,
        op: Op,
        state: dict[Value, Register],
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
        for param, register in state.items():
            self._bind(param, register.get())
        go_on, *following = self._block(body, mask)
        for place, (register, spread) in enumerate(zip(state.values(), following)):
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
