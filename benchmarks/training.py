#!/usr/bin/env python3
"""Time one training step (forward, backward, Adam) under dy2static, PyTorch eager and JAX, each in its own process.

    python benchmarks/training.py [-k TEXT] [--tools dy2static,torch,jax] [--rounds N]

All start from the same weights and see the same batches, and their losses are checked against each other. A step's
time is from the fastest pass over the batches. Each runs on one core, as these models are too small to gain from
threads. JAX compiles once for each length of sequence, and gets its batches on the device beforehand.
A run of every model and tool also writes the table into docs/training.md.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pages
from bench import in_child, seconds

BATCH, FEATURES, CLASSES, RATE = 32, 64, 10, 1e-3
WIDTH, LSTM_BATCH, LSTM_FEATURES, LSTM_WIDTH = 64, 16, 16, 32

Step = Callable[[Any, Any], Any]


def make_problem(model: str) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """The weights, in the order of the models' parameters, and the batches."""
    rng = np.random.default_rng(0)
    if model == "mlp":
        shapes = [(FEATURES, WIDTH), (WIDTH,), (WIDTH, WIDTH), (WIDTH,), (WIDTH, CLASSES), (CLASSES,)]
        inputs = [(BATCH, FEATURES)] * 50
    else:
        gates = 4 * LSTM_WIDTH
        shapes = [(gates, LSTM_FEATURES), (gates, LSTM_WIDTH), (gates,), (gates,), (LSTM_WIDTH, CLASSES), (CLASSES,)]
        inputs = [(length, LSTM_BATCH, LSTM_FEATURES) for length in rng.permutation(range(10, 50, 4))]
    weights = [rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]
    return weights, [(rng.random(shape, np.float32), rng.integers(CLASSES, size=shape[-2])) for shape in inputs]


