"""American puts on a binomial tree: each option rolls back a scratch array of its own."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(11)
    return rng.uniform(80, 120, 400), rng.uniform(0.1, 0.5, 400), 100.0, 0.03, 150


def run(spots, volatilities, strike, rate, steps):
    prices = np.empty(len(spots))
    for i in range(len(spots)):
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
