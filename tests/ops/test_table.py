"""Every row of table.txt, on both back ends, with known and with open dimensions."""

import ast
import runpy
from pathlib import Path

import pytest

from dy2static import InputSpec, to_static
from dy2static.runtime.native import variants
from tests.ops import inputs
from tests.ops.oracle import assert_like_numpy

HEADER = """
import cmath, math
import numpy as np
import scipy.fft, scipy.linalg, scipy.signal, scipy.spatial
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy import special
from scipy.stats import norm
"""
ROWS = [row for row in Path(__file__).with_name("table.txt").read_text().splitlines() if row and row[0] != "#"]


def inputs_of(row):
    return sorted({node.id for node in ast.walk(ast.parse(row)) if isinstance(node, ast.Name)} & inputs.ORDINARY.keys())


def has_axes(row):
    return any(inputs.ORDINARY[name]().ndim for name in inputs_of(row))


def function_of(row, folder):
    """The row as a function in a file of its own, and the names of its parameters."""
    tree, names = ast.parse(row), inputs_of(row)
    if isinstance(tree.body[-1], ast.Expr):
        tree.body[-1] = ast.Return(tree.body[-1].value)
    path = folder / "row.py"
    path.write_text(f"{HEADER}\ndef row({', '.join(names)}):\n    {'; '.join(map(ast.unparse, tree.body))}\n")
    return runpy.run_path(str(path))["row"], names


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[:60])
def test_known_dimensions(row, backend, tmp_path):
    function, names = function_of(row, tmp_path)
    compiled = to_static(function, backend=backend)
    for label, make in inputs.makers(names, inputs.SAME_SHAPES):
        assert_like_numpy(compiled, make, label)
    # Shapes that do not fit are found while staging, whatever the back end.
    for label, make in inputs.makers(names, inputs.OTHER_SHAPES if backend == "numpy" else {}):
        assert_like_numpy(to_static(function, backend=backend), make, label)


@pytest.mark.parametrize("row", list(filter(has_axes, ROWS)), ids=lambda row: row[:60])
def test_open_dimensions(row, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 1)  # the awkward layouts then share the code that assumes nothing
    function, names = function_of(row, tmp_path)
    examples = [inputs.ORDINARY[name]() for name in names]
    specs = [InputSpec([None] * x.ndim, x.dtype) if x.ndim else None for x in examples]
    compiled = to_static(function, specs, backend=backend)
    for label, make in inputs.makers(names, inputs.SAME_SHAPES | inputs.OTHER_SHAPES):
        assert_like_numpy(compiled, make, label)
