"""What a statement does to variables and to the flow of control. The dataflow analyses are built on this."""

from __future__ import annotations

import enum
from typing import NamedTuple

import gast

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node
from dy2static.transformers.unit import Scope


class Access(enum.Enum):
    READ = enum.auto()
    BIND = enum.auto()
    MAY_BIND = enum.auto()  # a walrus in an operand that may be skipped


class Event(NamedTuple):
    access: Access
    name: str
    node: Node


class Accesses:
    """The reads and bindings of variables in one function. An instance is good until the tree changes."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._events: dict[Node, list[Event]] = {}
        self._assigned: dict[Node, frozenset[str]] = {}

    def events(self, *nodes: Node | None) -> list[Event]:
        """What evaluating some expressions, targets or simple statements does, in order."""
        found: list[Event] = []
        for node in filter(None, nodes):
            if node not in self._events:
                self._collect(node, Access.BIND, self._events.setdefault(node, []))
            found += self._events[node]
        return found

    def bound_by(self, *nodes: Node) -> frozenset[str]:
        return frozenset(event.name for event in self.events(*nodes) if event.access is not Access.READ)

    def assigned(self, *statements: Node) -> frozenset[str]:
        """Every name that the statements may bind or delete."""
        for statement in statements:
            if statement not in self._assigned:
                inner = self.assigned(*syntax.inner_statements(statement))
                self._assigned[statement] = inner | self.bound_by(*syntax.header(statement))
        return frozenset().union(*[self._assigned[statement] for statement in statements])

    def _collect(self, node: Node, binding: Access, events: list[Event]) -> None:
        if isinstance(node, gast.Name):
            if not isinstance(node.ctx, gast.Store):
                names = (node.id, *self.scope.read_by_helper.get(node.id, ()))
                events += [Event(Access.READ, name, node) for name in names]
            if not isinstance(node.ctx, gast.Load):
                events.append(Event(binding, node.id, node))
        elif isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            events.append(Event(Access.READ, node.target.id, node.target))
            self._collect(node.value, binding, events)
            self._collect(node.target, binding, events)
        else:
            parts, certain = _evaluation_order(node)
            for index, part in enumerate(parts):
                self._collect(part, binding if index < certain else Access.MAY_BIND, events)
            if name := syntax.spelled_binding(node):
                events.append(Event(binding, syntax.mangle(name, self.scope.class_name), node))


def _evaluation_order(node: Node) -> tuple[list[Node], int]:
    """A node's parts in the order that they run, and how many of them always do."""
    if isinstance(node, syntax.SCOPES):
        parts = syntax.nodes_in(syntax.outer_slots(node))
    elif isinstance(node, gast.Assign):
        parts = [node.value, *node.targets]
    elif isinstance(node, gast.NamedExpr):
        parts = [node.value, node.target]
    elif isinstance(node, gast.Dict):
        parts = [part for pair in zip(node.keys, node.values) for part in pair if part]
    elif isinstance(node, gast.TypeAlias):
        parts = [node.name]
    elif isinstance(node, gast.AnnAssign):
        parts = [] if isinstance(node.target, gast.Name) else [node.target]
    else:
        parts = [part for part in gast.iter_child_nodes(node) if not isinstance(part, gast.cmpop | gast.boolop)]
    return parts, {gast.BoolOp: 1, gast.IfExp: 1, gast.Compare: 2, gast.Assert: 0}.get(type(node), len(parts))


class Exits:
    """How control leaves statements. An answer is about the statement as it was when first asked about."""

    def __init__(self) -> None:
        self._jumps: dict[Node, frozenset[type]] = {}
        self._completes: dict[Node, bool] = {}

    def jumps(self, *statements: Node) -> frozenset[type]:
        """Which of `Break`, `Continue` and `Return` can jump out of the statements."""
        for statement in statements:
            if statement in self._jumps:
                continue
            if isinstance(statement, (gast.Break, gast.Continue, gast.Return)):
                found = frozenset({type(statement)})
            elif isinstance(statement, syntax.LOOPS):
                found = (self.jumps(*statement.body) & {gast.Return}) | self.jumps(*statement.orelse)
            else:
                found = self.jumps(*syntax.inner_statements(statement))
            self._jumps[statement] = found
        return frozenset().union(*[self._jumps[statement] for statement in statements])

    def completes(self, *statements: Node) -> bool:
        """Whether control may reach whatever follows the statements."""
        for statement in statements:
            if statement not in self._completes:
                self._completes[statement] = self._may_complete(statement)
            if not self._completes[statement]:
                return False
        return True

    def _may_complete(self, node: Node) -> bool:
        if isinstance(node, gast.If):
            return self.completes(*node.body) or self.completes(*node.orelse)
        if isinstance(node, syntax.LOOPS):
            return gast.Break in self.jumps(*node.body) or (
                not syntax.is_endless(node) and self.completes(*node.orelse)
            )
        if isinstance(node, syntax.TRIES):
            ways = [[*node.body, *node.orelse], *(handler.body for handler in node.handlers)]
            return self.completes(*node.finalbody) and any(self.completes(*way) for way in ways)
        if isinstance(node, gast.Match):
            return not syntax.is_irrefutable(node.cases[-1]) or any(self.completes(*case.body) for case in node.cases)
        # A `with` always may, since its manager can swallow an exception.
        return not isinstance(node, (gast.Break, gast.Continue, gast.Return, gast.Raise))
