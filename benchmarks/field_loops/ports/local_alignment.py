"""`local_alignment` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(reads, reference, match, mismatch, gap):
    scores = np.zeros(reads.shape[0], np.int32)
    m = len(reference)
    for r in numba.prange(reads.shape[0]):
        previous = np.zeros(m + 1, np.int32)
        current = np.zeros(m + 1, np.int32)
        best = 0
        for i in range(reads.shape[1]):
            for j in range(1, m + 1):
                s = match if reads[r, i] == reference[j - 1] else mismatch
                h = max(0, previous[j - 1] + s, previous[j] - gap, current[j - 1] - gap)
                current[j] = h
                if h > best:
                    best = h
            previous, current = current, previous
        scores[r] = best
    return scores


def numba_port():
    return run
