"""The Coulomb energy of some charges: one sum of floats over a whole triangular nest."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(19)
    return rng.uniform(0, 20, (2000, 3)), rng.choice([-1.0, 1.0], 2000)


def run(places, charges):
    energy = 0.0
    for i in range(len(charges)):
        for j in range(i):
            squared = 0.0
            for k in range(3):
                squared += (places[i, k] - places[j, k]) ** 2
            energy += charges[i] * charges[j] / math.sqrt(squared)
    return energy
