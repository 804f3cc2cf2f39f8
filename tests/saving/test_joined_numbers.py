"""Results whose types depend on the path taken, once saved, exported, differentiated or run as a bare Program."""

import numpy as np
import onnxruntime
import pytest

from dy2static import InputSpec, convert, export_onnx, grad, load, save, to_static
from tests.conformance.cases.joined_numbers import SIGNS
from tests.generated.test_mixed_numbers import exact

VECTOR = [InputSpec([None], "float64")]


def positive_total(x):
    total = 0
    for v in x:
        if v > 0:
            total += v
    return total, x * 2


def clipped(x):
    return [max(0, v) for v in x]


def clipped_array(x):
    return np.array(clipped(x))


def table(x):
    rows = [[0] * 9 for _ in x]
    for i in range(len(x)):
        rows[i][i] = max(rows[i][0], x[i])
    return rows


def sentinel_beside_bytes(x):
    return np.uint8(200) if x[0] > 0 else -1


FUNCTIONS = [positive_total, clipped, clipped_array, table, sentinel_beside_bytes]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_loaded_function_gives_the_same_types(function, tmp_path):
    save(function, tmp_path / "f.d2s", VECTOR)
    loaded = load(tmp_path / "f.d2s")
    assert [exact(loaded(x)) for x in SIGNS] == [exact(function(x)) for x in SIGNS]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_model_gives_the_same_values_in_one_dtype(function, tmp_path):
    export_onnx(function, tmp_path / "f.onnx", VECTOR)
    model = onnxruntime.InferenceSession(tmp_path / "f.onnx")
    for x in SIGNS:
        want = function(x)
        for got, part in zip(model.run(None, {"x": x}), want if isinstance(want, tuple) else [want], strict=True):
            np.testing.assert_array_equal(got, part)


def test_a_program_gives_one_value_for_each_number():
    program = convert(positive_total, VECTOR).program
    assert [program.run([x])[0] for x in SIGNS] == [7.5, 0] and len(program.run(SIGNS[:1])) == 2
    assert program.run(SIGNS[:1], "total") == [7.5]


def test_a_gradient_is_taken_by_a_joined_number():
    def descend(x):
        w = 1.0
        for target in x:
            w = w - 0.25 * grad(lambda w, target: (w - target) ** 2)(w, target) * np.float64(1)
        return w

    compiled = to_static(descend, VECTOR)
    assert [exact(compiled(x)) for x in (np.array([3.0, 4.0]), np.zeros(0))] == [exact(np.float64(3)), exact(1.0)]


def test_a_loaded_function_returns_read_only_views_as_they_were(tmp_path):
    save(lambda x: np.lib.stride_tricks.sliding_window_view(x, 2), tmp_path / "f.d2s", VECTOR)
    assert not load(tmp_path / "f.d2s")(SIGNS[0]).flags.writeable
