"""The end of staging a function that met Tensors: what it may not have written, and how its results join the tape."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from dy2static.autodiff.markers import is_stop
from dy2static.eager.core import functions, history, tape
from dy2static.eager.core.holders import UnnamedPart
from dy2static.eager.staged.loans import Loans, find_loans
from dy2static.eager.staged.outputs import Survey, restore
from dy2static.eager.staged.programs import Compiler, Differentiated, settle_views
from dy2static.eager.staged.state import STORED, Notes, refuse_at
from dy2static.eager.staged.stores import OutsideStore, find_stores, with_log
from dy2static.eager.staged.tracking import with_tracking
from dy2static.ir.analysis.aliases import Aliases, flows, reachable
from dy2static.ir.program import Program, Role
from dy2static.ir.types import ListType
from dy2static.ops.core.boxes import Model
from dy2static.ops.core.tracing import tracing
from dy2static.staging.attempt.session import current
from dy2static.staging.stage import Staged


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
