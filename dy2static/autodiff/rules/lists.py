"""The gradients of ops that read lists. The cotangent of a list is a list as long, with an entry for each item."""

from __future__ import annotations

from typing import Any

from dy2static.autodiff.emitting import add_to_item, list_item, list_length, repeat
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.rules.step import BackwardStep, Gradients, Sparse, rule
from dy2static.autodiff.rules.views import at_index
from dy2static.ir import primitives
from dy2static.ir.host import Operand
from dy2static.ops.core.arrays import item_type
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import axis_length, emit
from dy2static.ops.core.integers import plus
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.types import Integer
from dy2static.ops.numpy.views import span

JOINERS = [f"numpy.{name}" for name in str.split("array stack concatenate vstack hstack column_stack")]


def item_by_item(gradients: Symbol) -> Sparse:
    def add_to(items: Symbol) -> None:
        repeat(list_length(items), lambda index: add_to_item(items, index, unwrap_0d(list_item(gradients, index))))

    return Sparse(add_to)


@rule("list_get")
def _list_get(step: BackwardStep) -> Gradients:
    index = step.operand(1)
    yield 0, Sparse(lambda items: add_to_item(items, index, step.cotangent))


@rule("list_stack", *JOINERS)
def _join(step: BackwardStep) -> Gradients:
    op = step.op
    call = op.attrs.get("call")
    if call is not None and (call.args != (Operand(0),) or call.kwargs.get("axis", 0) is None):
        refuse(op)
    item, g = item_type(op.operands[0]), step.cotangent
    g, extra = cast(g, item.dtype), g.ndim - item.ndim
    is_sideways = call is not None and call.name in ("numpy.hstack", "numpy.column_stack")
    axis = min(g.ndim - 1, 1) if is_sideways else call.kwargs.get("axis", 0) % g.ndim if call else 0
    if extra > 1:
        g, axis = emit(primitives.reshape, g, g.size), 0

    def add_to(items: Symbol) -> None:
        def add_next(index: Integer, start: Integer) -> list[Any]:
            if extra:
                add_to_item(items, index, unwrap_0d(at_index(g, axis, index)))
                return [start]
            length = axis_length(list_item(items, index), axis)
            add_to_item(items, index, span(g, axis, start, length))
            return [plus(start, length)]

        repeat(list_length(items), add_next, 0)

    yield 0, Sparse(add_to)


@rule("numpy.ndarray.tolist")
def _tolist(step: BackwardStep) -> Gradients:
    stacked = emit(primitives.list_stack, step.cotangent, *step.shape(0), dtype=item_type(step.op.result).dtype)
    yield 0, cast(stacked, step.op.operands[0].dtype)
