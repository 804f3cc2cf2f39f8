"""Exceptions: staged `raise`, and what `try` and `with` mean for failures at run time."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType, TracebackType
from typing import Any, NoReturn

from dy2static import ops
from dy2static.common import own_code
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Block, Op
from dy2static.ops import Symbol
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.guards import MISSING, Source
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.signals import PathEnded, Signal, origin
from dy2static.staging.opaque import warning_filters
from dy2static.staging.values.materializing import call_at_run_time
from dy2static.transformers import code_role

_WRITTEN_IN_PYTHON = (FunctionType, MethodType, functools.partial)


def run_path(function: Callable[[], Any]) -> tuple[bool, Any]:
    """Stage one path. Gives whether it reaches its end, and if so its result; a `raise` on it becomes an op."""
    session = current()
    try:
        result = function()
    except PathEnded:
        reached, result = False, None
    except Signal:
        raise
    except BaseException as error:
        session.pass_interruption(error)
        with session.stack.at_origin_of(error):
            stage_raise(error)
        reached, result = False, None
    else:
        reached = True
    if session.signal is not None:
        raise session.signal
    return reached, result


def _context_of(error: BaseException) -> BaseException | None:
    """The exception that the staged code was handling when it raised this one."""
    context = None if error.__suppress_context__ and error.__cause__ is None else error.__context__
    frames = traceback.walk_tb(context.__traceback__) if context else ()
    return context if any(code_role(frame.f_code) for frame, _ in frames) else None


def stage_raise(error: BaseException) -> None:
    session = current()
    if isinstance(error, ConversionError):
        remedies.refuse_program(error)
    if isinstance(error, (RecursionError, MemoryError)):
        refuse_data(f"Compiling this ran into a {type(error).__name__}.", "use a loop instead of recursion.")
    if is_about_stand_in(error):
        reason = f"This cannot be compiled for a value that depends on the data ({error})."
        if session.libraries.open:
            session.refuse_finally(reason, "make this call outside the compiled function.")
        _fail(ConversionError, reason, "do it outside the compiled function, or in a function declared with `host_op`.")
    elif _is_plain(error):
        _fail(type(error), error.args[0] if error.args else None)
    else:
        chain = [error.__cause__, context] if (context := _context_of(error)) else [error.__cause__]
        call_at_run_time("raise", _raise, [error, *chain], effects=True, retains=True)
        if chain == [None]:  # a handler's copy of the exception would lose the others
            op = session.builder.open_blocks[-1].ops[-1]
            session.exceptions.raised_by[op] = error
            session.exceptions.show_to_watchers(op)


def is_about_stand_in(error: BaseException) -> bool:
    """Whether Python may be complaining of a stand-in's class, where the real value might have done."""
    if not isinstance(error, (TypeError, AttributeError)) or error.__traceback__ is None:
        return False
    frame, instruction = origin(error)
    if instruction == "RAISE_VARARGS":  # someone meant it
        return False
    if isinstance(error, AttributeError):
        return isinstance(error.obj, StandIn)
    if str(error).endswith("or slices, not NoneType"):  # as for `rows[best]`, on the path where nothing was found
        return False
    named = list(frame.f_locals.values())
    at_hand = [part for each in named for part in (each if type(each) in (tuple, list) else [each])]
    is_users = bool(code_role(frame.f_code))
    if "CALL" in instruction and (is_users or any(type(each) in _WRITTEN_IN_PYTHON for each in named)):
        return False  # the arguments do not fit the parameters
    if any(isinstance(part, StandIn) and not isinstance(part, Symbol) for part in at_hand):
        return True
    # A symbol does all that a number does unless C tests its class. `ops` gives NumPy examples in its place.
    is_direct = not is_users and not own_code.is_within(str(frame.f_globals.get("__name__")), ops.__name__)
    return is_direct and any(isinstance(part, Symbol) for part in at_hand) and all(part is not None for part in at_hand)


def _is_plain(error: BaseException) -> bool:
    """Whether the class and one string say all there is to say."""
    return (
        type(error).__module__ == "builtins"
        and isinstance(error, Exception)
        and [type(argument) for argument in error.args] in ([], [str])
        and error.__cause__ is None
        and _context_of(error) is None
        and not vars(error)
    )


def _fail(error: type[BaseException], message: str | None, fix: str = "") -> None:
    current().builder.append(primitives.check, [constant(False)], [], error=error, message=message, fix=fix)


def _raise(error: BaseException, cause: BaseException | None, context: BaseException | None = None) -> NoReturn:
    error.__context__ = context
    if cause is None:
        raise error
    raise error from cause


@contextlib.contextmanager
def recording() -> Iterator[list[Op]]:
    """Collect the ops, nested ones too, that are added to the current block."""
    block = current().builder.open_blocks[-1]
    start, added = len(block.ops), list[Op]()
    try:
        yield added
    finally:
        added.extend(Block(ops=block.ops[start:]).walk())


def intercept(recorded: Iterable[Op], types: tuple[type[BaseException], ...]) -> None:
    for op in recorded:
        op.intercepts += types


def exception_classes(types: Any) -> tuple[type[BaseException], ...]:
    if isinstance(types, tuple):
        return tuple(cls for part in types for cls in exception_classes(part))
    return (types if isinstance(types, type) else BaseException,)


@contextlib.contextmanager
def catching(types: Callable[[], Any]) -> Iterator[None]:
    """The body of a `try`. An exception while staging runs the handler; one at run time is refused."""
    recorded: list[Op] = []
    exceptions = current().exceptions
    exceptions.open_handlers += 1
    try:
        with recording() as recorded:
            yield
    except (ConversionError, RecursionError, TypeError, AttributeError) as error:
        if isinstance(error, (ConversionError, RecursionError)) or is_about_stand_in(error):
            with current().stack.at_origin_of(error):
                stage_raise(error)  # the handler must not take staging's trouble for the function's
            raise PathEnded from None
        raise
    except ImportError as error:
        _guard_failed_import(error.name or "")
        raise
    except BaseException as error:
        current().pass_interruption(error)
        raise
    finally:
        exceptions.open_handlers -= 1
        if recorded and current().signal is None:
            intercept(recorded, classes := exception_classes(types()))
            warning_filters.check_handler(classes)


def _guard_failed_import(name: str) -> None:
    """The handler is right only until the module appears, or gains the name that was wanted of it."""
    guards, module = current().guards, sys.modules.get(name, MISSING)
    guards.require_entry(sys.modules, name, module, name)
    if hasattr(module, "__dict__") and module is not MISSING:
        guards.require("len({}) == {}", Source.constant(vars(module), name), len(vars(module)))


class Managed:
    """A user's context manager, whose `__exit__` could react to any failure."""

    def __init__(self, enter: Callable[[], Any], leave: Callable[..., Any]) -> None:
        self._enter, self._leave = enter, leave
        self._body = catching(lambda: BaseException)

    def __enter__(self) -> Any:
        entered = self._enter()
        self._body.__enter__()
        return entered

    def __exit__(
        self, cls: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> Any:
        self._body.__exit__(cls, error, frames)
        return False if isinstance(error, Signal) else self._leave(cls, error, frames)
