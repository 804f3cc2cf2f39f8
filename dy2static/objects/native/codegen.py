"""Writes the LLVM function of one flow graph, for the types and the paths that its profile has seen.

    total += xs[i]      where a float was added:    check i; load the item; check that it is a float; fadd
                        and if a check fails:       write out the variables, and let the interpreter go on

An op whose quick cases have proved too few, or that has none, calls the library instead.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from dy2static.common.errors import Position
from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Op, Operand, Variable
from dy2static.objects.ir.inference import Inference, Trust, Types, on_side, type_at
from dy2static.objects.ir.profile import Callee
from dy2static.objects.ir.types import UNBOUND, Type
from dy2static.objects.native import arithmetic, boxes, calls, library
from dy2static.objects.native.emitter import (
    BITS,
    BOOL,
    BOX,
    FAILED,
    FLOAT,
    INT,
    KIND,
    OBJECT,
    VALUE_SIZE,
    VALUE_TYPE,
    ObjectEmitter,
    Value,
    certain_kind,
)
from dy2static.objects.native.entries import UNIT_CODE
from dy2static.objects.native.frames import Frame
from dy2static.objects.native.handover import Arrival, Departure, Spilled
from dy2static.objects.native.layout import Site, Unit
from dy2static.objects.native.lowerings import LOWERINGS, Found, Place, Target
from dy2static.runtime.native.emitter import WORD, Flag, Val
from dy2static.runtime.native.emitter import Variable as Register

MOST_OPS_IN_LINE = 2500  # LLVM's time grows faster than a function's length
_SINGLETONS = (None, True, False, ())
_APPENDS = {primitives.BINARY["add"]: "append_text", primitives.IN_PLACE["add"]: "append_text_in_place"}
_RESULT = Type.NUMBER | Type.HEAP  # of a function of the library, which gives no number with its object


class World(Protocol):
    def attribute(self, op: Op, cls: type) -> tuple[int, Found] | None: ...
    def target(self, callee: Callee) -> Target: ...


@dataclass(frozen=True)
class Word:
    value: int


@dataclass(frozen=True, eq=False)
class Reference:
    value: object


@dataclass
class Table:
    """What the code expects in memory, by offset: an op stands for its site, and a position for its frames."""

    parts: dict[int, Word | Reference | Op | Position | Departure] = field(default_factory=dict)
    size: int = 0
    _offsets: dict[Hashable, int] = field(default_factory=dict)

    def offset(self, part: Word | Reference | Op | Position | Departure, key: Hashable = None) -> int:
        key = key or part
        if key not in self._offsets:
            self._offsets[key], self.parts[self.size] = self.size, part
            self.size += Site.SIZE if isinstance(part, Op) else WORD
        return self._offsets[key]


class _Rehearsed:
    """Notes whether an op's attempts come to anything."""

    has_result = gives_its_own = False

    def give(self, value: Value) -> None:
        self.has_result = True
        self.gives_its_own |= bool(value.may_be & Type.OWNER)

    def lend(self, value: Value) -> None:
        self.has_result = True

    def fail_if(self, test: Flag) -> None:
        pass


class _Outcome:
    """Sends an op's outcome to its result, if it has the type that the profile saw."""

    def __init__(self, writer: FunctionWriter, op: Op, types: Types, *, borrows: bool) -> None:
        self._writer, self._code, self._op, self._types, self._borrows = writer, writer.code, op, types, borrows
        self.done, self._surprise = self._code.name(), ""

    def give(self, value: Value, *, is_lent: bool = False) -> None:
        code, op, frame = self._code, self._op, self._writer.frame
        if not op.result:
            return code.leave(f"br label {self.done}")
        result, wanted = op.result, self._writer.inference.result_of(op)

        def accept(seen: Value) -> None:
            if seen.may_be.within(Type.NUMBER | Type.BOXED) and Type.BOXED not in wanted:
                if op.primitive.numeric and seen.may_be & Type.REAL and Type.BOXED in seen.may_be:
                    code.require(code.compare("ord", seen.real, seen.real))  # a NaN must stay the object that it is
                if not is_lent:
                    code.if_boxed(seen, code.release)
                seen = code.number(seen.kind, seen.bits)
            elif is_lent and not self._borrows:
                code.if_boxed(seen, code.hold)
            frame.write(result, seen)
            if seen.may_be & Type.OWNER and not self._borrows:
                frame.fill(result, seen.box)
            code.leave(f"br label {self.done}")

        assert op.primitive.result
        if Type.ANY not in op.primitive.result and Type.UNBOUND not in wanted:
            return accept(
                Value(
                    code.lift(certain_kind(wanted) or 0),
                    value.bits,
                    value.box if wanted & Type.HEAP else code.lift(0, "ptr"),
                    wanted,
                )
            )
        if value.may_be.within(wanted & ~Type.OBJECT | Type.BOXED) or (
            wanted & Type.ANY == Type.OBJECT and value.is_object is True
        ):
            return accept(value)
        boxes.narrow(code, value, wanted, accept)
        frame.write(result, value)
        if not is_lent:
            code.store(value.box, frame.slots + (frame.size - 1) * WORD)
        self._surprise = self._surprise or self._writer.surprised(op, self._types)
        return code.leave(f"br label {self._surprise}")

    def lend(self, value: Value) -> None:
        self.give(value, is_lent=True)

    def fail_if(self, test: Flag) -> None:
        self._writer.fail_if(test, None if self._op.primitive is primitives.raise_again else self._op.position)


