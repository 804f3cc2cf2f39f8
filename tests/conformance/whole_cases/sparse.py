"""Sparse matrices: native products, and host ops for the rest."""

import io

import numpy as np
from scipy import sparse
from scipy.sparse import linalg
from tqdm import tqdm


def banded():
    return sparse.diags_array([1.0, 4.0, 2.0], offsets=[-1, 0, 1], shape=(6, 6))


def static_sparse_matrix_in_a_solver(jit):
    @jit
    def f(a, b):
        x = np.zeros(a.shape[1])
        while np.abs(r := b - a @ x).max() > 1e-9:
            x += r / a.diagonal()
        return x, a.T @ x

    a = banded()
    return [f(matrix, np.arange(6.0)) for matrix in (a.tocsr(), (2 * a).tocsr(), a.tocsc())]


def static_matrix_is_built_and_factorised(jit):
    @jit
    def f(a, x):
        factors = linalg.splu((sparse.identity(len(x)) - 0.01 * a + sparse.diags_array(x) @ a.T).tocsc())
        for _ in range(20):
            x = factors.solve(x + 0.01 * (a @ x))
        return x, a.sum(axis=0), a.multiply(a) @ x, linalg.spsolve(a, x), a[x.argmax(), 1]

    return [f(matrix.tocsr(), np.arange(6.0)) for matrix in (banded(), 3 * banded())]


def static_other_formats_and_operators(jit):
    f = jit(lambda a, x: a @ (a @ x) + 1)
    return [f(a, np.arange(6.0)) for a in (banded(), linalg.aslinearoperator(banded()))]


def static_unsorted_and_repeated_entries(jit):
    f = jit(lambda a, x: (a @ x, x @ a, a.diagonal(), a.T is a.T))
    places = [2, 0, 2, 1, 1, 0], [0, 3, 5, 6]
    matrices = [cls((np.arange(6.0), *places), shape=(3, 3)) for cls in (sparse.csr_array, sparse.csc_matrix)]
    return [f(a, np.arange(3.0)) for a in (*matrices, matrices[0].tocoo())]


def static_second_matrix_has_entries_to_merge(jit):
    f = jit(lambda a: (a.max(), a.nnz, a.data + 0))
    merged, repeated = (sparse.coo_array(([1.0, 2.0], ([0, row], [0, row])), shape=(2, 2)) for row in (1, 0))
    merged.sum_duplicates()
    return f(merged), f(repeated)


def static_transpose_under_a_progress_bar(jit):
    @jit
    def f(a, x):
        for _ in tqdm(range(40), file=io.StringIO()):
            x = a.T @ x / 8 + a.diagonal()
        return x

    return f(banded().tocsr(), np.ones(6))
