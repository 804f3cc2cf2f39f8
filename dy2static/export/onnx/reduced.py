"""The reductions that ONNX Runtime's own kernels get right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dy2static.export.onnx.graph import Wire


def over(op_type: str, x: Wire, axes: Sequence[int] | None = None) -> Wire:
    """Axes that are named but left out crash ONNX Runtime 1.23 on an empty array."""
    return x.then(op_type, *([] if axes is None else [list(axes)]), keepdims=0)


def any_of(mask: Wire, axes: Sequence[int] | None = None) -> Wire:
    """A sum, unlike a maximum, is defined for no elements."""
    return over("ReduceSum", mask.to(np.float32), axes) > 0
