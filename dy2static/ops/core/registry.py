"""The table of functions that are composed of primitives, by qualified name."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from dy2static.common.errors import Unsupported as Unsupported

Function = TypeVar("Function", bound=Callable[..., Any])

NATIVE: dict[str, Callable[..., Any]] = {}
# What is staged even when every argument is known, because its result can be large or it calls back.
ALWAYS_STAGED: set[str] = set()
has_numpy = ContextVar("has_numpy", default=True)  # not where a definition is expanded


def implements(names: str, *, module: str = "numpy", always_staged: bool = False) -> Callable[[Function], Function]:
    """Enter a function under each of `names`. Its parameters are named as the original's are."""

    def enter(function: Function) -> Function:
        for name in names.split():
            NATIVE[f"{module}.{name}"] = function
            if always_staged:
                ALWAYS_STAGED.add(f"{module}.{name}")
        return function

    return enter


def prefer_numpy_if(test: object) -> None:
    """Leave the call to NumPy, which is better at it. The gradient, ONNX and XLA get the rest of the composition."""
    if test and has_numpy.get():
        raise Unsupported


def numpy_is_at_least(release: str) -> bool:
    return np.lib.NumpyVersion(np.__version__) >= f"{release}.0"
