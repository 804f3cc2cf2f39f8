"""Which variables are live, and which are used as the objects that they are."""

from __future__ import annotations

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Graph, Op, Variable


class Liveness:
    """Of the nameless variables. The user's own live to the end."""

    def __init__(self, graph: Graph) -> None:
        self.at_start: dict[Block, set[Variable]] = {block: set() for block in graph.blocks}
        self.after: dict[Op, set[Variable]] = {}
        has_changed = True
        while has_changed:
            has_changed = False
            for block in reversed(graph.blocks):
                always = (self.at_start[block.handler] if block.handler else set()) | block.kept
                live = always.union(*(self.at_start[target] for target in block.targets))
                for op in reversed(block.ops):
                    self.after[op] = live
                    live = live - {op.result} | {each for each in op.reads if not each.name} | always
                has_changed |= live != self.at_start[block]
                self.at_start[block] = live

    def dying(self, op: Op) -> list[Variable]:
        """The operands that are used for the last time."""
        return [each for each in dict.fromkeys(op.reads) if not each.name and each not in self.after[op]]


def used_as_objects(graph: Graph, *, or_as_keys: bool = False) -> set[Variable]:
    """The variables whose values may be stored or passed on, for which a number had better keep its object."""
    used, moves = set[Variable](), []
    for op in graph.ops():
        if op.primitive is primitives.move:
            moves += [(source, op.result) for source in op.reads]
        elif op.primitive not in (primitives.is_bound, primitives.require_bound):
            indices = range(len(op.operands))[primitives.INDEXING.get(op.primitive, slice(0))]
            indices = range(0) if or_as_keys or op.primitive is primitives.set_item else indices  # a new key is stored
            kept = (each for place, each in enumerate(op.operands) if place not in (*op.primitive.numeric, *indices))
            used.update(each for each in kept if isinstance(each, Variable))
    while late := {source for source, target in moves if target in used and source not in used}:
        used |= late
    return used
