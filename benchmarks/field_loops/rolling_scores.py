"""Rolling z-scores of many prices, with running sums that skip the days without trade."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(21)
    prices = 100 + rng.normal(size=(2500, 200)).cumsum(axis=0) / 5
    prices[rng.random(prices.shape) < 0.05] = -1.0
    return prices, 20


def run(prices, window):
    days, assets = prices.shape
    scores = np.zeros((days, assets))
    for a in range(assets):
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
