"""What a primitive says of itself, and the words for saying it.

A decorator turns a type rule into the primitive of the same name. No field has a default.

    @pure(lambda length: np.arange(length), requires=lambda need, length: need.is_shape([length]))
    def iota(length: Value) -> Type:
        return array_type(INT64, extents([length]))
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from dy2static.ir.program import Op, Primitive, Role, Value
from dy2static.ir.types import INT64, DType, Extent, TensorType, shapes_may_agree

T = TypeVar("T")
Rule: TypeAlias = Callable[..., Any]


class Layout(enum.Enum):
    """How a view of a C-contiguous array lies in memory."""

    CONTIGUOUS = "it is C-contiguous too"
    ORDERED = "it may have gaps, but no stride is longer than one before it"
    ANY = "nothing is promised"


@dataclass(frozen=True, eq=False, repr=False)
class View(Primitive):
    """`source_index(index, *integers, **attrs)` says which element of the array is the view's element at `index`.

    It may use `+` and `*`, with an entry of `index` on the left, and must be linear. It is None if the view is more
    than such a map, and each target must then know it. With `repeats_elements`, two indices may lead to one element.
    """

    source_index: Rule | None
    layout: Callable[[Op], Layout]
    repeats_elements: bool


class Conditions(Protocol):
    """The first argument of `requires`. It emits ops: a test gives a bool, and a demand raises at run time."""

    def length(self, array_or_list: Value, axis: int) -> Value: ...
    def shape(self, array: Value) -> list[Value]: ...
    def compute(self, function: str, *operands: Value | int) -> Value: ...
    def product(self, lengths: Sequence[Value]) -> Value: ...

    # Tests
    def equal(self, a: Value, b: Value | int) -> Value: ...
    def at_most(self, a: Value | int, b: Value | int) -> Value: ...
    def either(self, a: Value, b: Value) -> Value: ...

    # Demands
    def holds(self, fault: str, *tests: Value) -> None: ...
    def is_shape(self, lengths: Sequence[Value]) -> None: ...
    def is_index(self, index: Value, length: Value) -> None: ...
    def equal_lengths(self, left: Sequence[Value], right: Sequence[Value]) -> None: ...
    def same_shape(self, values: Sequence[Value]) -> None: ...
    def checked_indices(self, array: Value, indices: Sequence[Value]) -> list[Value]: ...
    def each_item(self, items: Value, demand: Callable[[Value], None]) -> None: ...


def of_role(role: Role, evaluate: Rule, *, requires: Rule | None) -> Callable[[Rule], Primitive]:
    return lambda infer: Primitive(infer.__name__.rstrip("_"), role, infer, evaluate, requires)


pure = functools.partial(of_role, Role.PURE)
checking = functools.partial(of_role, Role.CHECK)
writing = functools.partial(of_role, Role.WRITE)


def view(evaluate: Rule, *, requires: Rule | None, **indexing: Any) -> Callable[[Rule], View]:
    """`indexing` holds the fields of `View`."""
    return lambda infer: View(infer.__name__.rstrip("_"), Role.VIEW, infer, evaluate, requires, **indexing)


def bare(name: str, role: Role) -> Primitive:
    """A primitive whose ops state their own result types, and which whatever runs it must know."""

    def evaluate(*data: Any, **attrs: Any) -> Any:
        raise NotImplementedError(f"`{name}` has no meaning in NumPy")

    return Primitive(name, role, None, evaluate, None)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise TypeError(complaint)


def as_array(value: Value) -> TensorType:
    require(value.tensor.is_array, f"expected an array, not {value.type}")
    return value.tensor


def require_scalars(values: Sequence[Value], dtype: DType) -> None:
    for value in values:
        require(not value.tensor.is_array and value.dtype == dtype, f"expected a scalar {dtype}, not {value.type}")


def extents(lengths: Sequence[Value]) -> tuple[Extent, ...]:
    require_scalars(lengths, INT64)
    return tuple(length.extent for length in lengths)


def common_shape(values: Sequence[Value]) -> tuple[Extent, ...]:
    """The one shape of the arrays among `values`; scalars go with any shape."""
    shapes = [value.tensor.shape for value in values if value.tensor.is_array]
    require(all(shape and shapes_may_agree(shape, shapes[0]) for shape in shapes), f"shapes differ: {shapes}")
    return tuple(next((e for e in axis if isinstance(e, int)), axis[0]) for axis in zip(*shapes))


def c_ordered(data: Any) -> Any:
    return np.ascontiguousarray(data) if np.ndim(data) else data


def replaced(entries: Sequence[T], axis: int, entry: T) -> tuple[T, ...]:
    require(0 <= axis < len(entries), "no such axis")
    return (*entries[:axis], entry, *entries[axis + 1 :])
