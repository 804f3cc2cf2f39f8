"""The types of a Program's values."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = "np.dtype[Any]"

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX128: DType = np.dtype(np.complex128)
PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
PYTHON_CLASSES: dict[DType, type] = {dtype: cls for cls, dtype in PYTHON_DTYPES.items()}
DTYPES = frozenset(np.dtype(code) for code in "?bhilqBHILQefdFD")


class Dim:
    """A dimension known only at run time.

    It is a token, not a computation: axes that hold the same `Dim` have the same length, and axes that hold
    different ones may or may not. The length itself is read from the array, so passes need not track it.
    """

    __slots__ = ("name",)

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name or "?"


Extent: TypeAlias = "int | Dim"


class Kind(enum.Enum):
    """What a tensor is to Python. Numbers and scalars are immutable and have rank 0; an array is memory."""

    PYTHON = "python"
    SCALAR = "scalar"
    ARRAY = "array"


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: tuple[Extent, ...] = ()
    kind: Kind = Kind.SCALAR

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_array(self) -> bool:
        return self.kind is Kind.ARRAY

    def with_dtype(self, dtype: DType) -> TensorType:
        return replace(self, dtype=dtype)

    def with_new_dims(self) -> TensorType:
        """The same type, less what it says about run-time dimensions being equal to others."""
        return replace(self, shape=tuple(Dim() if isinstance(extent, Dim) else extent for extent in self.shape))

    def __str__(self) -> str:
        if self.kind is Kind.PYTHON:
            return PYTHON_CLASSES[self.dtype].__name__
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]" if self.is_array else str(self.dtype)


@dataclass(frozen=True, slots=True)
class ObjectType:
    """An opaque Python object, such as a random generator or a string. Only host ops look inside."""

    def __str__(self) -> str:
        return "object"


@dataclass(frozen=True, slots=True)
class ListType:
    """A growable list. Its items' run-time dimensions may differ from item to item."""

    item: TensorType | ObjectType

    def __str__(self) -> str:
        return f"list[{self.item}]"


Type: TypeAlias = "TensorType | ListType | ObjectType"

OBJECT = ObjectType()
PYTHON_BOOL = TensorType(BOOL, kind=Kind.PYTHON)
PYTHON_INT = TensorType(INT64, kind=Kind.PYTHON)


def element_of(stated: Type) -> TensorType | ObjectType:
    """That of a list's items. Any other type is its own."""
    return stated.item if isinstance(stated, ListType) else stated


def array_type(dtype: DType, shape: tuple[Extent, ...]) -> TensorType:
    return TensorType(dtype, shape, Kind.ARRAY)


def computed_type(dtype: DType, shape: tuple[Extent, ...]) -> TensorType:
    """The type of a NumPy result, which is a scalar when it has no axes."""
    return TensorType(dtype, shape, Kind.ARRAY if shape else Kind.SCALAR)


def type_of(data: object) -> TensorType | ObjectType:
    """The exact type of a run-time value."""
    if type(data) in PYTHON_DTYPES:
        return TensorType(PYTHON_DTYPES[type(data)], kind=Kind.PYTHON)
    if type(data) is np.ndarray and data.dtype in DTYPES:
        return array_type(data.dtype, data.shape)
    if isinstance(data, np.generic) and data.dtype in DTYPES:
        return TensorType(data.dtype)
    return OBJECT


def shapes_may_agree(left: tuple[Extent, ...], right: tuple[Extent, ...]) -> bool:
    return len(left) == len(right) and all(
        isinstance(a, Dim) or isinstance(b, Dim) or a == b for a, b in zip(left, right)
    )


def accepts(slot: Type, given: Type) -> bool:
    """Whether a value of type `given` can flow into a block parameter, result or list item of type `slot`.

    Numbers and scalars of one dtype stand for each other: their kind matters only when Python gets to see them.
    """
    if isinstance(slot, TensorType) and isinstance(given, TensorType):
        return (slot.dtype, slot.is_array, slot.ndim) == (given.dtype, given.is_array, given.ndim) and all(
            isinstance(a, Dim) or a == b for a, b in zip(slot.shape, given.shape)
        )
    if isinstance(slot, ListType) and isinstance(given, ListType):
        return accepts(slot.item, given.item) and accepts(given.item, slot.item)
    return slot == given
