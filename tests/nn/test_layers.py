"""Each layer against a definition written the slow way, and its gradients against finite differences."""

import itertools

import numpy as np
import pytest
from scipy import signal, special

from dy2static import nn, to_static, to_tensor
from tests.eager.judges import assert_gradients, finite_differences, leaf

DOUBLE = {"dtype": "float64"}
RNG = np.random.default_rng(0)
IMAGES, ROWS, TARGETS = RNG.normal(size=(2, 4, 5, 4)), RNG.normal(size=(4, 3)), RNG.random((4, 3))
LABELS = np.array([2, 0, 0, 1])


def convolved(x, weight, bias):
    """With stride (2, 1), padding 1, dilation (1, 2) and two groups."""
    dilated = np.zeros((2, 2, 2, 3))
    dilated[..., ::2] = weight
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    planes = [[signal.correlate(each[2 * g : 2 * g + 2], dilated[g], "valid")[0] for g in (0, 1)] for each in padded]
    return np.array(planes)[:, :, ::2] + bias[:, None, None]


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


class TwoSteps(nn.LSTMCell):
    def forward(self, x):
        return super().forward(x * 2, super().forward(x)[1])[0]


def two_steps(x, w_ih, w_hh, b_ih, b_hh):
    h = c = np.zeros((4, 2))
    for inputs in (x, x * 2):
        i, f, g, o = np.split(inputs @ w_ih.T + b_ih + h @ w_hh.T + b_hh, 4, axis=1)
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        h = special.expit(o) * np.tanh(c)
    return h


class Attending(nn.MultiHeadAttention):
    def forward(self, x):
        return super().forward(x, x[..., :3], x[..., 2:], SEEN)


SEEN = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 0]], bool)


def attended(x, wq, bq, wk, bk, wv, bv, wo, bo):
    q, k, v, mixed = x @ wq + bq, x[..., :3] @ wk + bk, x[..., 2:] @ wv + bv, np.zeros(x.shape)
    for item, query, head in itertools.product(range(len(x)), (0, 2), (slice(0, 2), slice(2, 4))):
        weights = special.softmax(k[item, SEEN[query], head] @ q[item, query, head] / np.sqrt(2))
        mixed[item, query, head] = weights @ v[item, SEEN[query], head]
    return mixed @ wo + bo


def pooled(fold, x, *stretches):
    """`fold` of each block, given the (start, stop) of its sides along each spatial axis."""
    axes = tuple(range(2, x.ndim))
    blocks = [fold(x[(..., *(slice(*side) for side in sides))], axes) for sides in itertools.product(*stretches)]
    return np.stack(blocks, -1).reshape(*x.shape[:2], *map(len, stretches))


