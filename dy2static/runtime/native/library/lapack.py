"""Eigenvalues and singular values by NumPy's own LAPACK loops, so that vectors get the same signs.

They work in double precision, as NumPy does. Data that is not finite, and a failure to converge, are left to NumPy.
"""

from __future__ import annotations

import functools
import importlib
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Int, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.numpy_abi import inner_loop
from dy2static.runtime.native.values import Array, Held

_MOST_ELEMENTS = 1 << 16  # Python adds nothing to more, and handles a lack of memory
_RANKS = range(2, 6)
_SIGNATURES = {
    **dict.fromkeys(["eigh_lo", "eigh_up"], "(m,m)->(m),(m,m)"),
    **dict.fromkeys(["eigvalsh_lo", "eigvalsh_up"], "(m,m)->(m)"),
    "svd": "(m,n)->(p)",
    "svd_f": "(m,n)->(m,m),(p),(n,n)",
    "svd_s": "(m,n)->(m,p),(p),(p,n)",
    "lstsq": "(m,n),(m,nrhs),()->(n,nrhs),(nrhs),(),(p)",
}


class Routine:
    """One of the generalised ufuncs behind `np.linalg`, for arguments of one dtype."""

    def __init__(self, name: str, dtype: DType) -> None:
        ufunc = getattr(importlib.import_module("numpy.linalg._umath_linalg"), name, None)
        require(ufunc and ufunc.signature == _SIGNATURES[name])
        assert isinstance(ufunc, np.ufunc)
        self._ufunc, self._dtypes = ufunc, (dtype,) * ufunc.nin
        require(inner_loop(ufunc, self._dtypes))
        self._axes = [re.findall(r"\w+", each) for each in re.findall(r"\((.*?)\)", _SIGNATURES[name])]
        self.result_axes = self._axes[ufunc.nin :]

    def run(self, call: NativeCall, arrays: Sequence[Array]) -> None:
        """On the inputs and then the outputs. Those that are stacks are contiguous."""
        stacked = len(arrays[0].shape) - 2
        lengths = {name: n for axes, array in zip(self._axes, arrays) for name, n in zip(axes, array.shape[stacked:])}
        steps = [array.strides[stacked - 1] if stacked else 0 for array in arrays]
        steps += [stride for array in arrays for stride in array.strides[stacked:]]
        call.frame.spend(math.prod(arrays[0].shape) * lengths["m"] * 16 + 4096)
        sizes = [math.prod(arrays[0].shape[:stacked]), *lengths.values()]
        arithmetic.call_inner_loop(call.code, self._ufunc, self._dtypes, [array.data for array in arrays], sizes, steps)


def decline_unless_finite(call: NativeCall, array: Array, dtype: DType) -> None:
    """For a contiguous array."""
    code, is_finite = call.code, Variable(call.code, "i1", True)
    for index in code.loop(0, math.prod(array.shape)):
        for part in arithmetic.load(code, dtype, array.data + index * dtype.itemsize):
            difference = code.binary("fsub", part, part)
            is_finite.value &= code.compare("ord", difference, difference)
    call.decline_if(~is_finite.value)


def decline_odd_size(call: NativeCall, shape: Sequence[Int]) -> None:
    size = call.code.product(shape, _MOST_ELEMENTS + 1)
    call.decline_if((size < 1) | (size > _MOST_ELEMENTS))


def finite_copy(call: NativeCall, value: Value, dtype: DType = FLOAT64) -> Array:
    source = array_of(call.frame.values, value)
    decline_odd_size(call, source.shape)
    copy = call.scratch(dtype, source.shape)
    copy_array(call.frame.values, value.dtype, source, copy, dtype)
    decline_unless_finite(call, copy, dtype)
    return copy


def _factor(call: NativeCall, name: str, a: Value) -> Callable[[], list[Held]]:
    given = a.dtype if a.dtype.kind in "fc" else FLOAT64
    precise = np.promote_types(given, FLOAT64)
    routine, stacked = Routine(name, precise), a.tensor.ndim - 2

    def dtype_of(axes: Sequence[str], of_matrices: DType) -> DType:
        return of_matrices if len(axes) == 2 else np.finfo(of_matrices).dtype

    call.require_results(*[(dtype_of(axes, given), stacked + len(axes)) for axes in routine.result_axes])

    def attempt() -> list[Held]:
        matrices = finite_copy(call, a, precise)
        *leading, rows, columns = matrices.shape
        if name.startswith("eig"):
            call.decline_if(call.code.compare("ne", rows, columns))
        lengths = {"m": rows, "n": columns, "p": call.code.minimum(rows, columns)}
        results, outputs = [], []
        for place, axes in enumerate(routine.result_axes):
            shape = [*leading, *map(lengths.__getitem__, axes)]
            decline_odd_size(call, shape)
            results.append(call.new_result(shape, place))
            outputs.append(results[-1] if given == precise else call.scratch(dtype_of(axes, precise), shape))
        routine.run(call, [matrices, *outputs])
        for axes, output, result in zip(routine.result_axes, outputs, results):
            if len(axes) == 1:  # a failure fills it with NaN
                decline_unless_finite(call, output, FLOAT64)
            if output is not result:
                copy_array(call.frame.values, dtype_of(axes, precise), output, result, dtype_of(axes, given))
        return [*results]

    return attempt


def _hermitian(name: str, call: NativeCall) -> Callable[[], list[Held]]:
    half = "lo" if call.option("UPLO", "L", "l", "U", "u") in "Ll" else "up"
    return _factor(call, f"{name}_{half}", call.tensor(call.arguments["a"], "iufc", _RANKS))


def _singular(call: NativeCall) -> Callable[[], list[Held]]:
    call.option("hermitian", False)
    name = "svd_f" if call.option("full_matrices", True, False, 1, 0) else "svd_s"
    name = name if call.option("compute_uv", True, False, 1, 0) else "svd"
    return _factor(call, name, call.tensor(call.arguments["a"], "iufc", _RANKS))


SHORTCUTS: dict[str, Shortcut] = {
    **{f"numpy.linalg.{name}": functools.partial(_hermitian, name) for name in ("eigh", "eigvalsh")},
    "numpy.linalg.svd": _singular,
    "numpy.linalg.svdvals": lambda call: _factor(call, "svd", call.tensor(call.arguments["x"], "iufc", _RANKS)),
}
