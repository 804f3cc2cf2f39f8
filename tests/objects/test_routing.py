"""Which functions get object code, and that their data costs nothing while compiling."""

import functools
import io
import pickle
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, enable_to_static, to_static
from dy2static.staging import stage
from dy2static.static_function.object_entries import MANY_BUILDS
from dy2static.static_function.program_cache import CALLS_OF_ONE_STEP

SETTINGS = {f"unused {number}": number for number in range(5000)} | {"gain": 2.0}


def is_object_code(static):
    return "object code" in static.explain().splitlines()[0]


@to_static
def longest(words):
    return max(words, key=len)


def test_new_contents_and_sizes_need_no_new_build():
    longest.cache_clear()
    for count in (1, 5, 50_000):
        assert longest([str(number) for number in range(count)]) == str(0 if count < 9 else 10_000)
    assert tuple(longest.cache_info()) == (2, 1, 1) and is_object_code(longest)


def test_a_function_on_object_code_can_still_be_switched_off_and_pickled():
    assert [longest(["a", "bc"]), longest(words=["d"]), longest(("a", "bc"))] == ["bc", "d", "bc"]
    hits = longest.cache_info().hits
    enable_to_static(False)
    try:
        assert longest(["a"]) == "a" and longest.cache_info().hits == hits
    finally:
        enable_to_static(True)
    assert pickle.loads(pickle.dumps(longest)) is longest


def test_a_large_int_is_an_input_from_the_first_call(backend):
    def squares(limit):
        flags = [False] * limit
        for root in range(int(limit**0.5)):
            flags[root * root] = True
        return sum(flags)

    static = to_static(squares, backend=backend)
    assert (static(10_000), static(900)) == (100, 30)
    assert static.cache_info().misses == 1 and not is_object_code(static)


def test_one_key_of_a_large_dict_is_all_that_is_checked(monkeypatch):
    static = to_static(lambda x: np.tanh(x * SETTINGS["gain"]))
    for number in range(3):
        monkeypatch.setitem(SETTINGS, "unused 7", -number)
        assert np.allclose(static(np.ones(2)), np.tanh(2))
    assert static.cache_info().misses == 1 and not is_object_code(static)
    monkeypatch.setitem(SETTINGS, "gain", 0.0)
    assert not static(np.ones(2)).any()


def test_large_rows_made_into_an_array_stay_staged():
    static = to_static(lambda rows: (np.array(rows) ** 2).sum())
    assert [static([[value] * 50] * 50 + [[0.0] * 50 for _ in range(30)]) for value in (1.0, 2.0)] == [2500, 10_000]
    assert static.cache_info().misses == 1 and not is_object_code(static)


def test_the_instances_of_a_method_share_their_object_code():
    class Tally:
        def __init__(self):
            self.counts = {}

        @to_static
        def add(self, text):
            for character in text:
                self.counts[character] = self.counts.get(character, 0) + 1

    first, second = Tally(), Tally()
    first.add("aba")
    second.add("é")
    assert (first.counts, second.counts) == ({"a": 2, "b": 1}, {"é": 1})
    assert (first.add.cache_info().misses, second.add.cache_info().misses) == (1, 0)


def test_a_small_function_that_is_called_often_takes_the_shorter_way():
    static = to_static(lambda a, b: (a + b) / 2 if a < b else a)
    assert [static(i / 2, 7.0) for i in range(2 * CALLS_OF_ONE_STEP)][9::100] == [5.75, 54.5]
    assert is_object_code(static)


def test_an_input_spec_is_checked_for_object_code_too():
    def depth(x):
        return 0 if len(x) < 2 else 1 + depth(x[x > x[0]])

    static = to_static(depth, [InputSpec([None], "float64")])
    assert static(np.arange(5.0)) == 4 and is_object_code(static)
    with pytest.raises(ConversionError, match="float64"):
        static(np.arange(5))


