"""`forest_votes` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def leaf_of(row, feature, threshold, left, right):
    node = 0
    while left[node] != -1:
        if row[feature[node]] <= threshold[node]:
            node = left[node]
        else:
            node = right[node]
    return node


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(x, feature, threshold, left, right, value):
    out = np.zeros(x.shape[0])
    for i in numba.prange(x.shape[0]):
        for t in range(feature.shape[0]):
            out[i] += value[t, leaf_of(x[i], feature[t], threshold[t], left[t], right[t])]
    return out / feature.shape[0]


def numba_port():
    return run
