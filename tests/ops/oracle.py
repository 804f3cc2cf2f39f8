"""Compares compiled code with the same code run by NumPy."""

import warnings

import numpy as np


def outcome(function, arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*arguments)
        except Exception as error:
            return error


def assert_same(got, want, where):
    """The same classes, dtypes, shapes and values, or an error of the same class."""
    if isinstance(got, Exception) and type(got) is not type(want):
        raise AssertionError(f"{where}: NumPy gives {want!r}") from got
    assert type(got) is type(want), f"{where}: {got!r} is not {want!r}"
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), where)
    elif isinstance(want, (tuple, list)):
        assert len(got) == len(want), where
        for place, parts in enumerate(zip(got, want)):
            assert_same(*parts, f"{where}[{place}]")
    elif isinstance(want, (np.ndarray, np.generic, float, complex)):
        dtype = np.asarray(want).dtype
        if dtype.kind in "fc":
            tolerance = float(np.finfo(dtype).eps) * (4 if dtype == np.float16 else 32)
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=where, strict=True)
        else:
            np.testing.assert_array_equal(got, want, err_msg=where, strict=True)
    elif not isinstance(want, Exception):
        assert got == want, where


def sharing(result, arguments):
    """Which of the arguments each array in the result is a view of."""
    if isinstance(result, (tuple, list)):
        return [sharing(part, arguments) for part in result]
    return isinstance(result, np.ndarray) and [
        np.shares_memory(result, x) for x in arguments if isinstance(x, np.ndarray)
    ]


def assert_like_numpy(compiled, make_arguments, where="result"):
    """Results, errors, writes to the arguments, and views of them."""
    ours, theirs = make_arguments(), make_arguments()
    got, want = outcome(compiled, ours), outcome(compiled.dygraph_function, theirs)
    assert_same(got, want, where)
    assert_same(ours, theirs, f"{where}, arguments")
    assert sharing(got, ours) == sharing(want, theirs), where
