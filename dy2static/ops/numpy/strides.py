"""`as_strided`, for strides that are multiples of the array's own, and so mean the same in any memory layout.

    Before:  as_strided(x, (n, 3), (2 * s, s))    After:  sliding_window_view(x, 3)[: 2 * n : 2]

Here `s` is `x.strides[0]`, which is staged as a `Stride`, not as a number.
"""

from __future__ import annotations

from typing import Any

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.memory import is_contiguous
from dy2static.ops.core.arrays import as_shape, flat, items_of, permuted
from dy2static.ops.core.broadcasting import drop_axes, insert_axes, stretch
from dy2static.ops.core.emission import axis_length, emit_view, require, shape_of
from dy2static.ops.core.integers import all_of, as_index, at_least_zero, larger, same
from dy2static.ops.core.layout import require_c_order
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import StandIn, refusing
from dy2static.ops.core.symbols import flag, is_array
from dy2static.ops.core.tracing import refuse
from dy2static.ops.core.types import Array, ArrayLike, Flag, Integer, ShapeLike
from dy2static.ops.numpy import views


class Stride(StandIn):
    """`step` times an array's stride along `axis`. The number of bytes is not known."""

    __slots__ = ("array", "axis", "step")
    python_type = int

    def __init__(self, array: Array, axis: int, step: Integer = 1) -> None:
        self.array, self.axis, self.step = array, axis, step

    def describe(self) -> str:
        return "one of an array's strides, which can only be multiplied and passed to `as_strided`"

    def __mul__(self, factor: Integer) -> Stride:
        return Stride(self.array, self.axis, self.step * as_index(factor))

    __rmul__ = __mul__

    _compute = refusing("computing with it")
    __add__ = __radd__ = __sub__ = __rsub__ = __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = _compute
    __mod__ = __rmod__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __index__ = _compute


def strides_of(x: Array) -> tuple[Stride, ...]:
    return tuple(Stride(x, axis) for axis in range(x.ndim))


def _is_own(stride: Any, x: Array) -> bool:
    return stride.array.value is x.value if isinstance(stride, Stride) else type(stride) is int and not stride


def _in_elements(x: Array, strides: list[Any]) -> tuple[Array, list[Any]]:
    """Strides that are numbers of bytes, as steps through the elements of a contiguous array."""
    if any(isinstance(stride, Stride) for stride in strides):
        return x, strides
    require_c_order(x, "A stride in bytes")
    sizes, vector = list(map(as_index, strides)), flat(x)
    reason = "A stride in `as_strided` is not a whole number of elements."
    require(
        all_of(size % x.itemsize == 0 for size in sizes),
        ConversionError,
        reason,
        fix="call it outside the compiled function.",
    )
    return vector, [0 if same(size, 0) else Stride(vector, 0, size // x.itemsize) for size in sizes]


@implements("lib.stride_tricks.as_strided")
def as_strided(
    x: ArrayLike, shape: ShapeLike | None = None, strides: Any = None, subok: object = False, writeable: Flag = True
) -> Array:
    if is_array(x) and shape is not None and strides is not None and is_contiguous(x.value):
        x, strides = _in_elements(x, items_of(strides))
    if not is_array(x) or not all(_is_own(stride, x) for stride in strides or ()):
        refuse(
            "`as_strided` can be compiled only when each stride is 0 or a multiple of one of the array's own.",
            "take them from `x.strides`, or use `sliding_window_view`.",
        )
    lengths = shape_of(x) if shape is None else as_shape(shape)
    strides = strides_of(x) if strides is None else strides
    if len(strides) != len(lengths):
        raise ValueError("mismatch in length of strides and shape")

    view = x
    moving: list[int] = []  # for each axis that the view gains, its place in the result
    for axis in range(x.ndim):
        walks = [place for place, stride in enumerate(strides) if isinstance(stride, Stride) and stride.axis == axis]
        reaches = [at_least_zero(lengths[place] - 1) * strides[place].step for place in walks]
        require(
            all_of([*(strides[place].step > 0 for place in walks), sum(reaches) < axis_length(x, axis)]),
            ConversionError,
            "`as_strided` steps backwards or past the end of an axis, where the result depends on the memory layout.",
            fix="call it outside the compiled function.",
        )
        for place, reach in zip(walks, reaches):
            count = at_least_zero(axis_length(view, axis) - reach)
            view = emit_view(primitives.windows, view, count, larger(reach + 1, 1), axis=axis)
            view = views.span(view, view.ndim - 1, 0, lengths[place], strides[place].step)
            moving.append(place)
    view = drop_axes(view, range(x.ndim))
    view = permuted(view, [moving.index(place) for place in sorted(moving)])
    view = stretch(insert_axes(view, [place for place in range(len(lengths)) if place not in moving]), lengths)
    return views.overlapping(view) if flag(writeable) and x.writeable is not False else views.read_only(view)
