"""A profile finds a line that does nearly all the work. How close its total is belongs to benchmarks/profiles.py."""

import math
import time

import numpy as np
import pytest

from dy2static import host_op, to_static
from dy2static.objects import builds
from dy2static.runtime.native import machine
from dy2static.static_function import profiling


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(profiling, "_LONG_ENOUGH", 0.2)


def waves(x):
    y = np.sin(np.exp(np.cos(x)))  # hot
    return y + 1


def in_a_helper(x):
    scale = x[:10].sum()
    return waves(x * scale)


def in_a_serial_loop(x):
    a = b = 0.5
    for v in x:
        a = a * 0.5 + v
        b = math.sin(math.exp(math.cos(math.log(b * b + 2)))) + a  # hot
    return b


def in_a_library_call(x):
    y = x * 2
    z = np.sort(y, kind="stable")  # hot
    return z[::2].sum()


@pytest.mark.parametrize("function", [in_a_helper, in_a_serial_loop, in_a_library_call])
def test_the_hot_line_comes_first(function):
    x = np.random.default_rng(0).random(200_000)
    report = to_static(function).profile(x)
    assert report.lines[0].text.endswith("# hot") and report.lines[0].file == __file__
    assert sum(line.seconds for line in report.lines) == pytest.approx(report.seconds)
    np.testing.assert_allclose(report.result, function(x))


def test_fused_lines_are_named():
    report = to_static(in_a_helper).profile(np.ones(200_000))
    first = report.lines[0]
    assert first.function == "waves" and (__file__, first.line + 1) in first.fused
    assert f"fused with {first.line + 1}" in str(report)


def test_a_function_with_effects_runs_once_and_its_time_in_python_is_told_apart():
    pause = host_op()(lambda x: time.sleep(0.1))

    class Counter:
        @to_static
        def step(self, x):
            x += 1
            pause(x < 2 > x)

    x = np.zeros(1)
    report = Counter().step.profile(x)
    assert x.tolist() == [1] and report.runs == 1
    assert report.lines[0].python_seconds > report.seconds / 2 >= 0.05
    assert "pause(x &lt; 2 &gt; x)" in report._repr_html_()


def test_other_calls_have_no_marks(monkeypatch):
    texts, load = [], machine.load
    monkeypatch.setattr(machine, "load", lambda *args: texts.append(str(args)) or load(*args))
    static = to_static(in_a_library_call)
    static.profile(np.ones(3))
    assert any("profile_marks" in text for text in texts) and static.cache_info().currsize == 0
    texts.clear()
    static(np.ones(3))
    assert texts and not any("profile_marks" in text for text in texts)


needs_object_code = pytest.mark.skipif(not builds.IS_KNOWN, reason="this build of Python has no object code")


def is_listed(word, words):
    return word in words  # hot


def known_words(text, words, found):
    for word in text:
        if is_listed(word, words):
            found.append(word)
    return len(found)


@needs_object_code
@pytest.mark.parametrize("calls_before", [0, 2])
def test_object_code_runs_once_and_gives_its_helpers_lines(calls_before):
    words = [f"{n:06}" for n in range(3000)]
    text, static, found = words[::-1] * 2, to_static(known_words), []
    for _ in range(calls_before):
        static(text, words, [])
    report = static.profile(text, words, found)
    assert report.runs == 1 and report.result == len(text) and found == text
    assert report.lines[0].text.endswith("# hot") and report.lines[0].function == "is_listed"
    assert sum(line.seconds for line in report.lines) == pytest.approx(report.seconds)

    assert static(text, words, []) == len(text) and "object code" in static.explain()
    functions = static._objects.code.linker.functions.values()
    assert [(each.versions[-1].marks, each.interpreter.mark) for each in functions] == [(None, None)] * 2


def in_part(x, pause):
    address = id(x)
    for _ in range(20):
        y = np.sort(x, kind="stable")  # hot
        x = x + y
    time.sleep(pause)
    return x, address


@needs_object_code
@pytest.mark.filterwarnings("ignore:.*compiled in part")
@pytest.mark.parametrize("calls_before", [0, 2])
def test_a_function_that_is_compiled_in_part_has_the_lines_of_its_loops_and_of_its_python(calls_before):
    x, static = np.random.default_rng(0).random(30_000), to_static(in_part, full_graph=False)
    for _ in range(calls_before):
        static(x, 0.0)
    report = static.profile(x, 0.05)
    first, second = sorted(report.lines[:2], key=lambda line: line.line)
    assert first.text.endswith("# hot")
    assert second.text == "time.sleep(pause)" and second.python_seconds > second.seconds / 2
    np.testing.assert_array_equal(report.result[0], in_part(x, 0.0)[0])
    static(x, 0.0)
    assert static.explain().endswith("in_part: staged")


def test_errors_pass_through_and_other_back_ends_say_so():
    with pytest.raises(IndexError):
        to_static(lambda x, i: x[i]).profile(np.ones(2), np.int64(2))
    with pytest.raises(ValueError, match="native back end"):
        to_static(waves, backend="numpy").profile(np.ones(2))
