"""Makes one matrix product of the thin ones that the items of a map have with one matrix.

    Before:  for i in range(n):                 After:  for i in range(n): rows[i] = f(x[i])
                 y[i] = g(f(x[i]) @ w.T)                products = rows @ w.T
                                                        for i in range(n): y[i] = g(products[i])

What no item changes is taken out first. The loop is then cut at each such product, and what crosses a cut is kept in a
table with a row for each item, or computed again. So no primitive needs a rule of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dy2static.autodiff.emitting import into, store, store_row
from dy2static.autodiff.memory import may_copy
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_reference, written_within
from dy2static.ir.analysis.lengths import Length, Lengths
from dy2static.ir.analysis.memory import is_new, is_view
from dy2static.ir.analysis.queries import (
    CHEAP,
    assumed_size,
    defined_within,
    has_effects,
    is_array,
    is_static,
    is_total,
    may_stop,
    maybe_undefined,
    name_of,
    number,
    values_used,
)
from dy2static.ir.builder import constant
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import Cloner, free_values, substitute
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import PYTHON_INT, TensorType
from dy2static.ops.core.arrays import copy_of, permuted, reshaped, row
from dy2static.ops.core.emission import emit
from dy2static.ops.core.integers import at_least_zero, times
from dy2static.ops.core.symbols import Symbol, to_value, wrap
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array, Integer, Shape

_SMALLEST_MATRIX, _SHORTEST_SIDE = 256, 4  # with less, an item's own product takes no longer than a row's copy
_THICKEST, _FEWEST_ITEMS = 8, 4
_CROSSING_PER_SIDE = 16  # elements that may cross a cut, for each row and column of the matrix
_ASSUMED_LENGTH = 100


def lengths_outside(block: Block) -> Callable[[Value], Shape | None]:
    """What emits the shape of one of the block's arrays ahead of it, or gives None if only its ops can tell."""
    program = Program("outside", Block(free_values(block), block.ops, block.yields))
    undefined, own = maybe_undefined(program), defined_within(block)
    lengths = Lengths(program.body, trusted=lambda value: value not in undefined)

    def length_of(length: Length) -> Integer:
        if isinstance(length, tuple):
            return emit(primitives.dim, Symbol(length[0]), axis=length[1])
        return length if isinstance(length, int) else at_least_zero(wrap(length))  # its check may be within

    def shape(value: Value) -> Shape | None:
        found = lengths.shape(value) if is_array(value) else ()
        is_own = any((each[0] if isinstance(each, tuple) else each) in own for each in found)
        return None if is_own else tuple(map(length_of, found))

    return shape


def is_map(loop: Op, tables: Sequence[Value] = ()) -> bool:
    """Whether the loop carries nothing, and changes nothing but these tables."""
    (body,), around = loop.blocks, Block(ops=[loop])
    is_counted = loop.primitive is primitives.for_ and not loop.results and number(body.yields[0]) is True
    if not is_counted or any(map(has_effects, body.walk())):
        return False
    around.params = free_values(around)
    return Aliases(Program("map", around)).written.intersection(around.params) <= set(tables)


def batch(block: Block, loop: Op, tables: Sequence[Value], count: Integer | None = None) -> None:
    """Improve one of the block's loops, if it does nothing but fill its own rows of these tables."""
    if not is_map(loop, tables):
        return
    count = wrap(loop.operands[0]) if count is None else count
    if type(count) is int and count < 1:
        return
    original, trial = loop, Block(ops=[loop := Cloner().op(loop)])
    trial.params = free_values(trial)
    program = Program("map", trial)
    remove_dead_code(program)
    if not trial.ops:
        return
    loop.operands = [to_value(count)]
    with into(batched := Block(), loop.position):
        _read_lengths_outside(loop)
        _build_in_place(loop, tables)
        _hoist(loop, Aliases(program))
        _Fission(loop, Aliases(program)).emit()
    with into(guarded := Block(), loop.position):
        if type(count) is int:
            guarded.ops = batched.ops
        else:
            current().builder.append(primitives.if_, [to_value(count > 0)], [], [batched, Block()])
    place = block.ops.index(original)
    block.ops[place : place + 1] = guarded.ops


def _read_lengths_outside(loop: Op) -> None:
    """The length of an item's axis is the same for every item, though it is read from the item."""
    shape, found = lengths_outside(Block(ops=[loop])), {}
    for op in loop.blocks[0].ops:
        if op.primitive is primitives.dim and (lengths := shape(op.operands[0])) is not None:
            found[op.result] = to_value(lengths[op.attrs["axis"]])
    substitute(loop.blocks[0], found)
    loop.blocks[0].ops = [op for op in loop.blocks[0].ops if not (op.results and op.results[0] in found)]


