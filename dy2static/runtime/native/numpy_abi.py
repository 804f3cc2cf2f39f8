"""Where things are inside CPython's and NumPy's objects, and the addresses of NumPy's C functions."""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir.types import DType
from dy2static.runtime.native.emitter import WORD, Field
from dy2static.runtime.native.relocation import relocatable

_HEAD = object.__basicsize__
TYPE = Field(_HEAD - WORD, "ptr")
NUMBER_OFFSET = _HEAD  # of the value in a float, a complex or any NumPy scalar
TUPLE_ITEMS_OFFSET = tuple.__basicsize__
LIST_LENGTH, LIST_ITEMS = Field(_HEAD), Field(_HEAD + WORD, "ptr")


class NDArray:
    DATA = Field(_HEAD, "ptr")
    RANK = Field(_HEAD + WORD, "i32")
    SHAPE = Field(_HEAD + 2 * WORD, "ptr")
    STRIDES = Field(_HEAD + 3 * WORD, "ptr")
    DTYPE = Field(_HEAD + 5 * WORD, "ptr")
    FLAGS = Field(_HEAD + 6 * WORD, "i32")
    MEMORY_HANDLER = Field(_HEAD + 9 * WORD, "ptr")

    C_ORDERED, F_ORDERED, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400


_API_SLOTS = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_GET_MEMORY_HANDLER, _GET_ARRAY_FUNCTIONS, _FIRST_SORT = 305, 365, 33
_UFUNC_LOOPS_OFFSET, _UFUNC_DATA_OFFSET = _HEAD + 2 * WORD, _HEAD + 3 * WORD


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


capsule_pointer: Callable[[object, bytes | None], int] = ctypes.PYFUNCTYPE(
    ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))


def _api_function(slot: int) -> int:
    table = capsule_pointer(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return _word_at(table + WORD * slot)


def check_layouts() -> None:
    """Compare the offsets above with real objects, since native code would misread any that has moved."""
    array, number, item = np.zeros((3, 5)), np.int64(0x1234), object()
    pair, items = (None, item), [item]

    def read(thing: object, member: Field) -> int:
        cls = ctypes.c_int32 if member.type == "i32" else ctypes.c_size_t
        return cls.from_address(id(thing) + member.offset).value

    def second(thing: object, member: Field) -> int:
        return _word_at(read(thing, member) + WORD)

    handler = ctypes.PYFUNCTYPE(ctypes.py_object)(_api_function(_GET_MEMORY_HANDLER))
    # A pointer is followed only once the plain fields around it have been found in place.
    tests: dict[str, Callable[[], bool]] = {
        "an object's type": lambda: read(array, TYPE) == id(np.ndarray),
        "a number's value": lambda: read(number, Field(NUMBER_OFFSET)) == number,
        "a tuple's items": lambda: read(pair, Field(TUPLE_ITEMS_OFFSET + WORD)) == id(item),
        "a list's items": lambda: read(items, LIST_LENGTH) == 1 and _word_at(read(items, LIST_ITEMS)) == id(item),
        "an array's data": lambda: read(array, NDArray.DATA) == array.ctypes.data and read(array, NDArray.RANK) == 2,
        "an array's dtype": lambda: read(array, NDArray.DTYPE) == id(array.dtype),
        "an array's flags": lambda: read(array, NDArray.FLAGS) == array.flags.num,
        "an array's shape": lambda: (second(array, NDArray.SHAPE), second(array, NDArray.STRIDES)) == (5, 8),
        "an array's allocator": lambda: read(array, NDArray.MEMORY_HANDLER) == id(handler()),
        "a ufunc's loops": lambda: read(np.add, Field(_UFUNC_DATA_OFFSET + WORD, "i32")) == np.add.ntypes,
    }
    if moved := next((name for name, test in tests.items() if not test()), None):
        raise RuntimeError(
            f"dy2static's native back end does not know where NumPy {np.__version__} on Python "
            f'{sys.version.split()[0]} keeps {moved}. Install an earlier NumPy, or pass backend="numpy".'
        )


def array_functions() -> dict[str, int]:
    return {name: _api_function(slot) for name, slot in _API_SLOTS.items()}


@relocatable
def sort_function(dtype: DType, *, gives_order: bool, is_stable: bool) -> int:
    """The address of a dtype's `sort` or `argsort` in its `PyArray_ArrFuncs`, or 0."""
    table = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object)(_api_function(_GET_ARRAY_FUNCTIONS))(dtype)
    return _word_at(table + WORD * (_FIRST_SORT + 3 * gives_order + 2 * is_stable))


@relocatable
@functools.cache
def inner_loop(ufunc: np.ufunc, dtypes: Sequence[DType]) -> tuple[int, int] | None:
    """The C function that a ufunc runs for inputs of these dtypes, and its data pointer, if it lists one."""
    for number, codes in enumerate(ufunc.types):
        if [np.dtype(code) for code in codes.split("->")[0]] == list(dtypes):
            loop = _word_at(_word_at(id(ufunc) + _UFUNC_LOOPS_OFFSET) + WORD * number)
            data = _word_at(id(ufunc) + _UFUNC_DATA_OFFSET)
            return (loop, data and _word_at(data + WORD * number)) if loop else None
    return None
