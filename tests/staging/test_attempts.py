"""How many attempts staging takes, and what a refusal blames."""

import contextlib
import functools
import runpy
import textwrap

import numpy as np
import pytest

from dy2static import ConversionError, to_static
from dy2static.ir.types import array_type
from dy2static.staging import stage
from dy2static.staging.attempt.plan import Plan
from dy2static.staging.values import choices
from dy2static.staging.values.abstract_values import AbstractTensor

X, KEYS = np.linspace(0, 1, 12), np.arange(12) % 5
BLOCKS = {
    "try": "try:\n    total += x[keys[3] + n]\nexcept IndexError:\n    total -= 1.0",
    "list": "out = []\nfor v in x:\n    if v > n / 20:\n        out.append(v)\ntotal += out[-2] + len(out)",
    "two types": "out = []\nif x[0] < n:\n    out.append(1.5)\nout.append(None)\ntotal += len(out)",
    "joined lists": "out = []\nfor v in x:\n    out = out + [v]\ntotal += len(out)",
    "unrolled": "for i in range(6):\n    total += [np.sin, np.cos][i % 2](x[n])",
    "dict": "seen = {}\nseen[keys[0] + n] = 2.0\ntotal += len(seen)",
    "set": "seen = set()\nseen.add(keys[0] + n)\ntotal += len(seen)",
}


@pytest.fixture
def attempts(monkeypatch):
    """The sessions of all attempts so far."""
    sessions, attempt = [], stage._attempt
    monkeypatch.setattr(
        stage, "_attempt", lambda session, request: attempt(sessions.append(session) or session, request)
    )
    return sessions


def written(folder, block, count, is_called, last=""):
    body = "".join(f"n = {n}\n{'total += helper(x, keys, n)' if is_called else block}\n" for n in range(count)) + last
    functions = {"helper(x, keys, n)": block, "run(x, keys)": body}
    lines = ["import numpy as np"]
    for header, text in functions.items():
        lines += [f"def {header}:", textwrap.indent(f"total = x[0]\n{text}\nreturn total", "    ")]
    (folder / "long.py").write_text("\n".join(lines))
    return runpy.run_path(str(folder / "long.py"))["run"]


@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize("name", BLOCKS)
def test_decisions_are_gathered_in_one_attempt(name, is_called, attempts, tmp_path):
    run = written(tmp_path, BLOCKS[name], 8, is_called)
    assert to_static(run, backend="numpy")(X, KEYS) == run(X, KEYS)
    assert len(attempts) == 4


@pytest.mark.parametrize("line", ["id(x)", "total += (x if total > 0 else x[None]).sum()"])
def test_a_refusal_after_guesses_does_not_take_them_back(line, attempts, tmp_path):
    run = written(tmp_path, BLOCKS["try" if "id(" in line else "two types"], 8, False, line)
    with pytest.raises(ConversionError, match=r"`id`|different rank"):
        to_static(run, backend="numpy")(X, KEYS)
    assert len(attempts) == 4


def test_a_wrong_guess_is_taken_back(attempts, tmp_path, monkeypatch):
    adopt, rows = Plan.adopt, AbstractTensor(array_type(X.dtype, (2,)))

    def guess_wrongly(plan, decision):
        return adopt(plan, decision._replace(value=rows) if plan.attempts == 3 else decision)

    monkeypatch.setattr(Plan, "adopt", guess_wrongly)
    run = written(tmp_path, BLOCKS["list"], 3, False)
    assert to_static(run, backend="numpy")(X, KEYS) == run(X, KEYS)
    assert attempts[-1].plan.never_scouts


def after_loops(x, last):
    total = 0.0
    for i in range(200):
        for j in range(200):
            total += x[(i + j) % 12]
    return last(x, total)


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (lambda x, total: id(x), "is not a function that the compiler knows"),
        (lambda x, total: (x if total > 0 else x[None]).sum(), "different rank"),
        (lambda x, total: x.sum(axis=int(total)), "is needed while compiling"),
    ],
)
def test_a_refusal_leaves_loops_over_the_data_alone(last, reason, attempts):
    with pytest.raises(ConversionError, match=reason) as caught:
        to_static(after_loops, backend="numpy")(X, last)
    assert len(attempts) == 1
    assert "loop" not in caught.value.reason


def test_a_refusal_does_not_blame_the_loop_around_it(attempts):
    def run(x):
        for _ in range(10**6):
            id(x)

    with pytest.raises(ConversionError, match="`id`") as caught:
        to_static(run, backend="numpy")(X)
    assert len(attempts) == 1
    assert "loop" not in caught.value.reason


