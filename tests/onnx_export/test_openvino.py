"""Checks fail under a runtime that never tests an index. It needs the `openvino` package."""

import sys

import numpy as np
import pytest

from dy2static import InputSpec, export_onnx


def positive(x, at):
    if x[0] < 0:
        raise ValueError("negative")
    return x * 2


def picked(x, at):
    return x[at] + 1


def walked(x, at):
    total = x[0]
    for step in range(at):
        assert x[step] != 0
        total += x[step]
    return total


def unused(x, at):
    x[at]
    return x + 1


@pytest.mark.parametrize("function", [positive, picked, walked, unused])
@pytest.mark.parametrize("length", [3, None])
def test_a_failure_fails_the_run(function, length, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # OpenVINO then reports to nobody
    openvino = pytest.importorskip("openvino")
    export_onnx(function, tmp_path / "model.onnx", [InputSpec([length], "float32"), InputSpec([], "int64")])
    model = openvino.Core().compile_model(tmp_path / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(x, at):
        given = {"x": x, "at": np.array(at)}
        return model({each.any_name: given[each.any_name] for each in model.inputs})[0]

    x = np.array([1, 2, 3], np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(run(x, 2), function(x, 2))
        with pytest.raises(RuntimeError):
            run(-x, 7)
