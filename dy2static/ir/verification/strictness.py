"""The rules that type inference takes for granted, since the compiler's own code keeps to them."""

from __future__ import annotations

import functools
import math
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dy2static.ir.host import HostCall, fill
from dy2static.ir.primitives.record import require
from dy2static.ir.program import Constant, Op, Primitive, Program, Role, Value
from dy2static.ir.types import DTYPES, PYTHON_CLASSES, Dim, Kind, ListType, ObjectType, TensorType, Type, type_of

MAX_RANK = 64
MAX_ELEMENTS = 1 << 48  # more than any memory holds, and few enough that sizes in bytes never overflow


def check_interface(program: Program) -> None:
    params = program.body.params
    require(not any(isinstance(param.type, ListType) for param in params), "a list cannot be an input")
    for part, whole in ((program.captured, params), (program.parameters, program.captured)):
        require(len(set(part)) == len(part) and set(part) <= set(whole), "captured values are distinct inputs")
    require(all(value.tensor.is_array for value in program.parameters), "parameters are arrays")


def check_values(values: Iterable[Value]) -> None:
    for value in values:
        _check_type(value.type)
        if isinstance(value, Constant) and not isinstance(value.type, ObjectType):
            actual, stated = type_of(value.data), value.tensor
            held = TensorType(stated.dtype) if stated.kind is Kind.PYTHON else stated
            require(actual == held, f"a constant {stated} holds {actual}")


def _check_type(checked: Type) -> None:
    if isinstance(checked, ListType):
        require(isinstance(checked.item, (TensorType, ObjectType)), "lists hold no lists")
        _check_type(checked.item)
    elif isinstance(checked, TensorType):
        lengths = [extent for extent in checked.shape if not isinstance(extent, Dim)]
        require(checked.dtype in (PYTHON_CLASSES if checked.kind is Kind.PYTHON else DTYPES), "no such dtype")
        require(checked.ndim <= (MAX_RANK if checked.is_array else 0), f"{checked} has too many axes")
        require(all(type(length) is int and length >= 0 for length in lengths), f"{checked} has a negative length")
        require(math.prod(filter(None, lengths)) <= MAX_ELEMENTS, f"{checked} is too large")


def check_op(op: Op) -> None:
    check_values([*op.operands, *op.results])
    hints = _attr_hints(op.primitive)
    for name, attr in op.attrs.items():
        require(name in hints, f"there is no attr {name!r}")
        require(_is_instance(attr, hints[name]), f"its {name} cannot be {attr!r}")
    if op.primitive.role is Role.HOST:
        _check_call(op.attrs["call"], op.operands)


@functools.cache
def _attr_hints(primitive: Primitive) -> dict[str, Any]:
    """The annotations of a type rule's keywords say what attrs its primitive has."""
    if primitive.infer is None:
        return {"call": HostCall} if primitive.role is Role.HOST else {}
    names = {"DType": np.dtype, "Type": TensorType | ListType | ObjectType}
    hints = typing.get_type_hints(primitive.infer, localns=names)
    return {name: hint for name, hint in hints.items() if name != "return" and hint is not Value}


def _is_instance(attr: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_is_instance(attr, option) for option in arguments)
    if origin is tuple:
        return type(attr) is tuple and all(_is_instance(part, arguments[0]) for part in attr)
    if origin is typing.Literal:
        return type(attr) is str and attr in arguments
    if origin is type:
        return isinstance(attr, type) and issubclass(attr, arguments[0])
    if hint is np.dtype:
        return isinstance(attr, np.dtype) and attr in DTYPES
    if isinstance(attr, (TensorType, ListType)):
        _check_type(attr)
    return type(attr) is hint and attr is not Kind.ARRAY  # a `kind` is that of a number


def _check_call(call: HostCall, operands: Sequence[Value]) -> None:
    try:
        fill((call.args, dict(call.kwargs)), dict(enumerate(operands)))  # type: ignore[arg-type]
    except KeyError as missing:
        raise TypeError(f"it has no operand {missing}") from None
    require(all(0 <= at < len(operands) and operands[at].tensor.is_array for at in call.writes), "it writes arrays")
