"""Calls. A site learns a *target* for each callee: its compiled code, a shortcut, or a call through CPython.

Every target is `target(thread, entry, callee, arguments, count, keywords)`. It borrows the arguments, the last of
which have the names in `keywords`, and may use the place before the first.
"""

from __future__ import annotations

import contextlib
import time
import types
from collections.abc import Iterator
from typing import NamedTuple

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.native import abi, names
from dy2static.objects.native.emitter import FAILED, METHOD, VALUE_SIZE, VALUE_TYPE, ObjectEmitter, Value
from dy2static.objects.native.layout import Assumed, Entry, Process, Site, Thread, Unit
from dy2static.objects.native.lowerings import Place, lowers, shared
from dy2static.runtime.native.emitter import WORD, Flag, Val, Variable

FIRST_TICKS, _MOST_TICKS, _SECONDS_PER_POLL = 64, 1024, 0.002
_MOST_SPREAD = 32
HOT_CYCLES = 600_000_000  # about 0.2 s
_LEAST_CYCLES = HOT_CYCLES // 10_000  # that a call counts for
_TARGET = ("ptr", "ptr", "ptr", "ptr", "i64", "ptr")


class Call(NamedTuple):
    thread: Val
    entry: Val
    callee: Val
    arguments: Val
    given: Val  # how many
    keywords: Val


class Returning:
    """The outcome of a function of the library is its result."""

    def __init__(self, code: ObjectEmitter) -> None:
        self.code = code

    def give(self, value: Value) -> None:
        self.code.return_value(value)

    def lend(self, value: Value) -> None:
        self.code.if_boxed(value, self.code.hold)
        self.give(value)

    def fail_if(self, test: Flag) -> None:
        with self.code.when(test, rarely=True):
            self.give(self.code.nothing(FAILED))


@contextlib.contextmanager
def target(code: ObjectEmitter, name: str) -> Iterator[Call]:
    """What runs off the end is left to CPython."""
    with code.function(name, VALUE_TYPE, *_TARGET) as parameters:
        yield Call(*parameters)
        code.give(code.value_from("foreign", *parameters))


def room(code: ObjectEmitter, type: str, count: Val) -> Val:
    return code.effect("ptr", f"alloca {type}, {count}")


class _Pace:
    """Entering a Python function is when Python runs signal handlers, and lets other threads have the GIL."""

    def __init__(self) -> None:
        self._last, self._ticks = 0.0, FIRST_TICKS

    def __call__(self) -> int:
        """How many ticks may pass before the next time, going by how long the last ones took."""
        before, self._last = self._last, time.perf_counter()
        self._ticks = min(int(self._ticks * _SECONDS_PER_POLL / max(self._last - before, 1e-9)) + 1, _MOST_TICKS)
        return self._ticks


_listen = _Pace().__call__


def _wrong_init_result(result: object) -> TypeError:
    return TypeError(f"__init__() should return None, not {type(result).__name__!r}")


def tick(code: ObjectEmitter) -> None:
    """Count a loop's iteration or a call."""
    left = names.process(code)[Process.TICKS] - 1
    names.process(code)[Process.TICKS] = left
    with code.when(left < 0, rarely=True):
        code.exit.fail_if(code.call("i1", "poll"))


@shared
def _define_checks(code: ObjectEmitter) -> None:
    with code.function("poll", "i1") as (), code.failing_with(True):
        names.process(code)[Process.TICKS] = FIRST_TICKS
        names.new_epoch(code)
        ticks = code.checked(code.python(_listen))
        names.process(code)[Process.TICKS] = code.call("i64", "PyLong_AsLongLong", ticks)
        code.release(ticks)
        code.return_(False)

    with code.function("assumptions_hold", "i1", "ptr") as (unit,):
        keys = unit[Unit.GLOBALS][abi.Dict.KEYS]
        has_new_names = keys.differs(unit[Unit.KEYS]) | keys[abi.Keys.USABLE].differs(unit[Unit.USABLE])
        for place in code.loop(0, unit[Unit.ASSUMED_COUNT]):
            assumed = unit[Unit.ASSUMED] + place * Assumed.SIZE
            name = assumed[Assumed.NAME]
            with code.when(has_new_names, rarely=True):
                code.return_if(code.call("ptr", "PyDict_GetItem", unit[Unit.GLOBALS], name).differs(0), False)
            found = code.call("ptr", "find_name", unit[Unit.BUILTINS], name, assumed + Assumed.HINT.offset)
            code.return_if(found.differs(assumed[Assumed.VALUE]), False)
        unit[Unit.KEYS], unit[Unit.USABLE], unit[Unit.EPOCH] = (
            keys,
            keys[abi.Keys.USABLE],
            names.process(code)[Process.EPOCH],
        )
        code.return_(True)


@contextlib.contextmanager
def _when_stale(code: ObjectEmitter, unit: Val) -> Iterator[None]:
    with code.when(unit[Unit.EPOCH].differs(names.process(code)[Process.EPOCH]), rarely=True):  # noqa: SIM117 - in this order
        with code.when(~code.call("i1", "assumptions_hold", unit), rarely=True):
            yield


