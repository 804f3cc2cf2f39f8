"""The depth of the nearest sphere at each pixel, through a helper that returns early."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(14)
    return rng.uniform(-3, 3, (30, 3)) + np.array([0, 0, 9]), rng.uniform(0.3, 0.9, 30), 300


def distance_to(x, y, z, centre, radius):
    along = x * centre[0] + y * centre[1] + z * centre[2]
    room = along * along - (centre[0] ** 2 + centre[1] ** 2 + centre[2] ** 2) + radius * radius
    if room < 0:
        return math.inf
    return along - math.sqrt(room)


def run(centres, radii, size):
    depths = np.zeros((size, size))
    for row in range(size):
        for column in range(size):
            x, y = column / size - 0.5, row / size - 0.5
            norm = math.sqrt(x * x + y * y + 1)
            nearest = math.inf
            for k in range(len(radii)):
                nearest = min(nearest, distance_to(x / norm, y / norm, 1 / norm, centres[k], radii[k]))
            if nearest < math.inf:
                depths[row, column] = nearest
    return depths
