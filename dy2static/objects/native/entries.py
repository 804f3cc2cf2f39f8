"""The ways between Python and native code: a call, a loop that the interpreter hands over, and the way back."""

from __future__ import annotations

import operator

from dy2static.common.threads import offset_of_frames_left
from dy2static.objects.native import abi, calls, items, names, stack
from dy2static.objects.native.emitter import FAILED, INT, VALUE_TYPE, ObjectEmitter, Value
from dy2static.objects.native.layout import Process, Site, Thread, Unit
from dy2static.objects.native.lowerings import shared
from dy2static.runtime.native.emitter import WORD, Val

UNIT_CODE = ("ptr", "ptr", "ptr", "ptr", "i64")  # the thread, the unit, the callee, the arguments, and where to start
_C_FUNCTION = ("ptr", "ptr", "ptr", "i64", "ptr")
_CALL = ("ptr", "ptr", "ptr", "i64", "ptr")  # the site, the callee, and the arguments as a C function gets them
_MOST_ARGUMENTS = 512


def _address(code: ObjectEmitter, pointer: Val) -> Value:
    return code.number(INT, pointer if pointer.type == "i64" else code.convert("ptrtoint", pointer, "i64"))


def _thread(code: ObjectEmitter) -> Val:
    thread, process = code.reserve(f"[{Thread.SIZE} x i8]", WORD), names.process(code)
    state = code.call("ptr", "PyThreadState_Get")
    identity = code.call("i64", "PyThreadState_GetID", state)
    with code.when(identity.differs(process[Process.MEASURED_THREAD]), rarely=True):
        floors = code.checked(code.python(stack.floors, _address(code, thread)))
        for part, field in enumerate((Process.SOFT_FLOOR, Process.HARD_FLOOR)):
            process[field] = code.call("ptr", "PyLong_AsVoidPtr", code.pointer_at(floors + abi.TUPLE_ITEMS, part))
        process[Process.MEASURED_THREAD] = identity
        code.release(floors)
    thread[Thread.FRAMES_LEFT], thread[Thread.STACK_FLOOR] = (
        state + offset_of_frames_left(),
        process[Process.SOFT_FLOOR],
    )
    process[Process.TICKS] = code.minimum(process[Process.TICKS], calls.FIRST_TICKS)  # a loop may come here each time
    names.new_epoch(code)
    return thread


def _return_to_python(code: ObjectEmitter, result: Value) -> None:
    with code.when(result.kind.equals(FAILED), rarely=True):
        code.run("drop_own_frames")
        code.exit.fail_if(True)
    code.return_if(result.box.differs(0), result.box)
    code.return_(code.call("ptr", "box", *result.words))


def _site(code: ObjectEmitter, own: Val) -> Val:
    """A C function's `self` is a tuple that starts with its site's address, as bytes."""
    return code.pointer_at(code.pointer_at(own + abi.TUPLE_ITEMS) + abi.BYTES_DATA)


def _call(code: ObjectEmitter, site: Val, callee: Val, boxes: Val, positional: Val, keywords: Val) -> None:
    with code.when(site[Site.REFRESH].differs(0), rarely=True):
        code.release(code.checked(code.call("ptr", "PyObject_CallNoArgs", site[Site.REFRESH])))
    thread = _thread(code)
    with code.when(code.below(thread, names.process(code)[Process.HARD_FLOOR]), rarely=True):
        words = (thread, Val(code, "ptr", '@"switch_stack"'), site, callee, boxes, positional, keywords)
        result = code.python(stack.on_a_spare, *(_address(code, each) for each in words))
        code.return_if(result.differs(0), result)
        code.run("drop_own_frames")
        code.exit.fail_if(True)
    count = positional + code.select(keywords.equals(0), code.known(()), keywords)[abi.SIZE]
    with code.when(count > _MOST_ARGUMENTS, rarely=True):
        code.return_(code.call("ptr", "PyObject_Vectorcall", callee, boxes, positional, keywords))
    values, named = calls.as_values(code, boxes, count), code.select(count > positional, keywords, code.lift(0, "ptr"))
    _return_to_python(code, code.value_from("dispatch", thread, site, callee, values, count, named))


@shared
def _define_switch(code: ObjectEmitter) -> None:
    with code.function("enter_again", "ptr", *_CALL) as parameters, code.failing_with(0, "ptr"):
        _call(code, *parameters)

    with code.function("switch_stack", "ptr", "ptr", *_CALL) as (top, *parameters):
        # Room of unknown size makes LLVM address this frame by a register other than the stack pointer.
        room = calls.room(code, "ptr", parameters[3] + 1)
        code.line(f'store volatile ptr @"enter_again", {room}')
        names.process(code)[Process.MEASURED_THREAD] = 0
        before = code.call("ptr", "llvm.stacksave.p0")
        code.run("llvm.stackrestore.p0", top)
        result = code.call("ptr", code.effect("ptr", f"load volatile ptr, {room}"), *parameters)  # and never in line
        code.run("llvm.stackrestore.p0", before)
        names.process(code)[Process.MEASURED_THREAD] = 0
        code.return_(result)


@shared
def _define_ways_in(code: ObjectEmitter) -> None:
    with code.function("enter", *_C_FUNCTION) as (own, boxes, positional, keywords), code.failing_with(0, "ptr"):
        _call(code, _site(code, own), code.pointer_at(boxes), boxes + WORD, positional - 1, keywords)

    with code.function("enter_directly", *_C_FUNCTION) as (own, boxes, count, keywords), code.failing_with(0, "ptr"):
        function, classes, otherwise = (code.pointer_at(own + abi.TUPLE_ITEMS, part) for part in (2, 3, 4))
        with code.attempt():
            code.require(keywords.equals(0), count.equals(classes[abi.SIZE]))
            for place in code.loop(0, count):
                code.require(
                    code.pointer_at(boxes, place)[abi.TYPE].equals(code.pointer_at(classes + abi.TUPLE_ITEMS, place))
                )
            site = _site(code, own)
            site[Site.DIRECT_CALLS] = site[Site.DIRECT_CALLS] + 1
            _call(code, site, function, boxes, count, keywords)
        code.return_(code.call("ptr", "PyObject_Vectorcall", otherwise, boxes, count, keywords))

    with (
        code.function("enter_loop", "ptr", "ptr", "ptr", "ptr", "ptr", "i64") as parameters,
        code.failing_with(0, "ptr"),
    ):
        function, unit, table, values, start = parameters
        _return_to_python(code, code.value_from(function, _thread(code), unit, table, values, start))


@shared
def _define_ways_back(code: ObjectEmitter) -> None:
    with code.function("interpret", VALUE_TYPE, *UNIT_CODE) as (_, unit, callee, values, _):
        arguments = items.gathered(code, tuple, values, unit[Unit.PARAMETERS])
        result = code.python(
            operator.call, code.object(unit[Unit.INTERPRET]), code.object(callee), code.object(arguments)
        )
        code.release(arguments)
        code.give_object(result)

    # Gives the state of a call to Python. If the interpreter is not already the caller, it then runs the rest.
    with code.function("hand_back", VALUE_TYPE, "ptr", "ptr", "i64", "ptr", "i64") as (
        capture,
        slots,
        size,
        words,
        start,
    ):
        state = code.python(operator.call, code.object(capture), _address(code, slots), _address(code, words))
        code.run("release_all", slots, size)
        with code.when(state.equals(0) | start.differs(0)):
            code.give_object(state)
        result = code.call("ptr", "PyObject_CallNoArgs", state)
        code.release(state)
        code.give_object(result)
