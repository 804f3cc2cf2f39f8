"""Standard-library calls that must happen on every run: printing, logging, clocks and `random`."""

from __future__ import annotations

import functools
import io
import logging
import random
import time
import warnings
from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.ir.types import FLOAT64, PYTHON_INT, Kind, TensorType, Type
from dy2static.ops.standins import Opaque
from dy2static.staging.exporting import call_at_run_time

_FLOAT = TensorType(FLOAT64, kind=Kind.PYTHON)
_LOG_LEVELS = ("debug", "info", "warning", "error", "critical", "log")

_FUNCTIONS: dict[Callable[..., Any], Type | None] = {
    **dict.fromkeys([print, warnings.warn, time.sleep, *(getattr(logging, level) for level in _LOG_LEVELS)]),
    **dict.fromkeys([time.time, time.perf_counter, time.monotonic, time.process_time], _FLOAT),
    **dict.fromkeys([time.time_ns, time.perf_counter_ns, time.monotonic_ns], PYTHON_INT),
}
_METHODS: dict[type, dict[str, Type | None]] = {
    logging.Logger: dict.fromkeys(_LOG_LEVELS),
    io.TextIOBase: {"write": PYTHON_INT, "flush": None},
    random.Random: {
        **dict.fromkeys(["random", "uniform", "gauss", "normalvariate", "expovariate", "triangular"], _FLOAT),
        **dict.fromkeys(["randint", "randrange"], PYTHON_INT),
        "seed": None,
    },
}
OPAQUE_CLASSES = tuple(_METHODS)


def _emit(name: str, function: Callable[..., Any], result: Type | None, /, *args: Any, **kwargs: Any) -> Any:
    results = call_at_run_time(name, function, args, kwargs, [result] if result else [], effects=True)
    return ops.wrap(results[0]) if result else None


def _call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def implementations() -> dict[int, Callable[..., Any]]:
    return {
        id(function): functools.partial(_emit, function.__name__, function, result)
        for function, result in _FUNCTIONS.items()
    }


def method_of(owner: Opaque, name: str) -> Callable[..., Any] | None:
    for cls, methods in _METHODS.items():
        if issubclass(owner.python_type, cls) and name in methods:
            return functools.partial(_emit, f"{cls.__name__}.{name}", _call_method, methods[name], owner, name)
    return None
