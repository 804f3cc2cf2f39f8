"""The decorator, and the switches that say what it leaves alone."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from dy2static.ops.core.boxes import Model
from dy2static.staging import prelude
from dy2static.staging.python import calls, library_calls
from dy2static.static_function.function import BoundStaticFunction, StaticFunction, can_call_with
from dy2static.static_function.program_cache import compiler_for

if TYPE_CHECKING:
    from dy2static.static_function.typed import Decorator, M, P, R, TypedFunction

F = TypeVar("F", bound=Callable[..., Any])


@overload
def to_static(
    fn: None = None, input_spec: Any = None, *, backend: str = "native", full_graph: bool = True
) -> Decorator: ...


@overload
def to_static(fn: M, input_spec: Any = None, *, backend: str = "native", full_graph: bool = True) -> M: ...


@overload
def to_static(
    fn: Callable[P, R], input_spec: Any = None, *, backend: str = "native", full_graph: bool = True
) -> TypedFunction[P, R]: ...


def to_static(fn: Any = None, input_spec: Any = None, *, backend: str = "native", full_graph: bool = True) -> Any:
    """Compile a function, a method, or a Layer's `forward`. Use it as a decorator, with or without arguments.

    `input_spec` has an `InputSpec`, or lists, tuples and dicts of them, for each leading argument. With
    `full_graph=False`, a function that cannot be compiled whole is compiled in part, after one warning.
    """
    compiler_for(backend)  # a wrong name is reported at once
    decorate: Any = functools.partial(to_static, input_spec=input_spec, backend=backend, full_graph=full_graph)
    if fn is None:
        return decorate
    if isinstance(fn, Model):
        fn.forward = decorate(fn.forward)
        return fn
    if isinstance(fn, StaticFunction):
        return decorate(fn.dygraph_function, input_spec=input_spec or fn.function_spec.input_spec)
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(decorate(fn.__func__))
    if isinstance(fn, types.FunctionType):
        return StaticFunction(fn, input_spec, backend, full_graph)
    if isinstance(fn, types.MethodType) and isinstance(fn.__func__, types.FunctionType):
        return BoundStaticFunction(decorate(fn.__func__), fn.__self__)
    if not callable(fn):
        raise TypeError(f"to_static takes a function or method, not {type(fn).__name__}")
    if isinstance(type(fn).__call__, types.FunctionType):
        return decorate(fn.__call__)
    return decorate(functools.update_wrapper(prelude.calling(fn), fn, updated=()))


@overload
def convert(fn: M, input_spec: Any = None, **options: Any) -> M: ...
@overload
def convert(fn: Callable[P, R], input_spec: Any = None, **options: Any) -> TypedFunction[P, R]: ...
def convert(fn: Any, input_spec: Any = None, **options: Any) -> Any:
    """`to_static` as a call. Given `input_spec`, it builds the Program at once, without data."""
    converted: Any = to_static(fn, input_spec, **options)
    static: Any = converted.forward if isinstance(converted, Model) else converted
    if input_spec is not None and can_call_with(static, input_spec):
        static.get_program()
    return converted


@overload
def not_to_static(func: None = None) -> Callable[[F], F]: ...
@overload
def not_to_static(func: F) -> F: ...
def not_to_static(func: F | None = None) -> Any:
    """Leave a helper's control flow as Python. It then runs while its caller is compiled, on symbolic arrays."""
    if func is None:
        return not_to_static
    calls.left_as_python.add(getattr(func, "__func__", func))
    return func


def ignore_module(modules: Iterable[types.ModuleType]) -> None:
    """Treat every function of these modules, and of their submodules, as `not_to_static`."""
    listed = [modules] if isinstance(modules, types.ModuleType) else list(modules)
    if not all(isinstance(module, types.ModuleType) for module in listed):
        raise TypeError(f"ignore_module takes a list of modules, not {modules!r}")
    library_calls.ignored_modules.update(module.__name__ for module in listed)
