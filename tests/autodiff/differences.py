"""Central differences of the undecorated function: the oracle for every gradient."""

import copy

import numpy as np

from dy2static import to_static
from dy2static.autodiff.functions import value_and_grad

STEP = 1e-6


def numeric_gradient(function, args, position):
    def at(place, offset):
        moved = list(copy.deepcopy(args))
        if isinstance(moved[position], np.ndarray):
            moved[position][place] += offset
        else:
            moved[position] += offset
        return function(*moved)

    shape = np.shape(args[position])
    slopes = [(at(place, STEP) - at(place, -STEP)) / (2 * STEP) for place in np.ndindex(shape)]
    return np.reshape(slopes, shape)


def assert_gradients_agree(function, args, backend, *, input_spec=None, tolerance=2e-5):
    """The value, the writes to the arguments, and the gradient of every float argument."""
    positions = tuple(at for at, arg in enumerate(args) if np.asarray(arg).dtype.kind == "f")
    compiled = to_static(value_and_grad(function, positions), input_spec, backend=backend)
    plain_args, static_args = copy.deepcopy(args), copy.deepcopy(args)
    value, gradients = compiled(*static_args)
    np.testing.assert_allclose(value, function(*plain_args), rtol=1e-9, atol=1e-12)
    for plain, static in zip(plain_args, static_args):
        np.testing.assert_allclose(static, plain, rtol=1e-9, atol=1e-12)
    for position, gradient in zip(positions, gradients):
        assert type(gradient) is type(args[position])
        expected = numeric_gradient(function, args, position)
        scale = max(1, abs(value), np.abs(expected).max(initial=0))
        np.testing.assert_allclose(gradient, expected, rtol=0, atol=tolerance * scale, strict=True)
    return compiled
