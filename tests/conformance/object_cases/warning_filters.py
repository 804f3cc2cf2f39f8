"""Functions that act on NumPy's floating-point warnings, which a Program does not give."""

import warnings

import numpy as np


def static_warning_becomes_an_error(jit):
    def logarithms(x):
        for _ in range(3):
            x = np.log(x * 2 + 1) - 1
        return x

    @jit
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return logarithms(x)
            except Exception as error:
                return repr(error)

    return [f(np.full(2, start)) for start in (9e9, 9e9, 9e9, -4.0)]


def static_warning_is_an_error_outside_and_handled_inside(jit):
    @jit
    def f(x):
        try:
            return np.sqrt(x)
        except RuntimeWarning:
            return x

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        return f(np.ones(2)), f(-np.ones(2))


def static_warnings_are_counted(jit):
    @jit
    def f(x):
        with warnings.catch_warnings(record=True, action="always") as seen:
            y = 1 / x
        return y, len(seen)

    return f(np.arange(2.0))


def static_warnings_are_caught(jit):
    @jit
    def f(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if x.min() < 0:
                warnings.warn("negative", stacklevel=1)
        return x * len(caught)

    return f(np.ones(2)), f(-np.ones(2))
