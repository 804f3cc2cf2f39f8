"""Loops on arrays are staged, in a function that as a whole is not."""

import os

import numpy as np
import pytest

from dy2static import ConversionError, to_static
from dy2static.static_function.trials import Trial
from tests.objects.harness import observe


def staged_lines(static):
    first = static.dygraph_function.__code__.co_firstlineno
    lines = static.explain().splitlines()
    return [int(line.split()[3]) - first for line in lines if line.startswith("loop at") and line.endswith(": staged")]


def assert_same(static, *makers):
    for make in makers:
        assert observe(static, make(), __file__) == observe(static.dygraph_function, make(), __file__)


def test_array_work_between_pythons_data(backend):
    def relax(grids, steps):
        order = []
        for name in {*grids}:
            x = grids[name]
            for _ in range(steps):
                x[1:-1] = (x[2:] + x[:-2]) / 2
                change = x.max()
            order.append((name, change))
        return order

    static = to_static(relax, backend=backend)
    grids = lambda count: {key: np.arange(9.0) ** 2 * key for key in range(count)}  # noqa: E731
    assert_same(static, lambda: (grids(1500), 6), lambda: (grids(3), 7), lambda: (grids(1), 0), lambda: (grids(0), 2))
    assert "object code" in static.explain().splitlines()[0] and "loop at line" in static.explain()


def solve(x, limit):
    started = id(os)
    for step in range(limit):
        x = x / 2
        if x.sum() < 1:
            return step, x
        if x[limit] > 90:
            break
    else:
        step = -1
    return step, x, started > 0


def test_without_full_graph_the_loops_are_compiled(backend):
    with pytest.raises(ConversionError, match="`id`"):
        to_static(solve, backend=backend)(np.ones(9), 5)
    static = to_static(solve, full_graph=False, backend=backend)
    with pytest.warns(UserWarning, match=r"(?s)in part.*`id`") as caught:
        static(np.full(9, 64.0), 5)
        static(np.full(9, 4.0), 8)
    assert len(caught) == 1 and staged_lines(static) == [2]
    assert_same(
        static,
        *(lambda v=v, n=n: (np.full(9, v), n) for v, n in [(64.0, 5), (2.0, 8), (999.0, 5), (9.0, 0), (9.0, 12)]),
    )


def test_a_loop_whose_variables_a_handler_or_a_closure_sees_stays_where_it_is(backend):
    def run(x):
        total, scale = id(os) * 0, 1

        def grow():
            nonlocal scale
            scale += 1

        try:
            for i in range(9):
                total += x[i]
        except IndexError:
            pass
        for value in x:
            grow()
            total += scale * value
        return total, i

    static = to_static(run, full_graph=False, backend=backend)
    assert_same(static, lambda: (np.arange(6.0),), lambda: (np.arange(9.0),))
    assert not staged_lines(static)


def test_a_variable_that_only_the_loop_assigns(backend):
    def run(x, steps):
        id(os)
        for _ in range(steps):
            x = np.sqrt(x)
            error = np.abs(x - 1).max()
        return error

    static = to_static(run, full_graph=False, backend=backend)
    assert_same(static, *(lambda n=n: (np.full(3, 16.0), n) for n in (6, 2, 0, 1)))
    assert staged_lines(static) == [2]


def test_a_short_loop_goes_back_to_object_code():
    def run(rows):
        total = id(os) * 0.0
        for row in rows:
            id(os)
            for i in range(5):
                total += row[i]
        return total

    static = to_static(run, full_graph=False)
    assert_same(static, *[lambda: (np.ones((400, 5)),)] * 2)
    assert "`id`" in static.explain() and "loop at line" in static.explain() and not staged_lines(static)


@pytest.mark.parametrize(("python", "verdict"), [(20e-6, "slower than Python"), (60e-6, None), (1e-3, None)])
def test_a_trial_keeps_only_a_program_that_is_faster_than_python(python, verdict):
    trial, turns = Trial(may_be_short=False, surely_gains=False), 0
    while trial.verdict is None:
        turns += trial.is_pythons_turn
        trial.note_python(python) if trial.is_pythons_turn else trial.note_staged(40e-6)
    assert verdict in trial.verdict if verdict else not trial.verdict
    assert turns == (1 if python == 1e-3 else 7)


def test_pythons_turns_give_the_same_results_and_effects(monkeypatch):
    def run(rows):
        total = rows[0] * (id(os) > 0)
        for row in rows:
            id(os)
            for shift in range(6):
                total = np.roll(total, 1) + row * shift - 1
                print(shift)
        return total

    monkeypatch.setattr(Trial, "note_staged", lambda self, seconds, note=Trial.note_staged: note(self, 40e-6))
    monkeypatch.setattr(Trial, "note_python", lambda self, seconds, note=Trial.note_python: note(self, 20e-6))
    static = to_static(run, full_graph=False)
    assert_same(static, lambda: (np.arange(150.0).reshape(50, 3),))
    assert "slower than Python" in static.explain()
