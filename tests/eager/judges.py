"""The judges of Tensors: finite differences for gradients, and eager code for compiled code."""

import functools

import numpy as np

from dy2static import Tensor, to_static, to_tensor


def leaf(values):
    return to_tensor(values, "float64", stop_gradient=False)


def finite_differences(value, arrays, step=1e-6):
    """The gradients of `value()` by arrays or Tensors that it reads."""
    gradients = [np.zeros(array.shape) for array in arrays]
    for array, gradient in zip(arrays, gradients):
        memory = np.from_dlpack(array)
        for index in np.ndindex(array.shape):
            kept = memory[index]
            for sign in (1, -1):
                memory[index] = kept + sign * step
                gradient[index] += sign * float(value()) / (2 * step)
            memory[index] = kept
    return gradients


def assert_gradients(tensors, expected):
    for tensor, gradient in zip(tensors, expected, strict=True):
        found = np.zeros(tensor.shape) if tensor.grad is None else tensor.grad.numpy()
        np.testing.assert_allclose(found, gradient, rtol=1e-5, atol=1e-7, strict=True)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, (tuple, list)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, Tensor):
        assert got.stop_gradient == expected.stop_gradient
        assert_same([got.numpy(), got.grad], [expected.numpy(), expected.grad])
    elif isinstance(expected, (np.ndarray, np.generic, float)):
        tolerance = 1e-4 if np.result_type(expected) == np.float32 else 1e-9
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance / 10, strict=True)
    else:
        assert got == expected


def as_eager(scenario):
    """A test that `scenario(decorate)` gives the same whether or not `decorate` compiles."""

    def test(backend):
        outcomes = []
        for decorate in (functools.partial(to_static, backend=backend), lambda function: function):
            np.random.seed(0)
            outcomes.append(scenario(decorate))
        assert outcomes[1] is not None
        assert_same(*outcomes)

    return test
