"""Exports a function as an ONNX model."""

from __future__ import annotations

import importlib.util
from typing import Any

from dy2static.export.capture.saved_function import take_snapshot
from dy2static.export.format.files import PathLike, write_atomically

__all__ = ["export_onnx"]


def export_onnx(fn: Any, path: PathLike, input_spec: Any = None) -> None:
    """Write a function or Layer, with its branches, loops and the arrays that it reads, as one ONNX model.

    `input_spec` has an `InputSpec` or an example for each argument; without it, the function's own specs or its
    latest call are used. Arrays become inputs, and Python numbers are compiled in. What ONNX cannot express
    raises `ConversionError`, and leaves `path` as it was.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("export_onnx needs the onnx package: pip install onnx", name="onnx")
    from dy2static.export.onnx.model import build_model

    model = build_model(take_snapshot(fn, input_spec, numbers_as_inputs=False))
    write_atomically(path, [model.SerializeToString()])
