"""Library functions that the gradient, ONNX and XLA compute by their one definition."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import fft
from scipy.spatial import distance

from dy2static import ConversionError, grad, load, save, to_static
from dy2static.definitions.registry import DEFINITIONS
from dy2static.ir.library import FUNCTIONS
from dy2static.ops import lookup
from dy2static.runtime.xla import callbacks
from tests.autodiff.differences import assert_gradients_agree
from tests.onnx_export.harness import Model, RunFailure, open_specs
from tests.ops import inputs
from tests.ops.oracle import assert_like_numpy
from tests.ops.test_table import function_of

MANUAL = Path(__file__).parents[2] / "docs" / "extending.md"
IMPORTS = """
from typing import Any
import numpy as np
from dy2static.common.errors import Unsupported
from dy2static.definitions.registry import defines
from dy2static.ir.library import Shapes, declare
"""
ROWS = """
np.interp(v, np.sort(p), w), np.interp(s, [0, 1], [2, 5], left=-1), np.polyval(np.tile(p, 6), v)
np.isin(np.tile(i, 6), np.arange(40) * 2), np.digitize(v, np.linspace(2, -2, 40)), np.lexsort((v, i))
np.quantile(h, p), np.percentile(r, [[10], [50]]), scipy.spatial.distance.cdist(m, n.T), scipy.fft.rfft2(t)
""".strip().splitlines()


@pytest.fixture
def python_calls(monkeypatch):
    """The library functions for which XLA has called back."""
    names, evaluate = [], callbacks.evaluate
    monkeypatch.setattr(callbacks, "evaluate", lambda op, data: names.append(op.attrs["call"]) or evaluate(op, data))
    return names


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[:40])
def test_xla_calls_back_only_for_unusual_data(row, python_calls, tmp_path):
    function, names = function_of(row, tmp_path)
    compiled = to_static(function, backend="xla")
    for label, make in inputs.makers(names, inputs.SAME_SHAPES):
        python_calls.clear()
        assert_like_numpy(compiled, make, label)
        assert label != "ordinary" or not python_calls


def test_xla_asks_numpy_where_the_definition_may_differ(python_calls):
    compiled = to_static(lambda x, bins: (np.interp(x, bins, bins * bins), np.digitize(x, bins)), backend="xla")
    shuffled = np.random.default_rng(0).permutation(40) * 1.0
    assert_like_numpy(compiled, lambda: [np.arange(5.0), shuffled.copy()])  # the error is NumPy's own
    assert [call.name for call in python_calls] == ["numpy.interp", "numpy.digitize"]


def test_covariance_of_one_row_or_of_no_variables():
    def covariance(a, b):
        return np.cov(a, b, rowvar=False)

    x = np.random.default_rng(0).normal(size=(3, 3))
    model = Model(covariance, open_specs([x, x]))
    for arguments in ([x, x * x], [x, x[:1] * 2], [x[:, :0], x]):
        model.assert_like_python(arguments)
        assert_gradients_agree(lambda a, b: np.sum(covariance(a, b) ** 2), arguments, "numpy")


def test_a_model_compares_huge_unsigned_integers_with_signed_ones():
    def compare(a, b):
        return np.isin(a, b), np.setdiff1d(a, b), np.intersect1d(a, b)

    close, apart = 2**60 + np.arange(60), np.random.default_rng(0).integers(-(2**63), 2**63, 60)
    model = Model(compare, open_specs([close.astype(np.uint64), close]))
    for a, b in ((close, close[20:]), (close, np.append(close[:3], 0)), (apart, apart[20:]), (apart, apart[:0])):
        model.assert_like_python([a.astype(np.uint64), b])
    with pytest.raises(RunFailure, match="would round"):
        model(close.astype(np.uint64), np.append(close[20:], 0))


def test_transforms_over_several_axes():
    x = np.random.default_rng(0).normal(size=(2, 4))
    Model(lambda a: fft.fft2(x=a).real, open_specs([x])).assert_like_python([x])
    with pytest.raises(ConversionError, match="with these arguments"):
        Model(lambda a: np.fft.fftn(a, s=(3, 2), axes=(1, -1)).real, open_specs([x]))


def test_gradients_of_compositions_that_leave_the_call_to_numpy(backend):
    def function(x, p):
        parts = np.polyval(p, x), np.percentile(p, [[10], [50]]), np.cov(p[x.size :] * p[x.size :], ddof=np.int64(2))
        return sum(np.sum(part**2) for part in parts)

    rng = np.random.default_rng(0)
    assert_gradients_agree(function, [rng.uniform(size=3), rng.normal(size=40)], backend)


def test_interp_has_a_slope_at_its_sample_points():
    knots = np.array([0.1, 0.3, 0.7])
    slopes = to_static(grad(lambda x: np.interp(x, knots, [1.0, 2.0, 6.0]).sum()), backend="numpy")(knots.copy())
    np.testing.assert_allclose(slopes, [5, 10, 10])


@pytest.fixture
def add_as_the_manual_says(tmp_path):
    def add():
        section = MANUAL.read_text().partition("## A library function")[2]
        record, definition, *_ = re.findall(r"```py\n(.*?)```", section, re.S)
        (path := tmp_path / "added.py").write_text("\n".join([IMPORTS, record, definition]))
        lookup.named.cache_clear()
        return runpy.run_path(str(path))

    yield add
    for table in (FUNCTIONS, DEFINITIONS):
        table.pop("scipy.spatial.distance.braycurtis", None)
    lookup.named.cache_clear()


def test_a_function_that_is_added_as_the_manual_says(add_as_the_manual_says, python_calls, tmp_path):
    def function(u, v):
        return distance.braycurtis(u * 2, v) + 1

    arguments = list(np.random.default_rng(0).normal(size=(2, 5)))
    assert "braycurtis" not in str(to_static(function).get_program(*arguments))  # it is inlined
    add_as_the_manual_says()

    for backend in ("numpy", "native", "xla"):
        compiled = to_static(function, backend=backend)
        assert_like_numpy(compiled, lambda: [x.copy() for x in arguments])
        assert "braycurtis" in str(compiled.program)
        assert_gradients_agree(function, arguments, backend, eager=False)
    assert not python_calls
    Model(function, open_specs(arguments)).assert_like_python(arguments)
    save(function, tmp_path / "saved", arguments)
    assert load(tmp_path / "saved")(*arguments) == function(*arguments)
    with pytest.raises(ConversionError, match="no gradient rule with these arguments"):
        to_static(grad(lambda u, v: distance.braycurtis(u, v, v * v)))(*arguments)
