"""What a user of `save` and `load` sees of a function."""

import collections
import inspect
import pickle
import time

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, Tensor, grad, host_op, load, save, to_static, to_tensor
from tests.onnx_export.harness import open_specs
from tests.ops import inputs
from tests.ops.oracle import assert_like_numpy, outcome
from tests.ops.test_table import ROWS, function_of
from tests.saving.version1.models import energy

VECTOR = InputSpec([None], "float64")
Pair = collections.namedtuple("Pair", "low high")


@pytest.fixture
def reloaded(tmp_path):
    def through_file(function, input_spec=None, **options):
        save(function, tmp_path / "model.d2s", input_spec)
        return load(tmp_path / "model.d2s", **options)

    return through_file


def predict(x, params, scale=2.0, *, mode="sum", act=np.tanh):
    y = act(x @ params["w"] + params["b"]) * scale
    return y.sum(axis=1) if mode == "sum" else y


def test_the_signature_and_open_dimensions_stay(reloaded):
    specs = [InputSpec(["batch", "n"], "float64"), {"w": InputSpec(["n", 2], "float64"), "b": np.zeros(2)}]
    loaded = reloaded(predict, specs)
    assert inspect.signature(loaded) == inspect.signature(predict) and loaded.__name__ == "predict"
    assert [value.shape for value in loaded.program.inputs] == [("batch", "n"), ("n", 2), (2,), ()]
    for batch, n in [(5, 7), (0, 6)]:
        x, params = inputs.normal(0, batch, n), {"w": inputs.normal(1, n, 2), "b": np.ones(2)}
        np.testing.assert_allclose(loaded(x, params=params, scale=0.5), predict(x, params, 0.5), strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((2, 3), np.float32)}, r"`x` should be float64\[batch, n\], but it is float32\[2, 3\]"),
        ({"x": np.ones((2, 4))}, "with n = 4"),
        ({"x": [[1.0, 2.0, 3.0]]}, "it is a list"),
        ({"params": {"w": np.ones((3, 2))}}, r"`params` should be a dict with the keys \['w', 'b'\]"),
        ({"mode": "all"}, "`mode` should be 'sum', which was compiled in"),
        ({"act": np.sin}, "`act` should be"),
        ({"scale": "2"}, "`scale` should be float"),
    ],
)
def test_a_call_that_does_not_fit_is_named(reloaded, change, message):
    specs = [InputSpec(["batch", "n"], "float64"), {"w": InputSpec(["n", 2], "float64"), "b": np.zeros(2)}]
    with pytest.raises(ValueError, match=message):
        reloaded(predict, specs)(**{"x": np.ones((2, 3)), "params": {"w": np.ones((3, 2)), "b": np.ones(2)}} | change)


def test_specs_come_from_the_decorator_or_the_latest_call(reloaded):
    assert reloaded(to_static(lambda x: -x, [VECTOR])).program.inputs[0].shape == (None,)
    compiled = to_static(lambda x, k: x * k, backend="numpy")
    with pytest.raises(ValueError, match="nothing says what the argument `x`"):
        reloaded(compiled)
    compiled(np.ones(3, np.int8), 2)
    assert [str(value.type) for value in reloaded(compiled).program.inputs] == ["int8[3]", "int"]


def test_results_keep_their_structure_and_arguments_get_their_writes(reloaded):
    def function(x):
        x += 1
        return {"range": Pair(x.min(), float(x.max())), "view": x[1:], "others": [None, "text", 3]}

    x = np.arange(3.0)
    result = reloaded(function, [VECTOR])(x)
    assert x.tolist() == [1, 2, 3] and np.shares_memory(result["view"], x)
    assert repr(result["range"]) == repr(Pair(np.float64(1), 3.0)) and result["others"] == [None, "text", 3]


def test_outputs_are_named_after_the_result(reloaded):
    def function(x):
        total = x[0]
        while x.sum() > 1:
            x, total = x / 2, total + 1
        return x, {"total": total * 2, "pair": (x + 1, total)}

    names = [value.name for value in reloaded(function, [VECTOR]).program.outputs]
    assert names == ["output_0", "1.total", "1.pair.0", "1.pair.1"]
    assert reloaded(lambda x: {"add_0": x - 1, "y": x + 1}, [VECTOR]).program.outputs[0].name == "add_0"


def test_an_array_in_a_dict_is_updated_in_place(reloaded):
    def descend(params, slope):
        params["w"] -= 0.5 * slope

    params = {"w": np.ones(2)}
    reloaded(descend, [{"w": VECTOR}, VECTOR])(params, np.ones(2))
    assert params["w"].tolist() == [0.5, 0.5]


def test_state_is_copied_and_goes_on(reloaded):
    total, rng = np.zeros(2), np.random.default_rng(5)

    def add_noise(scale):
        total[:] += rng.normal(size=2) * scale + np.random.rand()
        return total.copy()

    add_noise(1.0)
    loaded, runs = reloaded(add_noise, [1.0]), []
    for function in (add_noise, loaded):
        np.random.seed(0)
        runs.append([function(2.0), function(3.0)])
    np.testing.assert_allclose(*runs)


