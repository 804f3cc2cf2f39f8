"""Lowers calls. The builtins that loop or compare are spelled out, so that their items need not be objects.

min(a, b)       best = a; if b < best: best = b
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.graph import Block, Constant, Operand, Variable
from dy2static.objects.lowering.expressions import Item, folded, has_star
from dy2static.objects.lowering.iteration import Iteration
from dy2static.objects.lowering.sums import CorrectedSum

_ADDS_IN_ORDER = sys.version_info < (3, 12)  # later, `sum` compensates for rounding


class Calls(Iteration):
    def value_Call(self, node: ast.Call) -> Operand:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        is_bare = isinstance(node.func, ast.Name) and not self.scope.owner(node.func.id)
        if name in ("_getframe", "currentframe") or (is_bare and name in ("vars", "dir") and not node.args):
            self.refuse(f"`{name}`, which reads the frame of its caller,")
        if has_star(node.args) or any(keyword.arg is None for keyword in node.keywords):
            return self._spread_call(node)
        spell = getattr(self, f"spell_{name}", None) if self.builtin_call(node) else None
        if spell and (result := spell(node, *node.args, **{f"{each.arg}_": each.value for each in node.keywords})):
            return result  # type: ignore[no-any-return]
        if isinstance(node.func, ast.Attribute):
            return self._method_call(node, node.func)
        return self.emit(primitives.call, self.value(node.func), *self.arguments(node))

    def arguments(self, node: ast.Call) -> list[Operand]:
        keywords = Constant(tuple(sys.intern(each.arg) for each in node.keywords if each.arg))
        return [keywords, *self.values([*node.args, *(each.value for each in node.keywords)], node)]

    def _method_call(self, node: ast.Call, method: ast.Attribute) -> Operand:
        (owner,), name = self.values([method.value], method), self.scope.mangled(method.attr)
        is_single = len(node.args) == 1 and not node.keywords
        if is_single and name == "join" and isinstance(owner, Constant) and type(owner.value) is str:
            return self.emit(primitives.join, owner, self._gathered(node.args[0]))
        callee = self.emit(primitives.find_method, owner, name)
        keywords, *arguments = self.arguments(node)
        return self.emit(primitives.call_method, callee, keywords, owner, *arguments)

    def _spread_call(self, node: ast.Call) -> Operand:
        callee, first = self.value(node.func), node.args[0] if len(node.args) == 1 else None
        arguments = self.value(first.value) if isinstance(first, ast.Starred) else self.listed(node.args, node)
        keywords: Operand = Constant({})
        for place, keyword in enumerate(node.keywords):
            more = self.value(keyword.value)
            if keyword.arg:
                self.emit(primitives.set_item, table := self.emit(primitives.new_dict), keyword.arg, more)
                more = table
            keywords = self.call(helpers.merged_keywords, keywords, more) if place else more
        self.at(node)
        return self.emit(primitives.call_spread, callee, arguments, keywords)

    def _gathered(self, node: ast.expr) -> Operand:
        """An argument for a function that first makes a list of it."""
        return self.collected(node) if self.is_generated(node) else self.value(node)

    def is_generated(self, node: ast.expr) -> bool:
        """Whether Python would run a generator for the items, and `each` does not."""
        return isinstance(node, ast.GeneratorExp)

    # Builtins. Each gives None, having emitted nothing, for arguments that it does not cover.

    def spell_len(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        return None if others or len(arguments) != 1 else self.emit(primitives.length, *self.values(arguments, call))

    def spell_abs(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        is_plain = len(arguments) == 1 and not others
        return self.emit(primitives.UNARY["abs"], *self.values(arguments, call)) if is_plain else None

    def spell_globals(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        return None if arguments or others else Constant(self.scope.function.__globals__)

    def spell_super(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        code = self.scope.function.__code__
        if arguments or others:
            return None
        if self.scope.outer or not code.co_argcount or "__class__" not in code.co_freevars:
            self.refuse("`super()` outside the body of a method")
        return self.call(super, self.load("__class__"), self.load(code.co_varnames[0]))

    def _of_gathered(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        builtin = self.builtin_call(call)
        if len(arguments) != 1 or not self.is_generated(arguments[0]):
            return None
        if not all(isinstance(each, (ast.Constant, ast.Lambda)) for each in others.values()):
            return None
        items = self.collected(arguments[0])
        if builtin is list and not others:
            return items
        keywords = tuple(sys.intern(each.arg) for each in call.keywords if each.arg)
        return self.emit(primitives.call, builtin, keywords, items, *self.values(list(others.values()), call))

    spell_list = spell_tuple = spell_sorted = _of_gathered

    def spell_type(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        """A new class takes its module from the frame that makes it."""
        return self.value_in_python(call) if len(arguments) == 3 else None

    def spell_next(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        if (
            others
            or len(arguments) not in (1, 2)
            or not self.is_generated(arguments[0])
            or not all(map(folded, arguments[1:]))
        ):
            return None
        result, done = Variable(), Block()

        def take(item: Item) -> None:
            self.move(result, self.built(item))
            self.jump(done)

        self.each(arguments[0], take)
        self.move(result, self.call(next, self.call(iter, ()), *self.values(arguments[1:], call)))
        self.place(done)
        return result

    def spell_set(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        if others or len(arguments) != 1 or not self.is_generated(arguments[0]):
            return None
        members = self.emit(primitives.new_set)
        self.each(arguments[0], lambda item: self._add(primitives.add_member, members, self.built(item)))
        return members

    def spell_sum(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        start = arguments[1] if len(arguments) == 2 else ast.copy_location(ast.Constant(0), call)
        is_number = isinstance(start, ast.Constant) and type(start.value) in (int, float)
        if others or len(arguments) not in (1, 2) or not is_number:
            return None
        if not _ADDS_IN_ORDER and not self.is_generated(arguments[0]):
            return None
        corrected = None if _ADDS_IN_ORDER else CorrectedSum(self, self.value(start))
        total = self.variable(self.value(start))

        def add(item: Item) -> None:
            self.at(call)
            if corrected:
                corrected.add(self.built(item))
            else:
                self.move(total, self.emit(primitives.BINARY["add"], total, self.built(item)))

        self.each(arguments[0], add)
        return corrected.result() if corrected else total

    def _search(self, call: ast.Call, *arguments: ast.expr, **others: ast.expr) -> Operand | None:
        if others or len(arguments) != 1 or not self.is_generated(arguments[0]):
            return None
        wanted, result, found, done = self.builtin_call(call) is any, Variable(), Block(), Block()

        def look(item: Item) -> None:
            is_true = self.emit(primitives.truth, self.built(item))
            self.require(self.emit(primitives.not_, is_true) if wanted else is_true, found)

        self.each(arguments[0], look)
        self.move(result, not wanted)
        with self.aside(found):
            self.move(result, wanted)
            self.jump(done)
        self.place(done)
        return result

    spell_any = spell_all = _search

    def _extreme(self, call: ast.Call, *arguments: ast.expr, **options: ast.expr) -> Operand | None:
        builtin = self.builtin_call(call)
        if not arguments or options.keys() - ({"key_", "default_"} if len(arguments) == 1 else {"key_"}):
            return None
        # A generator's first iterable is evaluated before the options, which only these cannot show.
        is_generated = len(arguments) == 1 and self.is_generated(arguments[0])
        if is_generated and not all(isinstance(each, (ast.Constant, ast.Lambda)) for each in options.values()):
            return None
        values = [] if is_generated else self.values(arguments, call)
        given = dict(zip(options, self.values(list(options.values()), call)))
        best, best_rank = self.variable(), self.variable()
        is_better = primitives.TEST["lt" if builtin is min else "gt"]

        def consider(item: Item, is_first: bool | None = None) -> None:
            self.at(call)
            candidate = self.built(item)
            rank, better, worse = self._rank(candidate, given.get("key_")), Block(), Block()
            if is_first is None:
                self.require(self.emit(primitives.is_bound, best), better)
            if not is_first:
                self.require(self.emit(is_better, rank, best_rank if "key_" in given else best), worse)
            self.place(better)
            self.move(best, candidate)
            if "key_" in given:
                self.move(best_rank, rank)
            self.place(worse)

        if len(values) > 1:
            for place, value in enumerate(values):
                consider(value, place == 0)
            return best
        self.each(arguments[0], consider) if is_generated else self.each_of(self.cursor_over(values[0]), consider)
        self._if_unbound(best, lambda: given.get("default_") or self.call(builtin, ()))
        return best

    spell_min = spell_max = _extreme

    def _rank(self, item: Operand, key: Operand | None) -> Operand:
        if key is None:
            return item
        rank = Variable()
        for is_none in self.sides(self.emit(primitives.is_, key, None)):
            self.move(rank, item if is_none else self.call(key, item))
        return rank

    def _if_unbound(self, variable: Variable, otherwise: Callable[[], Operand]) -> None:
        for is_bound in self.sides(self.emit(primitives.is_bound, variable)):
            if not is_bound:
                self.move(variable, otherwise())
