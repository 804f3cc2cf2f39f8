"""What cannot be compiled says so, and what can emits no more than it needs."""

import numpy as np
import pytest

from docs import make_coverage
from dy2static import ConversionError, InputSpec, to_static


def write_to_windows(x):
    np.lib.stride_tricks.sliding_window_view(x, (2, 2), writeable=True)[...] += 1


def reshape_an_argument(x):
    x.shape = (-1,)


REFUSED = [
    (lambda x: x.strides[0] // 8, "strides"),
    (lambda x: np.lib.stride_tricks.as_strided(x, (3,), (8,)), "multiple"),
    (lambda x: np.lib.stride_tricks.as_strided(x, (6,), x.strides[1:]), "past the end"),
    (lambda x: x[:, ::2].flags.c_contiguous, "memory layout"),
    (lambda x: x[:, ::2].ravel("K"), "memory layout"),
    (lambda x: x.view(np.uint8), "cannot be returned"),
    (lambda x: (x.view(np.uint8), x.fill(0))[0].sum(), "written to"),
    (lambda x: x.view(np.uint8).fill(0), "share memory"),
    (lambda x: x.view(bool), "view"),
    (lambda x: x.astype(object), "dtype object"),
    (lambda x: np.array(x[1:], copy=False, order="C"), "view"),
    (lambda x: np.mean(x.astype(np.float32), 0, out=x[0]), "`out` has dtype"),
    (lambda x: np.max(x.astype(int), 0, out=np.zeros(3, np.uint8)), "`out` has dtype"),
    (lambda x: np.einsum_path("ij->i", x), r"`numpy\.einsum_path` is not"),
    (lambda x: np.poly1d(x[0]).coeffs.fill(0), "read-only"),
    (lambda x: np.poly1d(x[0])[1], "poly1d"),
    (lambda x: np.array(x.flat).fill(0), "read-only"),
    (lambda x: np.r_["1", x, x], "directive"),
    (lambda x: x[x > 4].squeeze(), "no fixed rank"),
    (lambda x: int(x[1, 2]) ** 30, "64 bits"),
    (lambda x: int(x[1, 2]) << 62, "64 bits"),
    (lambda x: int(x[1, 2] * 1e30), "64 bits"),
    (lambda x: 2 ** -int(x[1, 2]), "negative power"),
    (lambda x: float(-x[1, 2]) ** 0.5, "complex"),
    (lambda x: np.array([int(each) for each in x[0] if each < 0]), "empty"),
    (lambda x: np.bincount(x[x < 0].astype(int), x[x < 0]), "no fixed dtype"),
    (write_to_windows, "read-only"),
    (reshape_an_argument, "shape"),
]


@pytest.mark.parametrize(("function", "words"), REFUSED)
def test_refusal_names_its_cause(function, words, backend):
    with pytest.raises(ConversionError, match=words):
        to_static(function, [InputSpec([2, 3], "float64")], backend=backend)(np.arange(6.0).reshape(2, 3))


def masked_update(x, k):
    kept = x > 0
    x[kept] = x[kept] * x[kept]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x[2:] - 2 * x[1:-1] + x[:-2],
        lambda x, k: x[1:][1:] + x[2:],
        lambda x, k: x[:k] * x[:k],
        lambda x, k: np.zeros(len(x)) + np.arange(len(x)) + x[::-1] + np.roll(x, k) + np.sort(x),
        masked_update,
    ],
)
def test_equal_lengths_need_no_broadcast(function):
    program = to_static(function, backend="numpy").get_program(InputSpec([None], "float64"), InputSpec([], "int64"))
    assert "broadcast" not in {op.primitive.name for op in program.body.walk()}


def test_creation_allocates_nothing_while_staging():
    program = to_static(lambda: np.eye(10**6) + np.ones((10**6, 10**6)), backend="numpy").get_program()
    assert program.outputs[0].shape == (10**6, 10**6)


def test_coverage_page():
    assert make_coverage.covered_share() >= 0.95
    written, current = make_coverage.PAGE.read_text(), make_coverage.page()
    if written.splitlines()[:3] == current.splitlines()[:3]:  # these name the versions, which decide the lists
        assert written == current
