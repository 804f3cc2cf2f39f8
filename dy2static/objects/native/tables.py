"""Dicts and sets. An int or a string is looked up here, by CPython's own order of probes, and needs no object."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator

from dy2static.objects.ir import primitives
from dy2static.objects.ir.types import Type
from dy2static.objects.native import abi
from dy2static.objects.native.emitter import OBJECT, ObjectEmitter, Value
from dy2static.objects.native.lowerings import Place, lowers, shared
from dy2static.runtime.native.emitter import WORD, Field, Val, Variable

DICTS = (dict, collections.defaultdict)
_UNSURE = 1  # in place of an address: only CPython can tell
_HASH_MODULUS = 2**61 - 1
_PERTURB_SHIFT = 5


def is_ascii(text: Val) -> Val:
    return (text[abi.Text.STATE] & abi.Text.COMPACT_ASCII).equals(abi.Text.COMPACT_ASCII)


def is_same_text(code: ObjectEmitter, a: Val, b: Val) -> Val:
    """Without a call if they are one object, or ASCII that starts differently."""
    is_same = Variable(code, "i1", a.equals(b))
    first, second = (code.load("i8", each + abi.Text.ASCII_DATA) for each in (a, b))
    with code.when(a.differs(b) & ~(is_ascii(a) & is_ascii(b) & first.differs(second))):
        is_same.value = code.call("i1", "same_text", a, b)
    return is_same.value


def entries_of(code: ObjectEmitter, keys: Val) -> Val:
    return keys + code.binary("shl", 1, code.wide(keys[abi.Keys.LOG_INDEX_BYTES])) + abi.Keys.INDICES


def _int_hash(code: ObjectEmitter, key: Value) -> Val:
    code.require(key.is_integer, code.below(key.bits + _HASH_MODULUS - 1, 2 * _HASH_MODULUS - 1))
    return code.select(key.bits.equals(-1), -2, key.bits)


def _is_same_int(code: ObjectEmitter, found: Val, key: Value) -> Val:
    number = Variable(code, "i64")
    for is_short in code.branches(
        code.below(key.bits + (abi.DIGIT_LIMIT - 1), 2 * abi.DIGIT_LIMIT - 1) & code.is_exactly(found, int)
    ):
        if is_short:
            number.value = code.small_int(found)
        else:
            other = code.classified(code.object(found))
            code.require(other.is_integer)
            number.value = other.bits
    return number.value.equals(key.bits)


@contextlib.contextmanager
def _probing(code: ObjectEmitter, hashed: Val, mask: Val) -> Iterator[Val]:
    place, perturb = Variable(code, "i64", hashed & mask), Variable(code, "i64", hashed)
    with code.repeat():
        yield place.value
        perturb.value = code.binary("lshr", perturb.value, _PERTURB_SHIFT)
        place.value = (perturb.value + place.value * 5 + 1) & mask


@contextlib.contextmanager
def _entries_for(code: ObjectEmitter, keys: Val, hashed: Val, entry_size: int) -> Iterator[Val]:
    """Each entry that could be the key's. It returns null from the function after the last."""
    log_size = code.wide(keys[abi.Keys.LOG_SIZE])
    log_width = code.wide(keys[abi.Keys.LOG_INDEX_BYTES]) - log_size
    entries, spare_bits = entries_of(code, keys), 64 - code.binary("shl", 8, log_width)
    with _probing(code, hashed, code.binary("shl", 1, log_size) - 1) as place:
        # The word that ends where this index does, so that nothing is read past the table.
        word = code.load("i64", keys + code.binary("shl", place + 1, log_width) + (abi.Keys.INDICES - WORD))
        index = code.binary("ashr", word, spare_bits)
        with code.when(index.equals(-1)):
            code.return_(0, "ptr")
        with code.when(index >= 0):
            yield entries + index * entry_size


