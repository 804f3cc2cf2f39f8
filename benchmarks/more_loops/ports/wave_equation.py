"""`wave_equation` for Numba, with `prange` and `fastmath`."""

import numba


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(start, courant, steps):
    before, now, after = start.copy(), start.copy(), start.copy()
    for _ in range(steps):
        for i in numba.prange(1, now.shape[0] - 1):
            for j in range(1, now.shape[1] - 1):
                curvature = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
                after[i, j] = 2 * now[i, j] - before[i, j] + courant * curvature
        before, now, after = now, after, before
    return now


def numba_port():
    return run
