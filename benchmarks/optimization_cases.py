"""For each optimisation, a small program on which it gains. `optimizations.py` times them, and a test checks them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bench import load

import dy2static
from dy2static import InputSpec


class Case(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple
    input_spec: list[InputSpec] | None


CASES: dict[str, Case] = {}

_rng = np.random.default_rng(0)
X, Y = _rng.uniform(-1, 1, (2, 4000))
INTS, ORDER = _rng.integers(1, 1000, 4000), _rng.permutation(4000)
GRID, LARGE = _rng.uniform(size=(128, 128)), _rng.uniform(size=(2000, 500))
SMALL = _rng.uniform(size=(3, 3)) / 2
POINTS = _rng.uniform(size=(4000, 2))
STEPS = np.int64(2000)
OPEN, OPEN_ROWS = InputSpec([None], "float64"), InputSpec([None, None], "float64")


def shows(names: str, *arguments: Any, spec: list[InputSpec] | None = None) -> Callable[..., Any]:
    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        CASES.update(dict.fromkeys(names.split(), Case(function, arguments, spec)))
        return function

    return add


def workload(path: str, names: str) -> None:
    module = load(Path(__file__).parent / f"{path}.py")
    module.run.__name__ = Path(path).name
    shows(names, *module.make_args())(module.run)


workload("workloads/mandelbrot", "skipping modulus_against_constant masked_update compute_whole_too")
workload("programs/packet_checksums", "rebind_overwritten")
workload("workloads/nms", "compress_at_once stored_masks shrinking_indices index_in_bounds")
workload("workloads/edit_distance", "carry_stored_elements carried_operand_goes_last choice_of_extreme needless_cast")
workload("workloads/adaptive_rk45", "unroll_loops")


workload("loops/triple_loop_product", "parallel_maps")
workload("more_loops/nearest_centres", "unroll_inner_loops")
workload("loops/gravity", "lanes")
workload("loops/epidemic_sweep", "tiny_arrays fission")


@shows("needless_state", GRID)
def flattened_roots(grid):
    out, k = np.empty(grid.size), 0
    for i in range(grid.shape[0]):
        for j in range(grid.shape[1]):
            out[k] = np.sqrt(grid[i, j])
            k += 1
    return out


@shows("row_blocks", LARGE, X[:500])
def normal_equations(a, x):
    return (a @ x) @ a


@shows("pivots", LARGE[:500])
def shortest_paths(lengths):
    d = lengths.copy()
    for k in range(16):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


@shows("private_scratch", X)
def continued_fractions(x):
    out, terms = np.empty_like(x), np.empty(12)
    for i in range(len(x)):
        for k in range(12):
            terms[k] = 2 + k * x[i] ** 2
        out[i] = 1.0
        for k in range(12):
            out[i] = terms[11 - k] + 1 / out[i]
    return out


@shows("scalar_pipeline", INTS)
def echoes(x):
    out = np.zeros_like(x)
    for i in range(64, len(x)):
        out[i] = x[i] + out[i - 64]
    return out


@shows("constant_goes_last", X)
def commuted(x):
    return np.cumsum(2 * x) @ np.cumsum(x * 2)


@shows("bitwise_on_bools", X, spec=[OPEN])
def inside(x):
    total = 0.0
    for i in range(len(x)):
        j = np.int64(i) - 2
        if (j >= 0) & (j + 4 <= len(x)):
            total += (x[j : j + 4] ** 2).sum()
    return total


@shows("decided_choice", X)
def optional_term(x, is_smooth=False):
    return np.where(is_smooth, np.cumsum(x), x)


@shows("choice_of_flags branch_as_choice passing_check no_overflow", X, spec=[OPEN])
def bounded_lookup(x):
    total = 0.0
    for i in range(len(x)):
        if i >= 2 and i + 2 <= len(x):
            total += (x[i - 2 : i + 2] ** 2).sum()
    return total


@shows("neutral_operand", X)
def unit_scale(x, scale=1.0):
    return (np.tanh(x * scale) + np.tanh(x) ** 2).sum()


@shows("divide_by_power_of_two", X)
def halves(x):
    return ((x / 2 + 1) / 4).sum()


@shows("small_whole_power", INTS)
def cubes(x):
    return np.power(x, 3).sum()


@shows("reciprocal_power", X)
def reciprocals(x):
    return np.power(x, -1.0).sum()


@shows("same_shape", X, Y, spec=[OPEN, OPEN])
def checked_lengths(x, y):
    if len(x) != len(y):
        raise ValueError("the lengths differ")
    return np.tanh(x + y) * y


@shows("needless_copy", LARGE, X[:500])
def defensive_copy(a, v):
    a = a.copy()
    return np.trace(a[:500]) + a[int(v[0] * 100), 0]


@shows("known_to_be_apart", X[:4], Y[:4], np.int64(5))
def descent(x, y, steps):
    def loss(w, scratch):
        scratch[:] = w * w
        return scratch.sum()

    for _ in range(steps):
        x = x - 0.001 * dy2static.grad(loss)(x, y)
    return x


@shows("item_of_known_array item_of_tiny_result slice_of_pack", X, Y)
def moving_point(x, y):
    out = np.zeros_like(x)
    for i in range(len(x)):
        point = np.array([1.0, x[i], y[i]])[1:] * 2
        out[i] = point[0] * point[1] + out[i - 1] / 2
    return out


@shows("gather_of_gather", GRID, ORDER[:500] % 128)
def picked_twice(a, i):
    picked = a[i][i > 120]
    return picked @ picked.T


@shows("simplify decided_comparison decided_extreme", X, spec=[OPEN])
def windows(x):
    total = 0.0
    for i in range(len(x) - 4):
        total += (x[i : i + 4] ** 2).sum()
    return total


@shows("check_packed_indices", GRID.copy())
def swaps(a):
    for i in range(len(a) - 1):
        for j in range(len(a)):
            a[[i, i + 1], j] = a[[i + 1, i], j]
    return a


@shows("division_by_power_of_two", INTS)
def digits(x):
    return (x // 16 + x % 8).sum()


@shows("remainder_of_smaller", INTS, spec=[InputSpec([None], "int64")])
def ring(x, shift=0):
    total = 0
    for i in range(len(x)):
        total += x[(i + shift) % len(x)]
    return total


@shows("results_from_outside state_that_never_changes", X, Y, STEPS // 100)
def optional_decay(x, y, steps, decay=1.0):
    total, scale = 0.0, y[0]
    for i in range(steps):
        if x[i] > 0:
            total += x[:i].sum()
            scale = scale * decay
        total += np.exp(y * scale).sum()
    return total


@shows("masked_reduction", X)
def positive_part(x):
    return x[x > 0].sum()


@shows("count_without_positions", X)
def positives(x):
    return len(x[x > 0])


@shows("hoist_invariants", X, Y, STEPS // 100)
def invariant(x, y, steps):
    for _ in range(steps):
        x = x * 0.5 + np.exp(y)
    return x


@shows("version_loops", X, Y, np.int64(5), STEPS)
def shifted(x, y, start, count):
    out = np.zeros_like(x)
    for i in range(count):
        out[start + i + 64] = out[start + i] + x[i] + y[start + i]
    return out


@shows("halos", GRID, STEPS // 100)
def periodic_heat(u, steps):
    for _ in range(steps):
        u = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1))
    return u


@shows("borders", GRID, STEPS // 100)
def heat(u, steps):
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u = new
    return u


@shows("inline_arrays", GRID[0], GRID)
def distances(v, a):
    return ((a[:, None, :4] - a[None, :, :4]) ** 2).sum(axis=2).min(axis=1) + v


@shows("join_nests", LARGE)
def moments(a):
    return a.sum(), (a * a).sum(), a.max()


@shows("tile_rows", LARGE)
def centred(a):
    b = np.exp(a - a.max(axis=1, keepdims=True))
    return b / b.sum(axis=1, keepdims=True)


@shows("lagging_writes", LARGE, 5)
def relaxation(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u[1, 1]


@shows("aligned_stores", LARGE[:100, :120].copy())
def elimination(a):
    a = a.copy()
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k:] -= 0.01 * a[k, k:]
    return a


@shows("records", LARGE.reshape(-1, 4)[: len(ORDER)].astype(np.float32), ORDER)
def box_areas(boxes, rows):
    return (boxes[:, 2][rows] - boxes[:, 0][rows]) * (boxes[:, 3][rows] - boxes[:, 1][rows])


@shows("shared_launches", *(LARGE[:n, :256].astype(np.float32) / 50 for n in (128, 256)), STEPS)
def recurrent(w, u, steps):
    h = u[0]
    for t in range(steps):
        h = np.tanh(w[t % 128, :128] @ w + h @ u)
    return h


@shows("short_folds", GRID)
def box_blur(image):
    out = np.empty_like(image)
    for i in range(len(image)):
        for j in range(len(image)):
            out[i, j] = image[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].sum()
    return out


@shows("jamming", GRID)
def gauss_seidel(u):
    u = u.copy()
    for i in range(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i, j - 1] + u[i + 1, j] + u[i, j + 1])
    return u


@shows("inline_products", SMALL, STEPS)
def powers(a, steps):
    b = a
    for _ in range(steps):
        b = b @ a + a
    return b


@shows("untouched_zeros", ORDER[:10])
def sparse_table(keys):
    table = np.zeros(5_000_000)
    table[keys] = 1
    return table[keys + 1]


@shows("partial_sorts", X)
def smallest(x):
    return np.argsort(x)[:5].copy()


@shows("short_axes", POINTS, spec=[OPEN_ROWS])
def norms(points):
    return np.sqrt((points * points).sum(axis=1))


@shows("fold_constants known_length", POINTS, spec=[OPEN_ROWS])
def volumes(points):
    return np.power(points[:, 0], points.shape[1])


@shows("decided_branch and_or_of_known", POINTS, spec=[OPEN_ROWS])
def energy(points):
    squares = points * points
    if (points.shape[1] > 3) & (len(points) > 10):
        squares[0] = 0
    return squares.sum()


def after_other_work(lines: int) -> Case:
    """One hot loop, in a function that has so many lines more."""
    offsets = tuple((n, -n) for n in range(lines))  # a loop over tuples is unrolled

    def function(x, y, k):
        total = 0.0
        for ahead, behind in offsets:
            total = total * 0.5 + y[k + ahead] * y[k + behind]
        for _ in range(2000):
            for i in range(len(x)):
                x[i] ^= i
        return total

    return Case(function, (INTS, X, np.int64(1)), None)
