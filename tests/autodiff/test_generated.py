"""Eager, static and finite-difference gradients of generated programs agree."""

import copy
import os

import numpy as np
import pytest

from dy2static import checkpoint, grad, jacobian, jvp, to_static, value_and_grad, vjp, vmap
from dy2static.autodiff import batching
from tests.autodiff.differences import (
    ORDERS,
    assert_gradients_agree,
    assert_second_derivatives_agree,
    assert_tangents_agree,
    directions,
    inner,
    moved,
    on_tensors,
)
from tests.autodiff.random_programs import random_program

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "16"))
COSTLY = PROGRAMS if "DY2STATIC_TEST_PROGRAMS" in os.environ else 5


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_gradients_agree(seed, tmp_path):
    assert_gradients_agree(*random_program(seed, tmp_path), "numpy" if seed % 4 else "native", eager=True)


@pytest.mark.parametrize("seed", range(302, 302 + PROGRAMS // 3))
def test_one_node_gives_the_gradients_of_the_tape(seed, tmp_path):
    function, args = random_program(seed, tmp_path)
    node = to_static(lambda a, b, m, s: function(a * 1, b * 1, m * 1, s), backend="numpy")
    for found, expected in zip(on_tensors(node, args)[1], on_tensors(function, args)[1], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(COSTLY))
def test_both_modes_and_a_second_derivative_agree_with_differences(seed, tmp_path):
    function, args = random_program(seed, tmp_path)
    u, v, step = directions(args), directions(args, 2.5), 1e-5

    def at(along_u, along_v):
        return function(*moved(moved(args, u, along_u * step), v, along_v * step))

    compiled = to_static(lambda *given: jvp(value_and_grad(function, (0, 1, 2, 3)), given, v), backend="numpy")
    (value, gradients), (tangent, curvatures) = compiled(*copy.deepcopy(args))
    np.testing.assert_allclose([value, tangent], [at(0, 0), inner(gradients, v)], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(tangent, (at(0, 1) - at(0, -1)) / (2 * step), rtol=1e-5, atol=1e-6)
    expected = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / (2 * step) ** 2
    np.testing.assert_allclose(inner(curvatures, u), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(400, 400 + COSTLY // 5))
def test_the_other_orders_of_the_modes_and_native_tangents(seed, tmp_path):
    function, args = random_program(seed, tmp_path)
    assert_tangents_agree(function, args, "native")
    assert_second_derivatives_agree(function, args, "numpy", [ORDERS[1 + seed % 3]], step=1e-5)


@pytest.mark.parametrize("seed", range(500, 500 + PROGRAMS // 3))
def test_a_replay_gives_the_gradients_of_the_first_run(seed, tmp_path):
    function, args = random_program(seed, tmp_path)
    everything = (0, 1, 2, 3)
    replayed = [
        lambda *given: vjp(function, *given)[1](1.0),
        grad(checkpoint(function), everything),
        lambda *given: jacobian(lambda *xs: function(*xs) * np.ones(2), everything)(*given),
        lambda *given: jacobian(lambda *xs: function(*xs) * np.ones(26), everything)(*given),
        lambda a, b, m, s: vmap(grad(function, everything), (0, 0, 0, None))(
            *[np.stack([x] * 4) for x in (a, b, m)], s
        ),
    ][seed % 5]
    found, expected = (
        to_static(each, backend="numpy")(*copy.deepcopy(args)) for each in (replayed, grad(function, everything))
    )
    for ours, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, np.broadcast_to(wanted, np.shape(ours)), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(700, 700 + max(2, COSTLY // 4)))
def test_a_map_that_is_cut_at_its_products_gives_what_a_loop_does(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "_SMALLEST_MATRIX", 0)
    function, (a, b, m, s) = random_program(seed, tmp_path)

    def item(x):
        y, scratch = np.tanh(m @ x), x * 2
        part = scratch[1:]
        scratch *= function(y, b * x, m.copy(), s)
        z = y @ m.T
        part += z[1:]
        return scratch @ (m @ np.sin(z))

    each, xs = to_static(grad(item) if seed % 2 else item, backend="numpy"), np.stack([a, b, a * b, a - b])
    mapped = vmap(each)
    np.testing.assert_allclose(mapped(xs), np.stack(list(map(each, xs))), rtol=1e-9, atol=1e-11)
    assert any(op.primitive.name == "matmul" for op in mapped.program.body.ops)
