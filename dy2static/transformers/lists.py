"""The places where a function makes a list of its own, which a staged loop may then grow."""

from __future__ import annotations

import gast

from dy2static.transformers.templates import Node, statement
from dy2static.transformers.unit import Pass, Unit


class MarkNewLists(Pass):
    """Pass each new list through a hook.

    Before:  [0] * n           After:  _jst.new_list(_jst.new_list([0]) * n)
             a, *rest = xs             a, *rest = xs; rest = _jst.new_list(rest)
    """

    def visit_List(self, node: Node) -> Node:
        self.generic_visit(node)
        return self.unit.hook("new_list", node, node) if isinstance(node.ctx, gast.Load) else node

    def visit_BinOp(self, node: Node) -> Node:
        has_list = any(isinstance(operand, (gast.List, gast.ListComp)) for operand in (node.left, node.right))
        self.generic_visit(node)
        return (
            self.unit.hook("new_list", node, node) if has_list and isinstance(node.op, gast.Add | gast.Mult) else node
        )

    def visit_Assign(self, node: Node) -> list[Node]:
        return [self.generic_visit(node), *self._mark(node.targets)]

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        node.body[:0] = self._mark([node.target])
        return node

    def visit_With(self, node: Node) -> Node:
        self.generic_visit(node)
        node.body[:0] = self._mark([item.optional_vars for item in node.items])
        return node

    def _mark(self, targets: list[Node]) -> list[Node]:
        return [] if isinstance(self.enclosing[-1], gast.ClassDef) else mark_starred(self.unit, targets)


def mark_starred(unit: Unit, targets: list[Node]) -> list[Node]:
    """A statement for each starred name among assignment targets, which marks the list that it has just received."""
    marks = []
    for target in targets:
        if isinstance(target, (gast.Tuple, gast.List)):
            marks += mark_starred(unit, target.elts)
        elif isinstance(target, gast.Starred) and isinstance(target.value, gast.Name):
            marks.append(statement("NAME = JST.new_list(NAME)", target, NAME=target.value.id, JST=unit.operators))
    return marks
