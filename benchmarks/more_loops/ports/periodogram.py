"""`periodogram` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(times, signal, frequencies):
    power = np.empty(len(frequencies))
    for f in numba.prange(len(frequencies)):
        real = imaginary = 0.0
        for k in range(len(times)):
            phase = 2 * math.pi * frequencies[f] * times[k]
            real += signal[k] * np.cos(phase)
            imaginary += signal[k] * np.sin(phase)
        power[f] = (real * real + imaginary * imaginary) / len(times)
    return power


def numba_port():
    return run
