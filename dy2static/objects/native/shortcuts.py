"""Targets for the C functions that loops call most, so that their numbers need no objects.

Each does the ordinary case. Any other, and any error, is left to the function itself.
"""

from __future__ import annotations

import functools
import heapq
import math
import types
from collections.abc import Callable, Iterator

from dy2static.objects.ir.types import Type
from dy2static.objects.native import abi, arithmetic, heaps, items, tables
from dy2static.objects.native.arithmetic import double, magnitude
from dy2static.objects.native.calls import Call, target
from dy2static.objects.native.emitter import BOOL, FLOAT, INT, NUMPY, ObjectEmitter, Value
from dy2static.objects.native.lowerings import shared
from dy2static.runtime.native.emitter import WORD, Val, Variable

Shortcut = Callable[..., None]  # given the emitter and the arguments
_SHORTCUTS: dict[object, dict[int, Shortcut]] = {}  # for each number of arguments


def _shortcut(function: object, *counts: int) -> Callable[[Shortcut], Shortcut]:
    def register(write: Shortcut) -> Shortcut:
        _SHORTCUTS.setdefault(function, {}).update(dict.fromkeys(counts, write))
        return write

    return register


def _name(function: object) -> str:
    return f"shortcut.{getattr(function, '__qualname__', '')}"


def names() -> Iterator[str]:
    return map(_name, _SHORTCUTS)


def target_for(callee: object) -> str:
    if type(callee) not in (types.BuiltinFunctionType, types.MethodDescriptorType, type):
        return "foreign"
    return _name(callee) if has_shortcut(callee) else "foreign" if type(callee) is type else "in_c"


def has_shortcut(callee: object) -> bool:
    return any(callee is each for each in _SHORTCUTS)


def find(callee: object, count: int) -> Shortcut | None:
    return next((ways.get(count) for each, ways in _SHORTCUTS.items() if each is callee), None)


@shared
def _define(code: ObjectEmitter) -> None:
    for function, ways in _SHORTCUTS.items():
        with target(code, _name(function)) as call:
            for count, write in ways.items():
                with code.attempt():
                    code.require(call.keywords.equals(0) & call.given.equals(count))
                    write(code, *(code.value_at(call.arguments, place) for place in range(count)))
    with target(code, "in_c") as call, code.attempt():
        _call_directly(code, call)


def _call_directly(code: ObjectEmitter, call: Call) -> None:
    """A C function or method that takes one argument or none, as the interpreter calls it."""
    code.require(call.keywords.equals(0))
    owner, definition, first = Variable(code, "ptr"), Variable(code, "ptr"), Variable(code, "i64", 0)
    for is_method in code.branches(code.is_exactly(call.callee, types.MethodDescriptorType)):
        if is_method:
            code.require(call.given > 0)
            receiver = code.value_at(call.arguments)
            code.require(receiver.is_object)
            code.require(receiver.box[abi.TYPE].equals(call.callee[abi.CFunction.OWNER]))
            owner.value, definition.value, first.value = receiver.box, call.callee[abi.CFunction.DESCRIBED], 1
        else:
            owner.value, definition.value = call.callee[abi.CFunction.SELF], call.callee[abi.CFunction.DEFINITION]
    flags, function = (
        definition.value[abi.CFunction.FLAGS] & ~abi.CFunction.COEXISTS,
        definition.value[abi.CFunction.CODE],
    )
    with code.when(flags.equals(abi.CFunction.NO_ARGUMENTS) & call.given.equals(first.value)):
        code.give_object(code.call("ptr", function, owner.value, code.lift(0, "ptr")))
    code.require(flags.equals(abi.CFunction.ONE_ARGUMENT) & call.given.equals(first.value + 1))
    argument = code.owned(code.value_at(call.arguments, first.value))
    result = code.call("ptr", function, owner.value, argument)
    code.release(argument)
    code.give_object(result)


# Numbers


def _real(code: ObjectEmitter, value: Value) -> Val:
    value = code.unboxed(value)
    code.require(value.is_number)
    return value.real


def _integer(code: ObjectEmitter, value: Value) -> Val:
    value = code.unboxed(value)
    code.require(value.is_integer, (value.kind & NUMPY).equals(0))
    return value.bits


def _give_real(code: ObjectEmitter, real: Val) -> None:
    code.require(arithmetic.is_finite(code, real))
    code.give(code.number(FLOAT, real))


def _by_c_library(name: str, code: ObjectEmitter, *arguments: Value) -> None:
    _give_real(code, code.call("double", name, *(_real(code, each) for each in arguments)))


for _function in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "log2", "log10"):
    _shortcut(getattr(math, _function), 1)(functools.partial(_by_c_library, _function))
_shortcut(math.sqrt, 1)(functools.partial(_by_c_library, "llvm.sqrt.f64"))
_shortcut(math.fabs, 1)(functools.partial(_by_c_library, "llvm.fabs.f64"))
_shortcut(float, 1)(lambda code, value: _give_real(code, _real(code, value)))


