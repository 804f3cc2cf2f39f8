"""Random keys of every kind, read and written, against NumPy."""

import random

import numpy as np
import pytest

from dy2static import InputSpec, to_static
from tests.ops.oracle import assert_like_numpy

SHAPE = (3, 4, 2)


def random_entry(choose):
    def bound():
        return choose.choice([None, choose.randint(-5, 5), np.int64(choose.randint(-5, 5))])

    def indices(*shape):
        return np.array([choose.randint(-2, 1) for _ in range(int(np.prod(shape)))]).reshape(shape)

    def mask(*shape):
        return indices(*shape) < 0

    makers = [
        lambda: slice(bound(), bound(), bound() or None),
        lambda: slice(bound(), bound()),
        lambda: slice(None),
        lambda: choose.choice([int, np.int64, np.int8])(choose.randint(-3, 2)),
        lambda: choose.choice([None, ..., True, False]),
        lambda: indices(*choose.choice([(), (1,), (2,), (2, 1), (2, 2)])),
        lambda: mask(*choose.choice([(2,), (3,), (4,), (3, 4), (4, 2)])),
    ]
    return choose.choice(makers)()


def build_key(entries):
    """Slices travel as lists, so that their NumPy bounds are the Program's inputs."""
    return tuple([slice(*entry) if isinstance(entry, list) else entry for entry in entries])


def read_and_write(x, entries):
    key = build_key(entries)
    picked = x[key]
    x[key] = picked * 2
    x[key] += 1
    return picked


@pytest.mark.parametrize("spec", [None, [InputSpec([None] * 3, "int64")]], ids=["known", "open"])
@pytest.mark.parametrize("seed", range(4))
def test_random_keys(seed, spec):
    choose = random.Random(seed)
    for _ in range(60):
        key = [random_entry(choose) for _ in range(choose.randint(1, 4))]
        entries = [[e.start, e.stop, e.step] if isinstance(e, slice) else e for e in key]
        compiled = to_static(read_and_write, spec, backend="numpy")
        assert_like_numpy(compiled, lambda entries=entries: [np.arange(24).reshape(SHAPE), entries], str(key))


def test_order_that_is_asked_for_is_kept(backend):
    def f(a):
        return np.multiply(a, 2, order="F"), np.einsum("ij,kj", a, a, order="F"), np.array(a.T, order="A")

    assert all(x.flags.f_contiguous for x in to_static(f, backend=backend)(np.ones((2, 3))))
