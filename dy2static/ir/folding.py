"""Math functions whose last bits depend on what computes them, and those that staging has computed on constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import functions

_C_LIBRARY_NAMES = """exp exp2 expm1 log log2 log10 log1p power cbrt hypot sin cos tan sinh cosh tanh arcsin arccos
    arctan arctan2 arcsinh arccosh arctanh"""
IN_C_LIBRARY = frozenset(_C_LIBRARY_NAMES.split())
APPROXIMATE = IN_C_LIBRARY | {"float_power", "logaddexp", "logaddexp2"}
APPROXIMATE |= {f"scipy.special.{name}" for name in ("erf", "erfc", "ndtr", "expit")}
_NAMES = {prefix + name: name for name in APPROXIMATE for prefix in ("", "numpy.")}
_NAMES |= {f"math.{name}": name for name in ("log", "log2", "log10")}  # as in `np.log(x) / math.log(2)`

# By a function's name and a dtype: its result for each tuple of arguments.
Folded: TypeAlias = dict[tuple[str, np.dtype[Any]], dict[tuple[Any, ...], Any]]


def note_folded(folded: Folded, function: str, arguments: Sequence[Any]) -> None:
    """Record a call on constants, such as `np.log(2)`, so that `np.log(x)` can give the same where `x` is 2."""
    name = _NAMES.get(function)
    are_real = all(isinstance(each, (int, float, np.integer, np.floating)) for each in arguments)
    if name is None or not are_real or len(arguments) != functions.ufunc_named(name).nin:
        return
    if all(0 < abs(int(each)) < 2**63 if isinstance(each, int) else each != 0 for each in arguments):
        with np.errstate(all="ignore"):
            result = functions.ufunc_named(name)(*arguments)
            numbers = tuple(map(result.dtype.type, arguments))
        if result.dtype.char in "fd" and np.isfinite(result):
            folded.setdefault((name, result.dtype), {})[numbers] = result
