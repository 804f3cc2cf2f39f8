"""The gradients of writes: the cotangent of the region that is overwritten passes to the source."""

from __future__ import annotations

from typing import Any

from dy2static.autodiff.emitting import store, total
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.rules.step import BackwardStep
from dy2static.autodiff.rules.views import spread
from dy2static.ir import primitives
from dy2static.ir.types import INT64
from dy2static.ops.core.arrays import copy_of, reshaped
from dy2static.ops.core.emission import elementwise, emit, emit_write, shape_of
from dy2static.ops.core.integers import product
from dy2static.ops.core.symbols import is_array
from dy2static.ops.core.types import Array


def undo_write(step: BackwardStep, buffer: Array) -> Any:
    """Turn `buffer`, the cotangent of the target, into that before the write. Gives the source's, if wanted."""
    op, zero = step.op, buffer.dtype.type(0)
    if op.primitive is primitives.scatter:
        gradient = _undo_scatter(step, buffer)
    elif op.primitive is primitives.set_item or not buffer.ndim:
        indices = step.operands(2)
        gradient = emit(primitives.item, buffer, *indices)
        emit_write(primitives.set_item, buffer, zero, *indices)
    else:
        gradient = copy_of(buffer)
        store(buffer, zero)
    return for_source(step, gradient)


def for_source(step: BackwardStep, gradient: Any) -> Any:
    """The gradient of a write's source, given that of the region written."""
    if not step.wants(1):
        return None
    is_spread = is_array(gradient) and not step.op.operands[1].tensor.is_array
    return total(gradient, range(gradient.ndim)) if is_spread else gradient


def _undo_scatter(step: BackwardStep, buffer: Array) -> Array:
    function, indices, zero = step.op.attrs["function"], step.operands(2), buffer.dtype.type(0)
    if function not in (None, "add", "subtract"):
        refuse(step.op, f"with `{function}` has no gradient rule")
    gradient = emit(primitives.gather, buffer, *indices)
    if function is not None:
        return gradient if function == "add" else elementwise("negative", gradient)
    emit_write(primitives.scatter, buffer, zero, *indices, function=None)
    maker = step.op.operands[2].op
    if maker and maker.primitive is primitives.nonzero and maker.results == step.op.operands[2:]:
        return gradient
    survives = _last_writers(buffer, indices)
    if survives.ndim < gradient.ndim:
        survives = spread(survives, tuple(range(survives.ndim, gradient.ndim)), shape_of(gradient))
    return elementwise("where", survives, gradient, zero)


def _last_writers(target: Array, indices: list[Any]) -> Array:
    """Which of a scatter's writes no later one overwrites."""
    shape = shape_of(next(filter(is_array, indices)))
    order = reshaped(emit(primitives.iota, product(shape)), shape)
    latest = emit(primitives.empty, *shape_of(target)[: len(indices)], dtype=INT64)
    emit_write(primitives.scatter, latest, order, *indices, function=None)
    return elementwise("equal", emit(primitives.gather, latest, *indices), order)
