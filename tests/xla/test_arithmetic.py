"""Floats on XLA have NumPy's bits, or for a math function the same bits wherever it is computed."""

import itertools

import jax
import numpy as np
import pytest

from dy2static import DistributedInputSpec, ProcessMesh, Shard, host_op, to_static
from dy2static.ir.functions import ufunc_named
from dy2static.runtime.xla import opaque, ufuncs

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(params=["as on a CPU", "as on a GPU"])
def each_device(request, monkeypatch):
    """The forms that are chosen for a GPU, without the op that its compiler drops, run on any device."""
    if request.param == "as on a GPU":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(opaque.lax, "reduce_precision", lambda x, *bits: x)


def assert_bits_like_numpy(function, *arguments, ulp=0, specs=None):
    compiled = to_static(function, specs, backend="xla")
    with np.errstate(all="ignore"):
        wanted = function(*arguments)
        for (name, want), got in zip(wanted.items(), compiled(*arguments).values(), strict=True):
            is_close = (got != want) & (np.abs(got - want) <= ulp * np.spacing(np.abs(want)))
            is_same = (got == want) & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)
            assert got.dtype == want.dtype and np.all(is_same | is_close), name
    assert compiled.cache_info().misses == 1


def awkward(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny / 7, limits.tiny, 0.1, 1, 3, 49, 3 - np.log(limits.tiny), np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


@each_float
def test_products_round_before_they_are_added(dtype, each_device):
    def cancelling(a, b):
        total, bins = a[0] * 0, np.zeros(len(a), a.dtype)
        for at in range(100):
            total += a[at] * a[at]
            total -= b[at] * b[at]
        np.add.at(bins, np.arange(len(a)), a * a)
        np.add.at(bins, np.arange(len(a)), -b * b)
        return {
            "difference": a * a - b * b,
            "negated": -(a * a) + b**2,
            "chosen": np.where(a > 0, a * a, 1) - b * b,
            "remainder": (a * a) // (b * b),
            "summed": (np.stack([a, b], 1) * np.stack([a, -b], 1)).sum(axis=1),
            "running": np.cumsum(np.stack([a, b], 1) * np.stack([a, -b], 1), axis=1),
            "complex": (a * (1 + 1j) * a - b * b).real,
            "loop": total,
            "scattered": bins,
        }

    a = np.random.default_rng(0).uniform(0.5, 2, 20_000).astype(dtype)
    assert_bits_like_numpy(cancelling, a, a.copy())


@each_float
def test_arithmetic_is_not_rewritten(dtype, each_device):
    def rewritable(x, y, flags):
        return {
            "by a constant": x / 49,
            "by an element": x / y[7],
            "twice divided": x / y / 3,
            "by a root": x / np.sqrt(y),
            "root of a square": np.sqrt(x * x),
            "two terms": (x + 1e16) - 1e16,
            "two factors": x * 1e30 * 1e-30,
            "two elements": x * y[4] * y[6],
            "common factor": x * 0.5 + y * 0.5,
            "zero added": x + 0.0,
            "zeros added": x + np.zeros_like(x),
            "from zero": 0 - x,
            "by flags": x * flags,
            "undone": np.where(np.isinf(np.log(np.exp(x * 20))), x, y),
            "compared": np.where(x > y, x, y),
        }

    x, y = (grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype), indexing="ij"))
    assert_bits_like_numpy(rewritable, x, y, np.zeros(len(x), bool))


@each_float
@pytest.mark.parametrize("count", [1, 2])
def test_functions_of_zeros_and_subnormals(dtype, count):
    named = {name: ufunc_named(name) for name, kinds in ufuncs._TABLE.items() if "f" in kinds and name != "where"}
    loop = np.dtype(dtype).char * count + "->" + np.dtype(dtype).char
    # Which of two zeros is the larger depends on NumPy's loop, and SciPy's own error shows in `erfc`.
    left_out = ("fmax", "fmin", "maximum", "minimum", "scipy.special.erfc")
    chosen = {name: ufunc for name, ufunc in named.items() if loop in ufunc.types and name not in left_out}
    operands = [grid.ravel() for grid in np.meshgrid(*[awkward(dtype)] * count)]
    assert_bits_like_numpy(lambda *x: {name: ufunc(*x) for name, ufunc in chosen.items()}, *operands, ulp=4)


@pytest.mark.parametrize("devices", [1, 4])
def test_every_thread_keeps_subnormals(devices):
    @host_op(result=np.float64, pure=True)
    def halved(x):
        return x / 2

    def shrunk(x):
        return {"large": x * 0.5 + x, "compared": (x > 0) * 1.0, "sum": x.sum(), "in Python": halved(x[0])}

    mesh = ProcessMesh(list(range(devices)))
    spec = DistributedInputSpec([1_000_000], "float64", mesh=mesh, placements=[Shard(0)])
    assert_bits_like_numpy(shrunk, np.full(1_000_000, 2.0**-1060), specs=[spec] if devices > 1 else None)


@each_float
def test_a_math_function_gives_one_result_for_a_number(dtype):
    functions = [np.exp, np.log, np.tanh, np.expm1, np.arctan, np.exp2, np.sin, np.log1p]
    x = np.random.default_rng(0).uniform(0, 4, 200).astype(dtype)
    plain = to_static(lambda x: [f(x) for f in functions], backend="xla")
    summed = to_static(lambda x, first: [(f(x) * first).sum(axis=1) for f in functions], backend="xla")
    np.testing.assert_array_equal(np.transpose([plain(number) for number in x]), plain(x))
    np.testing.assert_array_equal(summed(np.repeat(x[:, None], 200, 1), np.eye(200, dtype=dtype)[0]), plain(x))


def test_products_and_running_sums_overflow_only_where_numpys_do(each_device):
    def folded(factors, terms):
        return {
            "prod": factors.prod(),
            "of columns": factors.reshape(-1, 2).prod(axis=0),
            "cumprod": factors.cumprod(),
            "cumsum": terms.cumsum(),
        }

    for factors, terms in [([2, 0.5], [-3e38, 3e38]), ([1, -1], [-0.0, -0.0])]:
        assert_bits_like_numpy(folded, *(np.tile(np.array(pair, np.float32), 500) for pair in (factors, terms)))


def test_long_float32_sums_keep_their_digits():
    def summed(x, m):
        return x.sum() / 10, (x * x).sum(), x @ m, m.T @ m, np.abs(m.T - 0).sum(axis=1) / 10

    x = np.full(1_000_000, 0.1, np.float32)
    for total in itertools.chain(*map(np.ravel, to_static(summed, backend="xla")(x, np.stack([x, x], 1)))):
        assert total == pytest.approx(10_000, rel=1e-4)
