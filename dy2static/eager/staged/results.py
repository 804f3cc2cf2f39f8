"""The end of staging with Tensors: what may not have been written, and how those that leave join the tape."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dy2static.autodiff.emitting import into, mapped_list, new_list, push
from dy2static.autodiff.markers import is_stop
from dy2static.common.errors import Position
from dy2static.eager.core import functions, history, tape
from dy2static.eager.core.holders import UnnamedPart
from dy2static.eager.staged.loans import Loans, find_loans
from dy2static.eager.staged.outputs import Survey, restore
from dy2static.eager.staged.programs import Compiler, Differentiated, Results, YieldPlace, settle_views
from dy2static.eager.staged.state import STORED, Notes, refuse_at
from dy2static.eager.staged.tracking import with_tracking
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, flows, reachable
from dy2static.ir.host import Operand
from dy2static.ir.passes.cloning import Cloner
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.ir.types import OBJECT, ListType, element_of
from dy2static.ops.core.boxes import Model
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.tracing import tracing
from dy2static.staging.attempt.session import current
from dy2static.staging.stage import Staged
from dy2static.staging.values.materializing import Restorer


class _Finishing(Notes):
    def finish(self, staged: Any) -> Any:
        program = staged.program
        assert staged.result is not None
        loans = find_loans(self.leaves, program) if self.leaves else Loans()
        aliases = Aliases(program)
        _check_writes(self, program, aliases)
        _name_parameters(self, program)
        survey = Survey(self, program.body.yields, staged.result)
        sources = [origin for origin in self.sources if origin.source]
        if self.ran_backward or not aliases.written.isdisjoint(origin.value for origin in sources):
            sources = []
        outputs = [place for place, has_history in survey.arrays.items() if has_history and sources]
        stores = find_stores(self, program) if sources else []
        arrays = [program.body.yields[place] for place in survey.arrays]
        arrays += (store.op.operands[at] for store in stores for at in store.arrays)
        roots = list(map(aliases.roots, arrays))
        shared = set().union(*roots)
        viewed = [origin for origin in self.origins.values() if origin.source and origin.value in shared]
        may_repeat = bool(stores) or any(isinstance(array.type, ListType) for array in arrays)
        has_views = may_repeat or bool(viewed) or len(shared) < sum(map(len, roots))
        sources = sources if outputs or stores else []
        bits = {program.body.params.index(origin.value): origin.bit for origin in sources}
        tensors = [staged.guards.name(origin.source) for origin in (*sources, *viewed)]
        taped = _Taped(bits, tensors, outputs, stores, bool(self.stores), has_views, loans)
        return replace(staged, result=survey.restorer, taped=taped.bind if arrays or loans else None)


def notes() -> Notes:
    """Those of the present attempt. Staging calls their `finish` when it ends."""
    session = current()
    if not isinstance(session.tensors, Notes):
        session.tensors = _Finishing()
    return session.tensors


def _check_writes(notes: Notes, program: Program, aliases: Aliases) -> None:
    origins = {origin.value: origin for origin in notes.origins.values()}
    for target, position in notes.stores:
        for root in aliases.roots(target):
            if root in origins and origins[root].role == "leaf":
                refuse_at(position, functions.LEAF_WRITE, functions.WRITE_FIX)
            if root.op is None:
                reason = f"A value that needs a gradient is written to `{root.name}`, which outlives the call."
                refuse_at(position, reason, functions.WRITE_FIX)
    if notes.stores:
        views = collections.defaultdict(list)
        for op in program.body.walk():
            for source, view in [(op.operands[0], op.result)] if op.primitive.role is Role.VIEW else flows(op):
                views[source].append(view)
        detached = reachable(filter(is_stop, list(views)), views)
        for target, position in notes.stores:
            if target in detached:
                refuse_at(position, functions.DETACHED_WRITE, functions.WRITE_FIX)
    for value, origin in origins.items():
        if origin.role in ("computed", "detached") and value in aliases.written:
            writer = next(op for op in program.body.walk() if not op.blocks and value in aliases.written_by(op))
            reason = f"`{value.name}` is changed in place, but its memory has a history outside the compiled function."
            refuse_at(writer.position, reason, functions.WRITE_FIX)


def _name_parameters(notes: Notes, program: Program) -> None:
    """A Layer is loaded before its sublayers, so its names win."""
    captured, taken = set(program.captured), set[str]()
    unnamed = {id(o.source.value): o.value for o in notes.origins.values() if o.source and o.value in captured}
    for source, _ in current().objects.loaded.values():
        if isinstance(source.value, Model) and unnamed:
            tensors: dict[str, Any] = {}
            with tracing(None), contextlib.suppress(UnnamedPart):
                tensors = source.value.state_dict()
            state = {name: unnamed[id(tensor)] for name, tensor in tensors.items() if id(tensor) in unnamed}
            for tensor in tensors.values():
                unnamed.pop(id(tensor), None)
            prefix = "" if taken.isdisjoint(state) else f"{source.label}."
            for name, value in state.items():
                value.name = prefix + name
            taken.update(state)
            program.parameters += dict.fromkeys(state.values())


@dataclass(frozen=True)
class _Taped:
    """A call that gives Tensors. The yields at `outputs`, and what it `stores`, need a gradient.

    It holds nothing of the call that it was staged for, which it would keep alive.
    """

    bits: dict[int, int]  # of the sources, by their places among the Program's parameters
    tensors: list[str]  # the guards' variables for those, then for the Tensors that a result may be a view of
    outputs: list[int]
    stores: list[OutsideStore]
    writes_gradients: bool
    has_views: bool
    loans: Loans

    def bind(self, staged: Staged, compiler: Compiler) -> tuple[Staged, Callable[..., Any]]:
        """The run takes the real Tensors after the Program's inputs, and gives the call's result."""
        program, restorer = staged.program, staged.result
        assert restorer is not None
        count, split_at = len(staged.inputs), len(self.bits)
        sources, bits = list(self.bits), list(self.bits.values())
        whole = with_log(program, self.stores) if self.stores else program
        log = len(whole.body.yields) - 1
        outputs = [*self.outputs, *range(len(program.body.yields), log)]
        tracking = with_tracking(whole, self.bits, outputs) if self.writes_gradients and outputs else None
        pair = Differentiated(tracking.program if tracking else whole, sources, outputs, compiler) if outputs else None
        forward = pair.forward if pair else compiler(program)

        def run(*inputs: Any) -> Any:
            results = forward(*inputs[:count])
            if results is NotImplemented:
                return results
            result, tensors = restore(restorer, results)
            if self.stores:
                tensors |= results[log].tensors
            if tracking:
                for tensor, place in tensors.items():
                    tensor._history = tensor._history & ~STORED | tracking.bits(results, *place)
            own = settle_views(tensors, inputs[count + split_at :]) if self.has_views else tensors
            if pair:
                pair.link(results, inputs[count : count + split_at], own, bits)
            if tape.recorders.get():
                history.note_step(program.name, inputs[count:], tensors)
            return result

        staged = replace(staged, inputs=staged.inputs + self.tensors, result=None)
        return self.loans.around(staged, run) if self.loans else (staged, run)


# Stores outside, as in `self.state = h`. Each also appends its arrays to lists that the Program yields, and notes in a
# log which items its Tensors are.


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
        items = new_list(element_of(value.type))
    with into(here, position):
        if isinstance(value.type, ListType):
            mapped_list(given, target=items)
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
