"""The examples of Jacobians and `vmap` find what their data was made from."""

import numpy as np

from examples import fit_least_squares, many_chains


def test_the_fit_finds_the_rates():
    found, errors = fit_least_squares.main()
    assert np.all(abs(found - fit_least_squares.TRUTH) < 4 * errors) and np.all(errors < 0.02 * found)


def test_the_chains_agree_on_the_posterior():
    means, deviations, mixing = many_chains.main()
    assert np.all(abs(means - many_chains.TRUTH) < 4 * deviations) and np.all(deviations < 0.15) and mixing.max() < 1.05
