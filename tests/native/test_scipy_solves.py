"""SciPy's solves and factors of small matrices run without Python, and give its results, warnings and errors."""

import warnings

import numpy as np
import pytest
from scipy import linalg

from dy2static import to_static
from tests.native.comparing import assert_alike, assert_matches_numpy

GIVES_A_BOOL = type(linalg.cho_factor(np.eye(1))[1]) is bool


def lopsided(rows, seed=0):
    """Either triangle is that of a positive definite matrix, but not of the same one."""
    return np.random.default_rng(seed).uniform(-1, 1, (rows, rows)) + (rows + 1) * np.eye(rows)


def general(a, b):
    definite = linalg.solve(a, b, assume_a="pos"), linalg.solve(a, b[:, 0], lower=True, assume_a="pos")
    return linalg.solve(a, b), linalg.solve(a.T, b[:, 0]), linalg.inv(a), linalg.det(a), definite


def triangular(a, b):
    lower, upper = linalg.cholesky(a, lower=True), linalg.cholesky(a, check_finite=False)
    solve = linalg.solve_triangular
    plain = solve(a, b), solve(a, b[:, 0], lower=True), solve(a, b, "T"), solve(a, b, 1, True, True)
    return lower, upper, plain, linalg.cho_solve((lower, True), b), linalg.cho_solve((upper, False), b[:, 1])


def factored(a, b):
    lower, upper = linalg.cho_factor(a, lower=True), linalg.cho_factor(a)
    return lower, upper, linalg.cho_solve(lower, b), linalg.cho_solve(upper, b[:, 0])


@pytest.mark.parametrize("function", [general, triangular, factored])
def test_results(function, python_calls):
    compiled = assert_matches_numpy(function, lopsided(3), lopsided(3, 1), rtol=1e-12, open_dims=True)
    for rows in (2, 5, 12, 40):
        a, b = lopsided(rows), lopsided(rows, 1)[:, :7]
        assert_alike(compiled(a, b), function(a, b), 1e-10)
    assert not python_calls or (function is factored and not GIVES_A_BOOL)


def outcome(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = np.round(function(*arguments), 6).tolist()
        except (ValueError, linalg.LinAlgError) as error:
            result = repr(error)
    return result, [each.category for each in caught]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: linalg.solve(a, b),
        lambda a, b: linalg.solve(a, b, assume_a="pos"),
        lambda a, b: linalg.solve_triangular(a, b),
        lambda a, b: linalg.cho_solve((linalg.cholesky(a), False), b),
    ],
)
def test_awkward_matrices_are_left_to_scipy(function):
    compiled = to_static(function)
    nearly_singular = np.array([[1e-9, 1], [0, 1e-9]])
    for a in (np.eye(2), np.zeros((2, 2)), -np.eye(2), nearly_singular, np.array([[1, 0], [np.nan, 1]]), lopsided(41)):
        for b in (np.zeros(len(a)), np.full(len(a), np.inf), np.ones(len(a) + 1)):
            assert outcome(compiled, a, b) == outcome(function, a, b)


def test_a_factor_inside_try_needs_no_python_unless_it_fails(python_calls):
    def factor(a):
        try:
            return linalg.cholesky(a, lower=True)
        except linalg.LinAlgError:
            return a * 0

    compiled = assert_matches_numpy(factor, lopsided(4), rtol=1e-13)
    assert not python_calls and not compiled(-lopsided(4)).any()