class FunctionWriter:
    def __init__(self, code: ObjectEmitter, inference: Inference, world: World) -> None:
        self.code, self.inference, self._world, self.table = code, inference, world, Table()
        graph, self._liveness, self._profile = inference.graph, inference.liveness, inference.profile
        blocks = [block for block in graph.blocks if block in inference.at_start]
        self._labels = {block: code.name() for block in blocks}
        self._order = {block: number for number, block in enumerate(graph.blocks)}
        self._hot = self._hottest(blocks)
        self._later: list[Callable[[], None]] = []  # the code that is seldom run
        self._failures: dict[tuple[Block | None, Position | None], str] = {}
        self._shared_ways_out: dict[tuple[Spilled, ...], str] = {}
        self.arrivals: dict[Block, Arrival] = {}
        code.is_inline = True
        with code.function("function", VALUE_TYPE, *UNIT_CODE) as (
            self._thread,
            self._unit,
            callee,
            arguments,
            self._start,
        ):
            self.frame, self._departure = Frame(code, inference), Register(code, "ptr")
            self._data = code.select(self._start.equals(0), self._unit[Unit.TABLE], callee)
            most = (
                max(len(op.operands) for op in graph.ops()) + 1,
                *(len(types) + 8 for types in inference.at_start.values()),
            )
            self._room, self._most_values = code.name(), max(most)
            self._operands = Val(code, "ptr", self._room) + VALUE_SIZE
            self._enter_loops(blocks, arguments)
            with code.attempt():
                self._enter(callee, arguments)
            for self._block in blocks:
                code.place(self._labels[self._block])
                with code.attempt():
                    self._write_block(self._block, dict(inference.at_start[self._block]))
            code.leave("unreachable")
            while self._later:
                self._later.pop(0)()
            code.reserve(f"[{self._most_values + 1} x {VALUE_TYPE}]", name=self._room)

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

    def _enter_loops(self, blocks: list[Block], values: Val) -> None:
        code = self.code

        def arrive() -> None:
            for head in filter(self._labels.__contains__, self.inference.graph.loop_heads()):
                types = self.inference.at_start[head]
                self.arrivals[head] = Arrival(len(self.arrivals) + 1, types, frozenset(self.frame.numbers))
                with code.when(self._start.equals(len(self.arrivals))):
                    for variable in self.inference.graph.variables():
                        if variable.name and variable not in types:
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

    # Ops

    def _write_block(self, block: Block, types: Types) -> None:
        code = self.code
        for self._step, op in enumerate(block.ops):
            if op.primitive is primitives.move:
                self._move(op, types)
            elif op.primitive is primitives.return_:
                self._return(self._take(op, types), types)
            elif op.primitive is primitives.jump:
                self._go(op, 0, types)
            elif op.primitive is primitives.branch:
                lent = self.frame.lent
                for side in code.branches(self._read(op.operands[0], types).bits.differs(0)):
                    self.frame.lent = dict(lent)
                    self._go(op, 1 - side, types)
            elif op.primitive is not primitives.require_bound or Type.UNBOUND in type_at(op.operands[0], types):
                self._write_op(op, types)
            unused = (
                [op.result] if op.result and not op.result.name and op.result not in self._liveness.after[op] else []
            )
            if op is not block.ops[-1]:
                self._drop([each for each in self._liveness.dying(op) if each is not op.result] + unused, types)
        self.frame.lent = {}
        code.leave("unreachable")

    def _move(self, op: Op, types: Types) -> None:
        target, held = op.result, type_at(op.operands[0], types)
        assert target
        value = self._take(op, types)
        old = self.frame.read(
            target, types.get(target, Type.UNBOUND) if self.frame.is_in_slot(target) else Type.UNBOUND
        )
        self.frame.write(target, value)
        if (held | old.may_be) & Type.OWNER:
            self.frame.fill(target, value.box)
        types[target] = held
        self._release(old, types)

    def _place(self, op: Op, types: Types) -> Place:
        lowering, profile = LOWERINGS[op.primitive], self._profile
        site = self._data + self.table.offset(op) if lowering.has_site else self.code.lift(0, "ptr")
        cls, callee = profile.classes.get(op), profile.callees.get(op)
        target = self._world.target(callee) if callee and op.primitive is not primitives.call_spread else None
        if target:
            target = target._replace(keywords=op.operands[1].value, is_trusted=self._is_trusted(op))  # type: ignore[union-attr,arg-type]
            self._most_values = max(self._most_values, target.code.co_argcount if target.code else 0, len(op.operands))
        return Place(
            self._thread,
            site,
            self._operands,
            len(op.operands),
            [self._read(operand, types) for operand in op.operands],
            self.inference.result_of(op) if op.result else Type.NOTHING,
            (cls, *found) if cls and (found := self._world.attribute(op, cls)) else None,
            target,
            lambda number: self._from_table(Word(number), "i64"),
            lambda: self._data + self.table.offset(op),
            self._constant,
        )

    def _is_trusted(self, op: Op) -> bool:
        return self.inference.trust is not Trust.NONE and op not in self._profile.missed

    def _write_op(self, op: Op, types: Types) -> None:
        code, lowering, place = self.code, LOWERINGS[op.primitive], self._place(op, types)
        quick = lowering.quick if self._block in self._hot or not lowering.rest else None
        code.exit = rehearsed = _Rehearsed()
        with code.rehearsal(), code.attempt():
            if quick:
                quick(code, place, *place.values[: lowering.arity])
        is_settled = not lowering.rest or (rehearsed.has_result and self._is_trusted(op) and not code.may_fall_through)
        is_pure = is_settled and not code.may_release
        if not is_pure:
            self._own_all(types)
        borrows = is_pure and not rehearsed.gives_its_own
        code.exit = outcome = _Outcome(self, op, dict(types), borrows=borrows)
        with code.attempt():
            if quick and rehearsed.has_result:
                quick(code, place, *place.values[: lowering.arity])
            if not is_settled and lowering.rest and self._needs_no_library(op, place):
                lowering.rest(code, place, *place.values)
            elif not is_settled:
                outcome.give(self._call_library(op, place))
            elif lowering.rest:
                code.leave(f"br label {self._depart(self._block, self._step, types, missed=op)}")
            code.leave("unreachable")
        code.place(outcome.done)
        self.inference.advance(op, types)
        if borrows and op.result and types[op.result] & Type.OWNER:
            self.frame.lent[op.result] = None

    def _needs_no_library(self, op: Op, place: Place) -> bool:
        """Whether the types are known well enough for the op to go straight to CPython."""
        lowering = LOWERINGS[op.primitive]
        is_simple = lowering.arity == len(op.operands) > 0 and not lowering.needs_library and not self._appends_to(op)
        is_certain = all(certain_kind(value.may_be) is not None for value in place.values)
        return is_simple and is_certain and self._block in self._hot and self._is_trusted(op)

    def _appends_to(self, op: Op) -> Variable | None:
        """The variable that the op adds to, if that could be a string."""
        following = self._block.ops[min(self._step + 1, len(self._block.ops) - 1)]
        if (
            op.primitive not in _APPENDS
            or following.primitive is not primitives.move
            or following.operands != (op.result,)
        ):
            return None
        target = following.result
        return target if target is op.operands[0] and target and target.name and target in self.frame.numbers else None

    def _call_library(self, op: Op, place: Place) -> Value:
        code, function, site = self.code, library.function_of(op.primitive), place.site
        for number, value in enumerate(place.values):
            code.put_value(place.operands, number, value)
        if target := self._appends_to(op):
            function, site = _APPENDS[op.primitive], self.frame.slot(target)
        result = code.value_from(function, place.thread, site, place.operands, place.count)
        code.exit.fail_if(result.kind.equals(FAILED))
        return Value(*result.words, _RESULT | ((op.primitive.result or Type.NOTHING) & (Type.UNBOUND | Type.METHOD)))

    # Ways out

    def _go(self, op: Op, side: int, types: Types) -> None:
        target, types = self._block.targets[side], on_side(self._block, side, types)
        self._drop([each for each in types if not each.name and each not in self._liveness.at_start[target]], types)
        if target not in self._labels:
            return self.code.leave(f"br label {self._depart(target, 0, types)}")
        self._own_all(types)
        if self._is_backward(self._block, target):
            block, self._block = self._block, target  # a signal's exception is raised at the head of the loop
            self.code.exit = _Outcome(self, op, types, borrows=False)
            calls.tick(self.code)
            self._block = block
        return self.code.leave(f"br label {self._labels[target]}")

    def surprised(self, op: Op, types: Types) -> str:
        assert op.result
        live = {each: held for each, held in types.items() if each.name or each in self._liveness.after[op]}
        self.frame.lent[op.result] = None
        held = _RESULT | Type.BOXED | Type.METHOD | Type.UNBOUND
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
