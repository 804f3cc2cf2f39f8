"""Follows NumPy's and SciPy's error states through staged code, starting from the caller's, which are guarded."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import types
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy._core.umath import _extobj_contextvar

from dy2static import ops
from dy2static.ops.core import error_state
from dy2static.ops.core.error_state import HONOURED, ErrorState, Modes
from dy2static.ops.core.standins import Opaque
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import Session, current

_DECORATED = np.errstate()(print).__code__
_DEFAULT = contextvars.Context().run(_extobj_contextvar.get)
_KEY = (id(np), "error state")


def _callers_modes() -> Modes:
    handler = np.geterrcall()  # a compiled function may be called by code that runs while another is staged
    if isinstance(handler, ErrorState):
        return {**handler.outer_modes(), **handler.settings.modes}
    return cast(Modes, np.geterr())


def _callers_requests() -> Modes:
    return {kind: mode for kind, mode in _callers_modes().items() if mode in HONOURED}


class _Followed(ErrorState):
    """What `np.seterr` sets is a store outside, so it is kept in the overlay, which branches roll back and join."""

    label = "np.geterr()"

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._callers = session, _callers_modes()
        self._special_modes: Modes = {}
        # NumPy keeps its whole state in one immutable object, which is much quicker to get than `geterr`.
        source, requests = Source.constant(_extobj_contextvar.get, self.label), _callers_requests()
        usual = [_extobj_contextvar.get()] if np.geterrcall() is None else []
        usual += [] if requests else [_DEFAULT]
        test = "{}() in {} or {}() == {}"
        session.guards.require(test, source, tuple(usual), _callers_requests, requests, throughout=True)

    def load(self) -> str:
        return " ".join(self._callers.values())

    def outer_modes(self, *, exact: bool = False) -> Modes:
        if exact:
            self._session.guards.require("{}() == {}", Source.constant(_callers_modes, self.label), self._callers)
        stored = self._session.objects.overlay.get(_KEY)
        if stored is not None and type(stored) is not str:
            error_state.refuse_varying_state()
        return self._callers if stored is None else dict(zip(self._callers, stored.split()))

    def set_outer_modes(self, modes: Modes) -> None:
        if self._session.takes_device_arrays:
            self._session.refuse("`np.seterr` cannot be run by XLA, or saved.", "use `with np.errstate(...)`.")
        self._session.objects.places[_KEY] = self
        self._session.objects.overlay[_KEY] = " ".join(modes[kind] for kind in self._callers)

    def callers_handler(self) -> Any:
        source = Source.constant(np.geterrcall, "np.geterrcall").then("np.geterrcall()", "{}()")
        return Opaque(self._session.inputs.of_object(source), object)

    def callers_special_modes(self) -> Modes:
        geterr = ops.function_named("scipy.special.geterr")
        modes = self._special_modes = self._special_modes or geterr()
        self._session.guards.require("{}() == {}", Source.constant(geterr, "scipy.special.geterr()"), modes)
        return modes


def following(session: Session) -> contextlib.AbstractContextManager[None]:
    """The context of one attempt to stage."""
    return error_state.following(_Followed(session))


def is_decorated(function: types.FunctionType) -> bool:
    """Whether it is what `np.errstate` makes of a function."""
    return function.__code__ is _DECORATED


def call_decorated(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    source = session.objects.source_of(function) or Source.constant(function, function.__qualname__)
    cells = {
        name: source.then(source.label, "{}.__closure__[{}].cell_contents", place)
        for place, name in enumerate(_DECORATED.co_freevars)
    }
    session.guards.require_identity(cells["self"])
    unset = np.errstate()
    given = {
        name: session.load(cells["self"].attribute(f"_{name}"))
        for name in inspect.signature(np.errstate).parameters
        if getattr(cells["self"].value, f"_{name}") is not getattr(unset, f"_{name}")
    }
    decorate: Callable[..., Any] = error_state.errstate(**given)
    return decorate(session.load(cells["func"]))(*args, **kwargs)
