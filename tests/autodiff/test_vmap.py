"""`vmap` does what a Python loop and `np.stack` do."""

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, grad, jacobian, load, nn, save, to_static, to_tensor, vmap
from tests.autodiff.differences import assert_gradients_agree, assert_tangents_agree

X = np.cos(np.arange(120.0)).reshape(6, 20)
W, V = np.sin(np.arange(600.0)).reshape(30, 20) / 4, np.cos(np.arange(480.0)).reshape(30, 16) / 4


def looped(function, *arrays):
    return np.stack([function(*items) for items in zip(*arrays)])


def products(program):
    """The shapes of the products that are within no loop."""
    in_loops = {inner for op in program.body.walk() if op.primitive.name == "for" for inner in op.walk()}
    return [op.result.shape for op in program.body.walk() if op.primitive.name == "matmul" and op not in in_loops]


def collatz(n):
    steps = 0
    while n != 1:
        if steps > 100:
            return -1
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@pytest.mark.parametrize("count", [0, 1, 3, 40])
def test_each_item_takes_its_own_path(count, backend):
    starts, mapped = np.arange(1, count + 1), to_static(vmap(collatz), backend=backend)
    np.testing.assert_array_equal(mapped(starts), np.array(list(map(collatz, starts)), np.int64), strict=True)
    assert "list_insert" not in str(mapped.program)
    assert [op.results for op in mapped.program.body.walk() if op.primitive.name == "for"] == [[]]


def test_a_result_that_is_filled_is_built_in_its_row(backend):
    def orbit(x):
        found = np.ones(9)
        for step in range(1, 8):
            found[step] = np.cos(found[step - 1] * x)
        return found, found

    mapped = to_static(vmap(orbit), backend=backend)
    for found in mapped(X[0]):
        np.testing.assert_allclose(found, looped(lambda x: orbit(x)[0], X[0]))
    assert "= full(" not in str(mapped.program)
    assert_gradients_agree(to_static(lambda xs: mapped(xs)[0].sum(), backend="numpy"), (X[0, :5],), backend)


def test_axes_and_nests_are_as_in_jax():
    jax = pytest.importorskip("jax")

    def function(params, x, label, *, shift):
        return {"y": params["w"] * x.sum() + shift, "both": (params["b"] * 2, 1.5, None)}, x * len(label)

    options = {"in_axes": ({"w": -1, "b": None}, 0, None), "out_axes": ({"y": 1, "both": (None, 0, None)}, -1)}
    args = {"w": X.T[:4], "b": X[0, :2]}, X[:, :3], (1, 2)
    with jax.enable_x64():
        expected, structure = jax.tree.flatten(jax.vmap(function, **options)(*args, shift=X[:, 0]))
    found, found_structure = jax.tree.flatten(vmap(function, **options)(*args, shift=X[:, 0]))
    assert found_structure == structure
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, np.asarray(theirs), strict=True)


def test_effects_mean_what_they_mean_in_a_loop(backend, capsys):
    def run(mapper):
        rng, xs, totals = np.random.default_rng(0), X.copy(), np.zeros(20)

        def outer(xs):
            seen, count = [], 0

            def step(x):
                nonlocal count
                count += x[0]
                totals[:] += x
                while rng.random() < 0.6:
                    x *= 2
                seen.append(x[1])
                print(x[0] > 0)
                return W @ x + count

            return mapper(step, xs), np.array(seen), count

        results = (outer if mapper is looped else to_static(outer, backend=backend))(xs)
        return *results, xs, totals, rng.random(), [float(line == "True") for line in capsys.readouterr().out.split()]

    for found, expected in zip(run(lambda step, xs: vmap(step)(xs)), run(looped), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12, strict=True)


def test_an_item_that_fails_raises_and_may_be_handled(backend):
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    @to_static(backend=backend)
    def guarded(xs):
        try:
            return vmap(root)(xs)
        except ValueError:
            return -xs

    with pytest.raises(ValueError, match="negative"):
        to_static(vmap(root), backend=backend)(X[0])
    np.testing.assert_array_equal(guarded(X[0]), -X[0])
    np.testing.assert_allclose(guarded(X[0] ** 2), abs(X[0]))


@pytest.mark.parametrize("pick", [lambda x: x[x > 0], lambda x: print() or x[x > 0]], ids=["pure", "printing"])
def test_shapes_that_only_a_run_can_tell(pick, backend):
    positive = to_static(vmap(pick), backend=backend)
    assert positive(np.array([[1.0, -1, 2], [-3, 4, 5]])).tolist() == [[1, 2], [4, 5]]
    with pytest.raises(ValueError, match="same shape"):
        positive(np.array([[1.0, -1, 2], [3, 4, 5]]))


