"""The ways into a compiled function and out of it: calls, returns, exceptions, and to and from the interpreter."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from dy2static.common.errors import Position
from dy2static.objects.ir.graph import Block, Op, Variable
from dy2static.objects.ir.inference import Inference, Types
from dy2static.objects.ir.types import Type
from dy2static.objects.native import boxes
from dy2static.objects.native.emitter import (
    BITS,
    BOX,
    FAILED,
    KIND,
    OBJECT,
    VALUE_SIZE,
    ObjectEmitter,
    Value,
    certain_kind,
)
from dy2static.objects.native.handover import Arrival, Departure, Spilled
from dy2static.objects.native.writing import RESULT, Writer
from dy2static.runtime.native.emitter import WORD, Flag, Val
from dy2static.runtime.native.emitter import Variable as Register


class Ways(Writer):
    def __init__(self, code: ObjectEmitter, inference: Inference) -> None:
        super().__init__(code, inference)
        self._failures: dict[tuple[Block | None, Position | None], str] = {}
        self._shared_ways_out: dict[tuple[Spilled, ...], str] = {}
        self.arrivals: dict[Block, Arrival] = {}

    def _open(self, thread: Val, unit: Val, callee: Val, start: Val) -> None:
        super()._open(thread, unit, callee, start)
        self._departure = Register(self.code, "ptr")

    # Ways in

    def _enter(self, callee: Val, arguments: Val) -> None:
        code, graph = self.code, self.inference.graph
        types, seen = self.inference.at_start[graph.blocks[0]], {}
        for variable in graph.variables():
            if variable.name:
                self.frame.write(variable, code.nothing())
        self.frame.write(graph.callee, code.object(callee))
        unexpected = self._aside(
            lambda: code.return_value(code.value_from("interpret", self._thread, self._unit, callee, arguments, 0))
        )
        for place, parameter in enumerate(graph.parameters):
            onward, seen[parameter] = code.name(), Register(code, "ptr", 0)

            def accept(value: Value, parameter: Variable = parameter, onward: str = onward) -> None:
                is_bare = value.may_be & Type.NUMBER and Type.BOXED not in types[parameter]
                self.frame.write(parameter, value := code.number(value.kind, value.bits) if is_bare else value)
                seen[parameter].value = value.box
                code.leave(f"br label {onward}")

            with code.attempt():
                boxes.narrow(code, code.value_at(arguments, place), types[parameter], accept)
            code.leave(f"br label {unexpected}")
            code.place(onward)
        for parameter, box in seen.items():
            if parameter in self.frame.numbers:
                code.if_boxed(Value(box.value, box.value, box.value, types[parameter]), code.hold)
                self.frame.fill(parameter, box.value)

    def _enter_loops(self, values: Val) -> None:
        code = self.code

        def arrive() -> None:
            named = [variable for variable in self.inference.graph.variables() if variable.name]
            for head in filter(self._labels.__contains__, self.inference.graph.loop_heads()):
                types = self.inference.at_start[head]
                self.arrivals[head] = Arrival(len(self.arrivals) + 1, types, frozenset(self.frame.numbers))
                with code.when(self._start.equals(len(self.arrivals))):
                    for variable in named:
                        if variable not in types:
                            self.frame.write(variable, code.nothing())
                    for place, (variable, held) in enumerate(types.items()):
                        self.frame.write(
                            variable, value := dataclasses.replace(code.value_at(values, place), may_be=held)
                        )
                        if held & Type.OWNER:
                            self.frame.fill(variable, value.box)
                    code.leave(f"br label {self._labels[head]}")
            code.leave("unreachable")

        code.jump_if(self._start.differs(0), self._aside(arrive), rarely=True)

    # Ways out

    def surprised(self, op: Op, types: Types) -> str:
        assert op.result
        live = {each: held for each, held in types.items() if each.name or each in self._liveness.after[op]}
        self.frame.lent[op.result] = None
        held = RESULT | Type.BOXED | Type.METHOD | Type.UNBOUND
        label = self._depart(self._block, self._step + 1, live | {op.result: held}, surprised=op)
        del self.frame.lent[op.result]
        return label

    def _depart(self, block: Block, step: int, types: Types, **why: Op) -> str:
        """The user's variables come first. The ways out at which those have the same types share their code."""
        code, frame = self.code, self.frame
        bound = [(each, held) for each, held in types.items() if held != Type.UNBOUND]
        spilled = [Spilled(each, held, frame.numbers[each] if frame.is_in_slot(each) else None) for each, held in bound]
        named = tuple(sorted((each for each in spilled if each.variable.name), key=lambda each: each.variable.name))
        departure = Departure(block, step, [*named, *(each for each in spilled if not each.variable.name)], **why)
        self._most_values = max(self._most_values, len(spilled))

        def finish() -> None:
            self._spill(named, 0)
            words = (self._departure.value, frame.slots, frame.size, self._operands, self._start)
            code.return_value(code.value_from("hand_back", *words))

        def write() -> None:
            self._spill(departure.variables[len(named) :], len(named))
            self._departure.value = self._from_table(departure)
            code.leave(f"br label {self._shared_ways_out[named]}")

        if named not in self._shared_ways_out:
            self._shared_ways_out[named] = self._aside(finish)
        return self._aside(write)

    def _spill(self, variables: Sequence[Spilled], first: int) -> None:
        for place, (variable, held, slot) in enumerate(variables, first):
            if slot is None or held & Type.NUMBER or certain_kind(held) is None:
                value, at = self.frame.read(variable, held), self._operands + place * VALUE_SIZE
                if certain_kind(held) is None:
                    at[KIND] = value.kind
                if held & Type.NUMBER:
                    at[BITS] = value.bits
                if held & Type.OWNER and slot is None:
                    at[BOX] = value.box

    def fail_if(self, test: Flag, position: Position | None) -> None:
        code, handler = self.code, self._block.handler

        def write() -> None:
            if position:
                code.run("trace", self._from_table(position))
            if handler and handler in self._labels:
                kept = {
                    number
                    for each, number in self.frame.numbers.items()
                    if each.name or each in self._liveness.at_start[handler]
                }
                for number in sorted(set(range(self.frame.size)) - kept):
                    code.run("release_all", self.frame.slots + number * WORD, 1)
                code.leave(f"br label {self._labels[handler]}")
            code.run("release_all", self.frame.slots, self.frame.size)
            code.return_value(code.nothing(FAILED))

        if (handler, position) not in self._failures:
            self._failures[handler, position] = self._aside(write)
        code.jump_if(test, self._failures[handler, position], rarely=True)

    def _return(self, value: Value, types: Types) -> None:
        self._drop([each for each in types if not self.frame.is_in_slot(each)], types)
        for variable in sorted(types, key=self.frame.numbers.__getitem__):
            self._release(self.frame.read(variable, types[variable]), {})
        kind = self.code.select(value.box.differs(0), OBJECT, value.kind) if Type.BOXED in value.may_be else value.kind
        self.code.return_value(Value(kind, value.bits, value.box))
