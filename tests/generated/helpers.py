"""What every generated program calls."""

import numpy as np


def tame(z):
    return np.floor(np.clip(z, -40, 40) * 2) / 2


def bump(z, by):
    if z[0] > by:
        z[-1] = by
        return z
    return z[::-1]
