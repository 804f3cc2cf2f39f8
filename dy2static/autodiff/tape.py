"""Gives the backward pass the values of the forward pass: as they are, rematerialised, or from a tape.

    Forward:  for i in range(n):        Backward:  for i in reversed(range(n)):
                  s = tanh(s)                          s = tape[i]
                  tape.append(s)                       ds = ds * (1 - s * s)

A tape is a list with an entry for each time that a nested block ran. Nothing is taken off it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from dy2static.autodiff.edits import Edits
from dy2static.autodiff.emitting import into, list_item, list_length, mapped_list, new_list, push, repeat
from dy2static.autodiff.memory import MemoryUse
from dy2static.autodiff.rematerialization import Rematerializer
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.lengths import Length
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.naming import is_marked
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import Dim, ListType, TensorType, Type
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.emission import emit, emit_write
from dy2static.ops.core.integers import minus, plus, product
from dy2static.ops.core.symbols import Result, Symbol, to_value, wrap
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Integer, Number, Shape


@dataclass
class _Frame:
    """A block of the backward pass, which undoes one run of a forward block."""

    block: Block
    known: dict[Value, Any] = field(default_factory=dict)
    iteration: Result | None = None
    place: Result | None = None  # on the forward block's tapes


class ForwardValues:
    def __init__(self, memory: MemoryUse, edits: Edits, top: Block) -> None:
        self._region, self._memory, self._edits = memory.region, memory, edits
        self._rematerializer = Rematerializer(memory)
        self._frames = {self._region.top: _Frame(top)}
        self._snapshots: dict[tuple[Value, Block, int], Value] = {}
        self._dims: dict[tuple[Value, int], Value] = {}

    @contextlib.contextmanager
    def undoing(self, forward: Block, backward: Block, iteration: Integer | None = None) -> Iterator[None]:
        """For a loop's body, `iteration` is the number of the one that `backward` undoes."""
        frame = self._frames[forward] = _Frame(backward)
        owner = self._region.owner(forward)
        assert owner is not None
        frame.iteration = iteration
        if not self._region.loops_around(owner, self._region.top):
            frame.place = iteration if is_loop(owner) else 0
        yield
        del self._frames[forward]

    def value(self, value: Value) -> Result:
        """A number, or a reference to an array with the contents that it has when the region ends."""
        home = self._region.home(value)
        if home is self._region.top:
            return wrap(value)
        frame = self._frames[home]
        if value not in frame.known:
            with into(frame.block, value.op.position if value.op else None):
                if counter := self._rematerializer.counters.get(value):
                    assert frame.iteration is not None
                    frame.known[value] = plus(self.value(counter.start), product([frame.iteration, counter.step]))
                elif value.op is not None and self._rematerializer.applies_to(value):
                    self._rematerialize(value.op, frame)
                else:
                    frame.known[value] = self._load(value, home)
            if is_marked(value):
                to_value(frame.known[value]).name = value.name
        return frame.known[value]

    def originals(self) -> dict[Value, Value]:
        """The forward value that each backward one stands for. Those of the top block stand for themselves."""
        known = (pair for frame in self._frames.values() for pair in frame.known.items())
        return {backward.value: value for value, backward in known if type(backward) is Symbol}

    def seen_by(self, op: Op, value: Value) -> Any:
        """An operand or result, with the contents that it had when `op` ran."""
        memory = self._memory
        if not memory.changes_after(value, op):
            return self.value(value)
        if value.op is not op:
            for loop in reversed(self._region.loops_around(op, self._region.top)):
                if not memory.is_written_in(value, loop) and self._rematerializer.is_fixed_view(value, loop):
                    return self._seen_throughout(loop, value)
        return self._snapshot(op, value)

    def shape(self, array: Value) -> Shape:
        if not is_array(array):
            return ()
        lengths: Any = self._region.lengths.get(array, array.tensor.shape)
        return tuple(map(self._length, lengths))

    def type_for(self, value: Value) -> Type:
        """The type, with those of its run-time dimensions that are the same for the whole region."""
        if not is_array(value):
            return value.type
        lengths = self._region.lengths.get(value)
        if lengths is None:
            return value.tensor.with_new_dims()
        shape = (e if self._is_settled(n) else Dim() for e, n in zip(value.tensor.shape, lengths))
        return replace(value.tensor, shape=tuple(shape))

    def _is_settled(self, length: Length) -> bool:
        if isinstance(length, int):
            return True
        holder = length[0] if isinstance(length, tuple) else length
        return self._region.home(holder) is self._region.top and holder not in self._region.undefined

    def _length(self, length: Length) -> Integer:
        if not isinstance(length, tuple):
            return length if isinstance(length, int) else self.value(length)
        (array, axis), home = length, self._region.home(length[0])
        if home is self._region.top:
            return emit(primitives.dim, Symbol(array), axis=axis)
        if length not in self._dims:
            with self._edits.at_end(home):
                self._dims[length] = to_value(emit(primitives.dim, Symbol(array), axis=axis))
        return self.value(self._dims[length])

    def _seen_throughout(self, loop: Op, value: Value) -> Any:
        """One copy serves every iteration."""
        if not self._region.is_inside(value, loop):
            return self._snapshot(loop, value)
        view = value.op
        assert view is not None
        base, *bounds = view.operands
        return emit(view.primitive, self._seen_throughout(loop, base), *map(self.value, bounds), **view.attrs)

    def _snapshot(self, op: Op, value: Value) -> Any:
        key = value, self._region.home(op), self._memory.writes_before(value, op)
        if key not in self._snapshots:
            with self._edits.after(op) if value.op is op else self._edits.before(op):
                copied = self._snapshots[key] = to_value(copy_of(Symbol(value)))
            self._region.lengths[copied] = self._region.lengths[value]
        return self.value(self._snapshots[key])

    def _rematerialize(self, op: Op, frame: _Frame) -> None:
        if op.primitive is primitives.dim:
            frame.known[op.result] = self.shape(op.operands[0])[op.attrs["axis"]]
            return
        is_view = self._memory.view_op(op.results[0]) is not None
        operands = [to_value(self.value(v) if is_view else self.seen_by(op, v)) for v in op.operands]
        results = current().builder.append(op.primitive, operands, list(map(self.type_for, op.results)), **op.attrs)
        frame.known.update(zip(op.results, map(Symbol, results)))

    def _load(self, value: Value, home: Block) -> Any:
        if isinstance(value.type, ListType):
            return self._load_list(value, home)
        with self._edits.at_start():
            tape = new_list(value.type)
        with self._edits.at_end(home):
            push(tape, Symbol(value))
        operands = [tape.value, to_value(self._place(home, tape))]
        return Symbol(current().builder.append(primitives.list_get, operands, [self.type_for(value)])[0])

    def _place(self, home: Block, tape: Symbol) -> Number:
        """Where this run of the block is on its tapes. Unless a loop's index says so, a cursor counts down."""
        frame = self._frames[home]
        if frame.place is None:
            with into(self._frames[self._region.top].block):
                cursor = emit(primitives.full, list_length(tape))
            frame.place = minus(emit(primitives.item, cursor), 1)
            emit_write(primitives.set_item, cursor, frame.place)
        return frame.place

    def _load_list(self, items: Value, home: Block) -> Symbol:
        """A list cannot hold lists, so the items go on the tape. This is never a list that has other names."""
        assert isinstance(items.type, ListType) and isinstance(items.type.item, TensorType)
        with self._edits.at_start():
            tape = new_list(items.type.item)
        with self._edits.at_end(home):
            extent = list_length(tape), list_length(Symbol(items))
            mapped_list(Symbol(items), target=tape)
        (start, count), again = (self.value(to_value(number)) for number in extent), new_list(items.type.item)
        repeat(count, lambda index: push(again, list_item(tape, plus(start, index))))
        return again
