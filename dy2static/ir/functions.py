"""The functions that elementwise ops, reductions and scans apply, known by name."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.types import BOOL, DType

_SPECIAL = "scipy.special"

# Whether the operation on two int64 scalars leaves int64: how Python's unbounded ints are checked.
OVERFLOW_TESTS = {"add_overflows": operator.add, "subtract_overflows": operator.sub, "multiply_overflows": operator.mul}

# What `reduce` and `scan` may fold with. Each is associative and commutative, up to rounding.
FOLDS = frozenset(
    {"add", "multiply", "maximum", "minimum", "fmax", "fmin"}
    | {f"{family}_{function}" for family in ("logical", "bitwise") for function in ("and", "or", "xor")}
)


def name_of(ufunc: np.ufunc) -> str | None:
    """The name of one of NumPy's or `scipy.special`'s ufuncs; None for any other."""
    if getattr(np, ufunc.__name__, None) is ufunc:
        return str(ufunc.__name__)
    if getattr(sys.modules.get(_SPECIAL), ufunc.__name__, None) is ufunc:
        return f"{_SPECIAL}.{ufunc.__name__}"
    return None


@functools.cache
def ufunc_named(name: str) -> np.ufunc:
    module = importlib.import_module(_SPECIAL) if name.startswith(f"{_SPECIAL}.") else np
    ufunc = getattr(module, name.removeprefix(f"{_SPECIAL}."), None)
    if not isinstance(ufunc, np.ufunc):
        raise TypeError(f"{name!r} is not a ufunc")
    return ufunc


@functools.cache
def result_dtype(name: str, dtypes: tuple[DType, ...]) -> DType:
    """The result of a function on operands that need no cast."""
    if name == "where":
        if len(dtypes) != 3 or dtypes[0] != BOOL or dtypes[1] != dtypes[2]:
            raise TypeError(f"where cannot take {dtypes}")
        return dtypes[1]
    if name in OVERFLOW_TESTS:
        return BOOL
    *inputs, output = ufunc_named(name).resolve_dtypes((*dtypes, None))
    if tuple(inputs) != dtypes:
        raise TypeError(f"{name} has no loop for {dtypes}")
    return output


@functools.cache
def evaluator(name: str) -> Callable[..., Any]:
    if name == "where":
        return lambda *operands: np.where(*operands)[()]
    if name in OVERFLOW_TESTS:
        exact = OVERFLOW_TESTS[name]
        return lambda a, b: np.bool_(not -(2**63) <= exact(int(a), int(b)) < 2**63)
    return ufunc_named(name)