def test_an_error_names_the_line_of_the_source(reloaded):
    with pytest.raises(IndexError, match="index 5 is out of bounds") as raised:
        reloaded(lambda x: x[5], [VECTOR])(np.ones(2))
    assert "test_functions.py" in [str(entry.path) for entry in raised.traceback]


def test_a_loaded_function_can_be_compiled_into_another_and_differentiated(reloaded):
    loaded = reloaded(lambda x: (x**3).sum(), [VECTOR])
    outer = to_static(lambda x: loaded(x * 2) + 1, backend="numpy")
    assert outer(np.ones(3)) == 25 and "host" not in str(outer.program)
    np.testing.assert_allclose(grad(lambda x: loaded(x))(np.arange(3.0)), [0, 3, 12])


def test_it_can_be_sent_to_a_worker(reloaded):
    assert pickle.loads(pickle.dumps(reloaded(lambda x: x + inputs.AWKWARD[-1:], [VECTOR])))(np.ones(1)) == 3.5


def test_a_tensor_stays_a_tensor(reloaded):
    tensor, array = reloaded(lambda x: (to_tensor(x) * 2, x * 2), [VECTOR])(np.ones(1))
    assert (type(tensor), type(array)) == (Tensor, np.ndarray)


def test_a_gradient_can_be_saved(reloaded):
    np.testing.assert_allclose(reloaded(grad(energy), [VECTOR] * 2)(np.array([2.0, 3.0]), np.ones(2)), [12, 27])


class Diverged(ArithmeticError):
    def __init__(self, size):
        super().__init__(f"size {size}")
        self.size = size


class Wordy(Exception):
    def __str__(self):
        return "text of its own"


def test_an_exception_of_the_user_s_class_comes_back_as_a_stand_in(reloaded):
    def function(x):
        if x.max() > 1:
            raise Diverged(x.max())

    with pytest.raises(ArithmeticError, match=r"^size 2\.0$") as raised:
        reloaded(function, [VECTOR])(np.array([2.0]))
    assert (type(raised.value).__name__, raised.value.size) == ("Diverged", 2)


def test_containers_that_grow(reloaded):
    def function(x):
        counts, seen, latest, pairs = collections.Counter(), set(), {}, []
        for at, value in enumerate(x):
            counts[int(value)] += 1
            seen.add(int(value))
            latest[int(value)] = at
            pairs.append((at, value))
        return counts, seen, latest, tuple(pairs), int(f"{len(x)}0")

    x = np.array([3.0, 1.0, 3.0])
    assert repr(reloaded(function, [VECTOR], backend="numpy")(x)) == repr(function(x))


def test_a_handled_failure_and_results_that_may_be_complex(reloaded):
    def function(a):
        try:
            root = np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            root = -a
        return root, np.linalg.eigvals(a), np.poly1d(a[0])(2.0)

    loaded = reloaded(function, [InputSpec([2, 2], "float64")], backend="numpy")
    for a in (np.eye(2) * 4, np.array([[0.0, 1], [-1, 0]])):
        assert repr(loaded(a)) == repr(function(a))


@host_op(result=float, pure=True)
def opaque(x):
    return float(x[0])


CALLS = []


def calls_a_host_op(x):
    return opaque(x)


def reads_the_clock(x):
    return x + time.time()


def changes_a_global(x):
    CALLS.append(x[0])


def raises_its_own(x):
    if x[0] > 0:
        raise Wordy(x)


@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (calls_a_host_op, "opaque", "return opaque(x)"),
        (reads_the_clock, "time", "time.time()"),
        (changes_a_global, "append", "CALLS.append"),
        (raises_its_own, "Wordy", "raise Wordy"),
    ],
)
def test_what_needs_the_source_is_refused_at_its_line(function, cause, line, tmp_path):
    with pytest.raises(ConversionError, match=cause) as raised:
        save(function, tmp_path / "model.d2s", [VECTOR])
    assert line in str(raised.value) and not list(tmp_path.iterdir())


def test_rows_of_the_op_table(reloaded, tmp_path, monkeypatch):
    """Interpreted, since the machine code of each row is tested with the table itself."""
    monkeypatch.setattr("tests.ops.oracle.outcome", outcome_with_plain_tuples)
    for row in ROWS[::4]:
        function, names = function_of(row, tmp_path)
        examples = [inputs.ORDINARY[name]() for name in names]
        if not isinstance(outcome(function, [x.copy() for x in examples]), Exception):
            loaded = reloaded(function, open_specs(examples), backend="numpy")
            loaded.dygraph_function = function
            for label, make in inputs.makers(names, inputs.SAME_SHAPES | inputs.OTHER_SHAPES):
                assert_like_numpy(loaded, make, f"{row}: {label}")


def outcome_with_plain_tuples(function, arguments):
    """A named tuple comes back as a stand-in for its class."""
    result = outcome(function, arguments)
    return tuple(tuple(x) if isinstance(x, tuple) else x for x in result) if isinstance(result, tuple) else result
