"""The type that a Python number takes where paths join, and the checked conversion to it."""

from __future__ import annotations

import numpy as np

from dy2static import ops
from dy2static.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.program import Value
from dy2static.ir.types import INT64, PYTHON_CLASSES, Kind, TensorType
from dy2static.staging.session import current


def joint_type(a: TensorType, b: TensorType) -> TensorType | None:
    """One type for two scalars, or None if a NumPy scalar would have to change its dtype."""
    numpy_dtypes = {scalar.dtype for scalar in (a, b) if scalar.kind is Kind.SCALAR}
    if not numpy_dtypes:
        return TensorType(np.promote_types(a.dtype, b.dtype), kind=Kind.PYTHON)
    weak = [PYTHON_CLASSES[scalar.dtype]() for scalar in (a, b) if scalar.kind is Kind.PYTHON]
    dtype = np.result_type(*numpy_dtypes, *weak)
    return TensorType(dtype) if numpy_dtypes == {dtype} else None


def widen(value: Value, joint: TensorType) -> Value:
    """A Python number in the joint type, after a check that it is still the same number."""
    if value.dtype == joint.dtype:
        return value
    widened = current().builder.emit(primitives.cast, value, dtype=joint.dtype, kind=joint.kind)
    before, after = ops.wrap(value), ops.wrap(widened)
    if value.dtype == INT64:
        if joint.dtype.kind in "iu":
            low, high = int(np.iinfo(joint.dtype).min), min(int(np.iinfo(joint.dtype).max), 2**63 - 1)
        else:
            high = 2 ** (np.finfo(joint.dtype).nmant + 1)
            low = -high
        fits = (before >= low) & (before <= high)
    elif value.dtype.kind in "fc" and np.finfo(joint.dtype).bits < 64:
        fits = np.isfinite(before) == np.isfinite(after)
    else:
        return widened
    ops.require(
        fits,
        ConversionError,
        f"The Python number {{}} does not fit {joint}, the type that the same variable has on another path.",
        before,
        fix="give it the same type on every path, with `int(...)`, `float(...)` or `.astype(...)`.",
    )
    return widened
