"""Lowers loops over iterables. Ranges, `enumerate`, `zip` and generator expressions leave no object behind.

for i, x in enumerate(xs):      source = iterate(xs); n = 0
    body                        loop: x = next(source, n); leave if it is unbound
                                      i = n; n = count(n, 1); body
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from typing import TypeAlias

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.graph import Block, Constant, Operand, Primitive, Variable
from dy2static.objects.lowering.expressions import Expressions, Item, has_star
from dy2static.objects.lowering.names import Scope, bound_names

Cursor: TypeAlias = Callable[[Block], Item]  # gives the next item, or goes to the block if there is none
Body: TypeAlias = Callable[[Item], None]
Comprehension: TypeAlias = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_SMALL = 1024  # a step that takes centuries to overflow


def _is_small(operand: Operand) -> bool:
    return isinstance(operand, Constant) and type(operand.value) is int and abs(operand.value) <= _SMALL


class Iteration(Expressions):
    def builtin_call(self, node: ast.expr) -> object:
        """The builtin that the node calls, if it does so with plain arguments."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not has_star(node.args):
            return self.builtin(node.func.id)
        return None

    def each(self, node: ast.expr, body: Body) -> None:
        if isinstance(node, ast.GeneratorExp):
            return self._each_generated(node, body)
        return self.each_of(self.cursor(node), body)

    def each_of(self, cursor: Cursor, body: Body) -> None:
        position = self.position
        with self.loop() as done:
            self.position = position
            body(cursor(done))

    def cursor(self, node: ast.expr) -> Cursor:
        builtin = self.builtin_call(node)
        if isinstance(node, ast.Call) and not node.keywords:
            count, first = len(node.args), node.args[:1]
            if builtin is range and 1 <= count <= 3:
                return self._range(self.values(node.args, node))
            if builtin is reversed and count == 1 and self._is_unit_range(first[0]):
                return self._reversed_range(self.values(first[0].args, node))  # type: ignore[attr-defined]
            if builtin is enumerate and 1 <= count <= 2:
                return self._enumerate(node)
            if builtin is zip and count:
                return self._zip(node)
        return self.cursor_over(self.iterable(node))

    def cursor_over(self, iterable: Operand) -> Cursor:
        source, counter = self.emit(primitives.iterate, iterable), self._counter(Constant(0))

        def advance(done: Block) -> Item:
            item = self.emit(primitives.next_, source, counter())
            self.require(self.emit(primitives.is_bound, item), done)
            return item

        return advance

    def _counter(
        self, start: Operand, step: Operand | None = None, state: Variable | None = None
    ) -> Callable[[], Operand]:
        """Each call gives the next number."""
        step, state = step or Constant(1), self.move(state or Variable(), start)
        add = primitives.count if _is_small(start) and _is_small(step) else primitives.BINARY["add"]

        def advance() -> Operand:
            current = self.variable(state)
            self.move(state, self.emit(add, state, step))
            return current

        return advance

    def _index(self, value: Operand) -> Operand:
        return value if _is_small(value) else self.emit(primitives.index, value)

    def _range(self, arguments: list[Operand]) -> Cursor:
        bounds = list(map(self._index, arguments))
        start, stop, step = [*([Constant(0)] * (len(bounds) == 1)), *bounds, Constant(1)][:3]
        sign = step.value if isinstance(step, Constant) else None
        if not sign:
            with self.when(self.emit(primitives.TEST["eq"], step, 0)):
                self.call(range, 0, 0, 0)  # for its error
            rises = self.emit(primitives.TEST["gt"], step, 0)
        counter = self._counter(start, step, state := Variable())

        def advance(done: Block) -> Item:
            for is_rising in [sign > 0] if isinstance(sign, int) and sign else self.sides(rises):
                self.require(self.emit(primitives.TEST["lt" if is_rising else "gt"], state, stop), done)
            return counter()

        return advance

    def _is_unit_range(self, node: ast.expr) -> bool:
        return (
            self.builtin_call(node) is range
            and isinstance(node, ast.Call)
            and len(node.args) in (1, 2)
            and not node.keywords
        )

    def _reversed_range(self, arguments: list[Operand]) -> Cursor:
        bounds = [self._index(bound) for bound in [Constant(0), *arguments][-2:]]
        stop, start = (self.emit(primitives.BINARY["sub"], bound, 1) for bound in bounds)
        return self._range([start, stop, Constant(-1)])

    def _enumerate(self, node: ast.Call) -> Cursor:
        if len(node.args) == 1:
            items, start = self.cursor(node.args[0]), Constant(0)
        else:
            iterable, given = self.values(node.args, node)
            start, items = self._index(given), self.cursor_over(iterable)  # type: ignore[assignment]
        counter = self._counter(start)
        return lambda done: (items(done), counter())[::-1]

    def _zip(self, node: ast.Call) -> Cursor:
        # Python evaluates every argument before it asks any for its iterator.
        parts = [self.cursor(each) if self.builtin_call(each) is range else self.value(each) for each in node.args]
        cursors = [part if callable(part) else self.cursor_over(part) for part in parts]
        return lambda done: tuple(cursor(done) for cursor in cursors)

    # Comprehensions

    def comprehend(self, node: Comprehension, innermost: Callable[[], None], *, is_lazy: bool = False) -> None:
        if any(clause.is_async for clause in node.generators):
            self.refuse("An `async` comprehension")
        first = self.cursor(node.generators[0].iter)
        scope = Scope(node, self.scope.function, self.scope.class_name, self.scope)

        def nest(cursor: Cursor, clause: ast.comprehension, *rest: ast.comprehension) -> None:
            def body(item: Item) -> None:
                self.assign(clause.target, item)
                skipped = Block()
                for condition in clause.ifs:
                    self.test(condition, onward := Block(), skipped)
                    self.start(onward)
                nest(self.cursor(rest[0].iter), *rest) if rest else innermost()
                self.place(skipped)

            self.each_of(cursor, body)

        with self.within(scope), self.handled_by(self.generator_handler() if is_lazy else self.handler):
            for name in dict.fromkeys(map(scope.mangled, bound_names(each.target for each in node.generators))):
                self.declare(name, self.variable())
            with self.keeping(scope.variables.values()):
                nest(first, *node.generators)

    def generator_handler(self) -> Block:
        with self.aside(handler := Block()), self.heated(-100):
            self.leave(primitives.raise_again, self.call(helpers.leaving_generator, self.emit(primitives.catch)))
        return handler

    def value_GeneratorExp(self, node: ast.GeneratorExp) -> Operand:
        """One that no loop here consumes is Python's own."""
        if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
            return self.value_in_python(node)
        first, *others = node.generators
        rest = copy.copy(node)
        rest.generators = [
            ast.comprehension(first.target, ast.copy_location(ast.Constant(None), node), first.ifs, first.is_async),
            *others,
        ]
        return self.call(self.closure(rest), self.call(iter, self.iterable(first.iter)))

    def _each_generated(self, node: ast.GeneratorExp, body: Body) -> None:
        scope, handler = self.scope, self.handler

        def give() -> None:
            item = self.item(node.elt)
            with self.within(scope), self.handled_by(handler):
                body(item)

        self.comprehend(node, give, is_lazy=True)

    def item(self, node: ast.expr) -> Item:
        """A value that may be unpacked. It is a copy, since the targets may be the very variables that it reads."""
        if isinstance(node, ast.Tuple) and not has_star(node.elts):
            return tuple(self.item(element) for element in node.elts)
        value = self.value(node)
        return self.variable(value) if isinstance(node, ast.Name) else value

    def collected(self, node: ast.expr) -> Variable:
        items = self.emit(primitives.new_list)
        self.each(node, lambda item: self._add(primitives.append, items, self.built(item)))
        return items

    def _add(self, primitive: Primitive, *operands: Operand) -> None:
        self.emit(primitive, *operands)

    def value_ListComp(self, node: ast.ListComp) -> Operand:
        items = self.emit(primitives.new_list)
        self.comprehend(node, lambda: self._add(primitives.append, items, self.value(node.elt)))
        return items

    def value_SetComp(self, node: ast.SetComp) -> Operand:
        members = self.emit(primitives.new_set)
        self.comprehend(node, lambda: self._add(primitives.add_member, members, self.value(node.elt)))
        return members

    def value_DictComp(self, node: ast.DictComp) -> Operand:
        table = self.emit(primitives.new_dict)
        self.comprehend(node, lambda: self._add(primitives.set_item, table, *self.values([node.key, node.value], node)))
        return table
