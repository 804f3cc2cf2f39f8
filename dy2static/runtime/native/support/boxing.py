"""Converts between records and Python objects, as their descriptions say, and calls Python."""

from __future__ import annotations

from collections.abc import Iterator

from dy2static.runtime.native import numpy_abi as abi
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.numpy_abi import NDArray
from dy2static.runtime.native.support.layouts import Buffer, Category, Description, Descriptions, Record, Site
from dy2static.runtime.native.support.memory import INTEGER, POINTER, null

_DOUBLE, _BYTE = Field(0, "double"), Field(0, "i8")
_EQUAL = 2  # Py_EQ


def define(code: Emitter) -> None:
    for part in (_box_array, _box, _unbox, _sequences, _call_python):
        part(code)


def word(pointer: Val, index: Int) -> Val:
    return (pointer + index * WORD)[INTEGER]


def each_record(code: Emitter, descriptions: Val, records: Val, count: Val) -> Iterator[tuple[Int, Val, Val]]:
    """A loop that gives each record's number, description and address."""
    position = Variable(code, "ptr", records)
    for index in code.loop(0, count):
        description, record = (descriptions + Descriptions.EACH_OFFSET + index * WORD)[POINTER], position.value
        position.value = record + description[Description.RECORD_BYTES]
        yield index, description, record


def _new_reference(code: Emitter, thing: Val) -> Val:
    code.run("Py_IncRef", thing)
    return thing


def _return_if_null(code: Emitter, pointer: Val) -> Val:
    code.return_if(pointer.equals(0), pointer, rarely=True)
    return pointer


def _has_dtype(code: Emitter, array: Val, description: Val) -> Val:
    dtypes = array[NDArray.DTYPE], description[Description.DTYPE]
    return code.call("i32", "PyObject_RichCompareBool", *dtypes, code.lift(_EQUAL, "i32")) > 0


def _has_rank(code: Emitter, array: Val, rank: Val) -> Val:
    return code.convert("sext", array[NDArray.RANK], "i64").equals(rank)


def _new_array(code: Emitter, description: Val, rank: Int, shape: Val, strides: Val, data: Val, flags: Int) -> Val:
    dtype = _new_reference(code, description[Description.DTYPE])
    arguments = (code.convert("trunc", code.lift(rank), "i32"), shape, strides, data, code.lift(flags, "i32"))
    array = code.call("ptr", "PyArray_NewFromDescr", code.symbol("ndarray"), dtype, *arguments, null(code))
    return _return_if_null(code, array)


def _box_array(code: Emitter) -> None:
    with code.function("box_array", "ptr", "ptr", "ptr") as (description, record):
        owner, data, rank = record[Record.OWNER], record[Record.DATA], description[Description.RANK]
        shape = record + Record.SHAPE_OFFSET
        strides = shape + rank * WORD
        with code.when(data.equals(0)):
            code.return_(_new_reference(code, code.symbol("None")))
        is_stretched, is_empty = Variable(code, "i1", False), Variable(code, "i1", False)
        for axis in code.loop(0, rank):
            is_stretched.value |= (word(shape, axis) > 1) & word(strides, axis).equals(0)
            is_empty.value |= word(shape, axis).equals(0)
        is_read_only = is_stretched.value & ~is_empty.value

        with code.when(owner[Buffer.OBJECT].equals(0)):
            # Either this array or a flat one behind it takes the memory over.
            start, flat_shape = owner + Buffer.SIZE, code.reserve("i64")
            flat_shape[INTEGER] = owner[Buffer.CAPACITY] // description[Description.ITEM_SIZE]
            is_whole = data.equals(start) & ~is_read_only
            layout = [code.select(is_whole, *pair) for pair in ((rank, 1), (shape, flat_shape), (strides, 0))]
            holder = _new_array(code, description, layout[0], layout[1], layout[2], start, NDArray.WRITEABLE)
            holder[NDArray.FLAGS] |= NDArray.OWNS_DATA
            holder[NDArray.MEMORY_HANDLER] = _new_reference(code, code.symbol("handler"))
            owner[Buffer.OBJECT], owner[Buffer.IS_LENT] = holder, 1
            with code.when(is_whole):
                code.return_(_new_reference(code, holder))

        base = _new_reference(code, owner[Buffer.OBJECT])
        may_be_base = description[Description.IS_VIEW].equals(0) & base[NDArray.DATA].equals(data)
        with code.when(may_be_base & _has_rank(code, base, rank)):
            is_base = Variable(code, "i1", _has_dtype(code, base, description))
            for axis in code.loop(0, rank):
                length = word(shape, axis)
                steps_alike = word(base[NDArray.STRIDES], axis).equals(word(strides, axis))
                is_base.value &= word(base[NDArray.SHAPE], axis).equals(length)
                is_base.value &= steps_alike | length.equals(1) | is_empty.value
            code.return_if(is_base.value, base)
        flags = code.select(is_read_only, 0, base[NDArray.FLAGS] & NDArray.WRITEABLE)
        view = _new_array(code, description, rank, shape, strides, data, flags)
        code.call("i32", "PyArray_SetBaseObject", view, base)
        code.return_(view)


