"""Refusals, by what could cure them. Staging adopts the first remedy that is new, and tries again.

for row in x:                   # reads the data, so it would be no better known unrolled
    total += row.sum()
for i in range(10):
    steps.append(lambda: i)     # `refuse`: no list that grows holds functions. Remedy: unroll this loop
if n > 3:
    unknown(total)              # `refuse_line`. Remedy: specialise on `n`, which may rule the line out
unknown(total)                  # `refuse_line`, with no remedy
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import NoReturn

from dy2static.common.errors import ConversionError, data_refusal
from dy2static.staging.attempt.dependencies import is_from_data, needs_of
from dy2static.staging.attempt.plan import EVERYWHERE, SHORT_LOOP, Decision, Generalised, Loop, Unrolling
from dy2static.staging.attempt.session import current


def refuse(error: ConversionError, *first: Decision) -> NoReturn:
    """Refuse for want of knowing a value, a type or a length. `first` are remedies that only the caller knows."""
    _refuse(error, filter(_hides_something, current().loops.staged), first)


def refuse_data(reason: str, fix: str) -> NoReturn:
    """Refuse what is done with lists, dicts, strings or objects."""
    refuse(data_refusal(reason, fix))


def refuse_use_of(error: ConversionError) -> NoReturn:
    """Refuse with an error that was put off until a value is used. What made the value may have left a remedy."""
    refuse(copy.copy(error), *current().remedies_for.get(error, []))


def refuse_line(error: ConversionError) -> NoReturn:
    """Refuse what no values would make right. It can only be skipped."""
    if current().is_always_reached:
        current().reject(error)
    refuse(error)


def refuse_program(error: ConversionError) -> NoReturn:
    """Refuse because of the ops staged so far, such as which arrays they may share. Any loop can be the cause."""
    _refuse(error, current().loops.staged)


def refuse_misuse(error: ConversionError) -> NoReturn:
    """Refuse what would be as wrong in every iteration of a loop. Only a number's value may rule the line out."""
    _refuse(error, None)


def _hides_something(loop: Loop) -> bool:
    """Whether the code after the loop would know more if it were unrolled."""
    results = current().loops.plain.get(loop)
    return results is None or not all(map(is_from_data, results))


def _refuse(error: ConversionError, suspects: Iterable[Loop] | None, first: Iterable[Decision] = ()) -> NoReturn:
    session = current()
    plan = session.plan
    numbers = {cause.key for causes in session.causes.values() for cause in causes if isinstance(cause, Generalised)}
    tests = map(needs_of, session.conditions if numbers else [])
    enclosing = [loop for loop in session.loops.open if loop.can_unroll and suspects is not None]
    loops = enclosing[-1:] or [loop for loop in suspects or () if loop.counted and loop.is_within(SHORT_LOOP)]
    must_handle = session.history.is_in_part and session.has_object_code  # or a run might be refused midway
    session.reject(
        error,
        *first,
        Decision(plan.specialised, {key for needs in tests if not needs.data for key in needs.numbers}),
        Decision(plan.unrolled, [loop.site for loop in loops if not plan.unrolled.get(loop.site)], Unrolling(error)),
        Decision(plan.specialised, numbers),
        Decision(plan.handles_nothing, [EVERYWHERE] if session.exceptions.has_handled and not must_handle else []),
        Decision(plan.one_dtype, [EVERYWHERE] if session.keeps_dtypes_apart else []),
        Decision(plan.repeats_while_staging, [EVERYWHERE] if session.loops.has_long_repeat else []),
    )
