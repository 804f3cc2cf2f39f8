"""Getter and setter generation, and outlining: the blocks of `if`, `while` and `for` become functions."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.flow import Accesses
from dy2static.transformers.protocols import unpacked
from dy2static.transformers.templates import Node, constant, load, place, statement, statements, store, tuple_of
from dy2static.transformers.unit import Pass, Unit

_ACCESSORS = """
def GETTER():
    return LOADS
def SETTER(VALUES):
    DECLARATION
    STORES = VALUES
"""


class GenerateAccessors(Pass):
    """Define, before each outlined statement, a getter and a setter for the locals that it may assign.

    Before:  if c: x = 1      After:  def get_state(): return (x,)
                                      def set_state(values): nonlocal x; (x,) = values
                                      if c: x = 1
    """

    visits_expressions = False

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.values = unit.fresh("values")

    def visit_If(self, node: Node) -> list[Node]:
        state = self.unit.states.get(node)
        if not state or not state.names:
            return [self.generic_visit(node)]
        names, getter, setter = sorted(state.names), self.unit.fresh("get_state"), self.unit.fresh("set_state")
        labels = [self._labels(each, node) for each in (names, sorted(state.live))]
        self.unit.accessors[node] = self.unit.hook("State", node, load(getter, node), load(setter, node), *labels)
        accessors = statements(
            _ACCESSORS,
            node,
            GETTER=getter,
            SETTER=setter,
            VALUES=self.values,
            DECLARATION=place(gast.Nonlocal(names), node),
            LOADS=tuple_of([load(name, node) for name in names], node),
            STORES=place(gast.Tuple([store(name, node) for name in names], gast.Store()), node),
        )
        return [*accessors, self.generic_visit(node)]

    visit_While = visit_For = visit_If

    def _labels(self, names: list[str], at: Node) -> Node:
        return tuple_of([constant(self.unit.labels.get(name, name), at) for name in names], at)


class OutlineBlocks(Pass):
    """Hand each statement's blocks to an operator, which decides at run time how to run them.

    Before:  while x > 1:      After:  def while_test(): return x > 1
                 x /= 2                def while_body(): nonlocal x; x /= 2
                                       _jst.convert_while(while_test, while_body, _jst.State(...), None)
    """

    visits_expressions = False

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.item = unit.fresh("item")

    def visit_If(self, node: Node) -> Node:
        if not self.unit.is_outlined(node):
            return self.generic_visit(node)
        if_true = self._function("if_true", node.body, node)
        if_false = self._function("if_false", node.orelse, node) if node.orelse else None
        return self._convert("convert_if", node, node.test, if_true, if_false, self.unit.accessors.get(node))

    def visit_While(self, loop: Node) -> Node:
        if not self.unit.is_outlined(loop):
            return self.generic_visit(loop)
        stop = self._stop(loop)
        test = self._function("while_test", statements("return TEST", loop.test, TEST=loop.test), loop)
        body = self._function("while_body", loop.body, loop)
        return self._convert("convert_while", loop, test, body, self.unit.accessors.get(loop), stop)

    def visit_For(self, loop: Node) -> Node:
        if not self.unit.is_outlined(loop):
            return self.generic_visit(loop)
        stop = self._stop(loop)
        item = unpacked(self.unit, loop.target, load(self.item, loop.target))
        start = statement("TARGET = ITEM", loop.target, TARGET=loop.target, ITEM=item)
        body = self._function("for_body", [start, *loop.body], loop)
        body.args.args = [place(gast.Name(self.item, gast.Param(), None, None), loop)]
        return self._convert("convert_for", loop, loop.iter, body, self.unit.accessors.get(loop), stop)

    def _stop(self, loop: Node) -> Node | None:
        last = loop.body[-1]
        if not (isinstance(last, gast.If) and last in self.unit.bookkeeping):
            return None
        loop.body.pop()
        return self._function("loop_stop", statements("return FLAGS", loop, FLAGS=last.test), loop)

    def _function(self, stem: str, block: list[Node], at: Node) -> Node:
        """A function that runs `block` on the variables of the user's function."""
        name, scope = self.unit.fresh(stem), self.scope
        block = self.visit_all(block) or [place(gast.Pass(), at)]
        assigned = Accesses(scope).assigned(*block)
        shared = {
            gast.Global: assigned & scope.globals,
            gast.Nonlocal: assigned & scope.locals | assigned & scope.nonlocals,
        }
        declarations = [place(kind(sorted(names)), at) for kind, names in shared.items() if names]
        return statement("def NAME(): BLOCK", at, NAME=name, BLOCK=declarations + block)

    def _convert(self, hook: str, node: Node, *arguments: Node) -> list[Node]:
        """Define the functions among the arguments, and then call the hook."""
        functions = [argument for argument in arguments if isinstance(argument, gast.FunctionDef)]
        named = [load(argument.name, node) if argument in functions else argument for argument in arguments]
        at = syntax.header(node)[0]
        return [*functions, self.unit.hook_statement(hook, at if at.lineno == node.lineno else node, *named)]
