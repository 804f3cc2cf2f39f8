"""Standard-library calls that must happen on every run: printing, logging, clocks and `random`."""

from __future__ import annotations

import functools
import io
import logging
import random
import time
import types
import warnings
from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.ir.types import FLOAT64, PYTHON_INT, Kind, TensorType, Type
from dy2static.ops.core.standins import Opaque
from dy2static.staging.attempt.session import current
from dy2static.staging.state import draws
from dy2static.staging.values import watching
from dy2static.staging.values.materializing import call_at_run_time
from dy2static.staging.values.registry import implements

_FLOAT = TensorType(FLOAT64, kind=Kind.PYTHON)
_LOG_LEVELS = ("debug", "info", "warning", "error", "critical", "log")

_RELAY = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__

_FUNCTIONS: dict[Callable[..., Any], Type | None] = {
    **dict.fromkeys([print, warnings.warn, time.sleep, *(getattr(logging, level) for level in _LOG_LEVELS)]),
    **dict.fromkeys([time.time, time.perf_counter, time.monotonic, time.process_time], _FLOAT),
    **dict.fromkeys([time.time_ns, time.perf_counter_ns, time.monotonic_ns], PYTHON_INT),
}
_METHODS: dict[type, dict[str, Type | None]] = {
    logging.Logger: dict.fromkeys(_LOG_LEVELS),
    io.TextIOBase: {"write": PYTHON_INT, "flush": None},
}
OPAQUE_CLASSES = (*_METHODS, random.Random)


def _emit(name: str, function: Callable[..., Any], result: Type | None, /, *args: Any, **kwargs: Any) -> Any:
    if name.rpartition(".")[2] in ("warn", *_LOG_LEVELS):
        function = _from_users_line(function)
    if function is print:
        args = tuple(current().call(str)(each) if watching.changes_state(each) else each for each in args)
    results = call_at_run_time(name, function, args, kwargs, [result] if result else [], effects=True)
    return ops.wrap(results[0]) if result else None


def _from_users_line(function: Callable[..., Any]) -> Callable[..., Any]:
    """Warnings and log records say where they come from, and filters go by that, so give them the user's frames."""
    position = current().locate()
    while position:
        place = {"co_filename": position.file, "co_name": position.function, "co_firstlineno": position.line}
        relay = types.FunctionType(_RELAY.replace(**place), current().stack.globals_of(position.file))  # type: ignore[arg-type]
        function, position = functools.partial(relay, function), position.caller
    return function


for _function, _result in _FUNCTIONS.items():
    implements(_function)(functools.partial(_emit, _function.__name__, _function, _result))


def method_of(owner: Opaque, name: str) -> Callable[..., Any] | None:
    if issubclass(owner.python_type, random.Random):
        return draws.method_of(owner, name)
    for cls, methods in _METHODS.items():
        if issubclass(owner.python_type, cls) and name in methods:
            method = getattr(owner.python_type, name)
            return functools.partial(_emit, f"{cls.__name__}.{name}", method, methods[name], owner)
    return None
