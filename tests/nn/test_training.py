import math
import runpy
from pathlib import Path

import numpy as np
import pytest

from dy2static import load, nn, optim, save, to_static, to_tensor
from tests.eager.judges import as_eager, assert_same, leaf

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(6, 5, 3)), RNG.integers(2, size=(6, 5))

SCHEDULES = [
    (optim.CosineAnnealingDecay, (1, 3, 0.2), [1, 0.8, 0.4, 0.2, 0.4]),
    (optim.ExponentialDecay, (2, 0.5), [2, 1, 0.5, 0.25, 0.125]),
    (optim.InverseTimeDecay, (6, 0.5), [6, 4, 3, 2.4, 2]),
    (optim.LinearWarmup, (7, 2, 1, 5), [1, 3, 7, 7, 7]),
    (optim.LinearWarmup, (optim.ExponentialDecay(4, 0.5), 2, 0, 4), [0, 2, 4, 2, 1]),
    (optim.NaturalExpDecay, (9, math.log(3)), [9, 3, 1, 1 / 3, 1 / 9]),
    (optim.NoamDecay, (4, 2, 2), [0, 2**-1.5, 2**-0.5, 3**-0.5, 0.5]),
    (optim.PiecewiseDecay, ([1, 3], [5, 2, 1]), [5, 2, 2, 1, 1]),
    (optim.PolynomialDecay, (5, 2, 1, 2), [5, 2, 1, 1, 1]),
    (optim.PolynomialDecay, (5, 2, 1, 1, True), [5, 3, 1, 2, 1]),
]


@pytest.mark.parametrize(("cls", "settings", "rates"), SCHEDULES)
def test_schedules(cls, settings, rates):
    def advance(schedule):
        rate = schedule.get_lr()
        schedule.step()
        return rate

    compiled = to_static(advance)
    for run in (advance, compiled):
        schedule = cls(*settings)
        assert [run(schedule) for _ in rates] == pytest.approx(rates)
    assert compiled.cache_info().misses == 1 and "no host ops" in compiled.explain()


def descend(optimizer, w, steps):
    for _ in range(steps):
        (w * w).backward()
        optimizer.step()
        optimizer.clear_grad()


@pytest.mark.parametrize("cls", [optim.SGD, optim.Momentum])
def test_sgd_by_hand(cls):
    w, unused, frozen = leaf(1), leaf(1), leaf(1)
    frozen.backward()
    frozen.stop_gradient = True
    descend(cls(0.1, parameters=[w, unused, frozen], weight_decay=1, momentum=0.5), w, 2)
    assert [w.item(), unused.item(), frozen.item()] == pytest.approx([0.7 - 0.1 * (1.5 + 2.1), 1, 1])


def test_adam_by_hand():
    w = leaf(1)
    descend(optim.Adam(0.1, 0.5, 0.75, 0.01, [w]), w, 2)
    first = 1 - 0.1 * 2 / 2.01
    mean, square = (0.5 + first) / 0.75, (0.75 + first**2) / (1 - 0.75**2)
    assert w.item() == pytest.approx(first - 0.1 * mean / (math.sqrt(square) + 0.01))


def test_training_resumes_from_a_state_dict():
    w = leaf([1, 2])
    optimizer = optim.Adam(optim.ExponentialDecay(0.1, 0.5), parameters=[w])
    descend(optimizer, w, 2)
    other = leaf(w)
    resumed = optim.Adam(optim.ExponentialDecay(0.1, 0.5), parameters=[other])
    resumed.set_state_dict(optimizer.state_dict())
    descend(optimizer, w, 2)
    descend(resumed, other, 2)
    assert_same(other, w)
    with pytest.raises(ValueError, match="another optimiser"):
        optim.SGD(0.1, [w]).set_state_dict(optimizer.state_dict())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: optim.SGD(0.1), "parameters"),
        (lambda: optim.SGD([leaf(1)]), "learning_rate is a number"),
        (lambda: optim.SGD(-1, [leaf(1)]), "at least 0"),
        (lambda: optim.SGD(1, [leaf(1) * 2]), "computed from others"),
        (lambda: optim.Adam(beta1=1, parameters=[leaf(1)]), "less than 1"),
        (lambda: optim.SGD(1, [{"params": [leaf(1)], "lr": 1}]), "not 'lr'"),
        (lambda: optim.SGD(1, [{"params": [leaf(1)]}] * 2), "more than one group"),
        (lambda: optim.AdamW(parameters=[leaf(1)], grad_clip=1.0), "ClipGradByGlobalNorm"),
        (lambda: optim.CosineAnnealingDecay(1, 0), "T_max"),
        (lambda: optim.PiecewiseDecay([1], [1]), "one more value"),
    ],
)
def test_bad_settings(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def stepper(loss_of, optimizer):
    def step(*batch):
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, dtype="float64")


def test_a_whole_step_is_one_program_that_never_calls_python():
    net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    optimizer = optim.Adam(0.05, parameters=net.parameters())
    step = to_static(stepper(lambda x, y: nn.functional.cross_entropy(net(x), y), optimizer))
    losses = []
    for count in range(30):
        optimizer.set_lr(0.1 / (1 + count / 10))
        losses.append(step(X, LABELS).item())
    assert losses[-1] < 0.8 * losses[0]
    assert step.cache_info().misses == 1 and "no host ops" in step.explain()


