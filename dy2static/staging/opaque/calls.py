"""Emits a call of which nothing is known. It may read, write and keep any array that Python can reach."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError, data_refusal
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.library import OPAQUE
from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, OBJECT, Type
from dy2static.ops.core import error_state
from dy2static.ops.core.standins import Opaque, RunTimeList
from dy2static.ops.core.symbols import is_array
from dy2static.ops.core.tracing import open_gradients
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.signals import Refusal
from dy2static.staging.opaque.runs import Call, Run
from dy2static.staging.values.materializing import as_argument, from_users_line, publish
from dy2static.staging.values.watching import is_mirror

# A handler for these is there for the computation, or for Ctrl-C, rather than for what Python is called for.
_NOT_PYTHONS = (ArithmeticError, np.linalg.LinAlgError, KeyboardInterrupt)
OUTSIDE = "make this call outside the compiled function."


def run_variable() -> str:
    return f"{current().guards.prefix}run"


def this_run() -> Opaque:
    """The input that holds the `Run`. The last of the guards makes it."""
    return Opaque(current().inputs.of_object(Source(None, "the state of this call", Run, run_variable())), Run)


def may_change(value: Any) -> bool:
    """Whether it is, or holds, a container or record whose contents staging keeps track of."""
    if id(value) in current().objects.twins:
        return is_mirror(value)
    contents = objects.parts(value)
    is_mutable = isinstance(value, RunTimeList) or (contents is not None and objects.is_mutable(value))
    return is_mutable or any(map(may_change, (contents or {}).values()))


def emit(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    results: Sequence[Type] = (),
    *,
    otherwise: ConversionError | None = None,
    may_raise: bool = True,
    is_filter: bool = False,
) -> list[Value]:
    """`otherwise` is the refusal if an argument cannot be handed to Python. By default that leads to object code.

    With `is_filter`, the call changes only the filters of warnings.
    """
    session, kwargs, may_raise = current(), kwargs or {}, may_raise and not is_filter
    given, state = [*args, *kwargs.values()], session.opaque
    _check_suits_a_program(name, given, may_raise)
    _check_no_error_shows(name, kwargs, may_raise)
    try:
        for each in given:
            publish(each)
        passed = list(map(as_argument, given))
    except Refusal as refusal:
        refusal.error.is_about_data = True
        refusal.error = otherwise or refusal.error
        raise
    call = Call(name, _under_error_state(from_users_line(function)), _lends_read_only(), position=session.locate())
    call.is_filter = is_filter
    call.arrays = tuple(place for place, each in enumerate(given) if is_array(each))
    changing = [place for place, each in enumerate(given) if may_change(each)]
    call.copied = tuple(place for place in changing if session.objects.source_of(given[place]))
    call.containers = tuple(place for place in changing if place not in call.copied)
    call.releases = [earlier for reference, earlier in state.held if reference() is None]

    memory = None if call.lends_read_only or is_filter else _memory()
    operands, named = (this_run(), memory, *passed[: len(args)]), dict(zip(kwargs, passed[len(args) :]))
    writes = [] if memory is None else [memory, *(given[at] for at in call.arrays if given[at].writeable)]
    traits = {"effects": True, "retains": True, "writes_all": memory is not None}
    values = ops.host_call(f"{OPAQUE} {name}", call, operands, named, results, writes=writes, **traits)
    state.since[call] = session.loops.began_at if session.loops.open else session.guards.clock
    state.reached += [source.value for each in given if (source := session.objects.source_of(each))]
    return values


def _check_suits_a_program(name: str, given: list[Any], may_raise: bool) -> None:
    """Object code is the better way if the Program might have to refuse midway."""
    session, why = current(), None
    if session.is_in_library:  # then the whole of that call is a host op
        remedies.refuse_misuse(ConversionError(f"`{name}` is a call into Python.", OUTSIDE))
    if not session.has_object_code:
        return
    caught = [cls for classes in session.exceptions.handlers for cls in classes()]
    if session.history.is_plain:
        why = "is a call into Python"
    elif may_raise and not all(issubclass(cls, _NOT_PYTHONS) for cls in caught):
        why = "is a call into Python, and a handler waits for what it may raise"
    elif session.history.is_in_part and any(map(may_change, given)):
        why = "is a call into Python that may change the container or object that it is given"
    if why:
        remedies.refuse_misuse(data_refusal(f"`{name}` {why}.", OUTSIDE))


def _check_no_error_shows(name: str, kwargs: dict[str, Any], may_raise: bool) -> None:
    """A Program's handlers run with no exception in hand, which a traceback or the context of another would show."""
    session, error = current(), sys.exception()
    is_logged = name.endswith(".exception") or "exc_info" in kwargs
    if error not in (None, session.opaque.outer_error) and (
        is_logged or (may_raise and error is not session.exceptions.passing)
    ):
        reason = f"`{name}` is a call into Python, which may look at the exception that is being handled."
        refusal = data_refusal(reason, "make this call after the `try` statement.")
        session.reject(refusal) if session.has_object_code else remedies.refuse_misuse(refusal)


def _lends_read_only() -> bool:
    """Derivatives and XLA cannot follow a write that they do not see."""
    session = current()
    return bool(session.plan.lends_read_only or open_gradients.get() or not session.has_object_code)


def _memory() -> ops.Symbol:
    session = current()
    if session.opaque.memory is None:
        with session.builder.outermost():
            session.opaque.memory = session.builder.emit(primitives.empty, constant(1), dtype=FLOAT64)
    return ops.Symbol(session.opaque.memory)


def _under_error_state(function: Callable[..., Any]) -> Callable[..., Any]:
    state = error_state.followed()
    if state is None or not state.settings.modes:
        return function
    if state.settings.handler:
        remedies.refuse_misuse(data_refusal("This calls Python under an `errstate` with a handler.", OUTSIDE))
    return functools.partial(error_state.call_under, np.errstate, function, dict(state.settings.modes))


def object_from(name: str, function: Callable[..., Any], *args: Any) -> Opaque:
    """An object that only the compiler's own calls use."""
    return Opaque(emit(name, function, args, {}, [OBJECT])[0], object)
