"""Attributes. A site learns where instances keep a name, by their class's version, which any change replaces."""

from __future__ import annotations

import types
from typing import NamedTuple

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.types import OF_CLASS, Type
from dy2static.objects.native import abi, names, tables
from dy2static.objects.native.emitter import OBJECT, ObjectEmitter, Value
from dy2static.objects.native.layout import Attribute, Entry, Site
from dy2static.objects.native.lowerings import Place, lowers, shared
from dy2static.runtime.native.emitter import WORD, Field, Val, Variable

_MOST_NAMES = 64  # that are searched in turn
_BYTE = Field(0, "i8")


@shared
def _define(code: ObjectEmitter) -> None:
    with code.function("find_entry", "ptr", "ptr", "i64") as (site, key):
        for place in code.loop(0, Site.ENTRY_COUNT):
            entry = site + Site.ENTRIES + place * Entry.SIZE
            code.return_if(entry[Entry.KEY].equals(key), entry)
        code.return_(0, "ptr")

    with code.function("learn", "i1", "ptr", "ptr") as (site, subject):  # gives whether it failed
        code.return_if(site[Site.PATIENCE] <= 0, False)
        site[Site.PATIENCE] = site[Site.PATIENCE] - 1
        result = code.call("ptr", "PyObject_CallOneArg", site[Site.LEARN], subject)
        code.run("Py_DecRef", result)
        code.return_(result.equals(0))


class _Known(NamedTuple):
    """An entry of the site, or in line the one that the profile calls for."""

    how: Val
    number: Val
    keys: Val
    value: Val
    inner_site: Val


def _entry(code: ObjectEmitter, place: Place, owner: Value) -> _Known:
    code.require(owner.is_object)
    version = code.wide(owner.box[abi.TYPE][abi.Class.VERSION])
    if not code.is_inline:
        entry = code.call("ptr", "find_entry", place.site, version)
        code.require(entry.differs(0))
        return _Known(
            *(entry[each] for each in (Entry.HOW, Entry.NUMBER, Entry.POINTER, Entry.VALUE, Entry.INNER_SITE))
        )
    code.require(place.attribute is not None)
    assert place.attribute
    cls, expected, found = place.attribute
    is_certain = type(cls) is type and owner.may_be == OF_CLASS.get(cls)  # another metaclass may have no hash
    code.require(is_certain or version.equals(place.word(expected)))
    null = code.lift(0, "ptr")
    keys = code.convert("inttoptr", place.word(found.pointer), "ptr") if found.pointer else null
    return _Known(code.lift(int(found.how)), code.lift(found.number), keys, place.constant(found.value), null)


def _require(code: ObjectEmitter, entry: _Known, how: Attribute) -> None:
    code.require(entry.how.equals(how.value))


def _values(code: ObjectEmitter, instance: Val) -> Val:
    """An instance's row of values, which it has in place of a dict until somebody asks for one."""
    if abi.HAS_INLINE_VALUES:
        code.require(instance[Field(19, "i8")].differs(0))
        return instance + 24
    if abi.VERSION == (3, 12):
        code.require((instance[Field(-24)] & 1).differs(0))
        return instance[Field(-24, "ptr")] + 1
    values = instance[Field(-32, "ptr")]
    code.require(values.differs(0))
    return values


def _own_dict(code: ObjectEmitter, instance: Val) -> Val:
    word = instance[Field(-24)]
    code.require(word.differs(0), (word & 1).equals(0))
    return instance[Field(-24, "ptr")]


def _note_new_value(code: ObjectEmitter, values: Val, number: Val) -> None:
    """Keep the order in which an instance got its attributes."""
    if abi.HAS_INLINE_VALUES:
        count_at = values - 7
        order_at = values + code.wide((values - 8)[_BYTE]) * WORD + code.wide(count_at[_BYTE])
    else:
        count_at = values - 2
        order_at = count_at + (-1 - code.wide(count_at[_BYTE]))
    order_at[_BYTE], count_at[_BYTE] = code.convert("trunc", number, "i8"), count_at[_BYTE] + 1


