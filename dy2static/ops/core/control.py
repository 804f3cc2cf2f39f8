"""Branches and loops whose blocks only emit ops, and run none of the user's code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from dy2static.ir import primitives, warned
from dy2static.ir.host import HostCall
from dy2static.ir.program import Block, Value
from dy2static.ops.core import error_state
from dy2static.ops.core.emission import observer
from dy2static.ops.core.hosting import function_named, host_call
from dy2static.ops.core.integers import logical_not
from dy2static.ops.core.symbols import Result, Symbol, is_array, tensor_of, to_value, wrap
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Boolean, Integer, Number


def branch(
    test: Boolean, stage: Callable[[], Sequence[Value] | None], otherwise: Sequence[Value] = ()
) -> Sequence[Value]:
    """`stage() if test else otherwise`."""
    if type(test) is not Symbol:
        return (stage() or ()) if test else otherwise
    builder = current().builder
    with builder.inside(Block()) as taken:
        taken.yields = list(stage() or ())
    types = [value.type for value in otherwise]
    return builder.append(primitives.if_, [test.value], types, [taken, Block(yields=list(otherwise))])


def call_unless(is_right: Boolean, quick: Number, name: str, *args: Number) -> Result:
    """`quick` when it is known to be right, and otherwise what the slow but exact host call gives."""
    exact = functools.partial(host_call, name, function_named(name), args, {}, [tensor_of(quick)])
    return wrap(branch(logical_not(is_right), exact, [to_value(quick)])[0])


def in_turn(target: Symbol, count: Integer, step: Callable[[Integer], None]) -> None:
    """`for index in range(count): step(index)`, for writes to `target` that read what the earlier ones wrote."""
    if watching := observer.get():
        watching.writing(target, computes=True)
    current().builder.repeat(to_value(count), lambda index: step(Symbol(index)))


def warn_if(test: Boolean, message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Give a warning of NumPy's on each run in which `test` holds, for any element."""
    builder = current().builder
    if error_state.followed() and not error_state.is_suspended() and (position := builder.locate()):
        call = HostCall(warned.WARN, warned.warn, (category.__name__, message, position.file, position.line))
        test = test.any() if is_array(test) else test
        branch(test, lambda: builder.append(primitives.host, [], [], call=call))
        if category is RuntimeWarning and (watching := observer.get()):
            watching.suspect_if(test)  # NumPy goes on to divide by zero
