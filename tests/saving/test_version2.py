"""Files of format version 2 hold all of a Layer's state and all of a generator's, and open in every release."""

import copy
from pathlib import Path

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, load, nn, no_grad, save, to_tensor
from tests.eager.judges import assert_same
from tests.saving.test_files import refusal, rewrite
from tests.saving.version2 import models

X = np.arange(6, dtype=np.float32).reshape(2, 3)
VECTOR = [InputSpec([2], "float64")]


def behaviour(net):
    outputs = [switch()(X) for switch in (net.train, net.eval, net.train)]
    sum(outputs).sum().backward()
    names = [[name for name, _ in named] for named in (net.named_parameters(), net.named_buffers())]
    return outputs, net.state_dict(), names


@pytest.mark.parametrize("route", ["fixture", "saved", "saved twice", "copied"])
def test_a_layer_comes_back_whole(route, tmp_path):
    path = Path(models.__file__).with_name("coder.d2s") if route == "fixture" else tmp_path / "coder.d2s"
    if route != "fixture":
        save(models.Coder(), path, [InputSpec(["batch", 3])])
    if route == "saved twice":
        save(load(path), path)
    loaded = load(path, backend="numpy")
    assert_same(behaviour(copy.deepcopy(loaded) if route == "copied" else loaded), behaviour(models.Coder()))


@pytest.mark.parametrize("kind", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_a_generator_goes_on_and_spawns_as_it_would_have(kind, tmp_path):
    bits = getattr(np.random, kind)(np.random.SeedSequence([1, 2**70], spawn_key=(3,), pool_size=8))
    rng, twin, third = (np.random.Generator(bits) for _ in range(3))
    rng.spawn(2)
    rng.random(dtype=np.float32)

    def noisy(x, given=third):
        return x + rng.random(dtype=np.float32), twin.random(), given.random(), rng.spawn(1)[0].random()

    save(noisy, tmp_path / "noisy.d2s", VECTOR)
    loaded = load(tmp_path / "noisy.d2s", backend="numpy")
    for _ in range(2):
        assert_same(loaded(np.zeros(2)), noisy(np.zeros(2)))


@pytest.mark.parametrize(("word", "value", "cause"), [("pos", 625, "outside its buffer"), ("key", 1, "")])
def test_a_damaged_generator_is_named(word, value, cause, tmp_path):
    def damage(document):
        state = dict(document["generators"]["0"][0]["dict"])["state"]
        state["dict"] = list((dict(state["dict"]) | {word: value}).items())

    rng, path = np.random.Generator(np.random.MT19937(0)), tmp_path / "noisy.d2s"
    save(lambda x: x + rng.random(), path, VECTOR)
    rewrite(path, damage)
    with refusal(path, cause):
        load(path)


class Unusual(nn.Layer):
    def __init__(self):
        super().__init__()
        self.x, self.teacher = to_tensor([0.5, 0.6], stop_gradient=False), nn.Linear(2, 2, dtype="float64")
        for parameter in self.teacher.parameters():
            parameter.stop_gradient = True

    def forward(self, x):
        with no_grad():
            target = self.teacher(x)
        steps = [x * self.x, self.x * 2]
        return steps, target, steps[0].numpy()


@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_loaded_layer_passes_the_same_gradients(as_tensor, tmp_path):
    def trained(net):
        x = to_tensor([1.0, 2.0], stop_gradient=False) if as_tensor else np.array([1.0, 2.0])
        steps, target, plain = net(x)
        (steps[0] * steps[-1] * target).sum().backward()
        return steps, target, np.asarray(plain) if as_tensor else plain, x, net.state_dict()

    save(original := Unusual(), tmp_path / "net.d2s", VECTOR)
    assert_same(trained(load(tmp_path / "net.d2s", backend="numpy")), trained(original))


def test_gradients_pass_through_a_list_that_a_loaded_function_returns(tmp_path):
    def squares(x):
        steps = [x * x]
        while steps[-1].sum() > 0.01:
            steps.append(steps[-1] * x)
        return steps

    save(squares, tmp_path / "squares.d2s", VECTOR)
    leaves = [to_tensor([0.2, 0.5], stop_gradient=False) for _ in range(2)]
    for function, x in zip((load(tmp_path / "squares.d2s"), squares), leaves):
        function(x)[2].backward()
    assert_same(*leaves)


class Tied(nn.Layer):
    def __init__(self, take):
        super().__init__()
        self.weight = to_tensor([[1.0, 2.0], [3.0, 4.0]], stop_gradient=False)
        self.view, self.fixed = take(self.weight), self.weight.detach()[1]

    def forward(self, x):
        return (self.view * x * self.fixed).sum() + self.weight[0, 1]


@pytest.mark.parametrize("take", [np.transpose, lambda weight: weight[::-1, 0], lambda weight: weight[1, 0, ...]])
def test_a_view_of_a_parameter_follows_it(take, tmp_path):
    def trained(net):
        net.weight.set_value([[5, 6], [7, 8]])
        net(np.array([1.0, 2.0])).backward()
        return net.state_dict()

    save(Tied(take), tmp_path / "net.d2s", VECTOR)
    assert_same(trained(load(tmp_path / "net.d2s", backend="numpy")), trained(Tied(take)))


def test_a_layout_that_decides_where_a_write_lands_is_refused(tmp_path):
    table = np.zeros((4, 6))[:, :4]

    def count(x):
        table.reshape(-1)[:2] += x
        return table.sum()

    with pytest.raises(ConversionError, match="memory layout"):
        save(count, tmp_path / "count.d2s", VECTOR)


@pytest.mark.parametrize("route", ["saved", "saved twice", "within another"])
def test_sublayers_in_different_modes(route, tmp_path):
    def outputs(net):
        np.random.seed(0)
        return [np.asarray(switch()(np.ones(2))) for switch in (lambda: net, net.eval, net.train) for _ in range(4)]

    original, path = nn.Sequential(nn.Dropout(), nn.Dropout(), nn.Tanh()).eval(), tmp_path / "net.d2s"
    original[0].train()
    save(original, path, VECTOR)
    if route == "saved twice":
        save(load(path), path)
    elif route == "within another":
        outer = nn.Sequential(load(path))
        outer.training = False
        save(outer, path, VECTOR)
    assert_same(outputs(load(path, backend="numpy")), outputs(original))
