"""Branches and loops whose blocks only emit ops, and run none of the user's code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import primitives, warned
from dy2static.ir.builder import constant
from dy2static.ir.host import HostCall
from dy2static.ir.program import Block, Value
from dy2static.ir.types import PYTHON_INT
from dy2static.ops.core import error_state
from dy2static.ops.core.emission import observer
from dy2static.ops.core.symbols import Symbol, is_array, to_value
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Boolean, Integer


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


def in_turn(target: Symbol, count: Integer, step: Callable[[Integer], object]) -> None:
    """`for index in range(count): step(index)`, for writes to `target` that read what the earlier ones wrote."""
    if watching := observer.get():
        watching.writing(target, computes=True)
    builder, index = current().builder, Value(PYTHON_INT)
    with builder.inside(Block([index], yields=[constant(True)])) as body:
        step(Symbol(index))
    builder.append(primitives.for_, [to_value(count)], [], [body])


def warn_if(test: Boolean, message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Give a warning of NumPy's on each run in which `test` holds, for any element."""
    builder = current().builder
    if error_state.followed() and not error_state.is_suspended() and (position := builder.locate()):
        call = HostCall(warned.WARN, warned.warn, (category.__name__, message, position.file, position.line))
        test = test.any() if is_array(test) else test
        branch(test, lambda: builder.append(primitives.host, [], [], call=call))
        if category is RuntimeWarning and (watching := observer.get()):
            watching.suspect_if(test)  # NumPy goes on to divide by zero
