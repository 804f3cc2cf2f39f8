"""Which loops become parallel maps, what `explain` says of the others, and how a map fails and is interrupted."""

import math
import re

import numpy as np
import pytest

from dy2static import to_static
from dy2static.runtime.native.maps import pipeline
from tests.native.comparing import assert_matches_numpy, run_script
from tests.native.forcing import forced

RANDOM = np.random.default_rng(0)
X, GRID = RANDOM.uniform(1, 2, 40), RANDOM.uniform(1, 2, (40, 40))
VERDICTS = {}


def first_loop(compiled):
    return next(line for line in compiled.explain().splitlines() if line.startswith("loop at")).partition(": ")[2]


def says(verdict):
    return lambda function: VERDICTS.setdefault(function, verdict) and function


BOTH, SPLIT = r"threads; \d+ lanes$", r"threads; \d+ lanes; what depends on earlier iterations follows in order"
COLLIDES = r"serial, since an iteration writes an element that another may use \(test_maps.py:\d+\)"


@says(BOTH)
def symmetric(x, grid):
    for i in range(len(x)):
        for j in range(i):
            grid[i, j] = grid[j, i] = x[i] - x[j]


@says(BOTH)
def by_flat_position(x, grid):
    out = np.zeros((5, 40, 8))
    for k in range(grid.size):
        out.flat[k] = grid.flat[k] / grid.flat[grid.size - 1 - k]
    return out


@says(BOTH)
def over_flat(x, grid):
    out = np.zeros(grid.size)
    for k, value in enumerate(grid.flat):
        out[k] = math.sqrt(value)
    return out


@says("serial, since it calls")
def with_a_remark(x, grid):
    for i in range(len(x)):
        if x[i] < 0:
            print(f"{i} is negative")
        grid[0, i] = math.sqrt(x[i])


@says(BOTH)
def with_a_message(x, grid):
    for i in range(len(x)):
        if x[i] < 0:
            raise ValueError(f"{x[i]} at {i} is negative")
        grid[0, i] = math.sqrt(x[i])


@says("threads")
def many_stores(x, grid):
    tables = np.zeros((len(x), 41, 41))
    for i in range(len(x)):
        tables[i, 0], tables[i, :, 0] = x[i], 2
        for j in range(1, 41):
            tables[i, j, j] = tables[i, j - 1, j - 1] / 3
    return tables


@says(SPLIT)
def sums_in_branches(x, grid):
    total, nothing = 0.0, -0.0
    for i in range(len(x)):
        if x[i] > 1.3:
            total += math.sqrt(x[i])
            if grid[i, 0] > 5:
                nothing += math.sqrt(grid[i, 1])
        if grid[i, 2] > 1.5:
            total += math.sqrt(grid[i, 3])
    return total, math.copysign(1, nothing)


@says(BOTH)
def below_the_pivot(x, grid):
    k = int(x[0] * 3) % 8
    for i in range(k + 1, len(x)):
        for j in range(len(x)):
            grid[i, j] -= x[i] * grid[k, j]


@says(BOTH)
def odd_from_even(x, grid):
    for i in range(1, len(x) - 1, 2):
        x[i] = x[i - 1] + x[i + 1]


@says(BOTH)
def in_tiles(x, grid):
    for start in range(0, len(x), 3):
        for i in range(start, min(start + 3, len(x))):
            x[i] *= start


@says(BOTH)
def running_index(x, grid):
    out, k = np.zeros(grid.size), 0
    for i in range(len(x)):
        for j in range(len(x)):
            out[k] = x[i] * x[j]
            k += 1
    return out, k


@says(BOTH)
def shared_scratch(x, grid):
    scratch = np.empty(40)
    for i in range(len(x)):
        for j in range(40):
            scratch[j] = grid[i, j] * j
        x[i] = scratch[i] + scratch[39 - i]


@says(BOTH)
def scratch_in_a_branch(x, grid):
    gap = np.empty(3)
    for i in range(len(x)):
        for j in range(len(x)):
            if i != j:
                for k in range(len(gap)):
                    gap[k] = grid[i, k] - grid[j, k]
                x[i] += gap[j % 3]


@says("threads; as many lanes as LLVM chooses")
def plain(x, grid):
    for i in range(len(x)):
        x[i] = x[i] * 2 + grid[3, i]


@says(BOTH)
def closest_pair(x, grid):
    least, pair = math.inf, (-1, -1)
    for i in range(len(x)):
        for j in range(len(x)):
            if (gap := math.floor(grid[i, j] * 20) * 1.0) < least:  # with many ties
                least, pair = gap, (i, j)
    return least, pair


@says(BOTH)
def rows_of_tiny_states(x, grid):
    out = np.empty((len(x), 2))
    for i in range(len(x)):
        state = grid[i, :2].copy()
        while state.max() < 50:
            state = state[::-1] * x[i] + 0.5
        out[i] = state
    return out


