"""A sum of up to 128 floats has NumPy's very bits, so that a search which compares such sums breaks ties alike."""

import numpy as np
import pytest

from dy2static import InputSpec, to_static


def sums(x):
    return x.sum(), ((x - 0.5) ** 2).sum(), np.mean(x * x), x.std(), x[np.argsort(x)].sum(), x[::2].sum()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_of_any_length(dtype):
    compiled, rng = to_static(sums, [InputSpec([None], dtype)]), np.random.default_rng(0)
    for length in range(1, 129):
        x = rng.normal(size=length).astype(dtype)
        assert compiled(x) == sums(x)


@pytest.mark.parametrize("length", [3, 7, 8, 20, 128])
def test_of_a_known_length(length):
    compiled = to_static(sums)
    assert all(compiled(x) == sums(x) for x in np.random.default_rng(0).normal(size=(20, length)))
