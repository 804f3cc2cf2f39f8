"""Runs a function as Python and as an exported model, and compares the two."""

import copy
import dataclasses
import inspect
import runpy
import tempfile
import warnings
from collections import deque
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from dy2static import InputSpec
from dy2static.export.capture.saved_function import take_snapshot
from dy2static.export.format.structure import OneOf, nodes
from dy2static.export.onnx import export_onnx

TOLERANCE = {2: 1e-2, 4: 2e-5, 8: 1e-11}  # by the byte width of the real part
ROOT = Path(__file__).parents[2]


class RunFailure(Exception):
    """ONNX Runtime gave no result."""


def open_specs(arguments):
    return [InputSpec([None] * x.ndim, x.dtype) if isinstance(x, np.ndarray) and x.ndim else x for x in arguments]


def function_from(source, name, folder):
    path = folder / f"{name}.py"
    path.write_text(source)
    return runpy.run_path(str(path))[name]


def as_reals(x):
    x = np.asarray(x)
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x.copy()


def parts_of(nest):
    if dataclasses.is_dataclass(nest):
        return {f".{key}": part for key, part in vars(nest).items()}
    if isinstance(nest, (tuple, list, deque, dict)):
        return {f"[{key!r}]": part for key, part in (nest.items() if isinstance(nest, dict) else enumerate(nest))}
    return None


def named_leaves(nest, name=""):
    if (parts := parts_of(nest)) is None:
        return {} if nest is None else {name: nest}
    return {key: leaf for step, part in parts.items() for key, leaf in named_leaves(part, name + step).items()}


class Model:
    def __init__(self, function, input_spec):
        self.function, self._input_spec = function, input_spec
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            export_onnx(function, Path(folder, "model.onnx"), input_spec)
            self.proto = onnx.load(Path(folder, "model.onnx"))
        onnx.checker.check_model(self.proto, full_check=True)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.session = onnxruntime.InferenceSession(self.proto.SerializeToString(), options)

    def given(self, arguments):
        bound = inspect.signature(self.function).bind(*arguments)
        bound.apply_defaults()
        return {key: leaf for name, value in bound.arguments.items() for key, leaf in named_leaves(value, name).items()}

    def __call__(self, *arguments):
        given = self.given(arguments)
        feed = {each.name: as_reals(given[each.name]) for each in self.session.get_inputs()}
        try:
            return dict(zip((each.name for each in self.session.get_outputs()), self.session.run(None, feed)))
        except Exception as error:
            raise RunFailure(str(error)) from None

    def assert_like_python(self, arguments, looser=1):
        """The same results and the same writes to arguments, or a failure of both. Gives Python's exception."""
        theirs = copy.deepcopy(arguments)
        try:
            with warnings.catch_warnings(action="ignore"):
                want = self.function(*theirs)
        except Exception as error:
            try:
                got = self(*arguments)
            except RunFailure:
                return error
            raise AssertionError(f"Python raises, and the model gives {got}") from error
        got, before = self(*arguments), self.given(arguments)
        # A result is no more accurate than the narrowest floats that it is computed from.
        floats = [x.real.dtype for x in before.values() if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
        least = looser * max((TOLERANCE[dtype.itemsize] for dtype in floats), default=0)
        for name, after in self.given(theirs).items():
            if isinstance(after, np.ndarray):
                assert_close(got.pop(f"{name}_after", as_reals(before[name])), after, least)
        try:
            assert_outputs(outputs := deque(got.values()), want, least)
        except AssertionError:
            if not self._has_choice_of_types():
                raise
            assert_outputs(outputs := deque(got.values()), want, least, may_widen=True)
        assert not outputs
        return None

    def _has_choice_of_types(self):
        """An output then has the one dtype that holds them all."""
        result = take_snapshot(self.function, self._input_spec, numbers_as_inputs=False).result
        return any(isinstance(node, OneOf) for node in nodes(result))


def assert_close(got, want, least=0, may_widen=False):
    want = as_reals(want)
    if may_widen and np.array_equal(wider := want.astype(got.dtype), want, equal_nan=True):
        want, least = wider, max(least, TOLERANCE[want.dtype.itemsize] if want.dtype.kind == "f" else 0)
    if want.dtype.kind == "f":
        tolerance = max(TOLERANCE[want.dtype.itemsize], least)
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_outputs(outputs, want, least, may_widen=False):
    """Takes as many outputs as `want` stands for. A list whose length depends on the data is one for each column."""
    parts = parts_of(want)
    if parts is None:
        if want is not None:
            assert_close(outputs.popleft(), want, least, may_widen)
    elif isinstance(want, (list, deque)) and outputs and is_column(outputs[0], want):
        is_whole = not want or (isinstance(want[0], list) and isinstance(outputs[0], list))
        for column in [want] if is_whole else zip(*(named_leaves(row).values() for row in want)):
            rows = outputs.popleft()
            assert len(rows) == len(column)
            for row, expected in zip(rows, column):
                assert_close(row, expected, least, may_widen)
    elif type(want) is tuple and outputs and is_grown_tuple(outputs[0], want):
        assert_outputs(outputs, list(want), least, may_widen)
    else:
        for part in parts.values():
            assert_outputs(outputs, part, least, may_widen)


def is_grown_tuple(output, want):
    """Whether the output is a vector of the tuple's numbers, rather than its first item."""
    return not isinstance(output, list) and output.shape == (len(want),) and all(map(np.isscalar, want[:1]))


def is_column(output, rows):
    if isinstance(output, list) or not rows:
        return isinstance(output, list) or output.shape[:1] == (0,)
    return output.shape[:1] == (len(rows),) and output.ndim > as_reals(next(iter(named_leaves(rows).values()))).ndim
