"""Lowers expressions other than calls and comprehensions, and the targets of assignments."""

from __future__ import annotations

import ast
import dis
import functools
import sys
from collections.abc import Sequence
from typing import TypeAlias, TypeGuard

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.graph import Block, Constant, Operand, Variable
from dy2static.objects.lowering.names import Names
from dy2static.transformers.source import compile_quietly, nested_codes

# A value, or the items of a tuple that is not built unless it must be.
Item: TypeAlias = "Operand | tuple[Item, ...]"

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"}
OPERATORS |= {ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"}
OPERATORS |= {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_RELATIONS = {ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "gt", ast.GtE: "ge"}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
_LITERAL_PARTS = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.operator, ast.unaryop, ast.Load)
_CONSTANT_CODE = {"RESUME", "LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST", "RETURN_VALUE"}


def _is_like_a_name(constant: object) -> TypeGuard[str]:
    """Python has one object for all such literals."""
    return type(constant) is str and constant.isascii() and f"_{constant}".isidentifier()


def folded(node: ast.expr) -> Constant | None:
    """The constant that Python's compiler makes of the expression, if it makes one."""
    if isinstance(node, ast.Constant):
        return Constant(sys.intern(node.value) if _is_like_a_name(node.value) else node.value)
    if not all(isinstance(part, _LITERAL_PARTS) for part in ast.walk(node)):
        return None
    if (
        isinstance(node, ast.UnaryOp)
        and isinstance(node.op, ast.USub)
        and type(getattr(node.operand, "value", None)) is int
    ):
        return Constant(ast.literal_eval(node))
    function = ast.parse("def constant(): return 0")
    function.body[0].body[0].value = node  # type: ignore[attr-defined]
    *_, code = nested_codes(compile_quietly(function, "<constant>", 0))
    return Constant(eval(code)) if {each.opname for each in dis.get_instructions(code)} <= _CONSTANT_CODE else None


def has_star(nodes: Sequence[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)


def _as_tuple(node: ast.List | ast.Set) -> ast.Tuple:
    return ast.copy_location(ast.Tuple(node.elts, ast.Load()), node)


class Expressions(Names):
    def value(self, node: ast.expr) -> Operand:
        self.at(node)
        lower = getattr(self, f"value_{type(node).__name__}", None)
        return folded(node) or (lower(node) if lower else self.value_in_python(node))

    def values(self, nodes: Sequence[ast.expr | None], then_at: ast.expr | ast.stmt) -> list[Operand]:
        values = [self.value(node) if node else Constant(None) for node in nodes]
        self.at(then_at)
        return values

    def value_in_python(self, node: ast.expr) -> Operand:
        if isinstance(node, (ast.Yield, ast.YieldFrom, ast.Await)):
            self.refuse("A generator or a coroutine")
        return self.in_python(ast.copy_location(ast.Return(node), node))

    def built(self, item: Item) -> Operand:
        return self.emit(primitives.new_tuple, *map(self.built, item)) if isinstance(item, tuple) else item

    def value_Name(self, node: ast.Name) -> Operand:
        return self.load(node.id)

    def value_NamedExpr(self, node: ast.NamedExpr) -> Operand:
        self.store(node.target.id, value := self.variable(self.value(node.value)))
        return value

    def value_Lambda(self, node: ast.Lambda) -> Operand:
        has_defaults = node.args.defaults or any(node.args.kw_defaults)
        return self.value_in_python(node) if has_defaults else self.closure(node)

    # Operators and tests

    def value_BinOp(self, node: ast.BinOp) -> Operand:
        return self.emit(primitives.BINARY[OPERATORS[type(node.op)]], *self.values([node.left, node.right], node))

    def value_UnaryOp(self, node: ast.UnaryOp) -> Operand:
        if not isinstance(node.op, ast.Not):
            return self.emit(primitives.UNARY[_UNARY[type(node.op)]], *self.values([node.operand], node))
        return self._negated(self.emit(primitives.truth, self.value(node.operand)))

    def _negated(self, test: Operand) -> Operand:
        return self.emit(primitives.not_, test)

    def value_IfExp(self, node: ast.IfExp) -> Operand:
        result = Variable()
        for side in self.sides(functools.partial(self.test, node.test)):
            self.move(result, self.value(node.body if side else node.orelse))
        return result

    def value_BoolOp(self, node: ast.BoolOp) -> Operand:
        result, done = Variable(), Block()
        for operand in node.values[:-1]:
            is_true = self.emit(primitives.truth, self.move(result, self.value(operand)))
            self.require(is_true if isinstance(node.op, ast.And) else self._negated(is_true), done)
        self.move(result, self.value(node.values[-1]))
        self.place(done)
        return result

    def value_Compare(self, node: ast.Compare, if_false: Block | None = None) -> Operand:
        """With `if_false`, it goes there unless the comparison holds."""
        result, done, left = Variable(), Block(), self.value(node.left)
        for relation, operand in zip(node.ops, node.comparators):
            is_searched = isinstance(relation, (ast.In, ast.NotIn)) and operand is node.comparators[-1]
            right = self.iterable(operand) if is_searched else self.value(operand)
            self.at(node)
            if type(relation) in _RELATIONS:
                table = primitives.TEST if if_false else primitives.COMPARE
                outcome: Operand = self.emit(table[_RELATIONS[type(relation)]], left, right)
            elif isinstance(relation, (ast.Is, ast.IsNot)):
                outcome = self.emit(primitives.is_, left, right)
            else:
                outcome = self.emit(primitives.contains, right, left)
            outcome = self._negated(outcome) if isinstance(relation, (ast.IsNot, ast.NotIn)) else outcome
            if if_false:
                self.require(outcome, if_false)
            elif len(node.ops) == 1:
                return outcome
            elif operand is node.comparators[-1]:
                self.move(result, outcome)
            else:
                self.require(self.emit(primitives.truth, self.move(result, outcome)), done)
            left = right
        self.place(done)
        return result

    def test(self, node: ast.expr, if_true: Block, if_false: Block) -> None:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self.test(node.operand, if_false, if_true)
        elif isinstance(node, ast.BoolOp):
            for operand in node.values[:-1]:
                onward = Block()
                self.test(operand, *((onward, if_false) if isinstance(node.op, ast.And) else (if_true, onward)))
                self.start(onward)
            self.test(node.values[-1], if_true, if_false)
        elif isinstance(node, ast.Compare):
            self.value_Compare(node, if_false)
            self.jump(if_true)
        elif constant := folded(node):
            self.jump(if_true if constant.value else if_false)
        else:
            self.branch(self.emit(primitives.truth, self.value(node)), if_true, if_false)

    # Displays

    def iterable(self, node: ast.expr) -> Operand:
        """A value that is only searched or looped over, so that a display of constants can be one itself."""
        if isinstance(node, ast.List) and not has_star(node.elts):
            return self.value(_as_tuple(node))
        return (isinstance(node, ast.Set) and self._frozen(node)) or self.value(node)

    def _frozen(self, node: ast.Set) -> Constant | None:
        """The very frozenset that Python made of a display, which settles the order of its members."""
        members = folded(_as_tuple(node))
        if not (members and isinstance(members.value, tuple)):
            return None
        wanted = set(map(repr, frozenset(members.value)))
        constants = (each for code in nested_codes(self.scope.function.__code__) for each in code.co_consts)
        return next(
            (Constant(each) for each in constants if type(each) is frozenset and set(map(repr, each)) == wanted), None
        )

    def listed(self, nodes: Sequence[ast.expr], at: ast.expr) -> Variable:
        if not has_star(nodes):
            return self.emit(primitives.new_list, *self.values(nodes, at))
        items = self.emit(primitives.new_list)
        for node in nodes:
            if isinstance(node, ast.Starred):
                self.call(list.extend, items, self.value(node.value))
            else:
                self.emit(primitives.append, items, self.value(node))
        return items

    def value_List(self, node: ast.List) -> Operand:
        constants = folded(_as_tuple(node)) if len(node.elts) > 4 else None
        return self.call(list, constants) if constants else self.listed(node.elts, node)

    def value_Tuple(self, node: ast.Tuple) -> Operand:
        if has_star(node.elts):
            return self.call(tuple, self.listed(node.elts, node))
        return self.emit(primitives.new_tuple, *self.values(node.elts, node))

    def value_Set(self, node: ast.Set) -> Operand:
        if len(node.elts) > 2 and (constants := self._frozen(node)):
            return self.call(set, constants)
        members = self.emit(primitives.new_set)
        for element in node.elts:
            if isinstance(element, ast.Starred):
                self.call(set.update, members, self.value(element.value))
            else:
                self.emit(primitives.add_member, members, self.value(element))
        return members

    def value_Dict(self, node: ast.Dict) -> Operand:
        keys, values = ([folded(each) if each else None for each in part] for part in (node.keys, node.values))
        if len(keys) > 2 and all(keys) and all(values):
            return self.call(dict.copy, {key.value: value.value for key, value in zip(keys, values) if key and value})
        table = self.emit(primitives.new_dict)
        for key, value in zip(node.keys, node.values):
            if key is None:
                table = self.call(helpers.merged, table, self.value(value))
            else:
                self.emit(primitives.set_item, table, *self.values([key, value], node))
        return table

    def value_JoinedStr(self, node: ast.JoinedStr) -> Operand:
        parts = self.values(node.values, node)
        return parts[0] if len(parts) == 1 else self.emit(primitives.join, "", self.built(tuple(parts)))

    def value_FormattedValue(self, node: ast.FormattedValue) -> Operand:
        value, spec = self.value(node.value), self.value(node.format_spec) if node.format_spec else ""
        value = self.call(_CONVERSIONS[node.conversion], value) if node.conversion in _CONVERSIONS else value
        return self.emit(primitives.format_, value, spec)

    # Attributes and items

    def value_Attribute(self, node: ast.Attribute) -> Operand:
        return self.emit(primitives.get_attribute, *self.values([node.value], node), self.scope.mangled(node.attr))

    def value_Slice(self, node: ast.Slice) -> Operand:
        return self.emit(primitives.new_slice, *self.values([node.lower, node.upper, node.step], node))

    def value_Subscript(self, node: ast.Subscript) -> Operand:
        if isinstance(node.slice, ast.Slice) and not node.slice.step:
            return self.emit(primitives.get_slice, *self.values([node.value, node.slice.lower, node.slice.upper], node))
        return self.get_item(self.value(node.value), self.key(node))

    def key(self, node: ast.Subscript) -> Operand | list[Operand]:
        """The indices of an array are kept apart, so that they need no tuple."""
        if isinstance(node.slice, ast.Tuple) and not has_star(node.slice.elts):
            return self.values(node.slice.elts, node)
        return self.values([node.slice], node)[0]

    def get_item(self, owner: Operand, key: Operand | list[Operand]) -> Operand:
        if isinstance(key, list) and key:
            return self.emit(primitives.get_element, owner, *key)
        return self.emit(primitives.get_item, owner, key or ())

    def set_item(self, owner: Operand, key: Operand | list[Operand], value: Operand) -> None:
        if isinstance(key, list) and key:
            self.emit(primitives.set_element, owner, value, *key)
        else:
            self.emit(primitives.set_item, owner, key or (), value)

    # Targets

    def assign(self, target: ast.expr, item: Item) -> None:
        if isinstance(target, (ast.Tuple, ast.List)):
            for element, part in zip(target.elts, self._unpacked(target.elts, item)):
                self.assign(element.value if isinstance(element, ast.Starred) else element, part)
            return
        value = self.built(item)
        if isinstance(target, ast.Name):
            self.store(target.id, value)
        elif isinstance(target, ast.Attribute):
            (owner,) = self.values([target.value], target)
            self.emit(primitives.set_attribute, owner, self.scope.mangled(target.attr), value)
        else:
            assert isinstance(target, ast.Subscript)
            self.set_item(self.value(target.value), self.key(target), value)

    def _unpacked(self, targets: list[ast.expr], item: Item) -> Sequence[Item]:
        if has_star(targets):
            star = [isinstance(target, ast.Starred) for target in targets].index(True)
            return self._around_star(self.built(item), star, len(targets) - star - 1)
        if isinstance(item, tuple) and len(item) == len(targets):
            return item
        items = self.emit(primitives.unpack, self.built(item), len(targets))
        return [self.emit(primitives.get_item, items, place) for place in range(len(targets))]

    def _around_star(self, value: Operand, before: int, after: int) -> Sequence[Item]:
        items, unusual, done = self.variable(value), Block(), Block()
        cls = self.call(type, items)
        with self.when(self.emit(primitives.is_, cls, tuple)):
            self.move(items, self.call(list, items))
            self.jump(is_list := Block())
        self.require(self.emit(primitives.is_, cls, list), unusual)
        self.place(is_list)
        self.require(self.emit(primitives.TEST["ge"], self.emit(primitives.length, items), before + after), unusual)
        rest = self.variable(self.emit(primitives.get_slice, items, before, -after or None))
        with self.aside(unusual):
            self.move(items, self.call(helpers.unpack, items, before + after + 1, before))
            self.move(rest, self.emit(primitives.get_item, items, before))
            self.jump(done)
        self.place(done)
        first, last = (
            [self.emit(primitives.get_item, items, at) for at in each] for each in (range(before), range(-after, 0))
        )
        return [*first, rest, *last]
