"""The product with the normal matrix of a 3000 x 3000 system, without forming it."""

import numpy as np


def make_args():
    rng = np.random.default_rng(0)
    return rng.random((3000, 3000)), rng.random(3000)


def run(a, x):
    return (a @ x) @ a
