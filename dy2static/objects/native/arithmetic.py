"""Operators. Machine numbers serve while the result is ordinary: an overflow, a NaN or an error is left to Python.

So a NaN always has an object of its own, and containers can tell one from another as they do in Python.
"""

from __future__ import annotations

import functools
import math
import struct
import sys
from collections.abc import Callable

from dy2static.objects.ir import primitives
from dy2static.objects.ir.types import Type
from dy2static.objects.native import tables
from dy2static.objects.native.emitter import BOOL, FLOAT, INT, NUMPY, NUMPY_BOOL, VALUE_TYPE, ObjectEmitter, Value
from dy2static.objects.native.lowerings import Place, lowers, lowers_in_line, shared
from dy2static.runtime.native.emitter import Flag, Val, Variable

_EXACT_IN_A_DOUBLE = 2**53
_CPYTHON = {"add": "Add", "sub": "Subtract", "mul": "Multiply", "truediv": "TrueDivide", "floordiv": "FloorDivide"}
_CPYTHON |= {"mod": "Remainder", "pow": "Power", "lshift": "Lshift", "rshift": "Rshift", "matmul": "MatrixMultiply"}
_CPYTHON |= {"and": "And", "or": "Or", "xor": "Xor", "neg": "Negative", "pos": "Positive", "invert": "Invert"}
_CPYTHON |= {"abs": "Absolute"}
_RELATIONS = ("lt", "le", "eq", "ne", "gt", "ge")  # in the order of CPython's numbers for them


def double(code: ObjectEmitter, number: float) -> Val:
    return Val(code, "double", f"0x{struct.pack('>d', number).hex().upper()}")


def magnitude(real: Val) -> Val:
    return real.code.intrinsic("double", "fabs.f64", real)


def is_finite(code: ObjectEmitter, real: Val) -> Val:
    return code.compare("olt", magnitude(real), double(code, math.inf))


def _fits_a_double(code: ObjectEmitter, value: Value) -> Flag:
    if not value.may_be & Type.INTEGER:
        return True
    return (value.kind & FLOAT).differs(0) | code.below(value.bits + _EXACT_IN_A_DOUBLE, 2 * _EXACT_IN_A_DOUBLE)


def _without_overflow(name: str, code: ObjectEmitter, a: Val, b: Val) -> Val:
    pair = code.intrinsic("{i64, i1}", f"s{name}.with.overflow.i64", a, b)
    code.require(~code.effect("i1", f"extractvalue {pair}, 1"))
    return code.effect("i64", f"extractvalue {pair}, 0")


def divided(code: ObjectEmitter, a: Val, b: Val) -> tuple[Val, Val]:
    """The quotient and the remainder, rounded down."""
    code.require(b > 0)
    quotient, remainder = code.effect("i64", f"sdiv {a}, {b.text}"), code.effect("i64", f"srem {a}, {b.text}")
    borrow = code.binary("ashr", remainder, 63)
    return quotient + borrow, remainder + (borrow & b)


def _shifted_left(code: ObjectEmitter, a: Val, b: Val) -> Val:
    code.require(code.below(b, 64))
    shifted = code.binary("shl", a, b)
    code.require(code.binary("ashr", shifted, b).equals(a))
    return shifted


def _shifted_right(code: ObjectEmitter, a: Val, b: Val) -> Val:
    code.require(code.below(b, 64))
    return code.binary("ashr", a, b)


def _integer_power(code: ObjectEmitter, base: Val, exponent: Val) -> Val:
    if exponent.folded == 2:
        return _without_overflow("mul", code, base, base)
    code.require(code.below(exponent, 64))
    power = Variable(code, "i64", 1)
    for _ in code.loop(0, exponent):
        power.value = _without_overflow("mul", code, power.value, base)
    return power.value


def _real_power(code: ObjectEmitter, base: Val, exponent: Val) -> Val:
    """Python calls `pow`, which rounds as a product does unless the exact square is nearly halfway between doubles."""
    square, result = code.binary("fmul", base, base), Variable(code, "double")
    error = code.intrinsic("double", "fma.f64", base, base, code.effect("double", f"fneg {square}"))
    is_clear = code.compare("oeq", code.binary("fadd", square, code.binary("fmul", error, double(code, 1.1))), square)
    is_square = code.compare("oeq", exponent, double(code, 2)) & code.compare("ogt", square, double(code, 1e-280))
    # LLVM would put products, quotients and `exp2` in its place, which round otherwise.
    code.globals["pow"] = 'declare double @"pow"(double, double) nounwind nobuiltin'
    for is_quick in code.branches(is_square & is_clear):
        result.value = square if is_quick else code.call("double", "pow", base, exponent)
    return result.value


