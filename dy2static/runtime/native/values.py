"""A Program's values as generated code holds them, and their records in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.ir.analysis.lengths import Length
from dy2static.ir.program import Constant, Value
from dy2static.ir.types import Dim, TensorType, Type
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.relocation import data_address
from dy2static.runtime.native.support.layouts import Order, Record
from dy2static.runtime.native.tables import Table

_LARGEST_EMBEDDED = 1024  # bytes of a constant array that LLVM gets to see


class Array(NamedTuple):
    owner: Val | None  # None on the stack
    data: Val
    shape: tuple[Int, ...]
    strides: tuple[Int, ...]  # in bytes

    def address(self, indices: Sequence[Int]) -> Val:
        return self.data + sum(index * stride for index, stride in zip(indices, self.strides))


class Handle(NamedTuple):
    """A list or an object."""

    owner: Val


Held: TypeAlias = "Array | Handle | Number"


def owner_of(held: Held) -> Val | None:
    return held.owner if isinstance(held, (Array, Handle)) else None


def c_strides(shape: Sequence[Int], item_size: Int) -> tuple[Int, ...]:
    strides = [item_size]
    for length in reversed(shape[1:]):
        strides.append(strides[-1] * length)
    return tuple(reversed(strides)) if shape else ()


def write_record(code: Emitter, held: Held, record: Val) -> None:
    if isinstance(held, Array):
        assert held.owner is not None
        for position, word in enumerate((held.owner, held.data, *held.shape, *held.strides)):
            record[Field(position * WORD)] = word
    elif isinstance(held, Handle):
        record[Record.OWNER] = held.owner
    else:
        arithmetic.store(code, held, record)


def read_record(code: Emitter, type: Type, record: Val, order: Order, known: Sequence[Int | None] = ()) -> Held:
    """`known` may give the lengths that need not be read."""
    if not isinstance(type, TensorType):
        return Handle(record[Record.OWNER])
    if not type.is_array:
        return arithmetic.load(code, type.dtype, record)

    def word(number: int) -> Val:
        return record[Field(Record.SHAPE_OFFSET + number * WORD)]

    given = known or [None if isinstance(extent, Dim) else extent for extent in type.shape]
    shape = tuple(word(axis) if length is None else length for axis, length in enumerate(given))
    size = type.dtype.itemsize
    if order is Order.C:
        strides = c_strides(shape, size)
    elif order is Order.F:
        strides = c_strides(shape[::-1], size)[::-1]
    else:
        is_unit = [order is Order.UNIT_LAST and axis == type.ndim - 1 for axis in range(type.ndim)]
        strides = tuple(size if unit else word(type.ndim + axis) for axis, unit in enumerate(is_unit))
    return Array(record[Record.OWNER], record[Record.DATA], shape, strides)


class Values:
    """What stands for each value that has been computed. Views and inlined arrays have no entry."""

    def __init__(self, code: Emitter, facts: Facts, table: Table, table_start: Val) -> None:
        self.code, self.facts, self.table, self.table_start = code, facts, table, table_start
        self.held: dict[Value, Held] = {}
        self.inlined: set[Value] = set()

    def __getitem__(self, value: Value) -> Held:
        return self._constant(value) if isinstance(value, Constant) else self.held[value]

    def number(self, value: Value) -> Number:
        number = self[value]
        assert not isinstance(number, (Array, Handle))
        return number

    def integer(self, value: Value) -> Int:
        return self.number(value)[0].folded

    def stored(self, value: Value) -> Array:
        array = self[value]
        assert isinstance(array, Array)
        return array

    def length(self, length: Length) -> Int:
        if isinstance(length, tuple):
            return self.stored(length[0]).shape[length[1]]
        return length if isinstance(length, int) else self.integer(length)

    def shape(self, array: Value) -> tuple[Int, ...]:
        return tuple(map(self.length, self.facts.shape(array)))

    def read(self, value: Value, record: Val, order: Order | None = None) -> None:
        """Take `value` from a record."""
        known: list[Int | None] = []
        if isinstance(value.type, TensorType) and value.type.is_array:
            order = order or (Order.C if self.facts.is_contiguous(value) else Order.ANY)
            for length in self.facts.shape(value):
                is_own = isinstance(length, tuple) and length[0] is value
                known.append(None if is_own else self.length(length))
        self.held[value] = read_record(self.code, value.type, record, order or Order.C, known)

    def immortal(self, thing: object) -> Val:
        """An owner that holds a Python object for as long as the code lives."""
        return self.table_start + self.table.owner_of(thing)

    def data_of(self, array: np.ndarray[Any, Any]) -> Val:
        return self.code.load("ptr", self.table_start + self.table.add(data_address(array)))

    def _constant(self, value: Constant) -> Held:
        if not isinstance(value.type, TensorType):
            return Handle(self.immortal(value.data))
        if not value.type.is_array:
            return arithmetic.constant(self.code, value.data, value.dtype)
        array = np.asarray(value.data, order="C")
        is_embedded = array.nbytes <= _LARGEST_EMBEDDED
        data = self.code.constant_bytes(array.tobytes()) if is_embedded else self.data_of(array)
        return Array(self.immortal(array), data, array.shape, c_strides(array.shape, array.itemsize))


class Carried:
    """The variables that take a value out of a branch, or from one iteration of a loop to the next."""

    def __init__(self, values: Values, slot: Value) -> None:
        self._values, self._type, code = values, slot.type, values.code
        types = ["ptr"]
        if isinstance(self._type, TensorType) and self._type.is_array:
            self._is_contiguous = values.facts.is_contiguous(slot)
            types += ["ptr", *["i64"] * self._type.ndim * (1 if self._is_contiguous else 2)]
        elif isinstance(self._type, TensorType):
            types = [arithmetic.part_type(slot.dtype)] * arithmetic.part_count(slot.dtype)
        self._variables = [Variable(code, type) for type in types]

    def set(self, thing: Held) -> None:
        words = (thing.owner, thing.data, *thing.shape, *thing.strides) if isinstance(thing, Array) else thing
        for variable, word in zip(self._variables, words):
            assert word is not None
            variable.value = word

    def bind(self, value: Value) -> None:
        """Let `value` stand for what the variables hold now."""
        values, type = self._values, self._type
        words = tuple(variable.value for variable in self._variables)
        if not isinstance(type, TensorType) or not type.is_array:
            values.held[value] = words if isinstance(type, TensorType) else Handle(*words)
            return
        shape = tuple(
            word if length == (value, axis) else values.length(length)
            for axis, (length, word) in enumerate(zip(values.facts.shape(value), words[2:]))
        )
        strides = c_strides(shape, type.dtype.itemsize) if self._is_contiguous else words[2 + type.ndim :]
        values.held[value] = Array(words[0], words[1], shape, strides)
