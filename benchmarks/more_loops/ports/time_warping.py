"""`time_warping` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(fastmath={"reassoc", "contract", "arcp", "afn", "nsz"}, error_model="numpy")
def warping_distance(a, b):
    table = np.full((len(a) + 1, len(b) + 1), math.inf)
    table[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            table[i, j] = abs(a[i - 1] - b[j - 1]) + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
    return table[-1, -1]


@numba.njit(parallel=True, fastmath={"reassoc", "contract", "arcp", "afn", "nsz"}, error_model="numpy")
def run(query, series):
    distances = np.empty(len(series))
    for k in numba.prange(len(series)):
        distances[k] = warping_distance(query, series[k])
    return distances


def numba_port():
    return run