def _box(code: Emitter) -> None:
    # Gives a new reference, or null with an exception set.
    with code.function("box", "ptr", "ptr", "ptr") as (description, record):
        category = description[Description.CATEGORY]
        with code.when(category.equals(Category.ARRAY)):
            code.return_(code.call("ptr", "box_array", description, record))
        with code.when(category.equals(Category.SCALAR)):
            code.return_(code.call("ptr", "PyArray_Scalar", record, description[Description.DTYPE], null(code)))
        with code.when(category.equals(Category.INT)):
            code.return_(code.call("ptr", "PyLong_FromLongLong", record[INTEGER]))
        with code.when(category.equals(Category.FLOAT)):
            code.return_(code.call("ptr", "PyFloat_FromDouble", record[_DOUBLE]))
        with code.when(category.equals(Category.BOOL)):
            code.return_(code.call("ptr", "PyBool_FromLong", code.convert("zext", record[_BYTE], "i64")))
        with code.when(category.equals(Category.COMPLEX)):
            code.return_(code.call("ptr", "PyComplex_FromDoubles", record[_DOUBLE], (record + WORD)[_DOUBLE]))
        owner = record[Record.OWNER]
        with code.when(owner[Buffer.OBJECT].differs(0)):
            code.return_(_new_reference(code, owner[Buffer.OBJECT]))
        items = _return_if_null(code, code.call("ptr", "PyList_New", owner[Buffer.LENGTH]))
        for index in code.loop(0, owner[Buffer.LENGTH]):
            entry = owner[Buffer.FIRST] + index * owner[Buffer.ITEM_BYTES]
            _box_into(code, items, items[abi.LIST_ITEMS] + index * WORD, description[Description.ITEM], entry)
        code.return_(items)


def _box_into(code: Emitter, container: Val, place: Val, description: Val, record: Val) -> None:
    place[POINTER] = thing = code.call("ptr", "box", description, record)
    with code.when(thing.equals(0), rarely=True):
        code.run("Py_DecRef", container)
        code.return_(thing)


def _unbox(code: Emitter) -> None:
    def require(holds: Val) -> None:
        code.jump_if(~holds, refuse, rarely=True)

    def allocated(pointer: Val) -> Val:
        code.jump_if(pointer.equals(0), no_memory, rarely=True)
        return pointer

    # Fills a record, which then holds a reference. False if the object does not fit, or with `MemoryError` set.
    with code.function("unbox", "i1", "ptr", "ptr", "ptr", "ptr") as (context, description, thing, record):
        refuse, no_memory = code.name(), code.name()
        category, cls = description[Description.CATEGORY], thing[abi.TYPE]
        with code.when(category <= Category.ARRAY):
            require(cls.equals(description[Description.CLASS]) | cls.equals(description[Description.OTHER_CLASS]))
        with code.when(category.equals(Category.INT)):
            overflow = code.reserve("i32")
            record[INTEGER] = code.call("i64", "PyLong_AsLongLongAndOverflow", thing, overflow)
            code.return_(overflow[Field(0, "i32")].equals(0))
        with code.when(category.equals(Category.BOOL)):
            record[_BYTE] = code.convert("zext", thing.equals(code.symbol("True")), "i8")
            code.return_(True)
        with code.when(category <= Category.SCALAR):
            code.call("ptr", "memmove", record, thing + abi.NUMBER_OFFSET, description[Description.ITEM_SIZE])
            code.return_(True)

        with code.when(category.equals(Category.LIST)):
            item = description[Description.ITEM]
            owns = code.convert("zext", item[Description.CATEGORY] >= Category.ARRAY, "i64")
            items = allocated(code.call("ptr", "new_list", context, item[Description.RECORD_BYTES], owns))
            record[Record.OWNER] = items
            for index in code.loop(0, thing[abi.LIST_LENGTH]):
                gap = allocated(code.call("ptr", "open_gap", context, items, index))
                require(code.call("i1", "unbox", context, item, (thing[abi.LIST_ITEMS] + index * WORD)[POINTER], gap))
            code.return_(True)

        with code.when(category.equals(Category.ARRAY)):
            rank = description[Description.RANK]
            require(_has_rank(code, thing, rank))
            require(_has_dtype(code, thing, description))
            record[Record.DATA] = thing[NDArray.DATA]
            for axis in code.loop(0, rank):
                place = record + Record.SHAPE_OFFSET + axis * WORD
                place[INTEGER] = length = word(thing[NDArray.SHAPE], axis)
                (place + rank * WORD)[INTEGER] = word(thing[NDArray.STRIDES], axis)
                stated = word(description + Description.SHAPE_OFFSET, axis)
                require(length.equals(code.select(stated < 0, word(place, code.minimum(stated + 1, 0)), stated)))
        record[Record.OWNER] = owner = allocated(code.call("ptr", "allocate", context, 0))
        owner[Buffer.OBJECT] = _new_reference(code, thing)
        code.return_(True)

        code.place(no_memory)
        code.call("ptr", "PyErr_NoMemory")
        code.place(refuse)
        code.return_(False)


