"""Rounding that would change an answer."""

import numpy as np


def static_scalar_float32_draw_follows_the_stream(jit):
    # A float32 draw takes 32 bits from the generator, not 64.
    @jit
    def f(rng):
        return rng.random(dtype=np.float32), rng.random(dtype=np.float32), rng.random()

    return f(np.random.default_rng(1))


def static_log_of_minimum_equals_minimum_of_logs(jit):
    # The smallest sample falls in bin 0, not bin -1.
    @jit
    def f(x):
        return ((np.log(x) - np.log(x.min())) // 0.25).min()

    return [f(np.random.default_rng(seed).uniform(3.5, 14, 9)) for seed in range(40)]


def static_maximum_of_exps_is_exp_of_maximum(jit):
    # Exactly one element is the largest.
    @jit
    def f(x):
        return int(np.sum(np.exp(x) == np.exp(x.max())))

    return [f(np.random.default_rng(seed).uniform(0.5, 2, 9)) for seed in range(40)]


def static_products_round_before_they_are_summed(jit):
    # x * -y + y * x is exactly 0, so each point is on its own line.
    @jit
    def f(p):
        normal = np.stack([-p[:, 1], p[:, 0]], axis=1)
        return np.sign(np.sum(p * normal, axis=1))

    return f(np.random.default_rng(0).uniform(0.5, 2, (8, 2)))


def static_product_of_alternating_factors_stays_finite(jit):
    # Doubling and halving in turn gives 1, not inf * 0.
    @jit
    def f(factors):
        return np.prod(factors)

    return f(np.tile(np.array([2.0, 0.5], np.float32), 5000))


def static_float32_row_means_keep_their_digits(jit):
    # NumPy adds each contiguous row pairwise.
    @jit
    def f(x, centres):
        return np.abs(x - centres[:, None]).mean(axis=1)

    return f(np.full(300_000, 0.1, np.float32), np.zeros(16, np.float32))


def static_float32_vector_matrix_product_keeps_its_digits(jit):
    # Added one by one in float32, a million terms lose 1%, as they do in NumPy's BLAS on arm64.
    @jit
    def f(w, x):
        return w @ x

    w, x = np.ones(1_000_000, np.float32), np.full((1_000_000, 8), 0.1, np.float32)
    ours, numpys = (abs(product / 1e5 - 1).max() for product in (f(w, x), w @ x))
    return bool(ours <= max(numpys, 0.005))
