"""Implicit heat diffusion in many columns of soil: a tridiagonal solve for each column and step."""

import numpy as np


def make_args():
    rng = np.random.default_rng(29)
    return rng.uniform(270, 290, (600, 40)), rng.uniform(0.5, 2, (600, 40)), rng.uniform(260, 300, 12)


def thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    c = np.empty(n)
    x = np.empty(n)
    c[0] = upper[0] / diagonal[0]
    x[0] = rhs[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        x[i] = (rhs[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def run(start, conductivity, air):
    temperature = start.copy()
    for column in range(temperature.shape[0]):
        k = conductivity[column]
        for step in range(len(air)):
            rhs = temperature[column].copy()
            rhs[0] += k[0] * air[step]
            temperature[column, :] = thomas(-k, 1 + 2 * k, -k, rhs)
    return temperature
