"""Exceptions: staged `raise`, and what `try` and `with` mean for failures at run time."""

from __future__ import annotations

import contextlib
import dis
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any, NoReturn

from dy2static.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Block, Op
from dy2static.ops.standins import StandIn
from dy2static.staging import containers
from dy2static.staging.exporting import call_at_run_time
from dy2static.staging.session import current
from dy2static.staging.signals import PathEnded, Refusal, Signal
from dy2static.transformers import code_role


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
        if not (isinstance(error, Exception) or _comes_from_raise(error)):
            raise  # an interruption of the compiler
        with session.at_origin_of(error):
            stage_raise(error)
        reached, result = False, None
    else:
        reached = True
    if session.signal is not None:
        raise session.signal
    return reached, result


def _comes_from_raise(error: BaseException) -> bool:
    """Whether a `raise` statement of the staged code is its origin."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    code = last and last.tb_frame.f_code
    return bool(last and code and code_role(code) and code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"])


def _context_of(error: BaseException) -> BaseException | None:
    """The exception that the staged code was handling when it raised this one."""
    context = None if error.__suppress_context__ and error.__cause__ is None else error.__context__
    frames = traceback.walk_tb(context.__traceback__) if context else ()
    return context if any(code_role(frame.f_code) for frame, _ in frames) else None


def stage_raise(error: BaseException) -> None:
    session = current()
    if isinstance(error, ConversionError):
        error.position = error.position or session.locate()
        session.send(Refusal(error))
    if isinstance(error, (RecursionError, MemoryError)):
        session.refuse(f"Compiling this ran into a {type(error).__name__}.", "use a loop instead of recursion.")
    if is_about_stand_in(error):
        reason = f"This cannot be compiled for a value that depends on the data ({error})."
        _fail(ConversionError, reason, "convert the other operand to a number or an array first.")
    elif _is_plain(error):
        _fail(type(error), error.args[0] if error.args else None)
    else:
        chain = [error.__cause__, context] if (context := _context_of(error)) else [error.__cause__]
        call_at_run_time("raise", _raise, [error, *chain], effects=True, retains=True)
        if chain == [None]:  # a handler's copy of the exception would lose the others
            op = session.builder.open_blocks[-1].ops[-1]
            session.raised_by[op] = error
            session.show_to_watchers(op)


def is_about_stand_in(error: BaseException) -> bool:
    """Whether Python's complaint is about a stand-in's class, where the real value might have done."""
    if not isinstance(error, (TypeError, AttributeError)) or containers.holds_stand_in(error.args):
        return False
    text = str(error.args[:1])
    return "NoneType" not in text and any(name in text for name in _stand_in_names(StandIn))


def _stand_in_names(cls: type[StandIn]) -> Iterator[str]:
    for subclass in cls.__subclasses__():
        yield from (f"'{subclass.__name__}'", f'"{subclass.__name__}"', f" {subclass.__name__}")
        yield from _stand_in_names(subclass)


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
    try:
        with recording() as recorded:
            yield
    except (ConversionError, RecursionError, TypeError, AttributeError) as error:
        if isinstance(error, (ConversionError, RecursionError)) or is_about_stand_in(error):
            with current().at_origin_of(error):
                stage_raise(error)  # the handler must not take staging's trouble for the function's
            raise PathEnded from None
        raise
    finally:
        if recorded and current().signal is None:
            intercept(recorded, exception_classes(types()))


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
