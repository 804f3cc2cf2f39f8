"""Writes LLVM for Python values, each of which is three words: a kind, a machine number, and an object or null.

    1 + 1           (INT, 2, null)          a number needs no object
    items[0]        (INT, 7, <the int>)     but keeps the one that it came from, if that may be stored again
    "text"          (OBJECT, -, <the str>)  any object can be held so, a number too: unboxing only saves time

An op is a row of attempts. Each requires what makes it simple, and gives the result; if not, the next one runs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dy2static.objects.ir.types import OF_CLASS, Type
from dy2static.objects.native import abi
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Flag, Int, Val, Variable

# The union of two numbers' kinds is that of their sum, as in `int + float64`.
INT, FLOAT, NUMPY, OBJECT, BOOL = 0, 1, 2, 4, 8
NUMPY_BOOL = OBJECT | BOOL | NUMPY  # whose arithmetic is left to NumPy
UNBOUND, FAILED, METHOD = OBJECT | 16, OBJECT | 32, OBJECT | 64
KINDS = {Type.INT: INT, Type.FLOAT: FLOAT, Type.BOOL: BOOL, Type.NUMPY_INT: NUMPY, Type.NUMPY_FLOAT: NUMPY | FLOAT}
KINDS |= {Type.NUMPY_BOOL: NUMPY_BOOL, Type.METHOD: METHOD, Type.UNBOUND: UNBOUND}
TYPES = {kind: held for held, kind in KINDS.items()}

KIND, BITS, BOX = Field(0), Field(WORD), Field(2 * WORD, "ptr")
VALUE_SIZE, VALUE_TYPE = 3 * WORD, "{i64, i64, ptr}"
ANYTHING = Type.NUMBER | Type.HEAP | Type.BOXED
_USUALLY = '!{!"branch_weights", i32 200, i32 1}'
_FOLDS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
NUMBER_CLASSES = {FLOAT: float, NUMPY | FLOAT: np.float64, NUMPY: np.int64}


@dataclass(frozen=True)
class Value:
    kind: Val
    bits: Val
    box: Val
    may_be: Type = ANYTHING

    @classmethod
    def of(cls, words: Sequence[Val], may_be: Type = ANYTHING) -> Value:
        return cls(words[0], words[1], words[2], may_be)

    @property
    def words(self) -> tuple[Val, Val, Val]:
        return self.kind, self.bits, self.box

    @property
    def real(self) -> Val:
        """A number of any kind as a double."""
        code = self.kind.code
        as_float, as_int = code.convert("bitcast", self.bits, "double"), code.convert("sitofp", self.bits, "double")
        return code.select((self.kind & FLOAT).differs(0), as_float, as_int)

    def _is(self, wanted: Type, test: Callable[[], Val]) -> Flag:
        held = self.may_be & ~Type.BOXED
        return bool(held & wanted) and (held.within(wanted) or test())

    @property
    def is_integer(self) -> Flag:
        return self._is(Type.INTEGER, lambda: (self.kind & (FLOAT | OBJECT)).equals(0))

    @property
    def is_number(self) -> Flag:
        return self._is(Type.INTEGER | Type.REAL, lambda: (self.kind & OBJECT).equals(0))

    @property
    def is_object(self) -> Flag:
        return self._is(Type.HEAP, lambda: self.kind.equals(OBJECT))

    @property
    def has_box(self) -> Flag:
        held = self.may_be
        return bool(held & Type.OWNER) and (held.within(Type.HEAP | Type.METHOD) or self.box.differs(0))


def certain_kind(held: Type) -> int | None:
    return OBJECT if held and held.within(Type.HEAP) else KINDS.get(held & ~Type.BOXED)


class Exit(Protocol):
    """Where the op that is being written sends its outcome."""

    def give(self, value: Value) -> None: ...
    def lend(self, value: Value) -> None: ...
    def fail_if(self, test: Flag) -> None: ...


@dataclass
class _Failing:
    code: ObjectEmitter
    result: Val

    def give(self, value: Value) -> None:
        raise TypeError("this function gives no value")

    lend = give

    def fail_if(self, test: Flag) -> None:
        self.code.return_if(test, self.result, rarely=True)


class _Hopeless(Exception):
    pass


def _settled(test: Flag) -> Flag:
    return bool(test.folded) if isinstance(test, Val) and isinstance(test.folded, int) else test


class ObjectEmitter(Emitter):
    exit: Exit
    is_inline = False  # then an op writes only the cases that its operands' types make likely
    outcomes = 0  # how many have been written
    # What the attempts written since these were reset do:
    may_release = False  # let go of an object, or run Python
    may_fall_through = False  # leave cases that are not unusual

    def __init__(self, name_of: Callable[[object], str]) -> None:
        super().__init__()
        self._name_of, self._retreats = name_of, list[tuple[str, int]]()

    def known(self, thing: object) -> Val:
        """One of the objects that every process has, such as a class."""
        return self.symbol(self._name_of(thing), id(thing))

    # Tests that the types settle are folded, so that the attempts which they rule out are not written.

    def binary(self, instruction: str, a: Int, b: Int) -> Val:
        a, b = self._pair(a, b)
        if instruction in _FOLDS and isinstance(a.folded, int) and isinstance(b.folded, int):
            result = _FOLDS[instruction](a.folded, b.folded)
            return self.lift(result & 1 if a.type == "i1" else result, a.type)
        return super().binary(instruction, a, b)

    def compare(self, relation: str, a: Int, b: Int) -> Val:
        a, b = self._pair(a, b)
        if relation in ("eq", "ne") and (a.text == b.text or (isinstance(a.folded, int) and isinstance(b.folded, int))):
            return self.lift((a.text == b.text) == (relation == "eq"))
        return super().compare(relation, a, b)

    def select(self, test: Flag, a: Int, b: Int, *, is_unpredictable: bool = False) -> Val:
        return super().select(_settled(test), a, b)

    # Attempts

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """What is written here is dropped."""
        self.may_release = self.may_fall_through = False
        with self._scope(stops_arithmetic=True, stops_loads=True):
            yield
            self._scopes[-1].lines.clear()

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        with self._scope(stops_arithmetic=True, stops_loads=True), contextlib.suppress(_Hopeless):
            self._retreats.append((label := self.name(), len(self._scopes)))
            yield
        self._retreats.pop()
        self.place(label)

    def require(self, *tests: Flag) -> None:
        label, depth = self._retreats[-1]
        if any(_settled(test) is False for test in tests):
            if depth == len(self._scopes):
                raise _Hopeless
            self.retreat()
        for test in map(_settled, tests):
            if isinstance(test, Val):
                onward = self.name()
                self.line(f"br {test}, label {onward}, label {label}, !prof {_USUALLY}\n^{onward}:")

    def retreat(self) -> None:
        self.leave(f"br label {self._retreats[-1][0]}")

    def require_class(self, value: Value, *classes: type) -> Val:
        """Gives the object, whose class is exactly one of these."""
        likely = [cls for cls in classes if OF_CLASS.get(cls, Type.OBJECT) in value.may_be]
        self.require(bool(likely), value.is_object)
        if likely and (
            Type.OBJECT in value.may_be
            or not (value.may_be & Type.HEAP).within(Type(sum(map(OF_CLASS.__getitem__, likely))))
        ):
            self.require(self.is_exactly(value.box, *likely))
        return value.box

    def has_class(self, value: Value, cls: type) -> Flag:
        """Of a value that is an object."""
        held = value.may_be & Type.HEAP
        return OF_CLASS[cls] in held and (held == OF_CLASS[cls] or self.is_exactly(value.box, cls))

    def is_exactly(self, box: Val, first: type, *others: type) -> Val:
        cls = box[abi.TYPE]
        found = cls.equals(self.known(first))
        for other in others:
            found |= cls.equals(self.known(other))
        return found

    # Values

    def number(self, kind: Int, bits: Int) -> Value:
        bits = self.lift(bits, "i64")
        bits = self.convert("bitcast" if bits.type == "double" else "zext", bits, "i64")
        known = self.lift(kind).folded
        held = TYPES.get(known, Type.NUMBER) if isinstance(known, int) else Type.NUMBER
        return Value(self.lift(kind), bits, self.lift(0, "ptr"), held)

    def object(self, box: Val, held: Type = Type.HEAP) -> Value:
        return Value(self.lift(METHOD if held == Type.METHOD else OBJECT), self.lift(0), box, held)

    def nothing(self, kind: int = UNBOUND) -> Value:
        return dataclasses.replace(self.number(kind, 0), may_be=Type.UNBOUND)

    def value_at(self, values: Val, place: Int = 0) -> Value:
        at = values + place * VALUE_SIZE
        return Value(at[KIND], at[BITS], at[BOX])

    def put_value(self, values: Val, place: Int, value: Value) -> None:
        at = values + place * VALUE_SIZE
        at[KIND], at[BOX] = value.kind, value.box
        if value.may_be & Type.NUMBER:
            at[BITS] = value.bits

    def value_from(self, callee: str | Val, *arguments: Int) -> Value:
        result = self.call(VALUE_TYPE, callee, *arguments)
        types = ("i64", "i64", "ptr")
        kind, bits, box = (self.effect(type, f"extractvalue {result}, {place}") for place, type in enumerate(types))
        return Value(kind, bits, box)

    def return_value(self, value: Value) -> None:
        result = Val(self, VALUE_TYPE, "poison")
        for place, word in enumerate(value.words):
            result = self.effect(VALUE_TYPE, f"insertvalue {result}, {word}, {place}")
        self.return_(result)

    def wide(self, value: Val) -> Val:
        return self.convert("zext", value, "i64")

    def below(self, index: Int, limit: Int) -> Val:
        return self.compare("ult", index, limit)

    def pointer_at(self, pointers: Val, place: Int = 0) -> Val:
        return self.load("ptr", pointers + place * WORD)

    def small_int(self, box: Val) -> Val:
        """The value of an object that must be an int of at most one digit."""
        self.require(self.is_exactly(box, int))
        size = box[abi.SIZE]
        self.require(self.below(size, 16) if abi.HAS_TAGGED_INTS else self.below(size + 1, 3))
        return self.lift(self.wide(box[abi.DIGIT]) * (1 - (size & 3) if abi.HAS_TAGGED_INTS else size))

    def unboxed(self, value: Value) -> Value:
        """A view of the value, as a machine number if it is one. In line, the profile has seen to that."""
        return value if self.is_inline else self.classified(value)

    def classified(self, value: Value) -> Value:
        found = self.value_from("unbox", *value.words)
        return Value(found.kind, found.bits, value.box)

    # References

    def hold(self, box: Val) -> Val:
        count = box[abi.REFERENCES]
        box[abi.REFERENCES] = count + (self.convert("zext", count >= 0, "i32") if abi.HAS_IMMORTALS else 1)
        return box

    def release(self, box: Val) -> None:
        self.may_release = True
        count = box[abi.REFERENCES]
        box[abi.REFERENCES] = count - (self.convert("zext", count >= 0, "i32") if abi.HAS_IMMORTALS else 1)
        with self.when(count.equals(1), rarely=True):
            self.run("_Py_Dealloc", box)

    def if_boxed(self, value: Value, act: Callable[[Val], Val | None]) -> None:
        for has_box in self.branches(value.has_box):
            if has_box:
                act(value.box)

    def owned(self, value: Value) -> Val:
        """A new reference to the value as an object."""
        if value.may_be == Type.BOOL:
            return self.hold(self.select(value.bits.differs(0), self.known(True), self.known(False)))
        box = Variable(self, "ptr")
        for has_box in self.branches(value.has_box):
            if has_box:
                box.value = self.hold(value.box)
            elif value.may_be & ~Type.BOXED == Type.FLOAT:
                box.value = self.checked(self.call("ptr", "PyFloat_FromDouble", value.real))
            else:
                box.value = self.checked(self.call("ptr", "box", *value.words))
        return box.value

    @contextlib.contextmanager
    def objects(self, values: Sequence[Value]) -> Iterator[list[Val]]:
        """The values as objects, for a call. Whoever has lent them keeps those that are objects already."""
        self.may_release = True
        boxes = [value.box if value.has_box is True else self.owned(value) for value in values]
        yield boxes
        for value, box in zip(values, boxes):
            if value.has_box is not True:
                self.release(box)

    def on_objects(self, returns: str, function: str, values: Sequence[Value], *more: Int) -> Val:
        """Call one of CPython's functions."""
        with self.objects(values) as boxes:
            return self.call(returns, function, *boxes, *more)

    def store_in(self, slot: Val, value: Value) -> None:
        """Replace the object, or the null, that a slot of the heap holds.

        A number that nothing else refers to is overwritten, which nobody can tell.
        """
        self.may_release = True
        if self.is_inline and (value.may_be & Type.NUMBER).bit_count() > 1:
            return self.exit.fail_if(self.call("i1", "store", slot, *value.words))
        old, done = self.pointer_at(slot), self.name()
        for kind, cls in (NUMBER_CLASSES | {INT: int}).items():
            if TYPES[kind] not in value.may_be:
                continue
            with self.attempt():
                self.require(value.kind.equals(kind), value.box.equals(0))
                if cls is int:
                    self.require(self.below(value.bits - abi.CACHED_INTS.stop, abi.DIGIT_LIMIT - abi.CACHED_INTS.stop))
                self.require(old.differs(0))
                self.require(old[abi.REFERENCES].equals(1))
                self.require(self.is_exactly(old, cls))
                self.require(cls is not int or old[abi.SIZE].equals(abi.ONE_POSITIVE_DIGIT))
                old[abi.DIGIT if cls is int else abi.NUMBER] = self.convert(
                    "trunc", value.bits, "i32" if cls is int else "i64"
                )
                self.leave(f"br label {done}")
        with self.attempt():
            self.store(self.owned(value), slot)
            with self.when(old.differs(0)):
                self.release(old)
        return self.place(done)

    # Outcomes

    @contextlib.contextmanager
    def failing_with(self, result: Int, type: str | None = None) -> Iterator[None]:
        """For a function whose result is no value."""
        outer, self.exit = self.exit, _Failing(self, self.lift(result, type))
        yield
        self.exit = outer

    def checked(self, result: Val) -> Val:
        """The result of one of CPython's functions, unless it stands for an exception."""
        self.exit.fail_if(result.equals(0) if result.type == "ptr" else result < 0)
        return result

    def give(self, value: Value | None = None) -> None:
        self.outcomes += 1
        self.exit.give(value or self.nothing())

    def give_object(self, box: Val, held: Type = Type.HEAP) -> None:
        self.may_release = True  # making an object may start the collector
        self.give(self.object(self.checked(box), held))

    def give_truth(self, test: Flag) -> None:
        self.give(self.number(BOOL, self.lift(test)))

    def lend(self, held: Val | Value) -> None:
        """Give an object that something else keeps alive."""
        self.outcomes += 1
        self.exit.lend(held if isinstance(held, Value) else self.object(held))

    def python(self, function: Callable[..., Any], *values: Value) -> Val:
        """Call a Python function of ours. Gives a new reference, or null."""
        boxes = list(map(self.owned, values))
        arguments = self.reserve(f"[{len(boxes)} x ptr]")
        for place, box in enumerate(boxes):
            self.store(box, arguments + place * WORD)
        result = self.call(
            "ptr", "PyObject_Vectorcall", self.known(function), arguments, len(boxes), self.lift(0, "ptr")
        )
        for box in boxes:
            self.release(box)
        return result

    def raise_(self, error: Val) -> None:
        """Raise an exception that this owns."""
        self.run("PyErr_SetObject", self.checked(error)[abi.TYPE], error)
        self.release(error)
        self.exit.fail_if(True)
