"""A leaf that a run leaves unused has no gradient, also where gradients are stored in place or a Layer is loaded."""

import numpy as np
import pytest

from dy2static import InputSpec, load, nn, optim, save, to_static
from tests.eager.judges import as_eager, assert_same, leaf


def added(flag, u, v):
    total = np.zeros(2, like=u)
    if flag:
        total += u
    else:
        total += v
    return total


def through_a_view(flag, u, v):
    whole = np.zeros((2, 2), like=u)
    row = whole[0]
    row[...] = u if flag else v
    return whole * 2


def stored_but_not_chosen(flag, u, v):
    first, second = np.zeros(2, like=u), np.zeros(2, like=u)
    first[:1] += u[:1]
    second[:1] += v[:1]
    return first if flag else second


def stored_after_use(flag, u, v):
    total = u * 1
    doubled = total * 2
    total[0] = v[0]
    return doubled if flag else total


def in_a_list(flag, u, v):
    rows = []
    while len(rows) < 2 + flag:
        rows.append(np.zeros(2, like=u))
        rows[-1][0] = u[0] if len(rows) < 3 else v[0]
    return rows[-1]


PROGRAMS = [added, through_a_view, stored_but_not_chosen, stored_after_use, in_a_list]


@pytest.mark.parametrize("program", PROGRAMS)
def test_stores(program, backend):
    def gradients(decorate):
        outside, inside = decorate(program), decorate(lambda *args: program(*args).sum().backward())
        leaves = [leaf([1, 2]) for _ in range(8)]
        for flag, (a, b, c, d) in zip(np.array([True, False]), (leaves[:4], leaves[4:])):
            outside(flag, a, b).sum().backward()
            inside(flag, c, d)
        return leaves

    expected = gradients(lambda function: function)
    assert any(each.grad is None for each in expected)
    assert_same(gradients(to_static(backend=backend)), expected)


@as_eager
def test_no_optimiser_moves_an_unused_leaf(decorate):
    u, v = leaf([1, 2]), leaf([3, 4])
    options = {"parameters": [u, v], "weight_decay": 0.1}
    optimizers = optim.SGD(0.1, **options), optim.Momentum(0.1, **options), optim.Adam(0.1, **options)

    @decorate
    def train(flags):
        for flag in flags:
            added(flag, u, v).sum().backward()
            for optimizer in optimizers:
                optimizer.step()
            optimizer.clear_grad()

    train(np.arange(6) > 3)
    return u, v, [optimizer.state_dict() for optimizer in optimizers]


@as_eager
def test_a_store_that_did_not_happen_leaves_a_constant(decorate):
    @decorate
    def function(flag, u):
        whole = np.zeros(2, like=u)
        if flag:
            whole[:1] += u[0]
        return whole

    return [function(flag, leaf([1, 2])) for flag in np.array([True, False])]


def test_stores_with_more_leaves_than_an_int_has_bits():
    leaves = [leaf([1, 2]) for _ in range(70)]

    def choose(flag):
        return through_a_view(flag, leaves[65], sum(leaves[:65] + leaves[66:])).sum()

    to_static(choose, backend="numpy")(np.True_).backward()
    to_static(lambda flag: choose(flag).backward(), backend="numpy")(np.True_)
    assert {at: each.grad.tolist() for at, each in enumerate(leaves) if each.grad is not None} == {65: [4, 4]}


class Experts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.critic = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 1)

    def forward(self, x):
        return self.first(x) if x.sum() > 0 else self.second(x), self.critic(x), self.critic(x).detach()


@pytest.mark.parametrize("decorate", [lambda step: step, to_static(backend="numpy")], ids=["eager", "compiled"])
def test_a_loaded_layer(decorate, tmp_path):
    def step(net, x):
        chosen, _, constant = net(x)
        chosen.sum().backward()
        return constant

    save(original := Experts(), tmp_path / "net.d2s", [InputSpec([2])])
    loaded, x = load(tmp_path / "net.d2s"), np.ones(2, np.float32)
    assert_same(decorate(step)(loaded, x), step(original, x))
    assert_same(loaded.state_dict(), original.state_dict())
    assert loaded.state_dict()["second.weight"].grad is None
