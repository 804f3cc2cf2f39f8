"""Finds short loops whose Python numbers are certain to leave their compiled type, as a factorial does.

Unrolled, such a loop computes them in Python, where an int has no limit.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.builder import is_scalar
from dy2static.ir.program import Constant, Op, Role, Value
from dy2static.runtime.interpreter import evaluate
from dy2static.staging.attempt.plan import SHORT_LOOP

_GROWING_FAST = ("multiply", "power", "left_shift")


def certain_refusal(loop: Op) -> ConversionError | None:
    """The error that a run is bound to meet within the loop's first iterations, whatever the data."""
    (body,), (start, *initial) = loop.blocks, loop.operands
    is_counted = loop.primitive is primitives.for_
    go_on, *ends = body.yields
    state = dict(zip(body.params[is_counted:], zip(initial, ends)))
    steps = _free_of_data(body.ops, body.params[:is_counted], state)
    if not any(
        op.primitive.role is Role.HOST or str(op.attrs.get("function")).startswith(_GROWING_FAST) for op in steps
    ):
        return None
    known: dict[Value, Any] = {}

    def read(value: Value) -> Any:
        return value.data if isinstance(value, Constant) else known.get(value)

    known.update((param, read(first)) for param, (first, _) in state.items())
    for index in range(min(read(start), SHORT_LOOP) if is_counted else SHORT_LOOP):
        known.update((param, np.int64(index)) for param in body.params[:is_counted])
        try:
            with np.errstate(all="ignore"):
                for op in steps:
                    known.update(zip(op.results, evaluate(op, list(map(read, op.operands)))))
        except Exception as error:
            return error if isinstance(error, ConversionError) else None
        if not read(go_on):  # false, or unknown
            break
        known.update([(param, read(last)) for param, (_, last) in state.items()])
    return None


def _free_of_data(ops: list[Op], index: list[Value], state: dict[Value, tuple[Value, Value]]) -> list[Op]:
    """The ops on numbers that follow from the index and from constants. `state` has each first and next value."""
    carried = {param for param, (first, _) in state.items() if isinstance(first, Constant)}
    while True:
        known, steps = {*index, *carried}, []
        for op in filter(_is_on_numbers, ops):
            if all(isinstance(operand, Constant) or operand in known for operand in op.operands):
                known.update(op.results)
                steps.append(op)
        kept = {param for param in carried if isinstance(state[param][1], Constant) or state[param][1] in known}
        if kept == carried:
            return steps
        carried = kept


def _is_on_numbers(op: Op) -> bool:
    is_pure = not op.attrs["call"].effects if op.primitive.role is Role.HOST else not op.blocks
    return is_pure and bool(op.operands) and all(map(is_scalar, (*op.operands, *op.results)))
