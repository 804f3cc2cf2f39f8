"""Three wide layers on a large batch: large products of matrices, with elementwise work between them."""

import numpy as np


def make_args():
    rng = np.random.default_rng(0)
    layers = [(rng.normal(0, 0.04, (600, 600)), rng.normal(size=600)) for _ in range(3)]
    return rng.normal(size=(600, 600)), layers


def run(x, layers):
    for weights, bias in layers:
        x = 0.5 * x + np.maximum(x @ weights + bias, 0)
    return x
