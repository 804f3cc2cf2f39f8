"""Eager, static and finite-difference gradients of generated programs agree."""

import os

import pytest

from tests.autodiff.differences import assert_gradients_agree
from tests.autodiff.random_programs import random_program

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "16"))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_gradients_agree(seed, tmp_path):
    assert_gradients_agree(*random_program(seed, tmp_path), "numpy" if seed % 4 else "native", eager=True)
