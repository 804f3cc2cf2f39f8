"""The table of what SciPy has written in C: which functions are spelled out in the prelude, and which are host ops."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.common.trees import leaves, map_leaves
from dy2static.ops.core.symbols import sample
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.libraries import examples, hosted, numba
from dy2static.staging.prelude import roots, splines
from dy2static.staging.values.choices import Unusable
from dy2static.staging.values.text import is_known

_KNOTS, _POINTS = np.array([0.0, 0, 0, 1, 2.5, 4, 4, 4]), np.array([3, -1, 0, 1, 0.4, 4, 5])
_TABLE = np.sin(np.arange(24.0)).reshape(4, 3, 2)
_SEARCH = (lambda x, c: x**3 - c, -1, 4.0, 1e-9, 1e-12, 100, (2,), True, True)
_CELLS = (np.array([[0, 2], [1, 0]]), np.array([[0.2, 1.5], [0.7, 0.1]]), (_KNOTS[2:6], _KNOTS[2:5]))

# These are private, so a spelling is used only if it agrees with the installed function on the arguments beside it.
_SPELLED_OUT: dict[str, tuple[Any, ...]] = {
    "interpolate._ppoly.evaluate": (splines.piecewise_polynomial, _TABLE, _KNOTS[2:6], _POINTS, 1, 0, np.zeros((7, 2))),
    "interpolate._dierckx.evaluate_spline": (splines.b_spline, _KNOTS, _TABLE.reshape(-1, 2)[:5], 2, _POINTS, 1, True),
    "interpolate._dierckx._coloc": (splines.collocation, np.array([0, 1, 2, 3.0, 4]), _KNOTS, 2, np.zeros((5, 7)), 0),
    "interpolate._dfitpack.splev": (splines.fitpack_spline, _KNOTS, _TABLE.ravel()[:8], 2, _POINTS, 3),
    "interpolate._rgi_cython.find_indices": (splines.grid_cells, (_KNOTS[2:6],), _POINTS[None]),
    "interpolate._rgi_cython.evaluate_linear_2d": (splines.bilinear, _TABLE[..., 0], *_CELLS, np.zeros(2)),
    "interpolate._interpnd._ndim_coords_from_arrays": (splines.coordinates, (_POINTS, 2), 2),
    "optimize._zeros._brentq": (roots.brent, *_SEARCH),
    "optimize._zeros._bisect": (roots.bisect, *_SEARCH),
}
_CALLING_BACK = ("integrate._quadpack._qagse", "integrate._quadpack._qagie")
_CHOOSING = ("linalg.lapack.get_lapack_funcs", "linalg.blas.get_blas_funcs")  # by their arguments' dtypes
_WRAPPERS = ("scipy.linalg._flapack", "scipy.linalg._fblas")
_DISTRIBUTIONS = ("rv_generic", "multi_rv_generic")


def _is(function: Any, name: str) -> bool:
    module, _, member = f"scipy.{name}".rpartition(".")
    return module in sys.modules and vars(sys.modules[module]).get(member) is function


def implementation(function: Any) -> Callable[..., Any] | None:
    """What stages a function that has no source to inline, if anything does."""
    for name in _SPELLED_OUT:
        if _is(function, name) and _agrees(name, function):
            return functools.partial(run_prelude, _SPELLED_OUT[name][0])
    if any(_is(function, name) for name in _CHOOSING):
        return functools.partial(_choose_routines, function)
    if objects.package_of(type(function)) == "numba":
        return numba.implementation(function)
    if isinstance(function, np.ufunc) and any("O" not in loop for loop in function.types):  # another library's
        return lambda *args, **kwargs: hosted.call(function, args, kwargs, f"ufunc {function.__name__}")
    if type(function).__name__ == "fortran":
        members = ((module, vars(sys.modules[module])) for module in _WRAPPERS if module in sys.modules)
        name = next((f"{m}.{key}" for m, names in members for key, each in names.items() if each is function), "")
        if name == "scipy.linalg._flapack.dgbsv" and current().is_in_library:
            return _solve_banded
        return (lambda *args, **kwargs: hosted.call(function, args, kwargs, name, is_fortran=True)) if name else None
    is_in_library = current().is_in_library
    if is_in_library and isinstance(function, type) and any(c.__name__ in _DISTRIBUTIONS for c in function.__mro__):
        return functools.partial(_make_once, function)
    is_hosted = any(_is(function, name) for name in _CALLING_BACK) if is_in_library else _is_public(function)
    return (lambda *args, **kwargs: hosted.call(function, args, kwargs)) if is_hosted else None


def _is_public(function: Any) -> bool:
    """A private one may take its arguments on trust, and so cannot be tried on examples."""
    is_in_c = (
        not objects.is_python_class(function)
        if isinstance(function, type)
        else not hasattr(function, "__closure__") or type(function).__name__ != "function"
    )
    is_sparse = objects.module_of(function).startswith("scipy.sparse.")
    return (
        (is_in_c or is_sparse) and hosted.can_host(function) and not getattr(function, "__name__", "_").startswith("_")
    )


@functools.cache
def _agrees(name: str, function: Any) -> bool:
    def outcome(each: Any) -> list[Any]:
        args = copy.deepcopy(_SPELLED_OUT[name][1:])
        return [leaf for leaf in leaves((each(*args), args)) if leaf is not None and not callable(leaf)]

    try:
        pairs = examples.unnoticed(lambda: [*zip(outcome(function), outcome(_SPELLED_OUT[name][0]), strict=True)])
        return all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-13, 1e-15, True) for a, b in pairs)
    except Exception:
        return False


def _solve_banded(kl: Any, ku: Any, ab: Any, b: Any, **may_overwrite: Any) -> Any:
    """A caller that reads the factors is left to a host op."""
    factors = Unusable(ConversionError("The factors of this banded matrix are not kept.", "call it outside."))
    return factors, factors, *run_prelude(splines.banded_solution, kl, ku, ab, b)


def _choose_routines(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_leaves(lambda leaf: sample(leaf) if isinstance(leaf, ops.Symbol) else leaf, (args, kwargs))
    chosen = function(*args, **kwargs)
    return map_leaves(lambda routine: current().load(Source.constant(routine, "a LAPACK routine")), chosen)


def _make_once(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """Freezing a distribution copies it, docstrings and all. All runs can share one copy if none is handed out."""
    session = current()
    if not (objects.is_inlined(cls) and is_known((args, kwargs))) or any(
        each is not None for each in (*args, kwargs.get("seed"))
    ):
        session.refuse_finally("This distribution has a generator of its own.", "freeze it outside the function.")
    made = examples.unnoticed(lambda: cls(*args, **kwargs))
    session.libraries.shared.append(made)
    return session.load(Source.constant(made, cls.__name__))
