"""Fits a predator-prey model to observations by gradient descent, through an adaptive Runge-Kutta solver.

How many steps the solver takes, and which it rejects, depends on the parameters. The fit runs twice: eagerly, and with
the solver, its gradient and the update compiled as one Program.

pip install tqdm
python examples/fit_ode.py
"""

import time

import numpy as np
from tqdm import trange

from dy2static import optim, to_static, to_tensor

# Dormand and Prince's pair of orders 5 and 4. The last stage is at the new state.
STAGES = [
    np.array([1 / 5]),
    np.array([3 / 40, 9 / 40]),
    np.array([44 / 45, -56 / 15, 32 / 9]),
    np.array([19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729]),
    np.array([9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656]),
    np.array([35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84]),
]
ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
TOLERANCE = 1e-4

START, TIMES = np.array([2.0, 0.5]), np.linspace(0.75, 4.5, 6)
TRUTH = np.array([[1.1, 0.9], [0.8, 0.6]])  # the prey's growth and the predators' decline; what meetings do to each
GUESS = np.array([[0.8, 1.2], [1.0, 0.9]])


def slope(populations, rates):
    return np.array([1.0, -1.0]) * populations * (rates[0] - rates[1] * populations[::-1])


def solve(rates):
    """The populations at each of the times."""
    t, step, state, states = 0.0, 0.5, START, []
    first = slope(state, rates)
    for end in TIMES:
        while t < end:
            h = min(step, end - t)
            slopes = [first]
            for weights in STAGES:
                trial = state + h * (weights @ np.stack(slopes))
                slopes.append(slope(trial, rates))
            # `float` stops the gradient, which has no use for the choice of the step.
            error = h * float(np.abs(ERROR @ np.stack(slopes)).max()) / TOLERANCE
            if error <= 1:
                t, state, first = t + h, trial, slopes[-1]
            step = h * min(5.0, max(0.2, 0.9 * max(error, 1e-10) ** -0.2))
        states.append(state)
    return np.stack(states)


def fit(observed, steps, *, compiled):
    """The rates that were found, and the loss at each step."""
    rates = to_tensor(GUESS, stop_gradient=False)
    optimizer = optim.Adam(0.03, beta1=0.8, parameters=[rates])

    def step():
        loss = np.square(solve(rates) - observed).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    if compiled:
        step = to_static(step)
    losses = []
    for _ in (progress := trange(steps, desc="static" if compiled else " eager")):
        losses.append(float(step()))
        progress.set_postfix(loss=f"{losses[-1]:.1e}", refresh=False)
    return rates.numpy(), losses


def main():
    observed, losses = solve(TRUTH), []
    print(f"The true rates are {TRUTH.ravel()}")
    for compiled in (False, True):
        start = time.perf_counter()
        rates, by_step = fit(observed, 100, compiled=compiled)
        losses.append(by_step)
        print(f"Found {rates.ravel().round(3)} after {time.perf_counter() - start:.2f} s")
    print(f"The eager and static losses differ by at most {np.abs(np.subtract(*losses)).max():.1e}")


if __name__ == "__main__":
    main()
