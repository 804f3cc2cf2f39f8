"""Between machine numbers and objects, and the ops that ask what an object is."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dy2static.objects.ir import primitives
from dy2static.objects.ir.types import OF_CLASS, Type
from dy2static.objects.native import abi
from dy2static.objects.native.emitter import (
    BOOL,
    FLOAT,
    INT,
    KINDS,
    NUMBER_CLASSES,
    NUMPY_BOOL,
    OBJECT,
    UNBOUND,
    VALUE_TYPE,
    ObjectEmitter,
    Value,
)
from dy2static.objects.native.lowerings import Place, lowers, lowers_in_line, shared
from dy2static.runtime.native.emitter import WORD, Val

_FLAGS = ((BOOL, True, False), (NUMPY_BOOL, np.True_, np.False_))
_WORDS = ("i64", "i64", "ptr")


@shared
def _define_unbox(code: ObjectEmitter) -> None:
    with code.function("unbox", VALUE_TYPE, *_WORDS) as (kind, bits, box):
        with code.attempt():
            code.require(kind.equals(OBJECT))
            with code.attempt():
                code.return_value(Value(code.lift(INT), code.small_int(box), box))
            for number_kind, cls in NUMBER_CLASSES.items():
                with code.attempt():
                    code.require(code.is_exactly(box, cls))
                    code.return_value(Value(code.lift(number_kind), box[abi.NUMBER], box))
            for flag_kind, true, false in _FLAGS:
                with code.attempt():
                    code.require(code.is_exactly(box, type(false)))
                    code.return_value(Value(code.lift(flag_kind), code.wide(box.equals(code.known(true))), box))
            code.require(code.is_exactly(box, int))
            overflow = code.reserve("i32")
            number = code.call("i64", "PyLong_AsLongLongAndOverflow", box, overflow)
            code.require(code.load("i32", overflow).equals(0))
            code.return_value(Value(code.lift(INT), number, box))
        code.return_value(Value(kind, bits, box))


@shared
def _define_box(code: ObjectEmitter) -> None:
    with code.function("box", "ptr", *_WORDS) as (kind, bits, box):
        with code.when(box.differs(0)):
            code.return_(code.hold(box))
        with code.when(kind.equals(INT)):
            with code.when(code.below(bits - abi.CACHED_INTS.start, len(abi.CACHED_INTS))):
                code.return_(code.hold(code.known(0) + bits * (id(1) - id(0))))
            code.return_(code.call("ptr", "PyLong_FromLongLong", bits))
        with code.when(kind.equals(FLOAT)):
            code.return_(code.call("ptr", "PyFloat_FromDouble", code.convert("bitcast", bits, "double")))
        for flag_kind, true, false in _FLAGS:
            with code.when(kind.equals(flag_kind)):
                code.return_(code.hold(code.select(bits.differs(0), code.known(true), code.known(false))))
        cls = code.select((kind & FLOAT).differs(0), code.known(np.float64), code.known(np.int64))
        scalar = code.call("ptr", "PyType_GenericAlloc", cls, 0)
        with code.when(scalar.differs(0)):
            scalar[abi.NUMBER] = bits
        code.return_(scalar)


@shared
def _define_store(code: ObjectEmitter) -> None:
    with code.function("store", "i1", "ptr", *_WORDS) as (slot, *words), code.failing_with(True):
        code.store_in(slot, Value.of(words))
        code.return_(False)

    with code.function("release_all", "void", "ptr", "i64") as (slots, count):
        for place in code.loop(0, count):
            held = code.pointer_at(slots, place)
            with code.when(held.differs(0)):
                code.store(code.lift(0, "ptr"), slots + place * WORD)
                code.release(held)


@lowers_in_line(primitives.is_bound, 1)
def _is_bound(code: ObjectEmitter, place: Place, value: Value) -> None:
    code.give_truth(Type.UNBOUND not in value.may_be or value.kind.differs(UNBOUND))


@lowers_in_line(primitives.not_, 1)
def _not(code: ObjectEmitter, place: Place, flag: Value) -> None:
    code.give_truth(flag.bits.equals(0))


def _exact_kind(code: ObjectEmitter, value: Value) -> Val:
    return (code.classified(value) if Type.OBJECT in value.may_be else value).kind


@lowers_in_line(primitives.is_float, 1)
def _is_float(code: ObjectEmitter, place: Place, value: Value) -> None:
    code.give_truth(_exact_kind(code, value).equals(FLOAT))


@lowers_in_line(primitives.is_short_int, 1)
def _is_short_int(code: ObjectEmitter, place: Place, value: Value) -> None:
    code.give_truth((_exact_kind(code, value) & ~BOOL).equals(INT))


def _is_quickly(code: ObjectEmitter, place: Place, a: Value, b: Value) -> None:
    with code.attempt():
        code.require(a.has_box, b.has_box)
        code.give_truth(a.box.equals(b.box))
    with code.attempt():  # a machine number, and None
        code.require(a.box.equals(code.known(None)) | b.box.equals(code.known(None)))
        code.give_truth(False)
    code.may_fall_through = bool(a.may_be & Type.NUMBER and b.may_be & Type.NUMBER)


@lowers(primitives.is_, 2, _is_quickly, needs_library=True)
def _is(code: ObjectEmitter, place: Place, a: Value, b: Value) -> None:
    a, b = code.unboxed(a), code.unboxed(b)
    code.give_truth(a.kind.equals(b.kind) & a.bits.equals(b.bits))


def _truth_quickly(code: ObjectEmitter, place: Place, value: Value) -> None:
    with code.attempt():
        code.require(bool(value.may_be & Type.NUMBER) and value.kind.differs(OBJECT))
        is_real, zero = (value.kind & FLOAT).differs(0), Val(code, "double", "0.0")
        code.give_truth(code.select(is_real, code.compare("une", value.real, zero), value.bits.differs(0)))
    with code.attempt():
        code.give_truth(code.require_class(value, list, tuple, str, dict)[abi.SIZE].differs(0))
    with code.attempt():
        code.require(Type.OBJECT in value.may_be and value.box.equals(code.known(None)))
        code.give_truth(False)
    code.may_fall_through = bool(value.may_be & Type.HEAP & ~(Type.LIST | Type.TUPLE | Type.TEXT | Type.DICT))


@lowers(primitives.truth, 1, _truth_quickly)
def _truth(code: ObjectEmitter, place: Place, value: Value) -> None:
    code.give_truth(code.checked(code.call("i32", "PyObject_IsTrue", value.box)).differs(0))


def narrow(code: ObjectEmitter, value: Value, wanted: Type, then: Callable[[Value], None]) -> None:
    """Attempts to see a value as one of the wanted type. A number comes with the object that it had, if any."""
    for held in wanted & value.may_be & ~Type.OWNER | wanted & value.may_be & Type.METHOD:
        with code.attempt():
            code.require(value.kind.equals(KINDS[held]))
            then(
                Value(
                    code.lift(KINDS[held]),
                    value.bits,
                    value.box,
                    held | (value.may_be & Type.BOXED if held & Type.NUMBER else 0),
                )
            )
    with code.attempt():
        code.require(value.is_object)
        for held in wanted & Type.NUMBER:
            with code.attempt():
                then(Value(code.lift(KINDS[held]), _number_in(code, value.box, held), value.box, held | Type.BOXED))
        with code.attempt():
            code.require(Type.INT in wanted and code.is_exactly(value.box, int))
            long = code.classified(value)
            code.require(long.kind.equals(INT))
            then(Value(code.lift(INT), long.bits, value.box, Type.INT | Type.BOXED))
        classes = [cls for cls, held in OF_CLASS.items() if held in wanted & Type.HEAP]
        code.require(bool(wanted & Type.HEAP))
        then(
            code.object(value.box if Type.OBJECT in wanted else code.require_class(value, *classes), wanted & Type.HEAP)
        )


def _number_in(code: ObjectEmitter, box: Val, held: Type) -> Val:
    if held == Type.INT:
        return code.small_int(box)
    code.require(code.is_exactly(box, next(cls for cls, each in OF_CLASS.items() if each == held)))
    true = {Type.BOOL: True, Type.NUMPY_BOOL: np.True_}.get(held)
    return box[abi.NUMBER] if true is None else code.wide(box.equals(code.known(true)))
