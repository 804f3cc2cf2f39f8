"""Helpers under Numba's decorators, as host ops.

Their Python source would not do. Under Numba, ints wrap around, globals are frozen, small dtypes widen, and
`np.random` has another state.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.common.trees import TUPLES, leaves, map_leaves
from dy2static.ir.calling import caller
from dy2static.ir.host import fill
from dy2static.ir.types import DTYPES, PYTHON_INT, Dim, array_type, type_of
from dy2static.ops.core.layout import in_unknown_order
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.libraries import emitting, examples, hosted
from dy2static.staging.libraries.arguments import templated
from dy2static.staging.values.choices import resolve_nested

_NUMBERS = {"Boolean": False, "Integer": 0, "Float": 0.0, "Complex": 0j}  # as Python is given them
_FIX = "call it outside the compiled function, or call its `py_func`."


def implementation(function: Any) -> Callable[..., Any] | None:
    name = f"numba {getattr(function, '__name__', '')}"
    if type(function).__name__ in ("DUFunc", "GUFunc"):
        return lambda *args, **kwargs: hosted.call(function, args, kwargs, name)
    if type(function).__name__ != "CPUDispatcher":
        return None
    return lambda *args, **kwargs: resolve_nested((args, kwargs), lambda given: _call(function, name, *given))


def _call(function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """It may write to any array that it is given, and return any of them."""
    template, parts = templated(args, kwargs, functools.partial(_as_part, name))
    result = _result_of(function, name, template, parts)
    stated = [each for each in leaves(result, TUPLES) if each is not None]
    arrays = [place for place, part in enumerate(parts) if is_array(part)]
    twins = [
        [
            p
            for p in arrays
            if each.is_array and parts[p].value.tensor.ndim == each.ndim and parts[p].dtype == each.dtype
        ]
        for each in stated
    ]
    call = caller(function, *template)
    wanted = [place for place, each in enumerate(leaves(result, TUPLES)) if each is not None]
    is_tuple = type(result) is tuple

    def run(*data: Any) -> list[Any]:
        returned = call(*data)
        flat = list(leaves(returned, TUPLES)) if is_tuple else [returned]
        found, sources = [flat[place] for place in wanted], []
        for place, (each, own) in enumerate(zip(found, twins)):
            source = next((p for p in own if data[p] is each), -1)
            if source >= 0:
                found[place] = np.empty((0,) * each.ndim, each.dtype)
            elif type(each) is np.ndarray and any(np.may_share_memory(each, data[p]) for p in arrays):
                raise ConversionError(f"`{name}` has returned a view of an argument.", _FIX)
            sources += [source] if own else []
        return found + sources

    types = [*stated, *(PYTHON_INT for own in twins if own)]
    written = [parts[place] for place in arrays if parts[place].writeable]
    values = emitting.emit(name, run, [part.value for part in parts], types, writes=written, retains=True)
    sources = map(ops.wrap, values[len(stated) :])

    def chosen(new: Any, own: list[int], source: Any) -> Any:
        if not own:
            return in_unknown_order(new)
        return current().split(source == own[0], lambda: parts[own[0]], lambda: chosen(new, own[1:], source))

    staged = (chosen(ops.wrap(value), own, own and next(sources)) for value, own in zip(values, twins))
    return map_leaves(lambda each: each and next(staged), result, TUPLES)


def _as_part(name: str, leaf: Any) -> Any:
    source = current().objects.source_of(leaf)
    if source and objects.package_of(type(source.value)) == "numba" and callable(source.value):
        current().guards.require_identity(source)
        return source.value
    is_generator = isinstance(leaf, Opaque) and leaf.python_type is np.random.Generator
    if not (is_generator or isinstance(leaf, ops.Symbol) or objects.is_value(leaf) or objects.is_definition(leaf)):
        refuse_data(f"`{name}` is given more than arrays, numbers and tuples.", _FIX)
    return leaf


def _result_of(function: Any, name: str, template: Any, parts: list[Any]) -> Any:
    """By Numba's own inference. It does not check bounds, so it cannot be tried on examples."""
    numba = sys.modules["numba"]
    data = examples.Examples("ones", [], may_shrink=False)
    given = [
        data.small(part.value.tensor) if isinstance(part, ops.Symbol) else np.random.default_rng(0) for part in parts
    ]
    args, kwargs = fill(template, given)

    def infer() -> Any:
        types = [numba.typeof(each) for each in args], {key: numba.typeof(each) for key, each in kwargs.items()}
        return function.typingctx.resolve_function_type(numba.typeof(function), *types).return_type

    def converted(kind: Any) -> Any:
        kind = numba.types.unliteral(kind)
        if type(kind) in (numba.types.Tuple, numba.types.UniTuple):
            return tuple(map(converted, kind))
        if isinstance(kind, numba.types.Array) and type(kind.dtype).__name__ in _NUMBERS:
            dtype = np.dtype(kind.dtype.name)
            assert dtype in DTYPES
            return array_type(dtype, tuple(Dim() for _ in range(kind.ndim)))
        if type(kind).__name__ in _NUMBERS:
            return type_of(_NUMBERS[type(kind).__name__])
        return None if kind == numba.types.none else refuse_data(f"`{name}` returns a {kind}.", _FIX)

    try:
        returned = examples.unnoticed(infer)
    except Exception as error:
        refuse_data(f"Numba gives no type for this call of `{name}` ({type(error).__name__}).", _FIX)
    return converted(returned)
