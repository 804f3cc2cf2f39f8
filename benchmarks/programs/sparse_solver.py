"""Conjugate gradients with a Jacobi preconditioner, for Poisson's equation held in one of SciPy's sparse arrays."""

import numpy as np
from scipy import sparse

KIND = "array"


def make_args(n=128, seed=0):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return sparse.csr_array(sparse.kronsum(line, line)), np.random.default_rng(seed).normal(size=n * n), 1e-10


def run(a, b, tol):
    inverse = 1 / a.diagonal()
    x, residual = np.zeros_like(b), b.copy()
    direction = inverse * residual
    size = residual @ direction
    while size > tol**2 * len(b):
        pushed = a @ direction
        step = size / (direction @ pushed)
        x += step * direction
        residual -= step * pushed
        scaled = inverse * residual
        previous, size = size, residual @ scaled
        direction = scaled + size / previous * direction
    return x
