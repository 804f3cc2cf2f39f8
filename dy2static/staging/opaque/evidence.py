"""What the source of an opaque class shows for certain, with none of it staged."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
import types
from collections.abc import Iterator
from typing import Any


def is_method(cls: type, name: str) -> bool:
    return isinstance(inspect.getattr_static(cls, name, None), (types.FunctionType, types.MethodDescriptorType))


@functools.lru_cache(256)
def _tree(code: types.CodeType) -> ast.FunctionDef | None:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError, IndexError):
        return None
    return tree if isinstance(tree, ast.FunctionDef) and tree.name == code.co_name else None


def _definitions(cls: type, name: str) -> Iterator[ast.FunctionDef | None]:
    for base in cls.__mro__:
        if name in vars(base):
            method = vars(base)[name]
            is_partial = isinstance(method, functools.partialmethod) and not method.args
            method = inspect.unwrap(method.func if is_partial else method)
            yield _tree(method.__code__) if isinstance(method, types.FunctionType) else None


def _assignments(tree: ast.AST, target: str) -> list[str]:
    """The text of each value that is assigned to it. One that is bound in another way has an empty text."""
    plain = [each for each in ast.walk(tree) if isinstance(each, ast.Assign) and len(each.targets) == 1]
    values = {each.targets[0]: ast.unparse(each.value) for each in plain}
    named = (each for each in ast.walk(tree) if isinstance(each, (ast.Name, ast.Attribute)))
    return [values.get(each, "") for each in named if isinstance(each.ctx, ast.Store) and ast.unparse(each) == target]


def _iterated_by(tree: ast.FunctionDef) -> set[str]:
    """The text of each iterable whose items the generator yields as they are. Any other yield gives an empty one."""
    passed_on: dict[ast.AST, ast.expr] = {}
    for loop in (each for each in ast.walk(tree) if isinstance(each, ast.For) and isinstance(each.target, ast.Name)):
        item, nodes = ast.unparse(loop.target), list(ast.walk(loop))
        uses = [each for each in nodes if isinstance(each, ast.Name) and each.id == item]
        if len(uses) == 2 and not any(isinstance(each, (ast.Break, ast.Return)) for each in nodes):
            first = next((each for each in loop.body if isinstance(each, ast.Expr)), None)
            if first and ast.unparse(first) == f"yield {item}":
                passed_on[first.value] = loop.iter
    passed_on |= {each: each.value for each in ast.walk(tree) if isinstance(each, ast.YieldFrom)}
    yields = [each for each in ast.walk(tree) if isinstance(each, (ast.Yield, ast.YieldFrom))]
    texts = [ast.unparse(passed_on[each]) if each in passed_on else "" for each in yields]
    return {value for text in texts for value in (_assignments(tree, text) if text.isidentifier() else []) or [text]}


def relayed_attribute(cls: type) -> tuple[str, str] | None:
    """For a class that iterates over just what it was made of: the attribute that keeps that, and its parameter."""
    sources = (_iterated_by(tree) if tree else {""} for tree in _definitions(cls, "__iter__"))
    (source, *others) = next((each for each in sources if each != {"super().__iter__()"}), None) or {""}
    if others or not source.startswith("self.") or not source[len("self.") :].isidentifier():
        return None
    for tree in filter(None, _definitions(cls, "__init__")):
        if values := set(_assignments(tree, source)):
            parameter = "".join(each.arg for each in [*tree.args.posonlyargs, *tree.args.args][1:2])
            is_kept = values == {parameter} and not _assignments(tree, parameter)
            return (source[len("self.") :], parameter) if parameter and is_kept else None
    return None


def enters_itself(cls: type) -> bool:
    tree = next(_definitions(cls, "__enter__"), None)
    results = [ast.unparse(each) for each in ast.walk(tree) if isinstance(each, ast.Return)] if tree else []
    return tree is not None and set(results) == {"return self"} and isinstance(tree.body[-1], ast.Return)


def only_constructs(function: Any) -> bool:
    """Whether it is a function that just returns a new instance of a class that it names."""
    tree = _tree(function.__code__) if isinstance(function, types.FunctionType) else None
    match tree and tree.body[ast.get_docstring(tree) is not None :]:
        case [ast.Return(ast.Call(ast.Name(name)))]:
            return isinstance(function.__globals__.get(name), type)
    return False
