"""The types of the arguments that NumPy's functions take, while staging: any number in them may be a Symbol."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.types import Array, Boolean, Integer, Operand

ArrayLike: TypeAlias = Operand | np.ndarray[Any, Any] | Sequence[Any] | StandIn
ShapeLike: TypeAlias = Integer | Sequence[Integer]
Axes: TypeAlias = ShapeLike | None
DTypeLike: TypeAlias = np.dtype[Any] | type | str | None
Flag: TypeAlias = Boolean | None  # it has to be known while staging
Order: TypeAlias = str | None
Out: TypeAlias = Array | None