@shared
def _define_foreign(code: ObjectEmitter) -> None:
    with code.function("foreign", VALUE_TYPE, *_TARGET) as parameters:
        call = Call(*parameters)
        boxes = room(code, "ptr", call.given + 1) + WORD
        for place in code.loop(0, call.given):
            code.store(code.owned(code.value_at(call.arguments, place)), boxes + place * WORD)
        positional = Variable(code, "i64", call.given)
        with code.when(call.keywords.differs(0)):
            positional.value = call.given - call.keywords[abi.SIZE]
        may_use_place_before = -(2**63)
        result = code.call(
            "ptr", "PyObject_Vectorcall", call.callee, boxes, positional.value | may_use_place_before, call.keywords
        )
        for place in code.loop(0, call.given):
            code.release(code.pointer_at(boxes, place))
        with code.when(~code.is_exactly(call.callee, types.BuiltinFunctionType, types.MethodDescriptorType, type)):
            names.new_epoch(code)
        code.give_object(result)

    with code.function("through_stand_in", VALUE_TYPE, *_TARGET) as parameters:
        call = Call(*parameters)
        values = room(code, VALUE_TYPE, call.given + 1)
        code.put_value(values, 0, code.object(call.callee))
        for place in code.loop(0, call.given):
            code.put_value(values, place + 1, code.value_at(call.arguments, place))
        stand_in = call.entry[Entry.VALUE]
        code.give(code.value_from("foreign", call.thread, call.entry, stand_in, values, call.given + 1, call.keywords))

    # For a function that is compiled once it has proved hot. The entry's number is the cycles that are left.
    with code.function("foreign_for_now", VALUE_TYPE, *_TARGET) as parameters:
        entry, start = Call(*parameters).entry, code.call("i64", "llvm.readcyclecounter")
        key, how, given = entry[Entry.KEY], entry[Entry.HOW], code.value_from("foreign", *parameters)
        with code.when(entry[Entry.KEY].equals(key) & entry[Entry.HOW].equals(how)):  # the site may have learnt since
            taken = code.call("i64", "llvm.readcyclecounter") - start
            entry[Entry.NUMBER] = entry[Entry.NUMBER] - code.maximum(taken, _LEAST_CYCLES)
            with code.when(entry[Entry.NUMBER] < 0):
                entry[Entry.KEY] = Entry.EMPTY
        code.give(given)


def run_unit(code: ObjectEmitter, thread: Val, unit: Val, callee: Val, arguments: Val) -> Value:
    left = thread[Thread.FRAMES_LEFT]
    code.store(code.load("i32", left) - 1, left)
    result = code.value_from(unit[Unit.CODE], thread, unit, callee, arguments, 0)
    code.store(code.load("i32", left) + 1, left)
    return result


def require_runnable(code: ObjectEmitter, call: Call, unit: Val) -> None:
    """At Python's limit on depth too, the call is left to Python, which raises."""
    code.require(call.callee[abi.Function.GLOBALS].equals(unit[Unit.GLOBALS]))
    code.require(code.load("i32", call.thread[Thread.FRAMES_LEFT]) > 0)
    code.require(code.compare("ugt", call.arguments, call.thread[Thread.STACK_FLOOR]))
    tick(code)
    with _when_stale(code, unit):
        call.entry[Entry.KEY] = Entry.EMPTY
        code.retreat()


@shared
def _define_dispatch(code: ObjectEmitter) -> None:
    with code.function("dispatch", VALUE_TYPE, *_TARGET) as (thread, site, callee, arguments, count, keywords):
        is_function = code.is_exactly(callee, types.FunctionType)
        key = Variable(code, "ptr", callee)
        for is_python in code.branches(is_function):
            if is_python:
                key.value = callee[abi.Function.CODE]
                continue
            with code.when(code.is_exactly(callee, types.BuiltinFunctionType)):
                key.value = callee[abi.CFunction.DEFINITION]
            with code.attempt():
                code.require(code.is_exactly(callee, types.MethodType))
                code.require(code.is_exactly(function := callee[abi.Method.FUNCTION], types.FunctionType))
                code.put_value(arguments, -1, code.object(callee[abi.Method.SELF]))
                code.give(
                    code.value_from("dispatch", thread, site, function, arguments - VALUE_SIZE, count + 1, keywords)
                )
        number, entry = code.convert("ptrtoint", key.value, "i64"), Variable(code, "ptr", site + Site.ENTRIES)
        with code.when(entry.value[Entry.KEY].differs(number), rarely=True):
            entry.value = code.call("ptr", "find_entry", site, number)
            with code.when(entry.value.equals(0), rarely=True):
                code.exit.fail_if(code.call("i1", "learn", site, callee))
                entry.value = code.call("ptr", "find_entry", site, number)
                with code.when(entry.value.equals(0)):
                    code.give(code.value_from("foreign", thread, site, callee, arguments, count, keywords))
        call = Call(thread, entry.value, callee, arguments, count, keywords)
        with code.attempt():
            unit = call.entry[Entry.POINTER]
            code.require(unit.differs(0))
            code.require(keywords.equals(0) & count.equals(unit[Unit.POSITIONAL]))
            require_runnable(code, call, unit)
            code.give(run_unit(code, thread, unit, callee, arguments))
        code.give(code.value_from(code.convert("inttoptr", call.entry[Entry.HOW], "ptr"), *call))

    with target(code, "redirect") as call:
        code.give(
            code.value_from("dispatch", call.thread, call.entry[Entry.INNER_SITE], call.entry[Entry.VALUE], *call[3:])
        )

    with target(code, "instantiate") as call, code.attempt():
        with code.when(code.wide(call.callee[abi.Class.VERSION]).differs(call.entry[Entry.NUMBER]), rarely=True):
            call.entry[Entry.KEY] = Entry.EMPTY
            code.retreat()
        site, initializer = call.entry[Entry.INNER_SITE], call.entry[Entry.VALUE]
        instance = code.checked(
            code.call("ptr", call.callee[abi.Class.NEW], call.callee, code.known(()), code.lift(0, "ptr"))
        )
        code.put_value(call.arguments, -1, code.object(instance))
        result = code.value_from(
            "dispatch", call.thread, site, initializer, call.arguments - VALUE_SIZE, call.given + 1, call.keywords
        )
        give_instance(code, instance, result)


