"""Functions that call a function of the user's, which is staged."""

from __future__ import annotations

from typing import Any

from dy2static.ops import grids
from dy2static.ops.table import implements
from dy2static.ops.tracing import current


@implements("fromfunction", always_staged=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any) -> Any:
    return current().call(function)(*grids.indices(shape, dtype), **kwargs)
