"""The warping distance from one series to many: a table of its own for each."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(18)
    return rng.normal(size=60).cumsum(), rng.normal(size=(500, 60)).cumsum(axis=1)


def warping_distance(a, b):
    table = np.full((len(a) + 1, len(b) + 1), math.inf)
    table[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            table[i, j] = abs(a[i - 1] - b[j - 1]) + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
    return table[-1, -1]


def run(query, series):
    distances = np.empty(len(series))
    for k in range(len(series)):
        distances[k] = warping_distance(query, series[k])
    return distances
