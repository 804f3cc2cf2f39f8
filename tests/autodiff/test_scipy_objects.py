"""Gradients through SciPy's interpolators and frozen distributions, whose Python is inlined."""

import numpy as np
import pytest
from scipy import interpolate, stats

from tests.autodiff.differences import assert_gradients_agree

KNOTS, POINTS = np.array([0.0, 0.7, 1.1, 2.0, 2.4, 3.0]), np.array([0.3, 1.6, 2.9])
HEIGHTS = np.array([0.4, 1.3, 0.9, 0.2, 0.6, 1.7])
CURVE, PRIOR = interpolate.CubicSpline(KNOTS, HEIGHTS), stats.gamma(2.0, scale=3.0)

FUNCTIONS = {
    "made outside": lambda y, t: CURVE(t) + PRIOR.logpdf(t),
    "interp1d": lambda y, t: interpolate.interp1d(KNOTS, y)(t),
    "CubicSpline": lambda y, t: interpolate.CubicSpline(KNOTS, y)(t),
    "make_interp_spline": lambda y, t: interpolate.make_interp_spline(KNOTS, y)(t),
    "grid": lambda y, t: interpolate.RegularGridInterpolator((KNOTS, KNOTS[::-1]), np.outer(y, y))((t, t[::-1])),
    "frozen": lambda y, t: stats.norm(y[0], y[1]).logpdf(t),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient_agrees_with_differences(name):
    function = FUNCTIONS[name]
    assert_gradients_agree(lambda y, t: function(y, t).sum(), (HEIGHTS, POINTS), "numpy")
