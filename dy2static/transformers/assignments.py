"""A hook that lets a Program's values keep the names of the variables that they were assigned to."""

from __future__ import annotations

import gast

from dy2static.transformers.templates import Node, load
from dy2static.transformers.unit import Pass


def _names(target: Node) -> list[str]:
    if isinstance(target, (gast.Tuple, gast.List)):
        return [name for part in target.elts for name in _names(part)]
    return [target.id] if isinstance(target, gast.Name) else []


class HookAssignments(Pass):
    """Show each new value of a local variable to a hook.

    Before:  y = f(x)      After:  y = f(x); _jst.assigned("y", y)
    """

    visits_expressions = False

    def visit_Assign(self, node: Node) -> list[Node]:
        targets = node.targets if isinstance(node, gast.Assign) else [node.target]
        is_old = isinstance(node.value, (gast.Name, gast.Constant)) or self.unit.is_operator(node.value)
        if is_old or node.value is None or self.scope.is_class:
            return [node]
        names = [name for target in targets for name in _names(target) if name not in self.unit.generated]
        return [node, *(self.unit.hook_statement("assigned", node, name, load(name, node)) for name in names)]

    visit_AnnAssign = visit_Assign
