"""Single elements of NumPy's arrays, for the three dtypes that have machine numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dy2static.objects.ir.types import Type
from dy2static.objects.native.emitter import BOOL, FLOAT, NUMPY, NUMPY_BOOL, OBJECT, ObjectEmitter, Value
from dy2static.runtime.native.emitter import WORD, Field, Val, Variable
from dy2static.runtime.native.numpy_abi import NDArray

_REAL, _INTEGER, _FLAG = np.dtype(np.float64), np.dtype(np.int64), np.dtype(np.bool_)
_WARNS_ON_WRITE = -(2**31)


def within(code: ObjectEmitter, index: Value, length: Val) -> Val:
    """An index that must be in bounds, counted from the start."""
    code.require(index.is_integer)
    place = Variable(code, "i64", index.bits)
    with code.when(~code.below(index.bits, length), rarely=isinstance(index.bits.folded, Val)):
        place.value = index.bits + length
        code.require(index.bits < 0, place.value >= 0)
    return place.value


def _address(code: ObjectEmitter, array: Value, indices: Sequence[Value]) -> Val:
    code.require(code.require_class(array, np.ndarray)[NDArray.RANK].equals(len(indices)))
    address, shape, strides = (array.box[field] for field in (NDArray.DATA, NDArray.SHAPE, NDArray.STRIDES))
    for axis, index in enumerate(indices):
        code.require((index.kind & BOOL).equals(0))
        address += within(code, index, shape[Field(axis * WORD)]) * strides[Field(axis * WORD)]
    return address


def read_element(code: ObjectEmitter, array: Value, indices: Sequence[Value], expected: Type) -> None:
    with code.attempt():
        code.require(bool(expected & Type.NUMPY))
        address = _address(code, array, indices)
        dtype = array.box[NDArray.DTYPE]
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


def write_element(code: ObjectEmitter, array: Value, indices: Sequence[Value], value: Value) -> None:
    with code.attempt():
        address = _address(code, array, indices)
        code.require((array.box[NDArray.FLAGS] & (NDArray.WRITEABLE | _WARNS_ON_WRITE)).equals(NDArray.WRITEABLE))
        dtype, value = array.box[NDArray.DTYPE], code.unboxed(value)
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
