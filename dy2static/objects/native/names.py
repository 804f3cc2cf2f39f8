"""Globals, cells and new functions."""

from __future__ import annotations

import types

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.native import abi, tables
from dy2static.objects.native.emitter import METHOD, OBJECT, UNBOUND, ObjectEmitter, Value
from dy2static.objects.native.layout import Process, Site
from dy2static.objects.native.lowerings import Place, lowers, lowers_in_line, shared
from dy2static.runtime.native.emitter import WORD, Val, Variable


def process(code: ObjectEmitter) -> Val:
    return code.symbol("process")


def new_epoch(code: ObjectEmitter) -> None:
    process(code)[Process.EPOCH] = process(code)[Process.EPOCH] + 1


def hinted(code: ObjectEmitter, table: Val, name: Val, hint: Val) -> Val:
    """An attempt to find a name's value in the entry where it was last time."""
    keys = table[abi.Dict.KEYS]
    code.require(keys[abi.Keys.KIND].equals(abi.Keys.TEXT) & (hint < keys[abi.Keys.COUNT]))
    entry = tables.entries_of(code, keys) + hint * (2 * WORD)
    code.require(code.pointer_at(entry).equals(name))
    return code.pointer_at(entry, 1)


@shared
def _define(code: ObjectEmitter) -> None:
    with code.function("find_name", "ptr", "ptr", "ptr", "ptr") as (table, name, hint):  # borrowed, or null
        with code.attempt():
            code.return_(hinted(code, table, name, code.load("i64", hint)))
        with code.attempt():
            slot = tables.find_in_dict(code, table, code.object(name))
            code.return_if(slot.equals(0), slot)
            first, found = (
                code.convert("ptrtoint", each, "i64") for each in (tables.entries_of(code, table[abi.Dict.KEYS]), slot)
            )
            code.store((found - first) // (2 * WORD), hint)
            code.return_(code.pointer_at(slot))
        code.return_(code.call("ptr", "PyDict_GetItem", table, name))


def find_name(code: ObjectEmitter, place: Place, table: Val, name: Value) -> Val:
    """An attempt to read a module's variable."""
    found = Variable(code, "ptr", 0)
    with code.attempt():
        found.value = hinted(code, table, name.box, place.site[Site.HINT])
    with code.when(found.value.equals(0), rarely=True):
        found.value = code.call("ptr", "find_name", table, name.box, place.site + Site.HINT.offset)
        code.require(found.value.differs(0))
    return found.value


def _global_quickly(code: ObjectEmitter, place: Place, names: Value, builtins: Value, name: Value) -> None:
    with code.attempt():
        code.lend(find_name(code, place, names.box, name))


@lowers(primitives.load_global, 3, _global_quickly, has_site=True)
def _load_global(code: ObjectEmitter, place: Place, names: Value, builtins: Value, name: Value) -> None:
    with code.attempt():
        code.lend(find_name(code, place, builtins.box, name))
    code.raise_(code.python(helpers.undefined_error, name))


@lowers(primitives.store_global, 3)
def _store_global(code: ObjectEmitter, place: Place, names: Value, name: Value, value: Value) -> None:
    with code.attempt():
        tables.replace_number(code, names.box, name, value)
    new_epoch(code)
    code.checked(code.on_objects("i32", "PyDict_SetItem", [names, name, value]))
    code.give()


def _is_bound(code: ObjectEmitter, place: Place, value: Value, variable: Value) -> None:
    with code.attempt():
        code.require(value.kind.differs(UNBOUND))
        code.give()


@lowers(primitives.require_bound, 2, _is_bound)
def _require_bound(code: ObjectEmitter, place: Place, value: Value, variable: Value) -> None:
    name, is_free = (code.object(code.pointer_at(variable.box + abi.TUPLE_ITEMS, part)) for part in range(2))
    code.raise_(code.python(helpers.unbound_error, name, is_free))


@lowers(primitives.new_cell, 1)
def _new_cell(code: ObjectEmitter, place: Place, value: Value) -> None:
    cell = code.checked(code.call("ptr", "PyCell_New", code.lift(0, "ptr")))
    with code.when(value.kind.differs(UNBOUND)):
        cell[abi.CELL_CONTENTS] = code.owned(value)
    code.give(code.object(cell))


@lowers_in_line(primitives.closure_cell, 2)
def _closure_cell(code: ObjectEmitter, place: Place, function: Value, number: Value) -> None:
    code.lend(code.pointer_at(function.box[abi.Function.CLOSURE] + abi.TUPLE_ITEMS, number.bits))


@lowers_in_line(primitives.load_cell, 1)
def _load_cell(code: ObjectEmitter, place: Place, cell: Value) -> None:
    contents = cell.box[abi.CELL_CONTENTS]
    with code.when(contents.equals(0), rarely=True):
        code.give()
    code.lend(contents)


def _store_in_cell(code: ObjectEmitter, place: Place, cell: Value, value: Value) -> None:
    with code.attempt():
        code.require(value.kind.differs(UNBOUND))
        code.store_in(cell.box + abi.CELL_CONTENTS.offset, value)
        code.give()


@lowers(primitives.store_cell, 2, _store_in_cell)
def _store_cell(code: ObjectEmitter, place: Place, cell: Value, value: Value) -> None:
    code.run("release_all", cell.box + abi.CELL_CONTENTS.offset, 1)
    code.give()


@lowers(primitives.new_function, 3)
def _new_function(code: ObjectEmitter, place: Place, body: Value, names: Value, cells: Value) -> None:
    function = code.checked(code.call("ptr", "PyFunction_New", body.box, names.box))
    with code.when(cells.box[abi.SIZE].differs(0)):
        function[abi.Function.CLOSURE] = code.hold(cells.box)
    code.give(code.object(function))


@lowers_in_line(primitives.function_with, 5)
def _function_with(code: ObjectEmitter, place: Place, callee: Value, *expected: Value) -> None:
    body, names, defaults, is_method = expected
    with code.attempt():
        code.require(callee.kind.equals(code.select(is_method.bits.differs(0), METHOD, OBJECT)))
        code.require(code.is_exactly(callee.box, types.FunctionType))
        code.require(callee.box[abi.Function.CODE].equals(body.box), callee.box[abi.Function.GLOBALS].equals(names.box))
        given = callee.box[abi.Function.DEFAULTS]
        code.require(code.select(given.equals(0), code.known(None), given).equals(defaults.box))
        code.lend(callee.box)
    code.give()
