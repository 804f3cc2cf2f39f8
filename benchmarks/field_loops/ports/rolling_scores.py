"""`rolling_scores` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(prices, window):
    days, assets = prices.shape
    scores = np.zeros((days, assets))
    for a in numba.prange(assets):
        total = 0.0
        squares = 0.0
        count = 0
        for t in range(days):
            p = prices[t, a]
            if p > 0:
                total += p
                squares += p * p
                count += 1
            if t >= window:
                old = prices[t - window, a]
                if old > 0:
                    total -= old
                    squares -= old * old
                    count -= 1
            if count >= 10 and p > 0:
                mean = total / count
                scores[t, a] = (p - mean) / math.sqrt(squares / count - mean * mean)
    return scores


def numba_port():
    return run
