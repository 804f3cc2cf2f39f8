"""What the XLA back end must add to XLA to keep the promise."""

import subprocess
import sys
import threading
import types

import jax
import numpy as np
import pytest

import dy2static
from dy2static import ConversionError, InputSpec, grad, host_op, nn, optim, to_static
from dy2static.runtime.xla import callbacks, calls, executable
from tests.ops.oracle import assert_like_numpy


def on_xla(function, specs=None):
    return to_static(function, specs, backend="xla")


def check(function, *calls_arguments):
    compiled = on_xla(function)
    for arguments in calls_arguments:
        assert_like_numpy(compiled, lambda arguments=arguments: [np.copy(x) if np.ndim(x) else x for x in arguments])
    assert compiled.cache_info().misses
    return compiled


def line_of(error):
    return error.traceback[-1].statement.lines[0].strip()


@pytest.fixture
def traces(monkeypatch):
    """Gains an entry each time that XLA gets a computation to compile."""
    seen, trace = [], executable.Executable._trace
    monkeypatch.setattr(executable.Executable, "_trace", lambda *args: seen.append(args[0]) or trace(*args))
    return seen


@pytest.fixture
def no_callbacks(monkeypatch):
    monkeypatch.setattr(callbacks._Callback, "__call__", None)


def test_branches_and_loops_run_inside_one_computation(traces, no_callbacks):
    def collatz(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    check(collatz, [np.int64(1)], [np.int64(6)], [np.int64(27)])
    assert len(traces) == 1


def test_dtypes_are_kept_and_jax_settings_are_not_touched():
    def mixed(x, i):
        return x * 2, x.astype(np.float32) + 1, i + 2**40, x * 1j, x[None, :] + x[:, None] * i

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        check(mixed, [np.array([0.1, 1 + 1e-12]), np.arange(2)])
    assert not jax.config.jax_enable_x64
    assert jax.numpy.ones(1).dtype == np.float32


def test_float32_products_ask_for_full_precision(traces):
    a = np.ones((32, 32), np.float32)
    on_xla(lambda a: a @ a)(a)
    with jax.enable_x64(True):
        assert "HIGHEST" in traces[0].run.lower(np.int32(0), a).as_text()


def test_large_extremes_keep_nans():
    x = np.ones((100, 200))
    x[50, 3] = np.nan
    check(lambda x: (x.max(), x.min(), x.max(axis=0), x.min(axis=1), np.maximum(x, x[::-1]).sum(axis=1)), [x])


def test_a_bad_index_raises_at_its_line():
    @on_xla
    def pick(x, places):
        doubled = x * 2
        return doubled[places]

    assert pick(np.arange(3), np.array([0, -1, 1])).tolist() == [0, 4, 2]
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 3") as error:
        pick(np.arange(3), np.array([0, 7, -9]))
    assert line_of(error) == "return doubled[places]"


def test_writes_and_prints_before_an_error_happen_and_none_after(capsys):
    def fill(out, places):
        for at in places:
            out[at] += 1
            print(at)
        out *= 2

    check(fill, [np.zeros(3), np.array([2, 0, 2])], [np.zeros(3), np.array([1, 5, 0])])
    assert capsys.readouterr().out.split() == list("20220211")


def test_an_error_stops_a_loop_that_would_then_never_end():
    def chase(following, at):
        while at != 0:
            at = following[at]
        return at

    check(chase, [np.array([0, 2, 0]), np.int64(1)], [np.array([0, 2, 9]), np.int64(1)])


def test_shapes_that_cannot_fit_fail_only_when_their_branch_runs():
    def add(x, y, flag):
        x += 1
        if flag:
            x += y
        return x.sum()

    compiled = on_xla(add, [InputSpec([None], "float64")] * 2)
    for flag in (np.False_, np.True_):
        assert_like_numpy(compiled, lambda flag=flag: [np.ones(2), np.ones(3), flag])


def test_results_share_memory_with_arguments_and_each_other_as_in_numpy():
    def views(x, n):
        y, rest = x * 2, x
        for _ in range(n):
            rest = rest[1:]
        return rest, x.T.ravel(), x.reshape(-1), y[::-1, 1], y

    compiled = check(views, *([np.arange(6.0).reshape(3, 2), np.int64(n)] for n in (0, 2)))
    x = np.zeros((3, 2))
    assert compiled(x, np.int64(0))[0] is x
    *_, column, whole = compiled(x, np.int64(1))
    column[0] = 5
    assert whole[2, 1] == 5


def test_an_array_that_is_stored_and_returned_is_one_object():
    state = types.SimpleNamespace(last=None)

    @on_xla
    def remember(x):
        state.last = x + 1
        return state.last

    assert remember(np.ones(2)) is state.last


def test_overlapping_arguments_that_are_written_are_refused():
    @on_xla
    def accumulate(total, part):
        total += part

    x = np.ones(4)
    with pytest.raises(ConversionError, match="overlaps") as error:
        accumulate(x[1:], x[:-1])
    assert line_of(error) == "total += part" and x.tolist() == [1] * 4


def test_bounded_sizes_are_padded_in_one_computation(traces, no_callbacks):
    def summarise(x, k):
        positive, kept = x[x > 0], []
        for value in x:
            if value < 0:
                kept.append(value)
        return positive, np.cumsum(x[k:]), x[:k] @ x[len(x) - k :], np.concatenate([positive, x[k:]]), np.array(kept)

    check(summarise, *([np.random.default_rng(k).normal(size=7), np.int64(k)] for k in (0, 3, 7)))
    assert len(traces) == 1


def test_a_set_that_a_loop_thins_out():
    def sieve(numbers):
        primes = []
        while numbers.size:
            primes.append(numbers[0])
            numbers = numbers[1:][numbers[1:] % numbers[0] != 0]
        return np.array(primes), numbers

    check(sieve, [np.arange(2, 40)], [np.arange(40, 2, -1)])


def test_lengths_without_a_bound_get_more_room_when_they_need_it(traces):
    def grow(n):
        rows, joined = [], np.zeros(0)
        while len(rows) < n:
            rows.append(np.arange(len(rows) % 3 + 1))
            joined = np.append(joined, len(rows))
        return rows[-3:], joined, np.ones(n * n).sum()

    compiled = check(grow, [np.array(3)], [np.array(100)])
    count = len(traces)
    compiled(np.array(90))
    assert len(traces) == count > 1


def test_endless_growth_is_refused_at_its_line(monkeypatch):
    monkeypatch.setattr(calls, "MOST_GUESSED_ELEMENTS", 5000)

    @on_xla
    def hoard(x):
        seen = []
        while x > 0:
            seen.append(x)
        return seen

    with pytest.raises(ConversionError, match="needs a bound") as error:
        hoard(np.float64(1))
    assert line_of(error) == "while x > 0:"


def test_an_effect_is_never_repeated_for_more_room(capsys):
    @on_xla
    def announce(x):
        print("once")
        return np.zeros(x.sum())

    with pytest.raises(ConversionError, match="after an effect"):
        announce(np.array([10**5]))
    assert capsys.readouterr().out == "once\n"


def test_open_dimensions_compile_once_for_each_size(traces):
    compiled = on_xla(lambda x: x[1:] - x[:-1], [InputSpec([None], "float64")])
    for size in (3, 5, 3, 5):
        assert compiled(np.arange(size, dtype=float)).tolist() == [1] * (size - 1)
    assert (compiled.cache_info().misses, len(traces)) == (1, 2)


def test_host_ops_run_in_order_with_all_their_bits():
    @host_op(writes=[0])
    def bump(x):
        x += 2**-40

    def draw(x, rng):
        rng.shuffle(x)
        for _ in range(x.argmax() + 1):
            x += rng.normal(size=x.shape)
            bump(x)
        return np.unique(x.round()), rng.integers(2**60)

    ours, theirs = ([f(x := np.arange(6.0), np.random.default_rng(0)), x] for f in (on_xla(draw), draw))
    np.testing.assert_equal(ours, theirs)


def test_python_sees_the_writes_from_before_it_is_called():
    totals, seen = np.zeros(3), []

    @host_op(result=float)
    def peek():
        seen.append(totals.tolist())
        return float(totals.sum())

    def fill(x):
        for at in range(len(x)):
            totals[at] = x[at] + peek()
        totals[0] = 0

    on_xla(fill)(np.ones(3))
    assert (seen, totals.tolist()) == ([[0, 0, 0], [1, 0, 0], [1, 2, 0]], [0, 2, 4])


def test_effects_happen_on_the_callers_thread(capsys):
    @host_op()
    def note():
        threads.add(threading.current_thread())

    def noted(x):
        for _ in range(3):
            x = np.tanh(x) + x.max()  # large enough for XLA to use its own threads
            note()
        print(x[:1])

    threads = set()
    with np.printoptions(precision=1):
        on_xla(noted)(np.ones(500_000))
    assert (threads, capsys.readouterr().out) == ({threading.current_thread()}, "[3.7]\n")


def test_elements_that_a_run_leaves_alone_are_not_written_back(monkeypatch):
    shared, launch = np.zeros(2), calls.XlaProgram._launch

    def launch_beside_a_writer(*args, **kwargs):
        shared[1] = 7  # as another thread might
        return launch(*args, **kwargs)

    def first(x):
        x[0] = -0.0

    monkeypatch.setattr(calls.XlaProgram, "_launch", launch_beside_a_writer)
    on_xla(first)(shared)
    assert str(shared.tolist()) == "[-0.0, 7.0]"


def test_sorts_and_solves_stay_on_the_device_unless_only_numpy_knows(monkeypatch):
    def solve(a, keys):
        return np.linalg.solve(a, keys[np.argsort(keys)]), np.argsort(keys)

    with monkeypatch.context() as patch:
        patch.setattr(callbacks._Callback, "_evaluate", None)
        compiled = check(solve, [np.eye(40) * 2, np.arange(40.0)[::-1]])
    assert_like_numpy(compiled, lambda: [np.eye(40), np.arange(40.0) % 3])
    assert_like_numpy(compiled, lambda: [np.zeros((40, 40)), np.arange(40.0)])


def test_device_arrays_stay_on_the_device():
    @on_xla
    def step(x, scale):
        while x.sum() < 100:
            x = x * scale
        return x, x.max()

    x = jax.device_put(np.ones(4, np.float32))
    x, scale = step(x, jax.device_put(np.float32(2)))
    with jax.transfer_guard("disallow_explicit"), jax.transfer_guard_host_to_device("allow"):
        x, scale = step(x, scale)
    assert isinstance(x, jax.Array) and isinstance(scale, jax.Array) and x.tolist() == [32] * 4
    assert step.cache_info().misses == 1


def test_a_write_to_a_device_array_is_refused():
    @on_xla
    def clear(x):
        x[0] = 0

    with pytest.raises(ConversionError, match="cannot be changed") as error:
        clear(jax.numpy.ones(2))
    assert line_of(error) == "x[0] = 0"


def test_other_back_ends_refuse_device_arrays(backend):
    with pytest.raises(ConversionError, match='backend="xla"'):
        to_static(lambda x: x + 1, backend=backend)(jax.numpy.ones(2))


def test_a_call_inside_jax_jit_is_refused():
    with pytest.raises(ConversionError, match="traced by JAX"):
        jax.jit(on_xla(lambda x: x + 1))(np.ones(2))


def test_gradients_through_a_while_loop_and_writes(no_callbacks):
    def settle(w, x):
        h = x.copy()
        while np.abs(h).max() > 0.05:
            h = np.tanh(w @ h) / 2
            if h[0] > 0:
                h[1:] *= h[0]
        return h.sum()

    w, x = np.random.default_rng(0).normal(size=(2, 3, 3))
    for start in (x[0], x[1] * 9):
        np.testing.assert_allclose(on_xla(grad(settle))(w, start), grad(settle)(w, start), rtol=1e-10)


def test_a_whole_training_step():
    def losses(backend):
        np.random.seed(0)
        model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
        optimizer = optim.Adam(0.05, parameters=model.parameters())

        @to_static(backend=backend)
        def step(x, labels):
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        x = np.random.normal(size=(16, 3)).astype(np.float32)
        return [float(step(x, np.arange(16) % 2)) for _ in range(5)]

    np.testing.assert_allclose(losses("xla"), losses("numpy"), rtol=1e-4)


def test_a_layer_on_the_tape():
    def gradient(backend, x):
        np.random.seed(0)
        layer = to_static(nn.Linear(3, 2), backend=backend)
        (layer(x) ** 2).sum().backward()
        return layer.weight.grad.numpy()

    x = np.ones((4, 3), np.float32)
    for given in (dy2static.to_tensor(x), jax.device_put(x)):
        np.testing.assert_allclose(gradient("xla", given), gradient("numpy", x), rtol=1e-5)


def test_loading_the_back_end_leaves_the_random_stream_alone():
    script = "import numpy as np; np.random.seed(0); import dy2static.runtime.xla; print(np.random.rand())"
    assert float(subprocess.check_output([sys.executable, "-c", script])) == np.random.RandomState(0).rand()


def test_running_out_of_device_memory_is_a_memory_error():
    def huge(x):
        return np.ones((2**24, 2**24)) * x

    with pytest.raises(MemoryError, match="RESOURCE_EXHAUSTED"):
        on_xla(huge)(np.ones(1))