def _build_in_place(loop: Op, tables: Sequence[Value]) -> None:
    """An array that an item makes and fills for its result can be its row from the start.

    That saves a copy, and leaves only work on elements, which vector lanes can take.
    """
    (body,) = loop.blocks
    for write in [op for op in body.ops if op.primitive is primitives.write]:
        view, maker = (value.op for value in write.operands)
        if view is None or maker is None or view.operands[0] not in tables or view.operands[1:] != body.params:
            continue
        is_filled = maker.primitive is primitives.full and isinstance(maker.operands[0], Constant)
        if (is_filled or maker.primitive is primitives.empty) and maker in body.ops:
            if is_filled:
                store(Symbol(view.operands[0]), wrap(maker.operands[0]))
            maker.primitive, maker.operands, maker.attrs = view.primitive, [*view.operands], {**view.attrs}
            body.ops.remove(write)


def _hoist(loop: Op, aliases: Aliases) -> None:
    """Append the ops that do the same for every item, whole loops and the memory that they fill included."""
    (body,) = loop.blocks
    uses = {op: set(values_used(op)) for op in body.ops}
    touched = {op: {aliases.group(v) for v in (*uses[op], *op.results) if is_reference(v)} for op in body.ops}
    writes = {op: set(map(aliases.group, written_within(op))) for op in body.ops}
    staying: set[Op] = set()
    changing: set[Value] = set()  # groups of memory
    is_settled = False
    while not is_settled:
        before = len(staying), len(changing)
        varying, seen, is_guarded = {body.params[0]}, set[Value](), False
        for op in body.ops:
            is_free = varying.isdisjoint(uses[op]) and changing.isdisjoint(touched[op]) and seen.isdisjoint(writes[op])
            if not is_free or (is_guarded and not _needs_no_check(op)):
                staying.add(op)
                varying.update(op.results)
                changing |= writes[op]
                seen |= touched[op]
                is_guarded = is_guarded or may_stop(op)
        is_settled = before == (len(staying), len(changing))
    current().builder.open_blocks[-1].ops += (op for op in body.ops if op not in staying)
    body.ops = [op for op in body.ops if op in staying]


def _needs_no_check(op: Op) -> bool:
    is_fixed = all(isinstance(v, Constant) or (is_array(v) and is_static(v.tensor.shape)) for v in op.operands)
    return is_total(op) or (is_fixed and op.primitive.role is Role.VIEW)


