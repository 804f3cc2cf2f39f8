"""With `overwrite_b=True` and the like, a function stays a Program only if nothing can see the array afterwards."""

import numpy as np
import pytest
from scipy import fft, fftpack, linalg

from dy2static import to_static
from tests.native.comparing import assert_alike


def in_place(a, b):
    row = np.stack([b, b * 2])
    linalg.solve_triangular(a, row[1], overwrite_b=True)
    return row


def for_the_caller(a, b):
    linalg.solve_triangular(a, b, 0, False, False, True)


def again_and_again(a, b):
    z = b + 1j
    for _ in range(9):
        last = fftpack.fft(z, overwrite_x=True)
    return last


def kept_in_a_list(a, b):
    z, history = b + 1j, []
    for _ in range(9):
        z = fft.fft(z, overwrite_x=True)
        history.append(z)
    return history


def partly_sorted(a, b):
    z = -b
    return np.median(z, overwrite_input=True), z


def temporaries(a, b):
    return linalg.solve(a + 1, b * 2, overwrite_a=True, overwrite_b=True), np.median(-b, overwrite_input=True)


def carried(a, b):
    z = b + 1j
    for _ in range(9):
        if (peak := abs(z).max()) > 1:
            z = z / peak
        z = fft.ifft(fft.fft(z, overwrite_x=True) * b, overwrite_x=True)
    return z


SEEN = [in_place, for_the_caller, again_and_again, kept_in_a_list, partly_sorted]


@pytest.mark.parametrize("function", [*SEEN, temporaries, carried])
def test_it_is_overwritten_as_in_python(function):
    def outcome(run):
        a, b = np.eye(3) + 1, np.array([1.0, 2.5, 4])
        return run(a, b), a, b

    static = to_static(function, backend="numpy")
    assert_alike(outcome(static), outcome(function), 1e-12)
    assert ("may overwrite" in static.explain()) == (function in SEEN)
