"""A compiled function does with Tensors what the undecorated one does, or refuses."""

import math

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, Tensor, no_grad, to_static, to_tensor
from dy2static.eager.programs import TapedProgram
from dy2static.eager.tape import recording
from dy2static.runtime.interpreter import compile_program
from tests.eager.judges import as_eager, assert_same, leaf


@as_eager
def test_kinds_of_results(decorate):
    @decorate
    def function(x, constant, plain):
        y = x * plain
        numbers = float(y.sum()), y[0].item(), len(y), y.shape, isinstance(y, Tensor), y.stop_gradient
        return {"x": x, "y": (y, y), "others": [constant + 1, plain + 1, y.detach() * 2, y > 1, y.numpy(), *numbers]}

    x = leaf([1, 2])
    result = function(x, to_tensor([3, 4]), np.array([5.0, 6.0]))
    result["y"][0].backward()
    return result, result["x"] is x, result["y"][0] is result["y"][1]


@as_eager
def test_stop_gradient_and_no_grad_choose_the_program(decorate):
    square = decorate(lambda x: x * x)
    x = leaf([1, 2])
    results = [square(x), square(x.detach()), square(x.numpy()), square(x + 1)]
    with no_grad():
        results.append(square(x))
    x.stop_gradient = True
    return results, square(x)


@as_eager
def test_what_stops_a_gradient(decorate):
    @no_grad()
    def doubled(x):
        return x * 2

    @decorate
    def function(x):
        with no_grad():
            scale = x.sum()
        stopped = x * 3
        stopped.stop_gradient = True
        return x * scale * doubled(x) * x.detach() * float(x[0]) * x[1].item() * x.numpy() * to_tensor(x) * stopped

    x = leaf([1, 2])
    function(x).backward()
    return x, decorate(doubled)(x)


@as_eager
def test_gradients_follow_the_path_taken(decorate):
    def choose(flag, a, b):
        return a * 2 if flag > 0 else b * 3 if flag < 0 else to_tensor(np.ones(2))

    @decorate
    def inside(flag, a, b):
        choose(flag, a, b).backward()
        return a.grad is None, b.grad is None

    outside, seen = decorate(choose), []
    for flag in np.array([1, -1]):
        a, b, c, d = (leaf([1, 2]) for _ in range(4))
        outside(flag, a, b).backward()
        seen.append((inside(flag, c, d), a, b, c, d))
    return seen, outside(np.int64(0), a, b)


@as_eager
def test_a_node_is_safe_from_later_writes(decorate):
    function = decorate(lambda x, factor: (np.exp(x * factor), x @ x))
    x, factor = leaf([[1, 2], [0, 1]]), np.array([0.5, 0.25])
    y, z = function(x * 1, factor)
    total = y.sum() + function(x, factor)[1].sum()
    factor[:], y[:], z[:], np.from_dlpack(x)[:] = 9, 9, 9, 9
    total.backward()
    return x


@as_eager
def test_a_view_of_an_argument_stays_one(decorate):
    x = leaf([[1, 2], [3, 4]])
    y = x * 1
    row, frozen = decorate(lambda y: (y[0], y.detach()[1]))(y)
    row *= x[1]
    (y.sum() + row.sum() + frozen.sum()).backward()
    return x, y, frozen


@as_eager
def test_one_tensor_passed_twice(decorate):
    product, x, y = decorate(lambda a, b: a * b), leaf([1, 2]), leaf([3, 4])
    (product(x, x) + product(x, y) + product(y, y[::-1])).backward()
    return x, y


@as_eager
def test_tensors_as_tests_counts_and_indices(decorate):
    table = np.arange(5.0)

    @decorate
    def function(x, count):
        marks = np.zeros(5)
        for i in range(count):
            x = x * 2 if x.sum() < 10 else x + table[count] + [1.0, 2.0, 3.0, 4.0, 5.0][count]
            marks[i] = count
        marks += count
        return x, marks

    return [function(leaf([1, 2]), to_tensor(count)) for count in (0, 4)]


@as_eager
def test_gradients_accumulate_across_calls_and_modes(decorate):
    w = leaf([1, 2])

    @decorate
    def accumulate(x):
        loss = (w * w * x).sum()
        loss.backward(retain_graph=True)
        (loss * 2).backward()
        return w.grad.copy()

    seen = [accumulate(np.array([1.0, 2.0]))]
    (w * 5).backward()
    seen.append(accumulate(np.array([3.0, 4.0])))
    w.clear_grad()
    return seen, accumulate(np.array([5.0, 6.0])), w


