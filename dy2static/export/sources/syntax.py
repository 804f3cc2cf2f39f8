"""Checks the source of a saved function, and compiles it. Nothing here runs it.

    class Tree:                                     # for private names, and else `_`
        def scope(limit):                           # the variables that it closes over
            def depth(self):
                return __own__(self).left           # the guard raises unless it is an object of a plain class

Code can reach only its arguments, its saved values and the tables of names.py, since every attribute is either in
those tables or behind a guard, and no name that it can bind hides a guard.
"""

from __future__ import annotations

import ast
import hashlib
import string
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from dy2static.common.threads import quietly
from dy2static.export.sources.names import ATTRIBUTES, SPECIAL_METHODS, is_reserved
from dy2static.transformers.source import compile_quietly, receive

FIELD_GUARD, SPECIAL_GUARD = "__own__", "__special__"
_NODES = frozenset(
    str.split("""FunctionDef Lambda arguments arg keyword Return Delete Assign AugAssign AnnAssign For While If With
    withitem Raise Try ExceptHandler Assert Global Nonlocal Expr Pass Break Continue BoolOp NamedExpr BinOp UnaryOp
    IfExp Dict Set List Tuple ListComp SetComp DictComp GeneratorExp comprehension Yield YieldFrom Compare Call
    FormattedValue JoinedStr Constant Attribute Subscript Starred Name Slice Match match_case MatchValue MatchSingleton
    MatchSequence MatchMapping MatchClass MatchStar MatchAs MatchOr""")
)
_SYMBOLS = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)


class Fault(NamedTuple):
    line: int
    what: str
    fix: str


def guard_for(node: ast.Attribute) -> str | None:
    if isinstance(node.ctx, ast.Load) and (node.attr in ATTRIBUTES or _formats_plainly(node)):
        return None
    return SPECIAL_GUARD if node.attr in SPECIAL_METHODS else FIELD_GUARD


def _formats_plainly(node: ast.Attribute) -> bool:
    """`str.format` reads attributes, unless its template is known not to ask."""
    if node.attr != "format" or not isinstance(node.value, ast.Constant) or not isinstance(node.value.value, str):
        return False
    parts = string.Formatter().parse(node.value.value)
    return not any("." in (field or "") or "{" in (spec or "") for _, field, spec, _ in parts)


def is_guarded(node: ast.Attribute) -> bool:
    match node.value:
        case ast.Call(ast.Name(name)):
            return guard_for(node) in (name, None)
    return guard_for(node) is None


def faults(root: ast.AST, line: int = 1) -> Iterator[Fault]:
    for node in ast.walk(root):
        line = getattr(node, "lineno", line)
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield Fault(line, "An import inside a function", "move it to the top of the module.")
        elif type(node).__name__ not in _NODES and not isinstance(node, _SYMBOLS):
            yield Fault(line, f"The syntax `{type(node).__name__}`", "keep it outside the functions that are saved.")
        elif isinstance(node, ast.MatchClass) and not ATTRIBUTES.issuperset(node.kwd_attrs):
            yield Fault(line, "A pattern that names a field", "match by position, or read the field in the case.")
        elif isinstance(node, ast.MatchValue) and any(isinstance(each, ast.Name) for each in ast.walk(node)):
            yield Fault(line, "A pattern that names a constant", "compare with it in the case's `if`.")
        elif isinstance(node, ast.Attribute) and not is_guarded(node):
            yield Fault(line, f"The attribute `{node.attr}` without its guard", "")
        for name in _identifiers(node):
            if is_reserved(name) or (name in SPECIAL_METHODS and isinstance(getattr(node, "ctx", None), ast.Store)):
                yield Fault(line, f"This use of `{name}`", "use ordinary attributes, and `type(x)` for a class.")


def _identifiers(node: ast.AST) -> list[str]:
    """All but the reserved names that are safe where they stand."""
    match node:
        case ast.Constant() | ast.arg("__class__") | ast.Attribute(_, "__name__", ast.Load()):
            return []
        case ast.Name(name, ast.Load()) if name in (FIELD_GUARD, SPECIAL_GUARD, "__class__"):
            return []
    fields = (value if isinstance(value, list) else [value] for _, value in ast.iter_fields(node))
    return [each for field in fields for each in field if isinstance(each, str)]


def checked_code(text: str, file: str) -> tuple[CodeType, list[str]]:
    """The function's code, and the variables that it may close over."""
    try:
        tree = quietly(lambda: ast.parse(text))
        match tree.body:
            case [ast.ClassDef(body=[ast.FunctionDef(body=[*_, ast.FunctionDef() | ast.Expr(ast.Lambda())]) as scope])]:
                for fault in faults(scope):
                    raise ValueError(f"line {fault.line} of a function is not allowed: {fault.what}")
                return _innermost(tree, text, file, 3), [each.arg for each in scope.args.args]
    except (SyntaxError, MemoryError) as error:  # the parser's word for too much nesting
        raise ValueError(f"the source of a function is damaged: {error}") from None
    raise ValueError("the source of a function does not define one")


def own_code(text: str) -> CodeType:
    """For the one function in a text of ours."""
    return _innermost(ast.parse(text), text, "guard", 1)


def _innermost(tree: ast.Module, text: str, file: str, depth: int) -> CodeType:
    name = f"<saved {file} {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    code = compile_quietly(tree, name, 0)
    receive({name: [f"{line}\n" for line in text.split("\n")]})  # for tracebacks, and for object code
    for _ in range(depth):
        code = [each for each in code.co_consts if isinstance(each, CodeType)][-1]
    return code
