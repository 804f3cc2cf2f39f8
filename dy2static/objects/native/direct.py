"""Calls in line, to the one callee that the profile has seen."""

from __future__ import annotations

import types
from collections.abc import Sequence

from dy2static.objects.ir import primitives
from dy2static.objects.ir.types import Type
from dy2static.objects.native import abi, calls, names, shortcuts
from dy2static.objects.native.emitter import FAILED, METHOD, ObjectEmitter, Value
from dy2static.objects.native.layout import Process, Thread, Unit
from dy2static.objects.native.lowerings import LOWERINGS, Place
from dy2static.runtime.native.emitter import WORD, Val


def _call(code: ObjectEmitter, place: Place, callee: Value, keywords: Value, *owner: Value) -> None:
    if not place.callee:
        return
    with code.attempt():
        is_method = callee.may_be == Type.METHOD
        code.require(is_method or callee.is_object, is_method or callee.kind.differs(METHOD))
        arguments = list(place.values[3 if owner and not is_method else 2 :])
        if isinstance(place.callee.function, types.CodeType):
            _call_compiled(code, place, callee.box, arguments)
        else:
            _call_in_c(code, place, callee.box, arguments)


def _call_compiled(code: ObjectEmitter, place: Place, function: Val, arguments: list[Value]) -> None:
    assert place.callee
    if place.callee.is_bound:
        code.require(code.is_exactly(function, types.MethodType))
        function, arguments = function[abi.Method.FUNCTION], [code.object(function[abi.Method.SELF]), *arguments]
    code.require(bool(place.unit) and abi.read(place.unit, Unit.POSITIONAL) == len(arguments))
    code.may_release = code.may_fall_through = True
    unit, process = code.convert("inttoptr", place.word(place.unit), "ptr"), names.process(code)
    code.require(code.is_exactly(function, types.FunctionType))
    code.require(function[abi.Function.CODE].equals(place.constant(place.callee.function)))
    code.require(
        function[abi.Function.GLOBALS].equals(unit[Unit.GLOBALS]), unit[Unit.EPOCH].equals(process[Process.EPOCH])
    )
    code.require(code.load("i32", place.thread[Thread.FRAMES_LEFT]) > 0, process[Process.TICKS] > 0)
    code.require(code.compare("ugt", place.operands, place.thread[Thread.STACK_FLOOR]))
    process[Process.TICKS] = process[Process.TICKS] - 1
    for number, argument in enumerate(arguments):
        code.put_value(place.operands, number, argument)
    result = calls.run_unit(code, place.thread, unit, function, place.operands)
    code.exit.fail_if(result.kind.equals(FAILED))
    code.give(Value(*result.words, Type.NUMBER | Type.HEAP))


def _call_in_c(code: ObjectEmitter, place: Place, callee: Val, arguments: list[Value]) -> None:
    assert place.callee
    function = place.callee.function
    if place.callee.is_bound:
        code.require(code.is_exactly(callee, types.BuiltinMethodType))
        code.require(callee[abi.CFunction.DEFINITION].equals(place.constant(function)[abi.CFunction.DESCRIBED]))
        arguments = [code.object(callee[abi.CFunction.SELF]), *arguments]
    else:
        code.require(callee.equals(place.constant(function)))
    if shortcut := shortcuts.find(function, len(arguments)):
        with code.attempt():
            shortcut(code, *arguments)
    elif type(function) is not type:
        _call_definition(code, place, function, arguments)


def _call_definition(code: ObjectEmitter, place: Place, function: object, arguments: Sequence[Value]) -> None:
    """A C function, as the interpreter calls one that it knows."""
    held, is_method = place.constant(function), isinstance(function, types.MethodDescriptorType)
    field = abi.CFunction.DESCRIBED if is_method else abi.CFunction.DEFINITION
    flags = abi.read(abi.read(id(function), field), abi.CFunction.FLAGS) & ~abi.CFunction.COEXISTS
    owner = held[abi.CFunction.SELF]
    if is_method:
        code.require(bool(arguments) and arguments[0].is_object)
        owner, arguments = arguments[0].box, arguments[1:]
        code.require(owner[abi.TYPE].equals(held[abi.CFunction.OWNER]))
    counts = {abi.CFunction.NO_ARGUMENTS: 0, abi.CFunction.ONE_ARGUMENT: 1}
    is_fast = flags in (abi.CFunction.FAST, abi.CFunction.FAST | abi.CFunction.KEYWORDS)
    code.require(is_fast or counts.get(flags) == len(arguments))
    code.may_fall_through, null = True, code.lift(0, "ptr")
    boxes = [each.box if each.has_box is True else code.owned(each) for each in arguments]
    for number, box in enumerate(boxes if is_fast else ()):
        code.store(box, place.operands + number * WORD)
    given = (place.operands, len(boxes), null) if is_fast else (*boxes, null)[:1]
    result = code.call("ptr", held[field][abi.CFunction.CODE], owner, *given)
    for argument, box in zip(arguments, boxes):
        if argument.has_box is not True:
            code.release(box)
    code.give_object(result)


for _primitive in (primitives.call, primitives.call_method):
    LOWERINGS[_primitive] = LOWERINGS[_primitive]._replace(quick=_call)
