"""The vector forms of the C library's functions give its very bits, or NaN, and seldom NaN.

`DY2STATIC_TEST_PROGRAMS=1000` tries a thousand times as many numbers.
"""

import math
import os

import numpy as np
import pytest

from dy2static.runtime.native import math as native
from dy2static.runtime.native.math import rounded
from tests.native.math.jit import Loop

pytestmark = pytest.mark.skipif(not rounded.is_available(), reason="needs glibc and a fused multiply-add")

ROUNDS, SIZE = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "1")), 100_000
FLOAT = np.dtype(float)
EDGES = [0.0, 5e-324, 2.3e-308, 1e-30, 2.0**-30, 1e-8, 0.5, 1.0, 2.0, 699.9, 709.9, 745.1, 761.0, 1e300, np.inf, np.nan]
EDGES += [math.pi * k / 4 for k in (1, 2, 3, 4, 8, 58, 600_000)]


def usual_arguments(name, rng):
    if name == "pow":
        return [rng.uniform(0, 10, SIZE), rng.uniform(-3, 3, SIZE)]
    return [rng.uniform(0 if name == "log" else -20, 20, SIZE)]


def wide_arguments(name, rng):
    sizes = np.exp(rng.uniform(-1, 1, SIZE) * rng.choice([1e-9, 0.1, 1, 7, 14, 700], SIZE))
    signed = sizes[::-1] * rng.choice([-1, 1], SIZE)
    edges = np.array([np.nextafter(sign * edge, to) for edge in EDGES for sign in (1, -1) for to in (0, sign * edge)])
    if name == "pow":
        return list(map(np.append, (sizes, signed), np.meshgrid(edges, edges)))
    return [np.append(sizes if name == "log" else signed, edges)]


@pytest.mark.parametrize("name", rounded.FORMULAS)
def test_gives_the_bits_of_the_c_library(name):
    dtypes, rng = [FLOAT] * (2 if name == "pow" else 1), np.random.default_rng(0)
    ours, theirs = (
        Loop(lambda builder, operands, full=full: native.apply(builder, full, dtypes, operands), dtypes, FLOAT, width)
        for full, width in ((native.in_vectors(f"libm.{name}"), 4), (f"libm.{name}", 0))
    )
    for make in (usual_arguments, wide_arguments) * ROUNDS:
        arguments = make(name, rng)
        found = ours(*arguments)
        is_sure = ~np.isnan(found)
        np.testing.assert_array_equal(found[is_sure].view(np.int64), theirs(*arguments)[is_sure].view(np.int64))
        assert make is wide_arguments or is_sure.mean() > 0.8
