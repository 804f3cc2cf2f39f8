"""What a gradient rule is given, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from dy2static.autodiff import kinks
from dy2static.autodiff.activity import Activity
from dy2static.autodiff.tape import ForwardValues
from dy2static.ir import primitives
from dy2static.ir.program import Op, Value
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.types import Shape


@dataclass(frozen=True)
class BackwardStep:
    """One op of the backward pass. A forward value is kept for the gradient only if the rule asks for it.

    `orders` is how many more times the gradient may be differentiated in its turn.
    """

    op: Op
    cotangents: Sequence[Any]
    orders: int
    _active: Activity
    _values: ForwardValues
    _is_steep: Callable[[Value], bool]

    @property
    def cotangent(self) -> Any:
        (only,) = self.cotangents
        return only

    def wants(self, index: int) -> bool:
        """Whether the gradient of this operand is needed."""
        return self.op.operands[index] in self._active

    def operand(self, index: int) -> Any:
        """The operand, with the contents that the op saw."""
        return self._values.seen_by(self.op, self.op.operands[index])

    def result(self, index: int = 0) -> Any:
        """The result, with the contents that the op gave it."""
        return self._values.seen_by(self.op, self.op.results[index])

    def shape(self, index: int) -> Shape:
        """The shape of an operand."""
        return self._values.shape(self.op.operands[index])

    def is_steep(self) -> bool:
        """Whether the result may be zero under a root, and so have an infinite cotangent."""
        return any(map(self._is_steep, self.op.results))

    def is_norm(self) -> bool:
        """For a root, whether what is under it is made of squares."""
        return kinks.is_norm(self.op, self._active)

    def readers(self, index: int = 0) -> list[Op]:
        """The ops that take the whole of a result."""
        whole, readers = [self.op.results[index]], []
        for op in (user for value in whole for user in self._active.region.users[value]):
            if op.primitive in (primitives.transpose, primitives.broadcast, primitives.reshape):
                whole.append(op.result)
            elif op.primitive in (primitives.elementwise, primitives.matmul) and op.result in self._active:
                readers.append(op)
        return readers

    def shares_kink(self) -> bool:
        """Whether another op has its kink in the same place, as `min(x, y)` and `abs(x - y)` have."""
        return len(kinks.rates(self.op, self._active)) > 1

    def curvature(self) -> Any:
        """The derivative of the cotangent by the distance from the kink: None for zero, and NaN where unknown."""
        return kinks.Curvature(self.op, self._active, self._values).of(self.cotangent)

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
