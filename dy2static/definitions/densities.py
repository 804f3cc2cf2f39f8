"""The densities and masses of `scipy.stats`, for their gradients. Outside a distribution's support those are zero."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaln, gammaln, xlog1py, xlogy

from dy2static.definitions.registry import defines

Reals: TypeAlias = NDArray[np.float64]
Standard: TypeAlias = tuple[Reals, NDArray[np.bool_] | bool]  # the logarithm of a standard density, and its support


def _beta(z: Reals, a: Reals, b: Reals) -> Standard:
    return xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b), (z >= 0) & (z <= 1)


def _cauchy(z: Reals) -> Standard:
    return -np.log1p(z * z) - math.log(math.pi), True


def _chi2(z: Reals, df: Reals) -> Standard:
    return _gamma(z / 2, df / 2)[0] - math.log(2), z >= 0


def _expon(z: Reals) -> Standard:
    return -z, z >= 0


def _f(z: Reals, dfn: Reals, dfd: Reals) -> Standard:
    n, m = dfn / 2, dfd / 2
    return n * np.log(n / m) + xlogy(n - 1, z) - (n + m) * np.log1p(n * z / m) - betaln(n, m), z >= 0


def _gamma(z: Reals, a: Reals) -> Standard:
    return xlogy(a - 1, z) - z - gammaln(a), z >= 0


def _halfcauchy(z: Reals) -> Standard:
    return _cauchy(z)[0] + math.log(2), z >= 0


def _halfnorm(z: Reals) -> Standard:
    return -z * z / 2 + math.log(2 / math.pi) / 2, z >= 0


def _invgamma(z: Reals, a: Reals) -> Standard:
    return -(a + 1) * np.log(z) - 1 / z - gammaln(a), z > 0


def _laplace(z: Reals) -> Standard:
    return -np.abs(z) - math.log(2), True


def _logistic(z: Reals) -> Standard:
    return -np.logaddexp(0, z) - np.logaddexp(0, -z), True


def _lognorm(z: Reals, s: Reals) -> Standard:
    return -np.square(np.log(z) / s) / 2 - np.log(s * z) - math.log(math.tau) / 2, z > 0


def _t(z: Reals, df: Reals) -> Standard:
    return -(df + 1) / 2 * np.log1p(z * z / df) - np.log(df) / 2 - betaln(df / 2, 0.5), True


def _uniform(z: Reals) -> Standard:
    return np.zeros_like(z), (z >= 0) & (z <= 1)


def _weibull_min(z: Reals, c: Reals) -> Standard:
    return np.log(c) + xlogy(c - 1, z) - z**c, z >= 0


def _bernoulli(k: Reals, p: Reals) -> Standard:
    return xlogy(k, p) + xlog1py(1 - k, -p), (k >= 0) & (k <= 1)


def _nbinom(k: Reals, n: Reals, p: Reals) -> Standard:
    return gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * np.log(p) + xlog1py(k, -p), k >= 0


def _binom(k: Reals, n: Reals, p: Reals) -> Standard:
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return ways + xlogy(k, p) + xlog1py(n - k, -p), (k >= 0) & (k <= n)


def _poisson(k: Reals, mu: Reals) -> Standard:
    return xlogy(k, mu) - mu - gammaln(k + 1), k >= 0


def _define(standard: Callable[..., Standard]) -> None:
    name, (variable, *shapes) = standard.__name__[1:], inspect.signature(standard).parameters
    is_discrete = variable == "k"

    point = "k" if is_discrete else "x"

    def parameters(args: tuple[ArrayLike, ...], kwds: dict[str, ArrayLike]) -> list[Reals]:
        given = {"loc": 0, "scale": 1, **dict(zip([point, *shapes, "loc", "scale"], args)), **kwds}
        return [np.asarray(given[key], float) for key in (point, "loc", "scale", *shapes)]

    def logarithm(*args: ArrayLike, **kwds: ArrayLike) -> Reals:
        x, loc, scale, *others = parameters(args, kwds)
        z = (x - loc) / scale
        found, is_within = standard(np.floor(z) if is_discrete else z, *others)
        return np.where(is_within & (z == np.floor(z) if is_discrete else True), found - np.log(scale), -np.inf)

    def plain(*args: ArrayLike, **kwds: ArrayLike) -> Reals:
        return np.exp(logarithm(*args, **kwds))

    kind = "pmf" if is_discrete else "pdf"
    defines(f"scipy.stats.{name}.log{kind}", is_for_gradients=True)(logarithm)
    defines(f"scipy.stats.{name}.{kind}", is_for_gradients=True)(plain)


for _standard in (
    *(_beta, _cauchy, _chi2, _expon, _f, _gamma, _halfcauchy, _halfnorm, _invgamma, _laplace, _logistic, _lognorm),
    *(_t, _uniform, _weibull_min, _bernoulli, _binom, _nbinom, _poisson),
):
    _define(_standard)
