"""Turns a generator function inside out, so that a loop over it can be staged together with its own loops."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node, place, statement
from dy2static.transformers.unit import Pass, Unit

_YIELDS = (gast.Yield, gast.YieldFrom)


def can_push(root: Node) -> bool:
    """Whether each `yield` is a statement, and no handler would take the consumer's exceptions for its own."""
    nodes = [node for top in root.body for node in syntax.walk_scope(top)]
    plain = [node.value for node in nodes if isinstance(node, gast.Expr) and isinstance(node.value, _YIELDS)]
    guarded = any(syntax.suspends(node) for node in nodes if isinstance(node, (*syntax.TRIES, *syntax.WITHS)))
    return not guarded and len(plain) == sum(isinstance(node, _YIELDS) for node in nodes)


class PushYields(Pass):
    """Hand each item to a new last parameter, which says whether the consumer has had enough.

    Before:  def evens(xs):           After:  def evens(xs, *, emit):
                 for x in xs:                     for x in xs:
                     yield 2 * x                      if emit(2 * x): return
    """

    visits_expressions = False

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._emit = unit.fresh("emit")
        unit.root.args.kwonlyargs.append(place(gast.Name(self._emit, gast.Param(), None, None), unit.root))
        unit.root.args.kw_defaults.append(None)

    def visit_Expr(self, node: Node) -> Node:
        value = node.value
        if len(self.enclosing) > 1 or not isinstance(value, _YIELDS):
            return node
        if isinstance(value, gast.Yield):
            item = value.value or place(gast.Constant(None, None), node)
            return statement("if EMIT(ITEM): return", node, EMIT=self._emit, ITEM=item)
        loop = "for ITEM in ITEMS:\n if EMIT(ITEM): return"
        return statement(loop, node, EMIT=self._emit, ITEM=self.unit.fresh("yielded"), ITEMS=value.value)
