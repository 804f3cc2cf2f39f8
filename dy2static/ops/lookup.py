"""Finds what to stage for a function of NumPy, SciPy or the standard library."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.common.threads import quietly
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir import functions
from dy2static.ir.folding import note_folded
from dy2static.ops.core import error_state, float_errors, ufuncs
from dy2static.ops.core.arrays import from_constant
from dy2static.ops.core.hosting import function_named, is_plain
from dy2static.ops.core.registry import ALWAYS_STAGED, NATIVE, Unsupported
from dy2static.ops.core.symbols import wrap
from dy2static.ops.core.tracing import active, current, refuse
from dy2static.ops.host import probing
from dy2static.ops.host.catalogue import HOSTED, KNOWN_ONLY, Shapes

_DEFINITIONS = (
    "numpy.calculus numpy.callbacks numpy.correlation numpy.creation numpy.einsum numpy.grids numpy.histograms "
    "numpy.inquiries numpy.joining numpy.linalg numpy.methods numpy.pointwise numpy.products numpy.quantiles "
    "numpy.reductions numpy.selecting numpy.sets numpy.special numpy.testing numpy.ufunc_methods numpy.views "
    "python.builtins python.cmath python.math"
)
_POLYNOMIALS = "polynomial chebyshev legendre laguerre hermite hermite_e"
_MODULES = (
    *("numpy", "builtins", "math", "cmath", "numpy.linalg", "numpy.random", "numpy.fft", "numpy.lib.stride_tricks"),
    *("numpy.lib.scimath", "scipy.special", "scipy.linalg", "scipy.fft", "scipy.signal", "scipy.ndimage"),
    *("scipy.integrate", "scipy.spatial.distance", "scipy.spatial", "scipy.stats", "scipy.optimize"),
    *("scipy.signal.windows", "numpy.testing", "numpy.polynomial"),
    *(f"numpy.polynomial.{family}" for family in _POLYNOMIALS.split()),
)
# These have effects or call back, so NumPy must not repeat them to look for floating-point errors.
_NOT_REPEATED = (
    *("numpy.random.", "numpy.testing.", "numpy.set", "numpy.geterr", "numpy.errstate", "scipy.special.errstate"),
    *("numpy.fromiter", "numpy.vectorize"),
)
_STATISTICS = frozenset(
    f"numpy.{name}"
    for name in str.split(
        """average corrcoef cov mean median std var nanmax nanmean nanmedian nanmin nanpercentile nanquantile nanstd
        nanvar"""
    )
)
_UFUNC_METHODS = ("reduce", "accumulate", "outer", "at", "reduceat")


@functools.cache
def _load(modules: str) -> None:
    for module in modules.split():
        importlib.import_module(f"{__package__}.{module}")


def definition(name: str) -> Callable[..., Any] | None:
    """The function that `implements` entered under a name. They load on first use, to keep importing quick."""
    is_polynomial = name.startswith(("numpy.poly1d", "numpy.polynomial."))
    is_random = name.startswith("numpy.random.")
    _load("numpy.random" if is_random else "numpy.polynomials" if is_polynomial else _DEFINITIONS)
    return NATIVE.get(name)


def qualified_name(function: Any) -> str | None:
    if isinstance(function, np.ufunc):
        return functions.name_of(function) and ufuncs.qualified_name(function)
    name = getattr(function, "__name__", None) if callable(function) else None
    if not isinstance(name, str):
        return None
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{ufuncs.qualified_name(owner)}.{name}" if functions.name_of(owner) and name in _UFUNC_METHODS else None
    if type(owner).__module__.startswith("scipy.stats.") and inspect.ismethod(function):
        distribution = getattr(owner, "name", "")
        is_public = vars(sys.modules["scipy.stats"]).get(distribution) is owner
        return f"scipy.stats.{distribution}.{name}" if is_public else None
    if isinstance(owner, type) and owner.__module__.startswith("numpy.polynomial."):
        return f"numpy.polynomial.{owner.__name__}.{name}"
    if getattr(function, "__objclass__", None) is np.ndarray:
        return f"numpy.ndarray.{name}"
    home = owner.__name__ if inspect.ismodule(owner) else ""
    for module in [home] if home in ("math", "cmath") else _MODULES:  # either may be patched with the other's
        if module in sys.modules and vars(sys.modules[module]).get(name) is function:
            return f"{module}.{name}"
    return None


def implementation(function: Any) -> Callable[..., Any] | None:
    """What to call while staging in place of `function`, or None if it is not known."""
    if inspect.isbuiltin(function) and isinstance(function.__self__, np.generic):
        return method_of(function.__self__, function.__name__)
    if type(function) is np.vectorize:
        return bound("numpy.vectorize.__call__", function)
    name = qualified_name(function)
    return None if name is None else named(name)


def bound(name: str, receiver: Any) -> Callable[..., Any] | None:
    function = definition(name)
    return function and (lambda *args, **kwargs: function(receiver, *args, **kwargs))


def required(function: Any) -> Callable[..., Any]:
    return implementation(function) or refuse(
        f"`{function.__name__}` is not a function that can be compiled.",
        "call it outside the compiled function, or wrap it in a function declared with `host_op`.",
    )


def method_of(x: Any, name: str) -> Callable[..., Any] | None:
    """A method of an array or NumPy scalar, bound to it."""
    staged = named(f"numpy.ndarray.{name}")
    is_known = isinstance(x, np.generic)
    if staged is None and not is_known:
        return None

    def method(*args: Any, **kwargs: Any) -> Any:
        if staged is None or (is_known and _are_known(args, kwargs)):
            return map_leaves(_from_known, getattr(x, name)(*args, **kwargs))
        return staged(x, *args, **kwargs)

    return method


@functools.cache
def named(name: str) -> Callable[..., Any] | None:
    """The staged form of the function with this qualified name."""
    function = function_named(name)
    native = _native(name, function)
    if native is None and name not in HOSTED and name not in KNOWN_ONLY:
        return None
    is_method = name.startswith("numpy.ndarray.")
    signature = None if native is None else inspect.signature(native)

    may_repeat = name.startswith(("numpy.", "scipy.")) and not name.startswith(_NOT_REPEATED)
    original = functools.partial(_call_method, name.rpartition(".")[2]) if is_method else function

    def staged(*args: Any, **kwargs: Any) -> Any:
        state = error_state.followed() if name.startswith(("scipy.special.", "scipy.stats.")) else None
        if state and may_repeat and (modes := state.special_modes()):
            shapes = Shapes.COPIED if isinstance(function, np.ufunc) else None
            return probing.call(name, args, kwargs, shapes, modes)
        if name not in ALWAYS_STAGED and not is_method:
            if name.startswith("math."):
                args = tuple(current().call(list)(arg) if isinstance(arg, Iterator) else arg for arg in args)
            if _are_known(args, kwargs) and not (name in _STATISTICS and _is_undefined(function, args, kwargs)):
                if not kwargs and (tracer := active()):
                    note_folded(tracer.builder.program.folded, name, args)
                return map_leaves(_from_known, function(*args, **kwargs))
        return float_errors.checked(name, original, lower, *args, **kwargs) if may_repeat else lower(*args, **kwargs)

    def lower(*args: Any, **kwargs: Any) -> Any:
        if native is not None and signature is not None and _accepts(signature, args, kwargs):
            try:
                return native(*args, **kwargs)
            except Unsupported:
                pass
        if name in KNOWN_ONLY:
            refuse(f"`{name}` cannot be compiled for these arguments.", "call it outside the compiled function.")
        return probing.call(name, args, kwargs)

    return staged


def _call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def _native(name: str, function: Any) -> Callable[..., Any] | None:
    found, owner = definition(name), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return functools.partial(NATIVE[f"numpy.ufunc.{function.__name__}"], owner)
    return found or (functools.partial(ufuncs.call, function) if isinstance(function, np.ufunc) else None)


def _accepts(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _are_known(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return all(is_plain(leaf) and type(leaf) is not np.ndarray for leaf in leaves((args, kwargs)))


def _is_undefined(statistic: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """NumPy may then warn, which the Program has to do on every run."""
    with np.errstate(all="ignore"):
        result = np.asarray(quietly(statistic, *args, **kwargs))
    return result.dtype.kind in "fc" and not np.isfinite(result).all()


def _from_known(result: Any) -> Any:
    """User code holds no real ndarray while staging."""
    return wrap(from_constant(result).value, result.flags.writeable) if isinstance(result, np.ndarray) else result
