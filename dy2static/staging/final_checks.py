"""What can be checked or guarded only once the whole Program is there."""

from __future__ import annotations

import collections

import numpy as np

from dy2static.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.aliases import Aliases, flows, is_reference
from dy2static.ir.program import Block, Op, Role, Value
from dy2static.ir.types import TensorType
from dy2static.ops.resized_views import stale_view
from dy2static.staging import overlaps
from dy2static.staging.containers import is_record
from dy2static.staging.session import Session
from dy2static.staging.signals import Refusal
from dy2static.staging.sources import has_c_order


def finish(session: Session) -> None:
    aliases = Aliases(session.program)
    for array, error in session.assumed_constant:
        if not aliases.is_immutable(array):
            session.send(Refusal(error))
    if stale := stale_view(session.program):
        session.send(Refusal(stale))
    _guard_writeable(session, aliases)
    _guard_distinct(session)
    overlaps.check(session, aliases)
    _check_reshapes(session, aliases)


def _guard_writeable(session: Session, aliases: Aliases) -> None:
    for value, source in session.input_sources.items():
        if isinstance(value.type, TensorType) and value.type.is_array:
            is_read_only = isinstance(source.value, np.ndarray) and not source.value.flags.writeable
            if is_read_only and session.wrote_read_only:
                session.guards.require("not {}.flags.writeable", source)
            elif value in aliases.written and not is_read_only:
                session.guards.require("getattr({}, {}, {}).writeable", source, "flags", np.empty(0).flags)


def _guard_distinct(session: Session) -> None:
    """Staging took the objects that it met separately to be separate. A change or a comparison could show it."""
    groups = collections.defaultdict(list)
    for twin in session.ledger.twins.values():
        if twin.source:
            matters = twin.changed or twin.compared or is_record(twin.source.value)
            groups[type(twin.source.value)].append((twin.source, matters))
    for group in groups.values():
        if len(group) > 1 and any(matters for _, matters in group):
            session.guards.require(f"distinct({'{}, ' * len(group)})", *(source for source, _ in group))


def _check_reshapes(session: Session, aliases: Aliases) -> None:
    """New arrays are C-ordered here, while NumPy's follow their operands, so its reshape may copy where ours does not.

    That shows only if the memory is written and is also used other than through the reshape.
    """
    ops = list(session.program.body.walk())
    reshapes = [op for op in ops if op.primitive is primitives.reshape and not aliases.is_immutable(op.result)]
    reshapes = [op for op in reshapes if _may_be_written_later(op, session.program.body, aliases)]
    if not reshapes:
        return
    users = collections.defaultdict(list)
    blocks = {op: block for block in session.program.blocks for op in block.ops}
    for op in ops:
        for operand in op.operands if op.primitive is not primitives.dim else ():
            users[operand].append(op)
    yielded = {value for block in session.program.blocks for value in block.yields}
    for reshape in reshapes:
        value = reshape.operands[0]
        while value.op and len(users[value]) == 1 and value not in yielded and blocks[value.op] is blocks[reshape]:
            if value.op.primitive.role is not Role.VIEW:
                break
            value = value.op.operands[0]
        else:
            _require_c_order(session, reshape, aliases, ops)
            continue
        if value.op.primitive.role is Role.CONTROL or value.op.primitive is primitives.list_get:
            _require_c_order(session, reshape, aliases, ops)


def _may_be_written_later(reshape: Op, body: Block, aliases: Aliases) -> bool:
    roots = aliases.roots(reshape.result)
    return any(
        roots & aliases.roots(op.operands[place])
        for op in _ops_after(reshape, body, {root.op for root in roots})
        for place in ((0,) if op.primitive.role is Role.WRITE else range(len(op.operands)))
        if op.primitive.role is Role.WRITE
        or (op.primitive.role is Role.HOST and op.attrs["call"].effects)
        or (op.primitive.role is Role.HOST and place in op.attrs["call"].writes)
    )


def _ops_after(op: Op, block: Block, makers: set[Op | None]) -> list[Op]:
    """The ops of the block that can run after `op` on the same memory, which `makers` allocate."""
    place = next(place for place, each in enumerate(block.ops) if op in Block(ops=[each]).walk())
    around, later = block.ops[place], list(Block(ops=block.ops[place + 1 :]).walk())
    for inner in around.blocks:
        inside = list(inner.walk())
        is_fresh = makers <= set(inside) and not any(map(is_reference, inner.params))
        if op in inside:
            later += _ops_after(op, inner, makers) if around.primitive is primitives.if_ or is_fresh else inside
    return later


def _require_c_order(session: Session, reshape: Op, aliases: Aliases, ops: list[Op]) -> None:
    incoming = collections.defaultdict(list)
    for op in ops:
        for source, destination in flows(op):
            incoming[destination].append(source)
    pending = [root for root in aliases.roots(reshape.operands[0]) if root.op is not None]
    seen: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in seen or not isinstance(value.type, TensorType) or sum(e != 1 for e in value.type.shape) < 2:
            continue
        seen.add(value)
        given = session.input_sources.get(value)
        if given and (not isinstance(given.value, np.ndarray) or has_c_order(given.value)):
            session.guards.require("has_c_order({})", given)
        elif given or (value.op and value.op.primitive is primitives.transpose):
            reason = (
                "Whether NumPy makes this reshape a view or a copy depends on the memory order of a transposed "
                "array, and the result is written to."
            )
            session.send(
                Refusal(ConversionError(reason, "use `.flatten()`, or `.copy()` the result.", reshape.position))
            )
        elif value in incoming or value.op is None:
            pending += incoming[value]
        elif value.op.primitive is primitives.list_get:
            pending += aliases.roots(value)
        elif value.op.primitive not in (primitives.matmul, primitives.reshape):
            pending += value.op.operands
