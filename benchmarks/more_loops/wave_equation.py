"""A membrane stepped in time: a stencil written as loops, over three arrays that take turns."""

import numpy as np


def make_args():
    return np.random.default_rng(15).normal(size=(300, 300)), 0.2, 30


def run(start, courant, steps):
    before, now, after = start.copy(), start.copy(), start.copy()
    for _ in range(steps):
        for i in range(1, now.shape[0] - 1):
            for j in range(1, now.shape[1] - 1):
                curvature = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
                after[i, j] = 2 * now[i, j] - before[i, j] + courant * curvature
        before, now, after = now, after, before
    return now