def _real_remainder(code: ObjectEmitter, a: Val, b: Val) -> Val:
    code.require(code.compare("ogt", b, double(code, 0)))
    remainder = code.call("double", "fmod", a, b)
    is_negative = code.compare("olt", remainder, double(code, 0))
    return code.select(is_negative, code.binary("fadd", remainder, b), magnitude(remainder))


Rule = Callable[[ObjectEmitter, Val, Val], Val]
_BITWISE = ("and", "or", "xor")
_ON_INTEGERS: dict[str, Rule] = {
    **{name: functools.partial(_without_overflow, name) for name in ("add", "sub", "mul")},
    **{name: functools.partial(lambda name, code, a, b: code.binary(name, a, b), name) for name in _BITWISE},
    "floordiv": lambda code, a, b: divided(code, a, b)[0],
    "mod": lambda code, a, b: divided(code, a, b)[1],
    "lshift": _shifted_left,
    "rshift": _shifted_right,
    "pow": _integer_power,
}
_ON_REALS: dict[str, Rule] = {
    "add": lambda code, a, b: code.binary("fadd", a, b),
    "sub": lambda code, a, b: code.binary("fsub", a, b),
    "mul": lambda code, a, b: code.binary("fmul", a, b),
    "truediv": lambda code, a, b: code.binary("fdiv", a, b),
    "mod": _real_remainder,
    "pow": _real_power,
}


def _may_be_real(*values: Value) -> bool:
    return any(value.may_be & Type.REAL for value in values)


def _operate(name: str, code: ObjectEmitter, place: Place, a: Value, b: Value) -> None:
    kind, code.may_fall_through = a.kind | b.kind, bool((a.may_be | b.may_be) & Type.HEAP)
    with code.attempt():
        code.require(name in _ON_INTEGERS, a.is_integer, b.is_integer)
        flag = a.kind & b.kind & BOOL if name in _BITWISE else 0
        code.give(code.number((kind & NUMPY) | flag, _ON_INTEGERS[name](code, a.bits, b.bits)))
    with code.attempt():
        code.require(name in _ON_REALS and (name == "truediv" or _may_be_real(a, b)))
        code.require(a.is_number, b.is_number)
        is_real, is_numpy = (kind & FLOAT).differs(0), (kind & NUMPY).differs(0)
        code.require(
            is_real | code.lift(_fits_a_double(code, a)) & _fits_a_double(code, b) if name == "truediv" else is_real
        )
        code.require(name != "pow" or ~is_numpy | code.compare("oeq", b.real, double(code, 2)))  # NumPy has its own
        result = _ON_REALS[name](code, a.real, b.real)
        may_overflow = name in ("add", "sub", "mul") and not (a.may_be | b.may_be) & Type.NUMPY
        with code.when(code.compare("uno", result, result) if may_overflow else ~is_finite(code, result), rarely=True):
            was_infinite = ~(is_finite(code, a.real) & is_finite(code, b.real))
            code.retreat() if may_overflow or name not in ("add", "sub", "mul") else code.require(
                code.compare("ord", result, result) & was_infinite
            )
        if (
            name in ("mul", "truediv", "pow") and (a.may_be | b.may_be) & Type.NUMPY
        ):  # NumPy may have been asked to report an underflow
            is_normal = code.compare("oge", magnitude(result), double(code, sys.float_info.min))
            with code.when(is_numpy & ~is_normal, rarely=True):
                code.require(
                    code.compare("oeq", a.real, double(code, 0)) | code.compare("oeq", b.real, double(code, 0))
                )
        code.give(code.number((kind & NUMPY) | FLOAT, result))


def _by_cpython(function: str, code: ObjectEmitter, place: Place, *operands: Value) -> None:
    modulus = [code.known(None)] * function.endswith("Power")
    code.give_object(code.on_objects("ptr", f"PyNumber_{function}", operands, *modulus))


