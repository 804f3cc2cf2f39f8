"""Splits a loop into the work that its iterations do by themselves, and the rest, which takes its results in order.

Before:  for i in range(n):        After:  for i in range(n): terms[i] = f(x[i])
             total += f(x[i])              for i in range(n): total += terms[i]

That serves sums of floats, appends, counting into bins and recurrences. A long loop is split block by block.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import is_reference, loop_state, written_within
from dy2static.ir.analysis.queries import defined_within, is_array, may_stop, name_of, number, used_within, values_used
from dy2static.ir.builder import constant, is_scalar
from dy2static.ir.passes.cloning import Cloner
from dy2static.ir.program import Block, Op, Role, Value
from dy2static.ir.types import PYTHON_INT, TensorType
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.maps import costs
from dy2static.runtime.native.maps.planning import Loop
from dy2static.runtime.native.maps.writing import Writer

BLOCK = 1 << 15  # iterations, whose results stay in the cache
_HANDOVER_CYCLES = 2.5  # for each number that is passed on


def _is_split(op: Op) -> bool:
    return op.primitive is primitives.if_ and all(map(is_scalar, op.results))


def _units(block: Block) -> Iterator[Op]:
    """A branch may have ops in both parts. It comes before them."""
    for op in block.ops:
        yield op
        if _is_split(op):
            yield from (inner for each in op.blocks for inner in _units(each))


def _may_raise(op: Op) -> bool:
    """An int that is too large is our refusal, which need not come in Python's order."""
    return any(
        each.primitive is primitives.while_
        or each.primitive.role is Role.HOST
        or (each.primitive.role is Role.CHECK and each.attrs.get("error") is not ConversionError)
        for each in op.walk()
    )


def add_unconditionally(block: Block) -> None:
    """`if c: total += t` becomes `total += t if c else -0.0`, so that the second part has no branch to guess."""
    for op in list(filter(_is_split, block.ops)):
        for side in op.blocks:
            add_unconditionally(side)
        for place, (side, other) in itertools.product(range(len(op.results)), itertools.permutations(op.blocks)):
            total, result = side.yields[place], op.results[place]
            if total.op is None or total.op not in side.ops or name_of(addition := total.op) != "add":
                continue
            is_sum = total.dtype.kind == "f" and addition.operands[0] is other.yields[place]
            if is_sum and list(used_within(side)).count(total) == 1:
                side.ops.remove(addition)
                side.yields[place], other.yields[place] = addition.operands[1], constant(total.dtype.type(-0.0))
                op.results[place] = addition.operands[1] = Value(TensorType(total.dtype), op)
                addition.results, result.op = [result], addition
                block.ops.insert(block.ops.index(op) + 1, addition)