class _Fission:
    def __init__(self, loop: Op, aliases: Aliases) -> None:
        self._loop, self._group, (self._body,) = loop, aliases.group, loop.blocks
        ops = self._body.ops
        self._places = {result: place for place, op in enumerate(ops) for result in op.results}
        self._last_use = {value: place for place, op in enumerate(ops) for value in values_used(op)}
        self._last_write = {self._group(v): place for place, op in enumerate(ops) for v in written_within(op)}
        self._undefined = maybe_undefined(Program("map", Block(ops=[loop])))
        self._shape = lengths_outside(Block(ops=[loop]))
        self._kept: dict[Value, frozenset[Value]] = {}  # what must be in tables for each value to be had later
        for value in self._places:
            self._kept[value] = self._cheapest(value)
        self._tables: dict[Value, Array] = {}

    def _cheapest(self, value: Value) -> frozenset[Value]:
        op, itself = value.op, frozenset([value])
        assert op is not None
        needed = frozenset[Value]().union(*(self._kept.get(operand, ()) for operand in op.operands))
        is_written = any(self._group(each) in self._last_write for each in (*op.operands, value))
        if is_view(op):
            return itself if is_written and may_copy(op) else needed
        is_cheap = (name_of(op) in CHEAP or name_of(op) == "full") and not is_written
        return needed if is_cheap and sum(map(assumed_size, needed)) < assumed_size(value) else itself

    def _crossing(self, cut: int) -> set[Value]:
        live = (value for value, place in self._places.items() if place < cut < self._last_use.get(value, 0))
        return {kept for value in live for kept in self._kept[value]}

    def _can_cut(self, cut: int) -> bool:
        op = self._body.ops[cut]
        if op.primitive is not primitives.matmul or op.result.tensor.ndim != 2:
            return False
        is_own = [operand in self._places for operand in op.operands]
        if sum(is_own) != 1:
            return False
        side = is_own.index(True)
        thickness, matrix = op.result.tensor.shape[side], op.operands[1 - side]
        sides = [extent if isinstance(extent, int) else _ASSUMED_LENGTH for extent in matrix.tensor.shape]
        is_thin = isinstance(thickness, int) and thickness <= _THICKEST
        if not is_thin or min(sides) < _SHORTEST_SIDE or math.prod(sides) < _SMALLEST_MATRIX:
            return False
        crossing = self._crossing(cut)
        with into(Block()):
            if not all(map(self._fits_a_table, (*crossing, op.operands[side]))):
                return False
        # Memory that is yet to be written goes on in its row, so it must have no other name.
        changing = [value for value in crossing if self._last_write.get(self._group(value), -1) > cut]
        has_one_name = all(map(is_new, changing)) and len(set(map(self._group, changing))) == len(changing)
        return has_one_name and sum(map(assumed_size, crossing)) <= _CROSSING_PER_SIDE * sum(sides)

    def _fits_a_table(self, value: Value) -> bool:
        return isinstance(value.type, TensorType) and value not in self._undefined and self._shape(value) is not None

    def emit(self) -> None:
        count, ops = number(self._loop.operands[0]), self._body.ops
        cuts = list(filter(self._can_cut, range(len(ops)))) if count is None or count >= _FEWEST_ITEMS else []
        products = None
        for start, end in zip([-1, *cuts], [*cuts, len(ops)]):
            products = self._emit_part(start, end, products)

    def _emit_part(self, start: int, end: int, products: Array | None) -> Array | None:
        """The ops between two cuts, given the products of the first. Gives those of the second."""
        ops, count = self._body.ops, wrap(self._loop.operands[0])
        index, cloner = Symbol(Value(PYTHON_INT)), Cloner()
        cloner.values[self._body.params[0]] = index.value
        ahead, body = current().builder.open_blocks[-1], Block([index.value], yields=[constant(True)])

        def fetch(value: Value) -> Symbol:
            if value in self._places and value not in cloner.values:
                assert value.op is not None
                if self._kept[value] == {value}:
                    cloner.values[value] = to_value(_row_for(value, self._tables[value], index))
                else:
                    append(value.op)
            return Symbol(cloner.values.get(value, value))

        def append(op: Op) -> None:
            for value in values_used(op):
                fetch(value)
            body.ops.append(cloner.op(op))

        def keep(x: Symbol, shape: Shape | None) -> Array:
            assert shape is not None
            with into(ahead):
                table: Array = emit(primitives.empty, count, *shape, dtype=x.value.dtype)
            store_row(table, index, x)
            return table

        with into(body):
            if products is not None:
                cloner.values[ops[start].result] = copy_of(self._upright(ops[start], row(products, index))).value
            for op in ops[start + 1 : end]:
                append(op)
            if end < len(ops):
                for value in sorted(self._crossing(end) - self._tables.keys(), key=self._places.__getitem__):
                    with into(ahead):
                        shape = self._shape(value)
                    self._tables[value] = keep(fetch(value), shape)
                thin, matrix = ops[end].operands[:: self._direction(ops[end])]
                with into(ahead):
                    sides = (self._shape(thin) or ())[:: self._direction(ops[end])]
                rows = keep(self._upright(ops[end], fetch(thin)), sides)
        current().builder.append(primitives.for_, [to_value(count)], [], [body])
        if end == len(ops):
            return None
        stacked = reshaped(rows, [times(count, sides[0]), sides[1]])
        whole = emit(primitives.matmul, stacked, self._upright(ops[end], Symbol(matrix)))
        return reshaped(whole, [count, sides[0], whole.shape[1]])

    def _direction(self, product: Op) -> int:
        """1 if the item's factor is on the left. Otherwise -1: all is transposed to put it there."""
        return 1 if product.operands[0] in self._places else -1

    def _upright(self, product: Op, x: Array) -> Array:
        return permuted(x, [0, 1][:: self._direction(product)])


def _row_for(value: Value, table: Array, index: Symbol) -> Symbol:
    """Of the value's own type, with what that says of its lengths."""
    attrs = {"axes": ("index", *["all"] * value.tensor.ndim)} if is_array(value) else {}
    primitive = primitives.slice_ if attrs else primitives.item
    return Symbol(current().builder.append(primitive, [table.value, index.value], [value.type], (), **attrs)[0])