def network(x, w=W, v=V):
    hidden = np.tanh(w @ x)
    scratch = np.zeros(16)
    scratch[:2] = x[:2]
    corner, sign = scratch[1:3], 1.0 if x[0] > 0 else -2.0
    scratch += hidden @ v
    corner *= sign
    return np.concatenate([scratch, hidden[:3] * x[-1]])


def test_products_with_a_shared_matrix_are_made_once(backend):
    mapped = to_static(vmap(network), backend=backend)
    np.testing.assert_allclose(mapped(X), looped(network, X), atol=1e-12)
    assert products(mapped.program) == [(6, 30), (6, 16)]


def test_products_are_made_once_for_open_lengths(backend):
    specs = [InputSpec([None, None], "float64")] * 2
    mapped = to_static(vmap(lambda x, w: np.tanh(w @ (x * 2)) * x[0], (0, None)), specs, backend=backend)
    for xs in (X, X[:1], X[:0]):
        np.testing.assert_allclose(mapped(xs, W), np.tanh(2 * xs @ W.T) * xs[:, :1], atol=1e-12, strict=True)
    assert len(products(mapped.program)) == 1
    with pytest.raises(ValueError, match="mismatch"):
        mapped(X, V)


def test_a_gradient_for_each_example(backend):
    def loss(w, v, x):
        return np.sum(np.sin(np.tanh(w @ x) @ v))

    each = to_static(vmap(grad(loss, (0, 1)), (None, None, 0)), backend=backend)
    hidden = np.tanh(X @ W.T)
    outer = np.cos(hidden @ V)
    expected = ((outer @ V.T) * (1 - hidden**2))[:, :, None] * X[:, None], hidden[:, :, None] * outer[:, None]
    for found, wanted in zip(each(W, V, X), expected):
        np.testing.assert_allclose(found, wanted, atol=1e-12)
    assert len(products(each.program)) == 3


def test_a_map_is_differentiated():
    def function(xs, w):
        return np.sin(vmap(network, (0, None))(xs, w)).sum()

    plain = to_static(function, backend="numpy")
    assert_tangents_agree(plain, (X, W), "numpy")
    assert_gradients_agree(to_static(lambda s, t: function(X * s, W * t), backend="numpy"), (0.9, 1.1), "numpy")


def test_maps_nest_and_are_saved(tmp_path):
    distances = vmap(vmap(lambda a, b: np.abs(a - b).max(), (None, 0)), (0, None))
    save(distances, tmp_path / "saved", [InputSpec([None, 20], "float64")] * 2)
    np.testing.assert_allclose(load(tmp_path / "saved")(X, W), np.abs(X[:, None] - W).max(-1))
    slopes = to_static(vmap(jacobian(np.sin)), backend="numpy")(X[:, :2])
    np.testing.assert_allclose(slopes, np.cos(X[:, :2, None]) * np.eye(2))


def test_a_layer_is_mapped_and_trained():
    layer, xs = nn.Linear(20, 2), to_tensor(X.astype(np.float32), stop_gradient=False)
    result = vmap(layer)(xs)
    np.testing.assert_allclose(result.numpy(), layer(xs).numpy(), atol=1e-5)
    result.sum().backward()
    np.testing.assert_allclose(layer.weight.grad.numpy(), X.sum(0)[:, None] * np.ones(2), atol=1e-5)
    np.testing.assert_allclose(xs.grad.numpy(), np.tile(layer.weight.numpy().sum(1), (6, 1)), atol=1e-5)


def test_on_xla():
    pytest.importorskip("jax")
    assert to_static(vmap(collatz), backend="xla")(np.arange(1, 30)).tolist() == list(map(collatz, range(1, 30)))
    slope = to_static(jacobian(lambda x: np.tanh(W @ x)), backend="xla")(X[0])
    np.testing.assert_allclose(slope, (1 - np.tanh(W @ X[0]) ** 2)[:, None] * W, atol=1e-12)


MISUSES = [
    (lambda: vmap(np.add)(X, W), ValueError, r"`args\[0\]` has 6 items and `args\[1\]` has 30"),
    (lambda: vmap(np.add)(X, 2.0), ConversionError, "None in `in_axes`"),
    (lambda: vmap(np.add, (0,))(X, X), ValueError, "each of the 2"),
    (lambda: vmap(np.sin, None)(X), ValueError, "needs an array"),
    (lambda: vmap(np.sin, 2)(X), np.exceptions.AxisError, "out of bounds"),
    (lambda: vmap(np.sin, "rows"), TypeError, "in_axes"),
    (lambda: vmap(np.sin, 0, None)(X), ValueError, "differs from item to item"),
    (lambda: vmap(lambda x: (x, "label"))(X), ConversionError, "is a str"),
    (lambda: vmap(lambda x: x if x[0] > 0 else None)(X), ConversionError, "from path to path"),
]


@pytest.mark.parametrize(("misuse", "error", "words"), MISUSES, ids=range(len(MISUSES)))
def test_a_misuse_is_refused(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()
