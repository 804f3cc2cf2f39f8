"""Calls from a Program back into Python, and how values cross between the two."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError, Unsupported
from dy2static.common.trees import CONTAINERS, map_leaves
from dy2static.ir.library import LibraryFunction, record_of
from dy2static.ir.types import Kind, ListType, ObjectType, TensorType, Type, accepts, type_of

BUILD = "build"  # the call that makes the Python object which a staged value stands for
RAISE, RAISE_FLOAT_ERROR = "raise", "raise FloatingPointError"
SETERR = "numpy.seterr"
TEXT_HASH, TEXT_HASH_MODULUS = "text.hash", 0x5B_D1E9_9523_C4F1  # with mixed bits, and room for one more byte


def text_hash(text: str) -> int:
    return int.from_bytes(str.encode(text, errors="surrogatepass")) % TEXT_HASH_MODULUS


@dataclass(frozen=True, slots=True)
class Operand:
    """Stands for an op's operand within a host call's arguments."""

    index: int


@dataclass(frozen=True, eq=False)
class HostCall:
    """`function(*args, **kwargs)`, where the arguments are constants, `Operand`s, and containers of them.

    It may raise, so it always stays. Unless it has `effects`, it gives equal results for equal operands. It
    changes only the operands in `writes`, and keeps references to its operands only if it `retains` them.
    The function gives one result bare and several as a sequence; with none stated, its result is ignored.
    """

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    effects: bool = False
    writes: tuple[int, ...] = ()
    retains: bool = False
    raises: type[Exception] | None = None  # what a handler can catch of it, beyond what its record says
    stores: str | None = None  # the variable outside the function that it assigns
    writes_all: bool = False  # whether the first of `writes` stands for every input, and all that any call retains

    @property
    def record(self) -> LibraryFunction:
        return record_of(self.name)

    def bind(self, function: Callable[..., Any], operands: Sequence[Any] | None = None) -> inspect.BoundArguments:
        """The arguments by the parameters of `function`, with its defaults, and any `operands` in their places."""
        args, kwargs = (self.args, self.kwargs) if operands is None else fill((self.args, dict(self.kwargs)), operands)
        try:
            bound = inspect.signature(function).bind(*args, **kwargs)
        except (TypeError, ValueError):  # not every function written in C has a signature
            raise Unsupported from None
        bound.apply_defaults()
        return bound

    def invoke(self, operands: Sequence[Any], result_types: Sequence[Type]) -> tuple[Any, ...]:
        """Call with operands as Python should see them. Array results are new, C-ordered and of the stated type."""
        returned = self.function(*fill(self.args, operands), **fill(dict(self.kwargs), operands))
        results = () if not result_types else (returned,) if len(result_types) == 1 else returned
        if not isinstance(results, (tuple, list)) or len(results) != len(result_types):
            raise self._broken(f"{len(result_types)} results", type(returned).__name__)
        return tuple(self._admit(result, stated) for result, stated in zip(results, result_types))

    def _admit(self, result: Any, stated: Type) -> Any:
        if isinstance(stated, ObjectType):
            return result
        if isinstance(stated, ListType):
            return [self._admit(entry, stated.item) for entry in result]
        actual = type_of(result)
        if not accepts(stated, actual):
            raise self._broken(str(stated), type(result).__name__ if isinstance(actual, ObjectType) else str(actual))
        if stated.is_array:
            return result.copy()  # the function may have kept it, or returned its argument
        try:
            return stated.dtype.type(result)
        except OverflowError:
            raise self._broken("an int that fits int64", str(result)) from None

    def _broken(self, expected: str, actual: str) -> ConversionError:
        return ConversionError(
            f"`{self.name}` returned {actual} where the compiled code expects {expected}.",
            "make the result's type independent of the data, or state it correctly with `host_op`.",
        )

    def __repr__(self) -> str:
        return self.name


def fill(template: Any, operands: Sequence[Any]) -> Any:
    """A copy of a tree, with each `Operand` replaced."""
    return map_leaves(lambda leaf: operands[leaf.index] if type(leaf) is Operand else leaf, template, CONTAINERS)


def read_only(array: Any) -> Any:
    if type(array) is np.ndarray and array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def to_python(data: Any, type: Type) -> Any:
    """A value as user code should see it, given one whose numbers are all NumPy scalars."""
    if isinstance(type, ListType):
        return [to_python(entry, type.item) for entry in data]
    return data.item() if isinstance(type, TensorType) and type.kind is Kind.PYTHON else data


def fits(data: Any, stated: Type, lengths: dict[Any, int]) -> bool:
    """Whether `data` may be passed for an input. `lengths` collects the run-time dimensions seen so far."""
    if not isinstance(stated, TensorType):
        return True
    actual = type_of(data)
    if not isinstance(actual, TensorType) or actual.kind is not stated.kind or not accepts(stated, actual):
        return False
    if type(data) is int:
        return -(2**63) <= data < 2**63
    return all(lengths.setdefault(extent, length) == length for extent, length in zip(stated.shape, np.shape(data)))
