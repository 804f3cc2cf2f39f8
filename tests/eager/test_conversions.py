"""Only code that asks for a plain value gets one of a Tensor that needs a gradient. None of this has source."""

import functools
import math
import statistics
import types

import numpy as np
import pytest

from tests.eager.judges import leaf


def run(code, x, *, in_function):
    names = {
        "math": math,
        "np": np,
        "statistics": statistics,
        "partial": functools.partial,
        "x": x,
        "plain": np.ones(2),
    }
    names |= {"table": {"exp": math.exp}, "casts": [float], "holder": types.SimpleNamespace(f=math.sin)}
    exec(f"def f(x):\n    {code}\nf(x)" if in_function else code, names)


@pytest.mark.filterwarnings("ignore:A Tensor that needs")
@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "math.exp(x[1])",
        "from cmath import exp as e; e(x[0])",
        "float(math.exp(x[0] if x[0] > 0 else x[1]))",
        "math.hypot(float(x[0]), x[1])",
        "math.hypot(*x)",
        "math.fsum(each for each in x)",
        "[math.exp(each) for each in x]",
        "list(map(math.exp, x))",
        "a, b = map(math.exp, x)",
        "for each in map(math.exp, x): pass",
        "lazily = map(math.exp, x); sum(lazily, float(0))",
        "table['exp'](x[0])",
        "holder.f(x[0])",
        "getattr(math, 'exp')(x[0])",
        "partial(math.pow, 2)(x[0])",
        "statistics.fmean(x)",
        "np.float64(x[0])",
        "np.vectorize(math.exp)(x)",
        "np.random.normal(x[0])",
        "np.random.default_rng(0).normal(x[0])",
        "np.array([x, x])",
        "np.array((lambda: [x, x])())",
        "np.asarray([each * 2 for each in (x, x)])",
        "np.asarray(list((x, x)))",
        "np.sum([x, x])",
        "plain.dot(x)",
        "np.asarray(plain).dot(x)",
        "plain.fill(x[0])",
        "plain[0] = x[0]",
        "plain[:] = x",
        "plain.flat = x",
    ],
)
def test_it_raises(code, in_function):
    with pytest.raises((TypeError, ValueError)) as raised:
        run(code, leaf([1, 2]), in_function=in_function)
    assert "would lose" in str(raised.value.__cause__ or raised.value)
    run(code, leaf([1, 2]).detach(), in_function=in_function)


@pytest.mark.filterwarnings("ignore:A Tensor that needs")
@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "assert float(x[0]) == complex(x[0]) == 1",
        "assert float(np.sum(x) * math.exp(0)) == 3",
        "assert math.sqrt(float(x[0] if x[0] > 0 and x[1] > 0 else x[1])) == 1",
        "assert [float(each) for each in x if each > 0] == list(map(float, x)) == [*map(float, x)]",
        "assert sum(each for each in map(float, x)) == 3",
        "a, b = map(float, x); assert a < b",
        "assert max(x, key=float) == 2",
        "assert casts[0](x[0]) == 1",
        "assert '%.1f' % x[0] == f'{x[0]:.1f}' == '1.0'",
        "assert math.isfinite(x[0]) and math.floor(x[0]) == 1 and not any(map(math.isnan, x))",
        "assert np.array(x).sum() == np.asarray(x * 1, dtype=float).sum() == np.array(x[:], float).sum() == 3",
        "for _ in range(200): assert float(x[0]) == 1",
        "try: 1 / 0\nexcept ZeroDivisionError: assert float(x[0]) == 1",
    ],
)
def test_it_is_meant(code, in_function):
    run(code.replace("\n", "\n    ") if in_function else code, leaf([1, 2]), in_function=in_function)