@says(BOTH)
def variable_after_its_loop(x, grid):
    for i in range(len(x)):
        z = complex(x[i] - 1.5, 0.6)
        for steps in range(30):  # noqa: B007
            if abs(z := z**2 + 0.3) > 2:
                break
        x[i] = steps


@says(BOTH)
def counts_of_pairs(x, grid):
    whole, real = np.zeros(4, np.int32), np.zeros(4)
    for i in range(len(x)):
        for j in range(i):
            whole[int(grid[i, j] * 4) - 4] += j
            real[i % 4] += 1
    return whole, real


@says(BOTH)
def rows_that_take_turns(x, grid):
    for i in range(len(x)):
        old, new = np.arange(80) * x[i], np.zeros(80)
        for k in range(len(x)):
            for j in range(1, 80):
                new[j] = min(old[j], new[j - 1]) + grid[i, k]
            old, new = new, old
        x[i] = old[-1]


@says(r"threads; \d+ lanes; if a test at run time")
def around_a_pivot(x, grid):
    k = x.argmax()
    for i in range(len(x)):
        for j in range(len(x)):
            grid[i, j] += grid[k, j]


@says(r"threads; no lanes, since it calls numpy.sort")
def sorting(x, grid):
    for i in range(len(x)):
        x[i] = np.sort(grid[i])[17]


@says(r"threads; \d+ lanes; if a test at run time")
def rows_of_a_flat_array(x, grid):
    width, out = int(x[0] * 10), np.zeros(40 * 20)
    for i in range(len(x)):
        for j in range(width):
            out[i * width + j] = x[i] + j
    return out


@says(SPLIT)
def comprehension(x, grid):
    return np.array([math.erf(v) * math.exp(v) for v in x if v > 1.2])


@says(SPLIT)
def sum_in_order(x, grid):
    total = 0.0
    for i in range(len(x)):
        total += math.sin(x[i]) * 10.0 ** (i % 17)
    return total


@says(r"threads; no lanes, since it works on whole arrays or lists \(test_maps.py:\d+\)")
def whole_arrays(x, grid):
    for i in range(len(x)):
        x[i] = np.abs(grid - grid[i]).max()


@says(COLLIDES)
def prefix(x, grid):
    for i in range(9, len(x)):
        x[i] += x[i - 9]


@says(COLLIDES)
def transposing(x, grid):
    for i in range(len(x)):
        for j in range(len(x)):
            grid[i, j] = grid[j, i]


@says(COLLIDES)
def scratch_that_remembers(x, grid):
    scratch = np.zeros(40)
    for i in range(len(x)):
        for j in range(39):
            scratch[j] = scratch[39] + grid[i, j]
        x[i] = scratch[39] = scratch[i]


@says(r"serial, since an iteration needs a value from the one before \(test_maps.py:\d+\)")
def recurrence(x, grid):
    level = 0.0
    for i in range(len(x)):
        x[i] = level = level * 0.5 + x[i]


@says(r"serial, since it calls print \(test_maps.py:\d+\)")
def printing(x, grid):
    for i in range(len(x)):
        print(x[i])


@pytest.mark.parametrize("function", VERDICTS, ids=lambda function: function.__name__)
def test_the_verdict_on_a_loop(function):
    with forced():
        assert re.match(VERDICTS[function], first_loop(assert_matches_numpy(function, X, GRID)))


def test_a_failure_leaves_the_earlier_writes_and_no_later_ones():
    def roots(x, out):
        for i in range(len(x)):
            for k in range(50):
                out[i] += math.sqrt(x[i] - k)

    x, compiled = np.where(np.arange(5000) % 3001 == 3000, 20.5, 99.0), to_static(roots)
    ours, theirs = np.ones(5000), np.ones(5000)
    for function, out in ((compiled, ours), (roots, theirs)):
        with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
            function(x, out)
    assert re.match(BOTH, first_loop(compiled))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_segments_are_apart_unless_their_bounds_fall_or_count_from_the_end(dtype):
    def running_sums(x, starts):
        for i in range(len(starts) - 1):
            for k in range(starts[i], starts[i + 1]):
                x[k] = x[k] / 2 + i

    rising = np.sort(RANDOM.integers(0, 41, 33)).astype(dtype)
    with forced():
        for starts in (rising, np.r_[rising[:31], 0, 40].astype(dtype), rising * 2 - 40):
            compiled = assert_matches_numpy(running_sums, X, starts)
        assert re.match(r"threads; .*if a test at run time", first_loop(compiled))


def test_a_raise_with_a_message_leaves_the_earlier_writes():
    x = np.where(np.isin(np.arange(40), [22, 37]), -X, X)
    with forced():
        ours, theirs, compiled = GRID.copy(), GRID.copy(), to_static(with_a_message)
        for function, grid in ((compiled, ours), (with_a_message, theirs)):
            with pytest.raises(ValueError, match=f"{x[22]} at 22 is"):
                function(x, grid)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("open_dims", [False, True])
