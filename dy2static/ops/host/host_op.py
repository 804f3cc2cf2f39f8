"""`host_op`: a user's own function, which a Program calls without looking inside."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.common.trees import TUPLES, map_leaves, rebuilt
from dy2static.ir.host import read_only
from dy2static.ir.spec import InputSpec, spec_type, type_spec
from dy2static.ir.types import DTYPES, PYTHON_DTYPES, Kind, TensorType
from dy2static.ops.core import error_state
from dy2static.ops.core.hosting import host_call, is_plain
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.symbols import Symbol, is_array
from dy2static.ops.core.tracing import active, current

F = TypeVar("F", bound=Callable[..., Any])
_NUMBERS = {cls.__name__: cls for cls in PYTHON_DTYPES}  # an annotation may be a string


@overload
def host_op(function: F, /, *, result: Any = None, pure: bool = False, writes: tuple[int, ...] = ()) -> F: ...
@overload
def host_op(*, result: Any = None, pure: bool = False, writes: tuple[int, ...] = ()) -> Callable[[F], F]: ...
def host_op(function: Any = None, /, *, result: Any = None, pure: bool = False, writes: tuple[int, ...] = ()) -> Any:
    """Declare a function that compiled code calls as it is, on real arrays, every time it runs.

    `result` is what the function returns: None, an `InputSpec` for an array, a class such as `float` or
    `np.float32` for a number, or a tuple of these. It may also be a function that gives one of those when it is
    called with the same arguments, each array replaced by its `InputSpec`. Every result is checked, and an array
    is copied.

    A `pure` function has no side effects, and gives equal results for equal arguments. `writes` holds the
    positions of the array arguments that it changes; the others are read-only during the call. It must change
    nothing else that the compiled function reads.

    As a bare decorator it takes the result from an annotation such as `-> float`. With none, the result must be None.
    """
    if function is not None and not callable(function):
        raise TypeError(f"host_op takes a function, and its options by name, not {function!r}")
    is_unstated = function is not None and result is None
    if is_unstated:
        result = _annotated_result(function)
    if not _is_rule(result):
        _result_types(result)

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        name = f"{getattr(function, '__module__', None)}.{getattr(function, '__qualname__', type(function).__name__)}"

        def run(*args: Any, **kwargs: Any) -> Any:
            args = tuple(arg if at in writes else map_leaves(read_only, arg, TUPLES) for at, arg in enumerate(args))
            returned = function(*args, **{key: map_leaves(read_only, arg, TUPLES) for key, arg in kwargs.items()})
            if is_unstated and result is None and returned is not None:
                reason = f"The host op `{name}` returned a {type(returned).__name__}, but states no result."
                raise ConversionError(reason, "state it, as in `@host_op(result=float)` or `result=InputSpec(...)`.")
            return returned

        @functools.wraps(function)
        def declared(*args: Any, **kwargs: Any) -> Any:
            if active() is None:
                return function(*args, **kwargs)
            stated = result(*map_leaves(_spec_of, args), **map_leaves(_spec_of, kwargs)) if _is_rule(result) else result
            written = [args[at] for at in writes if at < len(args) and args[at] is not None]
            types = _result_types(stated)
            args = map_leaves(_passed, args, TUPLES)
            kwargs = {key: map_leaves(_passed, arg, TUPLES) for key, arg in kwargs.items()}
            call, state = run, error_state.followed()
            if state and state.requests():
                call, args = functools.partial(error_state.call_under, np.errstate, run), (state.options(), *args)
            if not pure:
                call, args = current().watched(f"The host op `{name}`", call, args)
            values = host_call(name, call, args, kwargs, types, effects=not pure, writes=written, retains=not pure)
            if isinstance(stated, tuple):
                return rebuilt(stated, map(Symbol, values))
            return Symbol(values[0]) if values else None

        return declared

    return declare if function is None else declare(function)


def _annotated_result(function: Callable[..., Any]) -> type | None:
    stated = getattr(function, "__annotations__", {}).get("return")
    stated = _NUMBERS.get(stated) if isinstance(stated, str) else stated
    is_number = isinstance(stated, type) and (stated in PYTHON_DTYPES or stated in {dtype.type for dtype in DTYPES})
    return stated if is_number else None


def _is_rule(result: Any) -> bool:
    return callable(result) and not isinstance(result, type)


def _passed(argument: Any) -> Any:
    """An argument as a host call takes it. Anything that can change is the real object, not a copy."""
    is_value = type(argument) is Symbol or is_plain(argument)
    return argument if is_value else Opaque(current().materialize(argument), object)


def _spec_of(leaf: Any) -> Any:
    return type_spec(leaf.value.tensor) if is_array(leaf) else leaf


def _result_types(stated: Any) -> list[TensorType]:
    if isinstance(stated, tuple) and len(stated) > 1:
        return [_result_type(part) for part in stated]
    return [] if stated is None else [_result_type(stated)]


def _result_type(stated: Any) -> TensorType:
    if isinstance(stated, InputSpec):
        return spec_type(stated, {}).with_new_dims()  # nothing checks that lengths of one name agree
    if isinstance(stated, type) and stated in PYTHON_DTYPES:
        return TensorType(PYTHON_DTYPES[stated], kind=Kind.PYTHON)
    if isinstance(stated, type) and issubclass(stated, np.generic) and np.dtype(stated) in DTYPES:
        return TensorType(np.dtype(stated))
    raise TypeError(f"the result of a host op is an InputSpec, a number's class or a tuple of several, not {stated!r}")