@shared
def _define(code: ObjectEmitter) -> None:
    with code.function("same_text", "i1", "ptr", "ptr") as (a, b):
        code.return_if(a.equals(b), True)
        length = a[abi.SIZE]
        code.return_if(length.differs(b[abi.SIZE]), False)
        with code.when(is_ascii(a) & is_ascii(b)):
            first, second = a + abi.Text.ASCII_DATA, b + abi.Text.ASCII_DATA
            code.return_if(code.load("i8", first).differs(code.load("i8", second)), False)
            code.return_(code.call("i32", "memcmp", first, second, length).equals(0))
        code.return_(code.call("i32", "PyUnicode_Compare", a, b).equals(0))

    with code.function("find_in_dict", "ptr", "ptr", "i64", "i64", "ptr") as (table, *words):
        key, keys = Value.of(words), table[abi.Dict.KEYS]
        with code.attempt():
            code.require(keys[abi.Keys.KIND].equals(abi.Keys.TEXT))
            hashed = Variable(code, "i64", code.require_class(key, str)[abi.Text.HASH])
            with code.when(hashed.value.equals(-1)):
                hashed.value = code.call("i64", "PyObject_Hash", key.box)
            with _entries_for(code, keys, hashed.value, 2 * WORD) as entry:
                found = code.pointer_at(entry)
                with code.when(found[abi.Text.HASH].equals(hashed.value)):
                    code.return_if(found.equals(key.box), entry + WORD)
                    code.return_if(code.call("i1", "same_text", found, key.box), entry + WORD)
        with code.attempt():
            code.require(keys[abi.Keys.KIND].equals(abi.Keys.GENERAL))
            key = code.unboxed(key)
            number = _int_hash(code, key)
            with _entries_for(code, keys, number, 3 * WORD) as entry, code.when(entry[Field(0)].equals(number)):
                code.return_if(_is_same_int(code, code.pointer_at(entry, 1), key), entry + 2 * WORD)
        code.return_(code.convert("inttoptr", code.lift(_UNSURE), "ptr"))


def find_in_dict(code: ObjectEmitter, table: Val, key: Value) -> Val:
    """The address of the key's value, or null. The attempt ends if it takes CPython to tell."""
    code.require(bool(key.may_be & (Type.INTEGER | Type.TEXT)))
    code.may_fall_through = True
    slot = code.call("ptr", "find_in_dict", table, *key.words)
    code.require(code.convert("ptrtoint", slot, "i64").differs(_UNSURE))
    return slot


def replace_number(code: ObjectEmitter, table: Val, key: Value, value: Value) -> None:
    """An attempt to change the value of a key that is there, for a number, which the collector need not hear of."""
    code.require(value.kind.differs(OBJECT))
    code.require((slot := find_in_dict(code, table, key)).differs(0))
    overwrite(code, table, slot, value)


def overwrite(code: ObjectEmitter, table: Val, slot: Val, number: Value) -> None:
    code.require((table[abi.Dict.TAG] & abi.Dict.WATCHERS).equals(0))
    if abi.VERSION < (3, 14):  # extension modules watch it for changes
        table[abi.Dict.TAG] = table[abi.Dict.TAG] + 2**40
    code.store_in(slot, number)
    code.give()


def _contains_quickly(code: ObjectEmitter, place: Place, container: Value, key: Value) -> None:
    with code.attempt():
        code.give_truth(find_in_dict(code, code.require_class(container, *DICTS), key).differs(0))
    with code.attempt():
        members, number = code.require_class(container, set), code.unboxed(key)
        hashed, mask = _int_hash(code, number), members[abi.Set.MASK]
        with _probing(code, hashed, mask) as first:
            run = code.select(first + abi.Set.LINEAR_PROBES <= mask, abi.Set.LINEAR_PROBES + 1, 1)
            for offset in code.loop(0, run):
                entry = members[abi.Set.TABLE] + (first + offset) * (2 * WORD)
                with code.when(code.pointer_at(entry).equals(0)):
                    code.give_truth(False)
                with (
                    code.when(entry[Field(WORD)].equals(hashed)),
                    code.when(_is_same_int(code, code.pointer_at(entry), number)),
                ):
                    code.give_truth(True)


@lowers(primitives.contains, 2, _contains_quickly)
def _contains(code: ObjectEmitter, place: Place, container: Value, key: Value) -> None:
    code.give_truth(code.checked(code.on_objects("i32", "PySequence_Contains", [container, key])).differs(0))
