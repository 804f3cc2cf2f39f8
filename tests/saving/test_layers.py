"""A loaded Layer does, and learns, what the original does."""

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, load, nn, optim, save, to_static

SPEC = [InputSpec(["batch", 3])]
X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.second = nn.Linear(3, 4), nn.Dropout(0.25), nn.Linear(4, 1)
        self.first.bias.stop_gradient = True
        self.register_buffer("seen", np.zeros(1, np.float32))

    def forward(self, x):
        if self.training:
            self.seen[...] += len(x)
        return self.second(self.drop(nn.functional.tanh(self.first(x))))


def losses(model, compile_step):
    optimizer = optim.Adam(0.05, parameters=model.parameters())

    def step(x):
        loss = ((model(x) - 1) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    np.random.seed(0)
    step = compile_step(step)
    return [float(step(X)) for _ in range(5)]


def assert_same_state(got, want):
    assert list(got.state_dict()) == list(want.state_dict())
    for name, tensor in want.state_dict().items():
        np.testing.assert_allclose(got.state_dict()[name].numpy(), tensor.numpy(), 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize("compile_step", [lambda step: step, to_static(backend="numpy")], ids=["eager", "compiled"])
def test_it_trains_further_as_the_original_does_and_can_be_saved_again(compile_step, tmp_path):
    original = Net()
    save(original, tmp_path / "net.d2s", SPEC)
    loaded = load(tmp_path / "net.d2s")
    assert isinstance(loaded, nn.Layer) and loaded.training
    np.testing.assert_allclose(losses(loaded, compile_step), losses(original, lambda step: step), 1e-4)
    assert_same_state(loaded, original)

    save(loaded.eval(), tmp_path / "net.d2s")
    again = load(tmp_path / "net.d2s")
    assert not again.training
    np.testing.assert_allclose(again(X).numpy(), original.eval()(X).numpy(), 1e-4, 1e-5)
    assert_same_state(again, original)


def test_saving_leaves_each_sublayer_in_its_mode(tmp_path):
    original = Net()
    original.drop.eval()
    save(original, tmp_path / "net.d2s", SPEC)
    assert [layer.training for layer in original.sublayers(include_self=True)] == [True, True, False, True]
    assert float(original.seen[0]) == 0


def test_modes_that_are_alike_are_stored_once(tmp_path):
    save(nn.Linear(3, 2), tmp_path / "net.d2s", SPEC)
    assert b"other_mode" not in (tmp_path / "net.d2s").read_bytes()
    loaded = load(tmp_path / "net.d2s")
    assert loaded.eval().program is loaded.train().program


class Logging(nn.Linear):
    def forward(self, x):
        if self.training:
            self.latest = x.sum().item()
        return super().forward(x)


def test_a_mode_that_cannot_be_saved_says_why(tmp_path):
    save(Logging(3, 2).eval(), tmp_path / "net.d2s", SPEC)
    loaded = load(tmp_path / "net.d2s")
    assert loaded(X).shape == (8, 2)
    with pytest.raises(ConversionError, match=r"after `train\(\)` could not be saved.*self.latest"):
        loaded.train()(X)


def test_it_can_be_part_of_another_layer(tmp_path):
    inner, head = nn.Linear(3, 2), nn.Linear(2, 1)
    save(inner, tmp_path / "inner.d2s", SPEC)
    save(nn.Sequential(load(tmp_path / "inner.d2s"), head), tmp_path / "outer.d2s", SPEC)
    outer = load(tmp_path / "outer.d2s")
    assert_same_state(outer, nn.Sequential(inner, head))
    np.testing.assert_allclose(outer(X).numpy(), head(inner(X)).numpy(), 1e-5, 1e-6)
