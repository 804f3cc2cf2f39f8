"""Joining, comparing and hashing the strings that a Program holds as objects."""

from __future__ import annotations

import operator
from collections.abc import Callable

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import values_used
from dy2static.ir.host import TEXT_HASH, TEXT_HASH_MODULUS, Operand
from dy2static.ir.program import Block, Program, Value
from dy2static.ir.types import BOOL, INT64, OBJECT, ObjectType
from dy2static.runtime.native.emitter import Emitter, Field, Val, Variable
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.numpy_abi import TYPE
from dy2static.runtime.native.relocation import object_address, python_function
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.memory import retain
from dy2static.runtime.native.values import Handle, Held

_EQUAL = 2  # Py_EQ


def mark_appends(program: Program) -> None:
    """Find each `s + text` after which `s` is not used, so that it may grow in place, as it does in CPython."""

    def visit(block: Block, expiring: set[Value]) -> None:
        """`expiring` are the values from outside the block that nothing uses after it."""
        unused = (expiring | set(block.params) | {result for op in block.ops for result in op.results}) - {
            *block.yields
        }
        unused = {value for value in unused if isinstance(value.type, ObjectType)}
        for op in reversed(block.ops):
            if op.primitive is primitives.host and op.attrs["call"].function is operator.add:
                first = op.attrs["call"].args[0]
                op.attrs["appends"] = type(first) is Operand and op.operands[first.index] in unused
            for inner in op.blocks:
                visit(inner, unused if op.primitive is primitives.if_ else set())
            unused.difference_update(values_used(op))

    if any(op.primitive is primitives.host and op.attrs["call"].function is operator.add for op in program.body.walk()):
        visit(program.body, set())


def _api(code: Emitter, name: str) -> Val:
    return code.symbol(f"python.{name}", python_function(name))


def _texts(call: NativeCall) -> Callable[[], list[Val]]:
    """What emits the owners of the arguments, once they have proved to be plain strings."""
    given = list(call.arguments.values())
    require(all(type(each) is str or (isinstance(each, Value) and each.type == OBJECT) for each in given))

    def owner_of(text: Value | str) -> Val:
        if isinstance(text, str):
            return call.frame.values.immortal(text)
        handle = call.frame.values[text]
        assert isinstance(handle, Handle)
        call.decline_if(handle.owner[Buffer.OBJECT][TYPE].differs(call.code.symbol("python.str", object_address(str))))
        return handle.owner

    def owners() -> list[Val]:
        call.hold_gil()
        return list(map(owner_of, given))

    return owners


def _add(call: NativeCall) -> Callable[[], Held]:
    frame, code, owners = call.frame, call.code, _texts(call)
    call.require_results(OBJECT)

    def attempt() -> Held:
        (left, right), result = owners(), Variable(code, "ptr")
        is_alone = call.op.attrs.get("appends", False) and left[Buffer.REFERENCES].equals(1) & left.differs(right)
        for in_place in code.branches(is_alone):
            if in_place:
                retain(owner := left)
                code.run(_api(code, "PyUnicode_Append"), left + Buffer.OBJECT.offset, right[Buffer.OBJECT])
            else:
                owner, parts = frame.allocate([0], call.op), (left[Buffer.OBJECT], right[Buffer.OBJECT])
                owner[Buffer.OBJECT] = code.call("ptr", _api(code, "PyUnicode_Concat"), *parts)
            result.value = owner
        frame.leave_unless(result.value[Buffer.OBJECT].differs(0))
        frame.spend(64)
        return Handle(result.value)

    return attempt


def _equal(call: NativeCall) -> Callable[[], Held]:
    code, owners = call.code, _texts(call)
    call.require_results((BOOL, 0))

    def attempt() -> Held:
        texts, compare = [owner[Buffer.OBJECT] for owner in owners()], _api(code, "PyObject_RichCompareBool")
        return (code.call("i32", compare, *texts, code.lift(_EQUAL, "i32")) > 0,)

    return attempt


def _length(call: NativeCall) -> Callable[[], Held]:
    code, owners = call.code, _texts(call)
    call.require_results((INT64, 0))
    return lambda: (code.call("i64", _api(code, "PyUnicode_GetLength"), owners()[0][Buffer.OBJECT]),)


def _hash(call: NativeCall) -> Callable[[], Held]:
    code, owners = call.code, _texts(call)
    call.require_results((INT64, 0))

    def attempt() -> Held:
        size, remainder = code.reserve("i64"), Variable(code, "i64", 0)
        data = code.call("ptr", _api(code, "PyUnicode_AsUTF8AndSize"), owners()[0][Buffer.OBJECT], size)
        with code.when(data.equals(0), rarely=True):  # a lone surrogate
            code.run(_api(code, "PyErr_Clear"))
        call.decline_if(data.equals(0))
        for index in code.loop(0, size[Field(0)]):
            byte = code.convert("zext", code.load("i8", data + index), "i64")
            remainder.value = code.binary("urem", remainder.value * 256 + byte, TEXT_HASH_MODULUS)
        return (remainder.value,)

    return attempt


_OPERATORS = {"add": _add, "eq": _equal, "len": _length}
SHORTCUTS: dict[str, Shortcut] = {
    TEXT_HASH: _hash,
    **_OPERATORS,
    **{f"text.{name}": shortcut for name, shortcut in _OPERATORS.items()},  # as a saved file calls them
}
