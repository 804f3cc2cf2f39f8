"""Eager gradients, compiled ones and finite differences agree. Every function takes two 3x4 matrices."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from dy2static import to_static
from tests.eager.judges import assert_gradients, finite_differences, leaf

PLAIN = np.linspace(0.5, 2, 4)

EXPRESSIONS = {
    "arithmetic": lambda a, b: (a + b) * (a - 2) / b - 3 / a + (-a) ** 2 + 2.0**b + a**b + abs(a - 1) + a % 0.3,
    "plain operands": lambda a, b: PLAIN * a + b / PLAIN + np.float64(2) * a + PLAIN @ b.T[:, 0] + a * [1, 2, 3, 4],
    "ufuncs": lambda a, b: np.tanh(a) * np.exp(b) + np.log(a) * np.sqrt(b) + np.arctan2(a, b) + np.logaddexp(a, b),
    "ufunc methods": lambda a, b: np.add.reduce(a) + np.multiply.outer(a[0], b[1]) + np.add.accumulate(b[0]),
    "choices": lambda a, b: np.where(a > b, a, b * b) + np.maximum(a, b) + np.clip(a, 0.8, 1.2) + a.clip(max=b),
    "reductions": lambda a, b: a.sum(0) + b.mean(1, keepdims=True) + a.max() + np.var(b) + a.std(0) + b.prod(0),
    "scans": lambda a, b: np.cumsum(a, 1) * b.cumprod(0) + np.diff(a, axis=1).sum(),
    "products": lambda a, b: a @ b.T + a.dot(b[0]) + np.einsum("ij,kj->ik", a, b) + np.outer(a[:, 0], b[:, 1]),
    "linear algebra": lambda a, b: np.linalg.solve(a @ a.T + np.eye(3), b) * np.linalg.norm(a),
    "named results": lambda a, b: np.linalg.slogdet(a @ b.T + np.eye(3)).logabsdet,
    "views": lambda a, b: a.T[::-1, 1:] * b.reshape(4, 3)[:, :2] + a[1, 2] + a.ravel()[3] + np.diagonal(b)[:2],
    "copied views": lambda a, b: a.T.reshape(-1) * b.flatten() + np.flip(a).ravel() + np.roll(b, 1).ravel(),
    "repeating views": lambda a, b: np.broadcast_to(a[0], (3, 4)) * b + sliding_window_view(b, 2, 1).prod(-1).sum(),
    "gathers": lambda a, b: a[[0, 0, 2]] * b[:, np.array([1, 1, 0, 3])] + a[a > 1].sum() + np.take(b, [1, 1]).sum(),
    "tensor indices": lambda a, b: a[a[:, 0].argmax()] * np.take_along_axis(b, a.argsort(1), 1),
    "joins": lambda a, b: np.concatenate([a, b * a]).sum(0) * np.stack([a[0], b[1], PLAIN]),
    "splits": lambda a, b: np.split(a, 2, axis=1)[1] * np.split(b, np.array([2]), axis=1)[0],
    "padding and tiling": lambda a, b: np.pad(a, 1)[1:4, :4] * np.tile(b[0], (3, 1)) * np.repeat(a[:1], 3, 0),
    "sorting": lambda a, b: np.sort(a) * b,
    "scalars": lambda a, b: max(a[0, 0], b[0, 0]) * sum(a[1]) + np.exp(a[2, 1]).reshape(1),
}


def writes_to_parts(a, b):
    out = a * 2
    kept = out * out
    out[0] = b[1] * out[1]
    out[:, 1] *= b[:, 0]
    out[2, 2] = 7
    out[[1, 1], [0, 3]] = b[0, :2]
    out[b > 1.2] += a[0, 0]
    return out + kept


def writes_through_views(a, b):
    out = np.zeros_like(a)
    row, transposed = out[1], out.T
    row += b[0]
    transposed[2] = a[:, 0] * row[2]
    transposed *= transposed
    return out + row


def writes_by_functions(a, b):
    out = a.copy()
    np.multiply(out, b, out=out)
    np.add.at(out, ([0, 0], [1, 1]), b[0, :2])
    np.copyto(out, a * a, where=a > 1)
    np.fill_diagonal(out, b[1, 1])
    np.clip(out, 0.5, 2.0, out)
    return out


def overlapping_write(a, b):
    out = a * b
    out[1:] += out[:-1]
    return out


def loops_on_data(a, b):
    while np.linalg.norm(a) < 20:
        a = a * (1 + np.tanh(b)) if a[0, 0] < 2 else a + b
    return a


def leaves_early(a, b):
    total = 0.0
    for i in range(12):
        total = total + a[i % 3] * b[i // 4]
        if total.sum() > 20:
            return total * 2
    return total


def grows_a_list(a, b):
    rows = [a[0]]
    while rows[-1].sum() < 30:
        rows.append(rows[-1] * b[0] + a[1])
    return np.stack(rows).mean(0)


def iterates(a, b):
    state = np.zeros(4)
    for x, y in zip(a.reshape(6, 2), b.reshape(6, 2)):
        state = np.sin(state * x[0] + y[1] + a[0])
    return state


FUNCTIONS = [writes_to_parts, writes_through_views, writes_by_functions, overlapping_write]
FUNCTIONS += [loops_on_data, leaves_early, grows_a_list, iterates]
CASES = EXPRESSIONS | {function.__name__: function for function in FUNCTIONS}


@pytest.mark.parametrize("name", CASES)
def test_gradients_agree(name):
    function, rng = CASES[name], np.random.default_rng(1)
    arrays = list(rng.uniform(0.5, 1.5, (2, 3, 4)))
    plain = function(*arrays)
    weights = rng.normal(size=np.shape(plain))
    expected = finite_differences(lambda: np.sum(function(*arrays) * weights), arrays)

    def with_backward(a, b):
        result = function(a, b)
        result.backward(weights)
        return result

    node = to_static(function, backend="native" if function in FUNCTIONS else "numpy")
    for run in (function, node, to_static(with_backward, backend="numpy")):
        tensors = list(map(leaf, arrays))
        result = run(*tensors)
        if run in (function, node):
            result.backward(weights)
        np.testing.assert_allclose(result.numpy(), plain, strict=True)
        assert_gradients(tensors, expected)
