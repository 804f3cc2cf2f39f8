"""Linear algebra inside a `try` is two ops, a trial and the call itself. Python need do the work only once."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.threads import overheard
from dy2static.common.trees import leaves
from dy2static.ir.host import HostCall
from dy2static.ir.library import record_of

_latest = threading.local()


def function_of(call: HostCall) -> Callable[..., Any]:
    if call.effects or call.writes or not record_of(call.name.removeprefix("try ")).raises_linalg_error:
        return call.function
    if not call.name.startswith("try "):
        return functools.partial(_take, call.function)
    assert isinstance(call.function, functools.partial)
    return functools.partial(call.function.func, functools.partial(_keep, *call.function.args))


def _keep(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    result, has_warned = overheard(functools.partial(function, *args, **kwargs))
    _latest.kept = None if has_warned else (function, _contents(args, kwargs), result)


def _take(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    kept = _latest.__dict__.pop("kept", None)
    is_same_call = kept and kept[0] is function and kept[1] == _contents(args, kwargs)
    return kept[2] if is_same_call else function(*args, **kwargs)


def _contents(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[object]:
    """A pass may have dropped the op that follows a trial, so its result goes only to a call with equal arguments."""
    parts = leaves((tuple(kwargs), args, kwargs))
    return [(each.dtype, each.shape, each.tobytes()) if type(each) is np.ndarray else repr(each) for each in parts]
