"""Sparse matrices that change in place."""

import numpy as np
from scipy import sparse


def static_matrices_are_scaled_in_place(jit):
    def scaled(a, x):
        same = a
        same *= 2
        return a @ x

    a = sparse.csr_array(np.eye(3))
    return jit(scaled)(a, np.ones(3)), jit(lambda a, x: scaled(a + a, x))(a, np.ones(3)), a.toarray()


def static_matrix_is_assembled(jit):
    @jit
    def f(x):
        a = sparse.lil_array((3, 3))
        for place in range(3):
            a[place, 2 - place] = x[place]
        return a.tocsr() @ x

    return f(np.arange(3.0))
