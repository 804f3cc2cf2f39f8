"""The nearest of some centres for each point: a search for the least distance in an inner loop."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(13)
    return rng.normal(size=(8000, 8)), rng.normal(size=(40, 8))


def run(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in range(len(points)):
        best, nearest = math.inf, -1
        for c in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                gap = points[i, k] - centres[c, k]
                distance += gap * gap
            if distance < best:
                best, nearest = distance, c
        labels[i] = nearest
    return labels
