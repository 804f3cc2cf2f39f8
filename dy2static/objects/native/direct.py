"""Calls in line, to the one callee that the profile has seen."""

from __future__ import annotations

import inspect
import types
from collections.abc import Sequence

from dy2static.objects.ir import primitives
from dy2static.objects.ir.types import Type
from dy2static.objects.native import abi, calls, names, shortcuts
from dy2static.objects.native.emitter import FAILED, ObjectEmitter, Value
from dy2static.objects.native.layout import Process, Thread, Unit
from dy2static.objects.native.lowerings import LOWERINGS, Place, Target
from dy2static.runtime.native.emitter import WORD, Val

_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _call(code: ObjectEmitter, place: Place, callee: Value, keywords: Value, *owner: Value) -> None:
    if not (target := place.target):
        return
    with code.attempt():
        is_method = callee.may_be == Type.METHOD
        code.require(is_method or callee.is_object)
        arguments = list(place.values[3 if owner and not is_method else 2 :])
        if isinstance(target.callee.function, types.CodeType):
            _call_function(code, place, target, callee.box, arguments)
        elif target.code:
            _instantiate(code, place, target, callee.box, arguments)
        else:
            _call_in_c(code, place, target, callee.box, arguments)


def _call_function(code: ObjectEmitter, place: Place, target: Target, function: Val, arguments: list[Value]) -> None:
    if target.callee.is_bound:
        code.require(code.is_exactly(function, types.MethodType))
        function, arguments = function[abi.Method.FUNCTION], [code.object(function[abi.Method.SELF]), *arguments]
    code.require(code.is_exactly(function, types.FunctionType))
    unit, defaults = _prepare(code, place, target, function, arguments)
    code.give(_run(code, place, unit, function, defaults))


def _instantiate(code: ObjectEmitter, place: Place, target: Target, cls: Val, arguments: list[Value]) -> None:
    code.require(cls.equals(place.constant(target.callee.function)))
    code.require(code.wide(cls[abi.Class.VERSION]).equals(place.word(target.version)))
    initializer = place.constant(target.initializer)
    unit, defaults = _prepare(code, place, target, initializer, [code.nothing(), *arguments])
    code.require(not defaults)  # making the instance may run the collector, and so anything
    instance = code.checked(code.call("ptr", cls[abi.Class.NEW], cls, code.known(()), code.lift(0, "ptr")))
    code.put_value(place.operands, 0, code.object(instance))
    calls.give_instance(code, instance, calls.run_unit(code, place.thread, unit, initializer, place.operands))


def _prepare(
    code: ObjectEmitter, place: Place, target: Target, function: Val, arguments: list[Value]
) -> tuple[Val, list[Val]]:
    """Check the callee, and put a value for each parameter in a row. Gives its unit, and the defaults that it takes."""
    body = target.code
    code.require(body is not None and not body.co_flags & _STARS and not body.co_kwonlyargcount)
    assert body
    parameters, positional = body.co_varnames[: body.co_argcount], len(arguments) - len(target.keywords)
    by_keyword = parameters[max(positional, body.co_posonlyargcount) :]
    code.require(positional <= len(parameters) and set(target.keywords) <= set(by_keyword))
    given = dict(zip([*parameters[:positional], *target.keywords], arguments))
    code.may_release = code.may_fall_through = True
    unit, process = code.convert("inttoptr", place.word(target.unit), "ptr"), names.process(code)
    code.require(function[abi.Function.CODE].equals(place.constant(body)))
    code.require(function[abi.Function.GLOBALS].equals(unit[Unit.GLOBALS]))
    code.require(code.load("i32", place.thread[Thread.FRAMES_LEFT]) > 0, process[Process.TICKS] > 0)
    code.require(code.compare("ugt", place.operands, place.thread[Thread.STACK_FLOOR]))
    code.require(not abi.read(target.unit, Unit.ASSUMED_COUNT) or unit[Unit.EPOCH].equals(process[Process.EPOCH]))
    defaults = []
    for number, name in enumerate(parameters):
        if name not in given:
            code.require((held := function[abi.Function.DEFAULTS]).differs(0))
            code.require((at := held[abi.SIZE] + (number - len(parameters))) >= 0)
            defaults.append(code.pointer_at(held + abi.TUPLE_ITEMS, at))
        code.put_value(place.operands, number, given.get(name) or code.object(defaults[-1]))
    process[Process.TICKS] = process[Process.TICKS] - 1
    return unit, defaults


