"""The closed tables of the functions and exception classes that a saved Program may name.

A name from a file is only ever a key into these tables and the records of ir/library.py.
Once a name is there, files may hold it, so it stays:
tests/saving/version1/functions.txt lists them, and its test fails if one stops being known.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import inspect
import operator
import string
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import memory_checks, warned
from dy2static.ir.host import RAISE, TEXT_HASH, HostCall, text_hash
from dy2static.ir.library import FUNCTIONS, SERIES, UFUNC_METHODS, record_of
from dy2static.ir.sparse import SPARSE_PRODUCT, sparse_product
from dy2static.ops.core.hosting import function_named
from dy2static.ops.host import real_or_complex
from dy2static.ops.host.probing import parameter_names
from dy2static.ops.lookup import composition
from dy2static.staging.control import failure_tests, raise_
from dy2static.staging.python import builtin_calls
from dy2static.staging.values import text

EXCEPTIONS: dict[str, type[BaseException]] = {
    **{cls.__name__: cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, Exception)},
    "BaseException": BaseException,
    "ConversionError": ConversionError,
    "LinAlgError": np.linalg.LinAlgError,
    "AxisError": np.exceptions.AxisError,
}

_POLYNOMIAL_FIELDS = ("c", "coef", "coefficients", "coeffs", "domain", "order", "window")
# The classes whose methods a file may call on an object that it names itself.
_OWNERS = {
    "numpy.random.Generator",
    "numpy.random.RandomState",
    "numpy.poly1d",
    *(f"numpy.polynomial.{name}" for name in SERIES),
}
_MAKERS = ("basis", "fit", "fromroots")
# For the functions that have no signature to ask in some releases of NumPy.
_PLACES_OF_OUT = {"at": 0, "concatenate": 2, "accumulate": 3, "reduce": 3, "reduceat": 4}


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
        RAISE: raise_._raise,
        "print": print,
        warned.WARN: warned.warn,
        "list": list,
        "field": getattr,
        "sorted": builtin_calls.sorting_order,
        "require_apart": memory_checks.require_apart,
        "require_contiguous": memory_checks.require_contiguous,
        SPARSE_PRODUCT: sparse_product,
        TEXT_HASH: text_hash,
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
    methods = {f"{name}.{each}": getattr(ufunc, each) for name, ufunc in ufuncs.items() for each in UFUNC_METHODS}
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
    if name.startswith("try ") and record_of(inner := name.removeprefix("try ")).raises_linalg_error:
        tried = host_function(inner)
        return tried and functools.partial(failure_tests._try, tried)
    is_draw = record_of(name).is_random and not name.endswith("_state")  # NumPy takes a state on trust
    if (name in FUNCTIONS and FUNCTIONS[name].is_savable) or (is_draw and composition(name)):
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


def targets(call: HostCall) -> Iterator[Any]:
    """The arguments that the function writes to, or that allow it to. One that names a dtype does neither."""
    for name, argument in (*zip(_positional_names(call), call.args), *call.kwargs.items()):
        is_shuffled = name == "x" and call.name.endswith(".shuffle")
        is_target = is_shuffled or name in ("out", "output") or name.startswith("overwrite")
        if is_target and not (inspect.isclass(argument) or isinstance(argument, (np.dtype, str))):
            yield argument


def _positional_names(call: HostCall) -> tuple[str, ...]:
    owner, _, name = call.name.rpartition(".")
    if " " in call.name:
        return parameter_names(function_named(call.name.removeprefix("try ").removesuffix(" as complex")))
    if isinstance(call.function, np.ufunc):
        return ("",) * call.function.nin + ("out",) * call.function.nout
    if name in _PLACES_OF_OUT and owner != "text":
        return ("",) * _PLACES_OF_OUT[name] + ("out",)
    return parameter_names(vars(np).get(name, call.function) if call.record.is_method else call.function)