SMALL, HALVES, PADDED = IMAGES[:1, :2], [(0, 2), (2, 4)], [(0, 2), (1, 4), (3, 5)]
CASES = {
    "MultiHeadAttention": (Attending(4, 2, kdim=3, vdim=2, **DOUBLE), [IMAGES[0, :2, :3]], attended),
    "Conv1D": (
        nn.Conv1D(2, 1, 2, 2, 1, **DOUBLE),
        [SMALL[..., 0]],
        lambda x, w, b: signal.correlate(np.pad(x[0], [(0, 0), (1, 1)]), w[0], "valid")[None, :, ::2] + b,
    ),
    "MaxPool1D": (nn.MaxPool1D(3, 2, 1), [SMALL[..., 0] - 9], lambda x: pooled(np.max, x, PADDED)),
    "MaxPool2D": (nn.MaxPool2D(2), [SMALL], lambda x: pooled(np.max, x, HALVES, HALVES)),
    "AvgPool1D": (nn.AvgPool1D(3, 2, 1, exclusive=False), [SMALL[..., 0]], lambda x: pooled(np.sum, x, PADDED) / 3),
    "AvgPool2D": (nn.AvgPool2D((3, 2), 2, (1, 0)), [SMALL], lambda x: pooled(np.mean, x, PADDED, HALVES)),
    "AdaptiveAvgPool1D": (nn.AdaptiveAvgPool1D(3), [SMALL[..., 0]], lambda x: pooled(np.mean, x, PADDED)),
    "AdaptiveAvgPool2D": (nn.AdaptiveAvgPool2D((1, 2)), [SMALL], lambda x: pooled(np.mean, x, [(0, 5)], HALVES)),
    "Linear": (nn.Linear(4, 2, **DOUBLE), [IMAGES], lambda x, w, b: x @ w + b),
    "Linear without bias": (nn.Linear(3, 2, bias_attr=False, **DOUBLE), [ROWS], np.dot),
    "Embedding": (nn.Embedding(3, 2, -1, **DOUBLE), [LABELS], lambda x, w: w[x] * (x != 2)[:, None]),
    "Conv2D": (nn.Conv2D(4, 2, 2, (2, 1), 1, (1, 2), 2, **DOUBLE), [IMAGES], convolved),
    "LayerNorm": (nn.LayerNorm([5, 4], **DOUBLE), [IMAGES[:, :1]], lambda x, w, b: standardised(x, (2, 3)) * w + b),
    "BatchNorm": (
        nn.BatchNorm(4, **DOUBLE),
        [IMAGES[:, :, 0]],
        lambda x, w, b: (standardised(x, (0, 2)).mT * w + b).mT,
    ),
    "LSTMCell": (TwoSteps(3, 2, **DOUBLE), [ROWS], two_steps),
    "Flatten": (nn.Flatten(), [ROWS.reshape(2, 2, 3)], lambda x: x.reshape(2, 6)),
    "Flatten in the middle": (nn.Flatten(1, -2), [IMAGES[:, :2, :2]], lambda x: x.reshape(2, 4, 4)),
    "ReLU": (nn.ReLU(), [ROWS], lambda x: x.clip(0)),
    "LeakyReLU": (nn.LeakyReLU(0.2), [ROWS], lambda x: np.maximum(x, 0.2 * x)),
    "GELU": (nn.GELU(), [ROWS], lambda x: x * special.ndtr(x)),
    "quick GELU": (nn.GELU(True), [ROWS], lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))),
    "Sigmoid": (nn.Sigmoid(), [ROWS * [1, 10, 1000]], special.expit),
    "Silu": (nn.Silu(), [ROWS], lambda x: x * special.expit(x)),
    "Softplus": (nn.Softplus(), [ROWS], lambda x: np.log1p(np.exp(x))),
    "Tanh": (nn.Tanh(), [ROWS], np.tanh),
    "Softmax": (nn.Softmax(0), [ROWS + 1000], lambda x: special.softmax(x, 0)),
    "LogSoftmax": (nn.LogSoftmax(), [ROWS], lambda x: special.log_softmax(x, 1)),
    "MSELoss": (nn.MSELoss(), [ROWS, TARGETS], lambda x, y: np.mean((x - y) ** 2)),
    "L1Loss": (nn.L1Loss("sum"), [ROWS, TARGETS], lambda x, y: np.abs(x - y).sum()),
    "BCEWithLogitsLoss": (
        nn.BCEWithLogitsLoss(reduction="none"),
        [ROWS, TARGETS],
        lambda x, y: -y * special.log_expit(x) - (1 - y) * special.log_expit(-x),
    ),
    "CrossEntropyLoss": (
        nn.CrossEntropyLoss(),
        [ROWS, LABELS[:, None]],
        lambda x, y: -special.log_softmax(x, 1)[range(4), y[:, 0]].mean(),
    ),
    "weighted and ignored labels": (
        nn.CrossEntropyLoss(np.array([1.0, 5.0, 3.0]), ignore_index=1),
        [ROWS, LABELS],
        lambda x, y: -special.log_softmax(x, 1)[range(3), y[:3]] @ [3, 1, 1] / 5,
    ),
    "NLLLoss": (
        nn.NLLLoss(reduction="none"),
        [ROWS.T[None], np.array([[2, 0, -100, 1]])],
        lambda x, y: -x[:, [2, 0, 0, 1], range(4)] * [1, 1, 0, 1],
    ),
    "soft labels": (
        nn.CrossEntropyLoss(soft_label=True),
        [ROWS, TARGETS],
        lambda x, y: -(special.log_softmax(x, 1) * y).sum() / 4,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    (layer, inputs, definition), rng = CASES[name], np.random.default_rng(1)
    drawn = {name: rng.normal(size=tensor.shape) for name, tensor in layer.named_parameters()}
    layer.set_state_dict(layer.state_dict() | drawn)
    arrays = [*(each.copy() for each in inputs), *drawn.values()]
    expected = definition(*arrays)
    weights = rng.normal(size=expected.shape)
    floats = [array for array in arrays if array.dtype.kind == "f"]
    gradients = finite_differences(lambda: np.sum(definition(*arrays) * weights), floats)
    for run in (layer, to_static(layer.forward, backend="native" if drawn else "numpy")):
        layer.clear_gradients()
        tensors = [leaf(each) if each.dtype.kind == "f" else to_tensor(each) for each in inputs]
        result = run(*tensors)
        result.backward(weights)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-12, strict=True)
        assert_gradients([each for each in tensors + layer.parameters() if not each.stop_gradient], gradients)


def test_batch_norm_follows_the_batches_and_uses_that_in_evaluation():
    layer = nn.BatchNorm(3, momentum=0.75, **DOUBLE)
    layer(ROWS)
    mean, variance = ROWS.mean(0) / 4, 0.75 + ROWS.var(0) / 4
    np.testing.assert_allclose(layer.eval()(TARGETS), (TARGETS - mean) / np.sqrt(variance + 1e-5))
    np.testing.assert_allclose(layer._mean, mean)


def test_dropout_keeps_the_mean_and_the_dtype():
    np.random.seed(0)
    x = np.ones(4000, np.float32)
    dropped = nn.Dropout(0.75)(x)
    assert set(dropped) == {0, 4} and abs(dropped.mean() - 1) < 0.1 and dropped.dtype == np.float32
    assert nn.Dropout().eval()(x) is x and not nn.Dropout(1)(x).any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Linear(0, 2), ValueError, "positive"),
        (lambda: nn.Dropout(2), ValueError, "between 0 and 1"),
        (lambda: nn.Conv2D(3, 2, 1, groups=2), ValueError, "divide"),
        (lambda: nn.Conv2D(3, 2, 1, stride=0), ValueError, "stride"),
        (lambda: nn.Conv2D(3, 2, 1)(IMAGES), ValueError, "batch, 3"),
        (lambda: nn.LayerNorm(1)(ROWS), ValueError, "ends in"),
        (lambda: nn.BatchNorm(1)(ROWS), ValueError, "batch, 1"),
        (lambda: nn.Flatten(2)(ROWS), ValueError, "cannot merge"),
        (lambda: nn.CrossEntropyLoss(np.ones(2))(ROWS, LABELS), ValueError, "weight"),
        (lambda: nn.Embedding(3, 2)(-LABELS), IndexError, "negative"),
        (lambda: nn.MSELoss()(ROWS[:, :1], ROWS[:, 0]), ValueError, "shape"),
        (lambda: nn.MSELoss("all")(ROWS, ROWS), ValueError, "reduction"),
        (lambda: nn.CrossEntropyLoss()(ROWS, TARGETS), TypeError, "soft_label"),
        (lambda: to_static(nn.CrossEntropyLoss())(ROWS, LABELS + 1), ValueError, "number of classes"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
