"""Fourier transforms by NumPy's own C loops, without the Python around them, which takes longer than a short one."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable

import numpy as np

from dy2static.ir.types import FLOAT64, INT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Int
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.numpy_abi import inner_loop
from dy2static.runtime.native.values import Array, Held

_RANKS = range(1, 5)
_LONGEST = 1 << 16  # elements; Python adds nothing to more, and handles a lack of memory


def _ufunc(name: str, dtype: DType) -> np.ufunc:
    ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name, None)
    require(ufunc and ufunc.signature.count("),()->(") == 1 and inner_loop(ufunc, (dtype, np.finfo(dtype).dtype)))
    assert isinstance(ufunc, np.ufunc)
    return ufunc


def _complex_dtype(call: NativeCall, dtype: DType) -> DType:
    call.require_default("s")
    call.require_default("out")
    call.require_default("norm", "backward")
    return np.promote_types(dtype if dtype.kind in "fc" else FLOAT64, np.complex64)


def _along(call: NativeCall, ufunc: np.ufunc, dtype: DType, source: Array, target: Array, axis: int) -> None:
    """Transform one axis of a contiguous array. An inverse divides by the target's length."""
    code, real, shape = call.code, np.finfo(dtype).dtype, target.shape
    factor = arithmetic.constant(code, 1, real)
    if call.host.record.is_inverse_transform:
        length = arithmetic.cast(code, (code.lift(shape[axis]),), INT64, real)
        factor = arithmetic.apply(code, "divide", (real, real), (factor, length))
    arithmetic.store(code, factor, room := code.reserve("double"))
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    blocks = [array.strides[axis] * array.shape[axis] for array in (source, target)]
    is_last = axis == len(shape) - 1
    between = blocks if is_last else [source.strides[-1], target.strides[-1]]
    call.frame.spend(math.prod(shape) * 16)
    for block in code.loop(0, 1 if is_last else before):
        data = [source.data + block * blocks[0], room, target.data + block * blocks[1]]
        lengths = [before if is_last else after, source.shape[axis], shape[axis]]
        steps = [between[0], 0, between[1], source.strides[axis], target.strides[axis]]
        arithmetic.call_inner_loop(code, ufunc, (dtype, real), data, lengths, steps)


def _decline_odd_sizes(call: NativeCall, shape: tuple[Int, ...]) -> None:
    size = call.code.product(shape, _LONGEST + 1)
    call.decline_if((size < 1) | (size > _LONGEST))


def _complex(name: str, most_axes: int, call: NativeCall) -> Callable[[], Held]:
    values, a = call.frame.values, call.tensor(call.arguments["a"], "iufc", _RANKS)
    dtype, rank = _complex_dtype(call, a.dtype), a.tensor.ndim
    call.require_default("n")
    call.require_results((dtype, rank))
    axes = [call.option("axis", *range(-rank, rank)) % rank] if most_axes == 1 else range(rank)[::-1][:most_axes]
    call.option("axes", (-2, -1) if most_axes == 2 else None)
    require(most_axes != 2 or rank > 1)
    ufunc = _ufunc(name, dtype)

    def attempt() -> Held:
        source = array_of(values, a)
        _decline_odd_sizes(call, source.shape)
        result = call.new_result(source.shape)
        copy_array(values, a.dtype, source, result, dtype)
        for axis in axes:
            _along(call, ufunc, dtype, result, result, axis)
        return result

    return attempt


def _real(call: NativeCall) -> Callable[[], Held]:
    is_inverse = call.host.record.is_inverse_transform
    frame, code, a = call.frame, call.code, call.tensor(call.arguments["a"], "c" if is_inverse else "iuf", _RANKS)
    spectrum, last = _complex_dtype(call, a.dtype), a.tensor.ndim - 1
    dtype, result_dtype = (spectrum, np.finfo(spectrum).dtype)[:: 1 if is_inverse else -1]
    n = None if call.arguments["n"] is None else call.tensor(call.arguments["n"], "i")
    call.option("axis", -1, last)
    call.require_results((result_dtype, last + 1))
    even, odd = (_ufunc("irfft" if is_inverse else f"rfft_n_{parity}", dtype) for parity in ("even", "odd"))

    def attempt() -> Held:
        source = array_of(frame.values, a)
        *leading, given = source.shape
        length = call.scalar(n, INT64).folded if n else (given - 1) * 2 if is_inverse else given
        call.decline_if(length < 1)
        for shape in (source.shape, (*leading, length)):
            _decline_odd_sizes(call, shape)
        work = call.temporary(dtype, source.shape)
        copy_array(frame.values, a.dtype, source, work, dtype)
        result = call.new_result([*leading, length if is_inverse else length // 2 + 1])
        for is_even in code.branches(is_inverse or code.equal(length & 1, 0)):
            _along(call, even if is_even else odd, dtype, work, result, last)
        frame.release(work.owner)
        return result

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    **{
        f"numpy.fft.{name}{suffix}": functools.partial(_complex, name, most_axes)
        for name in ("fft", "ifft")
        for suffix, most_axes in (("", 1), ("2", 2), ("n", _RANKS.stop))
    },
    **dict.fromkeys(["numpy.fft.rfft", "numpy.fft.irfft"], _real),
}
