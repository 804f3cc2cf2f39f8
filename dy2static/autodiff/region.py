"""The ops that are differentiated: where each stands, and where the lengths of their arrays come from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dy2static.common.threads import lazy
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.lengths import Lengths
from dy2static.ir.analysis.queries import maybe_undefined, users_in
from dy2static.ir.naming import own_values
from dy2static.ir.passes.cloning import free_values
from dy2static.ir.program import Block, Op, Program, Value

# The ops of a block from an index on.
Stretch = tuple[Block, int]


def ops_of(stretches: Sequence[Stretch]) -> Iterator[Op]:
    """Nested ones too."""
    return Block(ops=[op for block, start in stretches for op in block.ops[start:]]).walk()


class Region:
    """Ops that have run one after the other. What they use from before counts as a parameter of `top`.

    Ops are numbered in the order of the text, and a control op spans the numbers up to its `end`.
    """

    def __init__(self, ops: Sequence[Op], outputs: Sequence[Value], sources: Sequence[Value]) -> None:
        self.top = Block(ops=list(ops), yields=list(outputs))
        made = {result for op in ops for result in op.results}
        self.top.params = list(dict.fromkeys([*(v for v in sources if v not in made), *free_values(self.top)]))
        self.program = Program("region", self.top)
        self.ops = list(self.top.walk())
        self.start = {op: number for number, op in enumerate(self.ops)}
        self.end: dict[Op, int] = {}
        self.undefined = maybe_undefined(self.program)
        self.lengths = Lengths(self.top, trusted=lambda value: value not in self.undefined).shapes
        self._homes: dict[Value | Op, Block] = {}
        self._owners: dict[Block, Op] = {}
        self._survey(self.top)

    @lazy
    def users(self) -> dict[Value, list[Op]]:
        return users_in(self.top)

    def home(self, node: Value | Op) -> Block:
        return self._homes.get(node, self.top)

    def holds(self, value: Value) -> bool:
        """Whether this is a value of the forward pass."""
        return value in self._homes

    def define(self, value: Value, block: Block) -> Value:
        """Take in a value that is added to the forward ops."""
        self._homes[value] = block
        return value

    def maker(self, value: Value) -> Op | None:
        """The op that gave the value, if it is one of the region's."""
        return value.op if value.op in self.start else None

    def owner(self, block: Block) -> Op | None:
        return self._owners.get(block)

    def enclosing(self, op: Op, within: Block) -> Iterator[Op]:
        """The control ops around `op`, from the innermost out to the one that stands in `within`."""
        while (block := self.home(op)) is not within and block is not self.top:
            op = self._owners[block]
            yield op

    def loops_around(self, op: Op, within: Block) -> list[Op]:
        return list(filter(is_loop, self.enclosing(op, within)))

    def since(self, op: Op, within: Block) -> int:
        """The first op that may run after `op`, in one run of the block `within`."""
        return self.start[[op, *self.loops_around(op, within)][-1]]

    def is_inside(self, value: Value, op: Op) -> bool:
        owner = self.owner(self.home(value))
        return owner is not None and self.start[op] <= self.start[owner] <= self.end[op]

    def _survey(self, block: Block) -> None:
        self._homes.update(dict.fromkeys([*own_values(block), *block.ops], block))
        for op in block.ops:
            for inner in op.blocks:
                self._owners[inner] = op
                self._survey(inner)
            self.end[op] = max([self.start[op], *(self.end[inner.ops[-1]] for inner in op.blocks if inner.ops)])
