"""What a user of `export_onnx` sees: names, dimensions, failures, refusals and files."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from dy2static import ConversionError, InputSpec, export_onnx, to_static
from dy2static.export.onnx import graph
from tests.onnx_export.harness import ROOT, Model, RunFailure, function_from

VECTOR = InputSpec([None], "float64")
TABLE = np.arange(3.0)


def signature_of(values):
    return {
        each.name: [axis.dim_param or (axis.dim_value if axis.HasField("dim_value") else None) for axis in dims]
        for each in values
        for dims in [each.type.tensor_type.shape.dim]
    }


def op_types(proto):
    inner = [each.g for node in proto.node for each in node.attribute if each.HasField("g")]
    return {node.op_type for node in proto.node}.union(*map(op_types, inner))


def test_names_and_dimensions():
    def function(x, y, scale=2):
        y += 1
        return {"sums": x.sum(1) * scale + y, "more": (x[x > 0], 3), "x": x}

    model = Model(function, [InputSpec(["batch", 3], name="v0"), InputSpec(["batch"])])
    assert signature_of(model.proto.graph.input) == {"v0": ["batch", 3], "y": ["batch"]}
    outputs = {"sums": ["batch"], "more.0": [None], "more.1": [], "x": ["batch", 3], "y_after": ["batch"]}
    assert signature_of(model.proto.graph.output) == outputs


def test_one_name_means_one_length():
    model = Model(lambda x, y: x + y, [InputSpec(["n"], "float64")] * 2)
    with pytest.raises(RunFailure, match="`n`"):
        model(np.ones(3), np.ones(1))


def test_control_flow_stays_control_flow(tmp_path):
    @to_static(backend="numpy")
    def collatz(n):
        while n != 1:
            if n % 2:
                n = 3 * n + 1
            n = n // 2
        return n

    collatz(np.array(6))
    export_onnx(collatz, tmp_path / "latest_call.onnx")
    assert {"If", "Loop"} <= op_types(onnx.load(tmp_path / "latest_call.onnx").graph)


def test_outside_arrays_are_stored():
    model = Model(lambda i: TABLE[i], [InputSpec([], "int64")])
    assert model.assert_like_python([np.int64(-1)]) is None
    with pytest.raises(RunFailure, match=r"IndexError.*test_models.py, line \d+"):
        model(np.int64(3))


class Diverged(Exception):
    def __init__(self, size):
        super().__init__(f"size {size}")


def unused_check(x):
    x[5]
    return TABLE


def raises_before_an_endless_loop(x):
    n = len(x) - 3
    if n < 0:
        raise ValueError("too short")
    while n != 0:
        n -= 1
    return n


def raises_with_data(x):
    for value in x:
        if value > 0:
            raise Diverged(value)
        assert value > -5, f"{value} is too small"
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unused_check, "IndexError"),
        (raises_before_an_endless_loop, "ValueError: too short"),
        (raises_with_data, "raised by the function"),
        (lambda x: x[2:].max(), "ValueError"),
        (lambda x: 1 // (len(x) - 2), "ZeroDivisionError"),
        (lambda x: np.linalg.inv(np.outer(x, x) + np.diag(x < 0)), "Singular"),
    ],
)
def test_failures_fail_the_run(function, message):
    model = Model(function, [VECTOR])
    assert model.assert_like_python([-np.ones(6)]) is None
    with pytest.raises(RunFailure, match=message):
        model(np.ones(2))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("x = np.linalg.eigvalsh(np.diag(x))", "numpy.linalg.eigvalsh"),
        ("x = np.nextafter(x, 0)", "nextafter"),
        ("x = x + np.random.rand()", "numpy.random.rand"),
        ("print(x)", "print"),
        ("x = x.view(np.int64)", "bits"),
        ("x = np.linalg.inv(x[:, None, None])", "with these arguments"),
        ("STATE[0] = x[0]", "`STATE`"),
        ("return x * 2 if x[0] > 0 else None", "structure"),
    ],
)
def test_refusals_name_the_op_and_the_line(line, reason, tmp_path):
    function = function_from(
        f"import numpy as np\nSTATE = np.ones(1)\ndef f(x):\n    {line}\n    return x\n", "f", tmp_path
    )
    path = tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(ConversionError, match=reason) as raised:
        export_onnx(function, path, [VECTOR])
    assert line in str(raised.value)
    assert path.read_bytes() == b"earlier"


def test_an_open_order_of_ties_fails_the_run_if_it_can_show(tmp_path):
    with pytest.warns(UserWarning, match='kind="stable"'):
        export_onnx(lambda x: np.argsort(x), tmp_path / "model.onnx", [VECTOR])
    assert Model(lambda x: x[np.argsort(x)], [VECTOR]).assert_like_python([np.array([1.0, 0.0, 1.0])]) is None
    model = Model(lambda x: np.argsort(x), [VECTOR])
    for distinct in ([], [2, np.nan, 1]):
        assert model.assert_like_python([np.array(distinct)]) is None
    for tied in ([1.0, 0.0, 1.0], [np.nan, 1, np.nan]):
        with pytest.raises(RunFailure, match='kind="stable"'):
            model(np.array(tied))


def test_the_sine_of_a_complex_infinity_fails_the_run():
    model = Model(lambda z: np.sin(z), [InputSpec([None], "complex128")])
    with pytest.raises(RunFailure, match="complex infinity"):
        model(np.array([complex(0, np.inf)]))


def test_a_stored_array_keeps_its_dtype_however_often_it_is_used(monkeypatch):
    weights = np.random.default_rng(0).integers(-128, 128, 10_000).astype(np.int8)

    def function(x):
        return x + weights, x * weights, x / weights, np.maximum(x, weights)

    monkeypatch.setattr(graph, "_MOST_STORED_BYTES", 11_000)
    model = Model(function, [InputSpec([10_000], "int8")])
    assert model.assert_like_python([weights[::-1].copy()]) is None
    assert model.proto.ByteSize() < 2 * weights.nbytes
    monkeypatch.setattr(graph, "_MOST_STORED_BYTES", 9_000)
    with pytest.raises(ConversionError, match="2 GB"):
        Model(function, [InputSpec([10_000], "int8")])


def test_without_onnx_the_error_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['onnx'] = None; import dy2static; dy2static.export_onnx(abs, sys.argv[1])"
    finished = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "m.onnx"], capture_output=True, text=True, cwd=ROOT
    )
    assert "pip install onnx" in finished.stderr
