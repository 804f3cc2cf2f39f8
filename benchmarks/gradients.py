#!/usr/bin/env python3
"""Time gradients through `while` loops against the forward pass, both compiled.

    python benchmarks/gradients.py [-k TEXT]

Without -k, it also writes the table into docs/gradients.md. A time is the least of a warm call. Each gradient is first
checked against a central difference of the undecorated function.
"""

from __future__ import annotations

import argparse
import functools
import math
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import pages
from workloads import adaptive_rk45

from dy2static import Program, to_static, value_and_grad


def pendulum(start: np.ndarray, damping: float) -> float:
    angle, speed = start
    while angle * angle + speed * speed > 1e-3:
        speed -= 1e-3 * (np.sin(angle) + damping * speed)
        angle += 1e-3 * speed
    return angle


def logistic_map(rate: np.ndarray, x: float) -> float:
    r, total = rate[0], 0.0
    while total < 5000:
        x = r * x * (1 - x)
        total += x
    return x + total


def van_der_pol(start: np.ndarray, mu: float) -> float:
    _, states, _ = adaptive_rk45.run(start, 40.0, mu, 1e-6, 1e-8)
    return (states[-1] ** 2).sum()


def fixed_point(w: np.ndarray, x: np.ndarray) -> float:
    z, change = np.zeros_like(x), 1.0
    while change > 1e-10:
        new = np.tanh(z @ w + x)
        change, z = np.abs(new - z).max(), new
    return (z * z).sum()


def power_iteration(a: np.ndarray) -> float:
    v = np.ones(len(a))
    while True:
        w = a @ v
        w /= np.linalg.norm(w)
        if np.abs(w - v).max() < 1e-11:
            return w[0]
        v = w


def conjugate_gradient(b: np.ndarray, a: np.ndarray) -> float:
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    square = r @ r
    while square > 1e-20:
        ap = a @ p
        step = square / (p @ ap)
        x += step * p
        r -= step * ap
        square, previous = r @ r, square
        p = r + square / previous * p
    return x @ x


def sinkhorn(cost: np.ndarray) -> float:
    kernel = np.exp(-20 * cost)
    u, v = np.ones(len(cost)), np.ones(len(cost))
    while np.abs(u * (kernel @ v) - 1).max() > 1e-10:
        u = 1 / (kernel @ v)
        v = 1 / (kernel.T @ u)
    return u @ (kernel * cost) @ v


def diffusion(start: np.ndarray) -> float:
    u = start.copy()
    while u.max() > 0.5:
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return (u * u).sum()


def cases() -> dict[Callable[..., Any], tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    noise, points = rng.normal(size=(128, 128)) / np.sqrt(128), rng.random((2, 100, 2))
    return {
        pendulum: (np.array([1.0, 0.0]), 0.5),
        logistic_map: (np.array([2.9]), 0.3),
        van_der_pol: (np.array([2.0, 0.0]), 3.0),
        fixed_point: (0.8 * noise, rng.normal(size=(32, 128))),
        power_iteration: (noise @ noise.T,),
        conjugate_gradient: (rng.normal(size=128), noise @ noise.T + np.eye(128)),
        sinkhorn: (((points[0, :, None] - points[1]) ** 2).sum(-1),),
        diffusion: (np.pad(rng.random((62, 62)) * 0.99, 1),),
    }


def check(function: Callable[..., Any], args: tuple[Any, ...], gradient: np.ndarray) -> None:
    direction = np.random.default_rng(1).normal(size=gradient.shape) * 1e-7
    above, below = (function(args[0] + sign * direction, *args[1:]) for sign in (1, -1))
    np.testing.assert_allclose((gradient * direction).sum(), (above - below) / 2, rtol=1e-3)


def list_bytes(program: Program) -> int:
    """The size of one item of each list. A gradient's tapes are lists."""
    items = [op.attrs["item"] for op in program.body.walk() if op.primitive.name == "list_new"]
    return sum(item.dtype.itemsize * math.prod(item.shape) for item in items)


def row(function: Callable[..., Any], args: tuple[Any, ...]) -> str:
    plain, differentiated = to_static(function), value_and_grad(function)
    check(function, args, differentiated(*args)[1])
    calls = [functools.partial(compiled, *args) for compiled in (plain, differentiated)]
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(300)]
    forward, gradient = np.min(rounds, axis=0) * 1e6
    taped = list_bytes(differentiated.program) - list_bytes(plain.program)
    cells = f"{forward:.0f} | {gradient:.0f} | {gradient / forward:.1f} | {sum(np.asarray(a).nbytes for a in args):,}"
    return f"| `{function.__name__}` | {cells} | {taped:,} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the functions whose names hold this")
    wanted = parser.parse_args().k
    lines = [
        "| Function | Forward, µs | Value and gradient, µs | Ratio | Arguments, bytes | Kept per iteration, bytes |",
        "|---|--:|--:|--:|--:|--:|",
        *(row(function, args) for function, args in cases().items() if wanted in function.__name__),
    ]
    print(*lines, sep="\n")
    if not wanted:
        pages.rewrite("gradients.md", {"figures": [pages.hardware(), "", *lines]})


if __name__ == "__main__":
    main()
