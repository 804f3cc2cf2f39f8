"""`jvp`, `vjp`, `jacobian` and `hessian`: against differences, JAX, and each other."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
from scipy import integrate, optimize, signal

import dy2static
from dy2static import (
    ConversionError,
    InputSpec,
    StaticFunction,
    grad,
    hessian,
    host_op,
    jacobian,
    jvp,
    load,
    nn,
    save,
    to_static,
    to_tensor,
    vjp,
    vmap,
)

Pair = collections.namedtuple("Pair", "scale shift")
W = np.cos(np.arange(600.0)).reshape(20, 30) / 5


def point(size):
    return np.sin(np.arange(size) + 1.0)


def differences(function, x, step=1e-6):
    units = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = [(np.asarray(function(x + unit)) - function(x - unit)) / (2 * step) for unit in units]
    return np.stack(columns, -1).reshape(*columns[0].shape, *x.shape)


def loops_in(function):
    return [op for op in function.program.body.walk() if op.primitive.name in ("for", "while")]


def relaxed(x, outputs):
    """It writes to its argument, exits early, and gathers its results in a list."""
    found = []
    while True:
        x[1:] = np.tanh(x[1:] + x[:-1] * x[0])
        x[0] *= 0.9
        found.append(x.sum() if x[-1] > 0 else x @ x)
        if len(found) == outputs:
            return np.array(found).reshape(outputs)


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 7), (11, 14), (9, 2), (5, 1)])
def test_a_jacobian_through_control_flow(inputs, outputs, backend):
    def function(x):
        return relaxed(x, outputs)

    x, plain = point(inputs), point(inputs)
    compiled = to_static(jacobian(function), backend=backend)
    np.testing.assert_allclose(compiled(x), differences(function, point(inputs)), atol=1e-7, strict=True)
    function(plain)
    np.testing.assert_allclose(x, plain)
    names = [value.name for op in compiled.program.body.walk() for value in op.results]
    assert any("@GRAD" in name for name in names) == (inputs > outputs)


def test_a_few_columns_take_one_run_and_no_tape():
    def function(x):
        while x[0] < 5:
            x = x + np.sin(x) + 2
        return x

    compiled = to_static(jacobian(function), backend="numpy")
    np.testing.assert_allclose(compiled(point(3)), differences(function, point(3)), atol=1e-7)
    assert len(loops_in(compiled)) == 1 and "list_new" not in str(compiled.program)


def test_open_lengths_choose_the_mode_in_each_run(backend):
    def function(x, w):
        return np.tanh(w @ x)

    compiled = to_static(
        jacobian(function), [InputSpec([None], "float64"), InputSpec([None, None], "float64")], backend=backend
    )
    for w in (W, W.T.copy(), W[:0], W[:2, :0]):
        x = point(w.shape[1])
        np.testing.assert_allclose(compiled(x, w), (1 - np.tanh(w @ x) ** 2)[:, None] * w, atol=1e-12, strict=True)
    assert compiled.cache_info().currsize == 1


def model(params, x, xp=np):
    hidden = xp.tanh(x @ params["w"]) * params["pair"].scale + params["pair"].shift
    return {"hidden": hidden, "rest": (hidden.sum() * x[0], None)}


def loss(params, x, xp=np):
    return xp.sum(model(params, x, xp)["hidden"] ** 2)


@pytest.mark.parametrize("name", ["jacobian", "hessian", "jvp", "vjp"])
def test_nests_come_back_as_from_jax(name):
    jax = pytest.importorskip("jax")
    args = {"w": W[:2, :3], "pair": Pair(0.7, point(3)), "unused": None}, point(2)

    def run(library, xp):
        def function(*given):
            return model(*given, xp)

        if name == "jvp":
            return library.jvp(function, args, args)
        if name == "vjp":
            result, pullback, aux = library.vjp(lambda *given: (function(*given), 3), *args, has_aux=True)
            return result, pullback(result), aux
        transform = getattr(library, name)
        both = [transform(lambda *given: (loss(*given, xp), 3), (1, 0), has_aux=True)]
        both += [transform(function)] if name == "jacobian" else []
        return [(each if library is jax else to_static(each, backend="numpy"))(*args) for each in both]

    with jax.enable_x64():
        expected, structure = jax.tree.flatten(jax.jit(lambda: run(jax, jax.numpy))())
    found, found_structure = jax.tree.flatten(run(dy2static, np))
    assert found_structure == structure
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), atol=1e-12, strict=True)


def test_a_complex_cotangent_is_taken_as_by_jax():
    x, cotangent = point(3), point(3) * (1 + 2j)
    result, pullback = vjp(to_static(lambda x: np.exp(1j * x), backend="numpy"), x)
    np.testing.assert_allclose(pullback(cotangent)[0], (cotangent * 1j * result).real)


def test_dtypes_and_numbers_of_either_type():
    @dataclasses.dataclass
    class Params:
        rate: float
        weights: np.ndarray

    def function(params):
        return [params.weights * params.rate, 0 if params.rate < 0 else params.rate**2, 7]

    first, second, third = to_static(jacobian(function), backend="numpy")(Params(1.5, np.float32([1, 2])))
    np.testing.assert_array_equal(first.weights, np.float32([[1.5, 0], [0, 1.5]]), strict=True)
    assert (first.rate.tolist(), second.rate, third.rate, third.weights.tolist()) == ([1, 2], 3, 0, [0, 0])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_scipy_takes_them_as_they_are():
    times = np.linspace(0, 2, 30)

    def residuals(p, observed):
        return p[0] * np.exp(-p[1] * times) - observed

    fit = optimize.least_squares(residuals, [1.0, 1.0], jacobian(residuals), args=(3 * np.exp(-times / 2),))
    np.testing.assert_allclose(fit.x, [3, 0.5], atol=1e-7)

    second = hessian(rosenbrock)
    found = optimize.minimize(rosenbrock, np.zeros(12), jac=grad(rosenbrock), hess=second, method="trust-exact")
    np.testing.assert_allclose(found.x, 1, atol=1e-5)
    np.testing.assert_allclose(second(point(12)), optimize.rosen_hess(point(12)), atol=1e-10)

    def slope(t, y):
        return [y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]]

    by_state = jacobian(slope, 1)
    ours, plain = (integrate.solve_ivp(slope, (0, 2), [2.0, 0.0], "Radau", jac=jac) for jac in (by_state, None))
    np.testing.assert_allclose(ours.y[:, -1], plain.y[:, -1], rtol=1e-3)
    assert isinstance(by_state, StaticFunction) and by_state.cache_info().currsize


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 3), (10, 12), (12, 3)])
def test_effects_happen_once_and_every_column_sees_the_same_draws(inputs, outputs, backend, capsys):
    rng, twin, calls = np.random.default_rng(3), np.random.default_rng(3), np.zeros(1)

    def noisy(x):
        calls[0] += 1
        y = np.zeros(outputs)
        for _ in range(5):
            y += rng.normal(size=(outputs, inputs)) @ x
        print("ran")
        return y

    found = to_static(jacobian(noisy), backend=backend)(point(inputs))
    np.testing.assert_allclose(found, twin.normal(size=(5, outputs, inputs)).sum(0))
    assert (rng.random(), calls[0], capsys.readouterr().out) == (twin.random(), 1, "ran\n")


def test_a_pullback_outlives_what_the_function_read(backend, capsys):
    rng, scale, x = np.random.default_rng(0), np.array([1.0, 2, 3]), point(3)

    @to_static(backend=backend)
    def function(x):
        print("ran")
        x *= scale
        return x * x * rng.random(3)

    result, pullback = vjp(function, x)
    expected = 2 * result / point(3)
    np.testing.assert_allclose(x, point(3) * scale)
    x[:], scale[:], result[:] = 0, 0, 0
    for cotangent in (np.ones(3), np.arange(3)):
        np.testing.assert_allclose(pullback(cotangent)[0], expected * cotangent)
    assert capsys.readouterr().out == "ran\n"
    with pytest.raises(ValueError, match="same shape"):
        pullback(np.ones(4))
    with pytest.raises(TypeError, match="same shape and kind"):
        pullback(np.ones(3, complex))


def test_products_within_a_compiled_loop(backend):
    def function(x):
        return np.tanh(W @ x)

    @to_static(backend=backend)
    def largest_singular_value(x):
        _, pullback = vjp(function, x)
        start, v, size = x.copy(), np.ones(30), 0.0
        x[:] = 0
        for _ in range(300):
            (v,) = pullback(jvp(function, (start,), (v,))[1])
            size = np.linalg.norm(v)
            v = v / size
        return size**0.5

    expected = np.linalg.norm(differences(function, point(30)), 2)
    np.testing.assert_allclose(largest_singular_value(point(30)), expected, rtol=1e-6)


def test_a_new_lambda_shares_the_program_and_reads_its_own_closure():
    from dy2static.autodiff.transformed import _compiled_for

    before = _compiled_for.cache_info().currsize
    for scale in np.array([[2.0, 3.0], [4.0, 5.0]]):
        x = np.ones(2)
        assert jvp(lambda x: x * scale, (x,), (x,))[1].tolist() == scale.tolist()  # noqa: B023
    assert _compiled_for.cache_info().currsize == before + 1


def wavy(x):
    y = x.copy()
    for i in range(5):
        y[i % 3] = np.sin(y[i % 3] * y.sum()) + abs(x[0])
    return y


COMPOSED = {
    "jacobian of jacobian": lambda x: jacobian(jacobian(wavy))(x),
    "jacobian of vjp": lambda x: np.stack([jacobian(lambda x: vjp(wavy, x)[1](g)[0])(x) for g in list(np.eye(3))]),  # noqa: B023
    "jacobian of jvp": lambda x: vmap(lambda v: jacobian(lambda x: jvp(wavy, (x,), (v,))[1])(x), 0, 1)(np.eye(3)),
    "jvp of jacobian": lambda x: vmap(lambda v: jvp(jacobian(wavy), (x,), (v,))[1], 0, 2)(np.eye(3)),
    "grad of jacobian": lambda x: vmap(lambda w: grad(lambda x: np.sum(jacobian(wavy)(x) * w))(x))(
        np.eye(9).reshape(9, 3, 3)
    ).reshape(3, 3, 3),
    "hessian": lambda x: hessian(wavy)(x),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_they_compose(name):
    expected = differences(lambda x: differences(wavy, x, 1e-4), point(3), 1e-4)
    np.testing.assert_allclose(to_static(COMPOSED[name], backend="numpy")(point(3)), expected, rtol=1e-4, atol=1e-5)


def layered(x):
    return np.sum(np.tanh(W @ x) ** 3)


@pytest.mark.parametrize("transform", [jacobian, hessian])
def test_they_are_saved_and_pickled(transform, tmp_path):
    x, function = point(30), to_static(layered, backend="numpy")
    expected = differences(grad(function) if transform is hessian else layered, x)
    save(transform(function), tmp_path / "saved", [InputSpec([30], "float64")])
    for restored in (load(tmp_path / "saved", backend="numpy"), pickle.loads(pickle.dumps(transform(layered)))):
        np.testing.assert_allclose(restored(x), expected, atol=1e-7)


def test_the_columns_of_a_hessian_share_their_products():
    second = to_static(hessian(layered), backend="numpy")
    second(point(30))
    shapes = [op.result.shape for op in second.program.body.ops if op.primitive.name == "matmul"]
    assert {(30, 20), (30, 30)} <= set(shapes)


def test_a_penalty_on_a_layers_slope_trains_it():
    layer, x = nn.Linear(3, 2), np.float32([1, 2, 3])
    (jacobian(layer)(x) ** 2).sum().backward()
    np.testing.assert_allclose(layer.weight.grad.numpy(), 2 * layer.weight.numpy(), rtol=1e-6)
    along = to_tensor(x, stop_gradient=False)
    jvp(lambda x: x * x, (x,), (along,))[1].sum().backward()
    assert along.grad.numpy().tolist() == [2, 4, 6]


def test_a_pullback_keeps_the_history_of_tensors():
    layer, x = nn.Linear(3, 2), np.float32([1, 2, 3])
    (slope,) = vjp(layer, x)[1](np.float32([1, 0]))
    (slope**2).sum().backward()
    np.testing.assert_allclose(layer.weight.grad.numpy(), layer.weight.numpy() * [2, 0], rtol=1e-6)
    point, weights = (to_tensor(x, stop_gradient=False) for _ in range(2))
    vjp(lambda x: x**3, point)[1](weights)[0].sum().backward()
    assert (point.grad.numpy().tolist(), weights.grad.numpy().tolist()) == ([6, 24, 54], [3, 12, 27])


def test_a_replay_follows_tolist_and_refuses_an_effect_on_objects():
    assert vjp(lambda x: sum(x.tolist()) * x[0], np.array([2.0, 3.0]))[1](1.0)[0].tolist() == [7, 2]
    doubled = host_op(result=float)(lambda held: held["x"] * 2)
    with pytest.raises(ConversionError, match="no gradient rule") as refusal:
        vjp(lambda x: doubled({"x": x}) + x, 1.0)
    assert "full_graph" not in str(refusal.value)  # which a transformation does not take


def test_they_work_with_compiling_switched_off():
    dy2static.enable_to_static(False)
    try:
        assert jvp(np.sin, (0.0,), (2.0,)) == (0, 2) and hessian(lambda x: x**3)(2.0) == 12
    finally:
        dy2static.enable_to_static(True)


@host_op(result=InputSpec([12], "float64"))
def measured(x):
    return x * 2


MISUSES = [
    (lambda: grad(wavy)(point(3)), ConversionError, "use `jacobian`"),
    (lambda: jacobian(lambda x: (x, "label"))(point(3)), ConversionError, "has_aux"),
    (lambda: jacobian(lambda x: x, has_aux=True)(point(3)), ConversionError, "pair"),
    (lambda: jacobian(lambda x: x * 1j)(point(3)), ConversionError, "`jvp`"),
    (lambda: jacobian(wavy)(np.arange(3)), ConversionError, "real floats"),
    (lambda: hessian(wavy, 1)(point(3)), TypeError, "argnums"),
    (lambda: jvp(wavy, point(3), point(3)), TypeError, "two tuples"),
    (lambda: jvp(wavy, (point(3),), (point(2),)), ValueError, "same shape"),
    (lambda: jvp(lambda p: p["a"], ({"a": 1.0},), ({"b": 1.0},)), TypeError, "structure"),
    (lambda: jvp(measured, (point(12),), (point(12),)), ConversionError, "custom_vjp"),
    (lambda: jacobian(measured)(point(12)), ConversionError, "measured` has no gradient rule"),
    (lambda: vjp(measured, point(12)), ConversionError, "measured` has no gradient rule"),
    (lambda: vjp(3, 1.0), TypeError, "takes a function"),
]


@pytest.mark.parametrize(("misuse", "error", "words"), MISUSES, ids=range(len(MISUSES)))
def test_a_misuse_is_refused(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()


def test_a_misuse_is_refused_without_unrolling_the_function(monkeypatch):
    from dy2static.staging.attempt.session import Session

    def trajectory(p):
        states = [p[0]]
        for _ in range(20):
            for _ in range(20):
                states.append(states[-1] * p[1])
        return np.array(states)

    def descend(p):
        while p[0] > 0:
            p = p - grad(trajectory)(p)
        return p

    def filtered(p):
        return signal.medfilt(trajectory(p))

    steps = []
    monkeypatch.setattr(Session, "count_step", lambda session: steps.append(session))
    cases = (grad(trajectory), trajectory, 0), (to_static(descend), descend, 2), (jacobian(filtered), filtered, 1)
    for misuse, function, line in cases:
        with pytest.raises(ConversionError, match=r"`jacobian`|`custom_vjp`") as raised:
            misuse(point(2))
        assert raised.value.position.line == function.__code__.co_firstlineno + line
    assert len(steps) < 100
