#!/usr/bin/env python3
"""Time Jacobians, Hessians and `vmap` against the plain compiled function and JAX, and weigh a checkpointed gradient.

    python benchmarks/derivatives.py [-k TEXT]

Without -k, it also writes the tables into docs/gradients.md. A time is the least of a warm call in float64. Each result
is first compared with JAX's.
"""

from __future__ import annotations

import argparse
import resource
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pages

from dy2static import checkpoint, grad, hessian, jacobian, to_static, vmap

OUTPUTS, STEPS, STEP = 200, 10, 0.005
RATES = np.array([1.1, 0.9, 0.8])


def slope(prey: Any, predators: Any, rates: Any) -> tuple[Any, Any]:
    meetings = rates[1] * prey * predators
    return rates[0] * prey - meetings, 0.5 * meetings - rates[2] * predators


def runge_kutta(x: Any, y: Any, rates: Any) -> tuple[Any, Any]:
    x1, y1 = slope(x, y, rates)
    x2, y2 = slope(x + STEP / 2 * x1, y + STEP / 2 * y1, rates)
    x3, y3 = slope(x + STEP / 2 * x2, y + STEP / 2 * y2, rates)
    x4, y4 = slope(x + STEP * x3, y + STEP * y3, rates)
    return x + STEP / 6 * (x1 + 2 * x2 + 2 * x3 + x4), y + STEP / 6 * (y1 + 2 * y2 + 2 * y3 + y4)


def trajectory(rates: np.ndarray) -> np.ndarray:
    x, y, prey = 2.0, 0.5, np.empty(OUTPUTS)
    for output in range(OUTPUTS):
        for _ in range(STEPS):
            x, y = runge_kutta(x, y, rates)
        prey[output] = x
    return prey


def trajectory_for(jax: ModuleType) -> Callable[..., Any]:
    def rewritten(rates: Any) -> Any:
        def advance(state: Any, _: None) -> Any:
            state = jax.lax.fori_loop(0, STEPS, lambda _, state: runge_kutta(*state, rates), state)
            return state, state[0]

        return jax.lax.scan(advance, (2.0, 0.5), length=OUTPUTS)[1]

    return rewritten


def logistic_loss(xp: ModuleType) -> Callable[..., Any]:
    return lambda w, x, labels: xp.mean(xp.log1p(xp.exp(-labels * (x @ w)))) + 0.01 * (w @ w)


def rosenbrock(xp: ModuleType) -> Callable[..., Any]:
    return lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def network(xp: ModuleType) -> Callable[..., Any]:
    return lambda x, weights: xp.tanh(xp.tanh(x @ weights[0]) @ weights[1]) @ weights[2]


def network_loss(xp: ModuleType) -> Callable[..., Any]:
    forward = network(xp)
    return lambda weights, x, y: xp.sum((forward(x, weights) - y) ** 2)


class Case(NamedTuple):
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    args: tuple[Any, ...]


def cases(jax: ModuleType) -> Iterator[Case]:
    rng, jnp = np.random.default_rng(0), jax.numpy
    weights = tuple(rng.normal(size=shape) / 8 for shape in ((64, 64), (64, 64), (64, 10)))
    x, y, many = rng.normal(size=(128, 64)), rng.normal(size=(128, 10)), RATES * rng.uniform(0.8, 1.2, (256, 3))
    regression = rng.normal(size=50) / 7, rng.normal(size=(1000, 50)), rng.choice([-1.0, 1.0], 1000)
    rewritten, each = trajectory_for(jax), (None, 0, 0)
    yield Case("Jacobian of the ODE, 200 by 3", jacobian(trajectory), jax.jacfwd(rewritten), (RATES,))
    yield Case("Jacobian of a network, 10 by 64", jacobian(network(np)), jax.jacrev(network(jnp)), (x[0], weights))
    yield Case(
        "Hessian of a logistic loss, 50 weights",
        hessian(logistic_loss(np)),
        jax.hessian(logistic_loss(jnp)),
        regression,
    )
    yield Case("Hessian of Rosenbrock's, 64 inputs", hessian(rosenbrock(np)), jax.hessian(rosenbrock(jnp)), (x[0],))
    yield Case(
        "Gradient of a network for each of 128 examples",
        vmap(grad(network_loss(np)), each),
        jax.vmap(jax.grad(network_loss(jnp)), each),
        (weights, x, y),
    )
    yield Case("`vmap` of the ODE, 256 sets of rates", vmap(trajectory), jax.vmap(rewritten), (many,))


