"""Takes away what ties a loop's iterations together only as it is written: a running index, or one scratch array.

Before:  t = empty(m); k = 0            After:  for i in range(n):
         for i in range(n):                         t = empty(m)
             t[:] = ...; out[k] = t[3]              t[:] = ...; out[2 * i] = t[3]
             k += 2
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import loop_state
from dy2static.ir.analysis.dependences import Access
from dy2static.ir.analysis.polynomials import Forms, Polynomial, polynomial, variable
from dy2static.ir.analysis.queries import is_array, number, used_within
from dy2static.ir.analysis.ranges import is_index
from dy2static.ir.builder import constant, is_scalar
from dy2static.ir.passes.cloning import Cloner, substitute
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import Extent
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.maps.divergence import ALLOCATING
from dy2static.runtime.native.maps.planning import Loop
from dy2static.runtime.native.maps.writing import Writer

_MOST_SINGLE_STORES = 64


def compute_counters(loop: Loop, facts: Facts) -> list[Op] | None:
    """The ops that replace a loop with state that grows by the same amount in each iteration."""
    op, body, state = loop.op, loop.body, loop_state(loop.op)
    candidates = [position for position in loop.state[1] if is_index(state[position])]
    if not candidates:
        return None
    forms, before, inside, after = Forms(op, facts, facts.aliases), *(Writer(op.position) for _ in range(3))
    for position in reversed(candidates):
        growth = forms.of(body.yields[1 + position]) - forms.of(state[position])
        if growth.assumes or not growth.symbols <= forms.outer.keys():
            continue
        step, initial = before.evaluate(growth, forms), op.operands.pop(1 + position)
        count = after.at_least_zero(op.operands[0])
        del body.yields[1 + position]
        for writer, value, times in ((inside, body.params, body.params[0]), (after, op.results, count)):
            total = writer.apply("add", initial, writer.apply("multiply", times, step))
            writer.copy(value.pop(position + (writer is inside)), total)
    body.ops[:0] = inside.ops
    return [*before.ops, op, *after.ops] if inside.ops else None


def forget_unread_state(loop: Op) -> bool:
    """A loop that is sure to run needs no first value for state that it only sets, such as its own variable."""
    if (number(loop.operands[0]) or 0) <= 0:
        return False
    used, is_changed = set(used_within(loop.blocks[0])), False
    for position, param in enumerate(loop_state(loop), 1):
        if is_scalar(param) and param not in used and number(loop.operands[position]) is None:
            loop.operands[position], is_changed = constant(param.dtype.type(0)), True
    return is_changed


def privatize_scratch(loop: Loop, facts: Facts, uses: Counter[Value]) -> bool:
    """Gives each iteration its own copy of the arrays that it fills before it reads them, if that frees the loop."""
    conflicts, inside = list(loop.dependences.conflicts), Counter(used_within(loop.body))
    for array in conflicts:
        is_local = array.op is not None and array.op.primitive in ALLOCATING and uses[array] == inside[array]
        if not is_local or not _is_filled_first(array, loop, facts):
            return False
    for array in conflicts:
        assert array.op is not None
        own = Cloner().op(array.op)
        own.operands = own.operands[own.primitive is not primitives.empty :]
        own.primitive, own.attrs = primitives.empty, {"dtype": array.dtype}
        substitute(loop.body, {array: own.result})
        loop.body.ops.insert(0, own)
    return bool(conflicts)


def _is_filled_first(array: Value, loop: Loop, facts: Facts) -> bool:
    """Whether each read is of a place that has been written, or comes after all of them have."""
    if facts.aliases.escapes(array) or any(facts.may_share(array, value) for value in _passed_on(loop)):
        return False
    forms, accesses = loop.dependences.forms, defaultdict[Op, list[Access]](list)
    for access in loop.dependences.accesses[array]:
        accesses[access.op].append(access)
    lengths = list(map(forms.of, facts.shape(array)))
    every_place = {(polynomial(index),) for extent in array.tensor.shape[:1] for index in _short_range(extent)}
    sweeps = {variable(symbol): count for symbol, count in forms.counts.items() if symbol}

    def fills(op: Op) -> bool:
        return any(
            access.is_write
            and list(map(sweeps.get, access.indices)) == lengths
            and len(set(access.indices)) == len(lengths)
            and all(forms.of(each.blocks[0].params[0]) in access.indices for each in around)
            for store, around in _unconditional(Block(ops=[op]), ())
            for access in accesses[store]
        )

    def reads_only_written(block: Block, written: set[tuple[Polynomial, ...]]) -> bool:
        for op in block.ops:
            if not all(reads_only_written(inner, set(written)) for inner in op.blocks):
                return False
            for access in accesses[op]:
                if access.is_write and op.primitive is primitives.set_item:
                    written.add(access.indices)
                elif not access.is_write and access.indices not in written:
                    return False
            if fills(op) or (every_place and every_place <= written):
                break
        return True

    return reads_only_written(loop.body, set())


def _short_range(extent: Extent) -> range:
    return range(extent if isinstance(extent, int) and extent <= _MOST_SINGLE_STORES else 0)


def _passed_on(loop: Loop) -> Iterator[Value]:
    """The arrays that come out of control flow or a list, for which it is not known what a write to them covers."""
    for op in loop.ops:
        if op.blocks or op.primitive in (primitives.list_get, primitives.reshape, primitives.complex_part):
            yield from filter(is_array, op.results)


def _unconditional(block: Block, around: tuple[Op, ...]) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    """The stores that run for each iteration of the loops around them, with those loops."""
    for op in block.ops:
        if op.primitive in (primitives.set_item, primitives.write):
            yield op, around
        elif op.primitive is primitives.for_ and number(op.blocks[0].yields[0]) is True:
            yield from _unconditional(op.blocks[0], (*around, op))
