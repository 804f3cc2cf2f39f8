"""`ray_spheres` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(fastmath={"reassoc", "contract", "arcp", "afn", "nsz"}, error_model="numpy")
def distance_to(x, y, z, centre, radius):
    along = x * centre[0] + y * centre[1] + z * centre[2]
    room = along * along - (centre[0] ** 2 + centre[1] ** 2 + centre[2] ** 2) + radius * radius
    if room < 0:
        return math.inf
    return along - math.sqrt(room)


@numba.njit(parallel=True, fastmath={"reassoc", "contract", "arcp", "afn", "nsz"}, error_model="numpy")
def run(centres, radii, size):
    depths = np.zeros((size, size))
    for row in numba.prange(size):
        for column in range(size):
            x, y = column / size - 0.5, row / size - 0.5
            norm = math.sqrt(x * x + y * y + 1)
            nearest = math.inf
            for k in range(len(radii)):
                nearest = min(nearest, distance_to(x / norm, y / norm, 1 / norm, centres[k], radii[k]))
            if nearest < math.inf:
                depths[row, column] = nearest
    return depths


def numba_port():
    return run
