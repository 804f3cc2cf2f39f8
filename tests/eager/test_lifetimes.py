"""What a compiled function has met goes when the caller lets go of it."""

import gc
import weakref

import numpy as np
import pytest

from dy2static import InputSpec, load, nn, optim, save, to_static, to_tensor
from tests.eager.judges import leaf

X = np.ones((2, 3), np.float32)


class Trainer(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.optimizer, self.blocks = optim.Adam(0.1, parameters=self.parameters()), [nn.Dropout()]

    def forward(self, x):
        self.state = self.blocks[0](super().forward(x))
        return self.state

    @to_static(backend="numpy")
    def step(self, x):
        nn.Linear.forward(self, x).sum().backward()
        self.optimizer.step()
        return self.weight.grad


def called(folder):
    net = to_static(nn.Linear(3, 3))
    net(X).sum().backward()
    return net, net.weight, net.weight._data, net.forward.program


def storing(folder):
    net = to_static(Trainer(), backend="numpy")
    return net, net(X), net(X)._data


def trained(folder):
    net = Trainer()
    return net, net.optimizer, net.step(X)._data, net.step(X)._data


def saved_and_loaded(folder):
    save(net := nn.Linear(3, 3), folder / "net.d2s", [InputSpec([None, 3])])
    loaded = load(folder / "net.d2s", backend="numpy")
    loaded(X).sum().backward()
    loaded.program.run([X])
    return net, net.weight._data, loaded, loaded.weight._data, loaded.program


double = to_static(lambda x, y: (x * y, x[0]), backend="numpy")


def passed(folder):
    x, y = leaf([1, 2]), leaf([3, 4]) * 2
    product, view = double(x, y)
    return x, y, x._data, y._data, product, view


def eager(folder):
    x, table = leaf([1, 2]), to_tensor([3.0, 4.0])
    np.roll(x * table, 1)[[0]].backward()
    return x, x._data, table._data


@pytest.mark.parametrize("use", [called, storing, trained, saved_and_loaded, passed, eager])
def test_it_is_collected(use, tmp_path):
    references = list(map(weakref.ref, use(tmp_path)))
    gc.collect()
    gc.collect()  # the first has let go of the Programs
    assert [type(each()) for each in references if each() is not None] == []