def test_flat_positions_of_an_array_that_is_not_contiguous(open_dims):
    def running(cube, places):
        turned, doubled = cube.transpose(2, 0, 1), cube.T * 2
        for k in places:
            turned.flat[k] = turned.flat[k - 1] + cube.flat[k]
            doubled.flat[k] += doubled.flat[2]
        return doubled

    assert_matches_numpy(running, GRID.reshape(4, 10, 40), np.array([5, -3, 6, 1599, 0, 700]), open_dims=open_dims)


def test_windows_of_any_size():
    def pooled(grid, whole):
        out = np.zeros((40, 40, 4))
        for i in range(40):
            for j in range(40):
                window, part = grid[i : i + 1 + i % 6, j : j + 1 + j % 9], whole[i, j - j % 11 : j]
                out[i, j] = window.max(), window.argmin(), np.nansum(window), part.sum()
        return out

    assert_matches_numpy(pooled, np.where(GRID > 1.98, np.nan, np.floor(GRID * 4)), (GRID * 50).astype("i1"))


def test_a_failure_comes_before_an_endless_iteration_after_it():
    def steps_to_zero(starts):
        out = np.zeros(len(starts))
        for i in range(len(starts)):
            left, steps = starts[i], 0
            while left != 0:
                left, steps = left - 1, steps + 1
            out[i] = 1 / (steps - 5)
        return out

    with forced():
        compiled = to_static(steps_to_zero)
        for endless in (1, 63):  # in the next lane, and on another thread
            starts = np.array([5.0, *[2.0] * 63])
            starts[endless] = 0.5
            with pytest.raises(ZeroDivisionError):
                compiled(starts)
        assert re.match(BOTH, first_loop(compiled))


def test_indices_that_count_from_the_end_may_collide():
    def shifted(x, shift):
        for i in range(50):
            x[i - shift] += i

    with forced():
        assert first_loop(assert_matches_numpy(shifted, X, np.int64(20))).startswith("threads")


def test_threads_read_a_list_of_arrays_unless_the_loop_writes_one_of_them():
    def sums(x, out, is_listed):
        rows = [out] if is_listed else [x]
        for k in range(int(x[0] * 9)):
            rows.append(x * k)
        for i in range(len(out)):
            row = rows[i % 2]
            out[i] = row[i - 1] + row.max()

    for is_listed, verdict in ((False, "threads"), (True, "serial")):
        with forced():
            report = assert_matches_numpy(sums, X, GRID[0], is_listed).explain()
        assert re.findall(r"^loop at \S+ (\w+)", report, re.MULTILINE)[-1] == verdict


@pytest.mark.parametrize(("across", "edge", "is_jammed"), [(-1, 0, True), (0, 0, True), (1, 0, False), (0, 3, False)])
def test_rows_are_filled_together_unless_one_would_overtake_another(across, edge, is_jammed, monkeypatch):
    def filled(grid, x):
        for i in range(1, len(grid)):
            x[i] = grid[i - 1, edge]
            for j in range(1, len(grid) - 1):
                grid[i, j] = (grid[i, j - 1] * 0.5 + grid[i - 1, j + across]) / 3

    jammed, jam = [], pipeline.jam
    monkeypatch.setattr(pipeline, "jam", lambda loop: jammed.append(loop) or jam(loop))
    assert_matches_numpy(filled, GRID, X)
    assert bool(jammed) == is_jammed


def test_counts_that_start_from_fractions_are_added_in_order():
    def count(x, counts):
        for value in x:
            counts[int(value * 2) - 2] += 1

    with forced():
        for start in ([0.0, 7.0, -0.0], [0.1, 1e-3, 0.0], [2.0**53, 0.0, 0.0]):
            ours, theirs, compiled = np.array(start), np.array(start), to_static(count)
            compiled(X, ours), count(X, theirs)
            assert ours.tobytes() == theirs.tobytes() and re.match(BOTH, first_loop(compiled))


INTERRUPTED = """
    import signal, threading

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it

    @to_static
    def settle(x):
        for i in range(len(x)):
            v = x[i]
            while v != 0:
                v = v * 0.5 + 1 if v > 0 else 0.0
            x[i] = v

    x = -np.ones(100_000)
    settle(x.copy())
    assert ": threads" in settle.explain()
    for endless in (0, -1):
        y = x.copy()
        y[endless] = 1
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            settle(y)
        except KeyboardInterrupt:
            print("stopped")
    settle(x)
    print(x.any())
"""


def test_ctrl_c_stops_an_endless_iteration_on_any_thread(tmp_path):
    assert run_script(tmp_path, INTERRUPTED, DY2STATIC_NUM_THREADS="3").split() == ["stopped", "stopped", "False"]
