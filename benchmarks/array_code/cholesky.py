"""Cholesky's factorisation by columns: products over slices that grow one way and shrink the other."""

import numpy as np


def make_args():
    a = np.random.default_rng(0).normal(size=(600, 600))
    return (a @ a.T + 600 * np.eye(600),)


def run(matrix):
    a = matrix.copy()
    for j in range(len(a)):
        a[j:, j] -= a[j:, :j] @ a[j, :j]
        a[j:, j] /= np.sqrt(a[j, j])
    return np.tril(a)
