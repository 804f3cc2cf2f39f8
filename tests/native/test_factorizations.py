"""Small fits and decompositions run without Python, and give NumPy's results, signs, warnings and errors."""

import numpy as np
import pytest

from dy2static import InputSpec, to_static
from dy2static.runtime.native.library import lapack
from tests.native.comparing import assert_alike, assert_matches_numpy

HAS_LOOPS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"  # before that each shape of matrix had its own


def sample(shape, dtype="d", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(0, 9, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def decompositions(a):
    linalg, square = np.linalg, a[..., :3, :3]
    hermitian = *linalg.eigh(square), *linalg.eigh(square.mT, "U"), linalg.eigvalsh(square)
    return hermitian, (*linalg.svd(a), *linalg.svd(a.mT, full_matrices=False), linalg.svd(a, compute_uv=False))


@pytest.mark.parametrize(("shape", "dtype"), [((5, 3), "d"), ((2, 4, 3, 6), "f"), ((3, 4), "l"), ((2, 3, 3), "F")])
def test_decompositions_have_numpys_very_bits(shape, dtype, python_calls):
    assert_matches_numpy(decompositions, sample(shape, dtype), open_dims=dtype == "f")
    assert not (python_calls and HAS_LOOPS)


def solutions(a, b):
    x, residuals, rank, _ = np.linalg.lstsq(a, b)
    return x, residuals, rank, np.linalg.lstsq(a, b[:, 0], rcond=0.2), np.linalg.pinv(a), np.linalg.pinv(a, rtol=0.3)


def matrices():
    for seed, shape in enumerate([(1, 1), (2, 2), (7, 3), (3, 7), (6, 6), (40, 9), (600, 2)]):
        yield sample(shape, seed=seed)
    yield from (
        np.diag([2.0, -4, 8]),
        np.zeros((3, 2)),
        np.ones((4, 3)),
        np.diag([1, 1e-17]),
        np.vander(range(1, 7)) * 1.0,
    )
    yield from (sample((5, 3)) * scale for scale in (1e-170, 1e-120, 1e120, 1e170))


def test_least_squares_and_pseudo_inverses(python_calls):
    compiled = assert_matches_numpy(solutions, sample((4, 2)), sample((4, 3), seed=1), rtol=1e-13, open_dims=True)
    for a in matrices():
        b = sample((len(a), 2), seed=9)
        assert_alike(compiled(a, b), solutions(a, b), 1e-11)
    assert not (python_calls and HAS_LOOPS)


@pytest.mark.parametrize("dtypes", ["ff", "lf"])
def test_least_squares_of_other_dtypes(dtypes, python_calls):
    assert_matches_numpy(solutions, sample((3, 5), dtypes[0]).T, sample((5, 2), dtypes[1], 1), rtol=1e-6)
    assert not (python_calls and HAS_LOOPS)


def fits(x, y, degree):
    return np.polyfit(x, y, degree), np.polyfit(x, y[:, 0], 1), np.polyfit(x, y[:, 1], 2, w=abs(y[:, 0]))


@pytest.mark.parametrize("dtype", "dl")
def test_polynomial_fits(dtype, python_calls):
    x, y = np.arange(-3, 13).astype(dtype), sample((16, 2))
    compiled = assert_matches_numpy(fits, x, y, np.int64(3), rtol=1e-12, open_dims=dtype == "d")
    for degree in (0, 1, 9):
        assert_alike(compiled(x, y, np.int64(degree)), fits(x, y, degree), 1e-10)
    assert not (python_calls and HAS_LOOPS)
    with pytest.warns(np.exceptions.RankWarning):
        compiled(x * 0 + 2, y, np.int64(1))
    with pytest.raises(ValueError, match="deg >= 0"):
        compiled(x, y, np.int64(-1))


def test_a_tame_problem_needs_no_lapack(monkeypatch):
    monkeypatch.setattr(lapack.Routine, "run", lambda *args: None)

    def tame(x, a):
        return np.polyfit(x, x**2, 2), np.linalg.pinv(a), np.linalg.pinv(a.T), np.linalg.lstsq(a, x)[:3]

    assert_matches_numpy(tame, sample((6,)), sample((6, 3), seed=1), rtol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.svd(a * np.nan),
        lambda a: np.linalg.pinv(a * np.nan),
        lambda a: np.linalg.eigh(a[:2]),
        lambda a: np.linalg.lstsq(a, a[:2]),
        lambda a: np.polyfit(a[0], a[0, :2], 1),
    ],
)
def test_errors_are_numpys(function):
    with pytest.raises((np.linalg.LinAlgError, TypeError)) as expected:
        function(np.eye(3))
    with pytest.raises(expected.type, match=str(expected.value)):
        to_static(function, [InputSpec([None, None], "float64")])(np.eye(3))


def test_empty_and_infinite_data_go_to_numpy():
    compiled = assert_matches_numpy(solutions, np.eye(2), np.eye(2), open_dims=True)
    for a, b in [(np.ones((0, 2)), np.ones((0, 1))), (np.eye(2), np.array([[np.nan], [1]]))]:
        assert_alike(compiled(a, b), solutions(a, b), 0)


def test_a_handler_costs_no_call_to_python_until_it_is_needed(python_calls):
    def total(matrices):
        result = 0.0
        for a in matrices:
            try:
                result += np.linalg.solve(a, a[0]).sum() + np.linalg.slogdet(a)[1] + np.linalg.pinv(a)[0, 0]
            except np.linalg.LinAlgError:
                result -= 1
        return result

    matrices = sample((20, 3, 3))
    compiled = assert_matches_numpy(total, matrices, rtol=1e-12)
    assert not (python_calls and HAS_LOOPS)
    matrices[7] = 1
    assert compiled(matrices) == pytest.approx(total(matrices))
    assert python_calls == ["try numpy.linalg.solve"] or not HAS_LOOPS
