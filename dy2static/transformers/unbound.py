"""Unbound locals. Blocks share variables through cells that getters read, so no cell is ever left empty."""

from __future__ import annotations

import sys

import gast

from dy2static.transformers import syntax
from dy2static.transformers.flow import Access, Accesses
from dy2static.transformers.scopes import CLASS_NAMESPACE
from dy2static.transformers.templates import Node, constant, load, place, statement, statements, store
from dy2static.transformers.unit import Pass, Scope, Unit


class _DefiniteAssignment:
    """A forward analysis that finds the loads of a function's locals that may come before any assignment."""

    def __init__(self, unit: Unit, scope: Scope) -> None:
        self.unit, self.scope, self.accesses = unit, scope, Accesses(scope)
        self.doubtful: set[Node] = set()
        self.doubtful_names: set[str] = set()
        self.at_breaks: list[set[str]] = []
        self._block(scope.node.body, set(scope.parameters))

    def _through(self, bound: set[str], *nodes: Node | None) -> set[str]:
        for access, name, node in self.accesses.events(*nodes):
            if access is Access.BIND:
                bound.add(name)
            elif access is Access.READ and (name not in bound or name in self.scope.deleted):
                self.doubtful_names.add(name)
                if node.id == name:
                    self.doubtful.add(node)
        return bound

    def _block(self, block: list[Node], bound: set[str]) -> set[str]:
        """What is bound after a block. It may change and return the set that it is given."""
        for node in block:
            bound = self._statement(node, bound)
        return bound

    def _statement(self, node: Node, bound: set[str]) -> set[str]:
        if isinstance(node, gast.If):
            self._through(bound, node.test)
            return self._block(node.body, set(bound)) & self._block(node.orelse, bound)
        if isinstance(node, syntax.LOOPS):
            first, *target = syntax.header(node)
            outside, self.at_breaks = self.at_breaks, []
            self._block(node.body, self._through(set(self._through(bound, first)), *target))
            at_breaks, self.at_breaks = self.at_breaks, outside
            exhausted = self._block(node.orelse, bound)
            return (self.scope.locals if syntax.is_endless(node) else exhausted).intersection(*at_breaks)
        if isinstance(node, syntax.TRIES):
            after = self._block([*node.body, *node.orelse], set(bound))
            for handler in node.handlers:
                after &= self._block(handler.body, self._through(set(bound), handler.type, handler.name))
            return after | self._block(node.finalbody, bound)
        if isinstance(node, syntax.WITHS):  # the manager may swallow an exception from anything after it
            self._through(bound, node.items[0].context_expr)
            self._block(node.body, self._through(set(bound), *node.items))
            return bound
        if isinstance(node, gast.Match):
            self._through(bound, node.subject)
            ends = [self._block(case.body, self._through(set(bound), case.pattern, case.guard)) for case in node.cases]
            return (ends[-1] if syntax.is_irrefutable(node.cases[-1]) else bound).intersection(*ends)
        if not (isinstance(node, gast.Assign) and self.unit.is_operator(node.value)):  # NO_VALUE is no value
            self._through(bound, node)
        elif self.unit.flags.issuperset(self.accesses.bound_by(node)):
            bound |= self.accesses.bound_by(node)
        if isinstance(node, gast.Break):
            self.at_breaks.append(bound)
        return (
            set(self.scope.locals) if isinstance(node, (gast.Break, gast.Continue, gast.Return, gast.Raise)) else bound
        )

    def needing_a_start(self) -> set[str]:
        """The locals that something may look at before a statement at the top of the function has assigned them."""
        early = self.doubtful_names | self.scope.captured
        settled = set(self.scope.parameters)
        for node in self.scope.node.body:
            if isinstance(node, (gast.Assign, *syntax.DEFINITIONS)):
                events = self.accesses.events(node)
                settled |= {name for access, name, _ in events if access is Access.BIND and name not in early}
            early |= self.accesses.assigned(node) - settled
        return self.scope.locals - settled


