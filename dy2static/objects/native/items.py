"""Making, indexing and iterating containers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.types import OF_CLASS, Type
from dy2static.objects.native import abi, arrays, tables
from dy2static.objects.native.emitter import INT, VALUE_SIZE, ObjectEmitter, Value
from dy2static.objects.native.lowerings import Place, by_cpython, lowers, lowers_in_line
from dy2static.runtime.native.emitter import WORD, Field, Val, Variable
from dy2static.runtime.native.numpy_abi import NDArray

CHARACTERS = tuple(map(chr, range(256)))
_FEW_ITEMS = 8
_RANGE_ITERATOR = type(iter(range(0)))

by_cpython(primitives.new_dict, 0, "PyDict_New")
by_cpython(primitives.new_slice, 3, "PySlice_New")
by_cpython(primitives.delete_item, 2, "PyObject_DelItem")
by_cpython(primitives.add_member, 2, "PySet_Add")
by_cpython(primitives.format_, 2, "PyObject_Format")
by_cpython(primitives.join, 2, "PyUnicode_Join")


def items_of(code: ObjectEmitter, sequence: Value) -> Val:
    """Of a list, or of a tuple that is not empty."""
    return code.select(code.has_class(sequence, list), sequence.box[abi.LIST_ITEMS], sequence.box + abi.TUPLE_ITEMS)


def gathered(code: ObjectEmitter, cls: type, values: Val, count: Val) -> Val:
    """A new list or tuple of values in a row."""
    sequence = code.checked(code.call("ptr", "PyList_New" if cls is list else "PyTuple_New", count))
    items = sequence[abi.LIST_ITEMS] if cls is list else sequence + abi.TUPLE_ITEMS
    for place in code.loop(0, count):
        code.store(code.owned(code.value_at(values, place)), items + place * WORD)
    return sequence


def built(code: ObjectEmitter, cls: type, values: Sequence[Value]) -> Val:
    sequence = code.checked(code.call("ptr", "PyList_New" if cls is list else "PyTuple_New", len(values)))
    items = sequence[abi.LIST_ITEMS] if cls is list else sequence + abi.TUPLE_ITEMS
    for number, value in enumerate(values):
        code.store(code.owned(value), items + number * WORD)
    return sequence


def _new_in_line(cls: type, code: ObjectEmitter, place: Place) -> None:
    with code.attempt():
        code.require(code.is_inline and len(place.values) <= _FEW_ITEMS)
        code.give_object(built(code, cls, place.values), OF_CLASS[cls])


def _new_sequence(cls: type, code: ObjectEmitter, place: Place) -> None:
    code.give(code.object(gathered(code, cls, place.operands, code.lift(place.count))))


for _primitive, _cls in ((primitives.new_list, list), (primitives.new_tuple, tuple)):
    lowers(_primitive, 0, functools.partial(_new_in_line, _cls))(functools.partial(_new_sequence, _cls))


@lowers(primitives.new_set, 0)
def _new_set(code: ObjectEmitter, place: Place) -> None:
    code.give_object(code.call("ptr", "PySet_New", code.lift(0, "ptr")))


def _length_quickly(code: ObjectEmitter, place: Place, container: Value) -> None:
    with code.attempt():
        code.give(code.number(INT, code.require_class(container, list, str, tuple, dict)[abi.SIZE]))


@lowers(primitives.length, 1, _length_quickly)
def _length(code: ObjectEmitter, place: Place, container: Value) -> None:
    code.give(code.number(INT, code.checked(code.on_objects("i64", "PyObject_Size", [container]))))


# Reading


def _indexed(code: ObjectEmitter, container: Value, locate: Callable[[Val], Val]) -> None:
    """Attempts for each kind of sequence. `locate` is given its length, and gives the place of the item."""
    with code.attempt():
        at = locate(code.require_class(container, list, tuple)[abi.SIZE])
        code.lend(code.pointer_at(items_of(code, container), at))
    with code.attempt():
        text = code.require_class(container, str)
        at = locate(text[abi.SIZE])
        character = Variable(code, "i64")
        for is_ascii in code.branches(tables.is_ascii(text)):
            read = (
                code.load("i8", text + at + abi.Text.ASCII_DATA)
                if is_ascii
                else code.call("i32", "PyUnicode_ReadChar", text, at)
            )
            character.value = code.wide(read)
        with code.when(character.value < len(CHARACTERS)):
            code.lend(
                code.object(code.pointer_at(code.known(CHARACTERS) + abi.TUPLE_ITEMS, character.value), Type.TEXT)
            )
        made = code.call("ptr", "PyUnicode_FromOrdinal", code.convert("trunc", character.value, "i32"))
        code.give(code.object(code.checked(made), Type.TEXT))
    for cls in (bytes, bytearray):
        with code.attempt():
            at = locate(code.require_class(container, cls)[abi.SIZE])
            data = container.box + abi.BYTES_DATA if cls is bytes else container.box[abi.BYTEARRAY_DATA]
            code.give(code.number(INT, code.load("i8", data + at)))


def _get_quickly(code: ObjectEmitter, place: Place, container: Value, key: Value) -> None:
    code.may_fall_through = Type.OBJECT in container.may_be
    _indexed(code, container, functools.partial(arrays.within, code, key))
    with code.attempt():
        slot = tables.find_in_dict(code, code.require_class(container, *tables.DICTS), key)
        code.require(slot.differs(0))
        code.lend(code.pointer_at(slot))
    arrays.read_element(code, container, [key], place.result)
    arrays.read_cell(code, container, key, place.result)


@lowers(primitives.get_item, 2, _get_quickly)
def _get_item(code: ObjectEmitter, place: Place, container: Value, key: Value) -> None:
    code.give_object(code.on_objects("ptr", "PyObject_GetItem", [container, key]))


def _element_quickly(code: ObjectEmitter, place: Place, container: Value, *stored: Value) -> None:
    """`container[i, j]`. The indices are the remaining operands."""
    indices = place.values[1 + len(stored) :]
    if indices and stored:
        arrays.write_element(code, container, indices, *stored)
    elif indices:
        arrays.read_element(code, container, indices, place.result)


def _element(code: ObjectEmitter, place: Place, container: Value, *stored: Value) -> None:
    first = 1 + len(stored)
    key = gathered(code, tuple, place.operands + first * VALUE_SIZE, code.lift(place.count) - first)
    returns, function = ("i32", "PyObject_SetItem") if stored else ("ptr", "PyObject_GetItem")
    result = code.on_objects(returns, function, [container, code.object(key), *stored])
    code.release(key)
    code.checked(result)
    code.give(None if stored else code.object(result))


lowers(primitives.get_element, 1, _element_quickly)(_element)
lowers(primitives.set_element, 2, _element_quickly)(_element)


def _bound(code: ObjectEmitter, bound: Value, length: Val, default: Val) -> Val:
    is_none = bound.box.equals(code.known(None))
    code.require(is_none | bound.is_integer)
    from_start = code.select(bound.bits < 0, code.maximum(bound.bits + length, 0), code.minimum(bound.bits, length))
    return code.select(is_none, default, from_start)


def _slice_quickly(code: ObjectEmitter, place: Place, container: Value, start: Value, stop: Value) -> None:
    for cls, function in ((list, "PyList_GetSlice"), (str, "PyUnicode_Substring"), (tuple, "PyTuple_GetSlice")):
        with code.attempt():
            length = code.require_class(container, cls)[abi.SIZE]
            first, last = _bound(code, start, length, code.lift(0)), _bound(code, stop, length, length)
            code.give_object(code.call("ptr", function, container.box, first, code.maximum(first, last)), OF_CLASS[cls])


@lowers(primitives.get_slice, 3, _slice_quickly)
def _get_slice(code: ObjectEmitter, place: Place, container: Value, start: Value, stop: Value) -> None:
    key = code.checked(code.on_objects("ptr", "PySlice_New", [start, stop], code.lift(0, "ptr")))
    result = code.on_objects("ptr", "PyObject_GetItem", [container], key)
    code.release(key)
    code.give_object(result)


# Writing


def _set_quickly(code: ObjectEmitter, place: Place, container: Value, key: Value, value: Value) -> None:
    with code.attempt():
        code.require(key.is_integer)
        at = arrays.within(code, key, code.require_class(container, list)[abi.SIZE])
        code.store_in(container.box[abi.LIST_ITEMS] + at * WORD, value)
        code.give()
    with code.attempt():
        tables.replace_number(code, code.require_class(container, *tables.DICTS), key, value)
    arrays.write_element(code, container, [key], value)
    arrays.write_cell(code, container, key, value)
    with code.attempt():
        at = arrays.within(code, key, code.require_class(container, bytearray)[abi.SIZE])
        code.require(value.is_integer, code.below(value.bits, 256))
        code.store(code.convert("trunc", value.bits, "i8"), container.box[abi.BYTEARRAY_DATA] + at)
        code.give()


@lowers(primitives.set_item, 3, _set_quickly)
def _set_item(code: ObjectEmitter, place: Place, container: Value, key: Value, value: Value) -> None:
    code.checked(code.on_objects("i32", "PyObject_SetItem", [container, key, value]))
    code.give()


@lowers_in_line(primitives.append, 2)
def _append(code: ObjectEmitter, place: Place, items: Value, value: Value) -> None:
    append(code, items.box, value)
    code.give()


def append(code: ObjectEmitter, items: Val, value: Value) -> None:
    item, length = code.owned(value), items[abi.SIZE]
    for has_room in code.branches(length < items[abi.LIST_ROOM]):
        if has_room:
            code.store(item, items[abi.LIST_ITEMS] + length * WORD)
            items[abi.SIZE] = length + 1
        else:
            status = code.call("i32", "PyList_Append", items, item)
            code.run("Py_DecRef", item)
            code.checked(status)


# Iterating. A sequence that can be indexed quickly stands for its own iterator.


def _unpack_quickly(code: ObjectEmitter, place: Place, items: Value, count: Value) -> None:
    with code.attempt():
        code.require(code.require_class(items, tuple, list, str, bytes)[abi.SIZE].equals(count.bits))
        code.lend(items)
    with code.attempt():
        code.require(code.require_class(items, np.ndarray)[NDArray.RANK] > 0)
        code.require(items.box[NDArray.SHAPE][Field(0)].equals(count.bits))
        code.lend(items)


@lowers(primitives.unpack, 2, _unpack_quickly)
def _unpack(code: ObjectEmitter, place: Place, items: Value, count: Value) -> None:
    with code.attempt():
        code.require(items.is_object)
        code.require(items.box[abi.TYPE][abi.Class.ITERATE].equals(code.known(tuple)[abi.Class.ITERATE]))
        code.require(items.box[abi.SIZE].equals(count.bits))
        code.give_object(code.call("ptr", "PyTuple_GetSlice", items.box, 0, count.bits))
    code.give_object(code.python(helpers.unpack, items, count))


def _iterate_quickly(code: ObjectEmitter, place: Place, iterable: Value) -> None:
    with code.attempt():
        code.require_class(iterable, list, tuple, str, bytes)
        code.lend(iterable)
    with code.attempt():
        code.require(code.require_class(iterable, np.ndarray)[NDArray.RANK] > 0)
        code.lend(iterable)


@lowers(primitives.iterate, 1, _iterate_quickly)
def _iterate(code: ObjectEmitter, place: Place, iterable: Value) -> None:
    code.give_object(code.on_objects("ptr", "PyObject_GetIter", [iterable]))


def _next_of_range(code: ObjectEmitter, iterator: Val) -> None:
    fields = abi.RangeIterator
    done = iterator[fields.DONE] if fields.DONE else 0
    with code.when(iterator[fields.LENGTH] <= done):
        code.give()
    number = iterator[fields.START] + iterator[fields.STEP] * done
    if fields.DONE:
        iterator[fields.DONE] = done + 1
    else:
        iterator[fields.START], iterator[fields.LENGTH] = number + iterator[fields.STEP], iterator[fields.LENGTH] - 1
    code.give(code.number(INT, number))


def _next_quickly(code: ObjectEmitter, place: Place, source: Value, count: Value) -> None:
    def locate(length: Val) -> Val:
        with code.when(count.bits >= length):
            code.give()
        return count.bits

    code.may_fall_through = Type.OBJECT in source.may_be
    _indexed(code, source, locate)
    with code.attempt():
        code.require(code.require_class(source, np.ndarray)[NDArray.RANK] > 0)
        at = locate(source.box[NDArray.SHAPE][Field(0)])
        arrays.read_element(code, source, [code.number(INT, at)], place.result)
        if place.result & Type.HEAP:
            code.give_object(code.call("ptr", "PySequence_GetItem", source.box, at))
    with code.attempt():
        code.require(Type.INT in place.result and Type.OBJECT in source.may_be and abi.HAS_WIDE_LONG)
        code.require(code.is_exactly(source.box, _RANGE_ITERATOR))
        _next_of_range(code, source.box)
    with code.attempt():
        code.require(Type.OBJECT in source.may_be)
        code.require((advance := source.box[abi.TYPE][abi.Class.NEXT]).differs(0))
        code.may_release = True
        item = code.call("ptr", advance, source.box)
        with code.when(item.equals(0), rarely=True):
            with code.when(code.call("ptr", "PyErr_Occurred").differs(0)):
                code.exit.fail_if(code.call("i32", "PyErr_ExceptionMatches", code.known(StopIteration)).equals(0))
                code.run("PyErr_Clear")
            code.give()
        code.give(code.object(item))


@lowers(primitives.next_, 2, _next_quickly, needs_library=True)
def _next(code: ObjectEmitter, place: Place, source: Value, count: Value) -> None:
    code.give()  # an array that has lost its axes
