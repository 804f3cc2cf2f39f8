"""`outer`, `at` and `reduceat` of a ufunc. `reductions` has `reduce` and `accumulate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ops.core import ufuncs
from dy2static.ops.core.arrays import as_numpy, copy_of, flat, reshaped, row
from dy2static.ops.core.broadcasting import insert_axes
from dy2static.ops.core.casting import cast
from dy2static.ops.core.control import in_turn
from dy2static.ops.core.emission import require_writeable
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Result, Symbol, is_array
from dy2static.ops.core.types import Array, ArrayLike, Integer
from dy2static.ops.host import probing
from dy2static.ops.numpy import indexing


@implements("ufunc.outer")
def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Result:
    if ufunc.nin != 2 or ufunc.signature:
        raise Unsupported
    a, b = as_numpy(a), as_numpy(b)
    return ufuncs.call(ufunc, insert_axes(a, range(a.ndim, a.ndim + b.ndim)) if a.ndim else a, b, **options)


@implements("ufunc.at")
def at(ufunc: np.ufunc, a: Array, indices: ArrayLike, /, *operands: ArrayLike) -> None:
    if not is_array(a):
        raise TypeError("first operand must be array")
    require_writeable(a, "output array")
    values = list(map(as_numpy, operands))
    is_binary = ufunc.nin == 2 == len(values) + 1 and ufunc.nout == 1
    if is_binary and _works_in_own_dtype(ufunc, a, values[0]):
        selection = indexing.selection_of(a, indices)
        if selection.indices:
            selection.write(cast(values[0], a.dtype), ufuncs.name_of(ufunc))
        else:
            ufuncs.call(ufunc, selection.view, cast(values[0], a.dtype), out=selection.view)
    elif is_binary and ufunc in (np.add, np.subtract) and a.dtype.kind == "f" and values[0].dtype.kind != "c":
        _in_wider_dtype(ufunc, indexing.selection_of(a, indices), values[0])
    else:
        host_call(f"{ufuncs.qualified_name(ufunc)}.at", ufunc.at, (a, indices, *values), {}, [], writes=[a])


def _works_in_own_dtype(ufunc: np.ufunc, a: Array, values: Result) -> bool:
    """Whether casting the values first changes nothing. Integer sums wrap around alike in any width."""
    loop = ufunc.resolve_dtypes((a.dtype, values.dtype, None))
    if ufunc in (np.add, np.subtract) and a.dtype.kind + loop[2].kind in ("ii", "iu", "ui", "uu"):
        return True
    if ufunc in (np.add, np.subtract) and a.dtype.kind + loop[2].kind == "ff" and type(values) is not Symbol:
        return bool(abs(values) <= np.finfo(a.dtype).max and a.dtype.type(values) == values)  # it is rounded once
    return ufunc is not np.power and all(dtype == a.dtype for dtype in loop)


def _in_wider_dtype(ufunc: np.ufunc, selection: indexing.Selection, values: Result) -> None:
    """NumPy computes each sum in the dtype of the values, and then rounds it into the array."""
    view = selection.view
    if not selection.indices:
        ufuncs.call(ufunc, view, values, out=view)
        return
    indices = [flat(copy_of(index)) for index in selection.indices]
    values = selection.aligned(values)
    if is_array(values):
        values = reshaped(copy_of(values), (indices[0].size, *view.shape[len(indices) :]))

    def step(at: Integer) -> None:
        key = tuple(row(index, at) for index in indices)
        total = ufuncs.call(ufunc, indexing.get_item(view, key), row(values, at) if is_array(values) else values)
        indexing.set_item(view, key, cast(total, view.dtype))

    in_turn(view, indices[0].size, step)


@implements("ufunc.reduceat")
def reduceat(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Result:
    return probing.call(f"{ufuncs.qualified_name(ufunc)}.reduceat", args, kwargs)
