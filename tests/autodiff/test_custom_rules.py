"""`custom_vjp`, `stop_gradient` and `checkpoint`."""

import functools
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

from dy2static import (
    ConversionError,
    InputSpec,
    checkpoint,
    custom_vjp,
    grad,
    hessian,
    host_op,
    jacobian,
    jvp,
    load,
    nn,
    save,
    stop_gradient,
    to_static,
    to_tensor,
    value_and_grad,
    vmap,
)
from tests.autodiff.differences import assert_gradients_agree, assert_tangents_agree
from tests.saving.test_files import op_named, refusal, rewrite
from tests.saving.version1 import detached, rules

X = np.array([0.9, 1.2, -0.4])
VECTOR = [InputSpec([None], "float64")]


@custom_vjp
@host_op(result=float, pure=True)
def cube_root(a):
    return optimize.brentq(lambda x: x**3 - a, 0, 100, xtol=1e-14)


def cube_root_forward(a):
    root = cube_root(a)
    return root, root


cube_root.defvjp(cube_root_forward, lambda root, g: (g / (3 * root**2),))


def test_a_solver_is_differentiated_at_its_solution(backend):
    def everything(a):
        slope = grad(cube_root)
        each = vmap(slope)(np.array([a, 27.0]))
        return cube_root(a), slope(a), jvp(cube_root, (a,), (2.0,))[1], grad(slope)(a), hessian(cube_root)(a), *each

    expected = [2, 1 / 12, 1 / 6, -1 / 144, -1 / 144, 1 / 12, 1 / 27]
    np.testing.assert_allclose(to_static(everything, backend=backend)(8.0), expected)
    assert np.isclose(cube_root(8.0), 2)


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def clipping(limit, x):
    return x


clipping.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))


def clipped_growth(x):
    while x.sum() < 50:
        x = clipping(2.0, x) * 3
    return x.sum()


def test_the_rule_takes_the_place_of_the_true_gradient(backend):
    assert to_static(grad(clipped_growth), backend=backend)(X).tolist() == [2, 2, 2]
    np.testing.assert_array_equal(to_static(jacobian(lambda x: clipping(0.5, x)), backend=backend)(X), np.eye(3) / 2)


@pytest.mark.parametrize("rule", [lambda g: np.clip(g, -0.5, 0.5), lambda g: np.maximum(g, 0), np.sign])
def test_forward_mode_refuses_a_rule_that_is_not_linear(rule):
    passed = custom_vjp(np.positive)
    passed.defvjp(lambda x: (x, None), lambda _, g: (rule(g),))
    with pytest.raises(ConversionError, match="linear in its cotangent"):
        to_static(lambda x: jvp(passed, (x,), (x,)), backend="numpy")(X)


def test_a_write_to_the_result_means_the_same_with_and_without_a_gradient(backend):
    def doubled(x):
        y = x * 1
        z = clipping(5.0, y)
        z *= 2
        return y @ z

    values = (
        doubled(X),
        to_static(doubled, backend=backend)(X),
        to_static(value_and_grad(doubled), backend=backend)(X)[0],
    )
    np.testing.assert_allclose(values, 2 * X @ X)


def test_the_rule_serves_tensors_and_is_saved(tmp_path):
    x = to_tensor(X, stop_gradient=False)
    (clipping(0.5, x) * 3).sum().backward()
    assert x.grad.numpy().tolist() == [0.5] * 3
    save(clipped_growth, tmp_path / "saved", VECTOR)
    loaded = load(tmp_path / "saved")
    assert loaded(X) == clipped_growth(X)
    assert grad(loaded)(X).tolist() == [2, 2, 2]


def test_a_saved_rule_is_checked_like_any_program(tmp_path):
    def spoil(document):
        op_named(document, "custom_vjp")["attrs"]["rule"]["program"]["body"]["yields"] = [{"constant": 1}]

    save(lambda x: clipping(2.0, x), tmp_path / "saved", VECTOR)
    rewrite(tmp_path / "saved", spoil)
    with refusal(tmp_path / "saved", "gradient differs"):
        load(tmp_path / "saved")


