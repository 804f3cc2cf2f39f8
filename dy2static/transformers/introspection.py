"""Functions that look at their own frame. Moving their code would change what they see, so it stays as written."""

from __future__ import annotations

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node
from dy2static.transformers.unit import Pass, Unit

_EVALUATORS = ("locals", "eval", "exec")  # whatever is done with these, unlike `vars` and `dir`


def _lists_variables(call: Node) -> bool:
    return getattr(call.func, "id", None) in ("locals", "vars", "dir") and not call.args and not call.keywords


class _FindIntrospection(Pass):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.found: list[tuple[str, Node]] = []

    def visit_Name(self, name: Node) -> Node:
        if name.id in _EVALUATORS and self._is_builtin(name.id):
            self.found.append((f"`{name.id}()`", name))
        return name

    def visit_Call(self, call: Node) -> Node:
        if _lists_variables(call) and self._is_builtin(call.func.id):
            self.found.append((f"`{call.func.id}()`", call))
        return self.generic_visit(call)

    def visit_Attribute(self, node: Node) -> Node:
        of_builtins = getattr(node.value, "id", None) == "builtins" and node.attr in (*_EVALUATORS, "vars", "dir")
        if of_builtins or node.attr in ("_getframe", "currentframe"):
            self.found.append((f"`{node.attr}()`", node))
        return self.generic_visit(node)

    def visit_TemplateStr(self, node: Node) -> Node:
        self.found.append(("a template string", node))  # it records the source of its fields
        return node

    def _is_builtin(self, name: str) -> bool:
        return not self.scope.owner(name) and name not in self.unit.free_names


def find_introspection(unit: Unit) -> tuple[str, Node] | None:
    """The first thing, in the function or one nested in it, that depends on how the code is written."""
    finder = _FindIntrospection(unit)
    finder.visit(unit.root)
    return finder.found[0] if finder.found else None


class LeaveAsPython(Pass):
    """Before:  return locals()      After:  _jst.unstageable("..."); return _jst.hide(locals(), "_jst")"""

    def visit_scope(self, node: Node) -> None:
        if node is self.unit.root and (found := find_introspection(self.unit)):
            super().visit_scope(node)
            what, at = found
            reason = f"the function uses {what}, which depends on how its code is written"
            syntax.prepend(node, [self.unit.hook_statement("unstageable", at, reason)])
        elif isinstance(node, syntax.COMPREHENSIONS):
            super().visit_scope(node)

    def visit_Call(self, call: Node) -> Node:
        self.generic_visit(call)
        if _lists_variables(call):
            return self.unit.hook("hide", call, call, self.unit.operators)
        return call
