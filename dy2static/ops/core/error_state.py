"""What the user has asked NumPy and SciPy to do about errors in arithmetic. Staging knows that at every op."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dy2static.ir.host import SETERR
from dy2static.ir.program import Block
from dy2static.ops.core.hosting import function_named, host_call
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.tracing import current, refuse, setting

Modes = Mapping[str, str]  # by the kind of error, as `geterr` gives them

HANDED_OVER = ("call", "log")
HANDLER = "The handler of `np.errstate`"
HONOURED = ("raise", *HANDED_OVER)  # the other modes give floating-point warnings, or nothing
_SCIPY_DEFAULT = {"memory": "raise"}  # and it ignores the rest


@dataclass(frozen=True)
class Settings:
    """What the open `errstate` blocks say. The rest is as it is outside them. `block` holds the innermost one."""

    modes: Modes = field(default_factory=dict)
    special_modes: Modes = field(default_factory=dict)
    handler: Callable[[], Any] | None = None
    block: Block | None = None


class ErrorState(abc.ABC):
    """The state at the point that staging has reached."""

    def __init__(self) -> None:
        self.settings = Settings()

    @abc.abstractmethod
    def outer_modes(self, *, exact: bool = False) -> Modes:
        """NumPy's modes outside every `errstate` block. Those that are not honoured are right only if `exact`."""

    @abc.abstractmethod
    def set_outer_modes(self, modes: Modes) -> None: ...

    @abc.abstractmethod
    def callers_handler(self) -> Any:
        """The caller's `geterrcall()`, as an operand."""

    @abc.abstractmethod
    def callers_special_modes(self) -> Modes: ...

    def requests(self) -> dict[str, str]:
        """NumPy's modes that are honoured."""
        modes = {**self.outer_modes(), **self.settings.modes}
        return {kind: mode for kind, mode in modes.items() if mode in HONOURED}

    def options(self) -> dict[str, Any]:
        """The arguments of the `np.errstate` under which a host op is to call NumPy."""
        modes = self.requests()
        is_handled = any(mode in HANDED_OVER for mode in modes.values())
        handler = (self.settings.handler or self.callers_handler)() if is_handled else None
        return {"all": "ignore", **modes, "call": handler}

    def special_modes(self) -> Modes | None:
        """Those of `scipy.special`, or None if they and the caller's leave its functions silent."""
        callers = self.callers_special_modes()
        modes = {**callers, **self.settings.special_modes}
        given = [*callers.items(), *modes.items()]
        return modes if any(mode not in ("ignore", _SCIPY_DEFAULT.get(kind)) for kind, mode in given) else None

    def write(self, line: str) -> None:
        """NumPy logs to this the errors that it meets while staging, on numbers that are known."""
        message = line.removeprefix("Warning: ").rstrip()
        words = message.partition(" encountered")[0]
        kind, flag = _KINDS[words]
        mode = self.requests().get(kind)
        if mode == "raise":
            raise FloatingPointError(message)
        if mode is not None:
            event = (words, flag) if mode == "call" else (line,)
            call = current().watched(HANDLER, _hand_over, (self.options()["call"], *event))
            host_call("the handler of np.errstate", *call, {}, [], effects=True)


_KINDS = {
    "divide by zero": ("divide", 1),
    "overflow": ("over", 2),
    "underflow": ("under", 4),
    "invalid value": ("invalid", 8),
}
_state: ContextVar[ErrorState | None] = ContextVar("error_state", default=None)


def _hand_over(handler: Any, *event: Any) -> None:
    (handler if len(event) > 1 else handler.write)(*event)


@contextlib.contextmanager
def following(state: ErrorState) -> Iterator[None]:
    with setting(_state, state), np.errstate(all="log", call=state):
        yield


def followed() -> ErrorState | None:
    return _state.get()


def is_suspended() -> bool:
    """The compiler's own arithmetic, which may wrap around or meet a NaN, is staged under a real `np.errstate`."""
    return np.geterr()["over"] == "ignore"


def _current_state() -> ErrorState:
    state = _state.get()
    assert state is not None
    return state


def _changes(given: dict[str, Any], kinds: Iterable[str]) -> dict[str, str]:
    return {kind: mode for kind in kinds if (mode := given.get(kind) or given.get("all"))}


class Errstate:
    """An `errstate` in staged code, as a context manager or a decorator."""

    def __init__(self, change: Callable[[Settings], Settings]) -> None:
        self._change = change

    def __enter__(self) -> None:
        state = _current_state()
        self._outer, state.settings = state.settings, self._change(state.settings)

    def __exit__(self, *error: object) -> None:
        _current_state().settings = self._outer

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def decorated(*args: Any, **kwargs: Any) -> Any:
            with Errstate(self._change):
                return current().call(function)(*args, **kwargs)

        return decorated


@implements("errstate", always_staged=True)
def errstate(**given: Any) -> Errstate:
    has_handler, handler = "call" in given, given.pop("call", None)
    with np.errstate(**given):  # NumPy checks them
        modes = _changes(given, np.geterr())

    def operand() -> Any:
        return None if handler is None else Opaque(current().materialize(handler), object)

    def change(outer: Settings) -> Settings:
        inner = replace(outer, modes={**outer.modes, **modes}, block=current().builder.open_blocks[-1])
        return replace(inner, handler=operand) if has_handler else inner

    return Errstate(change)


@implements("errstate", module="scipy.special", always_staged=True)
def special_errstate(**given: Any) -> Errstate:
    with function_named("scipy.special.errstate")(**given):
        modes = _changes(given, function_named("scipy.special.geterr")())
    return Errstate(lambda outer: replace(outer, special_modes={**outer.special_modes, **modes}))


@implements("geterr", always_staged=True)
def geterr() -> dict[str, str]:
    state = _current_state()
    return {**state.outer_modes(exact=True), **state.settings.modes}


@implements("seterr", always_staged=True)
def seterr(all: Any = None, divide: Any = None, over: Any = None, under: Any = None, invalid: Any = None) -> Modes:
    state, before = _current_state(), geterr()
    given: dict[str, Any] = {"all": all, "divide": divide, "over": over, "under": under, "invalid": invalid}
    with np.errstate(**given):
        modes = _changes(given, before)
    if state.settings.block is None:
        state.set_outer_modes({**before, **modes})
        host_call(SETERR, np.seterr, (), modes, [], effects=True)
    elif state.settings.block is current().builder.open_blocks[-1]:  # the end of that block takes it back
        state.settings = replace(state.settings, modes={**state.settings.modes, **modes})
    else:
        refuse_varying_state()
    return before


def refuse_varying_state() -> None:
    refuse("What `np.seterr` has set here would depend on the data.", "set it with `with np.errstate(...)`.")


def call_under(
    context: Callable[..., Any], function: Callable[..., Any], options: Modes, /, *args: Any, **kwargs: Any
) -> Any:
    with context(**options):
        return function(*args, **kwargs)
