"""Finds the sorts in which the order of equal elements cannot show."""

from __future__ import annotations

import collections
from dataclasses import replace

from dy2static.ir import primitives
from dy2static.ir.program import Op, Program, Value


def settle_unseen_ties(program: Program) -> None:
    """Make `x[np.argsort(x)]` stable, in a Program without writes."""
    yielded = {value for block in program.blocks for value in block.yields}
    users: dict[Value, list[Op]] = collections.defaultdict(list)
    for op in program.body.walk():
        for operand in op.operands:
            users[operand].append(op)

    def only_indexes(order: Value, x: Value) -> bool:
        return order not in yielded and all(
            user.primitive is primitives.dim
            or (user.primitive is primitives.gather and user.operands == [x, order] and x.tensor.ndim == 1)
            or (user.primitive is primitives.check_index and only_indexes(user.result, x))
            for user in users[order]
        )

    for op in program.body.walk():
        call = op.attrs["call"] if op.primitive is primitives.host else None
        if call and call.name == "numpy.argsort" and only_indexes(op.result, op.operands[0]):
            op.attrs["call"] = replace(call, kwargs={**call.kwargs, "stable": True})
