"""Stages a library's Python like the user's, and gives that up for a host op if it is refused or takes long.

minimize(f, x, method="Nelder-Mead")     inlined, with `f` in it
minimize(f, x, method="SLSQP")           attempt 1 meets a C function. In attempt 2 the whole call is a host op
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from dy2static.common.errors import ConversionError
from dy2static.ir.program import Op
from dy2static.ops.core.symbols import TOO_BIG
from dy2static.ops.host.probing import NO_TYPE_FIX
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.plan import EVERYWHERE
from dy2static.staging.attempt.session import LibraryCall, current
from dy2static.staging.control.raise_ import recording
from dy2static.staging.libraries import hosted, overwriting

Call = Callable[..., Any]
MOST_WORK = 6000  # on one call, over all attempts. It is a few seconds


def call(function: Any, inlined: Callable[[], Call], otherwise: Call, /, *args: Any, **kwargs: Any) -> Any:
    """`inlined()` stages the function or class from its source. `otherwise` takes a call that `hosted` cannot."""
    session = current()
    plan, calls, key = session.plan, session.libraries.open, _key(function, args, kwargs)
    if session.is_in_library or (calls and calls[-1].site == session.stack.site()):  # as a class calls its `__init__`
        return inlined()(*args, **kwargs)
    if key in plan.hosted or EVERYWHERE in plan.hosted:
        return hosted.call(function, args, kwargs) if hosted.can_host(function) else otherwise(*args, **kwargs)
    start, spent = session.work, plan.library_work.setdefault(key, 0)
    most = MOST_WORK if session.has_object_code else 4 * MOST_WORK  # a gradient or an export has no other way
    try:
        with _opened(key, start + most - spent) as recorded, overwriting.noted(function, args, kwargs):
            try:
                return inlined()(*args, **kwargs)
            except Exception as error:  # the real call will say whether it is the library's own
                session.pass_interruption(error)
                is_refusal = isinstance(error, ConversionError)
                session.reject(error if is_refusal else ConversionError(f"It raises {error!r}."))  # type: ignore[arg-type]
    finally:
        plan.library_work[key] += session.work - start
        _host_if(key, [op for op in recorded if session.has_object_code and _may_refuse_library(op)])


def call_recorded(function: Any, implementation: Call, /, *args: Any, **kwargs: Any) -> Any:
    """A function that `ops` has a record of, which covers only the usual arguments."""
    session, key = current(), _key(function, args, kwargs)
    if session.is_in_library:
        return implementation(*args, **kwargs)
    if key in session.plan.hosted:
        return hosted.call(function, args, kwargs)
    try:
        with _opened(key, session.work + MOST_WORK) as recorded, overwriting.noted(function, args, kwargs):
            return implementation(*args, **kwargs)
    finally:
        _host_if(key, [op for op in recorded if op.attrs.get("fix") == NO_TYPE_FIX])


@contextlib.contextmanager
def _opened(key: Hashable, most_work: int) -> Iterator[list[Op]]:
    session = current()
    session.libraries.open.append(LibraryCall(key, session.stack.site(), most_work))
    try:
        with recording() as recorded:
            yield recorded
    finally:
        session.libraries.open.pop()


def _may_refuse_library(op: Op) -> bool:
    """Whether the data could have a run refused at a line that the user cannot change."""
    if op.attrs.get("error") is not ConversionError or op.attrs["message"] == TOO_BIG or op.position is None:
        return False
    return objects.is_inlined_file(op.position.file) or op.attrs["fix"] == NO_TYPE_FIX


def _host_if(key: Hashable, checks: list[Op]) -> None:
    session = current()
    if checks and not session.signal and not session.is_scouting:
        session.libraries.refused = key
        session.reject(ConversionError(checks[0].attrs["message"], checks[0].attrs["fix"], checks[0].position))


def _key(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """Calls that are alike in this are likely to fare alike. A string often names the method."""
    receiver: Any = type(args[0]) if args and objects.is_inlined(type(args[0])) else None
    options = [each for each in (*args, *kwargs.values()) if type(each) is str]
    name: Any = (function.__code__, function.__qualname__) if isinstance(function, types.FunctionType) else function
    return name, receiver, *options, *kwargs
