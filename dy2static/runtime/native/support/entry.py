"""The function that Python calls: it checks the arguments, picks a variant of the Program, and runs it."""

from __future__ import annotations

from collections.abc import Iterator

from dy2static.runtime.native import numpy_abi as abi
from dy2static.runtime.native.emitter import Emitter, Int, Val, Variable
from dy2static.runtime.native.numpy_abi import NDArray
from dy2static.runtime.native.support.boxing import each_record, word
from dy2static.runtime.native.support.layouts import (
    LAST_PLACE,
    MOST_SHORT_AXES,
    OVERLAP_BIT,
    SHORT_AXES_SHIFT,
    SHORT_LENGTH_SHIFT,
    Buffer,
    Category,
    Description,
    Descriptions,
    Entry,
    Order,
    Record,
    Variant,
)
from dy2static.runtime.native.support.memory import POINTER, null

_LONGEST_SHORT, _MANY_ROWS = 8, 128
_INTERPRET = -1  # the signature of inputs that are written, though they are read-only or overlap themselves


def define(code: Emitter) -> None:
    for part in (_bounds, _overlaps_itself, _short_axes, _signature, _find_variant, _enter):
        part(code)


def _axis(description: Val, record: Val, axis: Int) -> tuple[Val, Val]:
    """The length and stride of an array's axis."""
    shape = record + Record.SHAPE_OFFSET
    return word(shape, axis), word(shape, description[Description.RANK] + axis)


def _bounds(code: Emitter) -> None:
    # The address of an array's first byte, or of the one after its last.
    with code.function("bound", "i64", "ptr", "ptr", "i1") as (description, record, upper):
        start = code.convert("ptrtoint", record[Record.DATA], "i64")
        bound = Variable(code, "i64", start + code.select(upper, description[Description.ITEM_SIZE], 0))
        for axis in code.loop(0, description[Description.RANK]):
            length, stride = _axis(description, record, axis)
            reach = code.lift((length - 1) * stride)
            bound.value += code.select((reach > 0).equals(upper), reach, 0)
        code.return_(bound.value)


def _overlaps_itself(code: Emitter) -> None:
    with code.function("overlaps_itself", "i1", "ptr", "ptr") as (description, record):

        def length_and_step(axis: Int) -> tuple[Val, Val]:
            length, stride = _axis(description, record, axis)
            return length, code.lift(code.maximum(stride, 0 - stride))

        for axis in code.loop(0, description[Description.RANK]):
            length, step = length_and_step(axis)
            covered = Variable(code, "i64", description[Description.ITEM_SIZE])
            for other in code.loop(0, description[Description.RANK]):
                other_length, other_step = length_and_step(other)
                is_finer = (other_step <= step) & code.compare("ne", other, axis)
                covered.value += code.select(is_finer, (other_length - 1) * other_step, 0)
            code.return_if((length > 1) & (step < covered.value), True)
        code.return_(False)


def _short_axes(code: Emitter) -> None:
    def open_axes() -> Iterator[tuple[Val, Int, Val, Val]]:
        for _, description, record in each_record(code, params, records, params[Descriptions.COUNT]):
            for axis in code.loop(0, description[Description.RANK]):
                with code.when(word(description + Description.SHAPE_OFFSET, axis) < 0):
                    yield _axis(description, record, axis)[0], axis, description, record

    with code.function("short_axes", "i64", "ptr", "ptr") as (params, records):
        short, bits, count = (Variable(code, "i64", 0) for _ in range(3))
        for length, axis, description, record in open_axes():
            is_short = description[Description.RANK].equals(axis + 1) & (length > 1) & (length <= _LONGEST_SHORT)
            is_large = _axis(description, record, 0)[0] >= _MANY_ROWS
            short.value = code.select(is_short & is_large & short.value.equals(0), length, short.value)
        with code.when(short.value.differs(0), rarely=True):
            for length, *_ in open_axes():
                with code.when(length.equals(short.value) & (count.value < MOST_SHORT_AXES)):
                    bits.value |= code.binary("shl", 1 << SHORT_AXES_SHIFT, count.value)
                count.value += 1
        code.return_(bits.value | code.binary("shl", short.value, SHORT_LENGTH_SHIFT))


