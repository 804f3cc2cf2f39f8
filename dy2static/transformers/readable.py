"""For showing a function: takes out the hooks that the passes on control flow put around plain expressions."""

from __future__ import annotations

import gast

from dy2static.transformers.templates import Node, place
from dy2static.transformers.unit import Pass

_PASSING_ON = frozenset({"bound", "iterable", "new_list", "new_table", "truth", "iterate"})
_TESTS = {"is_": (gast.Is, gast.IsNot), "in_": (gast.In, gast.NotIn)}


class RemovePlainHooks(Pass):
    """Before:  _jst.not_(_jst.is_(_jst.bound(y, "y"), None))      After:  y is not None"""

    def _hook(self, node: Node) -> str | None:
        return node.func.attr if isinstance(node, gast.Call) and self.unit.is_operator(node.func) else None

    def visit_Call(self, call: Node) -> Node:
        is_negated = self._hook(call) == "not_" and self._hook(call.args[0]) in _TESTS
        call = self.generic_visit(call.args[0] if is_negated else call)
        hook = self._hook(call)
        if hook in _TESTS:
            return place(gast.Compare(call.args[0], [_TESTS[hook][is_negated]()], call.args[1:]), call)
        if hook == "not_":
            return place(gast.UnaryOp(gast.Not(), call.args[0]), call)
        return call.args[0] if hook in _PASSING_ON else call
