"""Find the syntax tree that a code object was compiled from, and make sure that it still is."""

from __future__ import annotations
import __future__

import ast
import collections
import contextlib
import copy
import dis
import functools
import importlib
import inspect
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from dy2static.common.errors import ConversionError, Position
from dy2static.common.threads import quietly
from dy2static.transformers.recovery import recovered_lines
from dy2static.transformers.roles import CodeMap

FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag
MAX_PARSED_FILES = 32
_TIMING_CALL = re.compile(r"get_ipython\(\)\.run_(?:cell|line)_magic\('time', (.*)\)$")

_received: dict[str, list[str]] = {}
_FunctionCodes = dict[tuple[int, str], CodeType]  # the outermost with each first line and name


@dataclass(frozen=True)
class Definition:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    class_name: str | None  # of the innermost class around it
    top: ast.stmt  # the statement of the module that holds it


outlined: CodeMap[Definition] = CodeMap()  # functions that the compiler has made of parts of the user's


def position_of(code: CodeType) -> Position:
    """The line of the `def`, which comes after those of the decorators."""
    if not linecache.getline(code.co_filename, code.co_firstlineno).lstrip().startswith("@"):
        return Position(code.co_filename, code.co_firstlineno, code.co_name)
    lines = enumerate(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :], code.co_firstlineno)
    heading = re.compile(rf"\s*(async\s+)?def\s+{re.escape(code.co_name)}\b")
    line = next((number for number, text in lines if heading.match(text)), code.co_firstlineno)
    return Position(code.co_filename, line, code.co_name)


def position_of_result(code: CodeType) -> Position:
    """The line of the function's only `return`, or else of its `def`."""
    lines = {
        step.positions.lineno for step in dis.get_instructions(code) if step.opname == "RETURN_VALUE" and step.positions
    }
    line = lines.pop() if len(lines) == 1 else None
    return Position(code.co_filename, line, code.co_name) if line else position_of(code)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """A code object and all those inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def compile_quietly(tree: ast.Module, filename: str, flags: int) -> CodeType:
    """Python has already given its warnings about the user's code."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = quietly(lambda: compile(tree, filename, "exec", flags, dont_inherit=True))
    return code


class _File:
    """A source file or notebook cell, parsed and compiled once for all its functions."""

    def __init__(self, name: str, lines: tuple[str, ...]) -> None:
        self.name, self.lines = name, lines
        self.tree = self._parse()
        self._tree_under_pytest: ast.Module | None = None
        self._compiled: dict[tuple[ast.AST, int], _FunctionCodes] = {}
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
        return quietly(lambda: ast.parse("".join(self.lines), self.name))

    def find(self, function: FunctionType) -> Definition | None:
        """The definition on the function's first line that compiles to code with the same behaviour."""
        code = function.__code__
        on_line = self.definitions.get(code.co_firstlineno, ())
        found = [each for each in on_line if isinstance(each.node, ast.Lambda) == (code.co_name == "<lambda>")]
        wanted, flags = behaviour(code), code.co_flags & FUTURE_FLAGS
        for tree in self._trees(function, found):
            for definition in found:
                if len(found) > 1:
                    compiled = self._compile_lambda(definition.node, tree, flags)
                else:
                    name = getattr(definition.node, "name", "<lambda>")
                    compiled = self._compile(tree, flags).get((code.co_firstlineno, name))
                if compiled and behaviour(compiled) == wanted:
                    return definition
        return None

    def _trees(self, function: FunctionType, found: list[Definition]) -> Iterator[ast.Module | ast.stmt]:
        """What may have been compiled to give the function."""
        # IPython compiles a cell one statement at a time, which changes how imported modules' functions are called.
        yield from dict.fromkeys(definition.top for definition in found)
        yield self.tree
        if "@pytest_ar" in function.__globals__:
            if not self._tree_under_pytest:
                tree, config = self._parse(), getattr(function.__globals__.get("__loader__"), "config", None)
                rewrite_asserts = sys.modules["_pytest.assertion.rewrite"].rewrite_asserts
                quietly(rewrite_asserts, tree, "".join(self.lines).encode(), self.name, config)
                self._tree_under_pytest = tree
            yield self._tree_under_pytest

    def _compile(self, tree: ast.Module | ast.stmt, flags: int) -> _FunctionCodes:
        if (tree, flags) not in self._compiled:
            self._compiled[tree, flags] = _function_codes(tree, self.name, flags)
        return self._compiled[tree, flags]

    def _compile_lambda(self, node: ast.AST, tree: ast.Module | ast.stmt, flags: int) -> CodeType | None:
        """The code of one among several lambdas on a line, told from the others by moving it past the file's end."""
        assert isinstance(node, ast.Lambda)
        offset, moved = len(self.lines), copy.copy(node)
        moved.lineno, moved.end_lineno = node.lineno + offset, (node.end_lineno or 0) + offset
        moved.body = ast.increment_lineno(copy.deepcopy(node.body), offset)
        return _function_codes(_with(tree, node, moved), self.name, flags).get((moved.lineno, "<lambda>"))