def _sequences(code: Emitter) -> None:
    with code.function("box_all", "ptr", "ptr", "ptr") as (descriptions, records):
        count = descriptions[Descriptions.COUNT]
        things = _return_if_null(code, code.call("ptr", "PyTuple_New", count))
        for index, description, record in each_record(code, descriptions, records, count):
            _box_into(code, things, things + abi.TUPLE_ITEMS_OFFSET + index * WORD, description, record)
        code.return_(things)

    with code.function("release_all", "void", "ptr", "ptr", "ptr", "i64") as (context, descriptions, records, count):
        for _, description, record in each_record(code, descriptions, records, count):
            with code.when(description[Description.CATEGORY] >= Category.ARRAY):
                code.run("release", context, record[Record.OWNER])

    with code.function("unbox_all", "i1", "ptr", "ptr", "ptr", "ptr") as (context, descriptions, things, records):
        for index, description, record in each_record(code, descriptions, records, descriptions[Descriptions.COUNT]):
            fits = code.call("i1", "unbox", context, description, (things + index * WORD)[POINTER], record)
            with code.when(~fits, rarely=True):
                code.run("release_all", context, descriptions, records, index)
                code.return_(False)
        code.return_(True)


def _call_python(code: Emitter) -> None:
    # Whether an exception was set. None is afterwards.
    with code.function("take_error", "i1") as ():
        code.return_if(code.call("ptr", "PyErr_Occurred").equals(0), False)
        code.run("PyErr_Clear")
        code.return_(True)

    # For a builtin function from float to float. NaN stands for any failure.
    with code.function("call_on_float", "double", "ptr", "ptr", "double") as (context, function, number):
        code.run("return_to_python", context)
        argument = code.call("ptr", "PyFloat_FromDouble", number)
        with code.when(argument.differs(0)):
            result = code.call("ptr", "PyObject_CallOneArg", function, argument)
            code.run("Py_DecRef", argument)
            with code.when(result.differs(0)):
                answer = code.call("double", "PyFloat_AsDouble", result)
                code.run("Py_DecRef", result)
                code.return_(answer)
        code.run("PyErr_Clear")
        code.return_(Val(code, "double", "0x7FF8000000000000"))

    # The results take the operands' place among the records. False means that an exception is set.
    with code.function("call_python", "i1", "ptr", "ptr", "ptr") as (context, site, records):
        code.run("return_to_python", context)
        code.return_if(code.call("ptr", "PyErr_Occurred").differs(0), False)  # set by a ufunc's loop
        operands = code.call("ptr", "box_all", site[Site.OPERANDS], records)
        code.return_if(operands.equals(0), False)
        results = code.call("ptr", "PyObject_CallObject", site[Site.FUNCTION], operands)
        code.run("Py_DecRef", operands)
        code.return_if(results.equals(0), False)
        fits = code.call("i1", "unbox_all", context, site[Site.RESULTS], results + abi.TUPLE_ITEMS_OFFSET, records)
        code.run("Py_DecRef", results)
        code.return_(fits)
