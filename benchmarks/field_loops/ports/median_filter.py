"""`median_filter` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(image, radius):
    height, width = image.shape
    out = np.empty_like(image)
    for y in numba.prange(height):
        window = np.empty((2 * radius + 1) ** 2, image.dtype)
        for x in range(width):
            n = 0
            for v in range(max(0, y - radius), min(height, y + radius + 1)):
                for u in range(max(0, x - radius), min(width, x + radius + 1)):
                    value = image[v, u]
                    k = n
                    while k > 0 and window[k - 1] > value:
                        window[k] = window[k - 1]
                        k -= 1
                    window[k] = value
                    n += 1
            out[y, x] = window[n // 2]
    return out


def numba_port():
    return run