def test_nests_defaults_and_a_rule_that_is_replaced():
    @custom_vjp
    def scaled(params, count, shift=1.0):
        return {"y": params["w"] * count + shift, "count": count}

    def forward(params, count, shift):
        result = scaled(params, count, shift)
        params["w"][:] = 0
        return result, count

    slope = to_static(grad(lambda p: scaled(p, count=3)["y"].sum()), backend="numpy")
    for factor in (10, 20):
        scaled.defvjp(forward, lambda count, g, k=factor: ({"w": g["y"] * count * k, "b": None}, None, None))
        found = slope({"w": X.copy(), "b": 2.0})
        assert (found["w"].tolist(), found["b"]) == ([3 * factor] * 3, 0)


def with_rule(backward, forward=None):
    def function(x):
        scale = x * 2

        @custom_vjp
        def inner(y):
            return y

        inner.defvjp(lambda y: forward(y, scale) if forward else (y, y), backward)
        return inner(x).sum()

    return function


def overwriting(y, g):
    y *= g
    return (y,)


MISUSES = [
    (with_rule(lambda y, g: (g,), lambda y, scale: (y * scale, y)), ConversionError, "closes over"),
    (with_rule(lambda y, g: (g,), lambda y, scale: y), TypeError, r"\(result, residuals\)"),
    (with_rule(lambda y, g: g), TypeError, "tuple of 1"),
    (with_rule(lambda y, g: (g.sum(),)), ValueError, "same shape"),
    (with_rule(lambda y, g: (g[:2],)), ValueError, "shape is not"),
    (with_rule(overwriting), ConversionError, "write to a copy"),
    (lambda x: custom_vjp(np.sum)(x), ConversionError, "defvjp"),
]


@pytest.mark.parametrize(("function", "error", "words"), MISUSES, ids=range(len(MISUSES)))
def test_a_misuse_is_refused(function, error, words):
    with pytest.raises(error, match=words):
        to_static(grad(function), backend="numpy")(X)


def straight_through(x):
    held = stop_gradient({"step": np.round(x) - x, "first": x[0], "label": "none"})
    return np.sum((x + held["step"]) ** 2) * held["first"]


def test_a_stopped_value_is_a_constant_in_both_modes(backend, tmp_path):
    expected = 2 * np.round(X) * X[0]
    value, slope = to_static(value_and_grad(straight_through), backend=backend)(X)
    assert value == straight_through(X) and slope.tolist() == expected.tolist()
    assert np.isclose(jvp(to_static(straight_through, backend=backend), (X,), (X,))[1], expected @ X)
    save(straight_through, tmp_path / "saved", VECTOR)
    assert grad(load(tmp_path / "saved", backend=backend))(X).tolist() == expected.tolist()


def test_a_stopped_array_is_the_same_memory(backend):
    def function(x):
        y = x * 1
        held = stop_gradient(y)
        y *= x
        held[0] = x[1]
        return np.sum(held * y)

    value, slope = to_static(value_and_grad(function), backend=backend)(X)
    assert np.isclose(value, function(X))
    np.testing.assert_allclose(slope, [0, X[1] + 2 * X[1] ** 3, 2 * X[2] ** 3])
    np.testing.assert_allclose(jvp(to_static(function, backend=backend), (X,), (X,))[1], slope @ X)
    assert stop_gradient(to_tensor(X, stop_gradient=False)).stop_gradient


def test_a_file_that_stops_gradients_by_names_means_the_same():
    loaded = load(Path(detached.__file__).with_name("detached.d2s"), backend="numpy")
    expected = to_static(value_and_grad(detached.function), backend="numpy")(X[:2])
    found = to_static(value_and_grad(loaded), backend="numpy")(X[:2])
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected))
    np.testing.assert_allclose(found[1], [-2.330471732497313, 1.1951221340150888])


def test_a_file_with_a_rule_and_a_stop_opens():
    loaded = load(Path(rules.__file__).with_name("rules.d2s"), backend="numpy")
    assert loaded(X) == rules.function(X)
    np.testing.assert_allclose(to_static(grad(loaded), backend="numpy")(X), X * X)


def rebinding(u, rate):
    for _ in range(6):
        u = u + 0.1 * np.sin(u * rate)
    return u


def in_place(u, rate):
    for _ in range(6):
        u[1:] += 0.1 * np.sin(u[:-1] * rate)
    return u


def adaptive(u, rate):
    total = 0
    while total < 2:
        u = np.tanh(u * rate) + 0.5
        total += abs(u[0]) + 0.1
    return u * total


def evolved(segment):
    def function(start, rate):
        u = start.copy()
        for _ in range(5):
            u = segment(u, rate)
            u[0] *= 0.5
        return np.sum(u * u)

    return function


