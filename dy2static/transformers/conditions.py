"""Hooks for everything that tests a truth value or skips an operand."""

from __future__ import annotations

from collections.abc import Callable

import gast

from dy2static.transformers import syntax
from dy2static.transformers.outside_names import assign_through_thunk, thunk
from dy2static.transformers.templates import Node, clone, expression, load, place
from dy2static.transformers.unit import Pass, Unit

MAX_CHAIN = 16  # a longer `and` or `or` is nested as a tree, to spare the parser and the stack


class HookConditions(Pass):
    """Hand each operand that may be skipped to a hook as a lambda.

    Before:  a or b                After:  _jst.or_(a, lambda: b)
             x if a < b < c else y         _jst.if_exp(_jst.both(a < b, lambda: b < c), lambda: x, lambda: y)
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.thunks = 0  # how many lambdas have been put between here and the user's scope
        self.left, self.middle = unit.fresh("left"), unit.fresh("middle")

    def visit_scope(self, node: Node) -> None:
        outside, self.thunks = self.thunks, 0
        super().visit_scope(node)
        self.thunks = outside
        if isinstance(node, syntax.COMPREHENSIONS):
            for clause in node.generators:
                clause.iter = clause.iter if clause.is_async else self.unit.hook("iterate", clause.iter, clause.iter)

    def visit_slots(self, slots: list[syntax.Slot]) -> None:
        for node, field in slots:
            if field == "ifs":
                node.ifs = [self._python_test(test) for test in node.ifs]
            else:
                super().visit_slots([(node, field)])

    def _keeps_own_variables(self) -> bool:
        """Whether the user's lambda around here has a walrus, whose variable would not exist if it moved."""
        scope = self.scope
        while isinstance(scope.node, syntax.COMPREHENSIONS) and scope.parent:
            scope = scope.parent
        return isinstance(scope.node, gast.Lambda) and scope.locals != scope.parameters

    def _can_defer(self, node: Node) -> bool:
        return not (node in self.unit.suspending or self.scope.is_class or self._keeps_own_variables())

    def _deferred(self, make: Callable[..., Node], *arguments: Node) -> Node:
        self.thunks += 1
        body = make(*arguments)
        self.thunks -= 1
        return thunk(body)

    # Statements

    def visit_If(self, node: Node) -> Node:
        if node in self.unit.stays_python and node not in self.unit.plain:
            node.test = self._python_test(node.test)
        elif node not in self.unit.plain:
            node.test = self._test(node.test)
        self.visit_slots([(node, "body"), (node, "orelse")])
        return node

    visit_While = visit_If

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        if node in self.unit.stays_python:
            node.iter = self.unit.hook("iterate", node.iter, node.iter)
        return node

    def visit_Match(self, node: Node) -> Node:
        node.subject = self.visit(node.subject)
        for case in node.cases:
            case.guard = case.guard and self._python_test(case.guard)
            case.body = self.visit_all(case.body)
        return node

    # Expressions

    def _test(self, node: Node) -> Node:
        """Rewrite an expression of which only the truth matters."""
        if isinstance(node, (gast.BoolOp, gast.Compare, gast.IfExp)):
            return getattr(self, f"visit_{type(node).__name__}")(node, as_test=True)
        return self.visit(node)

    def _python_test(self, node: Node) -> Node:
        """Rewrite a test on which Python itself will branch."""
        if isinstance(node, gast.BoolOp) and not self._can_defer(node):
            node.values = [self._python_test(operand) for operand in node.values]
        elif isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.Not) and not self._can_defer(node):
            node.operand = self._python_test(node.operand)
        elif not isinstance(node, gast.Constant):
            return self.unit.hook("truth", node, self._test(node))
        return node

    def visit_UnaryOp(self, node: Node) -> Node:
        if isinstance(node.op, gast.Not):
            return self.unit.hook("not_", node, self._test(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: Node, as_test: bool = False) -> Node:
        if not self._can_defer(node):
            node.test = self._python_test(node.test)
            self.visit_slots([(node, "body"), (node, "orelse")])
            return node
        branches = [self._deferred(self._test if as_test else self.visit, part) for part in (node.body, node.orelse)]
        return self.unit.hook("if_exp", node, self._test(node.test), *branches)

    def visit_BoolOp(self, node: Node, as_test: bool = False) -> Node:
        if not self._can_defer(node):
            return self.generic_visit(node)
        on_values, on_truths = ("and_", "both") if isinstance(node.op, gast.And) else ("or_", "either")

        def combine(operands: list[Node]) -> Node:
            if len(operands) == 1:
                return self._test(operands[0]) if as_test else self.visit(operands[0])
            cut = 1 if len(node.values) <= MAX_CHAIN else len(operands) // 2
            left, right = combine(operands[:cut]), self._deferred(combine, operands[cut:])
            return self.unit.hook(on_truths if as_test else on_values, operands[0], left, right)

        return combine(node.values)

    def visit_Compare(self, node: Node, as_test: bool = False) -> Node:
        if len(node.ops) > 1 and not self._can_defer(node):
            return self.generic_visit(node)

        def chain(left: Node, index: int) -> Node:
            operator, right = node.ops[index], self.visit(node.comparators[index])
            if index + 1 == len(node.ops):
                return self._compare(left, operator, right, node)
            # An operand that is more than a name is evaluated once, as the argument of a lambda.
            is_atom = isinstance(right, (gast.Name, gast.Constant))
            first, middle = (left, right) if is_atom else (load(self.left, node), load(self.middle, node))
            rest = self._deferred(chain, clone(middle), index + 1)
            link = self.unit.hook(
                "both" if as_test else "and_", node, self._compare(first, operator, middle, node), rest
            )
            if is_atom:
                return link
            holes = {"LEFT": self.left, "MIDDLE": self.middle, "LINK": link, "OPERANDS": [left, right]}
            return expression("(lambda LEFT, MIDDLE: LINK)(OPERANDS)", node, **holes)

        return chain(self.visit(node.left), 0)

    def _compare(self, left: Node, operator: Node, right: Node, at: Node) -> Node:
        if isinstance(operator, (gast.Is, gast.IsNot)):
            test = self.unit.hook("is_", at, left, right)
        elif isinstance(operator, (gast.In, gast.NotIn)):
            test = self.unit.hook("in_", at, left, right)
        else:
            return place(gast.Compare(left, [operator], [right]), at)
        return self.unit.hook("not_", at, test) if isinstance(operator, (gast.IsNot, gast.NotIn)) else test

    def visit_NamedExpr(self, node: Node) -> Node:
        self.generic_visit(node)
        is_moved = self.thunks or isinstance(self.enclosing[-1], syntax.COMPREHENSIONS)
        return assign_through_thunk(self.unit, node) if is_moved and not self._keeps_own_variables() else node
