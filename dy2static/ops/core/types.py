"""The types of numbers and arrays while staging. What is known stays Python's or NumPy's own, and is no Symbol."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from dy2static.ops.core.symbols import Result, Symbol

# Only a Symbol's IR type tells an array from a scalar, or an int from a float. These say which is meant.
Array: TypeAlias = Symbol  # staged code holds no real ndarray
Integer: TypeAlias = int | Symbol
Real: TypeAlias = float | Symbol
Boolean: TypeAlias = bool | np.bool_ | Symbol
Number: TypeAlias = complex | np.number[Any] | np.bool_ | Symbol
Operand: TypeAlias = Number | Array
Shape: TypeAlias = tuple[Integer, ...]


class _Dispatched(Protocol):
    def __getattr__(self, name: str) -> _Dispatched: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Result: ...


# NumPy, for calls on Symbols. It hands them back to this package, whereas its stubs say that they give ndarrays.
xp = cast(_Dispatched, np)
