"""An array as a base and a chain of views, and how a change to a view becomes a change to what it views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.memory import keeps_contiguous
from dy2static.ir.analysis.queries import is_static
from dy2static.ir.builder import Builder
from dy2static.ir.functional import updates
from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import INT64


@dataclass(frozen=True)
class Reference:
    base: Value
    views: tuple[Op, ...] = ()

    @property
    def keeps_c_order(self) -> bool:
        """Whether the array is certain to be C-contiguous if its base is."""
        return all(map(keeps_contiguous, self.views))


def reshape_is_view(reshape: Op, operand: Reference, *, base_is_contiguous: bool) -> bool | None:
    """Whether a reshape gives a view rather than a copy. None if only a run can tell."""
    if base_is_contiguous and operand.keeps_c_order:
        return True
    before, after = ([e for e in value.tensor.shape if e != 1] for value in (reshape.operands[0], reshape.result))
    if not reshape.attrs.get("contiguous") and (len(before) <= 1 or before == after):
        return True
    chain = [*operand.views, reshape]
    shapes = [operand.base.tensor.shape, *(view.result.tensor.shape for view in chain)]
    if not base_is_contiguous or not all(map(is_static, shapes)) or not all(map(_has_known_steps, chain)):
        return None
    # With the shapes and steps known, the strides are: where a slice starts does not bear on them.
    sample = base = np.empty(np.array(shapes[0], INT64), operand.base.dtype)
    for view in chain:
        sample = view.primitive.evaluate(sample, *_sample_operands(view), **view.attrs)
    return np.may_share_memory(sample, base)


def _has_known_steps(view: Op) -> bool:
    if view.primitive is not primitives.slice_:
        return all(isinstance(operand.extent, int) for operand in view.operands[1:])
    parts = primitives.slice_parts(view.attrs["axes"], view.operands[1:])
    return all(isinstance(bounds[1], Constant) for entry, bounds in parts if entry == "range")


def _sample_operands(view: Op) -> list[Any]:
    if view.primitive is not primitives.slice_:
        return [length.extent for length in view.operands[1:]]
    numbers: list[Any] = []
    for entry, bounds in primitives.slice_parts(view.attrs["axes"], view.operands[1:]):
        extents: list[Any] = [bound.extent for bound in bounds[1:]]
        if entry == "range":
            step, length = extents
            numbers += [max(0, -step * (length - 1)), step, length]
        elif entry == "index":
            numbers.append(0)
    return numbers


def written_back(builder: Builder, view: Op, viewed: Value, operands: Sequence[Value], contents: Value) -> Value:
    """`viewed` after `contents` was written to its view. `operands` are the view's, after the array.

    `contents` has the view's shape, or is a scalar if the view has a primitive in `UPDATE_FOR`.
    """
    if view.primitive in updates.UPDATE_FOR:
        return builder.emit(updates.UPDATE_FOR[view.primitive], viewed, contents, *operands, **view.attrs)
    if view.primitive is primitives.transpose:
        return builder.emit(primitives.transpose, contents, axes=tuple(np.argsort(view.attrs["axes"]).tolist()))
    if view.primitive is primitives.reinterpret:
        return builder.emit(primitives.reinterpret, contents, dtype=viewed.dtype)
    if view.primitive is primitives.broadcast:
        return contents  # one that stretches anything is read-only
    lengths = builder.dims(viewed)
    if view.primitive is primitives.reshape:
        return builder.emit(primitives.reshape, contents, *lengths)
    # Any other view: the same view of the elements' numbers says where each goes.
    size = lengths[0]
    for length in lengths[1:]:
        size = builder.emit(primitives.elementwise, size, length, function="multiply")
    numbers = builder.emit(primitives.reshape, builder.emit(primitives.iota, size), *lengths)
    places = builder.emit(view.primitive, numbers, *operands, **view.attrs)
    flat = builder.emit(primitives.reshape, viewed, size)
    changed = builder.emit(updates.with_scattered, flat, contents, places, function=None)
    return builder.emit(primitives.reshape, changed, *lengths)
