"""A compiled function does with Tensors what the undecorated one does, or refuses."""

import math
import types

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, Tensor, no_grad, to_static, to_tensor
from dy2static.eager.core.tape import recording
from dy2static.eager.staged.taped_program import TapedProgram
from dy2static.runtime.interpreter import compile_program
from tests.eager.judges import as_eager, assert_same, leaf


@as_eager
def test_a_tensor_beside_lists_that_grow_in_a_list(decorate):
    @decorate
    def function(x, labels):
        groups = [[] for _ in range(8)]
        for label in labels:
            groups[label].append(label)
        return (x * len(groups[3])).sum(), groups

    x = leaf([1, 2])
    total, groups = function(x, np.array([3, 1, 3]))
    total.backward()
    return x, groups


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


@as_eager
def test_results_are_used_up_one_by_one(decorate):
    x = leaf([1.5])
    doubled, squared = decorate(lambda x: (x * 2, x * x))(x)
    doubled.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        doubled.backward()
    squared.backward()
    return x


@as_eager
def test_a_flat_step_gives_zeros_rather_than_none(decorate):
    x = leaf([1.5])
    decorate(lambda: np.floor(x).backward())()
    return x


@as_eager
def test_like_makes_a_tensor(decorate):
    @decorate
    def powers(x):
        made = np.zeros((3, 2), like=x)
        for n in range(3):
            made[n] = x**n
        return made * np.array([x[1], 1.0], like=x)

    x = leaf([1, 2])
    powers(x).backward()
    return x


@as_eager
def test_lists_of_any_length_join_the_tape(decorate):
    w, x = leaf([0.5, 0.7]), leaf([1, 2])

    @decorate
    def shrink(x):
        steps = [(x * 1, x.sum())]
        while steps[-1][1] > 0.2:
            latest = steps[-1][0] * w
            steps.append((latest, latest.sum()))
            steps[0][0][...] *= w
        return steps, steps[-1][0]

    steps, last = shrink(x)
    (steps[0][0] * steps[3][1] + steps[-1][0] * last).backward()
    return w, x, steps


@as_eager
def test_stored_tensors_join_the_tape(decorate):
    w, log, kept = leaf([0.5, 0.7]), [], types.SimpleNamespace(state=None)

    @decorate
    def shrink(x):
        kept.state = state = x * w if kept.state is None else kept.state * x
        while x.sum() > 0.2:
            x = x * w
            log.append({"x": x, "sum": x.sum() if x[1] > 0.5 else None})
        state[0] = x[1]
        return state

    x = leaf([1, 2])
    (shrink(x) + shrink(x) * kept.state + log[0]["sum"] * log[-2]["x"]).backward()
    return w, x, log


def test_more_leaves_than_an_int_has_bits():
    leaves = [leaf(1) for _ in range(130)]

    def choose(flag):
        return leaves[63] * 2 if flag else sum(leaves[:63] + leaves[64:])

    to_static(choose, backend="numpy")(np.True_).backward()
    to_static(lambda flag: choose(flag).backward(), backend="numpy")(np.True_)
    assert {at: each.grad.item() for at, each in enumerate(leaves) if each.grad is not None} == {63: 4}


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


def converts_what_a_view_was_given(x):
    whole = np.zeros_like(x.detach())
    whole[:1][...] = x[0]
    return math.exp(whole[0])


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
        (converts_what_a_view_was_given, "lose its gradient"),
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
    @to_static(backend="numpy")
    def doubled(x):
        x.sum().backward()
        return x * 2

    result = doubled(leaf([1, 2]))
    assert result.tolist() == [2, 4] and not result.stop_gradient
    with pytest.raises(ConversionError, match="stayed inside"):
        result.backward()


def test_a_result_without_a_rule_raises_only_when_it_is_used():
    x = leaf([1, 2])
    total, unwrapped = to_static(lambda x: ((x * x).sum(), np.unwrap(x)), backend="numpy")(x)
    total.backward()
    assert x.grad.tolist() == [2, 4]
    with pytest.raises(ConversionError, match="unwrap"):
        unwrapped.backward()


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
