"""The table of functions that are composed of primitives, by qualified name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dy2static.common.errors import Unsupported as Unsupported

Function = TypeVar("Function", bound=Callable[..., Any])

NATIVE: dict[str, Callable[..., Any]] = {}
# What is staged even when every argument is known, because its result can be large or it calls back.
ALWAYS_STAGED: set[str] = set()


def implements(names: str, *, module: str = "numpy", always_staged: bool = False) -> Callable[[Function], Function]:
    """Enter a function under each of `names`. Its parameters are named as the original's are."""

    def enter(function: Function) -> Function:
        for name in names.split():
            NATIVE[f"{module}.{name}"] = function
            if always_staged:
                ALWAYS_STAGED.add(f"{module}.{name}")
        return function

    return enter


def numpy_is_at_least(release: str) -> bool:
    return np.lib.NumpyVersion(np.__version__) >= f"{release}.0"