@_shortcut(math.hypot, 2)
def _hypot(code: ObjectEmitter, *legs: Value) -> None:
    """The root, corrected by its exact residual, so that it is rounded correctly as Python's is."""
    a, b = (magnitude(_real(code, leg)) for leg in legs)
    is_longer = code.compare("ogt", a, b)
    long, short = code.select(is_longer, a, b), code.select(is_longer, b, a)
    code.require(code.compare("olt", long, double(code, 1e100)), code.compare("ogt", short, double(code, 1e-100)))

    def times_less(factor: Val, subtracted: Val) -> Val:
        return code.intrinsic("double", "fma.f64", factor, factor, code.effect("double", f"fneg {subtracted}"))

    long_square = code.binary("fmul", long, long)
    root = code.intrinsic("double", "sqrt.f64", code.intrinsic("double", "fma.f64", short, short, long_square))
    square = code.binary("fmul", root, root)
    errors = code.binary("fsub", times_less(root, square), times_less(long, long_square))
    residual = code.binary("fsub", errors, times_less(short, code.binary("fsub", square, long_square)))
    _give_real(code, code.binary("fsub", root, code.binary("fdiv", residual, code.binary("fadd", root, root))))


def _rounded(intrinsic: str, code: ObjectEmitter, value: Value) -> None:
    value = code.unboxed(value)
    with code.attempt():
        code.require(value.kind.equals(INT) if intrinsic != "trunc" else value.is_integer)
        code.give(code.number(INT, value.bits))
    code.require((value.kind & ~NUMPY).equals(FLOAT), code.compare("olt", magnitude(value.real), double(code, 2**62)))
    code.give(code.number(INT, code.convert("fptosi", code.intrinsic("double", f"{intrinsic}.f64", value.real), "i64")))


for _rounding, _intrinsic in ((int, "trunc"), (math.floor, "floor"), (math.ceil, "ceil"), (round, "rint")):
    _shortcut(_rounding, 1)(functools.partial(_rounded, _intrinsic))


@_shortcut(divmod, 2)
def _divmod(code: ObjectEmitter, a: Value, b: Value) -> None:
    parts = [code.number(INT, part) for part in arithmetic.divided(code, _integer(code, a), _integer(code, b))]
    pair = code.checked(code.call("ptr", "PyTuple_New", 2))
    for place, part in enumerate(parts):
        code.store(code.owned(part), pair + abi.TUPLE_ITEMS + place * WORD)
    code.give_object(pair, Type.TUPLE)


# Text and containers


@_shortcut(ord, 1)
def _ord(code: ObjectEmitter, text: Value) -> None:
    code.require(code.require_class(text, str)[abi.SIZE].equals(1) & tables.is_ascii(text.box))
    code.give(code.number(INT, code.load("i8", text.box + abi.Text.ASCII_DATA)))


def _by_cpython(function: str, code: ObjectEmitter, argument: Value) -> None:
    code.give_object(code.on_objects("ptr", function, [argument]))


for _class, _function in (
    (str, "PyObject_Str"),
    (list, "PySequence_List"),
    (tuple, "PySequence_Tuple"),
    (set, "PySet_New"),
):
    _shortcut(_class, 1)(functools.partial(_by_cpython, _function))


@_shortcut(chr, 1)
def _chr(code: ObjectEmitter, number: Value) -> None:
    point = _integer(code, number)
    code.require(code.below(point, len(items.CHARACTERS)))
    code.lend(code.object(code.pointer_at(code.known(items.CHARACTERS) + abi.TUPLE_ITEMS, point), Type.TEXT))


@_shortcut(math.gcd, 2)
def _gcd(code: ObjectEmitter, *numbers: Value) -> None:
    a, b = (Variable(code, "i64", _integer(code, each)) for each in numbers)
    code.require(a.value >= 0, b.value >= 0)
    with code.repeat() as done:
        code.jump_if(b.value.equals(0), done)
        a.value, b.value = b.value, code.effect("i64", f"urem {a.value}, {b.value.text}")
    code.give(code.number(INT, a.value))


@_shortcut(isinstance, 2)
def _isinstance(code: ObjectEmitter, value: Value, classes: Value) -> None:
    code.give(code.number(BOOL, code.checked(code.on_objects("i32", "PyObject_IsInstance", [value, classes]))))


@_shortcut(dict.get, 2, 3)
def _get(code: ObjectEmitter, table: Value, key: Value, default: Value | None = None) -> None:
    slot = tables.find_in_dict(code, code.require_class(table, *tables.DICTS), key)
    with code.when(slot.differs(0)):
        code.lend(code.pointer_at(slot))
    with code.attempt():
        code.require(default is None or default.has_box)
        code.lend(default.box if default else code.known(None))
    if default:
        code.give(code.number(default.kind, default.bits))


@_shortcut(list.append, 2)
def _append(code: ObjectEmitter, owner: Value, item: Value) -> None:
    items.append(code, code.require_class(owner, list), item)
    code.lend(code.known(None))


@_shortcut(list.pop, 1)
def _pop(code: ObjectEmitter, owner: Value) -> None:
    code.may_release = code.may_fall_through = True
    code.give(code.object(heaps.take_last(code, code.require_class(owner, list))))


_shortcut(heapq.heappush, 2)(heaps.push)
_shortcut(heapq.heappop, 1)(heaps.pop)
