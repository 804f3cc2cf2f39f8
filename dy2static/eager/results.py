"""The end of staging a function that met Tensors: what it may not have written, and how its results join the tape."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dy2static import ops
from dy2static.autodiff.markers import is_stop
from dy2static.autodiff.staged import reached
from dy2static.eager import functions, history, tape
from dy2static.eager.history import Tracked
from dy2static.eager.notes import EVERY_BIT, Notes, Origin, refuse_at
from dy2static.eager.programs import Compiler, Differentiated, is_inexact, settle_views
from dy2static.ir.aliases import Aliases, flows, reachable
from dy2static.ir.program import Program, Role, Value
from dy2static.ops.boxes import Model
from dy2static.staging.exporting import Restorer
from dy2static.staging.forms import Compound, Either, Exact, Form
from dy2static.staging.session import current
from dy2static.staging.stage import Staged

_RESTORED = 0  # the key, which is no object's id, under which `restore` lists the Tensors that it makes


@dataclass(eq=False)
class _Result(Compound):
    """A Tensor among the results.

    `places` are those among the yields that carry its array, and `stored` holds the bits of its history that a store
    through another view may have left out.
    """

    places: Sequence[int] = ()
    stored: int = 0

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        array, bits = self.parts
        options = [next(data) for _ in self.places]
        chosen = array.restore(iter(options), made)
        tensor = self.layout.cls._of(chosen, bits.restore(data, made) | self.stored)
        if self.identity is not None and made.setdefault(self.identity, tensor) is not tensor:
            return made[self.identity]
        made.setdefault(_RESTORED, {})[tensor] = next(at for at, each in zip(self.places, options) if each is chosen)
        return tensor


class _Survey:
    """Finds the yields that are the arrays of Tensors, and those among them that may need a gradient."""

    def __init__(self, notes: Notes, program: Program, restorer: Restorer) -> None:
        self._notes, self._yields, self._places = notes, program.body.yields, iter(restorer.order)
        self.arrays: dict[int, bool] = {}
        self.restorer = Restorer(self._visit(restorer.form), restorer.order)

    def _visit(self, form: Form) -> Form:
        if isinstance(form, Either):
            next(self._places)
            return replace(form, options=list(map(self._visit, form.options)))
        if isinstance(form, Compound) and not issubclass(form.layout.cls, Tracked):
            return replace(form, parts=list(map(self._visit, form.parts)))
        places = [next(self._places) for _ in form.types()]
        if not isinstance(form, Compound):
            return form
        if form.identity in self._notes.origins:
            reason = "A leaf that the compiled function made cannot leave it, since its `grad` would stay behind."
            refuse_at(None, reason, "return its `.grad` or `.detach()`, or make the leaf outside.")
        array, bits = form.parts
        places = places[: len(array.types())]
        inexact = [place for place in places if is_inexact(self._yields[place])]
        stored = EVERY_BIT if self._notes.stores and inexact and self._is_active(inexact) else 0
        has_history = bool(stored) or not isinstance(bits, Exact) or bool(bits.value)
        for place in places:
            self.arrays[place] = self.arrays.get(place, False) or (has_history and place in inexact)
        return _Result(form.layout, form.parts, identity=form.identity, places=places, stored=stored)

    def _is_active(self, places: list[int]) -> bool:
        sources = [ops.Symbol(origin.value) for origin in self._notes.sources if origin.source]
        return any(reached([ops.Symbol(self._yields[place]) for place in places], sources))


def finish(notes: Notes, staged: Staged) -> Staged:
    program = staged.program
    assert staged.result is not None
    aliases = Aliases(program)
    _check_writes(notes, program, aliases)
    _name_parameters(notes, program)
    survey = _Survey(notes, program, staged.result)
    sources = [origin for origin in notes.sources if origin.source]
    is_linkable = not notes.ran_backward and aliases.written.isdisjoint(origin.value for origin in sources)
    outputs = [place for place, has_history in survey.arrays.items() if has_history and sources and is_linkable]
    roots = [aliases.roots(program.body.yields[place]) for place in survey.arrays]
    shared = set().union(*roots)
    viewed = [origin for origin in notes.origins.values() if origin.source and origin.value in shared]
    has_views = bool(viewed) or len(shared) < sum(map(len, roots))
    taped = _Taped(sources if outputs else [], outputs, viewed, has_views)
    return replace(staged, result=survey.restorer, taped=taped.bind if survey.arrays else None)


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
    for source, _ in current().ledger.loaded.values():
        if isinstance(source.value, Model) and unnamed:
            with ops.tracing.tracing(None):
                state = {name: unnamed[id(t)] for name, t in source.value.state_dict().items() if id(t) in unnamed}
                for tensor in source.value.state_dict().values():
                    unnamed.pop(id(tensor), None)
            prefix = "" if taken.isdisjoint(state) else f"{source.label}."
            for name, value in state.items():
                value.name = prefix + name
            taken.update(state)
            program.parameters += dict.fromkeys(state.values())


@dataclass(frozen=True)
class _Taped:
    """A call that gives Tensors. The yields at `outputs` need a gradient for `sources`."""

    sources: list[Origin]
    outputs: list[int]
    viewed: list[Origin]  # those that a result may be a view of
    has_views: bool

    def bind(self, staged: Staged, compiler: Compiler) -> tuple[Staged, Callable[..., Any]]:
        """The run takes the real Tensors after the Program's inputs, and gives the call's result."""
        program, restorer = staged.program, staged.result
        assert restorer is not None
        count, split_at = len(staged.inputs), len(self.sources)
        places: dict[Value, int] = {value: place for place, value in enumerate(program.body.params)}
        sources, bits = [places[each.value] for each in self.sources], [each.bit for each in self.sources]
        pair = Differentiated(program, sources, self.outputs, compiler) if self.outputs else None
        forward = pair.forward if pair else compiler(program)

        def run(*inputs: Any) -> Any:
            results = forward(*inputs[:count])
            if results is NotImplemented:
                return results
            made: dict[int, Any] = {}
            result = restorer.form.restore(map(results.__getitem__, restorer.order), made)
            tensors = made.get(_RESTORED, {})
            own = settle_views(tensors, inputs[count + split_at :]) if self.has_views else tensors
            if pair:
                pair.link(results, inputs[count : count + split_at], own, bits)
            if tape.recorders.open:
                history.note_step(program.name, inputs[count:], tensors)
            return result

        tensors = [staged.guards.name(origin.source) for origin in (*self.sources, *self.viewed)]
        return replace(staged, inputs=staged.inputs + tensors, result=None), run
