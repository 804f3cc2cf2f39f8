"""SciPy's sparse matrices as inputs."""

import numpy as np
import pytest
from scipy import sparse

import dy2static
from dy2static import to_static
from tests.native.comparing import assert_alike


def sample(shape, dtype="d", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(0, 3, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def scattered(cls, shape, dtype="d", seed=1):
    """With empty rows, and entries that are out of order or in one place."""
    rng = np.random.default_rng(seed)
    count = 3 * max(shape)
    rows, columns = (np.sort(rng.integers(length, size=count)) for length in shape)
    data = sample((count,), dtype, seed)
    if cls.__name__.startswith("coo"):
        return cls((data, (rng.permutation(rows), columns)), shape)
    major, minor, length = (rows, columns, shape[0]) if "csr" in cls.__name__ else (columns, rows, shape[1])
    return cls((data, rng.permutation(minor), np.searchsorted(major, np.arange(length + 1))), shape)


def products(a, x, y):
    return a @ x, a.dot(x[:, 1]), a @ x[:, ::-2], y @ a, y[0] @ a, a.T @ y.T, a.diagonal(), a.shape


@pytest.mark.parametrize(
    ("cls", "dtypes"),
    [
        (sparse.csr_array, "dd"),
        (sparse.csc_matrix, "fd"),
        (sparse.coo_array, "ll"),
        (sparse.csr_matrix, "Df"),
        (sparse.csc_array, "??"),
    ],
)
def test_products_are_scipys(cls, dtypes, backend):
    compiled = to_static(products, backend=backend)
    for height, width in [(7, 5), (9000, 4000), (30, 40), (2, 50)]:
        arguments = (
            scattered(cls, (height, width), dtypes[0]),
            sample((width, 11), dtypes[1]),
            sample((3, height), dtypes[1]),
        )
        assert_alike(compiled(*arguments), products(*arguments), 1e-14)
    assert compiled.cache_info().misses <= 3


def test_a_star_is_a_product_only_for_matrices():
    compiled, x = to_static(lambda a, x: (a * x, x * a, sparse.issparse(a), sparse.issparse(x))), sample((4,))
    a = scattered(sparse.csr_matrix, (4, 4))
    assert_alike(compiled(a, x), (a * x, x * a, True, False), 1e-14)
    left, right, *_ = compiled(a := sparse.csr_array(a), x)
    assert_alike((left.toarray(), right.toarray()), ((a * x).toarray(), (x * a).toarray()), 0)


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_products_that_threads_share_have_scipys_bits(cls):
    a, dense = cls(sparse.random(301, 200, 0.1, random_state=0)), sample((200, 35))
    assert_alike(to_static(lambda a, m: (a @ m, a @ m[:, 0]))(a, dense), (a @ dense, a @ dense[:, 0]), 0)


def test_changes_to_the_matrix_are_seen():
    def run(a, x):
        before = a @ x
        a.data[0] += 1
        return before, a @ x

    compiled, a, x = to_static(lambda a, x: a @ x), scattered(sparse.csr_array, (4, 4)), sample((4,))
    compiled(a, x)
    a.data *= 2
    a.sum_duplicates()
    assert_alike(compiled(a, x), a @ x, 1e-14)
    assert_alike(to_static(run)(a.copy(), x), run(a, x), 1e-14)


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_bad_shapes_and_indices_raise(cls):
    compiled, a = to_static(lambda a, x: a @ x), scattered(cls, (4, 6))
    with pytest.raises(ValueError, match="dimension mismatch"):
        compiled(a, np.ones(4))
    (a.col if cls is sparse.coo_array else a.indices)[3] = 10**6
    with pytest.raises(IndexError):
        compiled(a, np.ones(6))


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_gradients_pass_through_and_files_hold_it(cls, tmp_path):
    a, x = scattered(cls, (5, 6)), sample((6, 2))

    def energy(x):
        return ((a @ x) ** 2).sum() + (a @ x[:, 0]).sum()

    expected = 2 * (a.T @ (a @ x)) + np.outer(a.T @ np.ones(5), [1, 0])
    np.testing.assert_allclose(dy2static.grad(energy)(x), expected)
    compiled = to_static(energy)
    compiled(x)
    dy2static.save(compiled, tmp_path / "energy")
    assert dy2static.load(tmp_path / "energy")(x) == pytest.approx(energy(x))
