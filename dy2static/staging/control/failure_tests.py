"""Ops that can fail at run time in a way that staging can foresee, and how a block is left early at one."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.common.threads import quietly
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.host import RAISE_FLOAT_ERROR, HostCall
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import OBJECT, PYTHON_BOOL, Type
from dy2static.staging.attempt.session import current
from dy2static.staging.values.abstract_values import placeholder
from dy2static.staging.values.text import Text, build_text, concatenate


def error_class(op: Op) -> type[BaseException] | None:
    """What the op raises when it fails, if `failure_test` can tell when that is."""
    if op.primitive is primitives.check:
        return None if op.attrs["error"] is ConversionError else op.attrs["error"]
    if op.primitive is primitives.check_index:
        return IndexError
    if op in current().exceptions.raised_by:
        return type(current().exceptions.raised_by[op])
    if op.primitive is not primitives.host:
        return None
    call: HostCall = op.attrs["call"]
    is_linalg = call.record.raises_linalg_error and not (call.effects or call.writes)
    return call.raises or (np.linalg.LinAlgError if is_linalg else None)


def failure_test(op: Op) -> tuple[Any, Callable[[], BaseException]]:
    """Stage whether the op is about to fail. Also gives what stages the exception, for the path on which it does."""
    session = current()
    if op in session.exceptions.raised_by:
        return True, lambda: session.exceptions.raised_by[op]
    if op.primitive is primitives.host:
        call, cls = op.attrs["call"], error_class(op)
        assert cls is not None
        if call.name == RAISE_FLOAT_ERROR:
            return True, lambda: cls(Text(op.operands[0], str))
        trial = HostCall(
            f"try {call.name}", functools.partial(_try, call.function), call.args, call.kwargs, call.effects
        )
        failed, message = session.builder.append(primitives.host, op.operands, [PYTHON_BOOL, OBJECT], call=trial)
        return ops.wrap(failed), lambda: cls(Text(message, str))
    first, *others = map(ops.wrap, op.operands)
    if op.primitive is primitives.check:
        return ops.logical_not(first), functools.partial(_error, op.attrs["error"], op.attrs["message"], *others)
    (length,) = others
    outside = (first < -length) | (first >= length)
    text = f"index {{}} is out of bounds for axis {op.attrs['axis']} with size {{}}"
    if not op.result.tensor.is_array:
        return outside, functools.partial(_error, IndexError, text, first, length)
    return np.any(outside), lambda: _error(IndexError, text, np.ravel(first)[np.argmax(outside)], length)


def _try(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[bool, str]:
    """The op itself follows unchanged, so that it keeps its native code and its gradient."""
    try:
        quietly(function, *args, **kwargs)
    except Exception as error:
        special = getattr(sys.modules.get("scipy.special"), "SpecialFunctionError", None)
        return type(error) in (np.linalg.LinAlgError, special), str(error)
    return False, ""


def _error(cls: type[BaseException], message: str | None, *details: Any) -> BaseException:
    if message is None:
        return cls()
    first, *rest = message.split("{}", len(details))
    texts = [build_text(str, detail) for detail in details]
    return cls(build_text(concatenate, first, *itertools.chain(*zip(texts, rest))))


@dataclasses.dataclass(frozen=True)
class Exit:
    """`test` yields whether to leave in place of an op. `leaving` then runs, and yields what is handed out."""

    test: Block
    leaving: Block


def leave_early(block: Block, exits: Mapping[Op, Exit], handed: list[Type]) -> None:
    """Make the block yield, after its own values, whether it took one of the exits and what that handed out.

    Its own values are then placeholders. That for a loop's "go on" is False, so the loop ends.
    """
    session = current()
    found = (place for place, op in enumerate(block.ops) if any(each in exits for each in op.walk()))
    place = next(found, None)
    if place is None:
        with session.inside(block):
            block.yields = [*block.yields, constant(False), *map(placeholder, handed)]
        return
    op, rest = block.ops[place], Block(ops=block.ops[place + 1 :], yields=block.yields)
    del block.ops[place:]
    if op in exits:
        block.ops += exits[op].test.ops
        (left,), leaving = exits[op].test.yields, exits[op].leaving
        rest.ops[:0] = [op] if op.results else []
    else:
        left, *values = _through_control(op, block, exits, handed)
        leaving = Block(yields=values)
    own = [value.type for value in rest.yields]
    with session.inside(leaving):
        leaving.yields = [*map(placeholder, own), constant(True), *leaving.yields]
    leave_early(rest, {each: way for each, way in exits.items() if each is not op}, handed)
    with session.inside(block), session.located_at(op.position):
        block.yields = session.builder.append(primitives.if_, [left], [*own, PYTHON_BOOL, *handed], [leaving, rest])


def _through_control(op: Op, block: Block, exits: Mapping[Op, Exit], handed: list[Type]) -> list[Value]:
    """Append a branch or loop that has exits within it, and give the results that it gains."""
    for inner in op.blocks:
        leave_early(inner, exits, handed)
    added = [PYTHON_BOOL, *handed]
    if op.primitive is not primitives.if_:
        with current().inside(block):
            op.operands += map(placeholder, added)
        op.blocks[0].params += map(Value, added)
    block.ops.append(op)
    op.results += [Value(carried, op) for carried in added]
    return op.results[-len(added) :]
