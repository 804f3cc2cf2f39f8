"""Stages a `try` whose handlers or `finally` are reached by a failure at run time.

The statement is staged once as if nothing failed, and the state is noted at each op that could. Those ops become
ways out of it. It is then staged again from the noted state, with the exception raised as its body begins.

    Before:  try: y = x[i]                  After:  if not -len(x) <= i < len(x): y = 0.0
             except IndexError: y = 0.0             else: y = x[i]
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir.program import Block, Op, Role
from dy2static.staging.attempt.plan import Site
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.signals import PathEnded
from dy2static.staging.control import raise_
from dy2static.staging.control.branches import branch
from dy2static.staging.control.failure_tests import Exit, error_class, failure_test, leave_early
from dy2static.staging.control.paths import Merge, Path, note_path, stage_path
from dy2static.staging.state.snapshots import Snapshot, check_unseen_changes
from dy2static.staging.values.choices import resolve
from dy2static.staging.values.describing import Describer
from dy2static.staging.values.joins import Join
from dy2static.transformers import State

MAX_EXITS = 64  # each nests the rest of the body one block deeper
SIDES = ("at one place where this can fail", "at another")

Classes = tuple[type[BaseException], ...]
Context = contextlib.AbstractContextManager[Any]
Body = Callable[[Classes], Context]


class TryRun(NamedTuple):
    """A run of a `try` statement. `body`, given what is caught, is a context for its body."""

    site: Site
    body: Body | None = None


def convert_try(statement: Callable[[], Any], state: State | None) -> None:
    """Most bodies cannot fail at run time in a way that matters, so each is first staged as it stands."""
    session = current()
    site = session.stack.site()
    if site in session.plan.handled and not session.plan.handles_nothing:
        session.exceptions.has_handled = True
        _Handling(site, statement, state).stage()
    else:
        _run(statement, TryRun(site))


def _run(statement: Callable[[], Any], attempt: TryRun) -> None:
    current().exceptions.next_try = attempt  # the statement's first act is to take it
    statement()


def _take_run() -> TryRun | None:
    """None for a `try` that cannot be run again, such as one around a `yield`."""
    session = current()
    attempt: TryRun | None = session.exceptions.next_try
    session.exceptions.next_try = None
    return attempt


def _reaches(op: Op, caught: Classes) -> bool:
    """Whether the op's failure comes to what catches these with nothing else run on the way."""
    cls = error_class(op)
    return (
        bool(cls and issubclass(cls, caught) and not issubclass(cls, op.intercepts))
        and op not in current().exceptions.protected
    )


def _handle_if_reached(attempt: TryRun | None, recorded: list[Op], caught: Classes) -> None:
    session = current()
    is_open = attempt and not attempt.body and session.signal is None and not session.plan.handles_nothing
    if attempt and is_open and 0 < sum(_reaches(op, caught) for op in recorded) <= MAX_EXITS:
        session.decide(session.plan.handled.at(attempt.site), can_wait=True)


def _body_of(attempt: TryRun | None, types: Callable[[], Any]) -> Context:
    """This may raise the exception to be handled, so no generator may call it: a StopIteration would not get out."""
    return attempt.body(raise_.exception_classes(types())) if attempt and attempt.body else contextlib.nullcontext()


def catching(types: Callable[[], Any]) -> Context:
    """The body of a `try` with handlers."""
    attempt = _take_run()
    return _catching(attempt, _body_of(attempt, types), types)


@contextlib.contextmanager
def _catching(attempt: TryRun | None, body: Context, types: Callable[[], Any]) -> Iterator[None]:
    session, recorded = current(), list[Op]()
    session.exceptions.open_tries += bool(attempt)
    session.exceptions.handlers.append(lambda: raise_.exception_classes(types()))
    try:
        with raise_.catching(types):
            try:
                with body, raise_.recording() as recorded:
                    yield
            finally:
                if recorded and session.signal is None:
                    _handle_if_reached(attempt, recorded, raise_.exception_classes(types()))
    finally:
        session.exceptions.open_tries -= bool(attempt)
        session.exceptions.handlers.pop()


