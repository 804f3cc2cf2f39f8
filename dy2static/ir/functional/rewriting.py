"""Rewrites a Program so that nothing in it is changed in place.

Before:  row = slice(x, i)        After:  x1 = with_slice(x, y, i)
         write(row, y)                    total = reduce(x1)
         total = reduce(x)

A write makes the next version of its base, and every later read takes its view of that. The bases that a
branch or loop writes become further results or state of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_loop, is_reference, loop_state
from dy2static.ir.analysis.queries import always_fails
from dy2static.ir.builder import Builder
from dy2static.ir.functional import updates
from dy2static.ir.functional.paths import is_same_index, sole_origins, stopping_blocks
from dy2static.ir.functional.sharing import Fact, May, Sharing
from dy2static.ir.functional.views import Reference, reshape_is_view, written_back
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.ir.types import ListType, Type, accepts


@dataclass(frozen=True)
class Functional:
    """A Program with no writes. After the original's yields come the final versions of the parameters it writes.

    `written` has the place of each such parameter, and a line that writes it.
    """

    program: Program
    written: dict[int, Position | None]


def functionalize(program: Program) -> Functional:
    """The same computation on values, for input arrays that are C-contiguous and do not overlap.

    It raises `ConversionError` where an array is read that a write may or may not have changed.
    """
    return _Rewriter(program).run()


@dataclass
class _Memory:
    """Each base's newest version, the views taken of versions, and what else may be true."""

    versions: dict[Value, Value] = field(default_factory=dict)
    views: dict[tuple[Op, Value], Value] = field(default_factory=dict)
    sharing: Sharing = field(default_factory=Sharing)

    def copy(self) -> _Memory:
        return _Memory(dict(self.versions), dict(self.views), Sharing(self.sharing.facts))


@dataclass
class _LoopSummary:
    """What holds at the start of any iteration. It only grows, and is kept, so that nested loops settle quickly."""

    written: list[Value] = field(default_factory=list)
    sharing: Sharing = field(default_factory=Sharing)


