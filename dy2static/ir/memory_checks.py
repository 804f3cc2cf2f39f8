"""Host functions that test how a Program's inputs lie in memory, where a gradient depends on that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError


def require_apart(written: Sequence[Any], others: Sequence[Any]) -> None:
    """`others` holds arrays and lists of arrays."""
    arrays = [*written, *(array for other in others for array in (other if type(other) is list else [other]))]
    if any(np.shares_memory(array, other) for at, array in enumerate(written) for other in arrays[at + 1 :]):
        raise ConversionError(
            "The function that is differentiated writes to an array that shares memory with another of its inputs.",
            "pass the memory as one argument, and take the views of it inside the function.",
        )


def require_contiguous(*arrays: Any) -> None:
    if not all(array.flags.c_contiguous for array in arrays):
        raise ConversionError(
            "The function that is differentiated both reshapes and writes to an array that is not C-contiguous.",
            "index the array itself and not a reshape of it, or `.copy()` a reshape that needs to see no write.",
        )


def overlaps_itself(array: Any) -> bool:
    """Whether two of its elements may lie in one place. It needs only a shape, strides and a dtype."""
    reach = array.dtype.itemsize
    for stride, length in sorted((abs(s), n) for s, n in zip(array.strides, array.shape) if n > 1):
        if stride < reach:
            return all(array.shape)
        reach += stride * (length - 1)
    return False
