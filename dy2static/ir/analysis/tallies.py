"""Arrays that a loop only counts into. Its iterations may then meet in one element, since the order does not matter.

counts[int(x * bins)] += 1
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import name_of, number, used_within
from dy2static.ir.builder import identity
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import FLOAT64

_LARGEST_FLOAT_TERM = 1024


class Tally(NamedTuple):
    load: Op
    addition: Op
    store: Op
    term: Value


def find_tallies(body: Block, array: Value, ops: Sequence[Op]) -> list[Tally]:
    """`ops` are all those of the body that touch the array, in order. Empty unless each is part of a tally.

    Floats qualify if every term is the same small whole number, which gives the same sums in any order.
    """
    uses, tallies = Counter(used_within(body)), []
    blocks = {op: block for block in (body, *(b for op in body.walk() for b in op.blocks)) for op in block.ops}
    for load, store in zip(ops[::2], ops[1::2]):
        if load.primitive is not primitives.item or store.primitive is not primitives.set_item:
            return []
        total, place = store.operands[1], [store.operands[0], *store.operands[2:]]
        is_same = place[0] is array and list(map(identity, place)) == list(map(identity, load.operands))
        if not is_same or total.op is None or name_of(total.op) != "add" or blocks[load] is not blocks[store]:
            return []
        terms = [operand for operand in total.op.operands if operand is not load.result]
        if len(terms) != 1 or uses[load.result] != 1 or uses[total] != 1:
            return []
        tallies.append(Tally(load, total.op, store, terms[0]))
    amounts = {number(tally.term) for tally in tallies}
    is_whole = len(amounts) == 1 and amounts.issubset(range(1, _LARGEST_FLOAT_TERM))
    is_exact = array.dtype.kind in "iu" or (array.dtype == FLOAT64 and is_whole)
    return tallies if is_exact and len(ops) == 2 * len(tallies) else []
