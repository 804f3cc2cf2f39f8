"""Indexes a contiguous array by flat position, which needs no division and can prove a loop's iterations apart.

Before:  for k in ...: a[k // n, k % n] = ...      After:  v = a.ravel(); for k in ...: v[k] = ...

That is how `a.flat[k]` is staged.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.lengths import Length
from dy2static.ir.analysis.queries import defined_within, name_of, number, operands_if
from dy2static.ir.builder import Builder
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.runtime.native.facts import Facts

_REMAINDERS = ("remainder", "bitwise_and")


def has_divided_indices(program: Program) -> bool:
    return any(map(_may_be_divided, program.body.walk()))


def _may_be_divided(op: Op) -> bool:
    is_element = op.primitive in (primitives.item, primitives.set_item)
    return is_element and op.operands[0].tensor.ndim > 1 and name_of(op.operands[-1].op) in _REMAINDERS


def index_flatly(program: Program, facts: Facts) -> None:
    for block in program.blocks:  # outer ones first, so that a view is made once
        block.ops = [
            each for op in block.ops for each in (*(_views_for(op, program, facts) if is_loop(op) else ()), op)
        ]


def _views_for(loop: Op, program: Program, facts: Facts) -> list[Op]:
    views, inner = dict[Value, Value](), defined_within(loop.blocks[0])
    builder = Builder(program, lambda: loop.position)
    multiply = functools.partial(builder.emit, primitives.elementwise, function="multiply")
    with builder.inside(Block()) as before:
        for op in filter(_may_be_divided, loop.walk()):
            array, rank = op.operands[0], op.operands[0].tensor.ndim
            position = _position(op.operands[-rank:], facts.shape(array), facts)
            if position is not None and array not in inner and facts.is_contiguous(array):
                if array not in views:
                    lengths = (builder.emit(primitives.dim, array, axis=axis) for axis in range(rank))
                    views[array] = builder.emit(primitives.reshape, array, functools.reduce(multiply, lengths))
                op.operands = [views[array], *op.operands[1:-rank], position]
    return before.ops


def _position(indices: Sequence[Value], shape: Sequence[Length], facts: Facts) -> Value | None:
    position = indices[0]
    for index, length in zip(indices[1:], shape[1:]):
        if not (divided := _division(position, index)) or _as_length(divided[1], facts) != length:
            return None
        position = divided[0]
    return position


def _division(quotient: Value, remainder: Value) -> tuple[Value, Value | int] | None:
    """The dividend and the divisor that give both."""
    one, other = operands_if(quotient, "floor_divide"), operands_if(remainder, "remainder")
    if one and other and one[0] is other[0] and (one[1] is other[1] or number(one[1]) == (number(other[1]) or 0)):
        return one[0], one[1]
    one, other = operands_if(quotient, "right_shift"), operands_if(remainder, "bitwise_and")
    if one and other and one[0] is other[0] and number(one[1]) in range(63):
        return (one[0], 2 ** number(one[1])) if number(other[1]) == 2 ** number(one[1]) - 1 else None
    return None


def _as_length(value: Value | int, facts: Facts) -> Length:
    if isinstance(value, int) or number(value) is not None:
        return value if isinstance(value, int) else int(number(value))
    op = value.op
    return facts.shape(op.operands[0])[op.attrs["axis"]] if op and op.primitive is primitives.dim else value