class CheckUnbound(Pass):
    """Start locals as `UNBOUND`, and check the loads that may find them so.

    Before:  if c: y = 1      After:  y = _jst.UNBOUND
             use(y)                   if c: y = 1
             del y                    use(_jst.bound(y, "y"))
                                      _jst.bound(y, "y"); y = _jst.UNBOUND
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.doubtful: set[Node] = set()

    def visit_scope(self, node: Node) -> None:
        unbound: list[str] = []
        if self.scope.is_function:
            analysis = _DefiniteAssignment(self.unit, self.scope)
            self.doubtful |= analysis.doubtful
            unbound = sorted(analysis.needing_a_start())
            node.body = [each for each in node.body if not (isinstance(each, gast.AnnAssign) and each.simple)]
        elif self.scope.is_class:
            self._refuse_fallbacks(node)
        super().visit_scope(node)
        if unbound:
            syntax.prepend(node, [self._unbind(unbound, node)])
        if self.scope.is_function and not node.body:
            node.body = [place(gast.Pass(), node)]

    def _refuse_fallbacks(self, node: Node) -> None:
        """A class body reads a global in place of a variable that it has not yet assigned, and no hook sees it."""
        early = _DefiniteAssignment(self.unit, self.scope).doubtful_names & self.scope.locals - CLASS_NAMESPACE
        reasons = [f"a class body may read `{name}` before it assigns it" for name in sorted(early)]
        syntax.prepend(node, [self.unit.hook_statement("unstageable", node, reason) for reason in reasons])

    def _unbind(self, names: list[str], at: Node) -> Node:
        return place(gast.Assign([store(name, at) for name in names], self.unit.operator("UNBOUND", at), None), at)

    def _function_owning(self, node: Node) -> Scope | None:
        owner = self.scope.owner(node.id) if isinstance(node, gast.Name) else None
        return owner if owner and owner.is_function and node.id in owner.locals else None

    def _checked(self, name: Node) -> Node | None:
        """A checked load of the variable, or None if it needs no check."""
        owner = self._function_owning(name)
        if owner is None or (owner is self.scope and name not in self.doubtful):
            return None
        if name.id not in owner.deleted and (name.id in owner.parameters or name.id in self.unit.generated):
            return None
        check = self.unit.hook("bound", name, load(name.id, name), name.id)
        between = self.enclosing[self.enclosing.index(owner.node) + 1 :]
        if sys.version_info >= (3, 12):  # where a comprehension is part of its function
            between = [node for node in between if getattr(node, "name", None) not in self.unit.helpers]
        if between:
            check.keywords = [place(gast.keyword("free", constant(True, name)), name)]
        return check

    def _check_statement(self, name: Node) -> list[Node]:
        check = self._checked(name)
        return [place(gast.Expr(check), name)] if check else []

    def visit_Name(self, name: Node) -> Node:
        return (isinstance(name.ctx, gast.Load) and self._checked(name)) or name

    def visit_AugAssign(self, node: Node) -> list[Node]:
        return [*self._check_statement(node.target), self.generic_visit(node)]

    def visit_Delete(self, node: Node) -> list[Node]:
        lowered: list[Node] = []
        for target in node.targets:
            if isinstance(target, (gast.Tuple, gast.List)):
                lowered += self.visit_Delete(place(gast.Delete(target.elts), node))
            elif self._function_owning(target):
                lowered += [*self._check_statement(target), self._unbind([target.id], target)]
            else:
                lowered.append(statement("del TARGET", node, TARGET=self.visit(target)))
        return lowered or [place(gast.Pass(), node)]

    def visit_ExceptHandler(self, handler: Node) -> Node:
        """Python deletes the name after `as`, so let it delete another one."""
        self.generic_visit(handler)
        if self._function_owning(handler.name):
            name, caught = handler.name.id, self.unit.fresh("caught")
            handler.name = store(caught, handler)
            holes = {"NAME": name, "CAUGHT": caught, "BODY": handler.body, "UNBIND": self._unbind([name], handler)}
            handler.body = statements("NAME = CAUGHT\ntry: BODY\nfinally: UNBIND", handler, **holes)
            self.unit.bookkeeping.add(handler.body[-1])
        return handler
