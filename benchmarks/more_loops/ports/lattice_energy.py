"""`lattice_energy` for Numba, with `prange` and `fastmath`."""

import math

import numba


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(places, charges):
    energy = 0.0
    for i in numba.prange(len(charges)):
        for j in range(i):
            squared = 0.0
            for k in range(3):
                squared += (places[i, k] - places[j, k]) ** 2
            energy += charges[i] * charges[j] / math.sqrt(squared)
    return energy


def numba_port():
    return run