def least_times(*calls: Callable[[], object]) -> list[float]:
    """In microseconds. Short runs of each take turns, so that a busy moment falls on all alike."""
    for call in calls:
        call()
    rounds = [[min(timeit.repeat(call, number=1, repeat=10)) for call in calls] for _ in range(15)]
    return list(np.min(rounds, axis=0) * 1e6)


def against_jax(jax: ModuleType, case: Case) -> str:
    theirs, on_device = jax.jit(case.theirs), jax.device_put(case.args)
    for found, expected in zip(*map(jax.tree.leaves, (case.ours(*case.args), theirs(*on_device))), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)
    ours_time, their_time = least_times(
        lambda: case.ours(*case.args), lambda: jax.block_until_ready(theirs(*on_device))
    )
    return f"| {case.name} | {ours_time:.0f} | {their_time:.0f} | {their_time / ours_time:.1f} |"


def against_the_function() -> list[str]:
    plain, slopes, mapped, many = (
        to_static(trajectory),
        jacobian(trajectory),
        vmap(trajectory),
        np.tile(RATES, (256, 1)),
    )
    once, columns, calls, together = least_times(
        lambda: plain(RATES), lambda: slopes(RATES), lambda: list(map(plain, many)), lambda: mapped(many)
    )
    return [
        f"| The ODE's Jacobian, in runs of the compiled function | {columns / once:.1f} |",
        f"| 256 compiled calls of the ODE, in runs of its `vmap` | {calls / together:.1f} |",
    ]


def segment(u: np.ndarray) -> np.ndarray:
    for _ in range(64):
        u = u + 0.001 * np.sin(u) * u
    return u


def memory_added(is_checkpointed: bool) -> float:
    """In MB, to the peak of a process of its own, by a gradient through 4,096 steps."""
    advance = checkpoint(segment) if is_checkpointed else segment

    def energy(u: np.ndarray, segments: np.int64) -> float:
        for _ in range(segments):
            u = advance(u)
        return u @ u

    start, gradient = np.linspace(0, 1, 10_000), grad(energy)
    gradient(start, np.int64(0))  # compiles it
    with open("/proc/self/statm") as statm:
        before = int(statm.read().split()[1]) * resource.getpagesize()
    gradient(start, np.int64(64))
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6


def memory() -> list[str]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        plain, checkpointed = pool.map(memory_added, (False, True))
    return [
        f"| MB that a gradient through 4,096 steps on 10,000 values adds | {plain:.0f} |",
        f"| The same, with a checkpoint around every 64 | {checkpointed:.0f} |",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the comparisons with JAX whose names hold this")
    wanted = parser.parse_args().k
    lines = [] if wanted else ["| Measure | |", "|---|--:|", *memory(), *against_the_function(), ""]
    import jax  # late: a child process starts with the peak memory of its parent

    jax.config.update("jax_enable_x64", True)
    lines += ["| Task | dy2static, µs | JAX, µs | Times as fast |", "|---|--:|--:|--:|"]
    lines += [against_jax(jax, case) for case in cases(jax) if wanted in case.name]
    print(*lines, sep="\n")
    if not wanted:
        pages.rewrite("gradients.md", {"derivatives": [pages.hardware("jax"), "", *lines]})


if __name__ == "__main__":
    main()
