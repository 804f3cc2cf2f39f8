"""Scope analysis: which function each variable belongs to, and which variables closures can reach."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node
from dy2static.transformers.unit import Scope, Unit

CLASS_NAMESPACE = {"__module__", "__qualname__", "__doc__", "__annotations__"}


def analyze_scopes(unit: Unit) -> None:
    unit.scopes = {}
    analysis = _Analysis(unit)
    analysis.open(unit.root, None)
    for scope, name, kind in analysis.uses:
        analysis.resolve(scope, name, kind)


class _Analysis:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.uses: list[tuple[Scope, str, type | None]] = []  # with the context, or None within an annotation

    def open(self, node: Node, parent: Scope | None) -> None:
        class_name = parent.class_name if parent else self.unit.class_name
        scope = Scope(node, parent, node.name if isinstance(node, gast.ClassDef) else class_name)
        self.unit.scopes[node] = scope
        if isinstance(node, (*syntax.FUNCTIONS, gast.Lambda)):
            scope.parameters = {parameter.id for parameter in syntax.parameters(node)}
        scope.locals |= CLASS_NAMESPACE if scope.is_class else scope.parameters
        for part in syntax.nodes_in(syntax.inner_slots(node)):
            self.scan(part, scope)
        scope.locals -= scope.globals | scope.nonlocals

    def scan(self, node: Node, scope: Scope) -> None:
        if isinstance(node, gast.Name):
            self.use(scope, node.id, type(node.ctx))
            return
        if name := syntax.spelled_binding(node):
            self.use(scope, syntax.mangle(name, scope.class_name), gast.Store)
        typing = syntax.typing_parts(node)
        for inner in (inner for part in typing for inner in gast.walk(part) if isinstance(inner, gast.Name)):
            self.uses.append((scope, syntax.mangle(inner.id, scope.class_name), None))
        children = [child for child in gast.iter_child_nodes(node) if child not in typing]
        if isinstance(node, syntax.SCOPES):
            children = syntax.nodes_in(syntax.outer_slots(node))
            self.open(node, scope)
        elif isinstance(node, syntax.DECLARATIONS):
            (scope.globals if isinstance(node, gast.Global) else scope.nonlocals).update(node.names)
        elif isinstance(node, gast.ExceptHandler) and node.name:
            self.use(scope, node.name.id, gast.Del)
        elif isinstance(node, gast.NamedExpr):
            host = scope
            while isinstance(host.node, syntax.COMPREHENSIONS) and host.parent:
                host = host.parent
            host.locals.add(node.target.id)
            self.uses.append((scope, node.target.id, gast.Store))
            children = [node.value]
        for child in children:
            self.scan(child, scope)

    def use(self, scope: Scope, name: str, kind: type) -> None:
        if kind is not gast.Load:
            scope.locals.add(name)
        self.uses.append((scope, name, kind))

    def resolve(self, scope: Scope, name: str, kind: type | None) -> None:
        owner = scope.owner(name)
        if owner is None:
            return
        if kind is gast.Del:
            owner.deleted.add(name)
        between = []
        while scope is not owner and scope.parent:
            between.append(getattr(scope.node, "name", ""))
            scope = scope.parent
        if between and kind is gast.Load and self.unit.helpers.issuperset(between):
            owner.read_by_helper.setdefault(between[-1], set()).add(name)
        elif between or kind is None:
            owner.captured.add(name)
            if kind in (gast.Store, gast.Del):
                owner.rebound_by_closures.add(name)
