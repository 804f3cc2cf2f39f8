"""A number or a length that has become a run-time input must not be refused where it compiles as a constant.

`2 ** n` is an int or a float by the sign of `n`, so it checks the sign. Where only the arguments decide such a check,
it becomes a guard, and the arguments that fail it are compiled in.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.program import Block, Constant, Op, Value
from dy2static.ir.types import Kind
from dy2static.ops.core.symbols import TOO_BIG
from dy2static.staging.attempt.dependencies import needs_of
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import Session

_DEEPEST = 8
_SPELLINGS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "negative": "-{}",
    "floor": "{} // 1",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "logical_and": "{} and {}",
    "logical_not": "not {}",
}


def guard_or_specialise(session: Session) -> None:
    for check in _refusing_checks(session.program.body):
        parts: list[Any] = []
        template = _spell(session, check.operands[0], parts, _DEEPEST)
        sources = [part for part in parts if isinstance(part, Source)]
        if template is None or not sources:
            continue
        values = {f"a{at}": part.value if isinstance(part, Source) else part for at, part in enumerate(parts)}
        if eval(template.format(*values), values):
            session.guards.require(f"{{}}({template})", Source.constant(bool, sources[0].label), *parts)
        else:
            session.decide(session.plan.specialised.at(*needs_of(check.operands[0]).numbers))


def _refusing_checks(block: Block) -> Iterator[Op]:
    """Those under a branch are left, since its test is usually what makes them hold."""
    for op in block.ops:
        if op.primitive is primitives.check:
            if op.attrs["error"] is ConversionError and op.attrs["message"] != TOO_BIG:
                yield op
        elif is_loop(op):
            yield from _refusing_checks(op.blocks[0])


def _spell(session: Session, value: Value, parts: list[Any], depth: int) -> str | None:
    """A Python number as a template of the guards. It appends what fills that to `parts`."""
    op, source = value.op, session.inputs.sources.get(value)
    if value.tensor.kind is not Kind.PYTHON or not depth:
        return None
    if isinstance(value, Constant) or (source and value in session.causes):
        parts.append(value.data.item() if isinstance(value, Constant) else source)
        return "{}"
    if op and op.primitive is primitives.dim and (length := _length_of_input(session, op)):
        parts.append(length)
        return "{}"
    if op and op.primitive is primitives.cast and op.operands[0].dtype.kind == "i" and value.dtype.kind == "f":
        return _spell(session, op.operands[0], parts, depth - 1)
    if op is None or op.primitive is not primitives.elementwise or op.attrs["function"] not in _SPELLINGS:
        return None
    operands = [_spell(session, operand, parts, depth - 1) for operand in op.operands]
    return None if None in operands else f"({_SPELLINGS[op.attrs['function']].format(*operands)})"


def _length_of_input(session: Session, dim: Op) -> Source | None:
    extent = dim.operands[0].tensor.shape[dim.attrs["axis"]]
    for value, source in session.inputs.sources.items() if extent in session.causes else ():
        if type(source.value) is np.ndarray and extent in getattr(value.type, "shape", ()):
            return source.then(f"the shape of {source.label}", "{}.shape[{}]", value.tensor.shape.index(extent))
    return None
