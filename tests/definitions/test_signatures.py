"""Compositions and definitions name their parameters as the functions that they stand for do."""

import inspect

import numpy as np
import pytest
from scipy import stats

from dy2static import to_static
from dy2static.definitions.registry import DEFINITIONS
from dy2static.ops import lookup
from dy2static.ops.core.hosting import function_named
from dy2static.ops.core.registry import NATIVE, numpy_is_at_least
from tests.ops.oracle import assert_like_numpy

# Where NumPy takes what its signature does not show, or took it in an earlier release.
UNLISTED = {
    "numpy.arange": {"start", "dtype"},
    "numpy.reshape": {"newshape"},
    "numpy.ndarray.dot": {"b"},
    "numpy.ufunc.reduce": {"keepdims", "initial", "where"},
    **{f"numpy.ndarray.{name}": {"keepdims", "initial", "where"} for name in ("sum", "prod", "max", "min")},
    **{f"numpy.ndarray.{name}": {"keepdims"} for name in ("mean", "var", "std")},
}


def misnamed(ours, real):
    """The parameters that are in another place or under another name than the real function's."""
    kinds = {each.kind for each in real.parameters.values()}
    positional = [name for name, each in real.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    for at, (name, each) in enumerate(ours.parameters.items()):
        if each.kind is each.KEYWORD_ONLY:
            fits = name in real.parameters or each.VAR_KEYWORD in kinds
        elif each.kind > each.POSITIONAL_OR_KEYWORD:
            fits = True
        elif at < len(positional):
            fits = each.kind is each.POSITIONAL_ONLY or positional[at] in (name, "self")
        else:
            fits = each.VAR_POSITIONAL in kinds
        if not fits:
            yield name


@pytest.mark.skipif(not numpy_is_at_least("2.4"), reason="many of NumPy's functions have no signature before")
def test_parameters_are_the_real_functions():
    for name in ("numpy.sum", "numpy.random.rand", "numpy.poly1d"):  # the compositions load in three parts
        assert lookup.composition(name)
    wrong, compared = {}, 0
    for name, ours in [*NATIVE.items(), *((name, each.function) for name, each in DEFINITIONS.items())]:
        if name == "numpy.row_stack" and not hasattr(np, "row_stack"):  # NumPy 2.6 has removed it
            continue
        function = function_named(name)
        try:
            real = inspect.signature(function)
        except ValueError:  # written in C
            continue
        compared += 1
        if names := set(misnamed(inspect.signature(ours), real)) - UNLISTED.get(name, set()):
            wrong[name] = names
    assert not wrong
    assert compared > 500


def put_by_keyword(a):
    a.put(indices=[0], values=[2.0])
    return a


@pytest.mark.parametrize(
    "function",
    [
        lambda a: stats.norm.ppf(q=a),
        lambda a: stats.norm.ppf(x=a),
        lambda a: a.clip(min=0.3),
        lambda a: a.clip(a_min=0.3),
        lambda a: np.linalg.matmul(a, a, None),
        put_by_keyword,
    ],
)
def test_a_call_is_taken_or_rejected_as_by_the_library(function):
    assert_like_numpy(to_static(function, backend="numpy"), lambda: [np.array([0.2, 0.7])])