class Fission:
    def __init__(self, loop: Loop, facts: Facts) -> None:
        self._loop, self._facts, self._aliases = loop, facts, facts.aliases
        self._inner, self._units = defined_within(loop.body), list(_units(loop.body))
        self._changing = self._aliases.written_by(loop.op) | self._inner
        state = loop_state(loop.op)
        self._serial_state = {*loop.state[1], *(reduction.positions[0] for reduction in loop.ordered_sums)}
        self._serial: set[Op] = set()
        self._values: set[Value] = set()  # that only the serial part has
        self._memory = self._aliases.roots_of([*loop.dependences.conflicts, *loop.dependences.tallies])
        known = -1
        while known != (known := len(self._serial) + len(self._values) + len(self._memory)):
            for reduction in loop.state[0]:
                if any(loop.body.yields[1 + position] in self._values for position in reduction.positions):
                    self._serial_state.update(reduction.positions)
            self._values.update(state[position] for position in self._serial_state)
            self._spread()
        self._whole = [op for op in self._units if not _is_split(op) or op in self._serial]
        self._passed: dict[Value, Value] = {}  # from the first part to the second: the array that holds each

    def _spread(self) -> None:
        follows_check = False  # an op may rely on any check before it
        for op in self._units:
            if _is_split(op) and op not in self._serial and op.operands[0] not in self._values:
                options = zip(op.results, *(block.yields for block in op.blocks))
                self._values.update(result for result, *given in options if not self._values.isdisjoint(given))
                continue
            used = set(values_used(op))
            touched = self._aliases.roots_of(filter(is_reference, (*used, *op.results))) & self._changing
            is_tied = op in self._serial or not self._values.isdisjoint(used) or not self._memory.isdisjoint(touched)
            if is_tied or follows_check:
                self._serial.update(op.walk())
                self._values.update(result for each in op.walk() for result in each.results)
                self._memory |= touched
                bases = {memory.base_of(value) for value in used if not is_scalar(value)} & self._inner
                self._serial.update(base.op for base in bases if base.op is not None)  # only numbers are passed on
                follows_check = follows_check or _may_raise(op)

    def keeps_errors(self) -> bool:
        """Whether a failure in either part leaves what it would have left before."""
        first, second = ([op for op in self._whole if (op in self._serial) == side] for side in (False, True))

        def is_seen(ops: Sequence[Op]) -> bool:
            written = self._aliases.roots_of(value for op in ops for value in written_within(op))
            return not written.isdisjoint(self._aliases.seen_on_failure)

        if any(map(_may_raise, second)):
            return not any(map(may_stop, first)) and not is_seen(first)
        return not (is_seen(second) and any(map(may_stop, first)))

    def free_cycles(self) -> float:
        """Of each iteration in the first part, beyond what it takes to hand its results on."""
        first = [op for op in self._whole if op not in self._serial]
        needed = {value for op in self._serial for value in op.operands if value in self._inner} - self._values
        return costs.scalar_cost(Block(ops=first), self._facts) - _HANDOVER_CYCLES * len(needed)

    def serial_cycles(self) -> float:
        return costs.scalar_cost(Block(ops=[op for op in self._loop.body.ops if op in self._serial]), self._facts)

    # Rewriting

    def split(self) -> list[Op]:
        """The ops that replace the loop."""
        loop, count = self._loop.op, self._loop.op.operands[0]
        self._before = before = Writer(loop.position)
        if number(count) is not None and number(count) <= BLOCK:
            self._room = count
            for result, value in zip(loop.results, self._both(after := Writer(loop.position), None, loop.operands[1:])):
                after.copy(result, value)
            return before.ops + after.ops
        total = before.at_least_zero(count)
        self._room = constant(BLOCK) if number(count) is not None else before.apply("minimum", total, constant(BLOCK))
        blocks = before.apply(
            "negative", before.apply("floor_divide", before.apply("negative", total), constant(BLOCK))
        )
        body, inside = Block([Value(PYTHON_INT), *(Value(r.type) for r in loop.results)]), Writer(loop.position)
        first = inside.apply("multiply", body.params[0], constant(BLOCK))
        body.yields = [constant(True), *self._both(inside, first, body.params[1:])]
        body.ops, loop.operands[0], loop.blocks = inside.ops, blocks, [body]
        loop.attrs = {"part": "blocks"}
        return [*before.ops, loop]

    def _both(self, writer: Writer, first: Value | None, state: Sequence[Value]) -> list[Value]:
        count, body = self._loop.op.operands[0], self._loop.body
        if first is not None:
            count = writer.apply("minimum", writer.apply("subtract", count, first), constant(BLOCK))
        results, loops = list(state), []
        for is_serial in (True, False):  # the second part is built first, which tells what it needs
            positions = [each for each in range(len(state)) if (each in self._serial_state) == is_serial]
            params = [Value(PYTHON_INT), *(Value(state[each].type) for each in positions)]
            start = Writer(writer.position)
            self._index, index = params[0], params[0] if first is None else start.apply("add", first, params[0])
            self._cloner = Cloner(
                {body.params[0]: index} | {body.params[1 + p]: v for p, v in zip(positions, params[1:])}
            )
            part = (self._second if is_serial else self._first)(body, [0, *(1 + each for each in positions)])
            part.params, part.ops = params, start.ops + part.ops
            operands, types = [count, *(state[each] for each in positions)], [param.type for param in params[1:]]
            loops.append(
                Op(primitives.for_, operands, {"part": "rest" if is_serial else "work"}, types, [part], writer.position)
            )
            for position, result in zip(positions, loops[-1].results):
                results[position] = result
        writer.ops += reversed(loops)
        return results

    def _first(self, block: Block, yielded: Sequence[int]) -> Block:
        writer = Writer(self._loop.op.position)
        for op in block.ops:
            if op in self._serial:
                continue
            if _is_split(op):
                kept = [place for place, result in enumerate(op.results) if result not in self._values]
                self._branch(
                    writer, op, self._cloner.use(op.operands)[0], [self._first(b, kept) for b in op.blocks], kept
                )
            else:
                writer.ops.append(self._cloner.op(op))
            for result in filter(self._passed.__contains__, op.results):
                writer.add(primitives.set_item, [self._passed[result], self._cloner.values[result], self._index])
        return Block(ops=writer.ops, yields=self._cloner.use(block.yields[place] for place in yielded))

    def _second(self, block: Block, yielded: Sequence[int]) -> Block:
        writer, outer_values = Writer(self._loop.op.position), dict(self._cloner.values)
        for op in block.ops:
            kept = [place for place, result in enumerate(op.results) if result in self._values]
            if op in self._serial:
                own = {value for each in op.blocks for value in defined_within(each)}
                for value in dict.fromkeys(value for value in values_used(op) if value not in own):
                    self._fetch(writer, value)
                writer.ops.append(self._cloner.op(op))
            elif _is_split(op) and (kept or not self._serial.isdisjoint(op.walk())):
                test = self._fetch(writer, op.operands[0])
                self._branch(writer, op, test, [self._second(each, kept) for each in op.blocks], kept)
        part = Block(ops=writer.ops, yields=[self._fetch(writer, block.yields[place]) for place in yielded])
        self._cloner.values = outer_values
        return part

    def _branch(self, writer: Writer, op: Op, test: Value, blocks: list[Block], kept: Sequence[int]) -> None:
        branch = writer.add(primitives.if_, [test], [op.results[place].type for place in kept])
        branch.blocks, branch.position = blocks, op.position
        self._cloner.values.update(zip((op.results[place] for place in kept), branch.results))

    def _fetch(self, writer: Writer, value: Value) -> Value:
        """What stands in the second part for a value, which the first may have to store."""
        values, op = self._cloner.values, value.op
        if value not in self._inner or value in values:
            return values.get(value, value)
        if op is not None and is_array(value):
            assert memory.is_view(op)
            for operand in op.operands:
                self._fetch(writer, operand)
            writer.ops.append(self._cloner.op(op))
            return values[value]
        if value not in self._passed:
            self._passed[value] = self._before.empty(value.dtype, [self._room])
        values[value] = writer.item(self._passed[value], [self._index])
        return values[value]
