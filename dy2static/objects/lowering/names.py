"""Reads and assigns names, and makes the functions that a function defines.

def scaled(xs, k):                  cell = new_cell(k)          # since the lambda captures it
    return map(lambda x: k * x, xs) new_function(<lambda>, globals, (cell,))
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn, TypeAlias, cast

from dy2static.common.errors import ConversionError, Position
from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.graph import Constant, Operand, Variable
from dy2static.objects.ir.types import UNBOUND
from dy2static.objects.lowering.builder import Builder
from dy2static.transformers.source import FUTURE_FLAGS, Definition, compile_quietly, find_definition

Captured: TypeAlias = set[tuple[ast.AST, str]]  # the variables that need cells, each by its scope's node and its name
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS: dict[type, str] = {ast.GeneratorExp: ".<genexpr>"}
if sys.version_info < (3, 12):
    _COMPREHENSIONS |= {ast.ListComp: ".<listcomp>", ast.SetComp: ".<setcomp>", ast.DictComp: ".<dictcomp>"}
_WRAPPER, STATEMENT = "dy2static_wrapper", "dy2static_statement"
_READ_THEIR_CALLER = ("locals", "eval", "exec", "breakpoint")


def builtins_of(function: FunctionType) -> dict[str, object]:
    return cast("dict[str, object]", cast(Any, function).__builtins__)  # mypy's cache forgets this attribute


def parameter_names(code: CodeType) -> tuple[str, ...]:
    """Positional, keyword-only, and then `*args` and `**kwargs`."""
    stars = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]


class Definitions:
    """Finds the syntax of functions, also of those whose code was compiled here."""

    def __init__(self) -> None:
        self.known: dict[int, tuple[CodeType, Definition]] = {}

    def of(self, function: FunctionType) -> Definition:
        if id(function.__code__) not in self.known:
            self.known[id(function.__code__)] = function.__code__, _field_setter(function) or find_definition(function)
        return self.known[id(function.__code__)][1]


def _field_setter(function: FunctionType) -> Definition | None:
    """The `__init__` of a dataclass has no source. This writes one, and checks that it has the same code."""
    code = function.__code__
    if code.co_name != "__init__" or not code.co_filename.startswith("<") or not code.co_argcount:
        return None
    owner, *fields = code.co_varnames
    if not all(name.isidentifier() for name in code.co_varnames):
        return None
    body = [f"{owner}.{name} = {name}" for name in fields] + [f"{owner}.__post_init__()"] * (
        "__post_init__" in code.co_names
    )
    tree = ast.parse("\n ".join([f"def __init__({', '.join(code.co_varnames)}):", *(body or ["pass"])]))
    written, node = _inner_code(compile_quietly(tree, code.co_filename, 0)), tree.body[0]
    assert isinstance(node, ast.FunctionDef)
    is_same = (written.co_code, written.co_names) == (code.co_code, code.co_names)
    return Definition(node, None, node) if is_same and set(code.co_consts) <= {None} else None


@dataclass(eq=False)
class Scope:
    """A function's variables, or a comprehension's. For the names in `cells`, the variable holds a cell."""

    node: ast.AST
    function: FunctionType
    class_name: str | None
    outer: Scope | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    cells: set[str] = field(default_factory=set)
    functions: dict[str, FunctionType] = field(default_factory=dict)  # like those that it defines, but for their cells

    def chain(self) -> Iterator[Scope]:
        yield self
        if self.outer:
            yield from self.outer.chain()

    def owner(self, name: str) -> Scope | None:
        return next((scope for scope in self.chain() if name in scope.variables), None)

    def mangled(self, name: str) -> str:
        prefix = (self.class_name or "").lstrip("_")
        is_private = prefix and name.startswith("__") and not name.endswith("__")
        return sys.intern(f"_{prefix}{name}" if is_private else name)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that bind and read in the same scope as these: no bodies of definitions, or comprehensions' targets."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            children = [each for each in children if each is not node.body and not isinstance(each, ast.stmt)]
        pending += [each for each in children if not (isinstance(node, ast.comprehension) and each is node.target)]


def bound_names(roots: Iterable[ast.AST]) -> Iterator[str]:
    for node in own_nodes(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif not isinstance(node, ast.Name) and isinstance(
            name := getattr(node, "rest", None) or getattr(node, "name", None), str
        ):
            yield name


def _inner_code(code: CodeType, name: str | None = None) -> CodeType:
    return [each for each in code.co_consts if isinstance(each, CodeType) and name in (None, each.co_name)][-1]


def _requalified(constant: object, old: str, new: str) -> object:
    """Nested code as it would be named in the user's function. A class's body has its name as a constant too."""
    if isinstance(constant, CodeType):
        constants = tuple(_requalified(each, old, new) for each in constant.co_consts)
        return constant.replace(co_qualname=constant.co_qualname.replace(old, new), co_consts=constants)
    return constant.replace(old, new) if isinstance(constant, str) and old in constant else constant


class Names(Builder):
    scope: Scope

    def __init__(self, definitions: Definitions, captured: Captured) -> None:
        super().__init__()
        self.definitions, self.captured = definitions, captured
        self.builtins: dict[str, object] = {}
        self.reassigned: set[str] = set()  # by a walrus or as globals, which may happen in the middle of an expression

    def at(self, node: ast.expr | ast.stmt | ast.excepthandler) -> None:
        code = self.scope.function.__code__
        self.position = Position(code.co_filename, node.lineno, code.co_name, self.position and self.position.caller)

    def refuse(self, what: str) -> NoReturn:
        raise ConversionError(f"{what} cannot be compiled.", "keep that part outside.", self.position)

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def declare(self, name: str, variable: Variable) -> None:
        """Add a variable to the scope, with what it starts as."""
        if (self.scope.node, name) in self.captured:
            self.scope.cells.add(name)
            variable = self.move(Variable(variable.name and f"{name}_cell"), self.emit(primitives.new_cell, variable))
        self.scope.variables[name] = variable

    def open_function(
        self, callee: Variable, parameters: list[Variable], *, is_inlined: bool = False
    ) -> list[ast.stmt]:
        """Declare the variables of the scope's function, and give its body."""
        scope, code, node = self.scope, self.scope.function.__code__, self.scope.node
        assert isinstance(node, (ast.FunctionDef, ast.Lambda))
        body: list[ast.stmt]
        body = [ast.copy_location(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body
        assigned = dict.fromkeys(map(scope.mangled, bound_names(body)))
        given = dict(zip(parameter_names(code), parameters))
        declared = self._declared(body)
        for name in given | assigned:
            if name in code.co_varnames + code.co_cellvars and name not in declared:
                self.declare(name, given.get(name) or (self.variable() if is_inlined else Variable(name)))
        for place, name in enumerate(code.co_freevars):
            scope.variables[name] = self.emit(primitives.closure_cell, callee, place)
            scope.cells.add(name)
        walruses = (each.target.id for each in own_nodes(body) if isinstance(each, ast.NamedExpr))
        self.reassigned |= {*map(scope.mangled, walruses), *(assigned.keys() - scope.variables.keys())}
        return body

    def _declared(self, body: list[ast.stmt]) -> set[str]:
        declarations = (each for each in own_nodes(body) if isinstance(each, (ast.Global, ast.Nonlocal)))
        return {self.scope.mangled(name) for each in declarations for name in each.names}

    def enter_call(self) -> None:
        """What follows is in another function, which a traceback is to show."""
        self.position = self.position and dataclasses.replace(self.position, caller=self.position)

    def builtin(self, name: str) -> object:
        """What the name means if it is one of Python's own, and else None. Native code checks that this lasts."""
        function = self.scope.function
        if self.scope.owner(name) or name in function.__globals__ or name in self.reassigned:
            return None
        found = builtins_of(function).get(name)
        if getattr(found, "__module__", None) != "builtins" or getattr(found, "__name__", None) != name:
            return None
        self.builtins[name] = found
        return found

    def load(self, name: str) -> Operand:
        name, function = self.scope.mangled(name), self.scope.function
        if not (scope := self.scope.owner(name)):
            if name in _READ_THEIR_CALLER and name not in function.__globals__:
                self.refuse(f"`{name}`, which reads the frame of its caller,")
            if builtin := self.builtin(name):
                return Constant(builtin)
            return self.emit(primitives.load_global, function.__globals__, builtins_of(function), name)
        value = scope.variables[name]
        if name in scope.cells:
            value = self.emit(primitives.load_cell, value)
        is_free = not scope.outer and name in function.__code__.co_freevars
        self.emit(primitives.require_bound, value, (name, is_free))
        return self.variable(value) if name in self.reassigned else value

    def store(self, name: str, value: object) -> None:
        name = self.scope.mangled(name)
        if not (scope := self.scope.owner(name)):
            if value is UNBOUND:
                self.call(helpers.delete_global, self.scope.function.__globals__, name)
            else:
                self.emit(primitives.store_global, self.scope.function.__globals__, name, value)
        elif name in scope.cells:
            self.emit(primitives.store_cell, scope.variables[name], value)
        else:
            self.move(scope.variables[name], value)

    def closure(
        self, node: ast.FunctionDef | ast.Lambda | ast.GeneratorExp, *, has_frame_of_its_own: bool = True
    ) -> Variable:
        """The function that a definition without defaults, annotations or decorators makes."""
        function, class_name = self.scope.function, self.scope.class_name
        visible = dict.fromkeys(name for scope in self.scope.chain() for name in scope.variables)
        tree = ast.parse(f"class {class_name or '_'}:\n def {_WRAPPER}({', '.join(visible)}): pass")
        wrapper = tree.body[0].body[0]  # type: ignore[attr-defined]
        wrapper.body = [ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.expr) else node]
        if has_frame_of_its_own and isinstance(node, ast.FunctionDef) and self.scope.mangled(node.name) not in visible:
            wrapper.body.insert(0, ast.copy_location(ast.Global([node.name]), node))
        tree.body = tree.body if class_name else [wrapper]
        own = function.__code__
        code = _inner_code(compile_quietly(tree, own.co_filename, own.co_flags & FUTURE_FLAGS))
        outer = _inner_code(code) if class_name else code
        code = _inner_code(outer)
        old = outer.co_qualname if has_frame_of_its_own else code.co_qualname
        renamed = _requalified(code, f"{old}.<locals>", f"{own.co_qualname}.<locals>{self._comprehensions()}")
        assert isinstance(renamed, CodeType)
        code = renamed if has_frame_of_its_own else renamed.replace(co_name=own.co_name)
        if not isinstance(node, ast.GeneratorExp):
            self._register(code, node, has_frame_of_its_own)
        cells = self.emit(primitives.new_tuple, *map(self._cell_of, code.co_freevars))
        return self.emit(primitives.new_function, code, function.__globals__, cells)

    def _comprehensions(self) -> str:
        """Those around the current line that Python makes functions of, as they stand in a qualified name."""
        return "".join(_COMPREHENSIONS.get(type(scope.node), "") for scope in reversed(list(self.scope.chain())))

    def _register(self, code: CodeType, node: ast.FunctionDef | ast.Lambda, is_the_users: bool) -> None:
        last = node.body[-1] if isinstance(node, ast.FunctionDef) else node
        inner = last.value if isinstance(last, ast.Return) else last
        if is_the_users:
            self.definitions.known[id(code)] = (
                code,
                Definition(node, self.scope.class_name, self.definitions.of(self.scope.function).top),
            )
            cells = tuple(CellType() for _ in code.co_freevars)
            self.scope.functions[code.co_name] = FunctionType(code, self.scope.function.__globals__, closure=cells)
        elif isinstance(inner, (ast.FunctionDef, ast.Lambda)):
            self._register(_inner_code(code, getattr(inner, "name", "<lambda>")), inner, True)

    def _cell_of(self, name: str) -> Operand:
        scope = self.scope.owner(name)
        if not scope:
            self.refuse("`super()` outside a method")
        if name not in scope.cells:  # then the function is lowered again
            self.captured.add((scope.node, name))
        return scope.variables[name]

    def in_python(self, node: ast.stmt, **given: Operand) -> Variable:
        """Have Python run a statement, in a function that shares these variables. Gives what that returns."""
        names = list(dict.fromkeys(bound_names([node])))
        local = [name for name in names if self.scope.owner(self.scope.mangled(name))]
        declarations = [("nonlocal", local), ("global", [name for name in names if name not in local])]
        lines = [
            f"def {STATEMENT}({', '.join(given)}):",
            *(f"{word} {', '.join(each)}" for word, each in declarations if each),
        ]
        function = ast.parse("\n ".join([*lines, "pass"])).body[0]
        assert isinstance(function, ast.FunctionDef)
        function.body.append(node)
        return self.call(self.closure(function, has_frame_of_its_own=False), *given.values())