def _negate(name: str, code: ObjectEmitter, place: Place, value: Value) -> None:
    bits = value.bits
    with code.attempt():
        code.require(value.is_integer, (value.kind & BOOL).equals(0), bits.differs(-(2**63)))
        results = {"neg": 0 - bits, "pos": bits, "invert": ~bits, "abs": code.select(bits < 0, 0 - bits, bits)}
        code.give(code.number(value.kind, results[name]))
    with code.attempt():
        code.require(name in ("neg", "abs") and _may_be_real(value), (value.kind & ~NUMPY).equals(FLOAT))
        code.require(code.compare("ord", value.real, value.real))
        code.give(code.number(value.kind, code.binary("xor", bits, -(2**63)) if name == "neg" else bits & (2**63 - 1)))


def _compare(name: str, gives_truth: bool, code: ObjectEmitter, place: Place, a: Value, b: Value) -> None:
    code.may_fall_through = bool((a.may_be | b.may_be) & Type.HEAP & ~Type.TEXT)
    kind = BOOL if gives_truth else code.select(((a.kind | b.kind) & NUMPY).equals(0), BOOL, NUMPY_BOOL)
    with code.attempt():
        code.require(a.is_integer, b.is_integer)
        code.give(code.number(kind, code.compare(name if name in ("eq", "ne") else f"s{name}", a.bits, b.bits)))
    with code.attempt():
        code.require(_may_be_real(a, b), a.is_number, b.is_number)
        code.require(_fits_a_double(code, a), _fits_a_double(code, b))
        code.give(code.number(kind, code.compare("une" if name == "ne" else f"o{name}", a.real, b.real)))
    with code.attempt():
        code.require(name in ("eq", "ne"))
        first, second = code.require_class(a, str), code.require_class(b, str)
        code.give_truth(tables.is_same_text(code, first, second).equals(name == "eq"))


def _compare_objects(name: str, gives_truth: bool, code: ObjectEmitter, place: Place, a: Value, b: Value) -> None:
    result = code.checked(
        code.on_objects("ptr", "PyObject_RichCompare", [a, b], code.lift(_RELATIONS.index(name), "i32"))
    )
    if not gives_truth:
        return code.give(code.object(result))
    truth = code.call("i32", "PyObject_IsTrue", result)
    code.release(result)
    return code.give_truth(code.checked(truth).differs(0))


for _name in primitives.BINARY:
    for _table, _prefix in ((primitives.BINARY, ""), (primitives.IN_PLACE, "InPlace")):
        lowers(_table[_name], 2, functools.partial(_operate, _name))(
            functools.partial(_by_cpython, _prefix + _CPYTHON[_name])
        )
for _name, _primitive in primitives.UNARY.items():
    lowers(_primitive, 1, functools.partial(_negate, _name))(functools.partial(_by_cpython, _CPYTHON[_name]))
for _name in _RELATIONS:
    for _table, _is_test in ((primitives.COMPARE, False), (primitives.TEST, True)):
        _quick, _rest = (functools.partial(part, _name, _is_test) for part in (_compare, _compare_objects))
        lowers(_table[_name], 2, _quick)(_rest)


@shared
def _define_append_text(code: ObjectEmitter) -> None:
    """`text += more` grows the string where it is, as in CPython, if only its variable has it. The site is its slot."""
    for name, otherwise in (("append_text", "op.add"), ("append_text_in_place", "op.iadd")):
        with code.function(name, VALUE_TYPE, "ptr", "ptr", "ptr", "i64") as (thread, slot, operands, count):
            with code.attempt():
                text, more = (code.require_class(code.value_at(operands, place), str) for place in range(2))
                code.require(text.differs(more))
                code.run("PyUnicode_Append", slot, more)
                code.lend(code.checked(code.pointer_at(slot)))
            code.give(code.value_from(otherwise, thread, slot, operands, count))


@lowers_in_line(primitives.count, 2)
def _count(code: ObjectEmitter, place: Place, counter: Value, step: Value) -> None:
    code.give(code.number(INT, code.binary("add nsw", counter.bits, step.bits)))


def _index_quickly(code: ObjectEmitter, place: Place, value: Value) -> None:
    with code.attempt():
        code.require(value.is_integer)
        code.give(code.number(INT, value.bits))


lowers(primitives.index, 1, _index_quickly)(functools.partial(_by_cpython, "Index"))
