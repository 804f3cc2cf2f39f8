"""The code of each op that is neither control flow nor part of a loop nest."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dy2static.ir.program import Op, Value
from dy2static.ir.types import ListType, TensorType
from dy2static.runtime.interpreter import as_host_op
from dy2static.runtime.native import arithmetic, fusion
from dy2static.runtime.native.emitter import WORD, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of, held
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library import emit_host
from dy2static.runtime.native.products import emit_matmul
from dy2static.runtime.native.reshapes import emit_reshape
from dy2static.runtime.native.support.layouts import Buffer, Order, Record
from dy2static.runtime.native.support.memory import retain
from dy2static.runtime.native.tables import record_bytes
from dy2static.runtime.native.values import Array, Handle, Held, c_strides, owner_of, read_record, write_record

_Rule = Callable[[Frame, Op], "Held | None"]
_RULES: dict[str, _Rule] = {}
_BYTES_PER_CYCLE = 8  # that a list's items move


def emit_op(frame: Frame, op: Op) -> None:
    rule = _RULES.get(op.primitive.name)
    if rule is None and op.primitive.name not in fusion.IN_NESTS:
        frame.evaluate_in_python(as_host_op(op))
    elif rule is None or not fusion.has_code(op):
        frame.evaluate_in_python(op)
    elif (result := rule(frame, op)) is not None:
        frame.values.held[op.result] = result
    frame.spend(1)


def _rule(rule: _Rule) -> _Rule:
    _RULES[rule.__name__.lstrip("_")] = rule
    return rule


# Scalars


@_rule
def _elementwise(frame: Frame, op: Op) -> Held:
    code, function, dtypes = frame.code, op.attrs["function"], tuple(operand.dtype for operand in op.operands)
    if fusion.may_report(function):
        code.run("hold_gil", frame.context)
    result = arithmetic.apply(code, function, dtypes, list(map(frame.values.number, op.operands)))
    if fusion.may_report(function):
        frame.fail_if(code.call("i1", "take_error"), op)
    frame.spend(fusion.cost(op, frame.values.facts) - 1)
    return result


@_rule
def _cast(frame: Frame, op: Op) -> Held:
    return arithmetic.cast(frame.code, frame.values.number(op.operands[0]), op.operands[0].dtype, op.result.dtype)


@_rule
def _reinterpret(frame: Frame, op: Op) -> Held:
    (operand,) = op.operands
    return arithmetic.reinterpret(frame.code, frame.values.number(operand), operand.dtype, op.result.dtype)


@_rule
def _complex_part(frame: Frame, op: Op) -> Held:
    return (frame.values.number(op.operands[0])[op.attrs["part"] == "imag"],)


@_rule
def _dim(frame: Frame, op: Op) -> Held:
    return (frame.code.lift(frame.values.stored(op.operands[0]).shape[op.attrs["axis"]]),)


@_rule
def _check(frame: Frame, op: Op) -> None:
    frame.fail_if(~frame.values.number(op.operands[0])[0], op)


_RULES["check_indices"] = _check


@_rule
def _check_index(frame: Frame, op: Op) -> Held:
    code, (index, length) = frame.code, (frame.values.number(operand)[0] for operand in op.operands)
    if not frame.wraps(op):
        frame.fail_if(code.compare("uge", index, length), op)
        return (index,)
    wrapped = Variable(code, "i64", index)
    with code.when(code.compare("uge", index, length), rarely=True):  # unlike a select, nothing waits for this
        wrapped.value = from_end = index + length
        frame.fail_if(code.compare("uge", from_end, length), op)
    return (wrapped.value,)


@_rule
def _undefined(frame: Frame, op: Op) -> Held | None:
    """Where the shape is known, zeros, as in the interpreter."""
    type = op.result.type
    if isinstance(type, ListType):
        return _list_new(frame, op)
    if not isinstance(type, TensorType):
        return _retained(Handle(frame.values.immortal(None)))
    shape = tuple(extent if isinstance(extent, int) else 0 for extent in type.shape)
    if not type.is_array:
        return arithmetic.constant(frame.code, 0, type.dtype)
    zeros = np.zeros(shape, type.dtype)
    data = frame.values.data_of(zeros) if shape == type.shape else frame.code.lift(0, "ptr")
    return _retained(Array(frame.values.immortal(zeros), data, shape, c_strides(shape, type.dtype.itemsize)))


# Arrays


@_rule
def _empty(frame: Frame, op: Op) -> Held:
    return frame.new_array(op.result)


@_rule
def _zeros(frame: Frame, op: Op) -> Held:
    frame.spend(math.prod(frame.values.shape(op.result)) // 4)
    return frame.new_array(op.result, zeroed=True)


def _item_address(frame: Frame, array: Value, indices: list[Value]) -> Val:
    """The indices are in bounds, and saying so lets LLVM see how addresses move in a loop."""
    code, source = frame.code, array_of(frame.values, array)
    address = source.data
    for index, stride in zip(indices, source.strides):
        position = frame.values.integer(index)  # a constant offset lets LLVM keep a tiny array in registers
        offset = code.lift(position * stride) if isinstance(position, int) else code.binary("mul nsw", position, stride)
        address = code.pure("ptr", f"getelementptr inbounds i8, {address}, {offset}", address, offset)
    return address


@_rule
def _item(frame: Frame, op: Op) -> Held:
    array, *indices = op.operands
    address = _item_address(frame, array, indices)
    with frame.code.region(frame.values.facts.aliases.group(array)):
        return arithmetic.load(frame.code, op.result.dtype, address)


@_rule
def _set_item(frame: Frame, op: Op) -> None:
    array, value, *indices = op.operands
    address = _item_address(frame, array, indices)
    with frame.code.region(frame.values.facts.aliases.group(array)):
        arithmetic.store(frame.code, frame.values.number(value), address)


_RULES.update(matmul=emit_matmul, host=emit_host, reshape=emit_reshape)


# Lists


def _item_type(items: Value) -> TensorType | None:
    """None for objects."""
    assert isinstance(items.type, ListType)
    return items.type.item if isinstance(items.type.item, TensorType) else None


def _list(frame: Frame, items: Value) -> Val:
    handle = frame.values[items]
    assert isinstance(handle, Handle)
    return handle.owner


def _item_bytes(items: Value) -> int:
    item = _item_type(items)
    return record_bytes(item) if item else WORD


def _owns_items(items: Value) -> bool:
    item = _item_type(items)
    return item is None or item.is_array


def _record(frame: Frame, items: Value, index: Int) -> Val:
    return _list(frame, items)[Buffer.FIRST] + index * _item_bytes(items)


def _retained(thing: Held) -> Held:
    if (owner := owner_of(thing)) is not None:
        retain(owner)
    return thing


@_rule
def _list_new(frame: Frame, op: Op) -> Held:
    items = frame.code.call("ptr", "new_list", frame.context, _item_bytes(op.result), int(_owns_items(op.result)))
    return Handle(frame.require_memory(items, op))


@_rule
def _list_length(frame: Frame, op: Op) -> Held:
    return (_list(frame, op.operands[0])[Buffer.LENGTH],)


@_rule
def _list_get(frame: Frame, op: Op) -> Held:
    frame.values.read(op.result, _record(frame, op.operands[0], frame.values.integer(op.operands[1])))
    item = frame.values[op.result]
    if isinstance(item, Array) and frame.shares(op.operands[0]):
        item = item._replace(owner=frame.values.immortal(None))
    return _retained(item)


@_rule
def _list_set(frame: Frame, op: Op) -> None:
    items, value, index = op.operands
    record = _record(frame, items, frame.values.integer(index))
    old = record[Record.OWNER] if _owns_items(items) else None
    write_record(frame.code, _retained(held(frame.values, value)), record)
    frame.release(old)


@_rule
def _list_insert(frame: Frame, op: Op) -> None:
    items, value, index = op.operands
    code, header, position = frame.code, _list(frame, items), frame.values.integer(index)
    length = header[Buffer.LENGTH]
    has_room = code.compare("ule", _record(frame, items, length + 1), header[Buffer.END])
    with code.when(~(length.equals(position) & has_room), rarely=True):
        frame.spend(code.minimum(position, length - position) * _item_bytes(items) // _BYTES_PER_CYCLE)
        frame.require_memory(code.call("ptr", "open_gap", frame.context, header, position), op)
    header[Buffer.LENGTH] = length + 1
    write_record(code, _retained(held(frame.values, value)), _record(frame, items, position))


@_rule
def _list_delete(frame: Frame, op: Op) -> None:
    items, index = op.operands[0], frame.values.integer(op.operands[1])
    old = _record(frame, items, index)[Record.OWNER] if _owns_items(items) else None
    last = _list(frame, items)[Buffer.LENGTH] - 1
    if index == 0:
        _list(frame, items)[Buffer.FIRST] = _record(frame, items, 1)
    else:
        with frame.code.when(last.differs(index), rarely=True):
            frame.spend(frame.code.minimum(index, last - index) * _item_bytes(items) // _BYTES_PER_CYCLE)
            frame.code.run("close_gap", _list(frame, items), index)
    _list(frame, items)[Buffer.LENGTH] = last
    frame.release(old)


@_rule
def _list_stack(frame: Frame, op: Op) -> None:
    code, items, dtype = frame.code, op.operands[0], op.result.dtype
    result, item_type = frame.new_array(op.result), _item_type(items)
    frame.spend(math.prod(result.shape))
    if item_type is None or not item_type.is_array:
        copy_array(
            frame.values, dtype, Array(None, _record(frame, items, 0), result.shape, (_item_bytes(items),)), result
        )
        return
    facts = frame.values.facts
    order = Order.C if all(map(facts.is_contiguous, facts.aliases.roots(items))) else Order.ANY
    for index in code.loop(0, result.shape[0]):
        item = read_record(code, item_type, _record(frame, items, index), order, result.shape[1:])
        assert isinstance(item, Array)
        copy_array(
            frame.values, dtype, item, Array(None, result.address([index]), result.shape[1:], result.strides[1:])
        )
