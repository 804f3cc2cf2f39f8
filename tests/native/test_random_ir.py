"""Native code does what the interpreter does, on random Programs."""

import os

import numpy as np
import pytest

from dy2static.runtime import interpreter, native
from dy2static.runtime.native import machine, products
from tests.native.comparing import class_of
from tests.native.random_ir import Maker

COUNT = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "80"))


def copied(argument):
    """A copy with the same strides."""
    if not isinstance(argument, np.ndarray) or argument.base is None or not argument.size:
        return np.copy(argument) if isinstance(argument, np.ndarray) else argument
    offset = argument.ctypes.data - argument.base.ctypes.data
    return np.ndarray(argument.shape, argument.dtype, argument.base.ravel("K").copy(), offset, argument.strides)


def outcome(function, arguments, *, overlap):
    arguments = list(map(copied, arguments))
    if overlap and (arguments[1].shape, arguments[1].dtype) == (arguments[2].shape, arguments[2].dtype):
        arguments[2] = arguments[1][::-1]
    try:
        results = list(function(*arguments))
    except IndexError as error:
        results = [str(error)]
    seen = [*results, *arguments]
    arrays = [each for each in seen if isinstance(each, np.ndarray)]
    return seen, [np.shares_memory(a, b) for a in arrays for b in arrays]


def check(seed, *, large=False):
    made = Maker(seed, large=large)
    compiled = native.compile_program(made.program)
    for overlap in (False, True):
        expected, expected_sharing = outcome(interpreter.compile_program(made.program), made.arguments, overlap=overlap)
        actual, sharing = outcome(compiled, made.arguments, overlap=overlap)
        assert list(map(class_of, actual)) == list(map(class_of, expected))
        for ours, theirs in zip(actual, expected):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        assert sharing == expected_sharing


@pytest.mark.parametrize("seed", [*range(COUNT), 70167])  # there, an item of a list loses its static lengths
def test_small_arrays(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(COUNT * 3 // 8))
def test_arrays_large_enough_for_tiles_and_threads(seed):
    check(seed, large=True)


@pytest.mark.parametrize("seed", range(COUNT // 4))
def test_other_widths_of_vector(seed, monkeypatch):
    monkeypatch.setattr(machine, "vector_bytes", lambda: 64 if seed % 2 else 16)
    monkeypatch.setattr(products, "_task_address", products._task_address.__wrapped__)
    check(1000 + seed, large=seed % 3 == 0)
