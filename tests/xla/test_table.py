"""The op table on XLA, with known shapes and with each way of padding a run-time length.

Compiling is slow, so by default a sample of the rows runs. `DY2STATIC_TEST_XLA_STRIDE=1` runs them all.
"""

import itertools
import os

import numpy as np
import pytest

from dy2static import ConversionError, to_static
from tests.ops import inputs
from tests.ops.oracle import assert_like_numpy, outcome
from tests.ops.test_table import ROWS, function_of, has_axes

STRIDE = int(os.environ.get("DY2STATIC_TEST_XLA_STRIDE", "16"))


def surrounded(x):
    """The array with a border that would spoil any result that read it."""
    poison = {"f": np.nan, "c": np.nan, "b": True}.get(x.dtype.kind, 101)
    return np.pad(x, 1, constant_values=poison) if x.ndim else x


def by_window(x, one):
    return x[(slice(one, -one),) * x.ndim]


def by_prefix(x, one):
    return x[(slice(1, None),) * x.ndim][(slice(None, -one),) * x.ndim]


def by_mask(x, one):
    x = x[(slice(None), *(slice(1, -1),) * (x.ndim - 1))]
    places = np.arange(len(x))
    return x[(places >= one) & (places < len(x) - one)]


def assert_like_numpy_or_refused(compiled, row, make, label):
    """Only a write to what may be a view or a copy, or to what a polynomial keeps, may be refused."""
    may_refuse = ("ravel" in row and "+=" in row) or ("poly1d" in row and "] = " in row)
    refusal = outcome(compiled, make()) if may_refuse else None
    if isinstance(refusal, ConversionError):
        assert any(cause in refusal.reason for cause in ("C-contiguous", "share memory", "keep an array"))
    else:
        assert_like_numpy(compiled, make, label)


@pytest.mark.parametrize("row", ROWS[::STRIDE], ids=lambda row: row[:60])
def test_known_shapes(row, tmp_path):
    function, names = function_of(row, tmp_path)
    compiled = to_static(function, backend="xla")
    for label, make in inputs.makers(names, inputs.SAME_SHAPES | (inputs.OTHER_SHAPES if STRIDE == 1 else {})):
        assert_like_numpy_or_refused(compiled, row, make, label)


PADDED = list(zip(filter(has_axes, ROWS), itertools.cycle([by_window, by_prefix, by_mask])))[STRIDE // 2 :: STRIDE]


@pytest.mark.parametrize(("row", "inner"), PADDED, ids=[f"{inner.__name__}-{row[:50]}" for row, inner in PADDED])
def test_padded_lengths(row, inner, tmp_path):
    function, names = function_of(row, tmp_path)

    def padded(one, *arrays):
        return function(*[inner(x, one) if x.ndim else x for x in arrays])

    compiled = to_static(padded, backend="xla")
    for label, make in inputs.makers(names, {label: inputs.SAME_SHAPES[label] for label in ("ordinary", "not finite")}):
        assert_like_numpy_or_refused(compiled, row, lambda make=make: [np.int64(1), *map(surrounded, make())], label)
