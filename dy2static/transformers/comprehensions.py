"""Comprehensions become functions with ordinary loops, which the later passes convert like any other."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.lists import mark_starred
from dy2static.transformers.normalize import declare_local
from dy2static.transformers.templates import Node, clone, expression, load, place, statement, statements
from dy2static.transformers.unit import Pass, Unit

# A generator expression is written twice, lazily and as loops. Within this many lazy copies, only lazily.
MAX_LAZY_COPIES = 2

_BUILDERS = {  # the function's name, the empty result, and how an element joins it
    gast.ListComp: ("list_comprehension", "JST.new_list([])", "RESULT.append(ELT)"),
    gast.SetComp: ("set_comprehension", "JST.new_table({*()})", "RESULT.add(ELT)"),
    gast.DictComp: ("dict_comprehension", "JST.new_table({})", "KEY = ELT\nRESULT[KEY] = VALUE"),
}


class LowerComprehensions(Pass):
    """Move each comprehension to a function at the top of the enclosing one.

    Before:  ys = [f(x) for x in xs if x]      After:  def list_comprehension(iterable):
                                                           result = _jst.new_list([])
                                                           for x in iterable:
                                                               if x: result.append(f(x))
                                                           return result
                                                       ys = list_comprehension(xs)

    From inside a lambda or a generator expression, that scope's variables are passed as further arguments.
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.hoisted: dict[Node, list[Node]] = {}
        self.lazy: set[Node] = set()
        self.lazy_copies = 0
        self.iterable, self.emit, self.result, self.key = map(unit.fresh, ("iterable", "emit", "result", "key"))
        unit.labels[self.result] = "the comprehension's result"

    def visit_scope(self, node: Node) -> None:
        hoisted = self.hoisted[node] = []
        super().visit_scope(node)
        if hoisted:
            syntax.prepend(node, hoisted)

    def visit_ListComp(self, node: Node) -> Node:
        passed = self._variables_to_pass(node)
        if passed is None:
            self.generic_visit(node)
            return self.unit.hook("new_list", node, node) if isinstance(node, gast.ListComp) else node
        first = self.visit(node.generators[0].iter)
        stem, empty, add = _BUILDERS[type(node)]
        parts = {"ELT": node.key, "VALUE": node.value} if isinstance(node, gast.DictComp) else {"ELT": node.elt}
        loops = self._loops(node, statements(add, parts["ELT"], RESULT=self.result, KEY=self.key, **parts))
        text = f"RESULT = {empty}\nLOOPS\nreturn RESULT"
        body = statements(text, node, RESULT=self.result, JST=self.unit.operators, LOOPS=loops)
        name = self.unit.fresh(stem)
        if isinstance(self.enclosing[-1], syntax.FUNCTIONS):
            self.unit.helpers.add(name)
        self._hoist(name, [self.iterable, *passed], body, node)
        return expression("NAME(FIRST, PASSED)", node, NAME=name, FIRST=first, PASSED=[load(n, node) for n in passed])

    visit_SetComp = visit_DictComp = visit_ListComp

    def visit_GeneratorExp(self, node: Node) -> Node:
        """Before:  (e for x in xs)      After:  _jst.generator(xs, lambda iterable: (e for ...), push)"""
        passed = None if node in self.lazy or self.lazy_copies >= MAX_LAZY_COPIES else self._variables_to_pass(node)
        if passed is None or (passed and _walrus_targets(node)):
            return self.generic_visit(node)
        first = self.visit(node.generators[0].iter)
        node.generators[0].iter = load(self.iterable, node)
        return self.unit.hook("generator", node, first, self._lazy(clone(node)), self._push(node, passed))

    def _lazy(self, node: Node) -> Node:
        self.lazy.add(node)
        self.lazy_copies += 1
        if _walrus_targets(node):  # which a lambda would keep to itself
            name = self.unit.fresh("lazy")
            self._hoist(name, [self.iterable], statements("return GENERATOR", node, GENERATOR=node), node)
            lazy = load(name, node)
        else:
            lazy = self.visit(expression("lambda ITERABLE: GENERATOR", node, ITERABLE=self.iterable, GENERATOR=node))
        self.lazy_copies -= 1
        return lazy

    def _push(self, node: Node, passed: list[str]) -> Node:
        name = self.unit.fresh("push")
        loops = self._loops(node, statements("if EMIT(ELT): return", node.elt, EMIT=self.emit, ELT=node.elt))
        self._hoist(name, [self.iterable, self.emit, *passed], loops, node)
        if not passed:
            return load(name, node)
        holes = {"NAME": name, "ITERABLE": self.iterable, "EMIT": self.emit, "PASSED": [load(n, node) for n in passed]}
        return expression("lambda ITERABLE, EMIT: NAME(ITERABLE, EMIT, PASSED)", node, **holes)

    def _loops(self, node: Node, body: list[Node]) -> list[Node]:
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = statements("if TEST: BODY", test, TEST=test, BODY=body)
            source = self.iterable if clause is node.generators[0] else clause.iter
            body[:0] = mark_starred(self.unit, [clause.target])
            body = statements("for TARGET in SOURCE: BODY", node, TARGET=clause.target, SOURCE=source, BODY=body)
        return body

    def _host(self) -> tuple[Node, list[Node]]:
        """The innermost function or class, and the lambdas and comprehensions between it and here."""
        index = max(i for i, node in enumerate(self.enclosing) if isinstance(node, syntax.DEFINITIONS))
        return self.enclosing[index], self.enclosing[index + 1 :]

    def _variables_to_pass(self, node: Node) -> list[str] | None:
        """The variables that a function made from `node` could not see. None if it cannot become one."""
        host, between = self._host()
        if isinstance(host, gast.ClassDef) or any(syntax.suspends(part) for part in syntax.walk_scope(node)):
            return None
        inside = [inner for part in syntax.nodes_in(syntax.inner_slots(node)) for inner in gast.walk(part)]
        used = {inner.id for inner in inside if isinstance(inner, gast.Name)} - _loop_variables(node)
        closures = [inner for inner in inside if isinstance(inner, (gast.Lambda, gast.GeneratorExp))]
        kept = {name.id for closure in closures for name in gast.walk(closure) if isinstance(name, gast.Name)}
        passed: set[str] = set()
        for scope in between:
            if isinstance(scope, gast.Lambda):
                if _walrus_targets(scope.body):
                    return None
                passed |= used & {parameter.id for parameter in syntax.parameters(scope)}
            elif used & kept & _loop_variables(scope):
                return None  # the closure must see the variable change
            else:
                passed |= used & _loop_variables(scope)
        return sorted(passed - {self.iterable})

    def _hoist(self, name: str, parameters: list[str], body: list[Node], at: Node) -> None:
        host, _ = self._host()
        names = [place(gast.Name(parameter, gast.Param(), None, None), at) for parameter in parameters]
        function = statement("def NAME(PARAMETERS): BODY", at, NAME=name, PARAMETERS=names, BODY=body)
        declared = {n: type(node) for node in host.body if isinstance(node, syntax.DECLARATIONS) for n in node.names}
        for target in sorted({target for node in body for target in _walrus_targets(node)}):
            function.body.insert(0, place(declared.get(target, gast.Nonlocal)([target]), at))
            if target not in declared:
                self.hoisted[host].append(declare_local(target, at))
        self.hoisted[host].append(self.visit(function))


def _loop_variables(comprehension: Node) -> set[str]:
    targets = [node for clause in comprehension.generators for node in gast.walk(clause.target)]
    return {node.id for node in targets if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Store)}


def _walrus_targets(node: Node) -> set[str]:
    return {inner.target.id for inner in syntax.walk_scope(node) if isinstance(inner, gast.NamedExpr)}
