"""The triangles of a graph, by merging the sorted neighbours at the two ends of each edge."""

import numpy as np


def make_args():
    linked = np.triu(np.random.default_rng(28).random((2000, 2000)) < 0.012, 1)
    linked |= linked.T
    return np.r_[0, linked.sum(axis=1).cumsum()].astype(np.int32), linked.nonzero()[1].astype(np.int32)


def run(indptr, indices):
    total = 0
    for u in range(len(indptr) - 1):
        for e in range(indptr[u], indptr[u + 1]):
            v = indices[e]
            if v <= u:
                continue
            a, b = indptr[u], indptr[v]
            found = 0
            while a < indptr[u + 1] and b < indptr[v + 1]:
                if indices[a] < indices[b]:
                    a += 1
                elif indices[a] > indices[b]:
                    b += 1
                else:
                    found += 1
                    a += 1
                    b += 1
            total += found
    return total // 3
