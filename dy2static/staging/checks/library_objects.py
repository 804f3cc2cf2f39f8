"""Refuses a Program in which it could show that a library's object is shared among runs, or its array is a copy."""

from __future__ import annotations

from dy2static.common.errors import data_refusal
from dy2static.ir.analysis.aliases import Aliases, ops_after
from dy2static.ir.analysis.last_uses import LastUses
from dy2static.ir.analysis.queries import used_within
from dy2static.ir.program import Block, Constant, Op, Value
from dy2static.staging.attempt.session import Session


def check(session: Session, aliases: Aliases) -> None:
    body = session.program.body
    if shared := set(map(id, session.libraries.shared)):
        used = [*used_within(body), *body.yields]
        if any(isinstance(value, Constant) and id(value.data) in shared for value in used):
            session.refuse_finally("A distribution that is frozen here leaves the function.", "freeze it outside.")
    for part in aliases.written.intersection(session.libraries.parts):
        assert part.op is not None
        if not _is_only_way(session, part.op):
            reason = "This array belongs to an object that a library has made, and is written to."
            session.reject(data_refusal(reason, "write to a copy of it.", part.op.position))
    if session.libraries.parts and not all(map(aliases.is_immutable, session.libraries.lent)):
        reason = "An array is written to that an object of a library's has kept, and arrays of such objects are read."
        session.reject(data_refusal(reason, "give the library a copy."))
    for op in session.libraries.sorting:
        if any(_is_used_after(op, array, body, aliases) for array in session.libraries.entries):
            reason = "This call may sort the entries of a sparse matrix in place, and an array of them is used later."
            session.reject(data_refusal(reason, "take that array from the matrix afterwards, or copy it.", op.position))


def check_overwritten(session: Session) -> None:
    """Whether a library takes up `overwrite_b=True` depends on the array's memory, and some code counts on it."""
    if not session.libraries.spared:
        return
    ops, uses = (
        set(session.program.body.walk()),
        LastUses(session.program.body, inputs_are_seen=session.has_object_code),
    )
    for op, array in session.libraries.spared:
        if op in ops and not uses.is_last(op, array):
            reason = "This call may overwrite an array that is used afterwards."
            session.reject(data_refusal(reason, "leave out the `overwrite` option, and use the result.", op.position))


def _is_used_after(call: Op, array: Value, body: Block, aliases: Aliases) -> bool:
    roots = aliases.roots(array)
    later = ops_after(call, body, {root.op for root in roots})
    ops = list(body.walk())
    is_older = any(root.op not in ops[ops.index(call) :] for root in roots)
    used = [*(each for op in later for each in op.operands), *body.yields]
    return is_older and not roots.isdisjoint(aliases.roots_of(used))


def _is_only_way(session: Session, read: Op) -> bool:
    """Whether it reads the field of a new result, as in `x = result.x`, and nothing else reads that field."""
    owner: Value = read.operands[0]
    if owner.op is None or not isinstance(session.libraries.examples.get(owner), (dict, tuple)):
        return False
    blocks = session.program.blocks
    others = [op for op in session.program.body.walk() if owner in op.operands and op is not read]
    names = [op.attrs["call"].name if "call" in op.attrs else "" for op in (read, *others)]
    are_fields = all(name.startswith(f"library {type(session.libraries.examples[owner]).__name__}.") for name in names)
    is_once = any(owner.op in block.ops and read in block.ops for block in blocks)
    return are_fields and names.count(names[0]) == 1 and is_once and not any(owner in each.yields for each in blocks)
