"""Requests to raise on floating-point errors."""

import numpy as np


def outcome(f, *args):
    try:
        return f(*args)
    except FloatingPointError as error:
        return str(error)


def static_raise_mode_set_by_caller_is_kept(jit):
    @jit
    def f(x):
        return np.log(x)

    quiet = f(np.array([-1.0]))
    with np.errstate(all="raise"):
        return quiet, outcome(f, np.array([-1.0])), outcome(f, np.array([2.0]))


def static_errstate_as_a_decorator(jit):
    @np.errstate(divide="ignore")
    def inverse(x):
        return 1 / x

    return jit(lambda x: inverse(x) + 1)(np.arange(3.0))


def static_decorator_that_asks_to_raise(jit):
    @jit
    @np.errstate(divide="raise")
    def f(x):
        @np.errstate(divide="ignore", invalid="raise")
        def log(y):
            return np.log(y)

        return log(x) + 1 / (x - 1)

    return [outcome(f, np.array([v])) for v in (0.0, 1.0, -1.0, 2.0)]


def static_overflow_is_caught_in_the_function(jit):
    @jit
    def f(x):
        steps = 0
        try:
            with np.errstate(over="raise"):
                while steps < 20:
                    x *= x
                    steps += 1
        except FloatingPointError as error:
            return steps, x * 1e300, str(error)
        return steps, x, "finite"

    return [f(np.array([v, 1.0])) for v in (0.5, 10.0)]


def static_seterr_is_undone_by_finally(jit):
    @jit
    def f(x):
        before = np.seterr(divide="raise")
        try:
            y = 1 / x
        finally:
            np.seterr(**before)
        return y / 0

    return [(outcome(f, np.array([v])), np.geterr()) for v in (1.0, 0.0)]


def safe_handler_assigns_what_the_function_reads(jit):
    errors = 0

    def count(kind, flag):
        nonlocal errors
        errors += 1

    @jit
    def f(x):
        with np.errstate(divide="call", call=count):
            return 1 / x, errors

    return f(np.zeros(2))
