"""The table of functions that are composed of primitives, by qualified name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from dy2static.common.errors import Unsupported as Unsupported
from dy2static.ops.core.symbols import Result

Function = TypeVar("Function", bound=Callable[..., Any])

NATIVE: dict[str, Callable[..., Any]] = {}
# What is staged even when every argument is known, because its result can be large or it calls back.
ALWAYS_STAGED: set[str] = set()
IGNORED: dict[str, list[str]] = {}  # keywords that change nothing for an ndarray, by function
has_numpy = ContextVar("has_numpy", default=True)  # not where a definition is expanded
signature_of = functools.cache(inspect.signature)


def implements(
    names: str, *, module: str = "numpy", always_staged: bool = False, ignores: str = ""
) -> Callable[[Function], Function]:
    """Enter a function under each of `names`. Its parameters are the original's, less the keywords it `ignores`."""

    def enter(function: Function) -> Function:
        for name in names.split():
            NATIVE[f"{module}.{name}"], IGNORED[f"{module}.{name}"] = function, ignores.split()
            if always_staged:
                ALWAYS_STAGED.add(f"{module}.{name}")
        return function

    return enter


def compose(composition: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Result:
    """Call a composition. Arguments that do not fit its parameters are left to NumPy, which takes or rejects them."""
    try:
        signature_of(composition).bind(*args, **kwargs)
    except TypeError:
        raise Unsupported from None
    return composition(*args, **kwargs)


def prefer_numpy_if(test: object) -> None:
    """Leave the call to NumPy, which is better at it. The gradient, ONNX and XLA get the rest of the composition."""
    if test and has_numpy.get():
        raise Unsupported


def numpy_is_at_least(release: str) -> bool:
    return np.lib.NumpyVersion(np.__version__) >= f"{release}.0"
