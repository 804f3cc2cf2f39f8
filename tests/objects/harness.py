"""Runs a function as Python and as object code, and compares all that can be seen of the calls."""

import array
import collections
import contextlib
import io
import traceback
import types
import warnings

import numpy as np

from dy2static.static_function import routing

ROUNDS = 3  # the first is interpreted, and the others run what was compiled from those before


def picture(value, seen=None):
    """A value with its types, and with which of its changeable parts are one object."""
    seen = {} if seen is None else seen
    if isinstance(value, (types.FunctionType, type)):
        return value.__qualname__
    if isinstance(value, (list, dict, set, collections.deque, bytearray)) or hasattr(value, "__dict__"):
        if id(value) in seen:
            return f"the same as {seen[id(value)][0]}"
        seen[id(value)] = len(seen), value
    if isinstance(value, dict):
        parts = [(picture(key, seen), picture(each, seen)) for key, each in value.items()]
    elif isinstance(value, (list, tuple, set, frozenset, collections.deque, array.array)):
        parts = [picture(each, seen) for each in value]
    elif isinstance(value, np.ndarray):
        parts = value.dtype.name, repr(value.tolist())
    elif isinstance(value, BaseException):
        parts = str(value), picture(value.__cause__, seen), picture(value.__context__, seen)
    else:
        parts = (
            picture(vars(value), seen)
            if hasattr(value, "__dict__")
            else hex(value)
            if type(value) is int
            else repr(value)
        )
    return type(value).__name__, parts


def observe(function, arguments, file):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(action="ignore"):
        try:
            outcome, line = function(*arguments), None
        except Exception as error:
            lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
            outcome, line = error, lines[-1:]
    return picture((outcome, arguments)), line, printed.getvalue()


def object_code(function, backend):
    return routing.object_code(function, is_native=backend == "native")


def assert_same(function, makers, backend):
    """Each of `makers` gives fresh arguments."""
    code, file = object_code(function, backend), function.__code__.co_filename
    for make in makers:
        got, wanted = observe(code.call, make(), file), observe(function, make(), file)
        assert got == wanted, f"\n{got}\n{wanted}"
    return code
