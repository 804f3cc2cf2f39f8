"""Finds a value that staging needs as a Python value, or what would have to change for it to be known."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_reference
from dy2static.ir.host import to_python
from dy2static.ir.program import Constant, Op, Role, Value
from dy2static.ir.types import Dim, ListType
from dy2static.runtime.interpreter import evaluate
from dy2static.staging.attempt.guards import MISSING
from dy2static.staging.attempt.plan import Generalised, Loop
from dy2static.staging.attempt.session import Session, current

SHORT_LOOP = 256  # the most passes that are unrolled when there is another way, or on a guess
FEW_PASSES = 32  # unrolling more than this on a guess is taken back if it makes many ops
_LOOPS = (primitives.for_, primitives.while_)


@dataclass
class Needs:
    """What a value depends on, besides constants."""

    loops: list[Loop] = field(default_factory=list)
    pins: set[Hashable] = field(default_factory=set)
    data: bool = False
    lists: bool = False  # which may have grown only because of the loops and pins


def needs_of(session: Session, value: Value, *, through_loops: bool = False) -> Needs:
    """`through_loops` also counts the data that branches and loops compute results or fill lists from."""
    needs = Needs()
    pending: list[Value | Dim | Loop | Generalised] = [value]
    seen = set()
    while pending:
        item = pending.pop()
        if item in seen or isinstance(item, Constant):
            continue
        seen.add(item)
        needs.lists |= isinstance(item, Value) and isinstance(item.type, ListType)
        if isinstance(item, Generalised):
            needs.pins.add(item.key)
            needs.data |= through_loops and item.is_numpy_scalar
        elif isinstance(item, Loop) and item.can_unroll:
            needs.loops.append(item)
        elif isinstance(item, Loop):
            pending.append(item.start)
        elif session.causes.get(item):
            pending += session.causes[item]
            if through_loops and isinstance(item, Value):
                pending += _handed_on(item)
                is_carried = item not in session.inputs.sources and (item.op is None or item.op.primitive in _LOOPS)
                needs.data |= is_carried and is_reference(item)  # what is written to it does not show
        elif isinstance(item, Dim) or item.op is None or not _is_computable(item.op):
            needs.data = True
        elif item.op.primitive is primitives.dim and isinstance(item.extent, Dim) and item.extent in session.causes:
            pending.append(item.extent)
        else:
            pending += item.op.operands
            if through_loops and item.op.primitive in (primitives.list_get, primitives.list_stack):
                pending += session.stored[item.op.operands[0]]
    return needs


def _handed_on(result: Value) -> list[Value]:
    """What the blocks of a branch or a loop give as this result."""
    op = result.op
    return [block.yields[op.results.index(result) - len(op.results)] for block in op.blocks] if op else []


def _is_computable(op: Op) -> bool:
    if op.primitive.role is Role.HOST:
        return not op.attrs["call"].effects
    opaque = op.primitive in (primitives.empty, primitives.undefined) or op.primitive.role is Role.CONTROL
    return not opaque and not any(isinstance(result.type, ListType) for result in op.results)


def concrete(value: Value, purpose: str, *, or_missing: bool = False) -> Any:
    """The value itself, after staging again if that would make it known.

    With `or_missing` the caller has another way, so only short loops unroll and the answer may be `MISSING`.
    """
    session = current()
    error = ConversionError(
        f"A value that depends on the data is needed while compiling, {purpose}.",
        "pass it in as a Python value, or use an array where a list, tuple or dict is indexed by data.",
        session.locate(),
    )
    needs = needs_of(session, value, through_loops=or_missing)
    is_cheap = all(loop.is_within(SHORT_LOOP) and loop.site not in session.plan.too_big for loop in needs.loops)
    if or_missing and (needs.data or not is_cheap):
        return MISSING
    if or_missing:
        session.plan.guessed |= {loop.site for loop in needs.loops if not loop.is_within(FEW_PASSES)}
    if not needs.data and (needs.pins - session.plan.pinned or needs.loops):
        session.plan.pinned |= needs.pins
        if needs.lists:
            session.plan.forget_lists()
        unroll(session, needs.loops, error)
        session.restart(f"a value is needed {purpose}")
    known = MISSING if needs.data or needs.pins else _evaluate(value, error)
    if known is MISSING and not or_missing:
        session.refuse(error.reason, error.fix)
    return known


def unroll(session: Session, loops: list[Loop], cause: ConversionError) -> None:
    if loops:
        session.plan.unrolled.update((loop.site, cause) for loop in loops)
        session.plan.forget_lists()  # some may have grown only because of these loops


def _evaluate(value: Value, error: ConversionError) -> Any:
    """Compute a value from constants. That its arrays are never written is checked once the Program is whole."""
    known: dict[Value, Any] = {}
    pending = [value]
    while pending:
        item = pending[-1]
        if isinstance(item, Constant):
            known[item] = item.data
        elif item not in known:
            if item.op is None or not _is_computable(item.op):
                return MISSING
            if waiting := [operand for operand in item.op.operands if operand not in known]:
                pending += waiting
                continue
            with np.errstate(all="ignore"):
                known.update(zip(item.op.results, evaluate(item.op, [known[each] for each in item.op.operands])))
        pending.pop()
    current().assumed_constant += [(array, error) for array in known if is_reference(array)]
    return to_python(known[value], value.type)
