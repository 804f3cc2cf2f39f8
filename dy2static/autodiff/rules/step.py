"""What a gradient rule is given, and what it gives."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

from dy2static.common.errors import ConversionError
from dy2static.ir.naming import op_name
from dy2static.ir.program import Op
from dy2static.ir.types import ListType, TensorType
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.types import Shape


class BackwardStep(abc.ABC):
    """One op of the backward pass. A forward value is kept for the gradient only if the rule asks for it.

    `orders` is how many more times the gradient may be differentiated in its turn.
    """

    def __init__(self, op: Op, cotangents: Sequence[Any], orders: int = 0) -> None:
        self.op, self.cotangents, self.orders = op, cotangents, orders

    @property
    def cotangent(self) -> Any:
        (only,) = self.cotangents
        return only

    @abc.abstractmethod
    def wants(self, index: int) -> bool:
        """Whether the gradient of this operand is needed."""

    @abc.abstractmethod
    def operand(self, index: int) -> Any:
        """The operand, with the contents that the op saw."""

    @abc.abstractmethod
    def result(self, index: int = 0) -> Any:
        """The result, with the contents that the op gave it."""

    @abc.abstractmethod
    def shape(self, index: int) -> Shape:
        """The shape of an operand."""

    def is_steep(self) -> bool:
        """Whether the result may be zero under a root, and so have an infinite cotangent."""
        return False

    def is_norm(self) -> bool:
        """For a root, whether what is under it is made of squares."""
        return False

    def readers(self, index: int = 0) -> list[Op]:
        """The ops that take the whole of a result, as far as they are known."""
        return []

    def shares_kink(self) -> bool:
        """Whether another op has its kink in the same place, as `min(x, y)` and `abs(x - y)` have."""
        return False

    def curvature(self) -> Any:
        """The derivative of the cotangent by the distance from the kink: None for zero, and NaN where unknown."""
        return None

    def operands(self, start: int) -> list[Any]:
        return [self.operand(index) for index in range(start, len(self.op.operands))]

    def wanted(self) -> list[int]:
        return [index for index in range(len(self.op.operands)) if self.wants(index)]


class Tile(NamedTuple):
    """A block of neighbouring elements that is known while compiling: (start, stop) on each axis that it cuts."""

    ranges: dict[int, tuple[int, int]]
    gradient: Any


@dataclass(frozen=True, eq=False)
class Sparse:
    """A gradient that touches only a part of its operand: `add_to` adds it to an array, or to a list's items."""

    add_to: Callable[[Symbol], None]
    tile: Tile | None = None


Gradients: TypeAlias = "Iterator[tuple[int, Any]]"
Rule: TypeAlias = "Callable[[BackwardStep], Gradients]"

# By primitive, ufunc or host function. A rule yields (the index of an operand, its gradient), and is run only if
# some operand is wanted.
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return enter


class NoRule(ConversionError):
    """An op has none for any arguments."""


def refuse(op: Op, why: str = "", name: str = "") -> NoReturn:
    # With a loop unrolled, a list may be an array, or an option known.
    is_final = not why and not any(isinstance(value.type, ListType) for value in (*op.operands, *op.results))
    name, why = name or op_name(op), why or "has no gradient rule"
    raise (NoRule if is_final else ConversionError)(
        f"`{name}` {why}, and the result that is differentiated depends on it.",
        "compute this with ops that have gradients, give it a `custom_vjp`, or pass its input through `stop_gradient`.",
        op.position,
    )


def is_complex(op: Op) -> bool:
    return any(isinstance(v.type, TensorType) and v.dtype.kind == "c" for v in (*op.operands, *op.results))


def require_real(op: Op) -> None:
    if is_complex(op):
        refuse(op, "has no gradient rule for complex numbers")
