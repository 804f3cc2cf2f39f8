"""Where the outcome of an op in line goes."""

from __future__ import annotations

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Op
from dy2static.objects.ir.inference import Types
from dy2static.objects.ir.types import Type
from dy2static.objects.native import boxes
from dy2static.objects.native.emitter import (
    Value,
    certain_kind,
)
from dy2static.objects.native.ways import Ways
from dy2static.runtime.native.emitter import WORD, Flag


class Rehearsed:
    """Notes whether an op's attempts come to anything."""

    has_result = gives_its_own = False

    def give(self, value: Value) -> None:
        self.has_result = True
        self.gives_its_own |= bool(value.may_be & Type.OWNER)

    def lend(self, value: Value) -> None:
        self.has_result = True

    def fail_if(self, test: Flag) -> None:
        pass


class Outcome:
    """Sends an op's outcome to its result, if it has the type that the profile saw."""

    def __init__(self, writer: Ways, op: Op, types: Types, *, borrows: bool) -> None:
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