def give_instance(code: ObjectEmitter, instance: Val, result: Value) -> None:
    """`result` is what its `__init__` has given."""
    with code.when(result.box.differs(code.known(None)), rarely=True):
        code.release(instance)
        code.exit.fail_if(result.kind.equals(FAILED))
        error = code.python(_wrong_init_result, result)
        code.if_boxed(result, code.release)
        code.raise_(error)
    code.release(result.box)
    code.give(code.object(instance))


def _dispatch(code: ObjectEmitter, place: Place, callee: Value, keywords: Val, arguments: Val, count: Val) -> Value:
    with code.when(callee.box.equals(0), rarely=True):  # a number, for Python's message
        code.give_object(code.on_objects("ptr", "PyObject_CallNoArgs", [callee]))
    named = code.select(keywords[abi.SIZE].equals(0), code.lift(0, "ptr"), keywords)
    return code.value_from("dispatch", place.thread, place.site, callee.box, arguments, count, named)


def _give_checked(code: ObjectEmitter, place: Place, result: Value) -> None:
    with code.when(result.kind.differs(FAILED)), _when_stale(code, place.site[Site.UNIT]):
        code.if_boxed(result, code.release)
        code.raise_(code.python(helpers.changed_builtin))
    code.give(result)


@lowers(primitives.call, 2, has_site=True)
def _call(code: ObjectEmitter, place: Place, callee: Value, keywords: Value) -> None:
    arguments, count = place.operands + 2 * VALUE_SIZE, code.lift(place.count) - 2
    _give_checked(code, place, _dispatch(code, place, callee, keywords.box, arguments, count))


@lowers(primitives.call_method, 3, has_site=True)
def _call_method(code: ObjectEmitter, place: Place, callee: Value, keywords: Value, receiver: Value) -> None:
    first = code.wide(callee.kind.differs(METHOD)) + 2
    arguments, count = place.operands + first * VALUE_SIZE, code.lift(place.count) - first
    _give_checked(code, place, _dispatch(code, place, callee, keywords.box, arguments, count))


def as_values(code: ObjectEmitter, boxes: Val, count: Val) -> Val:
    values = room(code, VALUE_TYPE, count + 1) + VALUE_SIZE
    for place in code.loop(0, count):
        code.put_value(values, place, code.object(code.pointer_at(boxes, place)))
    return values


@lowers(primitives.call_spread, 3, has_site=True)
def _call_spread(code: ObjectEmitter, place: Place, callee: Value, arguments: Value, keywords: Value) -> None:
    held, named = Variable(code, "ptr", 0), Variable(code, "ptr", code.known(()))
    values = Variable(code, "ptr")
    with code.attempt():
        code.require(code.require_class(keywords, dict)[abi.SIZE].equals(0))
        held.value = values.value = code.checked(
            code.call("ptr", "PySequence_Tuple", code.require_class(arguments, tuple, list))
        )
    with code.when(held.value.equals(0)):
        held.value = code.checked(code.python(helpers.spread, callee, arguments, keywords))
        values.value, named.value = (code.pointer_at(held.value + abi.TUPLE_ITEMS, part) for part in range(2))
    count, boxes = values.value[abi.SIZE], values.value + abi.TUPLE_ITEMS
    with code.when((count > _MOST_SPREAD) | callee.box.equals(0)):
        function = code.owned(callee)
        by_name = code.select(named.value[abi.SIZE].equals(0), code.lift(0, "ptr"), named.value)
        outcome = code.call("ptr", "PyObject_Vectorcall", function, boxes, count - named.value[abi.SIZE], by_name)
        code.release(function)
        code.release(held.value)
        code.give_object(outcome)
    result = _dispatch(code, place, callee, named.value, as_values(code, boxes, count), count)
    code.release(held.value)
    _give_checked(code, place, result)
