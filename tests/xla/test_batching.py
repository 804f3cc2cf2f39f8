"""A loop of independent iterations is one batched computation, and fails as the loop would."""

import math

import jax
import numpy as np
import pytest

from dy2static import to_static, vmap
from tests.native.comparing import assert_alike

X, GRID = np.random.default_rng(0).uniform(1, 2, 12), np.random.default_rng(1).uniform(1, 2, (12, 10))


@pytest.fixture
def batches(monkeypatch):
    """Gains an entry for each loop that is traced as a batch."""
    seen, batched = [], jax.vmap

    def noting(function, *args, **kwargs):
        run = batched(function, *args, **kwargs)
        is_ours = getattr(function, "__name__", "") == "run_iteration"
        return (lambda indices: (run(indices), seen.append(len(indices)))[0]) if is_ours else run

    monkeypatch.setattr(jax, "vmap", noting)
    return seen


def escapes(x, grid):
    counts = np.zeros(grid.shape, np.int32)
    for i in range(12):
        for j in range(1, 10):
            z, n = grid[i, j], 0
            while n < 30 and z < 50:
                z, n = z * x[i], n + 1
            counts[i, j] = n
    return counts


def columns_in_place(x, grid):
    for j in range(10):
        for i in range(1, 12):
            if x[i] > grid[i, j]:
                grid[i, j] += grid[i - 1, j]


def endless_in_a_branch_not_taken(x, grid):
    out = np.zeros((12, 10))
    for i in range(12):
        left = x[i] - 1.5
        if left > 0:
            while abs(left) > 1e-3:
                left = left / 2 if left > 0 else left
            out[i] = grid[i] * left
    return out


def neighbours(x, grid):
    for i in range(1, 12):
        grid[i] += grid[i - 1]


@pytest.mark.parametrize(
    ("function", "counts"),
    [(escapes, {9, 12}), (columns_in_place, {10}), (endless_in_a_branch_not_taken, {12}), (neighbours, set())],
)
def test_independent_loops_are_batches(function, counts, batches):
    ours, theirs = GRID.copy(), GRID.copy()
    assert_alike([to_static(function, backend="xla")(X, ours), ours], [function(X, theirs), theirs], 0)
    assert set(batches) == counts


def test_vmap_is_a_batch(batches):
    result = to_static(vmap(lambda row: (row * row[0], row.max())), backend="xla")(GRID)
    assert_alike(result, (GRID * GRID[:, :1], GRID.max(axis=1)), 0)
    assert batches == [12]


def test_the_first_iteration_that_fails_gives_the_error(batches):
    def picked_roots(x, picks):
        out = np.empty(12)
        for i in range(12):
            out[i] = math.sqrt(x[picks[i]])
        return out

    compiled, picks = to_static(picked_roots, backend="xla"), np.arange(12)
    picks[[4, 9]] = 40, 90
    with pytest.raises(IndexError, match="index 40 "):
        compiled(np.where(np.arange(12) == 6, -1, X), picks)
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        compiled(np.where(np.arange(12) == 2, -1, X), picks)
    assert batches == [12]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="other devices take the whole batch")
def test_iterations_with_tables_of_their_own_go_a_few_at_a_time(batches):
    def last_sums(x):
        out = np.empty(12)
        for i in range(12):
            table = np.zeros(4000)
            for k in range(1, 50):
                table[k] = table[k - 1] + math.sqrt(x[i] * k)
            out[i] = table[49]
        return out

    compiled = to_static(last_sums, backend="xla")
    assert_alike(compiled(X), last_sums(X), 0)
    assert batches == [8]
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        compiled(np.where(np.arange(12) == 11, -1, X))
