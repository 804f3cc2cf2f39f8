"""Lets ops that have run be run again, to the same results and with no effect.

First run:  kept = copy(u)                 Replay(kept, draws):  u = copy(kept)
            for ...:                                             for ...:
                r = rng.normal()                                     r = draws[cursor]; cursor += 1
                draws.append(r)                                      u += r
                print(r); u += r
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dy2static.autodiff.activity import Activity
from dy2static.autodiff.assumptions import check_inputs
from dy2static.autodiff.edits import Edits
from dy2static.autodiff.emitting import as_list, in_memory, inline, into, mapped_list, new_list, push, store
from dy2static.autodiff.markers import alias
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.region import Stretch
from dy2static.autodiff.transform import analyse
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_reference, written_operands, written_within
from dy2static.ir.analysis.queries import has_effects, holds_floats, used_within
from dy2static.ir.host import RAISE
from dy2static.ir.naming import op_name
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import Cloner, substitute
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import OBJECT, ListType, TensorType
from dy2static.ir.warned import WARN
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.emission import emit_write
from dy2static.ops.core.integers import plus
from dy2static.ops.core.symbols import Result, Symbol, to_value
from dy2static.ops.core.tracing import current


class Replay:
    """`program` gives the outputs from the `inputs`, which the ops used from before them, and then the `logs`.

    The sources are the first inputs. `record` must be called for the first run to give what the Program takes.
    """

    def __init__(self, stretches: Sequence[Stretch], outputs: Sequence[Value], sources: Sequence[Value]) -> None:
        self._stretches = stretches
        self._memory = analyse(stretches, outputs, sources)
        self._region = self._memory.region
        self._cloner, top = Cloner(), self._region.top
        self.program = Program("replay", self._cloner.block(top))
        aliases = Aliases(self._region.program)
        self.written = [value for value in top.params if value in aliases.written]
        active = Activity(self._memory, sources or list(filter(holds_floats, top.params)))
        # A log would hide that a derivative has to pass through these.
        self.opaque = [op for op in self._region.ops if _is_logged(op) and _has_active_object(op, active)]
        if sources and self.opaque:
            refuse(self.opaque[-1])
        opening, body = Block(), self.program.body
        originals = dict(zip(body.walk(), self._region.ops))
        logs: dict[Value, tuple[Op, Value]] = {}
        with into(opening):
            copies = {param: _copied(Symbol(param)).value for param in self._cloner.use(self.written)}
        substitute(body, copies)
        for block in self.program.blocks:
            if not any(op_name(op) == RAISE for op in block.ops):  # the first run did not come this way
                block.ops = [new for op in block.ops for new in _without_effect(op, originals[op], opening, logs)]
        body.ops[:0] = opening.ops
        body.params += logs
        remove_dead_code(self.program)
        used = set(used_within(body))
        self.inputs = [value for value in top.params if value in sources or self._cloner.values[value] in used]
        self._logged = [outcome for log, outcome in logs.items() if log in used]
        self.logs = [log for log in logs if log in used]
        body.params = [*self._cloner.use(self.inputs), *self.logs]
        self.source_count = len(sources)
        # By its copy, each value that the first run gave at the top level.
        self.firsts = {self._cloner.values[value]: value for op in top.ops for value in op.results}

    @np.errstate(all="ignore")
    def record(self, *, keeps_all: bool = False) -> list[Value]:
        """Add to the first run what keeps the Program's arguments, and give those.

        Memory that the ops do not write is kept only with `keeps_all`, for a replay after other code has run.
        """
        edits, memory = Edits(self._region), self._memory
        with edits.at_start():
            written = list(filter(memory.is_written, self._region.top.params))
            check_inputs(Activity(memory, list(filter(holds_floats, written))))
            kept = [_copied(Symbol(v)).value if keeps_all or v in self.written else v for v in self.inputs]
            logs = [new_list(log.type.item) for log in self.logs if isinstance(log.type, ListType)]
        for log, (op, outcome) in zip(logs, self._logged):
            with edits.after(op):
                copy = _copied(Symbol(outcome))  # a list cannot hold lists, so Python holds those
                push(log, Symbol(as_list(copy.value, OBJECT)) if isinstance(outcome.type, ListType) else copy)
        edits.apply(self._stretches)
        return [*kept, *(log.value for log in logs)]

    def run(self, arguments: Sequence[Value]) -> Run:
        """Append a replay."""
        block = current().builder.open_blocks[-1]
        sources = [alias(Symbol(value)).value for value in arguments[: self.source_count]]
        start, cloner = len(block.ops), inline(self.program, [*sources, *arguments[self.source_count :]])
        firsts = {cloner.values[copy]: value for copy, value in self.firsts.items() if copy in cloner.values}
        return Run((block, start), sources, cloner.use(self.program.outputs), firsts)


class Run:
    """A replay that has been appended. `firsts` has what the first run gave for its values at the top level."""

    def __init__(self, stretch: Stretch, sources: list[Value], outputs: list[Value], firsts: dict[Value, Value]):
        self.stretch, self.sources, self.outputs, self._firsts = stretch, sources, outputs, firsts

    def reuse_first_run(self) -> None:
        """Once it is differentiated, have it read the first run's values wherever those are still the same.

        Nothing may have been written between the two.
        """
        block, start = self.stretch
        ops = block.ops[start:]
        group = Aliases(Program("replay", Block(ops=ops))).group
        last_write = {group(value): place for place, op in enumerate(ops) for value in written_within(op)}
        settling = defaultdict(list)
        for value in self._firsts:
            settling[last_write.get(group(value), -1)].append(value)
        settled: dict[Value, Value] = {}
        for place, op in enumerate(ops):
            settled.update((value, self._firsts[value]) for value in settling[place - 1])
            substitute(Block(ops=[op]), settled)


def _copied(x: Result) -> Result:
    if isinstance(to_value(x).type, ListType):
        return mapped_list(x, _copied)
    return copy_of(x) if is_reference(to_value(x)) else x


def _is_logged(op: Op) -> bool:
    return has_effects(op) and op_name(op) != "numpy.ndarray.tolist"  # whose only effect is that its list is new


def _has_active_object(op: Op, active: Activity) -> bool:
    is_active = any(value in active for value in (*op.results, *written_operands(op)))
    return is_active and any(v in active and not isinstance(v.type, TensorType) for v in (*op.operands, *op.results))


def _without_effect(op: Op, original: Op, opening: Block, logs: dict[Value, tuple[Op, Value]]) -> list[Op]:
    """The ops that read from logs what an effect gave and wrote."""
    if not _is_logged(op):
        return [] if op_name(op) == WARN else [op]
    reading, outcomes = Block(), [*op.results, *written_operands(op)]
    if not outcomes:
        return []
    with into(opening):
        cursor = in_memory(np.int64(0))
    with into(reading, op.position):
        place = unwrap_0d(cursor)
        emit_write(primitives.set_item, cursor, plus(place, 1))
        read = []
        for outcome, first in zip(outcomes, [*original.results, *written_operands(original)]):
            held = outcome.type if isinstance(outcome.type, TensorType) else OBJECT
            log = Value(ListType(held.with_new_dims() if isinstance(held, TensorType) else held))
            logs[log] = original, first
            (logged,) = current().builder.append(primitives.list_get, [log, to_value(place)], [held])
            read.append(_dependent(as_list(logged, outcome.type) if held != outcome.type else logged, op))
        for result, value in zip(op.results, read):
            assert value.op is not None
            value.op.results, result.op = [result], value.op
        for target, value in zip(written_operands(op), read[len(op.results) :]):
            store(Symbol(target), unwrap_0d(Symbol(value)))
    return reading.ops


def _dependent(logged: Value, effect: Op) -> Value:
    """A copy that depends on the effect's operands, so that to differentiate through it is still refused."""
    if not isinstance(logged.type, TensorType):
        return logged
    inputs = list(filter(holds_floats, effect.operands))
    attrs = {"results": 1, "inputs": len(inputs), "name": op_name(effect), "rule": None}
    return current().builder.append(primitives.custom_vjp, [logged, *inputs], [logged.type], (), **attrs)[0]
