"""What a staged value depends on, and so what would have to change for it to be known."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_reference
from dy2static.ir.program import Constant, Op, Role, Value
from dy2static.ir.types import Dim, ListType
from dy2static.staging.attempt.plan import Generalised, Loop
from dy2static.staging.attempt.session import current

_LOOPS = (primitives.for_, primitives.while_)


@dataclass
class Needs:
    """What a value depends on, besides constants. If that is `data`, the rest is incomplete."""

    loops: list[Loop] = field(default_factory=list)
    numbers: set[Hashable] = field(default_factory=set)
    data: bool = False
    lists: bool = False  # which may have grown only because of the loops and numbers


def needs_of(value: Value, *, through_loops: bool = False) -> Needs:
    """`through_loops` also counts the data that branches and loops compute results or fill lists from."""
    session, needs = current(), Needs()
    pending: list[Value | Dim | Loop | Generalised] = [value]
    seen = set()
    while pending and not needs.data:
        item = pending.pop()
        if item in seen or isinstance(item, Constant):
            continue
        seen.add(item)
        needs.lists |= isinstance(item, Value) and isinstance(item.type, ListType)
        if isinstance(item, Generalised):
            needs.numbers.add(item.key)
            needs.data |= through_loops and item.is_numpy_scalar
        elif isinstance(item, Loop) and item.can_unroll:
            needs.loops.append(item)
        elif isinstance(item, Loop):
            pending.append(item.start)
        elif not through_loops and _is_computed_by_loop_from_data(item):
            needs.data = True
        elif session.causes.get(item):
            pending += session.causes[item]
            if through_loops and isinstance(item, Value):
                pending += _handed_on(item)
                is_carried = item not in session.inputs.sources and (item.op is None or item.op.primitive in _LOOPS)
                needs.data |= is_carried and is_reference(item)  # what is written to it does not show
        elif isinstance(item, Dim) or item.op is None or not is_computable(item.op):
            needs.data = True
        elif item.op.primitive is primitives.dim and isinstance(item.extent, Dim) and item.extent in session.causes:
            pending.append(item.extent)
        else:
            pending += item.op.operands
            if through_loops and item.op.primitive in (primitives.list_get, primitives.list_stack):
                pending += session.stored[item.op.operands[0]]
    return needs


def _is_computed_by_loop_from_data(item: Value | Dim) -> bool:
    if not isinstance(item, Value) or item.op is None or item.op.primitive not in _LOOPS:
        return False
    return any(cause in current().loops.plain for cause in current().causes.get(item, [])) and is_from_data(item)


def is_from_data(value: Value) -> bool:
    """Whether it is certain to stay unknown, whatever is unrolled or specialised."""
    session, pending, seen = current(), [value], set()
    while pending:
        item = pending.pop()
        if item in session.inputs.sources and item not in session.causes:
            return True
        if item in seen or (op := item.op) is None or op.primitive is primitives.dim:
            continue
        seen.add(item)
        pending += _handed_on(item) if op.primitive in _LOOPS else op.operands
    return False


def _handed_on(result: Value) -> list[Value]:
    """What the blocks of a branch or a loop give as this result."""
    op = result.op
    return [block.yields[op.results.index(result) - len(op.results)] for block in op.blocks] if op else []


def is_computable(op: Op) -> bool:
    if op.primitive.role is Role.HOST:
        return not op.attrs["call"].effects
    opaque = op.primitive in (primitives.empty, primitives.undefined) or op.primitive.role is Role.CONTROL
    return not opaque and not any(isinstance(result.type, ListType) for result in op.results)
