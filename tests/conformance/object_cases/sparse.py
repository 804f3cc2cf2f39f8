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


def unsorted():
    return sparse.csr_array((np.arange(1.0, 7.0), [2, 0, 2, 1, 1, 0], [0, 3, 5, 6]), shape=(3, 3))


def static_entries_are_read_after_a_call_has_sorted_them(jit):
    def of_a_result(a):
        entries = (doubled := a * 2).data
        return entries + 0, doubled.max(), entries + 0

    def of_an_argument(x):
        entries = x + 1
        return sparse.csr_array((entries, np.array([2, 0, 1]), np.array([0, 3, 3, 3]))).max(), entries * 2

    return jit(of_a_result)(unsorted()), jit(of_an_argument)(np.arange(3.0))


def static_entries_are_read_after_a_write_to_the_array_that_holds_them(jit):
    @jit
    def f(x):
        given = x + 1
        entries = sparse.csr_array((given, np.arange(3), np.arange(4))).data
        given *= 2
        return entries + 0

    return f(np.arange(3.0))


def static_entries_of_a_result_are_scaled(jit):
    @jit
    def f(a, x):
        b = a + a
        b.data *= 3
        return b @ x

    return f(unsorted(), np.ones(3))
