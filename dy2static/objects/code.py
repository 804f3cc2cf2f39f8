"""The object code of one decorated function, with that of all that it calls."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dy2static.common.threads import with_more_frames
from dy2static.objects import builds
from dy2static.objects.callees import Callees
from dy2static.objects.interpreter import OWN_FRAMES, Interpreter, without_own_frames
from dy2static.objects.ir.graph import Graph, Op
from dy2static.objects.lowering.names import parameter_names

if TYPE_CHECKING:
    from dy2static.objects.native.linking import Linker


class ObjectCode:
    """Raises `ConversionError` if the function has no source, or does what object code cannot."""

    def __init__(self, callees: Callees, *, is_native: bool) -> None:
        self.callees, self.name = callees, callees.root.__name__
        callees.lower(callees.root)
        self.linker: Linker | None = None
        self.is_python = is_native and not builds.IS_KNOWN
        if is_native and not self.is_python:
            from dy2static.objects.native import linking

            self.linker = linking.Linker(callees)
        self.call = callees.root if self.is_python else (self.linker or _Interpreted(callees)).entry_point()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """`.program` gives this, to be printed, when the call cannot be staged."""
            raise AttributeError(f"the function ran as object code, so it has no Program, and no `{name}`")

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.callees.graphs.values()))

    def explain(self) -> list[str]:
        if self.is_python:
            return [f"run by Python: {self.name}, since {builds.WHY_NOT}"]
        graphs, others = self.callees.graphs.values(), self.callees.left_to_python.values()
        cold = [graph for graph in graphs if self.linker and self.linker.is_cold(graph)]
        lines = [f"compiled: {graph.name}, {sum(1 for _ in graph.ops())} ops" for graph in graphs if graph not in cold]
        lines += [region.explain() for region in self.callees.regions]
        lines += [f"run by Python: {graph.name}, since it has hardly run." for graph in cold]
        return lines + [f"run by Python: {code.co_qualname}, since {reason}" for code, reason in others]


class _Interpreted:
    """The numpy back end. Classes and libraries are called as they are."""

    def __init__(self, callees: Callees) -> None:
        self._callees, self._interpreters = callees, dict[Graph, Interpreter]()

    def entry_point(self) -> Callable[..., Any]:
        return lambda *arguments, **keywords: self._call(None, self._callees.root, [*arguments], keywords)

    def _call(self, op: Op | None, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if type(callee) is types.MethodType:
            callee, arguments = callee.__func__, [callee.__self__, *arguments]
        function = self._callees.undecorated(callee) or callee
        is_users = type(function) is types.FunctionType and not self._callees.is_library(function)
        if not (graph := is_users and self._callees.graph_of(function)):
            return callee(*arguments, **keywords)
        if graph not in self._interpreters:
            self._interpreters[graph] = Interpreter(graph, self._call, pauses_at_loops=False)
        bound = _binder(function)(*arguments, **keywords)
        return with_more_frames(OWN_FRAMES, _run, self._interpreters[graph], function, bound)


def _run(interpreter: Interpreter, function: types.FunctionType, arguments: tuple[object, ...]) -> object:
    activation = interpreter.start(function, arguments)
    try:
        while not (outcome := interpreter.run(activation)):
            pass
    except BaseException as error:
        error.with_traceback(without_own_frames(error.__traceback__))
        raise
    return outcome.value


@functools.lru_cache(256)
def _binding_code(code: types.CodeType) -> types.CodeType:
    names = parameter_names(code)
    listed = "".join(f"p{place}, " for place in range(len(names)))
    counts = {name: getattr(code, name) for name in ("co_argcount", "co_posonlyargcount", "co_kwonlyargcount")}
    plain: types.CodeType = eval(f"lambda {listed}: ({listed})").__code__
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return plain.replace(co_varnames=names, co_flags=plain.co_flags | stars, **counts)


def _binder(function: types.FunctionType) -> Callable[..., tuple[object, ...]]:
    """Gives a value for each parameter, or raises the function's own `TypeError`."""
    binder = types.FunctionType(_binding_code(function.__code__), {}, None, function.__defaults__)
    binder.__kwdefaults__, binder.__qualname__ = function.__kwdefaults__, function.__qualname__
    return binder
