"""Finds what to stage for a function of NumPy, SciPy or the standard library."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.common.threads import overheard
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir import functions
from dy2static.ir.folding import note_folded
from dy2static.ir.library import MODULES, UFUNC_METHODS, Shapes, record_of
from dy2static.ops.core import error_state, float_errors, ufuncs
from dy2static.ops.core.arrays import from_constant
from dy2static.ops.core.hosting import function_named, is_plain
from dy2static.ops.core.registry import ALWAYS_STAGED, NATIVE
from dy2static.ops.core.symbols import wrap
from dy2static.ops.core.tracing import active, current, refuse
from dy2static.ops.host import probing


def composition(name: str) -> Callable[..., Any] | None:
    """The function that `implements` entered under a name. They load on first use, to keep importing quick."""
    record = record_of(name)
    if record.is_random:
        from dy2static.ops.numpy import random  # noqa: F401
    elif record.is_polynomial:
        from dy2static.ops.numpy import polynomials  # noqa: F401
    else:
        from dy2static.ops import compositions  # noqa: F401
    return NATIVE.get(name)


def qualified_name(function: Any) -> str | None:
    if isinstance(function, np.ufunc):
        return functions.name_of(function) and ufuncs.qualified_name(function)
    name = getattr(function, "__name__", None) if callable(function) else None
    if not isinstance(name, str):
        return None
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{ufuncs.qualified_name(owner)}.{name}" if functions.name_of(owner) and name in UFUNC_METHODS else None
    if type(owner).__module__.startswith("scipy.stats.") and inspect.ismethod(function):
        distribution = getattr(owner, "name", "")
        is_public = vars(sys.modules["scipy.stats"]).get(distribution) is owner
        return f"scipy.stats.{distribution}.{name}" if is_public else None
    if isinstance(owner, type) and owner.__module__.startswith("numpy.polynomial."):
        return f"numpy.polynomial.{owner.__name__}.{name}"
    if getattr(function, "__objclass__", None) is np.ndarray:
        return f"numpy.ndarray.{name}"
    home = owner.__name__ if inspect.ismodule(owner) else ""
    for module in [home] if home in ("math", "cmath") else MODULES:  # either may be patched with the other's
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
    function = composition(name)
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
    """What stages the function with this qualified name."""
    function, record = function_named(name), record_of(name)
    composed = _composition(name, function)
    if composed is None and record.shapes is None and not record.is_known_only:
        return None
    original = functools.partial(_call_method, function.__name__) if record.is_method else function
    lower = functools.partial(probing.composed_or_hosted, name, composed)

    def staged(*args: Any, **kwargs: Any) -> Any:
        state = error_state.followed() if record.follows_special_errstate else None
        if state and record.is_repeatable and (modes := state.special_modes()):
            shapes = Shapes.COPIED if isinstance(function, np.ufunc) else None
            return probing.call(name, args, kwargs, shapes, modes)
        if name not in ALWAYS_STAGED and not record.is_method:
            if record.takes_iterators:
                args = tuple(current().call(list)(arg) if isinstance(arg, Iterator) else arg for arg in args)
            if _are_known(args, kwargs):
                call = functools.partial(function, *args, **kwargs)
                result, has_warned = _try_out(call) if record.is_repeatable else (call(), False)
                if not has_warned or record.is_known_only:  # otherwise the Program has to warn on every run
                    if not kwargs and (tracer := active()):
                        note_folded(tracer.builder.program.folded, name, args)
                    return map_leaves(_from_known, call() if has_warned else result)
        if record.is_repeatable:
            return float_errors.checked(name, original, lower, *args, **kwargs)
        return lower(*args, **kwargs)

    return staged


def _call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def _composition(name: str, function: Any) -> Callable[..., Any] | None:
    found, owner = composition(name), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return functools.partial(NATIVE[f"numpy.ufunc.{function.__name__}"], owner)
    return found or (functools.partial(ufuncs.call, function) if isinstance(function, np.ufunc) else None)


def _are_known(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return all(is_plain(leaf) and type(leaf) is not np.ndarray for leaf in leaves((args, kwargs)))


def _try_out(call: Callable[[], Any]) -> tuple[Any, bool]:
    """The result, and whether NumPy would have warned of anything but a floating-point error."""
    errors: list[str] = []
    with np.errstate(all="call", call=lambda kind, flag: errors.append(kind)):
        result, has_warned = overheard(call)
    return call() if errors and not has_warned else result, has_warned  # the real error state sees those


def _from_known(result: Any) -> Any:
    """User code holds no real ndarray while staging."""
    return wrap(from_constant(result).value, result.flags.writeable) if isinstance(result, np.ndarray) else result
