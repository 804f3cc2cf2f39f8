"""InputSpec: the shape and dtype of an argument, without its data."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir.types import DTYPES, Dim, DType, Extent, TensorType, computed_type


@dataclass(frozen=True, init=False)
class InputSpec:
    """Describes an array argument.

    A dimension is an int, `None` or `-1` for any length, or a name such as `"batch"` for any length that is
    the same wherever the name appears.
    """

    shape: tuple[int | str | None, ...]
    dtype: DType
    name: str | None
    stop_gradient: bool

    def __init__(
        self,
        shape: Iterable[int | str | None],
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, (list, tuple)):
            raise TypeError(f"the shape of an InputSpec is a list or tuple, not {shape!r}")
        if np.dtype(dtype) not in DTYPES:
            raise ValueError(f"the dtype of an InputSpec is a bool, integer, float or complex type, not {dtype!r}")
        if name is not None and not isinstance(name, str):
            raise TypeError(f"the name of an InputSpec is a string, not {name!r}")
        vars(self).update(
            shape=tuple(map(_dimension, shape)), dtype=np.dtype(dtype), name=name, stop_gradient=bool(stop_gradient)
        )

    @classmethod
    def from_numpy(cls, ndarray: Any, name: str | None = None) -> InputSpec:
        if not isinstance(ndarray, (np.ndarray, np.generic)):
            raise TypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
        return cls(ndarray.shape, ndarray.dtype, name)

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> InputSpec:
        """The spec of anything that has a `shape` and a `dtype`."""
        if not (hasattr(tensor, "shape") and hasattr(tensor, "dtype")):
            raise TypeError(f"from_tensor takes something with a shape and a dtype, not {type(tensor).__name__}")
        return cls(tuple(tensor.shape), tensor.dtype, name, getattr(tensor, "stop_gradient", False))

    def __repr__(self) -> str:
        settings = f"name={self.name!r}, stop_gradient={self.stop_gradient}"
        return f"InputSpec(shape={self.shape}, dtype='{self.dtype}', {settings})"


def _dimension(given: object) -> int | str | None:
    if given is None or (isinstance(given, str) and given):
        return given
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise TypeError(f"a dimension is an int, None or a name, not {given!r}")
    if int(given) < -1:
        raise ValueError(f"a dimension is -1 or more, not {given}")
    return None if given == -1 else int(given)


def renamed(spec: InputSpec, name: str) -> InputSpec:
    copied = copy.copy(spec)
    vars(copied)["name"] = name
    return copied


def spec_type(spec: InputSpec, named_dims: dict[str, Dim]) -> TensorType:
    """The type that a spec describes. `named_dims` holds, and gains, the dimension that each name stands for."""

    def extent(dimension: int | str | None) -> Extent:
        if isinstance(dimension, str):
            return named_dims.setdefault(dimension, Dim(dimension))
        return Dim() if dimension is None else dimension

    return computed_type(spec.dtype, tuple(map(extent, spec.shape)))


def type_spec(tensor: TensorType, name: str | None = None) -> InputSpec:
    return InputSpec([e.name if isinstance(e, Dim) else e for e in tensor.shape], tensor.dtype, name)
