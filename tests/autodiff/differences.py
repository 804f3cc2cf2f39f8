"""Central differences of the undecorated function: the oracle for every gradient."""

import copy

import numpy as np

from dy2static import grad, jvp, to_static, to_tensor, value_and_grad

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


def directions(args, phase=1.0):
    waves = (np.cos(np.arange(np.size(arg)) + phase + place).reshape(np.shape(arg)) for place, arg in enumerate(args))
    return tuple(wave if isinstance(arg, np.ndarray) else type(arg)(wave) for wave, arg in zip(waves, args))


def moved(args, along, step):
    points = (np.array(arg + step * direction) for arg, direction in zip(args, along))
    return [point if isinstance(arg, np.ndarray) else type(arg)(point) for point, arg in zip(points, args)]


def inner(left, right):
    return sum([np.sum(a * b) for a, b in zip(left, right)])


def assert_tangents_agree(function, args, backend, *, input_spec=None, tolerance=2e-5):
    """The value, the writes to the arguments, and the derivative along one direction."""
    along = directions(args)
    compiled = to_static(lambda *given: jvp(function, given, along), input_spec, backend=backend)
    plain_args, static_args = copy.deepcopy(args), copy.deepcopy(args)
    value, tangent = compiled(*static_args)
    np.testing.assert_allclose(value, function(*plain_args), rtol=1e-9, atol=1e-12)
    for plain, static in zip(plain_args, static_args):
        np.testing.assert_allclose(static, plain, rtol=1e-9, atol=1e-12)
    expected = (function(*moved(args, along, STEP)) - function(*moved(args, along, -STEP))) / (2 * STEP)
    assert np.isfinite(expected)
    np.testing.assert_allclose(tangent, expected, rtol=0, atol=tolerance * max(1, abs(value), abs(expected)))
    return tangent


def assert_second_derivatives_agree(function, args, backend, orders=("forward over reverse",), step=1e-4):
    """`u @ hessian @ v`, by each order of the two modes, against differences of the function itself."""
    u, v, everything = directions(args), directions(args, 2.5), tuple(range(len(args)))

    def forward(function, along):
        return lambda *given: jvp(function, given, along)[1]

    def reverse(function, along):
        return lambda *given: inner(grad(function, everything)(*given), along)

    corners = [a * b * function(*moved(moved(args, u, a * step), v, b * step)) for a in (1, -1) for b in (1, -1)]
    expected, modes = sum(corners) / (2 * step) ** 2, {"forward": forward, "reverse": reverse}
    assert np.isfinite(expected)
    for order in orders:
        second, _, first = order.split()
        found = to_static(modes[second](modes[first](function, u), v), backend=backend)(*copy.deepcopy(args))
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3, err_msg=order)


ORDERS = [f"{second} over {first}" for first in ("reverse", "forward") for second in ("forward", "reverse")]
