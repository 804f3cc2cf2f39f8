"""Calls into SciPy and Numba, and what libraries wrap their functions in."""

import inspect

import numpy as np
import pytest


class Box:
    def __init__(self, value=None):
        self.value = value


def static_scipy_minimize(jit):
    from scipy.optimize import minimize

    @jit
    def f(start):
        return minimize(lambda p: np.sum((p - 1) ** 2), start, method="Nelder-Mead").x.round(2)

    return f(np.array([0.3, 2.0]))


def static_scipy_solve_ivp(jit):
    from scipy.integrate import solve_ivp

    @jit
    def f(start):
        return solve_ivp(lambda t, y: -y, (0, 1), start).y[:, -1]

    return f(np.array([1.0, 2.0]))


def static_scipy_newton(jit):
    from scipy.optimize import newton

    @jit
    def f(squares):
        return newton(lambda r: r * r - squares, squares, lambda r: 2 * r)

    return f(np.array([2.0, 9.0]))


def static_scipy_fftpack(jit):
    from scipy import fftpack

    return jit(lambda x: fftpack.dct(x * 2))(np.arange(4.0))


def static_scipy_lapack(jit):
    from scipy.linalg import lapack

    return jit(lambda a, b: lapack.dgesv(a, b)[2])(np.eye(2) * 2, np.ones(2))


def static_scipy_vq(jit):
    from scipy.cluster.vq import vq

    return jit(lambda x: vq(x, x[:2])[0])(np.arange(8.0).reshape(4, 2))


def static_wrapper_made_by_exec(jit):
    scope = {"inner": lambda x: x + 1}
    exec("def wrapper(x):\n    return inner(x)", scope)
    wrapper = scope["wrapper"]
    return jit(lambda x: wrapper(x) * 2)(np.ones(2))


def static_decorator_that_binds_the_signature(jit):
    def scale(x, factor=2.0):
        return x * factor

    @jit
    def f(x):
        given = inspect.signature(scale).bind(x)
        given.apply_defaults()
        return scale(**given.arguments)

    return f(np.ones(2))


def static_helper_under_numba_njit(jit):
    numba = pytest.importorskip("numba")

    @numba.njit
    def spread(x):
        return x.max() - x.min()

    return jit(lambda x: x / spread(x))(np.arange(3.0))


def static_helper_under_numba_vectorize(jit):
    numba = pytest.importorskip("numba")

    @numba.vectorize(["float64(float64)"])
    def cube(v):
        return v * v * v

    return jit(lambda x: cube(x) + 1)(np.arange(3.0))


def static_array_of_none_as_a_placeholder(jit):
    @jit
    def f(x):
        memory = Box(np.array([None, None]))
        memory.value = x * 2
        return memory.value

    return f(np.ones(2))


def static_private_generator_copies_the_global_state(jit):
    @jit
    def f(x):
        own = np.random.RandomState()
        own.set_state(np.random.get_state())
        return x + own.rand()

    return f(np.ones(2))


def static_spline_made_outside(jit):
    from scipy.interpolate import CubicSpline

    @jit
    def f(curve, t):
        while curve(t) < 0.5:
            t += 0.01
        return t

    knots = np.linspace(0, 2, 9)
    return [f(CubicSpline(knots, knots**k), 0.0) for k in (1, 2, 3)]


def static_fitted_parameters_are_spread(jit):
    from scipy.optimize import curve_fit

    def model(t, height, rate):
        return height * np.exp(rate * t)

    @jit
    def f(t, y):
        fitted, _ = curve_fit(model, t, y)
        return (model(t, *fitted) - y).round(5)

    t = np.linspace(0, 1, 9)
    return f(t, 2 * np.exp(-t) + np.sin(9 * t) / 50)


def static_frozen_distributions_share_a_program(jit):
    from scipy import stats

    f = jit(lambda prior, x: prior.logpdf(x).sum())
    results = [f(stats.norm(mean, 2.0), np.arange(3.0)) for mean in (0.5, 1.5, 2.5, 3.5)]
    assert not hasattr(f, "cache_info") or f.cache_info().misses == 2
    return results


def static_helpers_of_numpys_polynomials(jit):
    from numpy.polynomial import polyutils

    return jit(lambda x: polyutils.mapdomain(x, polyutils.getdomain(x), np.array([-1.0, 1.0])))(np.arange(4.0) ** 2)


def static_banded_system_built_in_a_loop(jit):
    from scipy.linalg import solveh_banded

    @jit
    def f(y):
        weights, smooth = np.ones(len(y)), y
        for _ in range(6):
            smooth = solveh_banded(np.stack([2 + weights, np.full(len(y), -1.0)]), weights * y, lower=True)
            weights = np.where(y > smooth, 0.1, 0.9)
        return smooth

    return f(np.sin(np.arange(9.0)))


def static_lapack_result_is_fed_back(jit):
    from scipy.linalg import lapack

    @jit
    def f(u):
        side, middle = np.full(len(u) - 1, -0.5), np.full(len(u), 2.0)
        for _ in range(9):
            u = lapack.dgtsv(side, middle, side, u + 1)[3]
        return u

    return f(np.arange(30.0))
