"""Central differences of the undecorated function: the oracle for every gradient."""

import copy

import numpy as np

from dy2static import to_static, to_tensor, value_and_grad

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


def on_tensors(function, args):
    """The value and the gradients that the tape gives. The function gets copies of the leaves, which it may write."""
    leaves = [to_tensor(arg, stop_gradient=False) for arg in args]
    value = function(*(leaf.clone() if isinstance(arg, np.ndarray) else leaf * 1 for leaf, arg in zip(leaves, args)))
    value.backward()
    return value.item(), [np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.numpy() for leaf in leaves]


def assert_gradients_agree(function, args, backend, *, input_spec=None, eager=False, tolerance=2e-5):
    """The value, the writes to the arguments, and the gradient of every argument. With `eager`, on Tensors too."""
    compiled = to_static(value_and_grad(function, tuple(range(len(args)))), input_spec, backend=backend)
    plain_args, static_args = copy.deepcopy(args), copy.deepcopy(args)
    value, gradients = compiled(*static_args)
    np.testing.assert_allclose(value, function(*plain_args), rtol=1e-9, atol=1e-12)
    for plain, static in zip(plain_args, static_args):
        np.testing.assert_allclose(static, plain, rtol=1e-9, atol=1e-12)
    for position, gradient in enumerate(gradients):
        assert type(gradient) is type(args[position])
        expected = numeric_gradient(function, args, position)
        scale = max(1, abs(value), np.abs(expected).max(initial=0))
        np.testing.assert_allclose(gradient, expected, rtol=0, atol=tolerance * scale, strict=True)
    if eager:
        eager_value, eager_gradients = on_tensors(function, args)
        for found, expected in zip([eager_value, *eager_gradients], [value, *gradients], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9 * max(1, abs(value)), equal_nan=False)
