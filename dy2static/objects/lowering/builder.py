"""Appends ops and blocks to a flow graph, with its branches and loops as Python's own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from dy2static.common.errors import Position
from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Constant, Op, Operand, Primitive, Variable
from dy2static.objects.ir.types import UNBOUND


def as_operand(value: object) -> Operand:
    return value if isinstance(value, (Variable, Constant)) else Constant(value)


class Builder:
    def __init__(self) -> None:
        self.entry = self.block = Block()
        self.position: Position | None = None
        self.handler: Block | None = None
        self.heat, self.kept = 0, frozenset[Variable]()

    def emit(self, primitive: Primitive, *operands: object) -> Variable:
        """An operand that is no variable is a constant."""
        result = Variable()
        op = Op(primitive, tuple(map(as_operand, operands)), result if primitive.result else None, self.position)
        self.block.ops.append(op)
        return result

    def call(self, callee: object, *arguments: object) -> Variable:
        return self.emit(primitives.call, callee, (), *arguments)

    def move(self, target: Variable, source: object) -> Variable:
        self.block.ops.append(Op(primitives.move, (as_operand(source),), target, self.position))
        return target

    def variable(self, initial: object = UNBOUND) -> Variable:
        return self.move(Variable(), initial)

    def start(self, block: Block) -> None:
        self.block, block.handler, block.heat, block.kept = block, self.handler, self.heat, self.kept

    def leave(self, primitive: Primitive, *operands: object, targets: tuple[Block, ...] = ()) -> None:
        """End the block. What follows is unreachable, until another is started."""
        self.emit(primitive, *operands)
        self.block.targets += targets
        self.start(Block())

    def jump(self, target: Block) -> None:
        self.leave(primitives.jump, targets=(target,))

    def place(self, block: Block) -> None:
        self.jump(block)
        self.start(block)

    def branch(self, test: Operand, if_true: Block, if_false: Block) -> None:
        self.leave(primitives.branch, test, targets=(if_true, if_false))

    def require(self, test: Operand, otherwise: Block) -> None:
        self.branch(test, onward := Block(), otherwise)
        self.start(onward)

    def sides(self, test: Operand | Callable[[Block, Block], None]) -> Iterator[bool]:
        """Gives True for the code to run if the test holds, and then False."""
        blocks, after = {True: Block(), False: Block()}, Block()
        if callable(test):
            test(blocks[True], blocks[False])
        else:
            self.branch(test, blocks[True], blocks[False])
        for side, block in blocks.items():
            self.start(block)
            yield side
            self.jump(after)
        self.start(after)

    @contextlib.contextmanager
    def when(self, test: Operand) -> Iterator[None]:
        self.require(test, after := Block())
        yield
        self.place(after)

    @contextlib.contextmanager
    def loop(self) -> Iterator[Block]:
        """An endless loop. Gives the block after it, to jump to."""
        top, after = Block(), Block()
        with self.heated(1):
            self.place(top)
            yield after
            self.jump(top)
        self.start(after)

    @contextlib.contextmanager
    def heated(self, change: int) -> Iterator[None]:
        self.heat += change
        yield
        self.heat -= change

    @contextlib.contextmanager
    def handled_by(self, handler: Block | None) -> Iterator[None]:
        outer, self.handler = self.handler, handler
        self.place(Block())
        yield
        self.handler = outer
        self.place(Block())

    @contextlib.contextmanager
    def keeping(self, variables: Iterable[Variable]) -> Iterator[None]:
        """These hold their objects until this part is left, by whichever way."""
        outer, self.kept = self.kept, self.kept.union(variables)
        self.place(Block())
        yield
        self.kept = outer
        self.place(Block())

    @contextlib.contextmanager
    def aside(self, block: Block) -> Iterator[None]:
        """Fill a block that the current one does not run into. It must end in a jump."""
        resumed = self.block
        self.start(block)
        yield
        self.block = resumed
