"""Name liveness: which locals may still be read, worked out backwards from the end of a function."""

from __future__ import annotations

from typing import NamedTuple

import gast

from dy2static.transformers import syntax
from dy2static.transformers.flow import Access, Accesses
from dy2static.transformers.templates import Node, place, store
from dy2static.transformers.unit import BlockState, Scope, Unit

Names = frozenset[str]


class _Targets(NamedTuple):
    """What is live where each kind of jump lands."""

    on_raise: Names = frozenset()
    on_return: Names = frozenset()
    on_break: Names = frozenset()
    on_continue: Names = frozenset()


class Liveness:
    """The live locals around each statement of a function, other than captured ones, which always are live."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.accesses = scope, Accesses(scope)
        self.before: dict[Node, Names] = {}
        self.after: dict[Node, Names] = {}  # for a jump, where it lands; for a loop, also between its iterations
        self._recording = True
        self._block(scope.node.body, frozenset(), _Targets())

    def state(self, statement: Node) -> BlockState:
        """The variables that the blocks of an `if`, `while` or `for` hand on to the code after them."""
        names = self.accesses.assigned(*statement.body, *statement.orelse)
        if not isinstance(statement, gast.If):
            names |= self.accesses.bound_by(statement.test if isinstance(statement, gast.While) else statement.target)
        names &= self.scope.locals
        return BlockState(names, (names & self.after[statement]) | (names & self.scope.captured))

    def _through(self, live: Names, *nodes: Node | None) -> Names:
        result = set(live)
        for access, name, _ in reversed(self.accesses.events(*nodes)):
            if access is Access.BIND:
                result.discard(name)
            elif access is Access.READ and name in self.scope.locals:
                result.add(name)
        return frozenset(result)

    def _block(self, block: list[Node], live: Names, targets: _Targets) -> Names:
        for statement in reversed(block):
            landings = {
                gast.Raise: targets.on_raise,
                gast.Return: targets.on_return,
                gast.Break: targets.on_break,
                gast.Continue: targets.on_continue,
            }
            live = landings.get(type(statement), live)
            if self._recording:
                self.after[statement] = live | targets.on_raise
            live = self._statement(statement, live, targets) | targets.on_raise
            if self._recording:
                self.before[statement] = live
        return live

    def _probe(self, block: list[Node], live: Names, targets: _Targets) -> Names:
        """What is live before a block, without recording it. Loops inside then need one sweep rather than two."""
        recording, self._recording = self._recording, False
        live = self._block(block, live, targets)
        self._recording = recording
        return live

    def _statement(self, node: Node, live: Names, targets: _Targets) -> Names:
        if isinstance(node, gast.If):
            either = self._block(node.body, live, targets) | self._block(node.orelse, live, targets)
            return self._through(either, node.test)
        if isinstance(node, syntax.LOOPS):
            return self._loop(node, live, targets)
        if isinstance(node, syntax.TRIES):
            return self._try(node, live, targets)
        if isinstance(node, syntax.WITHS):
            swallowed = targets._replace(on_raise=targets.on_raise | live)
            return self._through(self._block(node.body, live, swallowed), *node.items) | live
        if isinstance(node, gast.Match):
            unmatched = live
            for case in reversed(node.cases):
                matched = self._block(case.body, live, targets)
                unmatched |= self._through(matched, case.pattern, case.guard)
            return self._through(unmatched, node.subject)
        return self._through(live, node)

    def _loop(self, loop: Node, live: Names, targets: _Targets) -> Names:
        exhausted = self._block(loop.orelse, live, targets)
        if syntax.is_endless(loop):
            exhausted = frozenset()
        is_while = isinstance(loop, gast.While)
        body = self._probe(loop.body, frozenset(), targets._replace(on_break=live, on_continue=frozenset()))
        head = self._through(body | exhausted, loop.test) if is_while else self._through(body, loop.target) | exhausted
        if self._recording:
            body = self._block(loop.body, head, targets._replace(on_break=live, on_continue=head))
            # A `while` hands over from its test to its body as well, and the flags are read after an iteration.
            self.after[loop] |= head | (body if is_while else frozenset())
            if isinstance(last := loop.body[-1], gast.If) and isinstance(last.body[0], gast.Break):
                self.after[loop] |= self.before[last]
        return head if is_while else self._through(head, loop.iter)

    def _try(self, node: Node, live: Names, targets: _Targets) -> Names:
        if final := node.finalbody:
            if self._recording:
                self._block(final, live.union(*targets), targets)
            live = self._probe(final, live, targets)
            targets = _Targets(*[self._probe(final, landing, targets) for landing in targets])
        caught = targets.on_raise
        for handler in reversed(node.handlers):
            # After one `except*` clause, the later ones may run too.
            handled = self._block(handler.body, live | caught if isinstance(node, gast.TryStar) else live, targets)
            caught |= self._through(handled, handler.type, handler.name)
        return self._block(node.body, self._block(node.orelse, live, targets), targets._replace(on_raise=caught))


def analyze_liveness(unit: Unit) -> None:
    for scope in unit.functions():
        liveness = Liveness(scope)
        unit.states.update({node: liveness.state(node) for node in liveness.after if unit.is_outlined(node)})


def clear_dead_names(unit: Unit) -> None:
    """Where a jump was, empty the variables that would be joined with other paths but are never read on this one.

    They only look live, because staging cannot see that one flag implies another.

    Before:  x = x.sum()           After:  x = x.sum()
             return_value = x              return_value = x
             returned = True               returned = True
                                           x = _jst.NO_VALUE
    """
    for scope in unit.functions():
        _clear(unit, Liveness(scope), scope.node.body, frozenset(), scope.node)


def _clear(unit: Unit, liveness: Liveness, block: list[Node], joined: frozenset[str], parent: Node) -> None:
    kept = []
    for node in block:
        if junction := unit.junctions.get(node):
            candidates = liveness.state(junction.loop).live if junction.loop else joined
            dead = (candidates & liveness.after[node]) - junction.really_live - liveness.scope.captured - unit.flags
            if dead:
                targets = [store(name, node) for name in sorted(dead)]
                kept.append(place(gast.Assign(targets, unit.operator("NO_VALUE", node), None), node))
        elif not isinstance(node, gast.Pass):
            kept.append(node)
            joined_inside = joined | liveness.state(node).live if unit.is_outlined(node) else joined
            for inner in filter(None, syntax.blocks(node)):
                _clear(unit, liveness, inner, joined_inside, node)
    block[:] = kept or ([] if block is getattr(parent, "orelse", None) else [place(gast.Pass(), parent)])
