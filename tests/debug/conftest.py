import numpy as np
import pytest

from dy2static import InputSpec, convert, nn, optim, to_static


def halve(x, limit):
    total = 0.0
    while x.max() > limit:
        x = x / 2
        if x[0] > 1:
            total += np.sin(x[0])
    return x, total


@pytest.fixture
def loop():
    return convert(halve, [InputSpec(["n"], "float64"), InputSpec([], "float64")], backend="numpy").program


@pytest.fixture(scope="session")
def step():
    """A compiled training step that has run once."""
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1))
    optimizer = optim.SGD(0.1, parameters=model.parameters())

    @to_static(backend="numpy")
    def step(x, y):
        predicted = model(x)
        loss = ((predicted - y) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss, predicted

    step(np.ones((5, 4), np.float32), np.ones((5, 1), np.float32))
    step.model = model
    return step
