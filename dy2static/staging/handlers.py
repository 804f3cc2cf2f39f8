"""Stages a `try` whose handlers are reached by a failure at run time.

The statement is staged once as if nothing failed, and the state is noted at each op that could. Those ops become
ways out of it. It is then staged again from the noted state, with the exception raised as its body begins.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from dy2static import ops
from dy2static.ir.program import Block, Op
from dy2static.staging import raising
from dy2static.staging.branches import branch
from dy2static.staging.choices import resolve
from dy2static.staging.describing import Describer
from dy2static.staging.failures import Exit, error_class, failure_test, leave_early
from dy2static.staging.heap import Snapshot, check_unseen_changes
from dy2static.staging.joins import Join
from dy2static.staging.paths import Merge, Path, note_path, stage_path
from dy2static.staging.session import current
from dy2static.staging.signals import PathEnded
from dy2static.transformers import State

MAX_EXITS = 64  # each nests the rest of the body one block deeper
SIDES = ("at one place where this can fail", "at another")

Classes = tuple[type[BaseException], ...]
Body = Callable[[Callable[[], Any]], contextlib.AbstractContextManager[Any]]


def convert_try(statement: Callable[[], Any], state: State | None) -> None:
    session = current()
    site = session.site()
    if site in session.plan.handled and not session.plan.handles_nothing:
        session.has_handled = True
        _Handling(statement, state).stage()
    else:
        _run(statement, functools.partial(_looking_for_failures, site))


def _run(statement: Callable[[], Any], body: Body) -> None:
    """Run the `try`, whose first act is to ask for the context of its body."""
    current().next_try_body = body
    statement()


def _reaches_handlers(op: Op, caught: Classes) -> bool:
    """Whether the op's failure comes to these handlers with nothing else run on the way."""
    cls = error_class(op)
    return (
        bool(cls and issubclass(cls, caught) and not issubclass(cls, op.intercepts)) and op not in current().protected
    )


@contextlib.contextmanager
def _looking_for_failures(site: Any, types: Callable[[], Any]) -> Iterator[None]:
    """Most bodies cannot fail at run time in a way that is caught, and need no more than `catching`."""
    session, recorded = current(), list[Op]()
    with raising.catching(types):
        try:
            with raising.recording() as recorded:
                yield
        finally:
            if recorded and session.signal is None and not session.plan.handles_nothing:
                caught = raising.exception_classes(types())
                if 0 < sum(_reaches_handlers(op, caught) for op in recorded) <= MAX_EXITS:
                    session.plan.handled.add(site)
                    session.restart("a handler is reached by a failure at run time")


class _Handling:
    def __init__(self, statement: Callable[[], Any], state: State | None) -> None:
        self._statement, self._state = statement, state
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
            whole = stage_path(snapshot, lambda: _run(self._statement, self._noting_failures))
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
    def _noting_failures(self, types: Callable[[], Any]) -> Iterator[None]:
        session, caught, recorded = current(), raising.exception_classes(types()), list[Op]()
        noted: dict[Op, Path] = {}

        def note(op: Op) -> None:
            if _reaches_handlers(op, caught):
                with session.inside(leaving := Block()):
                    noted[op] = note_path(self._snapshot, leaving)

        with raising.catching(types):
            session.op_watchers.append(note)
            try:
                with raising.recording() as recorded:
                    yield
            finally:
                session.op_watchers.remove(note)
                reaching = [op for op in recorded if op in noted and _reaches_handlers(op, caught)]
                self._failures = {op: noted[op] for op in reaching[:MAX_EXITS]}

    def _stage_test(self, op: Op, path: Path) -> Block:
        """Gives the block that tests for the failure, and makes the exception the result of its path."""
        session = current()
        test = Block()
        with session.inside(test), session.located_at(op.position):
            fails, make_error = failure_test(op)
            test.yields = [ops.to_value(fails)]
            with session.inside(path.block):
                path.result_form = Describer(self._snapshot.outlives)(make_error())
        return test

    def _raise_in_body(self, error: BaseException) -> None:
        def body(types: Callable[[], Any]) -> Any:
            raise error

        _run(self._statement, body)
