"""The native functions that all object code shares: each primitive in full, and the targets of calls."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Primitive
from dy2static.objects.native import (
    abi,
    attributes,
    binding,
    boxes,
    calls,
    direct,
    entries,
    exceptions,
    overloads,
    shortcuts,
)
from dy2static.objects.native.emitter import VALUE_TYPE, ObjectEmitter
from dy2static.objects.native.layout import Process
from dy2static.objects.native.lowerings import LOWERINGS, SHARED, Place
from dy2static.runtime.native import machine
from dy2static.runtime.native.compiling import exclusively
from dy2static.runtime.native.emitter import WORD
from dy2static.runtime.native.support import MethodDefinition

_PARTS = (
    attributes,
    binding,
    boxes,
    direct,
    entries,
    exceptions,
    overloads,
)  # imported for the lowerings that they register
_TARGETS = ("foreign", "foreign_for_now", "through_stand_in", "redirect", "instantiate", "bind", "in_c")
_HELPERS = (
    "box",
    "unbox",
    "find_name",
    "find_in_own_dict",
    "find_in_dict",
    "is_less",
    "interpret",
    "hand_back",
    "enter_loop",
    "store",
    "release_all",
    "same_text",
    "trace",
    "poll",
    "dispatch",
    "find_entry",
    "enter",
    "enter_directly",
    "append_text",
    "append_text_in_place",
)
_process = machine.keep_forever((ctypes.c_int64 * (Process.SIZE // WORD))())


def new_emitter() -> ObjectEmitter:
    numbers: dict[int, int] = {}
    code = ObjectEmitter(lambda thing: f"object.{numbers.setdefault(id(thing), len(numbers))}")
    code.symbol("process", ctypes.addressof(_process))
    return code


def function_of(primitive: Primitive) -> str:
    return f"op.{primitive.name}"


def _define_primitive(code: ObjectEmitter, primitive: Primitive) -> None:
    lowering = LOWERINGS[primitive]
    with code.function(function_of(primitive), VALUE_TYPE, "ptr", "ptr", "ptr", "i64") as (thread, site, values, count):
        place = Place(thread, site, values, count)
        operands = [code.value_at(place.operands, number) for number in range(lowering.arity)]
        for number in (*primitive.numeric, *range(lowering.arity)[primitives.INDEXING.get(primitive, slice(0))]):
            operands[number] = code.unboxed(operands[number])
        for write in filter(None, (lowering.quick, lowering.rest)):
            write(code, place, *operands)


def link(
    code: ObjectEmitter, exports: Sequence[str], effort: machine.Effort, shared: dict[str, int]
) -> machine.Library:
    symbols = code.symbols | {name: address for name, address in shared.items() if name in code.globals}
    for name in code.globals:
        if name.startswith(("Py", "_Py")):
            symbols[name] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    return exclusively(machine.load, code.text(), exports, symbols, effort)


@functools.cache
def addresses() -> dict[str, int]:
    code = new_emitter()
    code.exit = calls.Returning(code)
    for define in SHARED:
        define(code)
    complete = [
        primitive for primitive in primitives.BY_NAME.values() if primitive in LOWERINGS and LOWERINGS[primitive].rest
    ]
    for primitive in complete:
        _define_primitive(code, primitive)
    exports = [*_HELPERS, *_TARGETS, *shortcuts.names(), *map(function_of, complete)]
    library = machine.keep_forever(link(code, exports, machine.Effort.USUAL, {}))
    return {name: library[name] for name in exports}


@functools.cache
def _definition(name: str) -> MethodDefinition:
    definition = MethodDefinition(b"object_code", addresses()[name], abi.CFunction.FAST | abi.CFunction.KEYWORDS, None)
    machine.keep_forever(definition)
    return definition


def entry_point(name: str, site: int, keep_alive: object, *more: object) -> Callable[..., Any]:
    """One of the C functions in `entries.py`, for Python to call."""
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    own, definition = (struct.pack("P", site), keep_alive, *more), ctypes.addressof(_definition(name))
    made: Callable[..., Any] = new_function(("PyCFunction_NewEx", ctypes.pythonapi))(definition, own, None)
    return made