def with_dy2static(model: str, weights: list[Any]) -> tuple[Step, Callable[[Any], Any]]:
    from dy2static import nn, no_grad, optim, to_static

    class Recurrent(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.cell, self.head = nn.LSTMCell(LSTM_FEATURES, LSTM_WIDTH), nn.Linear(LSTM_WIDTH, CLASSES)

        def forward(self, sequence: Any) -> Any:
            state = None
            for x in sequence:
                _, state = self.cell(x, state)
            return self.head(state[0])

    hidden = [nn.Linear(FEATURES, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    net = nn.Sequential(*hidden, nn.Linear(WIDTH, CLASSES)) if model == "mlp" else Recurrent()
    with no_grad():
        for parameter, values in zip(net.parameters(), weights, strict=True):
            parameter[...] = values
    optimizer = optim.Adam(RATE, parameters=net.parameters())

    @to_static
    def step(x: Any, labels: Any) -> Any:
        loss = nn.functional.cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step, np.asarray


def with_torch(model: str, weights: list[Any]) -> tuple[Step, Callable[[Any], Any]]:
    import torch

    torch.set_num_threads(1)
    parameters = [torch.tensor(values, requires_grad=True) for values in weights]
    optimizer = torch.optim.Adam(parameters, RATE)

    def logits(x: Any) -> Any:
        if model == "mlp":
            w1, b1, w2, b2, w3, b3 = parameters
            return b3.addmm(b2.addmm(b1.addmm(x, w1).relu(), w2).relu(), w3)
        state = (torch.zeros(LSTM_BATCH, LSTM_WIDTH),) * 2
        for row in x:
            state = torch.lstm_cell(row, state, *parameters[:4])  # what torch.nn.LSTMCell calls
        return parameters[5].addmm(state[0], parameters[4])

    def step(x: Any, labels: Any) -> Any:
        loss = torch.nn.functional.cross_entropy(logits(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step, torch.from_numpy


def with_jax(model: str, weights: list[Any]) -> tuple[Step, Callable[[Any], Any]]:
    import jax
    import jax.numpy as jnp

    def logits(parameters: list[Any], x: Any) -> Any:
        if model == "mlp":
            w1, b1, w2, b2, w3, b3 = parameters
            return jax.nn.relu(jax.nn.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3
        w_ih, w_hh, b_ih, b_hh, w, b = parameters

        def cell(state: Any, row: Any) -> Any:
            i, f, g, o = jnp.split(row @ w_ih.T + state[0] @ w_hh.T + b_ih + b_hh, 4, axis=-1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        return jax.lax.scan(cell, (jnp.zeros((LSTM_BATCH, LSTM_WIDTH)),) * 2, x)[0][0] @ w + b

    def loss_of(parameters: list[Any], x: Any, labels: Any) -> Any:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits(parameters, x)), labels[:, None], -1).mean()

    def update(state: Any, x: Any, labels: Any) -> Any:
        parameters, means, squares, count = state
        loss, gradients = jax.value_and_grad(loss_of)(parameters, x, labels)
        means = [0.9 * mean + 0.1 * g for mean, g in zip(means, gradients)]
        squares = [0.999 * square + 0.001 * g * g for square, g in zip(squares, gradients)]
        parameters = [
            parameter - RATE * (mean / (1 - 0.9**count)) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
            for parameter, mean, square in zip(parameters, means, squares)
        ]
        return (parameters, means, squares, count + 1), loss

    compiled = jax.jit(update, donate_argnums=0)
    state = (*([make(values) for values in weights] for make in (jnp.array, jnp.zeros_like, jnp.zeros_like)), 1.0)

    def step(x: Any, labels: Any) -> Any:
        nonlocal state
        state, loss = compiled(state, x, labels)
        return loss

    return step, jax.device_put


TOOLS = {"dy2static": with_dy2static, "torch": with_torch, "jax": with_jax}
NAMES = {"dy2static": "dy2static", "torch": "PyTorch eager", "jax": "JAX"}


def measure(tool: str, model: str) -> dict[str, Any]:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    weights, batches = make_problem(model)
    step, prepare = TOOLS[tool](model, weights)
    batches = [(prepare(x), prepare(labels)) for x, labels in batches]
    losses: list[float] = []

    def one_pass() -> None:
        for x, labels in batches:
            loss = step(x, labels)
        losses.append(float(loss))  # waits for JAX

    first, warm = seconds(one_pass), [seconds(one_pass) for _ in range(3)]
    while sum(warm) < 1:
        warm.append(seconds(one_pass))
    return {"first": first, "warm": min(warm) / len(batches), "loss": losses[1]}


def compare(model: str, tools: list[str], rounds: int) -> list[str]:
    runs: dict[str, list[dict[str, Any]]] = {tool: [] for tool in tools}
    for tool in tools * rounds:
        with tempfile.TemporaryDirectory() as cache:
            runs[tool].append(in_child(__file__, ["-k", model, "--child", tool], Path(cache)))
    best = {tool: min(runs[tool], key=lambda run: run.get("warm", np.inf)) for tool in tools}
    timed = {tool: run for tool, run in best.items() if "warm" in run}
    losses = [run["loss"] for run in timed.values()]
    if not np.allclose(losses, losses[:1], rtol=2e-3):
        sys.exit(f"the losses of {model} differ: {dict(zip(timed, losses))}")
    own = timed.get("dy2static", {}).get("warm", np.nan)
    return [
        f"| {model.upper()} | {NAMES[tool]} | "
        + (run.get("error") or f"{run['warm'] * 1e6:.0f} | {run['warm'] / own:.1f} | {run['first']:.2f}")
        + " |"
        for tool, run in best.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", help="only models whose name holds this text")
    parser.add_argument("--tools", default=list(TOOLS), type=lambda text: text.split(","))
    parser.add_argument("--rounds", default=1, type=int, help="how often to run each tool, in turn")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(json.dumps(measure(options.child, options.k)))
    lines = ["| Model | Tool | Step, µs | Times dy2static's | First epoch, s |", "|---|---|--:|--:|--:|"]
    for model in ("mlp", "lstm"):
        lines += compare(model, options.tools, options.rounds) if options.k in model else []
    print(*lines, sep="\n")
    if not options.k and options.tools == list(TOOLS):
        pages.rewrite("training.md", {"figures": [pages.hardware("torch", "jax"), "", *lines]})


if __name__ == "__main__":
    main()
