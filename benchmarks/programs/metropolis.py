"""Bayesian logistic regression by random-walk Metropolis, with a step size tuned during burn-in."""

import math

import numpy as np

KIND = "control"


def make_args(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 3))
    y = rng.random(n) < 1 / (1 + np.exp(-x @ [1.0, -2.0, 0.5]))
    return x, y, 2000, 500, seed


def sample(log_density, start, draws, burn_in, rng):
    current, current_lp = start, log_density(start)
    step, accepted, chain = 0.5, 0, []
    for i in range(burn_in + draws):
        proposal = current + rng.normal(scale=step, size=current.shape)
        lp = log_density(proposal)
        if math.log(rng.uniform()) < lp - current_lp:
            current, current_lp = proposal, lp
            accepted += 1
        if i >= burn_in:
            chain.append(current)
        elif (i + 1) % 50 == 0:
            step *= 1.2 if accepted / 50 > 0.3 else 0.8
            accepted = 0
    return np.array(chain), accepted / draws


def run(x, y, draws, burn_in, seed):
    design = np.c_[np.ones(len(x)), x]

    def log_posterior(beta):
        z = design @ beta
        return np.sum(y * z - np.logaddexp(0, z)) - 0.5 * beta @ beta / 10**2

    rng = np.random.default_rng(seed)
    chain, rate = sample(log_posterior, np.zeros(design.shape[1]), draws, burn_in, rng)
    print(f"acceptance rate {rate:.1%}")
    low, high = np.percentile(chain, [2.5, 97.5], axis=0)
    return chain.mean(0), np.cov(chain, rowvar=False), low, high
