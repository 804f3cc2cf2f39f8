"""Rewrite a function's code once, and make functions that run it on the original's globals and cells."""

from __future__ import annotations

import ast
import functools
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

import gast

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError
from dy2static.common.threads import Turns, with_more_frames
from dy2static.transformers import syntax
from dy2static.transformers.emit import emit, function_text
from dy2static.transformers.operators import PythonOperators
from dy2static.transformers.pipeline import control_flow_text, rewrite
from dy2static.transformers.pushing import PushYields, can_push
from dy2static.transformers.roles import CodeMap, Generated, generated
from dy2static.transformers.source import find_definition, position_of
from dy2static.transformers.stored import cached_rewrite
from dy2static.transformers.templates import statement
from dy2static.transformers.unit import Unit

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

EXTRA_FRAMES = 20_000  # the passes recurse over the tree, and an `elif` ladder is as deep as it is long

_rewritten: CodeMap[CodeType] = CodeMap()
_pushing: CodeMap[list[CodeType]] = CodeMap()  # empty where it is not possible
_originals: weakref.WeakKeyDictionary[Any, weakref.ref[FunctionType]] = weakref.WeakKeyDictionary()
_turns = Turns()


def transform(fn: F) -> F:
    """Rewrite the source of `fn`, and return a plain function that behaves like it.

    The result shares the globals, closure and defaults of `fn`. Decorators are not applied again.
    """
    if isinstance(fn, MethodType):
        return cast(F, MethodType(transform(fn.__func__), fn.__self__))
    if isinstance(fn, (staticmethod, classmethod)):
        return cast(F, type(fn)(transform(fn.__func__)))
    result = functools.update_wrapper(rebind(fn, PythonOperators()), fn)
    _originals[result] = weakref.ref(original_of(fn) or _python_function(fn))  # `__wrapped__` keeps it alive
    return cast(F, result)


def original_of(fn: object) -> FunctionType | None:
    """The function that a result of `transform` came from."""
    reference = _originals.get(fn) if isinstance(fn, FunctionType) else None
    return reference() if reference else None


def rebind(fn: Callable[..., Any], operators: PythonOperators) -> FunctionType:
    """A function that runs the rewritten code of `fn`, with `operators` as its hooks."""
    function = _python_function(fn)
    return _bind(function, *_rewritten_code(function), operators)


def rebind_pushing(function: FunctionType, operators: PythonOperators) -> FunctionType | None:
    """Like `rebind` for a generator function, but the result passes each item to its last keyword parameter.

    None if the generator cannot be run that way.
    """
    if record := generated.get(function.__code__):
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        if record.original is None or not cells.keys() >= set(record.original.co_freevars):
            return None
        function = _on_cells(function, record.original, cells)
    codes = _pushing.get(function.__code__)
    if codes is None:
        is_possible = _on_trees(lambda: can_push(_unit_of(function).root))
        codes = _pushing[function.__code__] = [_rewrite(function, pushes=True)] if is_possible else []
    return _bind(function, codes[0], cast(Generated, generated.get(codes[0])), operators) if codes else None


def _bind(function: FunctionType, code: CodeType, record: Generated, operators: PythonOperators) -> FunctionType:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    cells[record.operators] = CellType(operators)
    return _on_cells(function, code, cells)


def _on_cells(function: FunctionType, code: CodeType, cells: dict[str, CellType]) -> FunctionType:
    closure = tuple([cells[name] for name in code.co_freevars])
    result = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__, result.__qualname__ = function.__kwdefaults__, function.__qualname__
    return result


def generated_source(fn: Callable[..., Any], *, in_full: bool = False) -> str:
    """What the rewrite makes of the control flow of `fn`. `in_full`, it is the code that runs, with every hook."""
    function = _python_function(fn.__func__ if isinstance(fn, MethodType) else fn)
    function = original_of(function) or function
    _, record = _rewritten_code(function)
    if in_full or generated.get(function.__code__):
        return _on_trees(function_text, record.module_text)
    return _on_trees(lambda: control_flow_text(_unit_of(function)))


def _on_trees(work: Callable[..., T], *args: Any) -> T:
    """In Python 3.11 and 3.12, `ast.parse` can fail while another thread is in it too."""
    return _turns.take(lambda: with_more_frames(EXTRA_FRAMES, work, *args))


def _python_function(fn: object) -> FunctionType:
    if isinstance(fn, FunctionType):
        return fn
    if not callable(fn):
        raise TypeError(f"expected a function, not {type(fn).__name__}")
    raise ConversionError(f"{fn!r} is not a Python function, so it has no source.", "call it from a `def` or a lambda.")


def _rewritten_code(function: FunctionType) -> tuple[CodeType, Generated]:
    original = function.__code__
    if record := generated.get(original):
        return original, record
    code = _rewritten.get(original)
    if code is None or diagnostics.wants_code():
        code = _rewritten[original] = _rewrite(function)
    return code, cast(Generated, generated.get(code))


def _rewrite(function: FunctionType, *, pushes: bool = False) -> CodeType:
    code = function.__code__

    def run() -> CodeType:
        unit = _unit_of(function)
        if pushes:
            PushYields.run(unit)
        return emit(unit, code, rewrite(unit, code.co_qualname))

    try:
        return cached_rewrite(function, "pushing" if pushes else "plain", functools.partial(_on_trees, run))
    except (RecursionError, MemoryError, SyntaxError) as error:
        # The parser and the compiler report their limits on nesting in all three ways.
        if isinstance(error, SyntaxError) and "too many" not in error.msg:
            raise
        reason = f"`{code.co_qualname}` is nested too deeply for Python to compile once it is rewritten."
        fix = "move the innermost statements to a function, or give parts of a long expression names."
        raise ConversionError(reason, fix, position_of(code)) from None


def _unit_of(function: FunctionType) -> Unit:
    """A fresh tree of the function, without what was evaluated when it was defined."""
    definition, code = find_definition(function), function.__code__
    root = gast.ast_to_gast(definition.node)
    if isinstance(definition.node, ast.Lambda):
        arguments, body = root.args, statement("return BODY", root.body, BODY=root.body)
        root = statement("def lambda_(): BODY", root, BODY=body)
        root.args = arguments
    root.lineno = code.co_firstlineno
    root.decorator_list, root.type_params, root.returns = [], [], None
    root.args.defaults, root.args.kw_defaults = [], [None] * len(root.args.kwonlyargs)
    for parameter in syntax.parameters(root):
        parameter.annotation = None
    return Unit(root, definition.class_name, code.co_freevars)
