"""`fingerprint_similarity` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def popcount(word):
    v = int(word)
    v = v - ((v >> 1) & 0x55555555)
    v = (v & 0x33333333) + ((v >> 2) & 0x33333333)
    v = (v + (v >> 4)) & 0x0F0F0F0F
    return ((v * 0x01010101) & 0xFFFFFFFF) >> 24


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(queries, library):
    out = np.empty((len(queries), len(library)), np.float32)
    for i in numba.prange(len(queries)):
        for j in range(len(library)):
            both = 0
            either = 0
            for w in range(queries.shape[1]):
                both += popcount(queries[i, w] & library[j, w])
                either += popcount(queries[i, w] | library[j, w])
            out[i, j] = both / either if either else 0.0
    return out


def numba_port():
    return run
