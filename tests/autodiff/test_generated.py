"""Eager, static and finite-difference gradients of generated programs agree."""

import os

import numpy as np
import pytest

from dy2static import to_static
from tests.autodiff.differences import assert_gradients_agree, on_tensors
from tests.autodiff.random_programs import random_program

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "16"))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_gradients_agree(seed, tmp_path):
    assert_gradients_agree(*random_program(seed, tmp_path), "numpy" if seed % 4 else "native", eager=True)


@pytest.mark.parametrize("seed", range(302, 302 + PROGRAMS // 3))
def test_one_node_gives_the_gradients_of_the_tape(seed, tmp_path):
    function, args = random_program(seed, tmp_path)
    node = to_static(lambda a, b, m, s: function(a * 1, b * 1, m * 1, s), backend="numpy")
    for found, expected in zip(on_tensors(node, args)[1], on_tensors(function, args)[1], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