class _Rewriter:
    def __init__(self, source: Program) -> None:
        self._source, self._aliases = source, Aliases(source)
        self._origins = {
            value: origin for value, origin in sole_origins(source).items() if not self._aliases.is_immutable(value)
        }
        self._position: Position | None = None
        self._builder = Builder(Program(source.name), lambda: self._position)
        self._memory = _Memory()
        self._values: dict[Value, Value] = {}  # for what never changes
        self._references: dict[Value, Reference] = {}  # for what may
        self._homes: dict[Value, tuple[Value, Value]] = {}  # the list and index where an item was found
        self._loops: dict[Op, _LoopSummary] = {}
        self._ruled_out: set[Block] = set()  # the sides of branches that lead out of a loop that is being settled
        self._written_at: dict[Value, Position | None] = {}

    def run(self) -> Functional:
        body, program = self._source.body, self._builder.program
        program.body.params = self._parameters(body.params)
        program.captured = [new for old, new in zip(body.params, program.body.params) if old in self._source.captured]
        self._ops(body)
        self._position = None
        written = {
            place: self._written_at.get(old)
            for place, (old, new) in enumerate(zip(body.params, program.body.params))
            if self._memory.versions.get(old, new) is not new or self._memory.sharing.holds(May.BE_STALE, old)
        }
        program.body.yields = [self._read(value) for value in (*body.yields, *(body.params[at] for at in written))]
        remove_dead_code(program)
        return Functional(program, written)

    # Values and versions

    def _bind(self, values: Sequence[Value], contents: Sequence[Value]) -> None:
        for value, first in zip(values, contents):
            if is_reference(value) and not self._aliases.is_immutable(value):
                self._references[value], self._memory.versions[value] = Reference(value), first
            else:
                self._values[value] = first

    def _parameters(self, values: Sequence[Value]) -> list[Value]:
        params = [Value(value.type, name=value.name) for value in values]
        self._bind(values, params)
        return params

    def _reference(self, value: Value) -> Reference | None:
        return self._references.get(self._origins.get(value, value))

    def _peek(self, value: Value) -> Value:
        """The newest version, which may be stale."""
        reference = self._reference(value)
        if reference is None:
            value = self._origins.get(value, value)
            return self._values.get(value, value)
        return self._along(reference)[-1]

    def _read(self, value: Value) -> Value:
        reference = self._reference(value)
        if reference and self._memory.sharing.holds(May.BE_STALE, reference.base):
            raise self._ambiguity(reference.base)
        return self._peek(value)

    def _along(self, reference: Reference) -> list[Value]:
        """The newest version of the base, and of each view in turn."""
        chain = [self._memory.versions[reference.base]]
        for view in reference.views:
            if (view, chain[-1]) not in self._memory.views:
                (taken,) = self._copy(view, [chain[-1], *map(self._peek, view.operands[1:])])
                self._memory.views[view, chain[-1]] = taken
            chain.append(self._memory.views[view, chain[-1]])
        return chain

    def _ambiguity(self, base: Value) -> ConversionError:
        if base in self._source.body.params:
            other = f"`{base.name}`"
        else:
            other = f"what line {self._position.line} reads" if self._position else "a result"
        return ConversionError(
            f"Whether this write also changes {other} depends on the data, since the two may share memory. "
            "That cannot be expressed without writing in place.",
            "write to each array by its own name, in the branch that chooses it. If the other need not see the write, "
            "write to a `.copy()`.",
            self._memory.sharing.facts[Fact(May.BE_STALE, base)],
        )

    def _copy(
        self, op: Op, operands: Sequence[Value], types: Sequence[Type] | None = None, blocks: Sequence[Block] = ()
    ) -> list[Value]:
        types = [result.type for result in op.results] if types is None else types
        copy = Op(op.primitive, operands, dict(op.attrs), types, blocks, op.position)
        copy.intercepts = op.intercepts
        self._builder.open_blocks[-1].ops.append(copy)
        return copy.results

    # Ops without blocks

    def _ops(self, block: Block) -> None:
        for op in block.ops:
            self._position = op.position
            if op.primitive is primitives.if_:
                self._branch(op)
            elif is_loop(op):
                self._loop(op)
            elif op.primitive is primitives.dim:
                self._bind(op.results, self._copy(op, [self._peek(op.operands[0])]))
            elif op.primitive.role is Role.WRITE:
                self._change(op)
            elif op.primitive.role is Role.VIEW and is_reference(op.result) and self._reference(op.operands[0]):
                self._view(op)
            else:
                self._compute(op)
            if always_fails(op):
                self._memory.sharing = Sharing()  # nothing goes on from here

    def _compute(self, op: Op) -> None:
        call = op.attrs["call"] if op.primitive is primitives.host else None
        if call and (call.writes or (call.retains and any(map(self._reference, op.operands)))):
            raise ConversionError(
                f"`{call.name}` runs in Python, where it may change or keep an array or list of the compiled code.",
                "do that outside the function, or use a form that returns a new array.",
                op.position,
            )
        self._bind(op.results, self._copy(op, list(map(self._read, op.operands))))
        items = self._reference(op.operands[0]) if op.primitive is primitives.list_get else None
        if items and op.result in self._references:
            self._homes[op.result] = items.base, self._peek(op.operands[1])
            self._refer(op.result, items)

    def _refer(self, holder: Value, source: Reference) -> None:
        sharing = self._memory.sharing
        sharing.share(holder, source.base)
        if not source.keeps_c_order or sharing.holds(May.BE_STRIDED, source.base):
            sharing.add(May.BE_STRIDED, holder)

    def _view(self, op: Op) -> None:
        viewed = self._reference(op.operands[0])
        assert viewed is not None
        is_view: bool | None = True
        if op.primitive is primitives.reshape:
            is_contiguous = not self._memory.sharing.holds(May.BE_STRIDED, viewed.base)
            is_view = reshape_is_view(op, viewed, base_is_contiguous=is_contiguous)
        if is_view:
            self._references[op.result] = Reference(viewed.base, (*viewed.views, op))
            return
        self._compute(op)
        if is_view is None:
            self._refer(op.result, viewed)

    def _change(self, op: Op) -> None:
        target, operands = self._reference(op.operands[0]), list(map(self._read, op.operands))
        if target is None or self._puts_back(op, target):
            return  # with no target, the array has no value, so this is never reached
        if op.primitive is not primitives.write:
            contents = self._builder.emit(updates.update_for(op.primitive), *operands, **op.attrs)
        elif operands[1].tensor.is_array or (target.views and target.views[-1].primitive in updates.UPDATE_FOR):
            contents = operands[1]
        else:
            contents = self._builder.emit(primitives.full, operands[1], *self._builder.dims(operands[0]))
        for view, viewed in reversed(list(zip(target.views, self._along(target)))):
            contents = written_back(self._builder, view, viewed, list(map(self._peek, view.operands[1:])), contents)
        self._advance(target.base, contents)
        if isinstance(target.base.type, ListType):
            self._after_list_change(target.base, self._reference(op.operands[1]))
        else:
            self._after_write(target.base)

    def _puts_back(self, op: Op, items: Reference) -> bool:
        """Whether the op stores an item where it already is, as `items[i] += y` does."""
        item = self._reference(op.operands[1]) if op.primitive is primitives.list_set else None
        if item is None or item.views or (home := self._home_of(item.base)) is None:
            return False
        return home[0] is items.base and is_same_index(home[1], self._peek(op.operands[2]))

    def _home_of(self, base: Value) -> tuple[Value, Value] | None:
        return None if self._memory.sharing.holds(May.HAVE_MOVED, base) else self._homes.get(base)

    def _advance(self, base: Value, version: Value) -> None:
        if not accepts(base.type, version.type):
            (version,) = self._builder.append(
                primitives.reshape, [version, *self._builder.dims(self._memory.versions[base])], [base.type]
            )
        self._memory.versions[base] = version
        self._written_at.setdefault(base, self._position)

    def _after_write(self, base: Value) -> None:
        sharing = self._memory.sharing
        others = sharing.partners(May.SHARE, base)
        if home := self._home_of(base):
            items, index = home
            if not sharing.holds(May.SHARE, items, items):
                versions = self._memory.versions
                self._advance(items, self._builder.emit(updates.list_with_set, versions[items], versions[base], index))
                others = [other for other in others if other is not items]
        for other in others:
            if other is not base:
                sharing.add(May.BE_STALE, other, position=self._position)

    def _after_list_change(self, items: Value, entered: Reference | None) -> None:
        sharing = self._memory.sharing
        for other in sharing.partners(May.BE_SAME_LIST, items):
            sharing.add(May.BE_STALE, other, position=self._position)
        for other in sharing.partners(May.SHARE, items):
            if other in self._homes:
                sharing.add(May.HAVE_MOVED, other)
        if entered:
            self._refer(items, entered)

    # Control flow

    @contextmanager
    def _inside(self, block: Block, memory: _Memory) -> Iterator[None]:
        outer, position, self._memory = self._memory, self._position, memory
        with self._builder.inside(block):
            yield
        self._memory, self._position = outer, position

    def _pass_on(self, sources: Sequence[Value], destinations: Sequence[Value], outer: _Memory) -> Sharing:
        """What may be true once the values are passed on, of the destinations and of the bases of `outer`."""
        pairs = [(self._reference(source), destination) for source, destination in zip(sources, destinations)]
        moves = [(source, destination) for source, destination in pairs if source]
        after = self._memory.sharing.passed_on(((s.base, d) for s, d in moves), outer.versions.__contains__)
        for source, destination in moves:
            if not source.keeps_c_order:
                after.add(May.BE_STRIDED, destination)
        return after

    def _joined(self, op: Op, values: Sequence[Value]) -> list[Value]:
        """Of values that correspond to the op's results, those that it does more with than pass along."""
        return [value for value, result in zip(values, op.results) if result not in self._origins]

    def _written(self, before: dict[Value, Value], after: _Memory) -> list[Value]:
        return [base for base, version in before.items() if after.versions[base] is not version]

    def _finish(
        self, op: Op, operands: Sequence[Value], blocks: Sequence[Block], written: Sequence[Value], sharing: Sharing
    ) -> None:
        results = self._joined(op, op.results)
        made = self._copy(op, operands, [value.type for value in (*results, *written)], blocks)
        self._bind(results, made)
        self._memory.versions.update(zip(written, made[len(results) :]))
        self._memory.sharing = sharing

    def _branch(self, op: Op) -> None:
        outer, sharing = self._memory, Sharing()
        sides = [(Block(), outer.copy()) for _ in op.blocks]
        for source, (block, memory) in zip(op.blocks, sides):
            with self._inside(block, memory):
                self._ops(source)
                yields = self._joined(op, source.yields)
                block.yields = list(map(self._peek, yields))
                if source not in self._ruled_out and not any(map(always_fails, source.ops)):
                    sharing.absorb(self._pass_on(yields, self._joined(op, op.results), outer))
        written = list(dict.fromkeys(base for _, memory in sides for base in self._written(outer.versions, memory)))
        for block, memory in sides:
            block.yields += [memory.versions[base] for base in written]
        self._finish(op, [self._peek(op.operands[0])], [block for block, _ in sides], written, sharing)

    def _loop(self, op: Op) -> None:
        outer, ruled_out = self._memory, self._ruled_out
        state, starts = self._joined(op, loop_state(op)), self._joined(op, op.operands[1:])
        summary = self._loops.setdefault(op, _LoopSummary())
        summary.sharing.absorb(self._pass_on(starts, state, outer))
        # What a `break` or `return` leaves behind, such as a second name for an array, never meets another iteration.
        has_mutable_state = any(is_reference(value) and not self._aliases.is_immutable(value) for value in state)
        exits = stopping_blocks(op) if has_mutable_state else set()
        self._ruled_out = ruled_out | exits
        is_settled = False
        while not is_settled:
            count = len(summary.written)
            body, at_end = self._iteration(op, summary)
            is_settled = not summary.sharing.absorb(at_end) and len(summary.written) == count
        self._ruled_out = ruled_out
        if exits:
            body, at_end = self._iteration(op, summary)
        at_end.absorb(summary.sharing)
        operands = [*map(self._peek, [op.operands[0], *starts]), *map(outer.versions.__getitem__, summary.written)]
        after = at_end.passed_on(zip(state, self._joined(op, op.results)), outer.versions.__contains__)
        self._finish(op, operands, [body], summary.written, after)

    def _iteration(self, loop: Op, summary: _LoopSummary) -> tuple[Block, Sharing]:
        """The body, and what may be true at its end. Any further bases that it writes are added to the summary."""
        (source,), outer = loop.blocks, self._memory
        state, yields = self._joined(loop, loop_state(loop)), self._joined(loop, source.yields[1:])
        carried = {base: Value(base.type) for base in summary.written}
        at_start = outer.versions | carried
        body, memory = Block(), _Memory(dict(at_start), dict(outer.views), Sharing(summary.sharing.facts))
        with self._inside(body, memory):
            counter = source.params[: loop.primitive is primitives.for_]
            body.params = [*self._parameters([*counter, *state]), *carried.values()]
            self._ops(source)
            body.yields = [*map(self._peek, [source.yields[0], *yields]), *map(memory.versions.__getitem__, carried)]
            at_end = self._pass_on(yields, state, outer)
        summary.written += [base for base in self._written(at_start, memory) if base not in carried]
        return body, at_end
