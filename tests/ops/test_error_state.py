"""A request to raise on floating-point errors, or to hand them over, is honoured as NumPy honours it."""

import io
import warnings

import numpy as np
import pytest
from scipy import special

import dy2static
from dy2static import ConversionError, InputSpec, to_static
from tests.ops.oracle import assert_same, outcome

FLOATS = [[1.0, 2.0, 0.5], [0.0, 1.0, -1.0], [1e308, 1e308, 2.0], [1e-200, -800.0, 1.0], [np.inf, np.nan, -np.inf]]
INTEGERS = [[6, 3, 2], [1, 0, 2], [-128, -1, 2], [100, 100, 2]]


def in_place(x):
    x *= x
    x /= x[::-1].copy()


def scattered(x):
    np.add.at(x, [0, 0], x[:2].copy())


def narrowed(x):
    out = np.zeros(3, np.float32)
    out[:] = x
    return out


def summed_in_a_loop(x):
    total = x[0]
    for each in x[1:]:
        total = total + each * each
    return total


def unused(x):
    np.sqrt(x)


ON_FLOATS = [
    in_place,
    scattered,
    narrowed,
    summed_in_a_loop,
    unused,
    lambda x: np.log(x) + np.exp(x),
    lambda x: (1 / x, x - x, x[0] ** x[1]),
    lambda x: (x.sum(), x.prod(), x @ x),
    lambda x: (np.sinc(x), np.nanmean(x), x.std()),
    lambda x: x.astype(np.int32)[:0],
    lambda x: np.divide(1, x, out=np.zeros(3), where=x != 0),
    lambda x: np.fft.fft(x).real.size,
    lambda x: np.float64(1) / 0 if x[0] == 0 else x[0],
    lambda x: np.float32(x[2]) * 1e300,
]
ON_INTEGERS = [
    summed_in_a_loop,
    lambda x: (x[0] // x[1], -x[0]),
    lambda x: (x[:1] // x[1:2], x % x, x * x),
    lambda x: len({each: 0 for each in x}),
]


def observed(function, x, **state):
    with np.errstate(**state):
        result = outcome(function, [x])
    return result, str(result) if isinstance(result, Exception) else "", x


@pytest.mark.parametrize("function", ON_FLOATS + ON_INTEGERS)
def test_caller_asks_to_raise(function, backend):
    compiled = to_static(function, backend=backend)
    samples = [np.array(x) for x in FLOATS if function in ON_FLOATS]
    samples += [np.array(x, np.int8) for x in INTEGERS if function in ON_INTEGERS]
    for state in [{"all": "raise"}, *([{"over": "raise"}, {"invalid": "raise"}, {}] if backend == "numpy" else [])]:
        for x in samples:
            assert_same(observed(compiled, x.copy(), **state), observed(function, x.copy(), **state), f"{state} {x}")


def test_default_state_adds_nothing_and_shares_one_program():
    compiled = to_static(lambda x: np.log(x), backend="numpy")
    for state in ({}, {"all": "ignore"}, {"under": "warn"}):
        with np.errstate(**state):
            compiled(np.ones(2))
    assert compiled.cache_info().misses == 1
    assert [op.attrs["function"] for op in compiled.program.body.walk()] == ["log"]


@pytest.mark.parametrize("mode", ["call", "log"])
def test_handler_hears_of_each_error(mode, backend):
    def f(x):
        return np.log(x), x[0] / x[0], np.float64(1e308) * 10

    def heard(function):
        events, log = [], io.StringIO()
        with np.errstate(all=mode, call=log if mode == "log" else lambda *event: events.append(event)):
            function(np.array([0.0, -1.0]))
        return events, log.getvalue()

    compiled = to_static(f, backend=backend)
    assert heard(compiled) == heard(compiled) == heard(f) != ([], "")
    assert compiled.cache_info().misses == 1


def test_seterr_outlasts_the_call(backend):
    def f(x):
        before = np.seterr(divide="raise")
        return before, 1 / x

    def after(function, x):
        with np.errstate(all="ignore"):
            return outcome(function, [x]), np.geterr()

    compiled = to_static(f, backend=backend)
    for x in (np.ones(2), np.zeros(2)):
        assert_same(after(compiled, x), after(f, x), str(x))


def test_seterr_under_a_test_on_the_data_is_refused():
    def f(x):
        if x[0] > 0:
            np.seterr(divide="raise")
        return 1 / x

    with pytest.raises(ConversionError, match="seterr"):
        to_static(f, backend="numpy")(np.ones(2))


def test_declared_function_runs_under_the_state(backend):
    inverse = dy2static.host_op(result=InputSpec([None], "float64"))(lambda x: 1 / x)
    compiled = to_static(lambda x: inverse(x), backend=backend)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(np.zeros(2))


def test_gradient_reports_only_the_functions_own_errors(backend):
    def f(x):
        y = x * 2
        y += np.sqrt(x)
        return y.sum()

    slope = to_static(dy2static.grad(f), backend=backend)
    with np.errstate(all="raise"):
        assert slope(np.array([0.0, 4.0])).tolist() == [np.inf, 2.25]
        with pytest.raises(FloatingPointError, match="sqrt"):
            slope(np.array([-1.0, 4.0]))


def test_callers_request_is_not_saved(tmp_path):
    with np.errstate(all="raise"):
        dy2static.save(to_static(lambda x: 1 / x), tmp_path / "f", [InputSpec([None], "float64")])
    assert dy2static.load(tmp_path / "f")(np.array([4.0])) == 0.25


def test_error_state_of_scipy(backend):
    def inside(x):
        try:
            with special.errstate(singular="raise"):
                return special.gamma(x), ""
        except special.SpecialFunctionError as error:
            return x, str(error)

    def heard(function, x, **state):
        with special.errstate(**state), warnings.catch_warnings(record=True, action="always") as seen:
            try:
                result = function(x)
            except special.SpecialFunctionError as error:
                result = str(error)
        return result, [str(warning.message) for warning in seen]

    for function in (inside, lambda x: special.erfc(x + 50) + special.gamma(x)):
        compiled = to_static(function, backend=backend)
        for state in ({}, {"all": "raise"}, {"all": "warn"}):
            for x in (np.ones(2), np.zeros(2)):
                assert_same(heard(compiled, x, **state), heard(function, x, **state), f"{state} {x}")
