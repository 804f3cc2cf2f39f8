"""Decides whether a loop is staged, peeled or unrolled.

for v in x: body(v)     Staged:   one `for` op
                        Peeled:   if len(x): body(x[0]), then a `for` op over the rest
                        Unrolled: body(x[0]); body(x[1]); ...
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from dy2static import ops
from dy2static.staging.attempt.plan import Loop, Site, Unrolling
from dy2static.staging.attempt.session import MAX_OPS, MAX_STEPS, current
from dy2static.staging.control import iterators
from dy2static.staging.control.branches import branch
from dy2static.staging.control.fixed_point import LoopBody, stage_loop
from dy2static.staging.control.truth import truth
from dy2static.staging.state.snapshots import refuse_iterator
from dy2static.staging.values.choices import Choice, readable
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.joins import Join
from dy2static.transformers import State

Thunk = Callable[[], Any]

# A loop this short unrolls, as long as its nest stays this small.
TINY_LOOP, TINY_NEST = 4, 16
GUESSED_OPS = 1500
_TELLING_ITERATIONS = 32  # from which the size of the whole is estimated
_OPS_WORTH_A_WAIT, _SURELY_TOO_MANY_OPS = 6000, 2 * MAX_OPS
MAX_PEELS = 2
SIDES = ("after an iteration of the loop", "if the loop makes no iteration")


def _nothing() -> None:
    pass


def convert_while(test: Thunk, body: Thunk, state: State | None, stop: Thunk | None) -> None:
    session = current()
    site = session.stack.site()

    def step(index: None = None) -> Any:
        body()
        return branch(staged.goes_on(), lambda: truth(test()), lambda: False)

    def run(go: ops.Boolean, peels: int) -> None:
        if go is not False and not stage_loop(loop, go, staged, may_peel=peels < MAX_PEELS):
            branch(go, lambda: run(step(), peels + 1), _nothing, state, Join(SIDES, lenient=True))

    staged, go = LoopBody(step, state, stop), truth(test())
    with _unrolling(site) as begin_iteration:
        while go is True and session.plan.unrolled.get(site):
            begin_iteration()
            go = step()
    loop = Loop(site, ops.to_value(go), counted=False)
    run(go, 0)


def convert_for(iterable: Any, body: Callable[[Any], None], state: State | None, stop: Thunk | None) -> None:
    iterable = iterators.own_iterator(readable(iterable))
    if isinstance(iterable, Choice):
        iterable.apply(lambda option: convert_for(option, body, state, stop))
    elif isinstance(iterable, StagedGenerator) and iterable.can_push:

        def emit(item: Any) -> Any:
            body(item)
            return stop is not None and stop()

        iterable.push(emit)
    else:
        _loop_over(iterators.walk(iterable), LoopBody(body, state, stop))


def _loop_over(items: iterators.Walk, body: LoopBody) -> None:
    session = current()
    site = session.stack.site()
    count = items.remaining() if items.can_stage else None
    if isinstance(count, ops.Symbol) or (count and not session.plan.unrolled.get(site) and not _is_tiny(count)):
        return _stage_for(site, items, count, body)
    if count and count > MAX_STEPS and body.stop is None:
        session.refuse_size(session.plan.unrolled.get(site))
    with _unrolling(site, count or 1, may_stop=body.stop is not None) as begin_iteration:
        return _unroll(begin_iteration, items, body)


@contextlib.contextmanager
def _unrolling(site: Site, count: int = 1, *, may_stop: bool = True) -> Iterator[Thunk]:
    session = current()
    unrolled, ops_before, outer = session.plan.unrolled, session.builder.op_count, session.loops.unrolling

    def begin_iteration() -> None:
        unrolling = unrolled.get(site)
        if unrolling and unrolling.is_optional and session.builder.op_count - ops_before > GUESSED_OPS:
            session.decide(unrolled.at(site, value=None))
        session.loops.unrolling = unrolling or outer
        done = session.loops.unrolled_iterations[-1]
        to_come = 0 if may_stop or done < _TELLING_ITERATIONS else (count - done) / done
        if unrolling and not unrolling.is_optional:
            _check_size(unrolling, (session.builder.op_count - ops_before) * (1 + to_come))
        session.count_step()
        session.loops.unrolled_iterations[-1] += 1

    session.loops.unrolled_nest *= count
    session.loops.unrolled_iterations.append(0)
    try:
        yield begin_iteration
    finally:
        session.loops.unrolling = outer
        session.loops.unrolled_iterations.pop()
        session.loops.unrolled_nest //= count


def _check_size(unrolling: Unrolling, expected_ops: float) -> None:
    """Where object code would take over, it is better than a long wait."""
    session = current()
    can_give_up = session.has_object_code and (unrolling.error.is_about_data or session.history.is_in_part)
    if expected_ops > (_OPS_WORTH_A_WAIT if can_give_up else _SURELY_TOO_MANY_OPS):
        session.refuse_size(unrolling)


def _is_tiny(count: int) -> bool:
    return count == 1 or (count <= TINY_LOOP and count * current().loops.unrolled_nest <= TINY_NEST)


def _unroll(begin_iteration: Thunk, items: iterators.Walk, body: LoopBody) -> None:
    go: ops.Boolean = True
    for item in items:
        begin_iteration()

        def step(item: Any = item) -> None:
            body.clear_flags()
            body.step(item)

        branch(go, step, _nothing, body.state)
        go = body.goes_on()
        if go is False:
            break
        if go is not True and not items.draws_are_pure:
            refuse_iterator()
    if isinstance(go, ops.Symbol):
        items.spend()


def _stage_for(site: Site, items: iterators.Walk, count: ops.Integer, body: LoopBody) -> None:
    session = current()
    resizes = site in session.plan.resizes_its_list
    loop = Loop(site, ops.to_value(count), counted=True)

    def run(count: ops.Integer, peels: int) -> None:
        def step(index: ops.Integer) -> Any:
            index = index + peels if peels else index
            resized_before = len(session.loops.resized_lists)
            body.step(items.ahead(index))
            items.check_unchanged(body.goes_on())
            if resizes:
                return body.goes_on() & (index + 1 < items.remaining())
            if any(items.sites & sites for sites in session.loops.resized_lists[resized_before:]):
                session.decide(session.plan.resizes_its_list.at(site), can_wait=True)
            return body.goes_on()

        def peel() -> None:
            run(ops.select(step(0), count - 1, 0), peels + 1)

        if type(count) is int and count == 0:
            return
        if not stage_loop(loop, count, replace(body, step=step), may_peel=peels < MAX_PEELS):
            branch(count > 0, peel, _nothing, body.state, Join(SIDES, lenient=True))

    run(ops.select(count > 0, iterators.ENDLESS, 0) if resizes else count, 0)
    items.spend()
