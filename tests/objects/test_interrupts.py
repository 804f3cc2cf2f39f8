"""An exception from a signal handler reaches the user's `except` and `finally`, wherever object code is."""

import functools
import signal

import pytest

from dy2static.objects.native import units
from tests.objects.harness import ROUNDS, object_code

# A timer of CPU time may signal one of the threads of BLAS, which Python 3.11 does not notice in a busy loop.
pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")


def search(log, arm, steps):
    best = count = 0
    try:
        arm()
        while count < steps:
            count += 1
            if count & 1:  # noqa: SIM108 - each way back to the loop then has no op that can fail
                best = "odd"
            else:
                best = None
    except KeyboardInterrupt:
        log.append(best in (0, "odd", None))
    finally:
        log.append("finally")


def test_ctrl_c_runs_the_handlers_around_a_loop(backend):
    code, before = object_code(search, backend), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(ROUNDS):
            code.call([], lambda: None, 5)
        for _ in range(8):
            log = []
            try:
                code.call(log, lambda: signal.setitimer(signal.ITIMER_REAL, 0.005), 2**40)
            except KeyboardInterrupt:
                log.append("escaped")
            assert log == [True, "finally"]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_ctrl_c_ends_a_loop_that_enters_object_code_again_through_c():
    def spin(call, arm, steps, passes):
        arm()
        for passes[0] in range(1, steps + 1):
            call([])

    inner, outer = object_code(lambda items: items, "native"), object_code(spin, "native")
    for _ in range(ROUNDS):
        outer.call(inner.call, functools.partial(int), 5, passes := [0])
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            outer.call(inner.call, functools.partial(signal.setitimer, signal.ITIMER_REAL, 0.005), 10**8, passes)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert passes[0] < 10**8


def test_ctrl_c_while_a_running_loop_is_compiled_runs_them_too(monkeypatch):
    code, log = object_code(search, "native"), []
    monkeypatch.setattr(units.Function, "_compile", lambda self: signal.default_int_handler(signal.SIGINT, None))
    try:
        code.call(log, int, 2**40)
    except KeyboardInterrupt:
        log.append("escaped")
    assert log == [True, "finally"]
