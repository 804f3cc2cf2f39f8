"""Spell out what Python infers from where code stands, so that the code can move into other functions."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node, load, place, statement
from dy2static.transformers.unit import Pass, Unit


def mangle_private_names(unit: Unit) -> None:
    """Give variables their real names. Attributes and definitions keep theirs, for Python to mangle.

    Before:  __rounds += 1      After:  _Scaler__rounds += 1
    """
    pending = [(unit.root, unit.class_name)]
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, gast.Name):
            node.id = syntax.mangle(node.id, class_name)
        elif isinstance(node, syntax.DECLARATIONS):
            node.names = [syntax.mangle(name, class_name) for name in node.names]
        if isinstance(node, gast.ClassDef):
            pending += [(part, class_name) for part in (*node.decorator_list, *node.bases, *node.keywords)]
            pending += [(inner, node.name) for inner in node.body]
        elif not isinstance(node, gast.AnnAssign):
            skipped = syntax.typing_parts(node)
            pending += [(child, class_name) for child in gast.iter_child_nodes(node) if child not in skipped]
        else:
            pending += [(part, class_name) for part in (node.target, node.value) if part]


class SpellOutSuper(Pass):
    """Before:  super()      After:  super(__class__, self)"""

    def visit_Call(self, call: Node) -> Node:
        self.generic_visit(call)
        if getattr(call.func, "id", None) != "super" or call.args or call.keywords or self.scope.owner("super"):
            return call
        function = next(node for node in reversed(self.enclosing) if not isinstance(node, syntax.COMPREHENSIONS))
        in_class = "__class__" in self.unit.free_names or any(isinstance(n, gast.ClassDef) for n in self.enclosing)
        if in_class and not isinstance(function, gast.ClassDef):
            for first in [*function.args.posonlyargs, *function.args.args][:1]:
                call.args = [load("__class__", call), load(first.id, call)]
        return call


class HoistDeclarations(Pass):
    """Move declarations to the top of their function. A block could not annotate the function's variable.

    Before:  if c:                   After:  global g
                 global g                    y: object
                 x: int = 1                  if c:
                 y: int                          x = 1
    """

    visits_expressions = False

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.hoisted: dict[Node, list[Node]] = {}

    def visit_scope(self, node: Node) -> None:
        hoisted = self.hoisted[node] = []
        super().visit_scope(node)
        # In two steps, so that the second lot comes after the first.
        syntax.prepend(node, [each for each in hoisted if isinstance(each, syntax.DECLARATIONS)])
        syntax.prepend(node, [each for each in hoisted if isinstance(each, gast.AnnAssign)])

    def visit_Global(self, declaration: Node) -> Node:
        self.hoisted[self.enclosing[-1]].append(declaration)
        return place(gast.Pass(), declaration)

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: Node) -> Node:
        if self.scope.is_class:
            return node
        if node.value:
            return statement("TARGET = VALUE", node, TARGET=node.target, VALUE=node.value)
        if node.simple:
            return self.visit_Global(declare_local(node.target.id, node))
        return node


def declare_local(name: str, at: Node) -> Node:
    """A statement that makes `name` a local of its function, and does nothing."""
    return statement("NAME: object", at, NAME=name)
