"""Every row of table.txt against central differences: compiled with known dimensions, interpreted with open ones."""

import itertools
import os
import runpy
from pathlib import Path

import numpy as np
import pytest

from dy2static import InputSpec
from tests.autodiff.differences import (
    ORDERS,
    assert_gradients_agree,
    assert_second_derivatives_agree,
    assert_tangents_agree,
)

SOURCE = """
import math
import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from scipy import interpolate, ndimage, signal, special, stats
from scipy.spatial import distance

def weighed(part):
    return np.sum(part * np.cos(np.arange(np.size(part))).reshape(np.shape(part)))

def row(x, y, a, v, z, s):
    {statements}parts = {result}
    return sum(map(weighed, parts)) if isinstance(parts, tuple) else weighed(parts)
"""
ROWS = [row for row in Path(__file__).with_name("table.txt").read_text().splitlines() if row[0] != "#"]
OPEN = [InputSpec(shape, "float64") for shape in ([None, None], [None, None], [None, None])]


def arguments():
    numbers = np.random.default_rng(1).permutation(np.linspace(0.2, 0.9, 46) + 0.001 * np.cos(np.arange(46)))
    x, y, a, v, z, s = np.split(numbers, [12, 24, 40, 44, 45])
    return x.reshape(3, 4), y.reshape(3, 4), a.reshape(4, 4), v, z.reshape(()), s.item()


def function_for(row, folder):
    statements, separator, result = row.rpartition("; ")
    path = folder / "row.py"
    path.write_text(SOURCE.format(statements=statements + separator, result=result))
    return runpy.run_path(str(path))["row"]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[:60])
def test_gradient_matches_differences(row, backend, tmp_path):
    code, is_plain_only, _ = row.partition("  # plain")
    options = {"input_spec": OPEN, "eager": not is_plain_only} if backend == "numpy" else {}
    assert_gradients_agree(function_for(code, tmp_path), arguments(), backend, **options)


STRIDE = int(os.environ.get("DY2STATIC_TEST_TABLE_STRIDE", "4"))


def some(cases, rarity):
    """All of them with a stride of 1."""
    return list(cases)[:: 1 + (STRIDE - 1) * rarity]


@pytest.mark.parametrize(
    ("row", "backend"),
    [*some(itertools.product(ROWS, ["numpy"]), 1), *some(itertools.product(ROWS, ["native"]), 12)],
    ids=lambda x: x[:60],
)
def test_tangent_matches_differences(row, backend, tmp_path):
    function = function_for(row.partition("  # plain")[0], tmp_path)
    assert_tangents_agree(function, arguments(), backend, input_spec=OPEN if backend == "numpy" else None)


@pytest.mark.parametrize(("row", "order"), some(itertools.product(ROWS, ORDERS), 18), ids=lambda x: x[:60])
def test_second_derivative_matches_differences(row, order, tmp_path):
    assert_second_derivatives_agree(
        function_for(row.partition("  # plain")[0], tmp_path), arguments(), "numpy", [order]
    )
