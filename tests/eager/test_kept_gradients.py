"""A gradient that has been read is never overwritten by a later one."""

import types

import numpy as np
import pytest

from dy2static import InputSpec, load, no_grad, save, to_static, to_tensor
from tests.eager.judges import as_eager, leaf

SCALES = np.array([1.0, 2.0, 3.0])


@pytest.fixture(params=["eager", "compiled"])
def decorate(request):
    return to_static if request.param == "compiled" else lambda function: function


@pytest.mark.parametrize("ending", ["clear", "assign", "accumulate"])
def test_kept_outside(decorate, ending):
    w, kept = leaf([1.0]), []

    @decorate
    def step(scale):
        if ending == "clear":
            w.clear_grad()
        elif ending == "assign":
            w.grad = 0
        (w * scale).sum().backward()

    for scale in SCALES:
        step(scale)
        kept.append(w.grad[:1])
    assert [float(each[0]) for each in kept] == ([1, 3, 6] if ending == "accumulate" else [1, 2, 3])


def test_returned_and_stored(decorate):
    w, v, log = leaf([1.0]), leaf(1.0), []

    @decorate
    def step(scale):
        (w * v * scale).sum().backward()
        log.append(v.grad)
        found = w.grad
        w.clear_grad()
        v.clear_grad()
        return found

    assert [float(each[0]) for each in [step(scale) for scale in SCALES]] == [1, 2, 3]
    assert [float(each) for each in log] == [1, 2, 3]


@as_eager
def test_kept_within_one_call(decorate):
    w, unused = leaf([1, 2]), leaf([3, 4])

    @decorate
    def each_sample(scales):
        kept = []
        for scale in scales:
            w.clear_grad()
            ((w if scale < 9 else unused) * scale).sum().backward()
            w.grad *= 2
            kept.append(w.grad)
        return kept

    @decorate
    def twice():
        before = w.grad
        (w * w).sum().backward()
        made = to_tensor([1.0], stop_gradient=False)
        (made * 2).backward()
        first = made.grad
        (made * 3).backward()
        return before * 1, first, made.grad

    kept = each_sample(np.arange(1.0, 7))
    w.grad[0] = -1
    return kept, twice(), w, unused


@as_eager
def test_it_is_the_gradient_until_it_is_replaced(decorate):
    w, seen = leaf([1, 2]), []

    @decorate
    def clip(is_due):
        if is_due:
            (w * w).sum().backward()
        w.grad *= 0.5
        return w.grad

    @decorate
    def restart():
        w.grad[...] = 0
        (w * 3).sum().backward()

    w.sum().backward()
    for is_due in np.array([True, False, True]):
        kept = w.grad
        returned = clip(is_due)
        returned[0] += 1
        seen.append((kept.numpy(), returned.numpy(), w.grad.numpy()))
    restart()
    restart()
    return seen, returned, w


@as_eager
def test_a_gradient_is_a_constant(decorate):
    w = leaf([1, 2])

    @decorate
    def function():
        (w * w).sum().backward()
        (w.grad * w).sum().backward()

    function()
    return w


def test_a_usual_step_writes_in_place_and_compiles_once():
    w, kept = leaf([1, 2]), types.SimpleNamespace()

    @to_static(backend="numpy")
    def step(batches):
        w.clear_grad()
        for batch in batches:
            (w * batch).sum().backward()
        w.grad *= 0.5
        with no_grad():
            w[...] -= w.grad

    for _ in range(3):
        step(np.ones((8, 2)))
        kept.gradient = w.grad
    assert step.cache_info().misses == 1 and "no host ops" in step.explain()


def test_a_loaded_function_returns_gradients_of_their_own(tmp_path):
    w = leaf([1.0])

    def slope(x):
        w.clear_grad()
        (w * x).sum().backward()
        return w.grad

    save(slope, tmp_path / "slope.d2s", [InputSpec([], "float64")])
    loaded = load(tmp_path / "slope.d2s")
    assert [float(each[0]) for each in [loaded(scale) for scale in SCALES]] == [1, 2, 3]
