"""A function that was saved as source, once it is loaded."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import types
from collections.abc import Callable
from typing import Any

from dy2static.common.errors import ConversionError
from dy2static.export import documents
from dy2static.export.capture.saved_function import Loaded, SavedFunction
from dy2static.export.format.literals import ArrayTable
from dy2static.export.loaded import LoadedFunction
from dy2static.export.sources import reading
from dy2static.export.sources.writing import Writer
from dy2static.ops.core import tracing
from dy2static.programs.program import Program
from dy2static.static_function import routing


class LoadedSource(Loaded):
    """It runs as object code. If the file has a Program too, that serves what needs one: staging, Tensors and XLA."""

    def __init__(self, function: Callable[..., Any], staged: LoadedFunction | None, backend: str) -> None:
        self.__name__, self.__signature__ = getattr(function, "__name__", "function"), inspect.signature(function)
        self._function, self._staged, self._backend = function, staged, backend
        self._run = self._with_program() if backend == "xla" else _compiled(function, backend)

    def _with_program(self) -> LoadedFunction:
        if self._staged is None:
            error = ConversionError(
                f"`{self.__name__}` {documents.NO_PROGRAM}.", "call it by itself, on the native back end."
            )
            error.is_about_data = True
            raise error
        return self._staged

    @property
    def program(self) -> Program:
        return self._with_program().program

    def _snapshot(self) -> SavedFunction:
        return self._with_program()._snapshot()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._staged and (tracing.active() or not routing.suits_object_code((*args, *kwargs.values()))):
            return self._staged(*args, **kwargs)
        if tracing.active():
            tracing.refuse(f"`{self.__name__}` {documents.NO_PROGRAM}.", "call it by itself.", is_about_data=True)
        return self._run(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        source = Writer(arrays := ArrayTable()).source(self._function)
        parts: dict[Any, Any] = {**dict(enumerate(arrays.arrays)), **arrays.generators}
        return _restored, (json.dumps(source), parts, self._staged, self._backend)

    def __repr__(self) -> str:
        return f"<loaded function {self.__name__}{self.__signature__}>"


def _restored(text: str, parts: dict[Any, Any], staged: LoadedFunction | None, backend: str) -> LoadedSource:
    return LoadedSource(reading.read(json.loads(text), parts), staged, backend)


def _compiled(function: Callable[..., Any], backend: str) -> Callable[..., Any]:
    """What object code cannot take, such as a generator or a function behind a cache, runs as Python."""
    if type(function) is types.MethodType:
        return functools.partial(_compiled(function.__func__, backend), function.__self__)
    if type(function) is types.FunctionType and routing.has_object_code(backend):
        with contextlib.suppress(ConversionError):
            return routing.object_code(function, is_native=backend == "native").call
    return function
