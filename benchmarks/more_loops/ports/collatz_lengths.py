"""`collatz_lengths` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(limit):
    lengths = np.zeros(limit, np.int64)
    for start in numba.prange(1, limit):
        n, steps = np.int64(start), 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        lengths[start] = steps
    return lengths.argmax(), lengths.max()


def numba_port():
    return run