@pytest.mark.parametrize("steps", [2, 30])
def test_a_loop_of_descent(steps, backend):
    def descend(w, x):
        losses = []
        for _ in range(steps):
            loss = np.square(np.tanh(w * x) - 0.3).sum()
            loss.backward()
            with no_grad():
                w -= 0.1 * w.grad
            w.clear_grad()
            losses.append(loss.item())
        return losses, w

    x = np.array([0.5, 0.7])
    assert_same(to_static(descend, backend=backend)(leaf([1, 2]), x), descend(leaf([1, 2]), x))


@as_eager
def test_a_gradient_that_spans_an_update(decorate):
    @decorate
    def function(a, b):
        made = np.sin(a * b)
        (made.detach() * b).sum().backward()
        with no_grad():
            b -= b.grad
        (made * b * b).sum().backward()

    a, b = leaf([1, 2]), leaf([3, 4])
    function(a, b)
    return a, b


@as_eager
def test_a_leaf_made_inside(decorate):
    @decorate
    def slope(x):
        x = to_tensor(x, stop_gradient=False)
        np.sin(x).backward()
        return x.grad

    return slope(np.array([1.0, 2.0]))


@as_eager
def test_a_buffer_is_written_by_reference(decorate):
    total = to_tensor([0.0, 0.0])

    @decorate
    def add(x):
        total[...] += x.detach()
        return x * total

    x = leaf([1, 2])
    (add(x) + add(x)).backward()
    return total, x


def test_a_call_is_one_node():
    function = to_static(lambda x: np.tanh(x * x).sum(), [InputSpec([None], "float64")], backend="numpy")
    with recording() as steps:
        for length in (2, 3):
            function(leaf(np.ones(length))).backward()
    assert [step.name for step in steps] == ["<lambda>"] * 2
    assert function.cache_info().misses == 1


@as_eager
def test_a_bare_program_joins_the_tape(decorate):
    program = to_static(lambda x: np.cumsum(x * x)).get_program(InputSpec([None], "float64"))
    taped, x = TapedProgram(program, compile_program), leaf([1, 2])
    (result,) = decorate(lambda x: taped(x + 1))(x)
    result.backward()
    assert x.grad.tolist() == [8, 6]
    return result


def writes_to_a_plain_array(x):
    np.zeros(2)[0] = x[0]


def adds_to_a_plain_array(x):
    plain = np.zeros(2)
    plain += x


def writes_to_a_view_of_a_leaf(x):
    x[:1][0] = 1


def writes_to_a_detached_tensor(x):
    detached = (x * 2).detach()
    detached[:] = x
    return detached


def freezes_an_argument(x):
    x.stop_gradient = True


def reaches_before_its_loop(x):
    y = x * x
    while x.grad is None or x.grad[0] < 10:
        (y * 2).backward(retain_graph=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.array([x[0], x[1]]), "lose its gradient"),
        (lambda x: math.exp(x[0]), "lose its gradient"),
        (lambda x: to_tensor(x, stop_gradient=False), "cannot leave"),
        (writes_to_a_plain_array, "plain array"),
        (adds_to_a_plain_array, "plain array"),
        (writes_to_a_view_of_a_leaf, "no_grad"),
        (writes_to_a_detached_tensor, "detached"),
        (freezes_an_argument, "just been made"),
        (reaches_before_its_loop, "go back into"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(ConversionError, match=reason):
        to_static(function, backend="numpy")(leaf([1, 2]))


def test_a_history_from_outside_is_not_cut_short():
    computed = leaf([1, 2]) * 2
    with pytest.raises(ConversionError, match="computed outside"):
        to_static(lambda x: x.sum().backward(), backend="numpy")(computed)
    with pytest.raises(ConversionError, match="has a history"):
        to_static(lambda x: x.fill(0), backend="numpy")(computed.detach())


def test_a_history_that_stayed_inside_raises():
    kept = []
    to_static(lambda x: kept.append(x * 2), backend="numpy")(leaf([1, 2]))
    assert kept[0].tolist() == [2, 4] and not kept[0].stop_gradient
    with pytest.raises(ConversionError, match="stayed inside"):
        kept[0].backward()


def test_errors_keep_their_types():
    @to_static(backend="numpy")
    def pick(x, index):
        with no_grad():
            return x[index]

    with pytest.raises(IndexError):
        pick(leaf([1, 2]), np.int64(2))
    with pytest.raises(RuntimeError, match="stop_gradient"):
        to_static(lambda x: x.detach().backward(), backend="numpy")(leaf(1))
    assert not (leaf(1) * 2).stop_gradient
