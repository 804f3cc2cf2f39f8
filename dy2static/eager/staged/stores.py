"""Lets a Tensor that a compiled function stores outside, as in `self.state = h`, join the tape as a result does.

Each store also appends its arrays to lists that the Program yields, and notes in a log which items its Tensors are.
"""

from __future__ import annotations

import collections
import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dy2static.autodiff.emitting import into, list_item, list_length, new_list, push, repeat
from dy2static.common.errors import Position
from dy2static.eager.staged.outputs import Survey, restore
from dy2static.eager.staged.programs import Results, YieldPlace
from dy2static.eager.staged.state import Notes
from dy2static.ir import primitives
from dy2static.ir.host import Operand
from dy2static.ir.passes.cloning import Cloner
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import OBJECT, ListType
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.symbols import Symbol
from dy2static.staging.values.materializing import Restorer


class OutsideStore(NamedTuple):
    """An op that builds a value for Python to keep. The operands at `arrays` may need a gradient."""

    op: Op
    restorer: Restorer
    arrays: list[int]


@dataclass
class Log:
    tensors: Results = field(default_factory=dict)
    lengths: collections.Counter[int] = field(default_factory=collections.Counter)  # of the lists, so far


def find_stores(notes: Notes, program: Program) -> list[OutsideStore]:
    calls = [op for op in program.body.walk() if op.primitive is primitives.host and op.attrs["call"].retains]
    kept = {operand for op in calls for operand in op.operands}
    stores = []
    for op in calls:
        if isinstance(restorer := op.attrs["call"].function, Restorer) and op.result in kept:
            survey = Survey(notes, op.operands, restorer)
            if arrays := [at for at, has_history in survey.arrays.items() if has_history]:
                stores.append(OutsideStore(op, survey.restorer, arrays))
    return stores


def with_log(program: Program, stores: list[OutsideStore]) -> Program:
    """A copy that also yields the lists, and last of all the `Log`."""
    cloner, opening, position = Cloner(), Block(), Position(program.name, 0, "")
    logged = Program(program.name, cloner.block(program.body), cloner.use(program.captured))
    twins, before = dict(zip(program.body.walk(), logged.body.walk())), collections.defaultdict[Op, Block](Block)
    with into(opening, position):
        (log,) = host_call(f"{__name__}.Log", Log, (), {}, [OBJECT], effects=True)
    for store in stores:
        op, places = twins[store.op], {}
        for at in store.arrays:
            places[at] = len(logged.body.yields)
            logged.body.yields.append(_listed(op.operands[at], opening, before[op], position))
        call, build = op.attrs["call"], functools.partial(_build, store.restorer, places)
        op.attrs = {"call": replace(call, function=build, args=(Operand(len(op.operands)), *call.args))}
        op.operands.append(log)
    for block in logged.blocks:
        block.ops = [new for op in block.ops for new in (*before[op].ops, op)]
    logged.body.ops[:0] = opening.ops
    logged.body.yields.append(log)
    return logged


def _listed(value: Value, opening: Block, here: Block, position: Position) -> Value:
    """A list that gains the value, or its items, each time that `here` runs."""
    given = Symbol(value)
    with into(opening, position):
        items = new_list(value.type.item if isinstance(value.type, ListType) else value.type)
    with into(here, position):
        if isinstance(value.type, ListType):
            repeat(list_length(given), lambda index: push(items, list_item(given, index)))
        else:
            push(items, given)
    return items.value


def _build(restorer: Restorer, places: dict[int, int], log: Log, *data: Any) -> Any:
    built, tensors = restore(restorer, data)
    for tensor, (at, index) in tensors.items():
        if at in places:
            log.tensors[tensor] = YieldPlace(places[at], log.lengths[places[at]] + (index or 0))
    for at, place in places.items():
        log.lengths[place] += len(data[at]) if type(data[at]) is list else 1
    return built
