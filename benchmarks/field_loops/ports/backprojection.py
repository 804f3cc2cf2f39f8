"""`backprojection` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(sinogram, angles, size):
    detectors = sinogram.shape[1]
    cosines, sines = np.cos(angles), np.sin(angles)
    image = np.zeros((size, size))
    for i in numba.prange(size):
        y = i - size / 2
        for j in range(size):
            x = j - size / 2
            total = 0.0
            for a in range(len(angles)):
                position = x * cosines[a] + y * sines[a] + detectors / 2 + 0.123
                k = int(math.floor(position))
                if 0 <= k < detectors - 1:
                    w = position - k
                    total += (1 - w) * sinogram[a, k] + w * sinogram[a, k + 1]
            image[i, j] = total * math.pi / len(angles)
    return image


def numba_port():
    return run