def test_a_line_that_cannot_compile_is_ruled_out_by_unrolling(attempts):
    def run(x):
        count = 0
        for i in range(10):
            count += i
        return id(x) if count > 100 else x.sum()

    assert to_static(run, backend="numpy")(X) == run(X)
    assert len(attempts) == 2


def test_a_call_is_not_staged_for_endless_combinations_of_types(monkeypatch):
    monkeypatch.setattr(choices, "MAX_COMBINATIONS", 8)

    def run(x):
        return np.c_[tuple([v if v > 0.5 else 0 for v in (*x[:10],)])]

    with pytest.raises(ConversionError, match="more than 8 combinations"):
        to_static(run, backend="numpy")(X)


def test_a_scout_does_not_fill_a_cache():
    @functools.cache
    def weight(i):
        return 1 / i

    def run(x):
        total = x[0]
        for i in range(1, 7):
            total += weight(i)
        for i in range(1, 7):
            total += weight(i)
        k = 10
        for _ in range(6):
            total += weight(k + 7)
            k += 1
        return total

    assert to_static(run, backend="numpy")(X) == run(X)
    assert weight.cache_info().currsize == 12


def test_a_scout_does_not_unroll_a_long_loop_for_a_line_that_is_ruled_out(attempts, tmp_path):
    last = (
        "count = 0\nfor i in range(6):\n    count += 1\n    total += x[None].sum(axis=i % 2)[0]\n"
        "for j in range(200):\n    total += x[None].sum(axis=j % 2)[0] if count > 50 else x[j % 12]"
    )
    run = written(tmp_path, BLOCKS["list"], 3, False, last)
    assert to_static(run, backend="numpy")(X, KEYS) == run(X, KEYS)
    assert len(attempts[-1].plan.unrolled) == 1


def test_a_finally_is_not_handled_for_a_list_that_grew_only_for_a_scout(attempts, tmp_path):
    last = (
        "out = []\ntry:\n    for i in range(6):\n        out.append([np.sin, np.cos][i % 2](x)[keys[i]])\n"
        "finally:\n    out.append(x[0])\ntotal += out[-2]"
    )
    run = written(tmp_path, BLOCKS["unrolled"], 2, False, last)
    assert to_static(run, backend="numpy")(X, KEYS) == run(X, KEYS)
    assert not attempts[-1].plan.handled


def skipped_by_handler(x, n):
    try:
        return x[n], id(x)
    except IndexError:
        return x[0]


def skipped_by_manager(x, n):
    with contextlib.suppress(IndexError):
        return x[n], id(x)
    return x[0]


@pytest.mark.parametrize("run", [skipped_by_handler, skipped_by_manager])
def test_a_line_that_cannot_compile_is_ruled_out_by_a_failure_before_it(run):
    def with_numbers(x, n):
        return run(x, n + 10)

    compiled = to_static(with_numbers, backend="numpy")
    assert [compiled(X, n) for n in (2, 3)] == [X[0], X[0]]


def repeated_matrix(turn, pushes):
    turns, offsets, total = [turn] * len(pushes), len(pushes) * [None], np.eye(2)
    for push, matrix, offset in zip(pushes, turns, offsets):
        total = matrix @ total + (push if offset is None else offset)
    return total


@pytest.mark.parametrize("count", [40, 50_000])
def test_a_loop_over_one_repeated_item_stays_a_loop(count):
    compiled, arguments = to_static(repeated_matrix), (np.eye(2) / 2, np.linspace(0, 1, count))
    np.testing.assert_allclose(compiled(*arguments), repeated_matrix(*arguments))
    assert len(list(compiled.program.body.walk())) < 50


def test_a_repeated_item_that_the_loop_replaces_or_changes():
    def run(x):
        arrays, records = [x] * 20, [{"seen": 0.0}] * 20
        for array, record in zip(arrays, records):
            record["seen"] += array.sum()
            arrays[9] = -x
        return records[3]["seen"]

    assert to_static(run)(X) == pytest.approx(run(X))


def test_a_long_repeat_is_a_real_list_if_it_has_to_be():
    def run(x):
        table = [None] * 2000
        table[7] = lambda v: v + 1
        padded = [0, 1] * 1000
        padded *= 2
        return table[7](x), len(padded), np.array(padded)[-3:].tolist()

    np.testing.assert_equal(to_static(run)(X), run(X))