def taped_in_inner_loops(program):
    """The arrays that the forward pass, which is the first loop, keeps for each step of a segment."""
    outer = next(op for op in program.body.ops if op.primitive.name == "for")
    inner = (each for op in outer.blocks[0].ops for block in op.blocks for each in block.walk())
    return [op for op in inner if op.primitive.name == "list_insert"]


@pytest.mark.parametrize("segment", [rebinding, in_place, adaptive])
def test_a_checkpoint_keeps_only_its_inputs(segment, backend):
    assert_gradients_agree(evolved(checkpoint(segment)), (X, 0.7), backend)
    plain, kept = (grad(evolved(each), (0, 1)).get_program(X, 0.7) for each in (segment, checkpoint(segment)))
    assert taped_in_inner_loops(plain) and not taped_in_inner_loops(kept)


def test_a_checkpoint_draws_once_and_prints_once(backend, capsys):
    def run(wrap):
        rng, order, seen = np.random.default_rng(0), np.arange(3), []

        def noisy(u, rate):
            while rng.random() < 0.7:
                rng.shuffle(order)
                u = np.sin(u[order] * rate) * rng.normal(size=3)
            print("ran")
            seen.append(1)
            return u * 2

        value, slopes = to_static(value_and_grad(evolved(wrap(noisy)), (0, 1)), backend=backend)(X, 0.7)
        return [value, *slopes[0], slopes[1], rng.random(), *order, len(seen), capsys.readouterr().out.count("ran")]

    np.testing.assert_allclose(run(checkpoint), run(lambda function: function))


def leaking(x):
    """Values leave the checkpoint by a variable, a list, a view and a write, as well as by its result."""
    u, rows, last = x * 2, [], x

    @checkpoint
    def segment(w):
        nonlocal last
        for _ in range(5):
            u[:] = np.sin(u * w)
            rows.append(u * 2)
        last = np.cos(u)
        return u[:2], last * w

    view, other = segment(x)
    view *= x[0]
    return u @ other + last.sum() + np.stack(rows).prod(0).sum()


def nested(x):
    inner = checkpoint(lambda u: rebinding(u, x[0]))
    return checkpoint(lambda u: np.sum(inner(inner(u)) * abs(u)))(x) ** 2


def stateful(x):
    @checkpoint
    def advance(state):
        state["u"] = rebinding(state["u"], x[0])
        return state

    state = {"u": x}
    advance(state)["scale"] = x[1]
    return state["u"].sum() * state["scale"]


@pytest.mark.parametrize("function", [leaking, nested, stateful])
def test_a_checkpoint_changes_no_derivative(function, tmp_path):
    assert_gradients_agree(function, (X,), "numpy")
    assert_tangents_agree(function, (X,), "numpy")
    save(grad(function), tmp_path / "slope", [InputSpec([3], "float64")])
    slope = load(tmp_path / "slope", backend="numpy")
    expected = np.stack([(slope(X + unit) - slope(X - unit)) / 2e-6 for unit in np.eye(3) * 1e-6])
    np.testing.assert_allclose(to_static(hessian(function), backend="numpy")(X), expected, rtol=1e-5, atol=1e-6)


def test_a_write_to_a_result_that_is_the_argument_is_refused():
    @checkpoint
    def shrunk(u):
        while u.sum() > 1:
            u = u / 2
        return u

    def function(x):
        u = x * 1
        shrunk(u)[0] = 5
        return u @ u

    slope = to_static(grad(function), backend="numpy")
    np.testing.assert_allclose(slope(X), 2 * X)
    with pytest.raises(ConversionError, match="shares memory"):
        slope(X / 9)


def test_a_draw_by_what_is_differentiated_is_still_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ConversionError, match="normal` has no gradient rule"):
        grad(checkpoint(lambda x: rng.normal(x).sum() + x[0]))(X)


def test_a_layer_is_checkpointed_in_a_training_step():
    block, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), np.float32([X, -2 * X])
    block(x).sum().backward()
    expected = [2 * parameter.grad.numpy() for parameter in block.parameters()]

    @to_static(backend="numpy")
    def step(x):
        checkpoint(block)(x).sum().backward()

    step(x)
    assert str(step.program).count("= tanh(") == 1 and "tanh@GRAD" in str(step.program)  # only the second is needed
    for parameter, wanted in zip(block.parameters(), expected):
        np.testing.assert_allclose(parameter.grad.numpy(), wanted, rtol=1e-5, atol=1e-6)
