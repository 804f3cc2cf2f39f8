"""NumPy's `astype` between real dtypes."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from dy2static.ir.types import BOOL, FLOAT64, INT64, DType
from dy2static.runtime.native.math.lanes import Lanes, converts_long_integers, where
from dy2static.runtime.native.math.outlined import rarely

_INT32 = np.dtype(np.int32)


def astype(x: Lanes, dtype: DType) -> Lanes:
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return x.differs(0)
    is_wider = dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
    if x.dtype.kind == "f":
        return x.cast("fpext" if is_wider else "fptrunc", dtype) if dtype.kind == "f" else _truncated(x, dtype)
    is_signed = x.dtype.kind == "i"
    if (x.dtype, dtype) == (INT64, FLOAT64) and x.is_vector and not converts_long_integers():
        return _by_halves(x)
    if dtype.kind == "f":
        return x.cast("sitofp" if is_signed else "uitofp", dtype)
    return x.cast(("sext" if is_signed else "zext") if is_wider else "trunc", dtype)


def _by_halves(x: Lanes) -> Lanes:
    """Each half goes in the fraction of a large power of two. Taking those away is exact, so it rounds only once."""
    low, high = (x.like(power, FLOAT64).bits() for power in (2.0**52, 2.0**84 + 2.0**63))
    low, high = (x.bits() & 0xFFFFFFFF) | low, (x.bits() >> 32) ^ high
    return (high.view(FLOAT64) - (2.0**84 + 2.0**63 + 2.0**52)) + low.view(FLOAT64)


def _truncated(x: Lanes, dtype: DType) -> Lanes:
    """Goes the way that C compilers do, so that a float out of range wraps as it does in NumPy."""
    if dtype == np.uint64:
        is_huge = x >= 2.0**63
        wrapped = _truncated(where(is_huge, x - 2.0**63, x), INT64).view(dtype)
        return where(is_huge, wrapped ^ 2**63, wrapped)
    if np.can_cast(dtype, _INT32):
        return astype(_converted(x, _INT32), dtype)
    if not x.is_vector or converts_long_integers():
        return astype(_converted(x, INT64), dtype)
    wide, shifter = astype(x, FLOAT64), x.like(1.5 * 2.0**52, FLOAT64)  # adding it leaves an integer in the low bits
    usual = (wide.intrinsic("trunc") + shifter).view(INT64) - shifter.view(INT64)
    return astype(rarely(~(abs(x) < 2.0**51), usual, lambda: _converted(x, INT64)), dtype)


def _converted(x: Lanes, dtype: DType) -> Lanes:
    """Out of range the result is poison, which `freeze` turns into whatever the CPU gives."""
    whole = x.cast("fptosi", dtype)
    frozen = ir.Instruction(x.builder.block, whole.value.type, "freeze", [whole.value])
    x.builder._insert(frozen)
    return whole.holding(frozen)
