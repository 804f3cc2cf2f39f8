"""Single elements of NumPy's arrays and of `array.array`, for the commonest dtypes."""

from __future__ import annotations

import array
from collections.abc import Iterator, Sequence

import numpy as np

from dy2static.objects.ir.types import Type
from dy2static.objects.native import abi
from dy2static.objects.native.emitter import BOOL, FLOAT, INT, NUMPY, NUMPY_BOOL, OBJECT, ObjectEmitter, Value
from dy2static.runtime.native.emitter import WORD, Field, Val, Variable
from dy2static.runtime.native.numpy_abi import NDArray

_REAL, _INTEGER, _FLAG = np.dtype(np.float64), np.dtype(np.int64), np.dtype(np.bool_)
_TYPE_CODES = {letter: "double" if letter == "d" else f"i{8 * array.array(letter).itemsize}" for letter in "dilq"}
_WARNS_ON_WRITE = -(2**31)


def within(code: ObjectEmitter, index: Value, length: Val) -> Val:
    """An index that must be in bounds, counted from the start."""
    code.require(index.is_integer)
    place = Variable(code, "i64", index.bits)
    with code.when(~code.below(index.bits, length), rarely=isinstance(index.bits.folded, Val)):
        place.value = index.bits + length
        code.require(index.bits < 0, place.value >= 0)
    return place.value


def _address(code: ObjectEmitter, elements: Value, indices: Sequence[Value]) -> Val:
    code.require(code.require_class(elements, np.ndarray)[NDArray.RANK].equals(len(indices)))
    address, shape, strides = (elements.box[field] for field in (NDArray.DATA, NDArray.SHAPE, NDArray.STRIDES))
    for axis, index in enumerate(indices):
        code.require((index.kind & BOOL).equals(0))
        address += within(code, index, shape[Field(axis * WORD)]) * strides[Field(axis * WORD)]
    return address


def read_element(code: ObjectEmitter, elements: Value, indices: Sequence[Value], expected: Type) -> None:
    with code.attempt():
        code.require(bool(expected & Type.NUMPY))
        address = _address(code, elements, indices)
        dtype = elements.box[NDArray.DTYPE]
        with code.attempt():
            code.require(Type.NUMPY_FLOAT in expected and dtype.equals(code.known(_REAL)))
            element = code.load("double", address)
            code.require(code.compare("ord", element, element))
            code.give(code.number(NUMPY | FLOAT, element))
        with code.attempt():
            code.require(Type.NUMPY_INT in expected and dtype.equals(code.known(_INTEGER)))
            code.give(code.number(NUMPY, code.load("i64", address)))
        code.require(Type.NUMPY_BOOL in expected and dtype.equals(code.known(_FLAG)))
        code.give(code.number(NUMPY_BOOL, code.load("i8", address).differs(0)))


def write_element(code: ObjectEmitter, elements: Value, indices: Sequence[Value], value: Value) -> None:
    with code.attempt():
        address = _address(code, elements, indices)
        code.require((elements.box[NDArray.FLAGS] & (NDArray.WRITEABLE | _WARNS_ON_WRITE)).equals(NDArray.WRITEABLE))
        dtype, value = elements.box[NDArray.DTYPE], code.unboxed(value)
        code.require(value.kind.differs(OBJECT))
        with code.when(dtype.equals(code.known(_REAL))):
            code.store(value.real, address)
            code.give()
        code.require((value.kind & FLOAT).equals(0))
        with code.when(dtype.equals(code.known(_INTEGER))):
            code.store(value.bits, address)
            code.give()
        code.require(dtype.equals(code.known(_FLAG)))
        code.store(code.convert("zext", value.bits.differs(0), "i8"), address)
        code.give()


def _cells(code: ObjectEmitter, cells: Value, index: Value, expected: Type) -> Iterator[tuple[str, Val]]:
    """An attempt for each type code of `array.array`, with the type and the address of the cell."""
    for letter, type in _TYPE_CODES.items():
        with code.attempt():
            code.require(bool(expected & (Type.REAL if type == "double" else Type.INTEGER)))
            code.require(
                code.require_class(cells, array.array)[abi.TypedArray.DESCRIPTION][Field(0, "i8")].equals(ord(letter))
            )
            at = within(code, index, cells.box[abi.SIZE])
            yield type, cells.box[abi.TypedArray.DATA] + at * array.array(letter).itemsize


def read_cell(code: ObjectEmitter, cells: Value, index: Value, expected: Type) -> None:
    for type, address in _cells(code, cells, index, expected):
        cell = code.load(type, address)
        if type == "double":
            with code.when(code.compare("ord", cell, cell)):
                code.give(code.number(FLOAT, cell))
        else:
            code.give(code.number(INT, code.convert("sext", cell, "i64")))


def write_cell(code: ObjectEmitter, cells: Value, index: Value, value: Value) -> None:
    for type, address in _cells(code, cells, index, value.may_be | Type.REAL):
        stored = value.real if type == "double" else code.convert("trunc", value.bits, type)
        fits = code.lift(value.is_number if type == "double" else value.is_integer)
        with code.when(fits if type == "double" else fits & code.convert("sext", stored, "i64").equals(value.bits)):
            code.store(stored, address)
            code.give()
