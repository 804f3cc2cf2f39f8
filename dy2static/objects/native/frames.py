"""Where a compiled function keeps its variables.

A variable's kind and number are in registers. Its object is also in a slot of the frame, which is null when it has
none. So whatever goes wrong, releasing the slots releases all that the function holds.
"""

from __future__ import annotations

import collections
import itertools

from dy2static.objects.ir.graph import Variable
from dy2static.objects.ir.inference import Inference
from dy2static.objects.ir.types import Type
from dy2static.objects.native.emitter import ObjectEmitter, Value, certain_kind
from dy2static.runtime.native.emitter import WORD, Val


def _slot_numbers(inference: Inference) -> dict[Variable, int]:
    """Nameless variables share a slot if they are never live together. The user's come first, in their order."""
    graph, owners = inference.graph, set()
    for block, at_start in inference.at_start.items():
        types = dict(at_start)
        for op in block.ops:
            inference.advance(op, types)
            # A parameter that is never assigned borrows the caller's reference.
            if op.result and (types[op.result] & Type.OWNER or op.result in graph.parameters):
                owners.add(op.result)
    conflicts: dict[Variable, set[Variable]] = collections.defaultdict(set)
    for op, live in inference.liveness.after.items():
        if op.result and op.result in owners:
            for other in owners.intersection([*live, *op.reads]):
                conflicts[op.result].add(other)
                conflicts[other].add(op.result)
    ordered = [variable for variable in graph.variables() if variable in owners]
    numbers = {variable: number for number, variable in enumerate(each for each in ordered if each.name)}
    first = len(numbers)
    for variable in ordered:
        if not variable.name:
            taken = {numbers.get(other) for other in conflicts[variable]}
            numbers[variable] = next(number for number in itertools.count(first) if number not in taken)
    return numbers


class Frame:
    """`lent` are the variables whose objects something else keeps alive for now. They are in no slot."""

    def __init__(self, code: ObjectEmitter, inference: Inference) -> None:
        self._code, self._registers = code, dict[Variable, list[Val]]()
        self.numbers, self.lent = _slot_numbers(inference), dict[Variable, None]()
        self.size = max(self.numbers.values(), default=-1) + 2  # the last is for a result that was not expected
        self.slots = code.reserve(f"[{self.size} x ptr]")
        code.store(Val(code, f"[{self.size} x ptr]", "zeroinitializer"), self.slots)

    def slot(self, variable: Variable) -> Val:
        return self.slots + self.numbers[variable] * WORD

    def is_in_slot(self, variable: Variable) -> bool:
        return variable in self.numbers and variable not in self.lent

    def _registers_of(self, variable: Variable) -> list[Val]:
        if variable not in self._registers:
            self._registers[variable] = [self._code.reserve(type) for type in ("i64", "i64", "ptr", "double")]
        return self._registers[variable]

    def read(self, variable: Variable, held: Type) -> Value:
        code, (kind, bits, box, real) = self._code, self._registers_of(variable)
        # The user's objects are read from their slots, which spares registers.
        box = self.slot(variable) if variable.name and variable in self.numbers else box
        certain = certain_kind(held)
        if held & Type.REAL and not held & Type.NUMBER & ~Type.REAL:
            number = code.convert("bitcast", code.load("double", real), "i64")
        else:
            number = code.load("i64", bits) if held & Type.NUMBER else code.lift(0)
        return Value(
            code.load("i64", kind) if certain is None else code.lift(certain),
            number,
            code.load("ptr", box) if held & Type.OWNER else code.lift(0, "ptr"),
            held,
        )

    def write(self, variable: Variable, value: Value) -> None:
        """Its registers alone. LLVM drops whichever is not read."""
        words = [*value.words, self._code.convert("bitcast", value.bits, "double")]
        for word, register in zip(words, self._registers_of(variable)[: 4 if value.may_be & Type.REAL else 3]):
            self._code.store(word, register)

    def fill(self, variable: Variable, box: Val) -> None:
        if variable in self.numbers:
            self._code.store(box, self.slot(variable))

    def own(self, variable: Variable, held: Type) -> None:
        """Take a reference to the object that a variable has been lent."""
        del self.lent[variable]
        if held & Type.OWNER:
            value = self.read(variable, held)
            self._code.if_boxed(value, self._code.hold)
            self.fill(variable, value.box)

    def take(self, variable: Variable, held: Type) -> Value:
        """The variable's value and its reference, which it gives up."""
        value = self.read(variable, held)
        if not self.is_in_slot(variable):
            self.lent.pop(variable, None)
            self._code.if_boxed(value, self._code.hold)
        elif held & Type.OWNER:
            self.fill(variable, self._code.lift(0, "ptr"))
        return value
