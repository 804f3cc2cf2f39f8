"""Standard-library calls that must happen on every run: printing, warning and clocks. They change nothing else."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.ir.types import FLOAT64, PYTHON_INT, Kind, TensorType, Type
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current
from dy2static.staging.opaque import calls
from dy2static.staging.opaque.stand_ins import OutsideObject
from dy2static.staging.values import watching
from dy2static.staging.values.materializing import call_at_run_time, from_users_line
from dy2static.staging.values.registry import implements

_FLOAT = TensorType(FLOAT64, kind=Kind.PYTHON)

_FUNCTIONS: dict[Callable[..., Any], Type | None] = {
    **dict.fromkeys([print, warnings.warn, time.sleep]),
    **dict.fromkeys([time.time, time.perf_counter, time.monotonic, time.process_time], _FLOAT),
    **dict.fromkeys([time.time_ns, time.perf_counter_ns, time.monotonic_ns], PYTHON_INT),
}


def _is_plain_file(file: Any) -> bool:
    """Whether writing to it runs no code of the user's."""
    return file is None or (type(file) is OutsideObject and objects.package_of(file.python_type) == "io")


def _emit(name: str, function: Callable[..., Any], result: Type | None, /, *args: Any, **kwargs: Any) -> Any:
    if function is print and not _is_plain_file(kwargs.get("file")):
        calls.emit(name, function, args, kwargs)
        return None
    if function is warnings.warn:
        function = from_users_line(function)
    if function is print:
        args = tuple(current().call(str)(each) if watching.changes_state(each) else each for each in args)
    results = call_at_run_time(name, function, args, kwargs, [result] if result else [], effects=True)
    return ops.wrap(results[0]) if result else None


for _function, _result in _FUNCTIONS.items():
    implements(_function)(functools.partial(_emit, _function.__name__, _function, _result))
