"""Control-flow detection: which statements become blocks that can be staged, and which stay Python."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.flow import Accesses, Exits
from dy2static.transformers.templates import Node
from dy2static.transformers.unit import Scope, Unit


def detect_control_flow(unit: Unit) -> None:
    for scope in unit.scopes.values():
        if not isinstance(scope.node, syntax.COMPREHENSIONS):
            for part in syntax.nodes_in(syntax.inner_slots(scope.node)):
                _mark_suspending(part, unit.suspending)
        if scope.is_function:
            _Detection(unit, scope).visit(scope.node.body, in_python_loop=False)
        elif scope.is_class:  # a function cannot see the variables of a class body
            unit.stays_python.update(node for statement in scope.node.body for node in syntax.walk_scope(statement))


def _mark_suspending(node: Node, marked: set[Node]) -> bool:
    found = syntax.suspends(node)
    for child in syntax.children_in_scope(node):
        found |= _mark_suspending(child, marked)
    if found:
        marked.add(node)
    return found


def _with_computed_defaults(function: Node) -> set[str]:
    """Staging sees to it that an argument is definitely None or not, but a default may be either."""
    args = function.args
    positional = zip(reversed([*args.posonlyargs, *args.args]), reversed(args.defaults))
    pairs = [*positional, *zip(args.kwonlyargs, args.kw_defaults)]
    return {parameter.id for parameter, default in pairs if default and not isinstance(default, gast.Constant)}


class _Detection:
    def __init__(self, unit: Unit, scope: Scope) -> None:
        self.unit, self.accesses, self.exits = unit, Accesses(scope), Exits()
        self.untouched_parameters = scope.parameters - scope.rebound_by_closures - _with_computed_defaults(scope.node)
        self.immovable: set[Node] = set()
        for statement in scope.node.body:
            self._mark_immovable(statement)

    def _mark_immovable(self, node: Node) -> bool:
        """A yield must stay in its own frame. So must a jump out of `finally`, which drops a pending exception."""
        found = node in self.unit.suspending or bool(self.exits.jumps(*getattr(node, "finalbody", ())))
        for inner in syntax.inner_statements(node):
            found |= self._mark_immovable(inner)
        if found:
            self.immovable.add(node)
        return found

    def visit(self, block: list[Node], in_python_loop: bool) -> None:
        for node in block:
            jumps = self.exits.jumps(node)
            stays_python = (
                node in self.immovable
                or (gast.Return in jumps and bool(self.immovable))
                or (in_python_loop and bool(jumps - {gast.Return}))
            )
            if stays_python:
                self.unit.stays_python.add(node)
            if isinstance(node, gast.If) and self._is_plain(node.test):
                self.unit.plain.add(node)
            if isinstance(node, syntax.LOOPS):
                self.untouched_parameters -= self.accesses.assigned(node)
                self.visit(node.body, stays_python)
                self.visit(node.orelse, in_python_loop)
            else:
                self.untouched_parameters -= self.accesses.bound_by(*syntax.header(node))
                self.visit(syntax.inner_statements(node), in_python_loop)

    def _is_plain(self, test: Node) -> bool:
        """Whether a test is made of constants, and of `is None` on parameters that still hold their argument."""
        match test:
            case gast.BoolOp(values=operands):
                return all(self._is_plain(operand) for operand in operands)
            case gast.UnaryOp(op=gast.Not(), operand=operand):
                return self._is_plain(operand)
            case gast.Compare(
                left=gast.Name(id=name), ops=[gast.Is() | gast.IsNot()], comparators=[gast.Constant(value=None)]
            ):
                return name in self.untouched_parameters
        return isinstance(test, gast.Constant)
