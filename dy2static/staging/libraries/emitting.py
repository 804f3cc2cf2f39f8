"""Emits the host op for a library's function, so that its warnings and errors are as they are in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, PYTHON_INT, Dim, TensorType, Type
from dy2static.ops.core import error_state
from dy2static.ops.core.standins import Opaque
from dy2static.staging.attempt.session import current
from dy2static.staging.libraries.examples import as_type
from dy2static.staging.values.text import Text

# What a handler can be staged for. Any other class is refused if it is raised inside a `try`.
_CAUGHT = (ValueError, RuntimeError, np.linalg.LinAlgError, TypeError, ZeroDivisionError, FloatingPointError)


def emit(
    name: str,
    run: Callable[..., Sequence[Any]],
    operands: list[Value],
    types: list[Type],
    **traits: Any,
) -> list[Value]:
    """`run` takes the operands, and gives a sequence of the results."""
    session, state = current(), error_state.followed()
    handled = tuple(cls for classes in session.exceptions.handlers for cls in classes())
    caught = tuple(cls for cls in _CAUGHT if issubclass(cls, handled))
    is_tried = bool(caught)
    call: Callable[..., Any] = (lambda *data: run(*data)[0]) if len(types) == 1 else run
    if is_tried:
        call = functools.partial(_tried, run, caught, list(map(_blank, types)))
    args: list[Any] = [Opaque(value, object) for value in operands]
    if state and (state.requests() or state.settings.modes):
        call, args = functools.partial(error_state.call_under, np.errstate, call), [state.options(), *args]
    if state and (modes := state.special_modes()):
        under = ops.function_named("scipy.special.errstate")
        call = functools.partial(error_state.call_under, under, call, modes)
    stated = [PYTHON_INT, OBJECT, *types] if is_tried else types
    values = ops.host_call(f"library {name}", call, args, {}, stated, effects=True, **traits)
    if not is_tried:
        return values
    for number, cls in enumerate(caught, 1):
        session.split(ops.wrap(values[0]) == number, functools.partial(_raise, cls, values[1]), lambda: None)
    return values[2:]


def _raise(cls: type[Exception], message: Value) -> None:
    raise cls(Text(message, str))


def _blank(stated: Type) -> Any:
    if not isinstance(stated, TensorType):
        return None
    return as_type(np.zeros([0 if isinstance(extent, Dim) else extent for extent in stated.shape]), stated)


def _tried(
    run: Callable[..., Any], caught: tuple[type[Exception], ...], blanks: list[Any], /, *data: Any
) -> tuple[Any, ...]:
    try:
        return 0, "", *run(*data)
    except caught as error:
        if type(error) not in caught or [*map(type, error.args)] != [str]:
            raise
        return caught.index(type(error)) + 1, error.args[0], *blanks
