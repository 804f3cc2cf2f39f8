"""Predictions of a forest of decision trees that are stored as arrays."""

import numpy as np


def make_args():
    rng = np.random.default_rng(25)
    trees, nodes = 40, 511
    left = np.tile(2 * np.arange(nodes, dtype=np.int32) + 1, (trees, 1))
    left[(left >= nodes) | ((rng.random(left.shape) < 0.1) & (left > 8))] = -1
    feature = rng.integers(0, 16, left.shape).astype(np.int32)
    threshold, value = rng.normal(size=(2, trees, nodes)).astype(np.float32)
    return rng.normal(size=(3000, 16)).astype(np.float32), feature, threshold / 2, left, left + 1, value


def leaf_of(row, feature, threshold, left, right):
    node = 0
    while left[node] != -1:
        if row[feature[node]] <= threshold[node]:
            node = left[node]
        else:
            node = right[node]
    return node


def run(x, feature, threshold, left, right, value):
    out = np.zeros(x.shape[0])
    for i in range(x.shape[0]):
        for t in range(feature.shape[0]):
            out[i] += value[t, leaf_of(x[i], feature[t], threshold[t], left[t], right[t])]
    return out / feature.shape[0]
