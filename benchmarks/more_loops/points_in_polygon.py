"""Which points lie in a polygon, by counting crossings: a flag that an inner loop flips."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(17)
    angles, radii = np.sort(rng.uniform(0, 2 * math.pi, 80)), rng.uniform(0.4, 1, 80)
    return rng.uniform(-1, 1, (30_000, 2)), radii * np.cos(angles), radii * np.sin(angles)


def is_inside(x, y, xs, ys):
    inside, last = False, len(xs) - 1
    for k in range(len(xs)):
        if (ys[k] > y) != (ys[last] > y) and x < (xs[last] - xs[k]) * (y - ys[k]) / (ys[last] - ys[k]) + xs[k]:
            inside = not inside
        last = k
    return inside


def run(points, xs, ys):
    found = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        found[i] = is_inside(points[i, 0], points[i, 1], xs, ys)
    return found
