"""`binomial_options` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(spots, volatilities, strike, rate, steps):
    prices = np.empty(len(spots))
    for i in numba.prange(len(spots)):
        up = math.exp(volatilities[i] * math.sqrt(1 / steps))
        growth = math.exp(rate / steps)
        chance = (growth - 1 / up) / (up - 1 / up)
        rise, fall = chance / growth, (1 - chance) / growth
        stock, value = np.empty(steps + 1), np.empty(steps + 1)
        for k in range(steps + 1):
            stock[k] = spots[i] * up ** (2 * k - steps)
            value[k] = max(strike - stock[k], 0.0)
        for step in range(steps, 0, -1):
            for k in range(step):
                stock[k] *= up
                value[k] = max(rise * value[k + 1] + fall * value[k], strike - stock[k])
        prices[i] = value[0]
    return prices


def numba_port():
    return run