@shared
def _define_own_dicts(code: ObjectEmitter) -> None:
    """The address of a value in an instance's dict, or null. The hint is where the name was last time."""
    with code.function("find_in_own_dict", "ptr", "ptr", "ptr", "ptr") as (instance, name, hint):
        with code.attempt():
            keys = (table := _own_dict(code, instance))[abi.Dict.KEYS]
            code.require(keys[abi.Keys.KIND].differs(abi.Keys.GENERAL))
            entries, count, found = tables.entries_of(code, keys), keys[abi.Keys.COUNT], code.name()
            with code.when(code.load("i64", hint) < count):
                code.jump_if(code.pointer_at(entries, code.load("i64", hint) * 2).equals(name), found)
            for each in code.loop(0, code.minimum(count, _MOST_NAMES)):
                code.store(code.lift(each), hint)
                code.jump_if(code.pointer_at(entries, each * 2).equals(name), found)
            code.retreat()
            code.place(found)
            at, values = code.load("i64", hint), table[abi.Dict.VALUES]
            slot = code.select(
                values.equals(0), entries + (at * 2 + 1) * WORD, values + abi.Dict.FIRST_VALUE + at * WORD
            )
            code.return_if(code.pointer_at(slot).differs(0), slot)
        code.return_(0, "ptr")


def _in_own_dict(code: ObjectEmitter, place: Place, owner: Value, name: Value) -> Val:
    slot = code.call("ptr", "find_in_own_dict", owner.box, name.box, place.site + Site.HINT.offset)
    code.require(slot.differs(0))
    return slot


def _from_class(code: ObjectEmitter, entry: _Known, owner: Value, name: Value, held: Type) -> None:
    """Give the class's value, unless the instance may have one of its own."""
    found = code.object(entry.value, held)
    with code.attempt():
        code.require(entry.keys.equals(0))
        code.lend(found)
    with code.attempt():
        code.require(entry.keys.differs(0))
        with code.attempt():
            _values(code, owner.box)
            code.require(entry.keys[abi.Keys.COUNT].equals(entry.number))
            code.lend(found)
        code.require(code.call("ptr", "PyDict_GetItem", _own_dict(code, owner.box), name.box).equals(0))
        code.lend(found)


def _lend_if_set(code: ObjectEmitter, found: Val) -> None:
    code.require(found.differs(0))
    code.lend(found)


def _learn(code: ObjectEmitter, place: Place, owner: Value, result: Val | None = None) -> None:
    with code.when(owner.box.differs(0) & (place.site[Site.PATIENCE] > 0), rarely=True):
        entry = code.call("ptr", "find_entry", place.site, code.wide(owner.box[abi.TYPE][abi.Class.VERSION]))
        with code.attempt():  # an entry is out of date once instances have gained a name
            code.require(entry.differs(0))
            code.require(entry[Entry.POINTER].differs(0))
            code.require(entry[Entry.POINTER][abi.Keys.COUNT].differs(entry[Entry.NUMBER]))
            entry[Entry.KEY] = Entry.EMPTY
        with code.when(entry.equals(0)), code.when(code.call("i1", "learn", place.site, owner.box)):
            if result is not None:
                code.release(result)
            code.exit.fail_if(True)


def _get_quickly(code: ObjectEmitter, place: Place, owner: Value, name: Value) -> None:
    with code.attempt():
        entry = _entry(code, place, owner)
        with code.attempt():
            _require(code, entry, Attribute.FIELD)
            found = Variable(code, "ptr", 0)
            with code.attempt():
                found.value = code.pointer_at(_values(code, owner.box), entry.number)
            with code.when(found.value.equals(0), rarely=True):
                found.value = code.pointer_at(_in_own_dict(code, place, owner, name))
            code.lend(found.value)
        with code.attempt():
            _require(code, entry, Attribute.IN_DICT)
            code.lend(code.pointer_at(_in_own_dict(code, place, owner, name)))
        with code.attempt():
            _require(code, entry, Attribute.OF_TYPE)
            code.may_fall_through = True
            code.require((held := code.call("ptr", "_PyType_Lookup", owner.box, name.box)).differs(0))
            code.require(held[abi.TYPE][abi.Class.BIND].equals(0) | code.is_exactly(held, types.FunctionType))
            code.lend(held)
        with code.attempt():
            _require(code, entry, Attribute.SLOT)
            _lend_if_set(code, code.pointer_at(owner.box + entry.number))
        with code.attempt():
            _require(code, entry, Attribute.OF_TUPLE)
            code.require(entry.number < owner.box[abi.SIZE])
            code.lend(code.pointer_at(owner.box + abi.TUPLE_ITEMS, entry.number))
        with code.attempt():
            _require(code, entry, Attribute.OF_MODULE)
            code.lend(names.find_name(code, place, owner.box[abi.MODULE_NAMES], name))
        with code.attempt():
            _require(code, entry, Attribute.OF_CLASS)
            _from_class(code, entry, owner, name, Type.HEAP)
        with code.attempt():
            code.require(not code.is_inline)
            _require(code, entry, Attribute.PROPERTY)
            no_keywords = code.lift(0, "ptr")
            code.give(
                code.value_from("dispatch", place.thread, entry.inner_site, entry.value, place.operands, 1, no_keywords)
            )


