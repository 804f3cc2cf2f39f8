"""The `**` operator of NumPy's arrays and scalars, which is not quite `np.power`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir.types import BOOL
from dy2static.ops.core import ufuncs
from dy2static.ops.core.arrays import as_operand
from dy2static.ops.core.emission import require
from dy2static.ops.core.integers import select
from dy2static.ops.core.symbols import Result, Symbol, class_of, is_array, known_if_possible, tensor_of
from dy2static.ops.core.types import Operand, Out


def power(a: Any, b: Any, out: Out) -> Result:
    a, b = as_operand(a), as_operand(b)
    dtype = tensor_of(a).dtype
    if is_array(a) and dtype == BOOL and type(b) is Symbol and class_of(b) is int:
        b = known_if_possible(b, "as the exponent of an array of bools")
        reason = "An array of bools squared is int8, and to any other power int64, so the result has no fixed dtype."
        require(type(b) is int or b != 2, ConversionError, reason, fix="pass the exponent as a Python int.")
    if is_array(a) and type(b) in (int, float):
        if (type(b) is int and b == 2) or (dtype.kind in "fc" and b in (0.5, -1)):
            return ufuncs.call({2: np.square, 0.5: np.sqrt, -1: np.reciprocal}[b], a, out=out)
    elif not (is_array(a) or is_array(b)) and dtype.kind == tensor_of(b).dtype.kind == "f":
        a = _with_positive_root(a, b)
    return ufuncs.call(np.power, a, b, out=out)


def _with_positive_root(a: Operand, b: Operand) -> Result:
    """Scalars go to C's `pow`, which unlike a square root drops the sign of zero and of minus infinity."""
    is_root = b == 0.5
    if type(is_root) is not Symbol and not is_root:
        return a
    return select(is_root & ((a == 0) | (a == -np.inf)), abs(a), a)
