"""The top k by `argpartition`, where they are sorted next, so that the order in which NumPy leaves them cannot show.

top = np.argpartition(-scores, k)[:k]
top = top[np.argsort(-scores[top])]
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.queries import find_readers, is_array, name_of, number, operands_if
from dy2static.ir.host import HostCall, Operand
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import INT64
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.library.selections import Places, calls, select
from dy2static.runtime.native.values import Held

_NAME = "numpy.argpartition of which one side is sorted"


def _partition(keys: Any, kth: Any, start: int, count: int) -> Any:
    """Only so many places from `start` on are read, and in no order."""
    return np.argpartition(keys, kth)


def mark_sorted_sides(program: Program, *, inputs_overlap: bool) -> None:
    found = [(block, op) for block in program.blocks for op in block.ops if calls(op, np.argpartition)]
    if found:
        aliases, readers = Aliases(program, inputs_overlap=inputs_overlap), find_readers(program)
        for block, op in found:
            call, (side, *others) = op.attrs["call"], readers[op.result] or [None]
            has_options = bool(call.kwargs) or len(call.args) != 2 or not isinstance(call.args[0], Operand)
            if has_options or others or side is None or side not in block.ops:
                continue
            keys = op.operands[call.args[0].index]
            is_slice = side.primitive is primitives.slice_ and side.attrs["axes"] == ("range",)
            is_plain = is_slice and number(side.operands[2]) == 1 and is_array(keys)
            is_fixed = is_plain and aliases.is_immutable(keys) and aliases.is_immutable(_unsigned(keys))
            if is_fixed and _is_order_lost(side.result, _unsigned(keys), readers):
                _tell_side(block, op, keys, side)


def _unsigned(keys: Value) -> Value:
    return _unsigned(negated[0]) if (negated := operands_if(keys, "negative")) else keys


def _is_order_lost(top: Value, keys: Value, readers: dict[Value, list[Op | None]]) -> bool:
    """Whether `top`, and what is picked by it, is only ever read in the order of its keys."""
    unordered, pending, orders = {top}, [top], set[Value]()
    picks = []
    while pending:
        for op in readers[value := pending.pop()]:
            if op is None or len(op.results) != 1 or not is_array(op.result) or op.result.tensor.ndim != 1:
                return False
            if op.primitive is primitives.gather and op.operands[0] is value:
                picks.append(op)
            elif name_of(op) == "negative" or (op.primitive is primitives.gather and op.operands[1:] == [top]):
                unordered.add(op.result)
                pending.append(op.result)
            elif calls(op, np.argsort) and (picked := operands_if(_unsigned(value), "gather")):
                if _unsigned(picked[0]) is not keys:
                    return False
                orders.add(op.result)
            elif not calls(op, np.sort) or value is not top:
                return False
    pending = list(orders)
    while pending:
        for op in readers[pending.pop()]:
            if op is not None and op.primitive is primitives.slice_:
                orders.add(op.result)
                pending.append(op.result)
            elif op not in picks:
                return False
    return all(op.operands[1] in orders for op in picks)


def _tell_side(block: Block, op: Op, keys: Value, side: Op) -> None:
    """Moves the call past the arithmetic that finds the slice's bounds, and hands it those."""
    start, end = block.ops.index(op), block.ops.index(side)
    between = block.ops[start + 1 : end]
    if any(each.primitive.name not in ("elementwise", "cast", "dim") for each in between):
        return
    for each in between:
        each.operands = [keys if operand is op.result else operand for operand in each.operands]
    block.ops[start:end] = [*between, op]
    bounds = Operand(len(op.operands)), Operand(len(op.operands) + 1)
    op.attrs = op.attrs | {"call": HostCall(_NAME, _partition, (*op.attrs["call"].args, *bounds))}
    op.operands = [*op.operands, side.operands[1], side.operands[3]]


def _one_side(call: NativeCall) -> Callable[[], Held]:
    frame, code, keys = call.frame, call.code, call.tensor(call.arguments["keys"], "iuf", range(1, 2))
    numbers = [call.tensor(call.arguments[name], "i") for name in ("kth", "start", "count")]
    call.require_results((INT64, 1))
    require(frame.values.facts.is_contiguous(keys))
    are_last = number(numbers[1]) != 0

    def attempt() -> Held:
        source, (kth, start, count) = array_of(frame.values, keys), (call.scalar(n, INT64) for n in numbers)
        (length,) = source.shape
        kth = code.select(kth < 0, kth + length, kth)
        border = start if are_last else count
        is_side = (border.equals(kth) | border.equals(kth + 1)) & code.compare("ult", kth, length)
        call.decline_if(~is_side | (are_last and (start + count).differs(length)))
        result = call.new_result(source.shape)
        frame.spend(length)
        call.decline_if(~select(code, Places(count, are_last), keys.dtype, source.data, length, result.data, True))
        return result

    return attempt


SHORTCUTS: dict[str, Shortcut] = {_NAME: _one_side}
