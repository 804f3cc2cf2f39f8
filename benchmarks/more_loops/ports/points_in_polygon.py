"""`points_in_polygon` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def is_inside(x, y, xs, ys):
    inside, last = False, len(xs) - 1
    for k in range(len(xs)):
        if (ys[k] > y) != (ys[last] > y) and x < (xs[last] - xs[k]) * (y - ys[k]) / (ys[last] - ys[k]) + xs[k]:
            inside = not inside
        last = k
    return inside


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(points, xs, ys):
    found = np.zeros(len(points), np.bool_)
    for i in numba.prange(len(points)):
        found[i] = is_inside(points[i, 0], points[i, 1], xs, ys)
    return found


def numba_port():
    return run
