"""PageRank by power iteration on a hand-written compressed sparse row matrix."""

import numpy as np

KIND = "control"


class CSR:
    def __init__(self, data, indices, indptr, shape):
        self.data, self.indices, self.indptr, self.shape = data, indices, indptr, shape

    @classmethod
    def from_coo(cls, rows, cols, values, shape):
        order = np.lexsort((cols, rows))
        indptr = np.concatenate(([0], np.cumsum(np.bincount(rows, minlength=shape[0]))))
        return cls(values[order], cols[order], indptr, shape)

    @property
    def nnz(self):
        return len(self.data)

    def __matmul__(self, x):
        y = np.zeros(self.shape[0], dtype=x.dtype)
        for i in range(self.shape[0]):
            row = slice(self.indptr[i], self.indptr[i + 1])
            y[i] = np.dot(self.data[row], x[self.indices[row]])
        return y


def make_args(n=1200, seed=0):
    rng = np.random.default_rng(seed)
    edges = np.column_stack([rng.integers(n, size=6 * n), (n * rng.random(6 * n) ** 2).astype(int)])
    return edges, n, 0.85, 1e-9


def run(edges, n, damping, tol):
    src, dst = edges[edges[:, 0] != edges[:, 1]].T
    out_degree = np.bincount(src, minlength=n)
    links = CSR.from_coo(dst, src, 1.0 / out_degree[src], (n, n))
    dangling = out_degree == 0
    rank = np.ones(n) / n
    error, iterations = np.inf, 0
    while error > tol:
        new_rank = damping * (links @ rank + rank[dangling].sum() / n) + (1 - damping) / n
        error = np.abs(new_rank - rank).sum()
        rank = new_rank
        iterations += 1
    return rank, np.argsort(-rank)[:10], iterations, links.nnz