def _with(tree: Any, old: ast.expr, new: ast.expr) -> Any:
    """A copy of the tree with one node replaced. Other threads may be reading the original."""
    if isinstance(tree, list):
        return [_with(child, old, new) for child in tree]
    if tree is old:
        return new
    if not isinstance(tree, ast.AST) or (getattr(tree, "end_lineno", None) or old.lineno) < old.lineno:
        return tree
    copied = copy.copy(tree)
    vars(copied).update((name, _with(value, old, new)) for name, value in ast.iter_fields(tree))
    return copied


def _function_codes(tree: ast.Module | ast.stmt, filename: str, flags: int) -> _FunctionCodes:
    module = tree if isinstance(tree, ast.Module) else ast.Module([tree], [])
    codes: _FunctionCodes = {}
    for code in nested_codes(compile_quietly(module, filename, flags)):
        codes.setdefault((code.co_firstlineno, code.co_name), code)
    return codes


def behaviour(value: object) -> object:
    """All of a code object or constant that decides what it does: not its name, its file or its lines."""
    if isinstance(value, CodeType):
        counts = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount)
        names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
        flags = value.co_flags & ~inspect.CO_ITERABLE_COROUTINE
        return counts, names, flags, value.co_code, value.co_exceptiontable, behaviour(value.co_consts)
    if isinstance(value, (tuple, frozenset)):
        return type(value)([behaviour(item) for item in value])
    return type(value), repr(value) if isinstance(value, (float, complex, slice)) else value


@functools.lru_cache(MAX_PARSED_FILES)
def _parsed(name: str, lines: tuple[str, ...]) -> _File:
    return _File(name, lines)


def _versions(function: FunctionType) -> Iterator[list[str]]:
    """The lines of the function's file: as Python remembers them, and then as they are now."""
    name = function.__code__.co_filename
    if name.startswith("<frozen "):
        name = function.__globals__.get("__file__", name)
    yield linecache.getlines(name, function.__globals__)
    with contextlib.suppress(OSError):
        yield inspect.findsource(function.__code__)[0]
    if name == "<dynamic-code>":  # as cloudpickle calls every file
        yield from (lines for lines in _received.copy().values() if len(lines) >= function.__code__.co_firstlineno)
    if name == "<dynamic-code>" or name.startswith("<timed "):
        yield from _timed_cells()


def cells() -> dict[str, list[str]]:
    """The source that Python holds in memory alone, such as a notebook's, by file name."""
    return {name: entry[2] for name, entry in linecache.cache.copy().items() if len(entry) == 4 and entry[1] is None}


def receive(sources: Mapping[str, list[str]]) -> None:
    """Take in the source of functions that another process has sent."""
    _received.update(sources)
    for name, lines in sources.items():
        if not linecache.getlines(name):
            linecache.cache[name] = (sum(map(len, lines)), None, lines, name)


def _timed_cells() -> Iterator[list[str]]:
    """IPython keeps the text under `%%time` only as an argument of the call that it makes of the cell."""
    for lines in reversed(cells().values()):
        for call in filter(None, map(_TIMING_CALL.search, lines)):
            with contextlib.suppress(ImportError, SyntaxError, ValueError):
                inputs = importlib.import_module("IPython.core.inputtransformer2").TransformerManager()
                text = inputs.transform_cell(ast.literal_eval(f"({call[1]},)")[-1])
                yield text.splitlines(keepends=True)


def find_definition(function: FunctionType) -> Definition:
    code, has_source = function.__code__, False
    if known := outlined.get(code):
        return known
    for lines in filter(None, _versions(function)):
        # Python 3.13.0 keeps the text of `python -c` under this name, which `exec` gives its code too.
        has_source = code.co_filename != "<string>"
        with contextlib.suppress(SyntaxError):
            if definition := _parsed(code.co_filename, tuple(lines)).find(function):
                return definition
    if not has_source and (lines := recovered_lines(code)):
        with contextlib.suppress(SyntaxError):
            if definition := _parsed(code.co_filename, tuple(lines)).find(function):
                return definition
    if has_source and code.co_filename.startswith("<frozen "):
        reason = f"`{code.co_qualname}` is built into this Python, from other source than is installed with it."
        fix = "call it outside the compiled function."
    elif has_source:
        reason = (
            f"the source of `{code.co_qualname}` does not match its code: the file has changed since it was loaded."
        )
        fix = "reload the module or restart Python. A function whose code another tool rewrites cannot be converted."
    else:
        reason = f"the source of `{code.co_qualname}` is not available."
        fix = "define the function in a file or a notebook cell, rather than with `exec` or at a bare prompt."
    raise ConversionError(reason, fix, position_of(code))
