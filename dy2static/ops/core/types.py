"""The types of numbers and arrays while staging. What is known stays Python's or NumPy's own, and is no Symbol."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.symbols import Result, Symbol

# Only a Symbol's IR type tells an array from a scalar, or an int from a float. These say which is meant.
Array: TypeAlias = Symbol  # staged code holds no real ndarray
Integer: TypeAlias = int | Symbol
Real: TypeAlias = float | Symbol
Boolean: TypeAlias = bool | np.bool_ | Symbol
Number: TypeAlias = complex | np.number[Any] | np.bool_ | Symbol
Operand: TypeAlias = Number | Array
Shape: TypeAlias = tuple[Integer, ...]

# The arguments of NumPy's functions. Any number in them may be a Symbol.
ArrayLike: TypeAlias = Operand | np.ndarray[Any, Any] | Sequence[Any] | StandIn
ShapeLike: TypeAlias = Integer | Sequence[Integer]
Axes: TypeAlias = ShapeLike | None
DTypeLike: TypeAlias = np.dtype[Any] | type | str | None
Flag: TypeAlias = Boolean | None  # it has to be known while staging
Order: TypeAlias = str | None
Out: TypeAlias = Array | None


class _Dispatched(Protocol):
    def __getattr__(self, name: str) -> _Dispatched: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Result: ...


# NumPy, for calls on Symbols. It hands them back to this package, whereas its stubs say that they give ndarrays.
xp = cast(_Dispatched, np)
