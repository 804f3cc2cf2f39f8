import os
import traceback
import warnings

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, to_static


def user_lines(error):
    """The (function, text) of each frame below the test's own, and how many of the package's frames there are."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [(frame.name, frame.line) for frame in frames if frame.filename == __file__]
    return own, len(frames) - len(own)


def pick(x, i):
    if i > 0:
        return x[i]
    return x[0]


def pick_twice(x, i):
    total = 0.0
    for _ in range(10):
        total += pick(x, i)
    return total


def test_a_failure_at_run_time_shows_the_users_calls(backend):
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 2") as caught:
        to_static(pick_twice, backend=backend)(np.ones(2), np.int64(7))
    own, others = user_lines(caught.value)
    assert own == [("pick_twice", "total += pick(x, i)"), ("pick", "return x[i]")]
    assert others <= 1


def test_a_failure_while_staging_shows_the_users_line():
    def f(x):
        for _ in range(2):
            x = x + np.ones(3)

    with pytest.raises(ValueError, match="could not be broadcast") as caught:
        to_static(f)(np.ones(2))
    assert user_lines(caught.value) == ([("f", "x = x + np.ones(3)")], 0)


def test_a_refusal_has_the_line_the_reason_and_a_fix():
    def pool(x):
        y = x.max(axis=0) if x.max() > 1 else x
        return y * 2

    with pytest.raises(ConversionError) as caught:
        to_static(pool)(np.ones((4, 3), np.float32))
    message = str(caught.value)
    assert "different rank" in message and "float32[3] when the test is true and float32[4, 3]" in message
    assert f'File "{__file__}", line {pool.__code__.co_firstlineno + 1}, in pool' in message
    assert "y = x.max(axis=0) if" in message and "\nFix: " in message
    assert ConversionError.__bases__ == (Exception,)


def unknown_function(x):
    return x + os.getpid()


def swallowed_refusal(x):
    try:
        return x + id(x)
    except BaseException:
        return x


def endless_unrolling(x):
    for i in range(10**9):
        x = np.flip(x, axis=i % 1)
    return x


def endless_python_loop(x):
    i = 0
    while True:
        x, i = np.flip(x, axis=i % 1), i + 1


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (unknown_function, "getpid"),
        (swallowed_refusal, "`id`"),
        (endless_unrolling, "limit of 20,000"),
        (endless_python_loop, "limit of 20,000"),
    ],
)
def test_what_cannot_be_staged_is_refused_at_the_users_line(function, words):
    with pytest.raises(ConversionError, match=words) as caught:
        to_static(function)(np.ones(2))
    assert caught.value.position.file == __file__ and caught.value.position.function == function.__name__


def test_an_int_that_outgrows_int64_is_refused_at_run_time(backend):
    def factorial(n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return product

    assert to_static(factorial, backend=backend)(np.int64(21)) == factorial(21)  # as object code
    static = to_static(factorial, [InputSpec([], "int64")], backend=backend)
    assert static(np.int64(20)) == factorial(20)
    with pytest.raises(ConversionError, match=r"(?s)64 bits.*product \*= k"):
        static(np.int64(21))


def test_a_bad_call_gets_pythons_own_error():
    with pytest.raises(TypeError, match=r"pick\(\) missing 1 required positional argument: 'i'"):
        to_static(pick)(np.ones(2))


def test_without_full_graph_it_warns_once_and_doubles_no_effect(capsys):
    log = []

    def f(x):
        print("called")
        log.append(1)
        x += 1
        return x + 0 * os.getpid()

    static, x = to_static(f, full_graph=False), np.zeros(2)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        results = [static(x)[0], static(x)[0], static(x[:1])[0]]
    assert results == [1, 2, 3] and log == [1, 1, 1] and capsys.readouterr().out == "called\n" * 3
    assert len(seen) == 1 and "getpid" in str(seen[0].message) and seen[0].filename == __file__


def test_without_full_graph_a_pure_run_that_is_refused_is_repeated_in_python():
    static = to_static(lambda n: 2 ** int(n), [InputSpec([], "int64")], full_graph=False, backend="numpy")
    assert static(np.int64(10)) == 1024 and static.cache_info().currsize == 1
    with pytest.warns(UserWarning, match="64 bits"):
        assert static(np.int64(80)) == 2**80