def _signature(code: Emitter) -> None:
    with code.function("signature", "i64", "ptr", "ptr") as (params, records):
        signature, place, count = Variable(code, "i64", 0), Variable(code, "i64", 0), params[Descriptions.COUNT]
        for _, description, record in each_record(code, params, records, count):
            with code.when(description[Description.CATEGORY].equals(Category.ARRAY)):
                flags = record[Record.OWNER][Buffer.OBJECT][NDArray.FLAGS]
                is_written = description[Description.IS_WRITTEN].differs(0)
                is_misaligned = (flags & NDArray.ALIGNED).equals(0)
                code.return_if(is_written & (flags & NDArray.WRITEABLE).equals(0), _INTERPRET)
                with code.when((flags & NDArray.C_ORDERED).equals(0) | is_misaligned, rarely=True):
                    code.return_if(is_written & code.call("i1", "overlaps_itself", description, record), _INTERPRET)
                    _, last_stride = _axis(description, record, description[Description.RANK] - 1)
                    is_unit = last_stride.equals(description[Description.ITEM_SIZE])
                    order = code.select(is_unit, Order.UNIT_LAST, Order.ANY)
                    order = code.select((flags & NDArray.F_ORDERED).differs(0), Order.F, order)
                    order = code.select((place.value < LAST_PLACE) & ~is_misaligned, order, Order.ANY)
                    signature.value |= code.binary("shl", order, code.minimum(place.value, LAST_PLACE) * 2)
                place.value += 1
                with code.when(is_written):
                    low, high = (code.call("i64", "bound", description, record, upper) for upper in (False, True))
                    for _, other_description, other in each_record(code, params, records, count):
                        with code.when(other_description[Description.CATEGORY].equals(Category.ARRAY)):
                            bounds = [code.call("i64", "bound", other_description, other, up) for up in (False, True)]
                            overlaps = other.differs(record) & (low < bounds[1]) & (bounds[0] < high)
                            signature.value |= code.select(overlaps, OVERLAP_BIT, 0)
        code.return_(signature.value | code.call("i64", "short_axes", params, records))


def _find_variant(code: Emitter) -> None:
    with code.function("find_variant", "ptr", "ptr", "i64") as (entry, signature), code.repeat():
        position = Variable(code, "ptr", entry[Entry.VARIANTS])
        with code.repeat() as missing:
            variant = position.value
            code.jump_if(variant.equals(0), missing, rarely=True)
            code.return_if((signature & variant[Variant.MASK]).equals(variant[Variant.SIGNATURE]), variant)
            position.value = variant[Variant.NEXT]
        argument = code.call("ptr", "PyLong_FromLongLong", signature)
        outcome = code.call("ptr", "PyObject_CallOneArg", entry[Entry.SPECIALIZE], argument)
        code.run("Py_DecRef", argument)
        code.return_if(outcome.equals(0), outcome)
        code.run("Py_DecRef", outcome)


def _enter(code: Emitter) -> None:
    def room_for(descriptions: Val) -> Val:
        return code.effect("ptr", f"alloca i8, {descriptions[Descriptions.RECORD_BYTES]}, align 16")

    def finish(outcome: Val) -> None:
        code.run("close_context", context)
        code.return_(outcome)

    def finish_with(results: Val) -> None:
        with code.when(entry[Entry.FINISH].differs(0) & results.differs(0)):
            finished = code.call("ptr", "PyObject_CallOneArg", entry[Entry.FINISH], results)
            code.run("Py_DecRef", results)
            finish(finished)
        finish(results)

    with code.function("enter", "ptr", "ptr", "ptr", "i64") as (holder, arguments, count):
        entry = (holder + abi.TUPLE_ITEMS_OFFSET)[POINTER][NDArray.DATA]
        params, failed, misfit = entry[Entry.PARAMS], code.name(), code.name()
        context = code.call("ptr", "open_context")
        with code.when(context.equals(0), rarely=True):
            code.return_(code.call("ptr", "PyErr_NoMemory"))
        code.jump_if(count.differs(params[Descriptions.COUNT]), misfit, rarely=True)
        inputs = room_for(params)
        code.jump_if(~code.call("i1", "unbox_all", context, params, arguments, inputs), misfit, rarely=True)
        signature = code.call("i64", "signature", params, inputs)
        with code.when(signature.equals(_INTERPRET), rarely=True):
            code.run("release_all", context, params, inputs, count)
            finish_with(code.call("ptr", "PyObject_Vectorcall", entry[Entry.INTERPRET], arguments, count, null(code)))
        variant = code.call("ptr", "find_variant", entry, signature)
        code.jump_if(variant.equals(0), failed, rarely=True)
        results = variant[Variant.RESULTS]
        outputs = room_for(results)
        succeeded = code.call("i1", variant[Variant.CODE], context, variant[Variant.TABLE], inputs, outputs)
        code.run("return_to_python", context)
        # One of NumPy's loops may have run out of memory.
        code.jump_if(~succeeded | code.call("ptr", "PyErr_Occurred").differs(0), failed, rarely=True)
        outcome = code.call("ptr", "box_all", results, outputs)
        code.run("release_all", context, results, outputs, results[Descriptions.COUNT])
        code.run("release_all", context, params, inputs, count)
        finish_with(outcome)

        code.place(misfit)
        code.jump_if(code.call("ptr", "PyErr_Occurred").differs(0), failed)
        with code.when(entry[Entry.OTHERWISE].differs(0)):
            finish(code.call("ptr", "PyObject_Vectorcall", entry[Entry.OTHERWISE], arguments, count, null(code)))
        code.run("Py_IncRef", code.symbol("NotImplemented"))
        finish(code.symbol("NotImplemented"))
        code.place(failed)
        code.run("release_everything", context)
        finish(null(code))
