"""Find the syntax tree that a code object was compiled from, and make sure that it still is."""

from __future__ import annotations
import __future__

import ast
import collections
import contextlib
import functools
import inspect
import linecache
import operator
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType

from dy2static.errors import ConversionError, Position

FUTURE_FLAGS = functools.reduce(
    operator.or_, (getattr(__future__, name).compiler_flag for name in ("annotations", "barry_as_FLUFL"))
)
MAX_PARSED_FILES = 32

_CodesByLine = dict[int, list[CodeType]]


@dataclass(frozen=True)
class Definition:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    class_name: str | None  # of the innermost class around it
    top: ast.stmt  # the statement of the module that holds it


def position_of(code: CodeType) -> Position:
    return Position(code.co_filename, code.co_firstlineno, code.co_name)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """A code object and all those inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def compile_quietly(tree: ast.Module, filename: str, flags: int) -> CodeType:
    with _quiet():
        code: CodeType = compile(tree, filename, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def _quiet() -> contextlib.AbstractContextManager[object]:
    """Python has already given its warnings about the user's code."""
    return warnings.catch_warnings(action="ignore")


class _File:
    """A source file or notebook cell, parsed and compiled once for all its functions."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, self.lines = name, lines
        self.tree = self._parse()
        self._compiled: dict[tuple[object, int], _CodesByLine] = {}
        self.definitions: dict[int, list[Definition]] = collections.defaultdict(list)
        pending: list[tuple[ast.AST, str | None, ast.stmt]] = [(top, None, top) for top in self.tree.body]
        while pending:
            node, class_name, top = pending.pop()
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
                first = [*getattr(node, "decorator_list", ()), node][0]
                self.definitions[first.lineno].append(Definition(node, class_name, top))
            for child in ast.iter_child_nodes(node):
                inside = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
                pending.append((child, getattr(node, "name", None) if inside else class_name, top))

    def _parse(self) -> ast.Module:
        with _quiet():
            return ast.parse("".join(self.lines), self.name)

    def find(self, function: FunctionType) -> Definition | None:
        code = function.__code__
        is_lambda = code.co_name == "<lambda>"
        found = [
            d for d in self.definitions.get(code.co_firstlineno, ()) if isinstance(d.node, ast.Lambda) == is_lambda
        ]
        wanted = _behaviour(code)
        for compiled in self._compilations(function, found):
            same = [other for other in compiled.get(code.co_firstlineno, ()) if _behaviour(other) == wanted]
            if same and found:
                return found[0] if len(found) == 1 else _select_lambda(found, code if code in same else same[0])
        return None

    def _compilations(self, function: FunctionType, found: list[Definition]) -> Iterator[_CodesByLine]:
        """The file's code objects, for each way in which the function may have been compiled."""
        flags = function.__code__.co_flags & FUTURE_FLAGS
        # IPython compiles a cell one statement at a time, which changes how imported modules' functions are called.
        ways: list[ast.stmt | str] = ["module", *(definition.top for definition in found)]
        if "@pytest_ar" in function.__globals__:
            ways.append("pytest")
        for way in ways:
            if (way, flags) not in self._compiled:
                tree = ast.Module([way], []) if isinstance(way, ast.stmt) else self.tree
                if way == "pytest":
                    tree, config = self._parse(), getattr(function.__globals__.get("__loader__"), "config", None)
                    source = "".join(self.lines).encode()
                    with _quiet():
                        sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(tree, source, self.name, config)
                by_line = collections.defaultdict(list)
                for code in nested_codes(compile_quietly(tree, self.name, flags)):
                    by_line[code.co_firstlineno].append(code)
                self._compiled[way, flags] = by_line
            yield self._compiled[way, flags]


def _behaviour(value: object) -> object:
    """All of a code object or constant that decides what it does: not its name, its file or its lines."""
    if isinstance(value, CodeType):
        counts = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount)
        names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
        flags = value.co_flags & ~inspect.CO_ITERABLE_COROUTINE
        return counts, names, flags, value.co_code, value.co_exceptiontable, _behaviour(value.co_consts)
    if isinstance(value, (tuple, frozenset)):
        return type(value)([_behaviour(item) for item in value])
    return type(value), repr(value) if isinstance(value, (float, complex, slice)) else value


def _select_lambda(candidates: list[Definition], code: CodeType) -> Definition | None:
    """Among the lambdas on one line, the innermost whose body holds one of the code's instructions."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    holders = {}
    for candidate in candidates:
        body = candidate.node.body
        if isinstance(body, ast.expr):
            start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
            if any(start <= first and last <= end for first, last in spans):
                holders[start] = candidate
    return holders[max(holders)] if holders else None


_files: dict[str, _File] = {}


def _parsed(name: str, lines: list[str]) -> _File:
    file = _files.pop(name, None)
    _files[name] = file = file if file and (file.lines is lines or file.lines == lines) else _File(name, lines)
    if len(_files) > MAX_PARSED_FILES:
        del _files[next(iter(_files))]
    return file


def _versions(function: FunctionType) -> Iterator[list[str]]:
    """The lines of the function's file: as Python remembers them, and then as they are now."""
    name = function.__code__.co_filename
    if name.startswith("<frozen "):
        name = function.__globals__.get("__file__", name)
    yield linecache.getlines(name, function.__globals__)
    with contextlib.suppress(OSError):
        yield inspect.findsource(function.__code__)[0]


def find_definition(function: FunctionType) -> Definition:
    code, has_source = function.__code__, False
    for lines in filter(None, _versions(function)):
        has_source = True
        with contextlib.suppress(SyntaxError):
            if definition := _parsed(code.co_filename, lines).find(function):
                return definition
    if has_source:
        reason = (
            f"the source of `{code.co_qualname}` does not match its code: the file has changed since it was loaded."
        )
        fix = "reload the module or restart Python. A function whose code another tool rewrites cannot be converted."
    else:
        reason = f"the source of `{code.co_qualname}` is not available."
        fix = "define the function in a file or a notebook cell, rather than with `exec` or at a bare prompt."
    raise ConversionError(reason, fix, position_of(code))
