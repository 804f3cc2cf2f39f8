"""The target that matches a call's arguments with a compiled function's parameters."""

from __future__ import annotations

import inspect

from dy2static.objects.native import abi, items
from dy2static.objects.native.calls import require_runnable, room, run_unit, target
from dy2static.objects.native.emitter import KIND, UNBOUND, VALUE_SIZE, VALUE_TYPE, ObjectEmitter
from dy2static.objects.native.layout import Entry, Unit
from dy2static.objects.native.lowerings import shared
from dy2static.runtime.native.emitter import WORD, Field, Val, Variable


@shared
def _define_bind(code: ObjectEmitter) -> None:
    """A call that does not fit is left to CPython, for its message."""
    with target(code, "bind") as call, code.attempt():
        unit = call.entry[Entry.POINTER]
        require_runnable(code, call, unit)
        by_position, named, flags = unit[Unit.BY_POSITION], unit[Unit.NAMED], unit[Unit.FLAGS]
        has_rest, has_options = ((flags & flag).differs(0) for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
        keywords = code.select(call.keywords.equals(0), code.known(()), call.keywords)
        positional = call.given - keywords[abi.SIZE]
        code.require(has_rest | (positional <= by_position))
        taken, bound = code.lift(code.minimum(positional, by_position)), room(code, VALUE_TYPE, named + 2)
        for place in code.loop(0, named):
            (bound + place * VALUE_SIZE)[KIND] = UNBOUND
        for place in code.loop(0, taken):
            code.put_value(bound, place, code.value_at(call.arguments, place))

        held = code.reserve("[2 x ptr]")  # `*args` and `**kwargs`
        held[Field(0, "ptr")] = held[Field(WORD, "ptr")] = 0
        with code.when(has_rest):
            held[Field(0, "ptr")] = items.gathered(code, tuple, call.arguments + taken * VALUE_SIZE, positional - taken)
            code.put_value(bound, named, code.object(code.pointer_at(held)))
        with code.when(has_options):
            held[Field(WORD, "ptr")] = code.checked(code.call("ptr", "PyDict_New"))
            code.put_value(bound, named + code.wide(has_rest), code.object(code.pointer_at(held, 1)))
        with code.attempt():
            _bind_keywords(
                code, unit, bound, keywords, call.arguments + positional * VALUE_SIZE, code.pointer_at(held, 1)
            )
            _bind_defaults(code, unit, bound, call.callee)
            for place in code.loop(0, named):  # the function could change its own defaults
                code.if_boxed(code.value_at(bound, place), code.hold)
            result = run_unit(code, call.thread, unit, call.callee, bound)
            for place in code.loop(0, named):
                code.if_boxed(code.value_at(bound, place), code.release)
            code.run("release_all", held, 2)
            code.give(result)
        code.run("release_all", held, 2)


def _bind_keywords(code: ObjectEmitter, unit: Val, bound: Val, keywords: Val, values: Val, options: Val) -> None:
    for number in code.loop(0, keywords[abi.SIZE]):
        keyword, value = code.pointer_at(keywords + abi.TUPLE_ITEMS, number), code.value_at(values, number)
        code.require(code.is_exactly(keyword, str))
        found = Variable(code, "i64", -1)
        for place in code.loop(unit[Unit.ONLY_BY_POSITION], unit[Unit.NAMED]):
            name = code.pointer_at(unit[Unit.NAMES] + abi.TUPLE_ITEMS, place)
            found.value = code.select(code.call("i1", "same_text", name, keyword), place, found.value)
        for is_parameter in code.branches(found.value >= 0):
            if is_parameter:
                code.require(code.value_at(bound, found.value).kind.equals(UNBOUND))
                code.put_value(bound, found.value, value)
            else:
                code.require(options.differs(0))
                code.checked(
                    code.on_objects("i32", "PyDict_SetItem", [code.object(options), code.object(keyword), value])
                )


def _bind_defaults(code: ObjectEmitter, unit: Val, bound: Val, function: Val) -> None:
    for place in code.loop(0, unit[Unit.NAMED]):
        with code.when(code.value_at(bound, place).kind.equals(UNBOUND)):
            for is_positional in code.branches(unit[Unit.BY_POSITION] > place):
                defaults = function[abi.Function.DEFAULTS if is_positional else abi.Function.KEYWORD_DEFAULTS]
                code.require(defaults.differs(0))
                if is_positional:
                    at = defaults[abi.SIZE] - unit[Unit.BY_POSITION] + place
                    code.require(at >= 0)
                    default = code.pointer_at(defaults + abi.TUPLE_ITEMS, at)
                else:
                    name = code.pointer_at(unit[Unit.NAMES] + abi.TUPLE_ITEMS, place)
                    code.require((default := code.call("ptr", "PyDict_GetItem", defaults, name)).differs(0))
                code.put_value(bound, place, code.object(default))
