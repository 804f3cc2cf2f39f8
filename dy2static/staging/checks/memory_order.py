"""Refuses a Program in which the memory order of a new array could show.

New arrays are C-ordered here, while NumPy's mostly follow their operands. Its `reshape` may then copy where ours
gives a view, or the other way round.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import Aliases, flows, ops_after
from dy2static.ir.analysis.queries import count_uses
from dy2static.ir.primitives.record import Layout
from dy2static.ir.program import Block, Constant, Op, Role, Value
from dy2static.ir.types import TensorType
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.guards import Source, has_c_order
from dy2static.staging.attempt.plan import History
from dy2static.staging.attempt.session import Session, current


def is_contiguous(array: Value) -> bool | None:
    """Whether NumPy's array is C-contiguous on every call that the guards let through. None if that is not known."""
    session, op = current(), array.op
    if memory.is_contiguous(array):
        base = memory.base_of(array)
        return not memory.is_new(base) or _guard_c_order(session, [base], None) or None
    is_reversed = op and op.primitive is primitives.transpose and op.attrs["axes"] == (*range(array.tensor.ndim),)[::-1]
    if op and is_reversed and (inner := op.operands[0].op) and inner.attrs == op.attrs:
        return is_contiguous(inner.operands[0])
    source = session.inputs.sources.get(op.operands[0] if op and is_reversed else array)
    keeps_guards = type(session.history) is History  # a Program that is staged to be saved has its own kind
    if source is None or type(source.value) is not np.ndarray or not keeps_guards:
        return None
    flag = "f_contiguous" if is_reversed else "c_contiguous"
    holds: bool = getattr(source.value.flags, flag)
    session.guards.require(f"{{}}.flags.{flag} is {holds}", source)
    return holds


def check(session: Session, aliases: Aliases) -> None:
    for array, error in session.builder.needing_c_order:
        if not _guard_c_order(session, aliases.roots(array), aliases):
            remedies.refuse_program(error)
    for reshape in _exposed_reshapes(session, aliases):
        if not _guard_c_order(session, aliases.roots(reshape.operands[0]), aliases):
            reason = (
                "Whether NumPy gives a view or a copy here depends on the memory order of an array that may not be "
                "in C order, and a write would show which."
            )
            fix = "add `.copy()` to the result if it is to be a copy, or to the array, where it is made, for a view."
            remedies.refuse_program(ConversionError(reason, fix, reshape.position))


def _exposed_reshapes(session: Session, aliases: Aliases) -> list[Op]:
    """Those whose memory is written, here or by the caller, and is also used other than through the reshape."""
    body = session.program.body
    reshapes = [
        op
        for op in body.walk()
        if op.primitive is primitives.reshape
        and (
            aliases.escapes_both_ways(op)
            or (not aliases.is_immutable(op.result) and _may_be_written_later(op, body, aliases))
        )
    ]
    if not reshapes:
        return []
    uses = count_uses(session.program)
    blocks = {op: block for block in session.program.blocks for op in block.ops}

    def is_only_way(reshape: Op) -> bool:
        value = reshape.operands[0]
        while value.op and uses[value] == 1 and blocks[value.op] is blocks[reshape]:
            if value.op.primitive.role is not Role.VIEW:
                return memory.is_new(value)
            value = value.op.operands[0]
        return False

    return [reshape for reshape in reshapes if not is_only_way(reshape)]


def _may_be_written_later(reshape: Op, body: Block, aliases: Aliases) -> bool:
    roots = aliases.roots(reshape.result)
    return any(
        roots & aliases.roots(op.operands[place])
        for op in ops_after(reshape, body, {root.op for root in roots})
        for place in ((0,) if op.primitive.role is Role.WRITE else range(len(op.operands)))
        if op.primitive.role is Role.WRITE
        or (op.primitive.role is Role.HOST and op.attrs["call"].effects)
        or (op.primitive.role is Role.HOST and place in op.attrs["call"].writes)
    )


def _guard_c_order(session: Session, roots: Iterable[Value], aliases: Aliases | None) -> bool:
    """Whether NumPy lays out the new ones among `roots` in C order, given guards on the inputs that they follow.

    Without `aliases` the Program is not whole yet, so what comes out of a loop, a branch or a list is not known.
    """
    overrides, roots = session.builder.order_followed, [root for root in roots if root.op is not None]
    if any(overrides.get(root, ()) is None for root in roots):
        return False
    incoming = collections.defaultdict(list)
    if aliases:
        for control in session.program.body.walk():
            for source, destination in flows(control):
                incoming[destination].append(source)
    pending = [*roots, *(model for root in roots for model in overrides.get(root) or ())]
    seen, inputs = set(), list[Source]()
    while pending:
        value = pending.pop()
        if value in seen or not isinstance(value.type, TensorType) or sum(e != 1 for e in value.type.shape) < 2:
            continue
        seen.add(value)
        op, given = value.op, session.inputs.sources.get(value)
        if given:
            inputs.append(given)
        elif (followed := overrides.get(value, _operands_followed(op) if op else ())) is None:
            return False
        elif (op is None and not isinstance(value, Constant)) or (op and _hands_on(op)):
            if aliases is None:
                return False
            pending += incoming[value] or aliases.roots(value)
        else:
            pending += followed
    if not all(has_c_order(given.value) for given in inputs if isinstance(given.value, np.ndarray)):
        return False
    for given in inputs:
        session.guards.require("has_c_order({})", given)
    return True


def _hands_on(op: Op) -> bool:
    return op.primitive.role is Role.CONTROL or op.primitive is primitives.list_get


def _operands_followed(op: Op) -> Sequence[Value] | None:
    """The result is in C order if these are. None if it need not be even then."""
    if memory.is_view(op) and memory.record_of(op).layout(op) is Layout.ANY:
        return None
    is_one_stack = op.primitive is primitives.matmul and op.result.tensor.ndim <= 3
    return () if is_one_stack or op.attrs.get("contiguous") else op.operands
