"""`choice` with replacement, as the simpler draws that NumPy makes for it, so that the stream is the same."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.types import FLOAT64, INT64
from dy2static.ops.core.arrays import as_axis, as_operand, as_shape, asarray, flat, reshaped
from dy2static.ops.core.casting import cast, to_python_number
from dy2static.ops.core.emission import axis_length, require_as, shape_of
from dy2static.ops.core.integers import as_index, product
from dy2static.ops.core.registry import Unsupported
from dy2static.ops.core.symbols import flag, is_array, tensor_of
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array, ArrayLike, Flag, Integer, ShapeLike, xp


def choice(
    draw: Callable[..., Any],
    owner: type,
    a: Any,
    size: ShapeLike | None = None,
    replace: Flag = True,
    p: ArrayLike | None = None,
    axis: Integer = 0,
    shuffle: Flag = True,
) -> Any:
    """`draw(name, ...)` stages another method of the same generator, whose class is `owner`."""
    if not flag(replace):
        raise Unsupported
    are_words = isinstance(a, (list, tuple)) and size is None and {type(item) for item in a} == {str}
    pool: Any = len(a) if are_words else as_operand(a)
    rank = tensor_of(pool).ndim
    is_legacy = owner is np.random.RandomState
    if (rank > 1 and is_legacy) or (not rank and tensor_of(pool).dtype.kind not in "iu"):
        raise Unsupported
    lengths = None if size is None else as_shape(size)
    if lengths == ():
        raise Unsupported
    axis = as_axis(axis, rank) if rank else 0
    count = axis_length(pool, axis) if rank else as_index(pool)
    example = owner(np.random.PCG64(0)).choice
    require_as((count > 0) | (product(lengths or ()) == 0), example, [] if rank else 0)

    if p is None:
        index = draw("randint" if is_legacy else "integers", 0, count, size=lengths)
    else:
        bounds = _upper_bounds(asarray(p), count, example)
        drawn = draw("random", size=lengths)
        index = xp.searchsorted(bounds, flat(drawn) if is_array(drawn) else drawn, side="right")
        index = reshaped(index, shape_of(drawn)) if is_array(drawn) else index
    if rank:
        return xp.take(pool, index, axis)
    if are_words:
        return current().call(operator.getitem)(tuple(map(np.str_, a)), index)
    return cast(index, INT64) if is_array(index) else to_python_number(index, int)


def _upper_bounds(p: Array, count: Integer, example: Callable[..., Any]) -> Array:
    """Where each option's share of the unit interval ends. `example` raises NumPy's own errors."""
    if p.ndim != 1 or p.dtype.kind == "c":
        raise Unsupported
    require_as(p.size == count, example, 2, None, True, [1.0])
    running = xp.cumsum(p, dtype=FLOAT64)
    total = xp.sum(p, dtype=FLOAT64)
    slack = np.finfo(p.dtype if p.dtype.kind == "f" else FLOAT64).eps ** 0.5
    for holds, bad in ((total == total, [np.nan, 1]), (~xp.any(p < 0), [-1, 2]), (abs(total - 1) <= slack, [1, 1])):
        require_as(holds, example, 2, None, True, bad)
    return running / running[-1]
