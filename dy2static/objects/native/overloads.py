"""Indexing and operators that a user's class defines, called as compiled code rather than through CPython."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Primitive
from dy2static.objects.ir.types import Type
from dy2static.objects.native import abi, arithmetic, items
from dy2static.objects.native.emitter import FAILED, ObjectEmitter, Value
from dy2static.objects.native.lowerings import LOWERINGS, Place
from dy2static.runtime.native.emitter import Val

_WRAPPED = (arithmetic, items)  # whose lowerings must be there first
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "matmul": "@"}


def _reflected(name: str, a: object, b: object) -> object:
    """What Python goes on to do once the left operand's method has declined."""
    method = None if type(a) is type(b) else getattr(type(b), f"__r{name}__", None)
    if method is None or (result := method(b, a)) is NotImplemented:
        classes = " and ".join(f"'{type(each).__name__}'" for each in (a, b))
        raise TypeError(f"unsupported operand type(s) for {_SIGNS[name]}: {classes}")
    return result


_REFLECTED = {primitives.BINARY[name]: functools.partial(_reflected, name) for name in _SIGNS}


def _overloaded(
    primitive: Primitive, usual: Callable[..., None], code: ObjectEmitter, place: Place, *operands: Value
) -> None:
    if not (place.attribute and place.attribute[2].value is not None):
        return usual(code, place, *operands)
    (_, version, found), (owner, *others) = place.attribute, place.values
    with code.attempt():
        code.require(owner.is_object)
        code.require(code.wide(owner.box[abi.TYPE][abi.Class.VERSION]).equals(place.word(version)))
        if primitive in _REFLECTED and not others[0].may_be.within(Type.INT | Type.FLOAT | Type.BOXED):
            code.require(others[0].is_object)  # a subclass would have its turn first
            code.require(others[0].box[abi.TYPE].equals(owner.box[abi.TYPE]))
        code.may_release = code.may_fall_through = True
        result = _call(code, place, place.constant(found.value), primitive, owner, others)
        code.exit.fail_if(result.kind.equals(FAILED))
        if primitive in _REFLECTED:
            with code.when(result.box.equals(code.known(NotImplemented)), rarely=True):
                code.release(result.box)
                reflected = code.object(place.constant(_REFLECTED[primitive]))
                code.give_object(code.python(operator.call, reflected, owner, *others))
        if not primitive.result:
            code.if_boxed(result, code.release)
        code.give(Value.of(result.words, Type.NUMBER | Type.HEAP) if primitive.result else None)
    return None


def _call(
    code: ObjectEmitter, place: Place, method: Val, primitive: Primitive, owner: Value, others: list[Value]
) -> Value:
    stored, key = others[: primitive is primitives.set_element], None
    if primitive in (primitives.get_element, primitives.set_element):
        key = items.built(code, tuple, others[len(stored) :])
        others = [code.object(key), *stored]
    for number, argument in enumerate([owner, *others]):
        code.put_value(place.operands, number, argument)
    result = code.value_from(
        "dispatch", place.thread, place.own_site(), method, place.operands, 1 + len(others), code.lift(0, "ptr")
    )
    if key is not None:
        code.release(key)
    return result


for _primitive in primitives.SPECIAL_METHODS:
    _usual = LOWERINGS[_primitive].quick
    assert _usual
    LOWERINGS[_primitive] = LOWERINGS[_primitive]._replace(quick=functools.partial(_overloaded, _primitive, _usual))
