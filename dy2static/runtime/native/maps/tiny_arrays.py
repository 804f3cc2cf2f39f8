"""Writes a loop's work on tiny arrays as work on scalars, so that its iterations can go in lanes.

Before:  y = y + 0.1 * v        After:  y0 = y0 + 0.1 * v[0]; y1 = y1 + 0.1 * v[1]

Each array is still made and filled, and dead-code removal drops those that nothing reads any more. A little
work on larger arrays, beside loops of scalar ops, becomes loops too.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import LIST_WRITES, is_loop, loop_state
from dy2static.ir.analysis.queries import defined_within, is_array, is_static, name_of, number
from dy2static.ir.builder import constant
from dy2static.ir.program import Block, Constant, Op, Value
from dy2static.ir.types import BOOL, PYTHON_INT, TensorType
from dy2static.runtime.native import fusion
from dy2static.runtime.native.facts import Facts, reduced_axes
from dy2static.runtime.native.maps import costs
from dy2static.runtime.native.maps.divergence import ALLOCATING
from dy2static.runtime.native.maps.writing import Writer

Point = tuple[int, ...]

_MOST_ELEMENTS, _LONGEST_FOLD, _MOST_OPS = 64, 16, 900
_LEAST_SCALAR_SHARE = 10  # times the work on larger arrays, for those to become loops too
_WRITTEN_OUT = ("elementwise", "cast", "copy", "full", "iota", "pack", "reduce", "arg_extreme", "write")


def can_write_out(loop: Op, facts: Facts) -> bool:
    """Whether the loop works on arrays, and all of that can be written as work on scalars."""
    (body,), size, swept = loop.blocks, 0, list[Op]()
    ops = list(body.walk())
    for op in ops:
        if op.blocks:
            size += _explodes(op) * sum(map(is_array, op.results))
        elif _is_written_out(op, facts):
            size += math.prod(_shape(op.operands[0] if not op.results or _folds(op) else op.result))
        elif _becomes_loop(op, facts):
            swept.append(op)
        elif op.primitive is primitives.matmul or (fusion.runs_in_nest(op, facts) and op.primitive not in ALLOCATING):
            return False
    if swept and costs.scalar_cost(Block(ops=swept), facts) * _LEAST_SCALAR_SHARE > costs.scalar_cost(body, facts):
        return False
    return bool(size or swept) and size <= _MOST_OPS and _carries_values(body, facts)


def _explodes(op: Op) -> bool:
    return any(map(is_array, op.results)) and all(map(_is_tiny, filter(is_array, op.results)))


def _becomes_loop(op: Op, facts: Facts) -> bool:
    if op.primitive.name not in ("elementwise", "cast", "copy", "iota", "write") or not fusion.runs_in_nest(op, facts):
        return False
    return op.primitive is not primitives.write or not (is_array(op.operands[1]) and facts.may_share(*op.operands))


def _carries_values(body: Block, facts: Facts) -> bool:
    """Whether nothing can tell that the tiny arrays that pass through control flow are copied."""
    aliases, ops = facts.aliases, list(body.walk())
    listed = [op for op in ops if op.primitive in LIST_WRITES and is_array(op.operands[1])]
    slots = [result for op in ops if op.blocks and _explodes(op) for result in filter(is_array, op.results)]
    watched = [slot for slot in slots if not aliases.is_immutable(slot) or (listed and aliases.escapes(slot))]
    return (
        not watched
        or _Handovers(body, lambda value: any(aliases.may_share(value, slot) for slot in watched)).are_final()
    )


class _Handovers:
    """Finds whether each array that is passed on is a whole one, and is not used again under its old name."""

    def __init__(self, body: Block, matters: Callable[[Value], bool]) -> None:
        self._matters, self._clock = matters, itertools.count()
        self._last_use: dict[Value, int] = {}
        self._handovers: list[
            tuple[Sequence[Value], int, set[Value]]
        ] = []  # with the time, and what is new in the loop
        self._visit(body, defined_within(body))

    def _use(self, values: Sequence[Value]) -> int:
        now = next(self._clock)
        self._last_use.update(dict.fromkeys(map(memory.base_of, values), now))
        return now

    def _visit(self, block: Block, fresh: set[Value]) -> None:
        for op in block.ops:
            now, inside = self._use(op.operands), defined_within(op.blocks[0]) if is_loop(op) else fresh
            if is_loop(op) or op.primitive in LIST_WRITES:
                self._handovers.append((op.operands[1:], now, fresh))
            for inner in op.blocks:
                self._visit(inner, inside)
                self._use(inner.yields)
            end = next(self._clock)
            self._handovers += [(inner.yields, end, inside) for inner in op.blocks]

    def are_final(self) -> bool:
        for values, time, fresh in self._handovers:
            for array in filter(self._matters, filter(is_array, values)):
                is_whole = array.op is None or bool(array.op.blocks) or memory.is_new(array)
                if not is_whole or array not in fresh or self._last_use[array] > time or values.count(array) > 1:
                    return False
        return True


def _folds(op: Op) -> bool:
    return op.primitive in (primitives.reduce, primitives.arg_extreme)


def _is_tiny(array: Value) -> bool:
    return is_static(array.tensor.shape) and 0 < math.prod(_shape(array)) <= _MOST_ELEMENTS


def _is_written_out(op: Op, facts: Facts) -> bool:
    if op.primitive.name not in _WRITTEN_OUT or not fusion.runs_in_nest(op, facts):
        return False
    if not all(map(_is_tiny, filter(is_array, (*op.operands, *op.results)))):
        return False
    return not _folds(op) or math.prod(_shape(op.operands[0])[axis] for axis in reduced_axes(op)) <= _LONGEST_FOLD


def _shape(array: Value) -> Point:
    return tuple(extent for extent in array.tensor.shape if isinstance(extent, int))


def _points(array: Value) -> Iterator[Point]:
    return itertools.product(*map(range, _shape(array)))


class TinyArrays:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._writer = facts, Writer(None)
        self._elements: dict[Value, dict[Point, Value]] = {}  # of the arrays that are never written

    def rewrite(
        self, block: Block, arrays: Sequence[tuple[Value, list[Value]]] = (), *, explodes: bool = False
    ) -> None:
        """`arrays` are made from their elements first. With `explodes`, the block yields elements for arrays."""
        outer, self._writer = self._writer, Writer(self._writer.position)
        for array, elements in arrays:
            self._define(array, elements)
        for op in block.ops:
            self._writer.position = op.position
            if op.blocks:
                self._control(op)
            elif _is_written_out(op, self._facts):
                self._write_out(op)
            elif _becomes_loop(op, self._facts):
                self._sweep(op)
            elif op.primitive is primitives.item and None not in (point := tuple(map(number, op.operands[1:]))):
                self._writer.copy(op.result, self._element(op.operands[0], point))
            else:
                self._writer.ops.append(op)
        block.yields = self._exploded(block.yields) if explodes else block.yields
        block.ops, self._writer = self._writer.ops, outer

    def _exploded(self, values: Sequence[Value]) -> list[Value]:
        return [self._element(value, point) for value in values for point in _points(value)]

    def _control(self, op: Op) -> None:
        def slots(values: Sequence[Value], owner: Op | None) -> tuple[list[Value], list[tuple[Value, list[Value]]]]:
            parts = {v: [Value(TensorType(v.dtype), owner) for _ in _points(v)] for v in values if is_array(v)}
            return [part for value in values for part in parts.get(value, [value])], list(parts.items())

        if not _explodes(op):
            for block in op.blocks:
                self.rewrite(block)
            self._writer.ops.append(op)
            return
        op.operands = self._exploded(op.operands)
        for block in op.blocks:
            state, arrays = slots(loop_state(op), None) if is_loop(op) else ([], [])
            block.params[op.primitive is primitives.for_ :] = state
            self.rewrite(block, arrays, explodes=True)
        op.results, arrays = slots(op.results, op)
        self._writer.ops.append(op)
        for array, elements in arrays:
            self._define(array, elements)

    def _define(self, array: Value, elements: Sequence[Value]) -> None:
        if self._facts.aliases.is_immutable(array):
            self._elements[array] = dict(zip(_points(array), elements))
        self._writer.define(array, primitives.empty, list(map(constant, _shape(array))), dtype=array.dtype)
        self._store(array, elements)

    def _store(self, array: Value, elements: Sequence[Value]) -> None:
        for point, element in zip(_points(array), elements):
            self._writer.add(primitives.set_item, [array, element, *map(constant, point)])

    def _element(self, value: Value, point: Point) -> Value:
        op = value.op
        if not is_array(value):
            return value
        if isinstance(value, Constant) and all(0 <= index < length for index, length in zip(point, _shape(value))):
            return constant(value.data[point])
        if point in self._elements.get(value, ()):
            return self._elements[value][point]
        if name_of(op) == "undefined":
            return constant(value.dtype.type(0))
        if op is not None and self._facts.is_view(op) and (source := _source_point(op, point)) is not None:
            return self._element(op.operands[0], source)
        return self._writer.item(value, list(map(constant, point)))

    def _write_out(self, op: Op) -> None:
        if op.primitive is primitives.write:
            target, source = op.operands
            self._store(target, [self._element(source, point) for point in _points(target)])
            return
        elements = [self._compute(op, point) for point in _points(op.result)]
        if is_array(op.result):
            self._define(op.result, elements)
        else:
            self._writer.copy(op.result, elements[0])

    def _sweep(self, op: Op) -> None:
        """One element at a time, in a nest of loops."""
        writer, lengths = self._writer, list(map(self._writer.length, fusion.nest_shape(op, self._facts)))
        target, sources = (op.result, op.operands) if op.results else (op.operands[0], op.operands[1:])
        if op.results:
            writer.define(target, primitives.empty, lengths, dtype=target.dtype)
        point = [Value(PYTHON_INT) for _ in lengths]
        for length, index in zip(lengths, point):
            loop, writer = writer.add(primitives.for_, [length], part="array"), Writer(op.position)
            loop.blocks = [Block([index], writer.ops, [constant(True)])]
        elements = [writer.item(value, point) if is_array(value) else value for value in sources]
        if op.primitive is primitives.elementwise:
            elements = [writer.apply(name_of(op), *elements, dtype=target.dtype)]
        element = point[0] if op.primitive is primitives.iota else writer.cast(elements[0], target.dtype)
        writer.add(primitives.set_item, [target, element, *point])

    def _compute(self, op: Op, point: Point) -> Value:
        name, dtype = op.primitive.name, op.result.dtype
        if name in ("iota", "pack"):
            return constant(np.int64(point[0])) if name == "iota" else op.operands[point[0]]
        if name == "elementwise":
            return self._writer.apply(name_of(op), *(self._element(value, point) for value in op.operands), dtype=dtype)
        if not _folds(op):
            return self._writer.cast(self._element(op.operands[0], point), dtype)
        source, own = op.operands[0], iter(point)
        axes = [
            range(length) if axis in reduced_axes(op) else [next(own)] for axis, length in enumerate(_shape(source))
        ]
        terms = [self._element(source, each) for each in itertools.product(*axes)]
        if name == "arg_extreme":
            return self._position_of_extreme(terms, largest=op.attrs["largest"])
        start = [constant(dtype.type(0))] * (op.attrs["function"] == "add" and dtype.kind in "fc")  # a sum is never -0
        return functools.reduce(functools.partial(self._writer.apply, op.attrs["function"], dtype=dtype), start + terms)

    def _position_of_extreme(self, terms: Sequence[Value], *, largest: bool) -> Value:
        apply, best = self._writer.apply, terms[0]
        position: Value = constant(np.int64(0))
        for place, term in enumerate(terms[1:], 1):
            stays = apply("less_equal" if largest else "greater_equal", term, best, dtype=BOOL)
            stays = apply("logical_or", stays, apply("isnan", best, dtype=BOOL), dtype=BOOL)
            best = apply("where", stays, best, term, dtype=best.dtype)
            position = apply("where", stays, position, constant(np.int64(place)))
        return position


def _source_point(view: Op, point: Point) -> Point | None:
    source, bounds = view.operands[0], list(map(number, view.operands[1:]))
    if memory.record_of(view).source_index is not None:
        return None if None in bounds else tuple(memory.source_index(view, point, bounds))
    if view.primitive not in (primitives.broadcast, primitives.reshape) or not (
        _is_tiny(source) and _is_tiny(view.result)
    ):
        return None
    if view.primitive is primitives.broadcast:
        return tuple(index * (length != 1) for index, length in zip(point, _shape(source)))
    place = next((place for place, each in enumerate(_points(view.result)) if each == point), None)
    return None if place is None else list(_points(source))[place]
