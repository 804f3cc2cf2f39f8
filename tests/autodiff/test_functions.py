"""What `grad` and `value_and_grad` take, give and refuse."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest

from dy2static import (
    ConversionError,
    InputSpec,
    enable_to_static,
    grad,
    host_op,
    nn,
    no_grad,
    to_static,
    to_tensor,
    value_and_grad,
)
from tests.autodiff.differences import assert_gradients_agree
from tests.eager.judges import assert_gradients, assert_same, finite_differences

X = np.array([0.3, 0.8, 0.5])
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Scaled:
    scale: float


def root(a):
    x = a
    while abs(x * x - a) > 1e-13:
        x = (x + a / x) / 2
    return x


def test_a_gradient_has_the_form_of_its_argument():
    def function(p, unused):
        return (p["list"][0] * p["pair"].first).sum() * p["pair"].second + p["record"].scale ** 2

    nest = {"list": [X.astype(np.float32)], "pair": Pair(X, np.array(2.0)), "record": Scaled(3.0), "none": None}
    expected = {
        "list": [np.float32(2 * X)],
        "pair": Pair(2.0 * np.float32(X).astype(float), np.array(X @ np.float32(X))),
    }
    assert_same(grad(function, (0, -1))(nest, X), (expected | {"record": Scaled(6.0), "none": None}, np.zeros(3)))


def test_keywords_defaults_and_one_array_passed_twice():
    assert grad(lambda a, b=2.0, *, c: a * b * c, (0, 1))(a=1.0, c=5.0) == (10, 5)
    assert_same(grad(lambda a, b: (a * b * b).sum(), (0, 1))(X, X), (X * X, 2 * X * X))


def test_has_aux():
    def function(x):
        return x * x, {"next": x + 1}

    assert grad(function, has_aux=True)(3.0) == (6, {"next": 4})
    assert value_and_grad(function, has_aux=True)(3.0) == ((9, {"next": 4}), 6)


def test_it_compiles_once_names_its_values_and_pickles():
    slope = grad(root)
    assert [slope(4.0), slope(16.0)] == pytest.approx([1 / 4, 1 / 8])
    assert slope.cache_info().misses == 1 and "a@GRAD" in str(slope.program) and "def root" in slope.code
    assert pickle.loads(pickle.dumps(slope))(4.0) == slope(4.0)


def test_it_keeps_the_options_of_a_decorated_function():
    slope = grad(to_static(lambda x: x @ x, [InputSpec([None], "float64")], backend="numpy"))
    assert_same([slope(X), slope(X[:2])], [2 * X, 2 * X[:2]])
    assert slope.cache_info().misses == 1 and "numpy back end" in slope.explain()


def test_it_works_while_compiling_is_off():
    enable_to_static(False)
    try:
        assert grad(root)(4.0) == pytest.approx(1 / 4)
    finally:
        enable_to_static(True)


def test_gradients_of_gradients(backend):
    def grown(x):
        x = x.copy()
        while x.sum() < 6:
            x[1:] += np.tanh(x[:-1])
        return (x**3).sum()

    assert to_static(grad(grad(root)), backend=backend)(4.0) == pytest.approx(-1 / 32)
    assert_gradients_agree(lambda x: grad(grown)(x) @ np.arange(3), (X,), backend)


def test_inside_a_compiled_loop(backend):
    @to_static(backend=backend)
    def descend(x, target):
        while True:
            value, slope = value_and_grad(lambda y: ((y - target) ** 2).sum())(x)
            if value < 1e-12:
                return x
            x = x - 0.1 * slope

    np.testing.assert_allclose(descend(np.zeros(3), X), X, atol=1e-6)


def test_no_loop_invariant_is_kept_for_each_pass():
    def settle(w, x):
        while x.sum() > 0.1:
            x = np.tanh(x @ (np.exp(w).T / 9)) + np.linalg.inv(w)[0] * 0
        w[...] = 0
        return x.sum()

    program = grad(settle, (0, 1)).get_program(np.eye(3), X)
    tapes = [op.attrs["item"] for op in program.body.walk() if op.primitive.name == "list_new"]
    assert tapes and max(np.prod(item.shape) for item in tapes) == 3


def test_the_determinant_of_a_singular_matrix():
    np.testing.assert_allclose(grad(np.linalg.det)(np.array([[1.0, 2.0], [2.0, 4.0]])), [[4, -2], [-2, 1]])


def test_a_value_can_be_held_constant():
    assert grad(lambda x: x * to_tensor(x).numpy())(3.0) == 3


def test_the_slope_of_a_layer_has_a_gradient(backend):
    net = nn.Sequential(nn.Linear(3, 2, dtype="float64"), nn.Tanh())
    slope = to_static(grad(lambda x: net(x).sum()), backend=backend)
    weight = net[0].weight.numpy()
    with no_grad():
        assert_same(slope(X), to_tensor(weight @ (1 - np.tanh(X @ weight) ** 2)))
    expected = finite_differences(lambda: np.square(slope(X)).sum(), net.parameters())
    np.square(slope(X)).backward()
    assert_gradients(net.parameters(), expected)
    net.clear_gradients()
    to_static(lambda: np.square(slope(X)).backward(), backend=backend)()
    assert_gradients(net.parameters(), expected)


def test_no_grad_inside_is_felt():
    def function(x):
        with no_grad():
            doubled = x * 2
        return doubled @ x

    assert_same(grad(function)(to_tensor(X)), to_tensor(2 * X))


@host_op(result=float, pure=True)
def opaque(x):
    return float(x.sum())


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        (lambda x: x * 2, X, "one real number"),
        (lambda x: (x.sum(), 1), X, "has_aux"),
        (lambda p: p["n"] * 1.0, {"n": 1}, r"p\['n'\]` is of type int"),
        (lambda net: net(X).sum(), nn.Linear(3, 1), "is a Layer"),
        (lambda x: opaque(x) + x.sum(), X, "opaque` has no gradient rule"),
        (lambda x: np.unwrap(x).sum(), X, "unwrap` has no gradient rule"),
        (lambda x: np.random.normal(x).sum(), X, "normal` has no gradient rule"),
        (lambda x: np.sign(x + 1j).real.sum(), X, "complex"),
        (lambda x: x.view(np.int64).sum(), X, "another dtype"),
        (lambda x: np.linalg.lstsq(np.ones((3, 1)), x)[1].sum(), X, "one of its results"),
        (lambda x: np.linalg.svd(np.outer(x, x[:2]))[0].sum(), X, "full_matrices"),
        (lambda x: to_tensor(x).sum(), X, "would be zero"),
    ],
)
def test_refusals_name_the_cause_and_the_line(function, argument, words):
    with pytest.raises(ConversionError, match=words) as raised:
        to_static(grad(function), backend="numpy")(argument)
    assert (raised.value.position.file, raised.value.position.line) == (__file__, function.__code__.co_firstlineno)


def test_a_written_argument_may_not_share_memory():
    def function(a, b):
        a *= 2
        return a @ b

    shared = X.copy()
    with pytest.raises(ConversionError, match="shares memory"):
        grad(function)(shared, shared)
    assert_same(shared, X)


def test_bad_calls():
    with pytest.raises(TypeError, match="takes a function"):
        grad(1)
    with pytest.raises(TypeError, match="argnums"):
        grad(root, "a")
    with pytest.raises(TypeError, match="argnums"):
        grad(root, 1)(1.0)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.5.0", reason="needs `descending`")
def test_a_descending_sort():
    gradient = grad(lambda x: np.sort(x, descending=True) @ np.arange(4.0))
    assert gradient(np.array([3.0, 1, 2, 5])).tolist() == [1, 3, 2, 0]