@lowers(primitives.get_attribute, 2, _get_quickly, has_site=True)
def _get_attribute(code: ObjectEmitter, place: Place, owner: Value, name: Value) -> None:
    found = code.checked(code.on_objects("ptr", "PyObject_GetAttr", [owner, name]))
    _learn(code, place, owner, found)
    code.give(code.object(found))


def _set_quickly(code: ObjectEmitter, place: Place, owner: Value, name: Value, value: Value) -> None:
    with code.attempt():
        entry = _entry(code, place, owner)
        with code.attempt():
            _require(code, entry, Attribute.FIELD)
            values, number = _values(code, owner.box), entry.number
            code.require(not abi.HAS_INLINE_VALUES or owner.box[Field(-24)].equals(0))
            with code.when(code.pointer_at(values, number).equals(0), rarely=True):
                _note_new_value(code, values, number)
            code.store_in(values + number * WORD, value)
            code.give()
        with code.attempt():
            _require(code, entry, Attribute.SLOT)
            code.store_in(owner.box + entry.number, value)
            code.give()
        with code.attempt():
            is_late = entry.how.equals(Attribute.IN_DICT.value)
            code.require(is_late | (entry.how.equals(Attribute.FIELD.value) & code.lift(not code.is_inline)))
            with code.attempt():
                code.require(bool(value.may_be & Type.NUMBER) and value.kind.differs(OBJECT))
                tables.overwrite(code, _own_dict(code, owner.box), _in_own_dict(code, place, owner, name), value)
            code.checked(
                code.on_objects("i32", "PyDict_SetItem", [code.object(_own_dict(code, owner.box)), name, value])
            )
            code.give()


@lowers(primitives.set_attribute, 3, _set_quickly, has_site=True)
def _set_attribute(code: ObjectEmitter, place: Place, owner: Value, name: Value, value: Value) -> None:
    names.new_epoch(code)
    code.checked(code.on_objects("i32", "PyObject_SetAttr", [owner, name, value]))
    _learn(code, place, owner)
    code.give()


def _find_quickly(code: ObjectEmitter, place: Place, owner: Value, name: Value) -> None:
    with code.attempt():
        entry = _entry(code, place, owner)
        _require(code, entry, Attribute.METHOD)
        _from_class(code, entry, owner, name, Type.METHOD)
    _get_quickly(code, place, owner, name)


lowers(primitives.find_method, 2, _find_quickly, has_site=True)(_get_attribute)


@lowers(primitives.special_method, 2)
def _special_method(code: ObjectEmitter, place: Place, owner: Value, name: Value) -> None:
    with code.attempt():
        code.require(owner.is_object)
        code.require((found := code.call("ptr", "_PyType_Lookup", owner.box[abi.TYPE], name.box)).differs(0))
        code.require(code.is_exactly(found, types.FunctionType, types.MethodDescriptorType))
        code.hold(found)
        bound = code.call("ptr", found[abi.TYPE][abi.Class.BIND], found, owner.box, owner.box[abi.TYPE])
        code.release(found)
        code.give_object(bound)
    code.give_object(code.python(helpers.special_method, owner, name))
