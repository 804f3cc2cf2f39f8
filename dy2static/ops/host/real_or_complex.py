"""Functions, such as `eigvals`, whose results are real or complex according to the data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.trees import leaves, rebuilt
from dy2static.ir.library import FUNCTIONS, LibraryFunction
from dy2static.ir.types import DType
from dy2static.ops.core.hosting import function_named
from dy2static.ops.core.layout import in_unknown_order
from dy2static.ops.core.symbols import Symbol, tensor_of
from dy2static.ops.core.tracing import current

_COMPLEX: dict[DType, DType] = {np.dtype(real): np.dtype(real.upper()) for real in "fd"}
_function_named = functools.cache(function_named)


def widened(example: Any) -> tuple[Any, ...]:
    """Whether the results are real, and then each of them as complex numbers."""
    results = example if isinstance(example, tuple) else (example,)
    as_complex = [x.astype(_COMPLEX[x.dtype]) if getattr(x, "dtype", None) in _COMPLEX else x for x in results]
    return np.asarray(results[0]).dtype.kind != "c", *as_complex


def _call_widened(name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    return widened(_function_named(name)(*args, **kwargs))


# What a Program calls in place of each function, by the name of that host op.
WIDENED: dict[str, Callable[..., Any]] = {
    f"{name} as complex": functools.partial(_call_widened, name)
    for name, record in FUNCTIONS.items()
    if record.real_or_complex_for
}


def may_vary(record: LibraryFunction, operands: list[Symbol], example: Any) -> bool:
    """`example` is what the function gave for made-up data, in which a matrix has real eigenvalues."""
    if not record.real_or_complex_for:
        return False
    dtypes = [tensor_of(result).dtype for result in leaves(example)]
    is_given_complex = any(x.value.dtype.kind == "c" for x in operands)
    if record.is_complex_from_numpy_2_5 and dtypes[0].kind == "c":
        return False
    return is_given_complex == (record.real_or_complex_for == "complex") and all(d.char in "fdFD" for d in dtypes)


def narrowed(example: Any, is_real: Any, *results: Any) -> Any:
    """What the function itself returns, given what its widened variant does."""
    parts = [either(is_real, result, lambda x: in_unknown_order(x.real.copy())) for result in results]
    return rebuilt(example, parts) if isinstance(example, tuple) else parts[0]


def either(is_real: Any, x: Any, real_part: Callable[[Any], Any]) -> Any:
    return current().real_or_complex(is_real, lambda: real_part(x), lambda: x)
