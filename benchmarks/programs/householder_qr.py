"""Least squares by Householder QR with column pivoting, then back substitution."""

import numpy as np

KIND = "control"


def make_args(n=100, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((2 * n, n))
    return a, a @ rng.standard_normal(n) + 0.01 * rng.standard_normal(2 * n)


def house(x):
    v = x.copy()
    v[0] += np.copysign(np.linalg.norm(x), x[0])
    return v / np.linalg.norm(v)


def qr(a):
    m, n = a.shape
    if m < n:
        raise ValueError(f"expected a tall matrix, got {m} x {n}")
    r, q, perm = a.astype(float), np.eye(m), np.arange(n)
    for k in range(n):
        pivot = k + np.argmax(np.sum(r[k:, k:] ** 2, axis=0))
        if pivot != k:
            r[:, [k, pivot]] = r[:, [pivot, k]]
            perm[k], perm[pivot] = perm[pivot], perm[k]
        v = house(r[k:, k])
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        q[:, k:] -= 2 * np.outer(q[:, k:].dot(v), v)
    return q[:, :n], np.triu(r[:n]), perm


def back_substitute(r, y):
    x = np.zeros_like(y)
    for i in reversed(range(len(y))):
        x[i] = (y[i] - r[i, i + 1 :] @ x[i + 1 :]) / r[i, i]
    return x


def run(a, b):
    q, r, perm = qr(a)
    assert np.allclose(q @ r, a[:, perm]), "the factorisation is inaccurate"
    rank = int(np.count_nonzero(np.abs(np.diag(r)) > 1e-10 * abs(r[0, 0])))
    x = np.empty(a.shape[1])
    x[perm] = back_substitute(r, q.T @ b)
    return {"x": x, "rank": rank, "residual": float(np.linalg.norm(a @ x - b))}