def test_lists_that_nothing_refers_to_are_freed():
    def churn(x, steps):
        live = [[] for _ in range(10)]
        for step in range(steps):
            live[step % 10] = [x[step % 3]]
            live[step % 7].append(step)
        return len(live[9]) + x.sum()

    static, x = to_static(churn), np.ones(3)
    assert [static(x, 20_000) for _ in range(2)] == [churn(x, 20_000)] * 2 and is_object_code(static)
    tracemalloc.start()
    static(x, 200_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize(("steps", "is_long"), [(1000, False), (10**6, True), (np.int64(1000), True)])
def test_array_work_beside_many_dropped_lists_is_not_left_in_a_program(steps, is_long):
    def churn(x, steps):
        live, total = [[] for _ in range(10)], 0.0
        for step in range(steps):
            live[step % 10] = [x[step % 3]]
            live[step % 7].append(1.0)
            total += (x * len(live[3])).sum()
            if total > 5000:
                break
        return total

    static = to_static(churn)
    assert static(np.ones(3), steps) == churn(np.ones(3), steps)
    assert is_object_code(static) == is_long


def test_a_function_that_keeps_being_compiled_says_so_once():
    static = to_static(lambda x, axis: x.sum(axis=axis), backend="numpy")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for rank in range(1, MANY_BUILDS + 4):
            static(np.ones((1,) * rank), 0)
    assert [str(each.message).split(". ")[0] for each in caught] == ["`<lambda>` keeps being compiled again"]


def test_a_call_that_falls_to_the_interpreter_says_so_once():
    def bump(x):
        for i in range(len(x)):
            x[i] += 1

    static, x = to_static(bump), np.lib.stride_tricks.as_strided(np.zeros(1), (9,), (0,))
    with pytest.warns(UserWarning, match="runs on the interpreter") as caught:
        static(x), static(x)
    assert len(caught) == 1 and x[0] == 18


def halves(x):
    return x * 2 if len(x) == 1 else np.concatenate([halves(x[::2]), halves(x[1::2])])


def matches(first, second):
    table = np.zeros((len(first), len(second)))
    for i in range(len(first)):
        for j in range(len(second)):
            table[i, j] = first[i] == second[j]
    return table


@pytest.mark.parametrize(("function", "arguments"), [(halves, (np.arange(512.0),)), (matches, ("ab" * 40, "bca" * 30))])
def test_array_code_is_not_copied_for_each_part_of_its_data(function, arguments):
    static = to_static(function, backend="numpy")
    assert np.array_equal(static(*arguments), function(*arguments)) and is_object_code(static)


def test_a_short_list_of_numbers_that_changes_needs_one_more_program():
    static = to_static(lambda x, weights: sum(weight * x for weight in weights), backend="numpy")
    assert [static(np.ones(1), [1.0] * turn + [2.0] * (6 - turn))[0] for turn in range(6)] == [12, 11, 10, 9, 8, 7]
    assert static.cache_info().misses == 2 and not is_object_code(static)


@pytest.mark.filterwarnings("ignore:.*runs as plain Python")
def test_a_profile_says_that_plain_python_has_none():
    with pytest.raises(ValueError, match="cProfile"):
        to_static(lambda x: len(locals()), full_graph=False).profile(np.ones(2))


def test_a_nest_of_loops_that_returns_a_list_stays_staged():
    static = to_static(lambda x, lags: [sum(x[i] * x[i + k] for i in range(len(x) - k)) for k in range(lags)])
    assert static(np.ones(6), np.int64(7)) == [6, 5, 4, 3, 2, 1, 0] and not is_object_code(static)


def test_a_loop_that_mostly_calls_python_is_object_code():
    def total(x, file, every):
        found = 0.0
        for place in range(len(x)):
            found += x[place]
            if every == 1 or place % every == 0:
                file.write(".")
        return found

    for every in (1, 10):
        static, file = to_static(total), io.StringIO()
        assert static(np.ones(50), file, every) == 50 and len(file.getvalue()) == 50 // every
        assert is_object_code(static) == (every == 1)


def test_a_small_method_is_called_with_nothing_in_between():
    class Filter:
        def __init__(self):
            self.level, self.taps = 0.0, np.ones(2)

        @to_static
        def feed(self, reading, weight=0.5):
            self.level += weight * (reading - self.level)
            return self.level

    def levels(feed, count=2 * CALLS_OF_ONE_STEP):
        return [feed(i / 4) for i in range(count)] + [feed(3), feed(1.0, weight=0.25), feed(2.0)]

    first, plain = Filter(), Filter()
    wanted = levels(Filter.feed.dygraph_function.__get__(plain))
    assert levels(lambda *args, **kwargs: first.feed(*args, **kwargs)) == wanted and is_object_code(first.feed)

    second, frames = Filter(), []
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    second.feed(1.0)
    sys.setprofile(None)
    assert "__get__" not in frames and "__call__" not in frames
    assert second.level == 0.5 and is_object_code(second.feed)
    assert (second.feed(1), second.feed(reading=1.0), Filter.feed(second, 1.0)) == (0.75, 0.875, 0.9375)

    second.feed.cache_clear()
    assert second.feed(0.9375) == 0.9375 and second.feed.cache_info().misses == 1


@pytest.mark.parametrize(("size", "is_light"), [(3, True), (3000, False)])
def test_a_method_that_mostly_stores_takes_the_shorter_way(size, is_light):
    class Body:
        def __init__(self):
            self.place, self.speed, self.trail, self.steps = np.zeros(size), np.ones(size), np.zeros(8), 0

        def move(self, time):
            self.place = self.place + time * self.speed
            self.trail[self.steps % 8] = self.place[0]
            self.steps += 1

    static, first, plain = to_static(Body.move), Body(), Body()
    for step in range(2 * CALLS_OF_ONE_STEP):
        static(first, step / 7), plain.move(step / 7)
    np.testing.assert_equal(vars(first), vars(plain))
    assert is_object_code(static) == is_light


def test_numbers_that_become_keys_beside_arrays_are_not_staged_one_by_one():
    def count(seen, weights, key):
        seen[key] = seen.get(key, 0) + weights[0]

    static, seen = to_static(count), {}
    for step in range(40):
        static(seen, np.ones(2), step % 20 / 4)
    assert seen == {step / 4: 2.0 for step in range(20)} and static.cache_info().misses <= 4


def test_an_error_that_only_staging_meets_does_not_reach_the_user():
    class Model:
        @functools.cache  # noqa: B019
        def size(self):
            return 3

    def fit(model, x):
        model.size.cache_clear()
        return x * model.size()

    static = to_static(fit)
    assert [static(Model(), np.ones(1)).item() for _ in range(3)] == [3, 3, 3]
    assert is_object_code(static) and static.cache_info().misses == 1


def test_a_call_that_fails_in_python_too_changes_nothing_for_later_ones():
    static, log = to_static(lambda x, log, name: (log.append(1), getattr(np, name)(x))[1]), []
    with pytest.raises(AttributeError, match="no attribute 'total'"):
        static(np.ones(2), log, "total")
    assert log == [1] and static(np.ones(2), log, "sum") == 2 and not is_object_code(static)


def test_in_part_no_line_is_refused_after_an_effect(capsys):
    def describe(x):
        print("begun")
        return divmod(f"{x[0]}", 2) if x[0] > 5 else x * 2

    static = to_static(describe, full_graph=False)
    assert static(np.ones(1)) == 2
    with pytest.raises(TypeError, match="divmod"):
        static(np.full(1, 9.0))
    assert capsys.readouterr().out == "begun\n" * 2


def test_many_outside_lists_are_not_staged_one_by_one(monkeypatch):
    def spread(x, rows):
        for place, row in enumerate(rows):
            row.append(x[place])

    attempts, attempt = [], stage._attempt
    monkeypatch.setattr(stage, "_attempt", lambda *args: attempts.append(1) or attempt(*args))
    to_static(spread)(np.arange(60.0), rows := [[] for _ in range(60)])
    assert rows == [[place] for place in range(60)] and len(attempts) < 40


def test_array_code_that_makes_a_cached_function_is_object_code(backend):
    def cheapest(costs):
        @functools.cache
        def onward(place):
            return 0 if place >= len(costs) else costs[place] + min(onward(place + 1), onward(place + 2))

        return onward(0)

    static = to_static(cheapest, backend=backend)
    assert static(np.arange(40.0)) == cheapest(np.arange(40.0)) and is_object_code(static)
