"""A Kalman filter and Rauch-Tung-Striebel smoother tracking a target through missing measurements."""

from collections import namedtuple

import numpy as np
from numpy.linalg import inv, slogdet, solve

KIND = "control"

Gaussian = namedtuple("Gaussian", "mean cov")


def make_args(n=500, seed=0):
    rng = np.random.default_rng(seed)
    track = np.cumsum(np.cumsum(rng.normal(0, 0.05, (n, 2)), axis=0), axis=0)
    measurements = track + rng.normal(0, 0.5, (n, 2))
    measurements[rng.random(n) < 0.1] = np.nan
    return measurements, 0.1, 0.25


def predict(state, F, Q):
    return Gaussian(F @ state.mean, F @ state.cov @ F.T + Q)


def update(state, z, H, R):
    innovation = z - H @ state.mean
    S = H @ state.cov @ H.T + R
    K = state.cov @ H.T @ inv(S)
    log_likelihood = -0.5 * (innovation @ solve(S, innovation) + slogdet(2 * np.pi * S)[1])
    return Gaussian(state.mean + K @ innovation, (np.eye(4) - K @ H) @ state.cov), log_likelihood


def run(measurements, dt, noise):
    F = np.block([[np.eye(2), dt * np.eye(2)], [np.zeros((2, 2)), np.eye(2)]])
    Q = np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))
    H, R = np.eye(2, 4), np.diag([noise, noise])
    state = Gaussian(np.zeros(4), 10 * np.identity(4))
    filtered, total = [], 0
    for z in measurements:
        state = predict(state, F, Q)
        if not np.isnan(z).any():
            state, log_likelihood = update(state, z, H, R)
            total += log_likelihood
        filtered.append(state)

    means = np.stack([s.mean for s in filtered])
    covs = np.stack([s.cov for s in filtered])
    for t in range(len(filtered) - 2, -1, -1):
        ahead = predict(filtered[t], F, Q)
        G = covs[t] @ F.T @ inv(ahead.cov)
        means[t] += G @ (means[t + 1] - ahead.mean)
        covs[t] += G @ (covs[t + 1] - ahead.cov) @ G.T
    return means, np.sqrt(np.trace(covs, axis1=1, axis2=2)), total
