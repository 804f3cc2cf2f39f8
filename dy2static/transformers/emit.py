"""From a rewritten tree to a module on disk, and from its text to code that still points at the user's lines."""

from __future__ import annotations

import ast
import atexit
import contextlib
import functools
import inspect
import itertools
import os
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import CodeType

import gast

from dy2static.transformers.roles import Generated, Role, generated
from dy2static.transformers.source import FUTURE_FLAGS, compile_quietly, nested_codes
from dy2static.transformers.templates import Node, place, statement
from dy2static.transformers.unit import Unit

_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")
_module_numbers = itertools.count()


@functools.cache
def _folder(process: int) -> Path:
    """The process's own folder. Workers of `multiprocessing` skip `atexit`, but run that module's finalizers."""
    folder = tempfile.mkdtemp(prefix=f"dy2static-{process}-")

    def remove() -> None:
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    if workers := sys.modules.get("multiprocessing.util"):
        workers.Finalize(None, remove, exitpriority=0)
    return Path(folder)


def write_module(name: str, text: str) -> None:
    """The file is for people to read, so compiling goes on without it."""
    stem = re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
    with contextlib.suppress(OSError):
        if not _folder(os.getpid()).exists():
            _folder.cache_clear()
        (_folder(os.getpid()) / f"{stem}_{next(_module_numbers)}.py").write_text(text, encoding="utf-8")


def emit(unit: Unit, original: CodeType, nested_are_rewritten: bool) -> CodeType:
    tree = gast.gast_to_ast(gast.Module([_enclose(unit)], []))
    flags = original.co_flags & FUTURE_FLAGS
    text = ast.unparse(tree) + "\n"
    write_module(original.co_name, text)

    emitted = ast.parse(text, original.co_filename)
    _copy_positions(tree, emitted, (original.co_firstlineno, 0, original.co_firstlineno, 0))
    codes = nested_codes(compile_quietly(emitted, original.co_filename, flags))
    code = next(itertools.islice(codes, 3 if unit.class_name else 2, None))
    code = code.replace(co_flags=code.co_flags | original.co_flags & inspect.CO_ITERABLE_COROUTINE)
    labeller = _Labeller(unit, text, nested_are_rewritten, original)
    return labeller.label(code, "function", original.co_name, original.co_qualname)


def function_text(module_text: str) -> str:
    """The rewritten function alone, without what encloses it in its module."""
    [enclosure] = ast.parse(module_text).body
    node = getattr(enclosure, "body", [])[-1]
    return ast.unparse(node.body[-1] if isinstance(node, ast.ClassDef) else node) + "\n"


def _enclose(unit: Unit) -> Node:
    """Put the function where its names resolve as they did. This never runs: only the function's code is taken."""
    root, body = unit.root, [unit.root]
    if unit.class_name:
        # Leading underscores do not count in mangling, and keep the class from hiding a global of its name.
        name = "_" + unit.class_name
        while unit.is_taken(name):
            name = "_" + name
        body = [statement("class NAME: BODY", root, NAME=name, BODY=body)]
    elif root.name not in unit.free_names:
        body.insert(0, place(gast.Global([root.name]), root))
    names = [place(gast.Name(name, gast.Param(), None, None), root) for name in (unit.operators, *unit.free_names)]
    return statement("def NAME(NAMES): BODY", root, NAME=unit.fresh("enclosure"), NAMES=names, BODY=body)


def _copy_positions(source: ast.AST | None, target: ast.AST, position: tuple[int, ...]) -> None:
    """Give the parsed text the positions of the tree that it was written from, or of the nearest parent."""
    if type(source) is not type(target):
        source = None
    if target._attributes:
        if getattr(source, "end_col_offset", None) is not None:
            position = tuple([getattr(source, name) for name in _POSITION])
        vars(target).update(zip(_POSITION, position))
    for field, value in ast.iter_fields(target):
        twin = getattr(source, field, None)
        if isinstance(value, ast.AST):
            _copy_positions(twin, value, position)
        elif isinstance(value, list):
            for child_twin, child in itertools.zip_longest(twin or (), value):
                if isinstance(child, ast.AST):
                    _copy_positions(child_twin, child, position)


class _Labeller:
    """Names code objects as the user knows them, and records the role of each."""

    def __init__(self, unit: Unit, text: str, nested_are_rewritten: bool, original: CodeType) -> None:
        _, *nested = nested_codes(original)
        self.generators = {(c.co_firstlineno, c.co_name): c for c in nested if c.co_flags & inspect.CO_GENERATOR}
        self.unit, self.nested_are_rewritten = unit, nested_are_rewritten
        self.records = {role: Generated(role, unit.operators, text) for role in ("function", "block")}

    def label(self, code: CodeType, role: Role | None, name: str, qualname: str, prefix: str = "") -> CodeType:
        is_class = not code.co_flags & inspect.CO_OPTIMIZED
        prefix = prefix or (f"{qualname}." if is_class else f"{qualname}.<locals>.")
        constants = []
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                constant = self._label_nested(constant, name, qualname, prefix)
            elif is_class and isinstance(constant, str) and constant == code.co_qualname:
                constant = qualname
            constants.append(constant)
        code = code.replace(co_name=name, co_qualname=qualname, co_consts=tuple(constants))
        if role:
            original = self.generators.get((code.co_firstlineno, name)) if role == "function" else None
            generated[code] = replace(self.records[role], original=original) if original else self.records[role]
        return code

    def _label_nested(self, code: CodeType, name: str, qualname: str, prefix: str) -> CodeType:
        own_name = code.co_name
        own_qualname = own_name if code.co_qualname == own_name else prefix + own_name  # the first if it is global
        if not self.nested_are_rewritten:
            return self.label(code, None, own_name, own_qualname, prefix if own_name.startswith("<generic") else "")
        if self._is_block(code):
            return self.label(code, "block", name, qualname, prefix)
        if own_name.startswith("<") and own_name != "<lambda>":  # a comprehension, or the scope of type parameters
            return self.label(code, "block", own_name, own_qualname, prefix)
        return self.label(code, "function", own_name, own_qualname)

    def _is_block(self, code: CodeType) -> bool:
        if code.co_name != "<lambda>":
            return code.co_name in self.unit.generated
        if code.co_argcount or code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            return code.co_varnames[0] in self.unit.generated
        return "lambda_result" not in code.co_names
