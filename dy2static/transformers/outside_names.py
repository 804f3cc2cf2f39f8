"""Hooks for the names that a function shares with the world outside it: globals, builtins and free variables."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node, expression, load, statement
from dy2static.transformers.unit import Pass, Unit


def thunk(body: Node) -> Node:
    return expression("lambda: BODY", body, BODY=body)


def assign_through_thunk(unit: Unit, walrus: Node) -> Node:
    """`(name := value)` in a form that means the same inside a lambda."""
    holes = {"JST": unit.operators, "NAME": walrus.target.id, "VALUE": walrus.value}
    return expression("JST.variable(lambda: NAME).assign(VALUE)", walrus, **holes)


class HookOutsideNames(Pass):
    """Reach each outside name through a thunk, from which the hook can tell where the name lives.

    Before:  count += step      After:  _jst.variable(lambda: count).value += _jst.read(lambda: step)
    """

    def _is_outside(self, name: str) -> bool:
        if name in self.unit.generated or name in ("__class__", "__debug__"):
            return False
        return self.scope.owner(name) is None

    def _is_hookable(self, name: str) -> bool:
        """A thunk would not follow a class body's `global`."""
        return self._is_outside(name) and not (self.scope.is_class and name in self.scope.globals)

    def visit_Name(self, name: Node) -> Node:
        if not self._is_hookable(name.id):
            return name
        if isinstance(name.ctx, gast.Load):
            return self.unit.hook("read", name, thunk(name))
        target = expression("JST.variable(lambda: NAME).value", name, JST=self.unit.operators, NAME=name.id)
        target.ctx = name.ctx
        return target

    def visit_NamedExpr(self, node: Node) -> Node:
        node.value = self.visit(node.value)
        return assign_through_thunk(self.unit, node) if self._is_hookable(node.target.id) else node

    def _refusals(self, names: list[str | None], how: str, at: Node) -> list[Node]:
        outside = [name for name in names if name and self._is_outside(syntax.mangle(name, self.scope.class_name))]
        reasons = [f"{how} binds `{name}`, which is not a local variable" for name in outside]
        return [self.unit.hook_statement("unstageable", at, reason) for reason in reasons]

    def visit_scope(self, node: Node) -> None:
        super().visit_scope(node)
        if isinstance(node, gast.AsyncFunctionDef):
            syntax.prepend(node, [self.unit.hook_statement("unstageable", node, "the function is `async`")])
        elif isinstance(node, gast.ClassDef) and self.scope.globals:
            syntax.prepend(node, [self.unit.hook_statement("unstageable", node, "a class body declares a global")])

    def visit_FunctionDef(self, node: Node) -> list[Node]:
        refusals = self._refusals([node.name], "a definition", node) if self.enclosing else []
        return [*refusals, self.generic_visit(node)]

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef

    def visit_TypeAlias(self, node: Node) -> list[Node]:
        return [*self._refusals([node.name.id], "`type`", node), node]

    def visit_ExceptHandler(self, handler: Node) -> Node:
        self.visit_slots([(handler, "type"), (handler, "body")])
        handler.body[:0] = self._refusals([handler.name and handler.name.id], "`except`", handler)
        return handler

    def visit_Match(self, node: Node) -> list[Node]:
        names = [syntax.spelled_binding(part) for case in node.cases for part in gast.walk(case.pattern)]
        return [*self._refusals(names, "a pattern", node), self.generic_visit(node)]

    def visit_Import(self, node: Node) -> list[Node]:
        """Before:  from m import a      After:  from m import a; a = _jst.imported(a, "m", "a")"""
        names = [syntax.spelled_binding(alias) for alias in node.names]
        if refusals := self._refusals(names, "`import`", node):
            return [*refusals, node]
        origins: dict[str | None, tuple[str, str | None]] = {}
        for alias, name in zip(node.names, names):
            if isinstance(node, gast.ImportFrom):
                origins[name] = ("." * node.level + (node.module or ""), alias.name)
            else:
                origins[name] = (alias.name if alias.asname else str(name), None)
        seen = {name: self.unit.hook("imported", node, load(str(name), node), *origins[name]) for name in origins}
        return [node, *[statement("NAME = SEEN", node, NAME=name, SEEN=call) for name, call in seen.items()]]

    visit_ImportFrom = visit_Import
