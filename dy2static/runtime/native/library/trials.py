"""Whether a call of linear algebra inside a `try` would raise. If its shortcut does not decline, it would not."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

from dy2static.ir.program import Op, Value
from dy2static.ir.types import BOOL, OBJECT, Dim, DType, ListType, ObjectType, TensorType, array_type
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.support.memory import retain
from dy2static.runtime.native.values import Handle, Held, owner_of


class _Rehearsal(NativeCall):
    """The call that is tried. Its results have whatever types the shortcut gives them."""

    def require_results(self, *made: tuple[DType, int] | ListType | ObjectType) -> None:
        tensors = [each for each in made if isinstance(each, tuple)]
        require(len(tensors) == len(made))
        types = [array_type(dtype, tuple(Dim() for _ in range(n))) if n else TensorType(dtype) for dtype, n in tensors]
        self.op.results = [Value(each, self.op) for each in types]


def _trial(shortcut: Shortcut, call: NativeCall) -> Callable[[], list[Held]]:
    frame, op, function = call.frame, call.op, call.host.function
    assert isinstance(function, functools.partial)
    host = dataclasses.replace(call.host, name=call.host.name.removeprefix("try "), function=function.args[0])
    rehearsal = _Rehearsal(frame, Op(op.primitive, op.operands, {"call": host}, [], position=op.position))
    rehearse = shortcut(rehearsal)
    call.require_results((BOOL, 0), OBJECT)
    rehearsal.declined, call.may_decline = call.declined, True

    def attempt() -> list[Held]:
        made = rehearse()
        for owner in (*map(owner_of, made if isinstance(made, list) else [made]), *rehearsal.scratch_owners):
            frame.release(owner)
        retain(message := frame.values.immortal(""))
        return [(call.code.lift(False),), Handle(message)]

    return attempt


def shortcuts_for(others: dict[str, Shortcut]) -> dict[str, Shortcut]:
    tried = (name for name in others if name.startswith(("numpy.linalg.", "scipy.linalg.")))
    return {f"try {name}": functools.partial(_trial, others[name]) for name in tried}
