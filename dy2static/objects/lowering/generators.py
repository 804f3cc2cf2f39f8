"""Lowers a loop over a call of a generator function as that function's body, with the loop's body at each `yield`.

def evens(n):                       if evens still has that code:
    for i in range(n):                  for i in range(n):
        yield 2 * i                         x = 2 * i; body
for x in evens(n): body             else: the ordinary loop
"""

from __future__ import annotations

import ast
import inspect
from types import FunctionType

from dy2static.common.errors import ConversionError
from dy2static.common.signatures import true_signature
from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Constant, Operand, Variable
from dy2static.objects.ir.meanings import load_cell
from dy2static.objects.lowering.expressions import Item, has_star
from dy2static.objects.lowering.iteration import Body
from dy2static.objects.lowering.names import Captured, Definitions, Scope, own_nodes
from dy2static.objects.lowering.statements import Statements

_MOST_COPIES = 24  # of one loop's body, over all the generators around it
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _count_yields(node: ast.AST) -> int | None:
    """None unless each is a statement that no cleanup depends on."""
    assert isinstance(node, (ast.FunctionDef, ast.Lambda))
    if isinstance(node, ast.Lambda):
        return None
    nodes = list(own_nodes(node.body))
    yields = {each for each in nodes if isinstance(each, (ast.Yield, ast.YieldFrom))}
    statements = {each.value for each in nodes if isinstance(each, ast.Expr)}
    guarded = own_nodes(each for each in nodes if isinstance(each, (ast.Try, ast.TryStar, ast.With)))
    return len(yields) if yields <= statements and yields.isdisjoint(guarded) else None


class Generators(Statements):
    def __init__(self, definitions: Definitions, captured: Captured) -> None:
        super().__init__(definitions, captured)
        self._inlined: tuple[tuple[FunctionType, Body, Block], ...] = ()  # each with the block after its loop
        self._copies = 1

    def _likely_callee(self, node: ast.expr) -> object:
        """What the name means now. For a method, that of the only class in the module that has such a one."""
        function = self.scope.function
        if isinstance(node, ast.Attribute):
            classes = [each for each in list(function.__globals__.values()) if type(each) is type]
            found = [vars(cls)[node.attr] for cls in classes if node.attr in vars(cls)]
            return found[0] if len(found) == 1 else None
        if not isinstance(node, ast.Name):
            return None
        if node.id in function.__code__.co_freevars and function.__closure__:
            return load_cell(function.__closure__[function.__code__.co_freevars.index(node.id)])
        scope = self.scope.owner(node.id)
        return scope.functions.get(node.id) if scope else function.__globals__.get(node.id)

    def _generator(self, node: ast.expr) -> FunctionType | None:
        if not isinstance(node, ast.Call) or has_star(node.args) or not all(each.arg for each in node.keywords):
            return None
        found = self._likely_callee(node.func)
        if type(found) is not FunctionType or found.__globals__ is not self.scope.function.__globals__:
            return None
        code = found.__code__
        if code.co_flags & (inspect.CO_GENERATOR | _STARS) != inspect.CO_GENERATOR or code.co_kwonlyargcount:
            return None
        try:
            yields = _count_yields(self.definitions.of(found).node)
            given = [None] * (len(node.args) + isinstance(node.func, ast.Attribute))
            true_signature(found).bind(*given, **{str(each.arg): None for each in node.keywords})
        except (ConversionError, TypeError):
            return None
        is_recursive = found.__name__ in (*code.co_names, *code.co_freevars) or any(
            found is each[0] for each in self._inlined
        )
        return found if yields and not is_recursive and self._copies * (yields + 1) <= _MOST_COPIES else None

    def is_generated(self, node: ast.expr) -> bool:
        return super().is_generated(node) or self._generator(node) is not None

    def each(self, node: ast.expr, body: Body) -> None:
        if not (function := self._generator(node)):
            return super().each(node, body)
        assert isinstance(node, ast.Call)
        callee: Operand
        if isinstance(node.func, ast.Attribute):
            owner = [self.value(node.func.value)]
            callee = self.emit(primitives.find_method, *owner, self.scope.mangled(node.func.attr))
        else:
            owner, callee = [], self.value(node.func)
        keywords, *given = self.arguments(node)
        copies = self._copies
        self._copies *= (_count_yields(self.definitions.of(function).node) or 0) + 1
        inner = self.emit(
            primitives.function_with,
            callee,
            function.__code__,
            function.__globals__,
            function.__defaults__,
            bool(owner),
        )
        for is_same in self.sides(self.emit(primitives.is_bound, inner)):
            if is_same:
                self._inline(function, inner, [*owner, *given], [str(each.arg) for each in node.keywords], body)
            else:
                made = self.emit(primitives.call_method if owner else primitives.call, callee, keywords, *owner, *given)
                self.each_of(self.cursor_over(made), body)
        self._copies = copies
        return None

    def _inline(
        self, function: FunctionType, callee: Variable, given: list[Operand], keywords: list[str], body: Body
    ) -> None:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        values: dict[str, Operand] = dict(zip(names[::-1], map(Constant, (function.__defaults__ or ())[::-1])))
        values |= zip([*names[: len(given) - len(keywords)], *keywords], given)
        outer = self.scope, self.handler, self.enclosing, self.position, self._inlined

        def in_the_loop(item: Item) -> None:
            inner = self.scope, self.enclosing, self.position, self._inlined
            self.scope, handler, self.enclosing, self.position, self._inlined = outer
            with self.handled_by(handler):
                body(item)
            self.scope, self.enclosing, self.position, self._inlined = inner

        definition, handler, done = self.definitions.of(function), self.generator_handler(), Block()
        self.enclosing, self._inlined = [], (*self._inlined, (function, in_the_loop, done))
        with self.within(Scope(definition.node, function, definition.class_name)), self.handled_by(handler):
            self.enter_call()
            statements = self.open_function(callee, [self.variable(values[name]) for name in names], is_inlined=True)
            with self.keeping(self.scope.variables.values()):
                self.run(statements)
            self.place(done)
        _, _, self.enclosing, self.position, self._inlined = outer

    def run_Expr(self, node: ast.Expr) -> None:
        if not (self._inlined and isinstance(given := node.value, (ast.Yield, ast.YieldFrom))):
            return super().run_Expr(node)
        _, body, _ = self._inlined[-1]
        if isinstance(given, ast.YieldFrom):
            return self.each(given.value, body)
        return body(self.item(given.value) if given.value else Constant(None))

    def run_Return(self, node: ast.Return) -> None:
        if not self._inlined:
            return super().run_Return(node)
        self.values([node.value], node)
        with self.unwound(0):
            return self.jump(self._inlined[-1][2])
