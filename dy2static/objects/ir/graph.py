"""A function as a flow graph: blocks of ops on variables, each of which can hold any Python object.

def last(items):            block 0:
    return items[-1]            _1 = get_item(items, -1)
                                return(_1)
"""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dy2static.common.errors import Position
from dy2static.objects.ir.types import Type


@dataclass(eq=False)
class Variable:
    """One with a name is the user's, and keeps its object alive as Python's would. Others let go at their last use."""

    name: str = ""


@dataclass(frozen=True, eq=False)
class Constant:
    value: object


Operand: TypeAlias = Variable | Constant


@dataclass(frozen=True, eq=False)
class Primitive:
    """What an op does. One with no `evaluate` is the interpreter's own business."""

    name: str
    evaluate: Callable[..., Any] | None
    result: Type | None  # where it includes `Type.ANY`, the profile narrows it
    numeric: tuple[int, ...]  # the operands that it takes faster as machine numbers, and whose identity it ignores
    can_fail: bool


@dataclass(eq=False)
class Op:
    primitive: Primitive
    operands: tuple[Operand, ...]
    result: Variable | None
    position: Position | None

    @property
    def reads(self) -> list[Variable]:
        return [operand for operand in self.operands if isinstance(operand, Variable)]


@dataclass(eq=False)
class Block:
    """Its last op leaves it: for its one target, for the first or second by a test, or for the caller."""

    ops: list[Op] = field(default_factory=list)
    targets: list[Block] = field(default_factory=list)
    handler: Block | None = None  # where an exception goes
    heat: int = 0  # the loops around it, or less than none for code that is unlikely to run
    kept: frozenset[Variable] = (
        frozenset()
    )  # the nameless ones that are the user's: a comprehension's, or a generator's

    @property
    def successors(self) -> list[Block]:
        return [*self.targets, self.handler] if self.handler else self.targets


@dataclass(eq=False)
class Graph:
    """`callee` holds the function object, for its closure. `builtins` are the names that it takes for Python's own."""

    name: str
    callee: Variable
    parameters: list[Variable]
    locals: list[Variable]  # in the order in which Python lets go of them
    blocks: list[Block]
    builtins: dict[str, object]
    globals: dict[str, object]
    all_builtins: dict[str, object]

    def has_its_builtins(self) -> bool:
        return all(
            name not in self.globals and self.all_builtins.get(name) is value for name, value in self.builtins.items()
        )

    def loop_heads(self) -> list[Block]:
        order = {block: number for number, block in enumerate(self.blocks)}
        return list(dict.fromkeys(to for block in self.blocks for to in block.successors if order[to] <= order[block]))

    def ops(self) -> Iterator[Op]:
        return itertools.chain.from_iterable(block.ops for block in self.blocks)

    def variables(self) -> list[Variable]:
        used = (each for op in self.ops() for each in (*op.reads, op.result) if each)
        return list(dict.fromkeys([self.callee, *self.parameters, *self.locals, *used]))

    def __str__(self) -> str:
        names = {variable: variable.name or f"_{number}" for number, variable in enumerate(self.variables())}
        numbers = {block: number for number, block in enumerate(self.blocks)}

        def name(operand: Operand) -> str:
            return names[operand] if isinstance(operand, Variable) else _describe(operand.value)

        lines = [f"function {self.name}({', '.join(map(name, self.parameters))}):"]
        for block in self.blocks:
            handler = f" (on an exception: block {numbers[block.handler]})" if block.handler else ""
            targets = " or ".join(f"block {numbers[target]}" for target in block.targets)
            lines.append(f"  block {numbers[block]}{handler}:")
            for op in block.ops:
                result = f"{name(op.result)} = " if op.result else ""
                lines.append(f"    {result}{op.primitive.name}({', '.join(map(name, op.operands))})")
            lines[-1] += f" to {targets}" * bool(targets)
        return "\n".join(lines)


def _describe(constant: object) -> str:
    if isinstance(constant, dict):
        return f"<names of {constant.get('__name__')}>"
    return getattr(constant, "__name__", None) or getattr(constant, "co_name", None) or reprlib.repr(constant)


def reachable(entry: Block, stop: Block | None = None) -> list[Block]:
    """The blocks before `stop`, in reverse postorder, in which only a loop jumps backward."""
    order, seen, pending = [], {entry, stop}, [(entry, reversed(entry.successors))]
    while pending:
        _, successors = pending[-1]
        if following := next((each for each in successors if each not in seen), None):
            seen.add(following)
            pending.append((following, reversed(following.successors)))
        else:
            order.append(pending.pop()[0])
    return order[::-1]
