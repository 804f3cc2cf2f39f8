"""Lowers statements. What must run on the way out of a `try` or a `with` is repeated on each way out.

try: return f()         result = f()        on an exception: error = catch; g(); raise_again error
finally: g()            g(); return result
"""

from __future__ import annotations

import ast
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.graph import Block, Constant, Operand, Variable
from dy2static.objects.ir.types import UNBOUND
from dy2static.objects.lowering.calls import Calls
from dy2static.objects.lowering.expressions import OPERATORS, Item
from dy2static.objects.lowering.names import Captured, Definitions


@dataclass(frozen=True)
class Cleanup:
    run: Callable[[], None]
    handler: Block | None  # for what it raises itself


@dataclass(frozen=True)
class Loop:
    onward: Block
    after: Block


class Statements(Calls):
    def __init__(self, definitions: Definitions, captured: Captured) -> None:
        super().__init__(definitions, captured)
        self.enclosing: list[Cleanup | Loop] = []

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            self.at(node)
            lower = getattr(self, f"run_{type(node).__name__}", None)
            lower(node) if lower else self.refuse(f"A statement of the kind `{type(node).__name__}`")

    def _nothing(self, node: ast.stmt) -> None:
        pass

    run_Pass = run_Global = run_Nonlocal = _nothing

    def _in_python(self, node: ast.stmt) -> None:
        self.in_python(node)

    run_Import = run_ImportFrom = run_ClassDef = run_AsyncFunctionDef = _in_python

    def run_FunctionDef(self, node: ast.FunctionDef) -> None:
        annotations = (getattr(each, "annotation", None) for each in ast.iter_child_nodes(node.args))
        extras = (*node.decorator_list, *node.args.defaults, *node.args.kw_defaults, *annotations, node.returns)
        if any(extras) or getattr(node, "type_params", None):
            self.in_python(node)
        else:
            self.store(node.name, self.closure(node))

    def run_Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    # Assignments

    def run_Assign(self, node: ast.Assign) -> None:
        first, *others = node.targets
        is_unpacked = not others and isinstance(first, (ast.Tuple, ast.List))
        item = self.item(node.value) if is_unpacked else self.value(node.value)
        item = self.variable(item) if others else item
        for target in node.targets:
            self.assign(target, item)

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value))

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        def updated(old: Operand) -> Operand:
            return self.emit(primitives.IN_PLACE[OPERATORS[type(node.op)]], old, *self.values([node.value], node))

        target = node.target
        if isinstance(target, ast.Name):
            self.store(target.id, updated(self.load(target.id)))
        elif isinstance(target, ast.Attribute):
            owner, name = self.value(target.value), self.scope.mangled(target.attr)
            self.emit(primitives.set_attribute, owner, name, updated(self.emit(primitives.get_attribute, owner, name)))
        else:
            owner, key = self.value(target.value), self.key(target)
            self.set_item(owner, key, updated(self.get_item(owner, key)))

    def run_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.load(target.id)
                self.store(target.id, UNBOUND)
            elif isinstance(target, ast.Attribute):
                self.call(delattr, self.value(target.value), self.scope.mangled(target.attr))
            elif isinstance(target, ast.Subscript):
                self.emit(primitives.delete_item, *self.values([target.value, target.slice], target))
            else:
                self.run_Delete(ast.Delete(target.elts))  # type: ignore[attr-defined]

    # Branches and loops

    def run_If(self, node: ast.If) -> None:
        for side in self.sides(functools.partial(self.test, node.test)):
            self.run(node.body if side else node.orelse)

    def run_Match(self, node: ast.Match) -> None:
        subject, done = self.variable(self.value(node.subject)), Block()
        for case in node.cases:
            self._match(case.pattern, subject, missed := Block())
            if case.guard:
                self.test(case.guard, onward := Block(), missed)
                self.start(onward)
            self.run(case.body)
            self.jump(done)
            self.start(missed)
        self.place(done)

    def _match(self, pattern: ast.pattern, subject: Operand, missed: Block) -> None:
        if isinstance(pattern, ast.MatchValue):
            self.require(self.emit(primitives.TEST["eq"], subject, self.value(pattern.value)), missed)
        elif isinstance(pattern, ast.MatchSingleton):
            self.require(self.emit(primitives.is_, subject, pattern.value), missed)
        elif isinstance(pattern, ast.MatchAs):
            if pattern.pattern:
                self._match(pattern.pattern, subject, missed)
            if pattern.name:
                self.store(pattern.name, subject)
        elif isinstance(pattern, ast.MatchOr):
            matched = Block()
            for option in pattern.patterns:
                self._match(option, subject, other := Block())
                self.jump(matched)
                self.start(other)
            self.jump(missed)
            self.start(matched)
        else:
            self.require(self.emit(primitives.truth, self.match_in_python(pattern, subject)), missed)

    def match_in_python(self, pattern: ast.pattern, subject: Operand) -> Operand:
        statement = ast.increment_lineno(
            ast.parse("match dy2static_subject:\n case _: return True"), pattern.lineno - 1
        )
        statement.body[0].cases[0].pattern = pattern  # type: ignore[attr-defined]
        return self.in_python(statement.body[0], dy2static_subject=subject)

    def run_While(self, node: ast.While) -> None:
        after = Block()
        with self.loop() as done:
            self.test(node.test, onward := Block(), done)
            self.start(onward)
            self._loop_body(node, after)
        self.run(node.orelse)
        self.place(after)

    def run_For(self, node: ast.For) -> None:
        after = Block()

        def body(item: Item) -> None:
            self.assign(node.target, item)
            self._loop_body(node, after)

        self.each(node.iter, body)
        self.run(node.orelse)
        self.place(after)

    def _loop_body(self, node: ast.For | ast.While, after: Block) -> None:
        self.enclosing.append(loop := Loop(Block(), after))
        self.run(node.body)
        self.enclosing.pop()
        self.place(loop.onward)

    def run_Break(self, node: ast.Break | ast.Continue) -> None:
        place, loop = [(place, each) for place, each in enumerate(self.enclosing) if isinstance(each, Loop)][-1]
        with self.unwound(place):
            self.jump(loop.after if isinstance(node, ast.Break) else loop.onward)

    run_Continue = run_Break

    def run_Return(self, node: ast.Return) -> None:
        (value,) = self.values([node.value], node)
        value = self.variable(value) if any(isinstance(each, Cleanup) for each in self.enclosing) else value
        with self.unwound(0):
            self.leave(primitives.return_, value)

    @contextlib.contextmanager
    def unwound(self, depth: int) -> Iterator[None]:
        """Run the cleanups down to this depth, for a jump."""
        enclosing, handler = self.enclosing, self.handler
        for place in reversed(range(depth, len(enclosing))):
            if isinstance(cleanup := enclosing[place], Cleanup):
                self.enclosing, self.handler = enclosing[:place], cleanup.handler
                self.place(Block())
                cleanup.run()
        yield
        self.enclosing, self.handler = enclosing, handler
        self.start(Block())

    # Exceptions

    def run_Raise(self, node: ast.Raise) -> None:
        if not node.exc:
            return self.leave(primitives.raise_again, self.call(helpers.being_handled))
        with self.heated(-100):
            self.place(Block())
            error, cause = self.values([node.exc, node.cause], node)
            return self.leave(primitives.raise_, self.call(helpers.with_cause, error, cause) if node.cause else error)

    def run_Assert(self, node: ast.Assert) -> None:
        if sys.flags.optimize:
            return
        self.test(node.test, holds := Block(), fails := Block())
        with self.heated(-100):
            self.start(fails)
            self.leave(primitives.raise_, self.call(AssertionError, *self.values([node.msg] * bool(node.msg), node)))
        self.start(holds)

    @contextlib.contextmanager
    def _protected(self, on_error: Callable[[Variable], None], on_exit: Callable[[], None] | None) -> Iterator[None]:
        """`on_error` is given the exception, and must not run off its end."""
        handler = Block()
        self.enclosing.append(Cleanup(on_exit or (lambda: None), self.handler))
        with self.handled_by(handler):
            yield
        self.enclosing.pop()
        with self.aside(handler):
            on_error(self.emit(primitives.catch))
        if on_exit:
            on_exit()

    def _finally(self, run: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        """For a cleanup of the compiler's own, which does not look at the exception."""

        def on_error(error: Variable) -> None:
            run()
            self.leave(primitives.raise_again, error)

        return self._protected(on_error, run)

    def _handling(self, error: Variable) -> contextlib.AbstractContextManager[None]:
        outer = self.emit(primitives.swap_handled, error)
        return self._finally(lambda: self._add(primitives.swap_handled, outer))

    def run_Try(self, node: ast.Try) -> None:
        def on_error(error: Variable) -> None:
            with self._handling(error), self.heated(-100):
                self.run(node.finalbody)
            self.leave(primitives.raise_again, error)

        if not node.finalbody:
            return self._try_except(node)
        with self._protected(on_error, lambda: self.run(node.finalbody)):
            return self._try_except(node) if node.handlers else self.run(node.body)

    def _try_except(self, node: ast.Try) -> None:
        done = Block()

        def on_error(error: Variable) -> None:
            with self._handling(error):
                handled = Block()
                for clause in node.handlers:
                    self.at(clause)
                    missed = Block()
                    if clause.type:
                        self.require(self.emit(primitives.matches, error, self.value(clause.type)), missed)
                    self._except(clause, error)
                    self.jump(handled)
                    self.start(missed)
                self.leave(primitives.raise_again, error)
                self.start(handled)
            self.jump(done)

        with self._protected(on_error, None):
            self.run(node.body)
        self.run(node.orelse)
        self.place(done)

    def _except(self, clause: ast.ExceptHandler, error: Variable) -> None:
        if not (name := clause.name):
            return self.run(clause.body)
        self.store(name, error)
        with self._finally(lambda: self._forget(name)):
            return self.run(clause.body)

    def _forget(self, name: str) -> None:
        self.store(name, None)
        self.store(name, UNBOUND)

    def run_With(self, node: ast.With, start: int = 0) -> None:
        if start == len(node.items):
            return self.run(node.body)
        item, done = node.items[start], Block()
        (manager,) = self.values([item.context_expr], node)
        enter, leave = (self.emit(primitives.special_method, manager, name) for name in ("__enter__", "__exit__"))
        entered = self.call(enter)

        def on_exit() -> None:
            self.at(node)
            self.call(leave, *[Constant(None)] * 3)

        def on_error(error: Variable) -> None:
            self.at(node)
            with self._handling(error):
                traceback = self.emit(primitives.get_attribute, error, "__traceback__")
                is_swallowed = self.emit(primitives.truth, self.call(leave, self.call(type, error), error, traceback))
            self.branch(is_swallowed, done, raised := Block())
            self.start(raised)
            self.leave(primitives.raise_again, error)

        with self._protected(on_error, on_exit):
            if item.optional_vars:
                self.assign(item.optional_vars, entered)
            self.run_With(node, start + 1)
        return self.place(done)
