"""Native code does what the interpreter does, on random Programs."""

import numpy as np
import pytest

from dy2static.runtime import interpreter, native
from tests.native.random_ir import Maker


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
        assert list(map(type, actual)) == list(map(type, expected))
        for ours, theirs in zip(actual, expected):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        assert sharing == expected_sharing


@pytest.mark.parametrize("seed", range(80))
def test_small_arrays(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(30))
def test_arrays_large_enough_for_tiles_and_threads(seed):
    check(seed, large=True)
