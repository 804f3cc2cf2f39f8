"""`nearest_centres` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(parallel=True, fastmath={"reassoc", "contract", "arcp", "afn", "nsz"}, error_model="numpy")
def run(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in numba.prange(len(points)):
        best, nearest = math.inf, -1
        for c in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                gap = points[i, k] - centres[c, k]
                distance += gap * gap
            if distance < best:
                best, nearest = distance, c
        labels[i] = nearest
    return labels


def numba_port():
    return run
