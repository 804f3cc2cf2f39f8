import copy
import pickle

import numpy as np
import pytest

import dy2static
from dy2static import InputSpec, nn, to_static, to_tensor
from tests.eager.judges import as_eager, assert_same

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scale = self.create_parameter([1], default_initializer=np.ones)
        self.blocks = nn.LayerList([nn.Linear(3, 3), nn.BatchNorm(3)])
        self.tied, self.drop = self.blocks[0], nn.Dropout(0.25)
        self.register_buffer("calls", np.zeros(()), persistable=False)
        self.constant = to_tensor(np.float32(2))

    def forward(self, x):
        self.calls[...] += 1
        for block in self.blocks:
            x = np.tanh(block(x))
        return self.drop(x * self.scale) if x.mean() < 10 else self.tied(x) * self.constant


PARAMETERS = ["scale", "blocks.0.weight", "blocks.0.bias", "blocks.1.weight", "blocks.1.bias"]
BUFFERS = ["blocks.1._mean", "blocks.1._variance"]


def names(named):
    return [name for name, _ in named]


def test_parts_are_listed_once_by_name():
    net = Net()
    net.scale.stop_gradient = True
    assert names(net.named_parameters()) == PARAMETERS
    assert names(net.named_parameters("net", include_sublayers=False)) == ["net.scale"]
    assert names(net.named_buffers()) == ["calls", *BUFFERS]
    assert names(net.named_sublayers()) == ["blocks", "blocks.0", "blocks.1", "drop"]
    assert list(net.state_dict()) == PARAMETERS + BUFFERS
    assert net.children() == [net.blocks, net.tied, net.drop] and len(net.buffers(False)) == 1


def test_apply_visits_sublayers_first():
    net, seen = nn.Sequential(nn.Tanh(), nn.ReLU()), []
    assert net.apply(seen.append) is net and seen == [*net, net]


def test_a_parameter_is_not_lost_by_assignment():
    layer = nn.Linear(3, 2)
    for values in (layer.weight - 1, layer.weight.numpy(), layer.weight.detach()):
        with pytest.raises(TypeError, match="set_value"):
            layer.weight = values
    with dy2static.no_grad():
        layer.weight -= 1
    layer.bias = None
    assert names(layer.named_parameters()) == ["weight"]


def test_containers():
    first, second = nn.ReLU(), nn.Linear(3, 2)
    named = nn.Sequential(("act", first))
    named.add_sublayer("out", second)
    assert named["out"] is named[-1] is second and names(named.named_parameters()) == ["out.weight", "out.bias"]
    assert_same(named(X), nn.Sequential(first, second)[:](X))
    layers = nn.LayerList().append(first).extend([first])
    layers.insert(0, second)
    assert list(layers[:2]) == [second, first] and len(layers) == 3
    with pytest.raises(TypeError, match="expected a Layer"):
        nn.Sequential(np.tanh)


def test_set_state_dict_copies_all_or_nothing():
    net, other = Net().eval(), Net().eval()
    with pytest.raises(ValueError, match=r"blocks\.1\.bias"):
        other.set_state_dict(net.state_dict() | {"blocks.1.bias": np.ones(2)})
    assert not np.allclose(net(X), other(X))
    assert other.set_state_dict(net.state_dict() | {"extra": 1}) == ([], ["extra"])
    assert_same(other(X), net(X))
    with pytest.warns(UserWarning, match="scale"):
        other.set_state_dict({})


@as_eager
def test_a_converted_layer_in_both_modes(decorate):
    net, outputs = decorate(Net()), []
    for switch in (net.train, net.train, net.eval, net.train):
        switch()
        outputs.append(net(X))
        (outputs[-1] * X).backward()
    return outputs, net.state_dict(), net.calls, np.random.random()


@as_eager
def test_a_layer_lists_its_parameters_in_compiled_code(decorate):
    net = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 1))

    @decorate
    def step(x):
        net.clear_gradients()
        loss = net(x).sum() + sum(np.square(parameter).sum() for parameter in net.parameters())
        loss.backward()
        with dy2static.no_grad():
            for parameter in net.parameters():
                parameter -= 0.1 * parameter.grad
        return loss

    return [step(X), step(X)], net.state_dict()


def test_parameters_are_read_by_reference_and_the_mode_is_a_key():
    net = to_static(Net().eval(), backend="numpy")
    before = net(X)
    net.set_state_dict(Net().state_dict())
    assert not np.allclose(before, net(X)) and net.forward.cache_info().misses == 1
    assert sorted(value.name for value in net.forward.program.parameters) == sorted(PARAMETERS + BUFFERS)
    for switch in (net.train, net.eval, net.train):
        switch()(X)
    assert net.forward.cache_info().misses == 2


def test_a_replaced_part_is_seen():
    net = to_static(nn.Sequential(nn.Linear(3, 2)), backend="numpy")
    net(X)
    net[0].bias = to_tensor(np.ones(2, np.float32), stop_gradient=False)
    net.append(nn.Tanh())
    assert_same(net(X), np.tanh(X @ net[0].weight + 1))


def test_conversion_from_specs_and_rollback():
    net = dy2static.convert(nn.Linear(3, 2), [InputSpec([None, 3])], backend="numpy")
    assert [value.shape for value in net.forward.program.inputs] == [(None, 3)]
    compiled = net(X)
    net.forward.rollback()
    assert net.forward.__func__ is nn.Linear.forward
    assert_same(compiled, net(X))


def test_a_decorated_forward():
    class Doubled(nn.Linear):
        @to_static(backend="numpy")
        def forward(self, x):
            return super().forward(x) * 2

    for net in (Doubled(3, 2), Doubled(3, 1)):
        assert_same(net(X), nn.Linear.forward(net, X) * 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_converted_layer_is_independent(duplicate):
    net = to_static(nn.Linear(3, 2), backend="numpy")
    other = duplicate(net)
    assert_same(other(X), net(X))
    other(X).backward()
    assert net.weight.grad is None and other.weight.grad is not None