@as_eager
def test_steps_with_buffers_dropout_and_a_schedule(decorate):
    net = nn.Sequential(linear(3, 4), nn.Tanh(), nn.BatchNorm(4, dtype="float64"), nn.Dropout(), linear(4, 2))
    schedule = optim.InverseTimeDecay(0.1, 0.5)
    optimizer = optim.SGD(schedule, net.parameters(), 0.01, momentum=0.9)

    def loss_of(x, y):
        schedule.step()
        return nn.functional.cross_entropy(net(x), y)

    step = decorate(stepper(loss_of, optimizer))
    return [step(x, y) for x, y in zip(to_tensor(X), LABELS)], net.state_dict(), optimizer.state_dict()


@as_eager
def test_an_expert_that_is_not_chosen_is_not_updated(decorate):
    experts = nn.LayerList([linear(3, 1), linear(3, 1)])
    optimizer = optim.Adam(0.1, parameters=experts.parameters())
    step = decorate(stepper(lambda x, y: np.square(experts[y[0]](x)).mean(), optimizer))
    return [step(x, y) for x, y in zip(X, LABELS)], experts.state_dict(), optimizer.state_dict()


@as_eager
def test_an_lstm_on_sequences_of_any_length(decorate):
    cell = nn.LSTMCell(3, 2, dtype="float64")

    def loss_of(sequence):
        state, total = None, 0.0
        for x in sequence:
            h, state = cell(x, state)
            total += np.square(h - 0.5).mean()
        return total / len(sequence)

    step = decorate(stepper(loss_of, optim.SGD(0.5, cell.parameters())))
    return [step(X[:length]) for length in (1, 6, 3)], cell.state_dict()


@as_eager
def test_a_whole_epoch_with_carried_state(decorate):
    layer = linear(3, 3)
    optimizer = optim.Adam(0.1, parameters=layer.parameters())

    @decorate
    def epoch(batches):
        state, total = to_tensor(np.zeros((5, 3))), 0.0
        for x in batches:
            state = np.tanh(layer(x + state.detach()))
            loss = np.square(state).mean()
            optimizer.clear_grad()
            loss.backward()
            optimizer.step()
            total += float(loss)
        return total

    return [epoch(X), epoch(X)], layer.state_dict()


def test_the_digits_example():
    (eager, static), accuracies = runpy.run_path(ROOT / "examples/digits.py")["main"]()
    np.testing.assert_allclose(static, eager, rtol=1e-2)
    assert min(accuracies) >= 0.95


def test_the_ode_example():
    example = runpy.run_path(ROOT / "examples/fit_ode.py")
    observed = example["solve"](example["TRUTH"])
    _, eager = example["fit"](observed, 4, compiled=False)
    rates, static = example["fit"](observed, 100, compiled=True)
    np.testing.assert_allclose(static[:4], eager, rtol=1e-6)
    np.testing.assert_allclose(rates, example["TRUTH"], atol=0.02)


def test_adamw_with_groups_and_clipping_by_hand():
    w, b, frozen = leaf(3), leaf(4), leaf(100)
    groups = [{"params": [w, frozen]}, {"params": b, "learning_rate": 2, "weight_decay": 0}]
    frozen.backward()
    frozen.stop_gradient = True
    optimizer = optim.AdamW(0.1, epsilon=1, parameters=groups, weight_decay=0.5, grad_clip=nn.ClipGradByGlobalNorm(5))
    (w * w + b * b).backward()
    optimizer.step()
    assert [w.item(), b.item(), frozen.item()] == pytest.approx([3 * 0.95 - 0.1 * 3 / 4, 4 - 0.2 * 4 / 5, 100])
    assert w.grad.item() == 6


class Transformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Conv1D(3, 4, 1, dtype="float64"), linear(4, 2)
        self.attention, self.pool = nn.MultiHeadAttention(4, 2, dtype="float64"), nn.MaxPool1D(3, 1, 1)

    def forward(self, x):
        x = self.pool(self.embed(x.transpose(0, 2, 1))).transpose(0, 2, 1)
        return self.head(x + self.attention(x, is_causal=True))


def transformer_training():
    np.random.seed(0)
    model, schedule = Transformer(), optim.LinearWarmup(optim.ExponentialDecay(0.05, 0.9), 2, 0.01, 0.05)
    groups = [{"params": model.attention.parameters(), "learning_rate": 0.5}, {"params": model.head.parameters()}]
    optimizer = optim.AdamW(schedule, parameters=groups, grad_clip=nn.ClipGradByGlobalNorm(0.3))
    update = stepper(lambda x, labels: nn.functional.cross_entropy(model(x), labels), optimizer)

    def step():
        loss = update(X, LABELS)
        schedule.step()
        return loss

    return model, optimizer, step


def test_a_compiled_transformer_resumes_from_a_file_without_pickle(tmp_path):
    model, optimizer, step = transformer_training()
    losses, rng = [step().item() for _ in range(3)], np.random.default_rng(1)
    save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3, "rng": rng}, tmp_path / "state")
    losses += [step().item() for _ in range(3)]
    state = load(tmp_path / "state")
    assert (state["epoch"], state["rng"].random()) == (3, rng.random())
    model, optimizer, step = transformer_training()
    model.set_state_dict(state["model"])
    optimizer.set_state_dict(state["optimizer"])
    compiled = to_static(step, backend="numpy")
    assert [compiled().item() for _ in range(3)] == pytest.approx(losses[3:])
    assert losses[-1] < losses[0] and compiled.cache_info().misses == 1
    with pytest.raises(TypeError, match="cannot hold"):
        save({"model": model}, tmp_path / "state")
