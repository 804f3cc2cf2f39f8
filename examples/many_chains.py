"""Samples the posterior of a robust regression by Hamiltonian Monte Carlo, with 64 chains under `vmap`.

Each chain draws how many leapfrog steps to take, and abandons a trajectory that diverges. The random numbers are drawn
beforehand, which makes the chains independent, so that they can run in parallel.

python examples/many_chains.py
"""

import time

import numpy as np

from dy2static import value_and_grad, vmap

CHAINS, DRAWS, WARM_UP, STEP = 64, 400, 100, 0.02
TRUTH = np.array([1.0, -2.0, np.log(0.5)])  # the intercept, the slope, and the logarithm of the noise's scale


def log_posterior(theta, x, y):
    """Student's noise with four degrees of freedom, and wide normal priors."""
    scores = (y - theta[0] - theta[1] * x) * np.exp(-theta[2])
    return -2.5 * np.log1p(scores**2 / 4).sum() - len(x) * theta[2] - theta @ theta / 200


def chain(theta, momenta, uniforms, x, y):
    samples, accepted = np.empty(momenta.shape), 0
    density, slope = value_and_grad(log_posterior)(theta, x, y)
    for draw in range(len(samples)):
        position, momentum, new_density, new_slope = theta, momenta[draw], density, slope
        before, gain = density - momentum @ momentum / 2, 0.0
        for _ in range(3 + int(8 * uniforms[draw, 0])):
            momentum = momentum + STEP / 2 * new_slope
            position = position + STEP * momentum
            new_density, new_slope = value_and_grad(log_posterior)(position, x, y)
            momentum = momentum + STEP / 2 * new_slope
            gain = new_density - momentum @ momentum / 2 - before
            if gain < -100:
                break
        if np.log(uniforms[draw, 1]) < gain:
            theta, density, slope, accepted = position, new_density, new_slope, accepted + 1
        samples[draw] = theta
    return samples, accepted / len(samples)


def main():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = TRUTH[0] + TRUTH[1] * x + np.exp(TRUTH[2]) * rng.standard_t(4, 100)
    noise = rng.normal(size=(CHAINS, 3)), rng.normal(size=(CHAINS, DRAWS, 3)), rng.random((CHAINS, DRAWS, 2))
    chains = vmap(chain, in_axes=(0, 0, 0, None, None))
    chains(*noise, x, y)  # compiles it
    start = time.perf_counter()
    samples, rates = chains(*noise, x, y)
    print(f"{CHAINS * DRAWS:,} draws in {time.perf_counter() - start:.2f} s, {rates.mean():.0%} accepted")
    kept = samples[:, WARM_UP:]
    means, deviations = kept.mean((0, 1)), kept.std((0, 1))
    mixing = deviations / np.sqrt(kept.var(1).mean(0))  # near 1 if the chains agree
    for name, truth, mean, deviation, ratio in zip(
        ("intercept", "slope", "log scale"), TRUTH, means, deviations, mixing
    ):
        print(f"{name:>9}: {mean:6.3f} ± {deviation:.3f}, truly {truth:6.3f}, R-hat {ratio:.3f}")
    return means, deviations, mixing


if __name__ == "__main__":
    main()
