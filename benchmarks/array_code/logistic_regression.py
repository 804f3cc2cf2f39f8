"""Gradient descent for logistic regression: two products over one tall matrix, with a sigmoid between them."""

import numpy as np


def make_args():
    rng = np.random.default_rng(0)
    return rng.normal(size=(20_000, 100)), rng.integers(0, 2, 20_000).astype(float), 10


def run(features, labels, steps):
    weights = np.zeros(features.shape[1])
    for _ in range(steps):
        predicted = 1 / (1 + np.exp(-(features @ weights)))
        weights -= 0.1 * (features.T @ (predicted - labels)) / len(labels)
    return weights