def _run(code: ObjectEmitter, place: Place, unit: Val, function: Val, defaults: Sequence[Val]) -> Value:
    for default in defaults:
        code.hold(default)
    result = calls.run_unit(code, place.thread, unit, function, place.operands)
    for default in defaults:
        code.release(default)
    code.exit.fail_if(result.kind.equals(FAILED))
    return Value(*result.words, Type.NUMBER | Type.HEAP)


def _call_in_c(code: ObjectEmitter, place: Place, target: Target, callee: Val, arguments: list[Value]) -> None:
    function = target.callee.function
    if target.callee.is_bound:
        code.require(code.is_exactly(callee, types.BuiltinMethodType))
        code.require(callee[abi.CFunction.DEFINITION].equals(place.constant(function)[abi.CFunction.DESCRIBED]))
        arguments = [code.object(callee[abi.CFunction.SELF]), *arguments]
    else:
        code.require(callee.equals(place.constant(function)))
    if not target.keywords and (shortcut := shortcuts.find(function, len(arguments))):
        outcomes = code.outcomes
        with code.attempt():
            shortcut(code, *arguments)
        code.require(outcomes == code.outcomes or code.may_fall_through or not target.is_trusted)
    code.may_release = code.may_fall_through = True
    if not target.keywords and not isinstance(function, type):
        with code.attempt():
            _call_definition(code, place, function, arguments)
    code.require(target.initializer is None)  # which is to be compiled
    keywords = place.constant(target.keywords) if target.keywords else code.lift(0, "ptr")
    with code.objects(arguments) as boxes:
        positional = len(boxes) - len(target.keywords)
        result = code.call(
            "ptr", "PyObject_Vectorcall", place.constant(function), _in_a_row(code, place, boxes), positional, keywords
        )
    code.give_object(result)


def _in_a_row(code: ObjectEmitter, place: Place, boxes: Sequence[Val]) -> Val:
    for number, box in enumerate(boxes):
        code.store(box, place.operands + number * WORD)
    return place.operands


def _call_definition(code: ObjectEmitter, place: Place, function: object, arguments: Sequence[Value]) -> None:
    """A C function, as the interpreter calls one that it knows."""
    held, is_method = place.constant(function), isinstance(function, types.MethodDescriptorType)
    field = abi.CFunction.DESCRIBED if is_method else abi.CFunction.DEFINITION
    flags = abi.read(abi.read(id(function), field), abi.CFunction.FLAGS) & ~abi.CFunction.COEXISTS
    owner, null = held[abi.CFunction.SELF], code.lift(0, "ptr")
    if is_method:
        code.require(bool(arguments) and arguments[0].is_object)
        owner, arguments = arguments[0].box, arguments[1:]
        code.require(owner[abi.TYPE].equals(held[abi.CFunction.OWNER]))
    counts = {abi.CFunction.NO_ARGUMENTS: 0, abi.CFunction.ONE_ARGUMENT: 1}
    is_fast = flags in (abi.CFunction.FAST, abi.CFunction.FAST | abi.CFunction.KEYWORDS)
    code.require(is_fast or counts.get(flags) == len(arguments))
    with code.objects(arguments) as boxes:
        given = (_in_a_row(code, place, boxes), len(boxes), null) if is_fast else (*boxes, null)[:1]
        result = code.call("ptr", held[field][abi.CFunction.CODE], owner, *given)
    code.give_object(result)


for _primitive in (primitives.call, primitives.call_method):
    LOWERINGS[_primitive] = LOWERINGS[_primitive]._replace(quick=_call)
