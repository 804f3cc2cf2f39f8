"""Writes the LLVM function of one flow graph, for the types and the paths that its profile has seen.

    total += xs[i]      where a float was added:    check i; load the item; check that it is a float; fadd
                        and if a check fails:       write out the variables, and let the interpreter go on

An op whose quick cases have proved too few, or that has none, calls the library instead.
"""

from __future__ import annotations

import contextlib
from typing import Protocol

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Op, Variable
from dy2static.objects.ir.inference import Inference, Trust, Types, on_side, type_at
from dy2static.objects.ir.profile import Callee
from dy2static.objects.ir.types import Type
from dy2static.objects.native import calls, library, marking
from dy2static.objects.native.constants import Word
from dy2static.objects.native.emitter import (
    FAILED,
    VALUE_TYPE,
    ObjectEmitter,
    Value,
    certain_kind,
)
from dy2static.objects.native.entries import UNIT_CODE
from dy2static.objects.native.lowerings import LOWERINGS, Found, Place, Target
from dy2static.objects.native.outcomes import Outcome, Rehearsed
from dy2static.objects.native.ways import Ways
from dy2static.objects.native.writing import RESULT
from dy2static.runtime.native.marks import STEP, Marks, Step

_APPENDS = {primitives.BINARY["add"]: "append_text", primitives.IN_PLACE["add"]: "append_text_in_place"}


class World(Protocol):
    marks: Marks | None  # while lines are being timed

    def attribute(self, op: Op, cls: type) -> tuple[int, Found] | None: ...
    def target(self, callee: Callee) -> Target: ...


class FunctionWriter(Ways):
    def __init__(self, code: ObjectEmitter, inference: Inference, world: World) -> None:
        super().__init__(code, inference)
        self._world, code.is_inline = world, True
        self._marked: Step | None = None  # the step that the code is sure to have stored last
        self._marked_at_start: dict[Block, Step | None] = dict.fromkeys(inference.graph.loop_heads())
        with (
            code.function("function", VALUE_TYPE, *UNIT_CODE) as (thread, unit, callee, arguments, start),
            code.region("objects") if world.marks else contextlib.nullcontext(),  # so that no mark forces a reload
        ):
            self._open(thread, unit, callee, start)
            self._enter_loops(arguments)
            with code.attempt():
                self._enter(callee, arguments)
            for block, label in self._labels.items():
                self._block = block
                code.place(label)
                with code.attempt():
                    self._write_block(block, dict(inference.at_start[block]))
            self._close()

    def _write_block(self, block: Block, types: Types) -> None:
        code, self._marked = self.code, self._marked_at_start.get(block)
        if block.handler:
            self._marked_at_start[block.handler] = None
        for self._step, op in enumerate(block.ops):
            if op.primitive is primitives.move:
                self._move(op, types)
            elif op.primitive is primitives.return_:
                self._mark(op)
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

    def _mark(self, op: Op, target: Target | None = None) -> None:
        if marks := self._world.marks:
            step = marking.step_of(op, self._profile, has_compiled_callee=bool(target and target.unit))
            if step.lines and step != self._marked:
                place = self._from_table(Word(marks.words.ctypes.data + STEP.offset))
                with self.code.region("marks"):
                    self.code.store(self.code.lift(marks.number(step)), place, is_volatile=True)
                self._marked = step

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
        code.exit = rehearsed = Rehearsed()
        with code.rehearsal(), code.attempt():
            if quick:
                quick(code, place, *place.values[: lowering.arity])
        is_settled = not lowering.rest or (rehearsed.has_result and self._is_trusted(op) and not code.may_fall_through)
        is_pure = is_settled and not code.may_release
        self._mark(op, place.target)
        if not is_pure:
            self._own_all(types)
            self._marked = None  # it may run other compiled code
        borrows = is_pure and not rehearsed.gives_its_own
        code.exit = outcome = Outcome(self, op, dict(types), borrows=borrows)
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
        return Value(*result.words, RESULT | ((op.primitive.result or Type.NOTHING) & (Type.UNBOUND | Type.METHOD)))

    def _go(self, op: Op, side: int, types: Types) -> None:
        target, types = self._block.targets[side], on_side(self._block, side, types)
        self._drop([each for each in types if not each.name and each not in self._liveness.at_start[target]], types)
        if target not in self._labels:
            return self.code.leave(f"br label {self._depart(target, 0, types)}")
        self._own_all(types)
        if self._marked_at_start.setdefault(target, self._marked) != self._marked:
            self._marked_at_start[target] = None
        if self._is_backward(self._block, target):
            block, self._block = self._block, target  # a signal's exception is raised at the head of the loop
            self.code.exit = Outcome(self, op, types, borrows=False)
            calls.tick(self.code)
            self._block = block
        return self.code.leave(f"br label {self._labels[target]}")
