"""Layers and parameters count wherever a Layer keeps them."""

import collections
import dataclasses
import types

import numpy as np
import pytest

from dy2static import nn, no_grad, optim, to_static, to_tensor
from tests.eager.judges import as_eager, leaf

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2)
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(slots=True)
class Stage:
    norm: nn.Layer


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        head, inner = nn.Linear(2, 2, bias_attr=False), nn.Layer()
        inner.gains = collections.deque([leaf(2)])
        self.blocks = [head, {"drop": nn.Dropout(), 1: (inner,), "1": Pair(leaf(3), to_tensor(4.0))}]
        self.options = types.SimpleNamespace(stage=Stage(nn.BatchNorm(2)), rate=0.5)
        self.head, self.losses = nn.Sequential(head), []
        inner.parent = [self]

    def forward(self, x):
        rest = self.blocks[1]
        return self.options.stage.norm(rest["drop"](self.head(x))) * rest[1][0].gains[0] * rest["1"].left


def test_they_are_named_by_their_keys_after_all_the_others():
    net = Net()
    assert list(net.state_dict()) == [
        "head.0.weight",
        *(f"options.stage.norm.{name}" for name in ("weight", "bias", "_mean", "_variance")),
        "blocks.1.1.left",
        "blocks.1.1.0.gains.0",
    ]
    assert len(net.parameters()) == 5 and len(net.buffers()) == 2 and len(net.parameters(False)) == 1
    assert not any(layer.training for layer in (net.eval().blocks[1]["drop"], net.options.stage.norm))
    seen = []
    assert net.apply(seen.append) is seen[-1] and len(seen) == len(net.sublayers(include_self=True)) == 6
    assert "Dropout" in repr(net)


def test_keys_that_are_spelled_alike_lose_nothing():
    net = nn.Layer()
    net.gains = {1: leaf(1), "1": leaf(2), object(): leaf(3)}
    assert list(net.state_dict()) == ["gains.1", "gains.1'", "gains.2"]


def test_a_set_gives_no_names():
    net = nn.Layer()
    net.all = {nn.Linear(1, 1), nn.Linear(1, 1)}
    assert len(net.parameters()) == 4
    with pytest.raises(TypeError, match="in a set"):
        net.state_dict()
    to_static(lambda: sum(each.sum() for each in net.parameters()), backend="numpy")().backward()
    assert all(each.grad.item() == 1 for each in net.parameters())


@as_eager
def test_compiled_code_finds_them_too(decorate):
    net = Net()
    inner = net.blocks[1][1][0]
    del inner.parent

    @decorate
    def step(x):
        net.train().clear_gradients()
        loss = np.tanh(net(x)).sum()
        loss.backward()
        with no_grad():
            for parameter in net.parameters():
                parameter -= 0.1 * parameter.grad
        return loss

    net.eval()
    losses = [step(X)]
    inner.gains[0] = leaf(0.5)
    return losses, step(X), net.state_dict()


def test_a_growing_log_does_not_recompile():
    net = nn.Linear(2, 1)
    net.losses = []

    @to_static(backend="numpy")
    def step(x):
        net.clear_gradients()
        net.losses.append(net(x).sum().item())

    for _ in range(8):
        step(X)
    assert len(net.losses) == 8 and step.cache_info().misses <= 3


@as_eager
def test_a_buffer_that_is_given_a_plain_array_stays_one(decorate):
    net = nn.Layer()
    net.register_buffer("mean", np.zeros(2))

    @decorate
    def follow(x):
        net.mean = x.mean(axis=0)

    follow(X)
    assert list(net.state_dict()) == ["mean"]
    return net.state_dict()


def test_an_optimiser_takes_the_state_of_its_first_parameters():
    first, later = leaf([1, 2]), leaf(3)
    old, new = optim.Adam(parameters=[first]), optim.Adam(parameters=[first, later])
    first.backward()
    old.step()
    with pytest.warns(UserWarning, match="first 1 of 2"):
        new.set_state_dict(old.state_dict())
    assert new.state_dict()["steps"].tolist() == [1, 0] and new.state_dict()["moment1.0"].all()
    with pytest.raises(ValueError, match="another optimiser"):
        old.set_state_dict(new.state_dict())
