"""What only a GPU can get wrong. With one, JAX runs the other tests of this folder on it too."""

import jax
import numpy as np
import pytest

from dy2static import to_static

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def test_results_stay_on_the_gpu():
    result = to_static(lambda x: np.tanh(x) + 1, backend="xla")(jax.numpy.ones(8))
    assert {device.platform for device in result.devices()} == {"gpu"}


def test_float32_products_keep_their_precision():
    a, b = np.random.default_rng(0).normal(size=(2, 512, 512)).astype(np.float32)
    product = to_static(lambda a, b: a @ b, backend="xla")(a, b)
    assert np.abs(product - a.astype(float) @ b.astype(float)).max() < 1e-3  # ten-bit factors are 30 times further off


def test_the_last_of_many_writes_to_one_place_stays():
    def assign(places, values):
        out = np.zeros(8)
        out[places] = values
        return out

    places, values = np.random.default_rng(0).integers(8, size=100_000), np.arange(100_000.0)
    assert to_static(assign, backend="xla")(places, values).tolist() == assign(places, values).tolist()


def test_a_bad_index_raises():
    with pytest.raises(IndexError):
        to_static(lambda x, i: x[i], backend="xla")(jax.numpy.ones(8), np.array([8]))