class Protection:
    """A `try` with `finally`. A failure at run time must not skip a cleanup whose work could be seen."""

    def __init__(self) -> None:
        self._attempt = _take_run()
        self._protected: list[Op] = []

    def body(self) -> Context:
        return self._recording(_body_of(self._attempt, lambda: BaseException))

    @contextlib.contextmanager
    def _recording(self, body: Context) -> Iterator[None]:
        with body, raise_.recording() as self._protected:
            yield

    @contextlib.contextmanager
    def cleanup(self) -> Iterator[None]:
        session, recorded = current(), list[Op]()
        session.exceptions.passing = sys.exception()
        try:
            with raise_.recording() as recorded:
                yield
        finally:
            has_effects = any(map(_is_effect, recorded))
            if has_effects or session.exceptions.open_tries:  # a handler further out could read what it assigns
                _handle_if_reached(self._attempt, self._protected, (BaseException,))
            session.exceptions.protected.update(self._protected)
            raise_.intercept(self._protected, (BaseException,) if has_effects else ())


def _is_effect(op: Op) -> bool:
    return op.primitive.role in (Role.WRITE, Role.HOST, Role.CHECK) and op.attrs.get("error") is not ConversionError


class _Handling:
    def __init__(self, site: Site, statement: Callable[[], Any], state: State | None) -> None:
        self._site, self._statement, self._state = site, statement, state
        check_unseen_changes()
        # A handler may read what nothing after the statement does.
        self._snapshot = Snapshot([statement], state and state._replace(live=state.names))
        self._failures: dict[Op, Path] = {}

    def refers_to(self) -> list[Any]:
        """For the snapshots of the branches between the outcomes."""
        return [self._statement]

    def stage(self) -> None:
        session, snapshot = current(), self._snapshot
        with snapshot.opened():
            whole = stage_path(snapshot, lambda: _run(self._statement, TryRun(self._site, self._noting_failures)))
        tests = {op: self._stage_test(op, path) for op, path in self._failures.items()}
        success = Merge(snapshot, [whole], Join(SIDES))
        failure = Merge(snapshot, list(self._failures.values()), Join(SIDES))
        exits = {op: Exit(tests[op], path.block) for op, path in self._failures.items()}
        count = len(whole.block.yields)
        leave_early(whole.block, exits, failure.types)
        session.builder.open_blocks[-1].ops += whole.block.ops
        values, (failed, *handed) = whole.block.yields[:count], whole.block.yields[count:]

        def handle() -> None:
            resolve(failure.resume(handed), self._raise_in_body)

        def go_on() -> None:
            if not whole.reached_end:
                raise PathEnded
            success.resume(values)

        branch(ops.wrap(failed), handle, go_on, self._state)

    @contextlib.contextmanager
    def _noting_failures(self, caught: Classes) -> Iterator[None]:
        session, recorded = current(), list[Op]()
        noted: dict[Op, Path] = {}

        def note(op: Op) -> None:
            if _reaches(op, caught):
                with session.inside(leaving := Block()):
                    noted[op] = note_path(self._snapshot, leaving)

        session.exceptions.watchers.append(note)
        try:
            with raise_.recording() as recorded:
                yield
        finally:
            session.exceptions.watchers.remove(note)
            reaching = [op for op in recorded if op in noted and _reaches(op, caught)]
            self._failures = {op: noted[op] for op in reaching[:MAX_EXITS]}

    def _stage_test(self, op: Op, path: Path) -> Block:
        """Gives the block that tests for the failure, and makes the exception the result of its path."""
        session = current()
        test = Block()
        with session.inside(test), session.located_at(op.position):
            fails, make_error = failure_test(op)
            test.yields = [ops.to_value(fails)]
            with session.inside(path.block):
                path.result_aval = Describer(self._snapshot.outlives)(make_error())
        return test

    def _raise_in_body(self, error: BaseException) -> None:
        def body(caught: Classes) -> Any:
            raise error

        _run(self._statement, TryRun(self._site, body))
