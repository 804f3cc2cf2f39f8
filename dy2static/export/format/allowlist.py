"""The closed tables of the functions and exception classes that a saved Program may name.

A name from a file is only ever a key into these tables. Once a name is here, files may hold it, so it stays:
tests/saving/version1/functions.txt lists them, and its test fails if one stops being known.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import inspect
import math
import operator
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import memory_checks, warned
from dy2static.ops.core.hosting import function_named
from dy2static.ops.host import real_or_complex
from dy2static.ops.host.catalogue import HOSTED, SERIES
from dy2static.ops.lookup import definition
from dy2static.staging.control import failure_tests, raise_
from dy2static.staging.python import builtin_calls
from dy2static.staging.state import text

EXCEPTIONS: dict[str, type[BaseException]] = {
    **{cls.__name__: cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, Exception)},
    "BaseException": BaseException,
    "ConversionError": ConversionError,
    "LinAlgError": np.linalg.LinAlgError,
    "AxisError": np.exceptions.AxisError,
}

# Besides what is always left to the host: what staging composes of primitives, except for unusual arguments.
_COMPOSED = {
    "builtins": "complex float int int.bit_length pow round",
    "operator": "add getitem mul neg pow sub",
    "numpy": """all amax amin angle any append arange argmax argmin around array array_equiv array_split average clip
        column_stack concatenate cross cumprod cumsum dsplit dstack einsum hsplit hstack logspace max mean min
        nancumprod nancumsum nanmax nanmean nanmin nanprod nansum pad polyval prod ptp real_if_close require reshape
        round row_stack select sinc split stack std sum take take_along_axis trace trim_zeros unravel_index var vsplit
        vstack array2string array_repr array_str poly1d""",
    "numpy.testing": """assert_allclose assert_almost_equal assert_array_almost_equal assert_array_equal
        assert_array_less assert_equal""",
    "numpy.ndarray": "astype cumprod cumsum max mean min prod repeat round std sum take tolist var view",
    "numpy.linalg": "cross matrix_power multi_dot norm outer vecdot vector_norm",
    "scipy.special": "log_softmax logsumexp softmax",
}
_SERIES = [f"numpy.polynomial.{name}" for name in SERIES]
_POLYNOMIAL_FIELDS = ("c", "coef", "coefficients", "coeffs", "domain", "order", "window")
# The classes whose methods a file may call on an object that it names itself.
_OWNERS = {"numpy.random.Generator", "numpy.random.RandomState", "numpy.poly1d", *_SERIES}
_MAKERS = ("basis", "fit", "fromroots")
_BY_QUALIFIED_NAME = {
    *_SERIES,
    *(f"{series}.{method}" for series in _SERIES for method in (*_MAKERS, "convert", "degree", "roots")),
    *(f"{owner}.{method}" for owner in ("numpy.poly1d", *_SERIES) for method in ("__call__", "deriv", "integ")),
    *HOSTED,
    *(f"{module}.{name}" for module, names in _COMPOSED.items() for name in names.split()),
    *(f"math.{name}" for name, member in vars(math).items() if inspect.isbuiltin(member)),
}
_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")


def _format(template: str, /, *args: Any, **kwargs: Any) -> str:
    """`str.format`, without the fields that reach into their arguments."""
    for _, field, spec, _ in string.Formatter().parse(template):
        if any(mark in (field or "") for mark in ".[") or "{" in (spec or ""):
            raise ValueError(f"a saved Program cannot format the field {field!r}")
    return template.format(*args, **kwargs)


def _field(polynomial: Any, name: str) -> Any:
    """`getattr`, for the data of a polynomial only."""
    if name not in _POLYNOMIAL_FIELDS:
        raise ValueError(f"a saved Program cannot read the attribute {name!r}")
    return getattr(polynomial, name)


_NARROWED: dict[Any, Callable[..., Any]] = {str.format: _format, getattr: _field}
_ON_TEXT = (
    *(str, repr, ascii, format, len, int, float),
    *(operator.add, operator.mod, operator.mul, operator.eq, operator.getitem, operator.contains),
)
# For each name: the function that staging calls, and the one that a loaded Program does.
_OWN: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    name: (function, _NARROWED.get(function, function))
    for name, function in {
        "raise": raise_._raise,
        "print": print,
        warned.WARN: warned.warn,
        "list": list,
        "field": getattr,
        "sorted": builtin_calls.sorting_order,
        "require_apart": memory_checks.require_apart,
        "require_contiguous": memory_checks.require_contiguous,
        "text.concatenate": text.concatenate,
        **{f"text.{each.__name__}": each for each in _ON_TEXT},
        **{f"str.{method}": getattr(str, method) for method in vars(str) if method.isalpha()},
        **real_or_complex.WIDENED,
    }.items()
}


def exception_named(name: str) -> type[BaseException]:
    if name not in EXCEPTIONS:
        raise ValueError(f"{name!r} is not a known exception class")
    return EXCEPTIONS[name]


def is_known_exception(cls: type) -> bool:
    return EXCEPTIONS.get(cls.__name__) is cls


def known_base(cls: type[BaseException]) -> type[BaseException]:
    """The nearest known class that an exception class derives from, which may be itself."""
    return next(filter(is_known_exception, cls.__mro__))


@functools.cache
def _ufunc_calls(module: str) -> dict[str, Callable[..., Any]]:
    members = vars(importlib.import_module(module))
    ufuncs = {f"{module}.{name}": member for name, member in members.items() if isinstance(member, np.ufunc)}
    methods = {f"{name}.{each}": getattr(ufunc, each) for name, ufunc in ufuncs.items() for each in _UFUNC_METHODS}
    return ufuncs | methods


@functools.cache
def _checking_receiver(cls: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    """The methods of NumPy's generators crash when they are called on anything else."""

    @functools.wraps(method)
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self, cls):
            raise TypeError(f"`{method.__name__}` needs a {cls.__name__}, not a {type(self).__name__}")
        return method(self, *args, **kwargs)

    return checked


def host_function(name: str) -> Callable[..., Any] | None:
    """The function that a file means by this name. Beyond its operands, one can only print or draw numbers."""
    if name in _OWN:
        return _OWN[name][1]
    if name.startswith(("try numpy.linalg.", "try scipy.linalg.")):
        tried = host_function(name.removeprefix("try "))
        return tried and functools.partial(failure_tests._try, tried)
    if name in _BY_QUALIFIED_NAME or (name.startswith("numpy.random.") and definition(name)):
        with contextlib.suppress(AttributeError):  # some come only with other releases of Python or NumPy
            owner, _, method = name.rpartition(".")
            if owner in _OWNERS and method not in _MAKERS:
                return _checking_receiver(function_named(owner), function_named(name))
            return function_named(name)
    return _ufunc_calls("scipy.special" if name.startswith("scipy.special.") else "numpy").get(name)


def host_name(name: str, function: Callable[..., Any]) -> str | None:
    """What a file calls the function of a host op, or None if it cannot be saved."""
    found = host_function(name)
    if isinstance(found, functools.partial) and isinstance(function, functools.partial):
        return name if (found.func, found.args) == (function.func, function.args) else None
    if function in (found, getattr(found, "__wrapped__", None)):
        return name
    return next((key for key, functions in _OWN.items() if function in functions), None)
