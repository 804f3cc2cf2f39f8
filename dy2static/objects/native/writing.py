"""The state of writing one function: how its operands are read, and when its references are taken and released."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from dy2static.objects.ir.graph import Block, Op, Operand, Variable
from dy2static.objects.ir.inference import Inference, Types, type_at
from dy2static.objects.ir.types import UNBOUND, Type
from dy2static.objects.native import arithmetic
from dy2static.objects.native.constants import Reference, Table
from dy2static.objects.native.emitter import (
    BOOL,
    FLOAT,
    INT,
    VALUE_SIZE,
    VALUE_TYPE,
    ObjectEmitter,
    Value,
)
from dy2static.objects.native.frames import Frame
from dy2static.objects.native.layout import Unit
from dy2static.runtime.native.emitter import Val

MOST_OPS_IN_LINE = 2500  # LLVM's time grows faster than a function's length
_SINGLETONS = (None, True, False, ())
RESULT = Type.NUMBER | Type.HEAP  # of a function of the library, which gives no number with its object


class Writer:
    """`_open` is to be called first, inside the LLVM function."""

    _block: Block  # with `_step`, the op that is being written
    _step: int

    def __init__(self, code: ObjectEmitter, inference: Inference) -> None:
        self.code, self.inference, self.table = code, inference, Table()
        graph, self._liveness, self._profile = inference.graph, inference.liveness, inference.profile
        self._labels = {block: code.name() for block in graph.blocks if block in inference.at_start}
        self._order = {block: number for number, block in enumerate(graph.blocks)}
        self._hot = self._hottest(list(self._labels))
        self._later: list[Callable[[], None]] = []  # the code that is seldom run

    def _open(self, thread: Val, unit: Val, callee: Val, start: Val) -> None:
        """When the interpreter hands a loop over, `start` says which, and `callee` is the table."""
        code, inference = self.code, self.inference
        self._thread, self._unit, self._start, self.frame = thread, unit, start, Frame(code, inference)
        self._data = code.select(start.equals(0), unit[Unit.TABLE], callee)
        # One row of values serves for an op's operands and for the variables on a way out.
        self._room, self._most_values = code.name(), max(len(op.operands) for op in inference.graph.ops()) + 1
        self._operands = Val(code, "ptr", self._room) + VALUE_SIZE

    def _close(self) -> None:
        self.code.leave("unreachable")
        while self._later:
            self._later.pop(0)()
        self.code.reserve(f"[{self._most_values + 1} x {VALUE_TYPE}]", name=self._room)

    def _hottest(self, blocks: list[Block]) -> set[Block]:
        hot, room = set(), MOST_OPS_IN_LINE
        for block in sorted(filter(self._profile.reached.__contains__, blocks), key=lambda block: -block.heat):
            room -= len(block.ops)
            hot.update([block] if room > 0 and block.heat >= 0 else [])
        return hot

    def _aside(self, write: Callable[[], None]) -> str:
        """The label of code that is written at the end, with the frame as it is now."""
        label, lent = self.code.name(), dict(self.frame.lent)

        def write_it() -> None:
            self.code.place(label)
            self.frame.lent = lent
            with self.code.attempt():
                write()

        self._later.append(write_it)
        return label

    def _is_backward(self, block: Block, target: Block) -> bool:
        return self._order[target] <= self._order[block]

    # Operands

    def _from_table(self, part: Any, type: str = "ptr", key: Hashable = None) -> Val:
        address = self._data + self.table.offset(part, key)
        return self.code.pure(type, f"load {type}, {address}, !invariant.load !{{}}", address)

    def _constant(self, thing: object) -> Val:
        if any(thing is each for each in _SINGLETONS):
            return self.code.known(thing)
        return self._from_table(Reference(thing), key=id(thing))

    def _read(self, operand: Operand, types: Types) -> Value:
        code, held = self.code, type_at(operand, types)
        if isinstance(operand, Variable):
            return self.frame.read(operand, held)
        constant = operand.value
        if constant is UNBOUND:
            return code.nothing()
        if isinstance(constant, float) and held == Type.FLOAT:
            return code.number(FLOAT, arithmetic.double(code, constant))
        if isinstance(constant, int) and held & Type.NUMBER:
            return code.number(BOOL if held == Type.BOOL else INT, int(constant))
        return code.object(self._constant(constant), held if held & Type.HEAP else Type.OBJECT)

    def _own_all(self, types: Types) -> None:
        """Call before anything that could free an object."""
        for variable in list(self.frame.lent):
            self.frame.own(variable, types[variable])

    def _release(self, value: Value, types: Types) -> None:
        if value.may_be & Type.OWNER:
            self._own_all(types)
            if self._block in self._hot:
                self.code.if_boxed(value, self.code.release)
            else:
                self.code.run("Py_DecRef", value.box)

    def _drop(self, variables: list[Variable], types: Types) -> None:
        owners = [each for each in variables if self.frame.is_in_slot(each) and each in types]
        for variable in variables:
            if variable not in owners:
                self.frame.lent.pop(variable, None)
                types.pop(variable, None)
        for variable in owners:
            self._release(self.frame.take(variable, types.pop(variable)), types)

    def _take(self, op: Op, types: Types) -> Value:
        """A reference of its own to the op's one operand: the operand's, if this is its last use."""
        (source,) = op.operands
        if isinstance(source, Variable) and source in self._liveness.dying(op):
            return self.frame.take(source, types.pop(source, Type.UNBOUND))
        self.code.if_boxed(value := self._read(source, types), self.code.hold)
        return value
