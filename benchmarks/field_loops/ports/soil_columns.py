"""`soil_columns` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    c = np.empty(n)
    x = np.empty(n)
    c[0] = upper[0] / diagonal[0]
    x[0] = rhs[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        x[i] = (rhs[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(start, conductivity, air):
    temperature = start.copy()
    for column in numba.prange(temperature.shape[0]):
        k = conductivity[column]
        for step in range(len(air)):
            rhs = temperature[column].copy()
            rhs[0] += k[0] * air[step]
            temperature[column, :] = thomas(-k, 1 + 2 * k, -k, rhs)
    return temperature


def numba_port():
    return run
