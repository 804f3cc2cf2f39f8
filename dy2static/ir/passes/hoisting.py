"""Moves work that is the same on every iteration in front of its loop.

Before:  for i in range(n): x += exp(y)      After:  if n > 0: e = exp(y); for i in range(n): x += e
"""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_loop, is_reference, written_within
from dy2static.ir.analysis.knowledge import reads_memory
from dy2static.ir.analysis.queries import CHEAP, is_total, may_stop, maybe_undefined, name_of, number
from dy2static.ir.builder import constant, is_scalar
from dy2static.ir.passes.cloning import replace_ops
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.ir.types import PYTHON_BOOL

_CHEAPER_FUSED = CHEAP | {"full", "iota", "copy", "pack", "item", "list_get", "list_length"}


def hoist_invariants(program: Program, aliases: Aliases) -> bool:
    """Inner loops go first, so that work can leave a whole nest."""
    hoister = _Hoister(aliases, maybe_undefined(program))
    replace_ops(program, lambda op: hoister.split(op) if is_loop(op) else None)
    return hoister.has_moved_arrays


class _Hoister:
    def __init__(self, aliases: Aliases, undefined: set[Value]) -> None:
        self._aliases, self._undefined = aliases, undefined
        self.has_moved_arrays = False

    def split(self, loop: Op) -> list[Op]:
        """The ops that replace a loop."""
        (body,) = loop.blocks
        invariant = self._invariant_ops(loop)
        wanted = {op for op in invariant if _is_worth_moving(op)}
        for op in reversed(invariant):
            if op in wanted:
                wanted.update(value.op for value in op.operands if value.op is not None)
        anywhere: list[Op] = []
        guarded_ops: list[Op] = []
        guarded: set[Value] = set()
        for op in invariant:
            is_free = self._is_safe(op) and all(map(is_scalar, (*op.operands, *op.results)))
            if is_free and guarded.isdisjoint(op.operands):
                anywhere.append(op)
                continue
            guarded.update(op.results)
            if op in wanted:
                guarded_ops.append(op)
        moved = {*anywhere, *guarded_ops}
        body.ops = [op for op in body.ops if op not in moved]
        self.has_moved_arrays |= bool(guarded_ops)
        return [*anywhere, *(if_it_runs(guarded_ops, loop) if guarded_ops else [loop])]

    def _is_safe(self, op: Op) -> bool:
        return is_total(op) and self._undefined.isdisjoint(op.operands)

    def _invariant_ops(self, loop: Op) -> list[Op]:
        """An op may rely on any check before it, and a failure must not overtake another, nor an effect."""
        aliases, (body,) = self._aliases, loop.blocks
        written = set(map(aliases.group, written_within(loop)))
        varying, found = set(body.params), []
        follows_check = follows_effect = False
        for op in body.ops:
            role = op.primitive.role
            can_move = role in (Role.PURE, Role.VIEW, Role.CHECK) and varying.isdisjoint(op.operands)
            can_move &= name_of(op) not in ("undefined", "empty", "list_new")
            if can_move and reads_memory(op):
                changing = [v for v in op.operands if is_reference(v) and not aliases.is_immutable(v)]
                can_move = written.isdisjoint(map(aliases.group, changing))
                can_move &= all(aliases.is_immutable(v) and not aliases.escapes(v) for v in op.results)
            if can_move and (self._is_safe(op) or not (follows_check or (role is Role.CHECK and follows_effect))):
                found.append(op)
                continue
            varying.update(op.results)
            follows_check = follows_check or may_stop(op)
            follows_effect = follows_effect or any(map(aliases.escapes, written_within(op)))
        return found


def _is_worth_moving(op: Op) -> bool:
    """A check must go, since later ops that go may rely on it. Cheap arrays stay, to be fused with their users."""
    if op.primitive.role is Role.CHECK:
        return True
    return op.primitive.role is Role.PURE and name_of(op) not in _CHEAPER_FUSED


def entry_test(loop: Op) -> tuple[list[Op], Value]:
    """Whether a loop runs at all, and the ops that find that out."""
    if loop.primitive is primitives.while_:
        return [], loop.operands[0]
    operands = [loop.operands[0], constant(0)]
    test = Op(primitives.elementwise, operands, {"function": "greater"}, [PYTHON_BOOL], position=loop.position)
    return [test], test.result


def if_it_runs(ops: list[Op], loop: Op) -> list[Op]:
    """`ops` and then the loop, all skipped if the loop would not run."""
    if (number(loop.operands[0]) or 0) > 0:
        return [*ops, loop]
    before, test = entry_test(loop)
    return [*before, under_test(test, ops, loop, Block(yields=loop.operands[1:]))]


def under_test(test: Value, ops: list[Op], loop: Op, otherwise: Block) -> Op:
    """An `if` that takes the loop's place and its results, and runs `ops` and the loop where the test holds."""
    guard = Op(primitives.if_, [test], {}, (), position=loop.position)
    guard.results, loop.results = loop.results, [Value(result.type, loop, result.name) for result in loop.results]
    for result in guard.results:
        result.op = guard
    guard.blocks = [Block(ops=[*ops, loop], yields=list(loop.results)), otherwise]
    return guard
