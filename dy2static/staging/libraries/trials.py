"""Tries a library's function on examples, to learn what it returns, writes and calls back."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.host import fill
from dy2static.ir.types import Dim
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current
from dy2static.staging.libraries import examples
from dy2static.staging.libraries.arguments import Arguments, refuse
from dy2static.staging.libraries.callbacks import Callback, Spy, Trial, Unseen
from dy2static.staging.libraries.examples import Examples


@dataclass
class Outcome:
    given: list[Any]
    changed: list[int] = field(default_factory=list)
    result: Any = None
    error: Exception | None = None


def try_out(function: Any, template: Any, arguments: Arguments) -> Outcome:
    """The first trial that succeeds and has called every callback, or else the first of all."""
    values = [part.value for part in arguments.parts if isinstance(part, ops.Symbol)]
    failures, incomplete = [], []
    shapes = [
        getattr(part.example, "shape", ()) for part in arguments.parts if not isinstance(part, (ops.Symbol, Callback))
    ]
    known = [each for value in values for each in value.tensor.shape if isinstance(each, int)]
    of_objects = [each for shape in shapes if type(shape) is tuple for each in shape]
    is_open = any(isinstance(each, Dim) for value in values for each in value.tensor.shape)
    lengths = dict.fromkeys([*of_objects, examples.USUAL, *(known if is_open else ())])
    for may_shrink, name, usual in itertools.product((True, False), examples.FILLS, lengths):
        data = Examples(name, values, may_shrink=may_shrink, usual=usual)
        for is_level in (True, False)[: 1 + bool(arguments.callbacks)]:
            outcome = _trial(function, template, arguments, data, is_level)
            if outcome.error:
                failures.append(outcome)
            elif all(each.variants or each.is_handed_back for each in arguments.callbacks):
                return outcome
            else:
                incomplete.append(outcome)
        if incomplete:
            refuse(arguments.name, "keeps a function or an object of yours, or uses it only now and then")
        if (name, usual) == (examples.FILLS[-1], [*lengths][-1]) and not data.is_shrunk:
            break
    if current().history.is_in_part or any(not each.variants for each in arguments.callbacks):
        refuse(arguments.name, f"fails on examples of these arguments ({failures[0].error!r})")
    return failures[0]


def _trial(function: Any, template: Any, arguments: Arguments, data: Examples, is_level: bool) -> Outcome:
    def example(part: Any) -> Any:
        if isinstance(part, Callback):
            return Spy(part, trial)
        if isinstance(part, ops.Symbol):
            return (
                made.copy("F" if arguments.is_fortran else "C")
                if isinstance(made := data.of(part.value), np.ndarray)
                else made
            )
        if part.example is None:
            refuse(arguments.name, "cannot be tried on a copy of this object")
        return part.example

    while True:
        current().count_step()
        trial = Trial(arguments.callbacks, data.known_length, is_level)
        outcome = Outcome(list(map(example, arguments.parts)))
        args, kwargs = fill(template, outcome.given)
        try:
            outcome.result = examples.unnoticed(functools.partial(function, *args, **kwargs))
        except Unseen:
            pass
        except Exception as error:
            current().pass_interruption(error)
            outcome.error = error
        if trial.unseen is None:
            break
        trial.unseen.learn()
    for place, (part, given) in enumerate(zip(arguments.parts, outcome.given)):
        if is_array(part) and not examples.is_same(data.of(part.value), given):
            outcome.changed.append(place)
    if any(isinstance(part, Spy) for part in itertools.islice(objects.reachable(outcome.result), 2000)):
        refuse(arguments.name, "keeps a function or an object of yours")
    return outcome
