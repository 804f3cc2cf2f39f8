"""A covariance matrix, a row at a time: products of one column with the columns that are left."""

import numpy as np


def make_args():
    return (np.random.default_rng(0).normal(size=(600, 500)),)


def run(samples):
    centred = samples - samples.mean(axis=0)
    count, width = centred.shape
    out = np.zeros((width, width))
    for i in range(width):
        out[i:, i] = out[i, i:] = centred[:, i] @ centred[:, i:] / (count - 1)
    return out
