"""The type of every variable at every point, given that each result is tested to be what the profile has seen.

x = get_item(xs, i)     seen: float     so x is a FLOAT, or the interpreter takes over here
y = move(x)                             so y is a FLOAT
"""

from __future__ import annotations

import enum
from typing import TypeAlias

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Graph, Op, Operand, Variable
from dy2static.objects.ir.liveness import Liveness, used_as_objects
from dy2static.objects.ir.profile import Profile
from dy2static.objects.ir.types import Type, type_of

Types: TypeAlias = dict[Variable, Type]  # a variable that is left out is unbound


class Trust(enum.IntEnum):
    """How far the profile is taken for all that can happen."""

    NONE = 0  # it only says what is likely
    TYPES = 1
    PATHS = 2  # blocks that have not been reached are left out too


def type_at(operand: Operand, types: Types) -> Type:
    return types.get(operand, Type.UNBOUND) if isinstance(operand, Variable) else type_of(operand.value)


class Inference:
    """`at_start` has the blocks that are to be compiled."""

    def __init__(self, graph: Graph, liveness: Liveness, profile: Profile, trust: Trust) -> None:
        self.graph, self.liveness, self.profile, self.trust = graph, liveness, profile, trust
        self._as_objects, self._results = used_as_objects(graph), dict[Op, Type]()
        self._as_keys, heads = used_as_objects(graph, or_as_keys=True), set(graph.loop_heads())
        given = {each: self._narrowed(Type.ANY, each, each) for each in graph.parameters}
        self.at_start: dict[Block, Types] = {graph.blocks[0]: given | {graph.callee: Type.OBJECT}}
        stale = {graph.blocks[0]}
        while stale:
            for block in filter(stale.__contains__, graph.blocks):
                stale.remove(block)
                types = dict(self.at_start[block])
                if block.handler and block in heads and self._flow(types, block.handler):  # Ctrl-C arrives here
                    stale.add(block.handler)
                for op in block.ops:
                    if block.handler and op.primitive.can_fail and self._flow(types, block.handler):
                        stale.add(block.handler)
                    self.advance(op, types)
                stale.update(to for side, to in enumerate(block.targets) if self._flow(on_side(block, side, types), to))

    def _flow(self, types: Types, target: Block) -> bool:
        """Whether this way into the block brings anything new. A handler has no way back to the interpreter."""
        is_handler = target.ops[0].primitive is primitives.catch
        if self.trust is Trust.PATHS and target not in self.profile.reached and not is_handler:
            return False
        arriving = {each: held for each, held in types.items() if each.name or each in self.liveness.at_start[target]}
        before = self.at_start.get(target)
        if before is not None:
            names = before | arriving
            arriving = {each: before.get(each, Type.UNBOUND) | arriving.get(each, Type.UNBOUND) for each in names}
        self.at_start[target] = arriving
        return arriving != before

    def advance(self, op: Op, types: Types) -> None:
        """Change the types from those before the op to those after it."""
        if op.primitive is primitives.require_bound and op.reads:
            types[op.reads[0]] = type_at(op.reads[0], types) & ~Type.UNBOUND
        if op.result:
            types[op.result] = type_at(op.operands[0], types) if op.primitive is primitives.move else self.result_of(op)

    def result_of(self, op: Op) -> Type:
        if op not in self._results:
            declared, holder = op.primitive.result, None if op.primitive.numeric else op.result
            assert declared is not None
            self._results[op] = self._narrowed(declared, op, holder) if Type.ANY in declared else declared
        return self._results[op]

    def _narrowed(self, declared: Type, where: Op | Variable, holder: Variable | None) -> Type:
        seen = self.profile.types.get(where, Type.NOTHING) & ~Type.UNBOUND
        if not (seen and self.trust):
            seen |= declared
        elif (seen & Type.HEAP).bit_count() > 1 or (seen & Type.HEAP and seen & Type.NUMBER):
            seen |= Type.OBJECT
        keeps_box = holder in (
            self._as_keys if seen & Type.REAL else self._as_objects
        )  # a NaN is a key by its identity
        return seen | (declared & Type.UNBOUND) | (Type.BOXED if seen & Type.NUMBER and keeps_box else Type.NOTHING)


def on_side(block: Block, side: int, types: Types) -> Types:
    """The types on one way out of a block, which may have tested whether a variable is bound."""
    test = block.ops[-2] if len(block.targets) == 2 and len(block.ops) > 1 else None
    if not (test and test.primitive is primitives.is_bound and test.reads and test.result in block.ops[-1].reads):
        return dict(types)
    return types | {test.reads[0]: Type.UNBOUND if side else type_at(test.reads[0], types) & ~Type.UNBOUND}
