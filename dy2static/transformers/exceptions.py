"""Hooks that tell the operators which handlers and clean-ups surround the code that is running."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.flow import Exits
from dy2static.transformers.templates import Node, clone, statement, statements, tuple_of
from dy2static.transformers.unit import Pass

_PROTECTED = """
NAME = JST.protected()
try:
    with NAME.body(): BODY
finally:
    with NAME.cleanup(): FINAL
"""


class EncloseTries(Pass):
    """Put each `try` in a block of its own, which staging can run again to reach its handlers or its `finally`.

    Before:  try: body             After:  if _jst.attempt:
             except E: handle                  try: body
                                               except E: handle
                                           else: raise
    """

    visits_expressions = False

    def visit_Try(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(self.enclosing[-1], gast.ClassDef):
            return node
        if node.handlers and node.finalbody:  # what a handler raises must reach the `finally` as well
            final, node.finalbody = node.finalbody, []
            node = statement("try: INNER\nfinally: FINAL", node, INNER=self._enclosed(node), FINAL=final)
        return self._enclosed(node)

    def _enclosed(self, node: Node) -> Node:
        return statement("if JST.attempt: NODE\nelse: raise", node, JST=self.unit.operators, NODE=node)


class HookExceptions(Pass):
    """Announce each `try` and `with`.

    Before:  try: body             After:  try:
             except E: handle                  with _jst.catching(lambda: (E,)): body
                                           except E: _jst.pass_signals(); handle
    """

    visits_expressions = False

    def visit_With(self, node: Node) -> Node:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = self.unit.hook("context", item.context_expr, item.context_expr)
        return node

    def visit_Try(self, node: Node) -> Node:
        self.generic_visit(node)
        if node in self.unit.bookkeeping:
            return node
        if node.handlers:
            types = [each for handler in node.handlers for each in self._caught_by(handler)]
            node.body = self._catching(types, node.body, node)
            for handler in node.handlers:
                handler.body.insert(0, self.unit.hook_statement("pass_signals", handler))
        if not node.finalbody:
            return node
        if self.scope.is_class:  # where the context's variable would become an attribute
            return [self.unit.hook_statement("unstageable", node, "a class body has a `finally`"), node]
        final, node.finalbody = node.finalbody, []
        body, name = [node] if node.handlers else node.body, self.unit.fresh("protection")
        if Exits().jumps(*final):  # a jump out of `finally` drops any exception
            body = self._catching([self.unit.operator("BaseException", node)], body, node)
        return statements(_PROTECTED, node, JST=self.unit.operators, NAME=name, BODY=body, FINAL=final)

    visit_TryStar = visit_Try

    def _catching(self, types: list[Node], body: list[Node], at: Node) -> list[Node]:
        holes = {"JST": self.unit.operators, "TYPES": tuple_of(types, at), "BODY": body}
        return statements("with JST.catching(lambda: TYPES): BODY", at, **holes)

    def _caught_by(self, handler: Node) -> list[Node]:
        """Expressions for a handler's types. Where a lambda could not repeat them, it may catch anything."""
        parts = list(syntax.walk_scope(handler.type)) if handler.type else []
        if not parts or self.scope.is_class or any(syntax.suspends(p) or isinstance(p, gast.NamedExpr) for p in parts):
            return [self.unit.operator("BaseException", handler)]
        return list(clone(handler.type.elts if isinstance(handler.type, gast.Tuple) else [handler.type]))
