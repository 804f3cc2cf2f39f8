"""Specialisation: makes a staged value known, where Python needs the value itself.

Before:  for i in range(10):        After:  x = layers[0](x)
             x = layers[i](x)               x = layers[1](x) ...
"""

from __future__ import annotations

import copy
import math
from typing import Any, cast

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_reference
from dy2static.ir.host import to_python
from dy2static.ir.program import Constant, Value
from dy2static.ir.types import PYTHON_INT
from dy2static.runtime.interpreter import evaluate
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.dependencies import is_computable, needs_of
from dy2static.staging.attempt.guards import MISSING
from dy2static.staging.attempt.plan import FEW_ITERATIONS, SHORT_LOOP, Decision, Loop, Unrolling
from dy2static.staging.attempt.session import SIZE_LIMIT, current
from dy2static.staging.attempt.stack import names_on

_WITH_PYTHONS_DATA = (
    "as a key",
    "as an index",
    "as a string",
    "as a Python int",
    "as the number of items",
    "as the number of repeats",
    "to read",
)


def concrete(value: Value, purpose: str, *, or_missing: bool = False) -> Any:
    """The value itself, after staging again if that would make it known.

    With `or_missing` the caller has another way, so only short loops unroll and the answer may be `MISSING`.
    """
    session = current()
    if not or_missing and (count := _count_of_parameters(value)):
        return count
    position, is_about_data = session.locate(), purpose.startswith(_WITH_PYTHONS_DATA)
    is_named = value.alias and position and value.alias in names_on(position.file, position.line)
    subject = f"`{value.alias}` depends on the data, and" if is_named else "A value that depends on the data"
    other_way = ", or index an array in place of a list, tuple or dict" if is_about_data else ""
    fix = f"compute it outside and pass it in as a Python value{other_way}."
    error = ConversionError(f"{subject} is needed while compiling, {purpose}.", fix, position)
    error.is_about_data = is_about_data
    plan, needs = session.plan, needs_of(value, through_loops=or_missing)
    is_cheap = all(loop.is_within(SHORT_LOOP) and loop.site not in plan.unrolled for loop in needs.loops)
    if or_missing and (needs.data or not is_cheap):
        return MISSING
    if not needs.data:
        long = [loop for loop in needs.loops if or_missing and not loop.is_within(FEW_ITERATIONS)]
        if needs.lists and needs.numbers - plan.specialised.keys():
            session.end_scouting()
            plan.forget_lists()
        # A scout comes to lines that its decisions will rule out, so for those it unrolls little.
        counts = (int(cast(Constant, loop.start).data) if loop.counted else SHORT_LOOP for loop in needs.loops)
        may_guess = math.prod(counts) <= FEW_ITERATIONS or not session.is_scouting or session.is_always_reached
        session.decide(
            plan.specialised.at(*needs.numbers),
            unrolling([loop for loop in needs.loops if loop not in long], error),
            unrolling(long, error, is_optional=True),
            can_wait=may_guess and not needs.numbers and all(loop in session.loops.open for loop in needs.loops),
        )
    known = MISSING if needs.data or needs.numbers else _evaluate(value, error)
    if known is MISSING and not or_missing:
        remedies.refuse(error)
    return known


def _count_of_parameters(length: Value) -> int:
    """A solver gives as many as it did in its trial, which `model(x, *fitted)` needs to know. Otherwise 0."""
    is_length = length.op is not None and length.op.primitive is primitives.dim
    count = current().libraries.solutions.get(length.op.operands[0], 0) if length.op and is_length else 0
    if count:
        reason = f"This has {{}} items, but the code that uses it was compiled for {count}."
        ops.require(ops.wrap(length) == count, ConversionError, reason, ops.wrap(length), fix="index its items.")
    return count


def unrolling(loops: list[Loop], cause: ConversionError, *, is_optional: bool = False) -> Decision:
    """The decision to unroll loops that are known to be the cause of this error."""
    reason = f"{cause.reason} Unrolling the loop around it would pass {SIZE_LIMIT}."
    value = Unrolling(copy.copy(cause), is_optional)
    value.error.reason = reason
    return current().plan.unrolled.at(*(loop.site for loop in loops), value=value)


def _evaluate(value: Value, error: ConversionError) -> Any:
    """Compute a value from constants. That its arrays are never written is checked once the Program is whole."""
    known: dict[Value, Any] = {}
    pending = [value]
    while pending:
        item = pending[-1]
        if isinstance(item, Constant):
            known[item] = item.data
        elif item.op is None and item.type == PYTHON_INT and current().is_scouting:
            known[item] = np.int64(0)  # a counter of a loop that is to be unrolled
        elif item not in known:
            if item.op is None or not is_computable(item.op):
                return MISSING
            if waiting := [operand for operand in item.op.operands if operand not in known]:
                pending += waiting
                continue
            with np.errstate(all="ignore"):
                known.update(zip(item.op.results, evaluate(item.op, [known[each] for each in item.op.operands])))
        pending.pop()
    current().assumed_constant += [(array, error) for array in known if is_reference(array)]
    return to_python(known[value], value.type)
