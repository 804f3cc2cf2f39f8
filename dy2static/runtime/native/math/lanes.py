"""An LLVM scalar or vector with a dtype and Python's operators, so that formulas read as formulas."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir

from dy2static.ir.types import BOOL, DType

Operand: TypeAlias = "Lanes | float"


@functools.cache
def has_fma() -> bool:
    """Whether this CPU has a fused multiply-add. Formulas that need one give way to the C library without it."""
    return not binding.get_process_triple().startswith("x86") or bool(binding.get_host_cpu_features().get("fma"))


@functools.cache
def converts_long_integers() -> bool:
    """Whether this CPU has an instruction that makes floats of a vector of int64."""
    return not binding.get_process_triple().startswith("x86") or bool(binding.get_host_cpu_features().get("avx512dq"))


def element_type(dtype: DType) -> ir.Type:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def type_suffix(llvm_type: ir.Type) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return str(llvm_type.intrinsic_name)


def call_declared(builder: ir.IRBuilder, name: str, returns: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(returns, [each.type for each in arguments]), name)
        if not name.startswith("llvm."):
            function.attributes.add("nobuiltin")  # or LLVM may call another function, such as exp10 for pow
    return builder.call(function, arguments)


def _arithmetic(on_floats: str, on_signed: str, on_unsigned: str = "") -> Callable[[Lanes, Operand], Lanes]:
    def operator(self: Lanes, other: Operand) -> Lanes:
        name = {"f": on_floats, "i": on_signed}.get(self.dtype.kind, on_unsigned or on_signed)
        return self.holding(getattr(self.builder, name)(self.value, self.like(other).value))

    return operator


def _comparison(symbol: str) -> Callable[[Lanes, Operand], Lanes]:
    def operator(self: Lanes, other: Operand) -> Lanes:
        on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": on_floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return self.holding(getattr(self.builder, name)(symbol, self.value, self.like(other).value), BOOL)

    return operator


class Lanes:
    """Operators are LLVM's own: integer `/` truncates, and it and the shifts need operands that are in range."""

    __slots__ = ("builder", "dtype", "value")

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, dtype: DType) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    @property
    def is_vector(self) -> bool:
        return isinstance(self.value.type, ir.VectorType)

    @property
    def width(self) -> int:
        """The number of bits in one lane."""
        return 8 * self.dtype.itemsize

    @property
    def limits(self) -> np.finfo[Any]:
        return np.finfo(self.dtype)

    def holding(self, value: ir.Value, dtype: DType | None = None) -> Lanes:
        return Lanes(self.builder, value, self.dtype if dtype is None else dtype)

    def type_for(self, dtype: DType) -> ir.Type:
        return ir.VectorType(element_type(dtype), self.value.type.count) if self.is_vector else element_type(dtype)

    def like(self, operand: Operand, dtype: DType | None = None) -> Lanes:
        """A number in every lane; other lanes as they are."""
        if isinstance(operand, Lanes):
            return operand
        dtype = self.dtype if dtype is None else dtype
        text = f"0x{struct.pack('>d', dtype.type(operand)).hex()}" if dtype.kind == "f" else str(int(operand))
        text = f"splat ({element_type(dtype)} {text})" if self.is_vector else text
        literal = ir.FormattedConstant(element_type(dtype), text)
        literal.type = self.type_for(dtype)  # given a vector type at first, llvmlite would spell out each lane
        return self.holding(literal, dtype)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv", "udiv")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self.holding(self.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Lanes:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Lanes:
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def intrinsic(self, name: str, *others: Operand) -> Lanes:
        arguments = [self.value, *(self.like(other).value for other in others)]
        own_type = self.value.type
        return self.holding(call_declared(self.builder, f"llvm.{name}.{type_suffix(own_type)}", own_type, arguments))

    def mul_add(self, factor: Operand, addend: Operand) -> Lanes:
        """Rounded once or twice, whichever is quicker."""
        return self.intrinsic("fmuladd", factor, addend)

    def fma(self, factor: Operand, addend: Operand) -> Lanes:
        """Rounded once."""
        return self.intrinsic("fma", factor, addend)

    def sqrt(self) -> Lanes:
        return self.intrinsic("sqrt")

    def with_sign_of(self, other: Operand) -> Lanes:
        return self.intrinsic("copysign", other)

    def is_nan(self) -> Lanes:
        return self.differs(self)

    def is_infinite(self) -> Lanes:
        return abs(self).equals(np.inf)

    def is_finite(self) -> Lanes:
        return abs(self) < np.inf

    def sign_bit(self) -> Lanes:
        return self.view(np.dtype(f"int{self.width}")) < 0

    def at_most(self, bound: Operand) -> Lanes:
        """NaN in these lanes stays; NaN in `bound` is ignored."""
        return where(self > bound, bound, self)

    def at_least(self, bound: Operand) -> Lanes:
        return where(self < bound, bound, self)

    def view(self, dtype: DType) -> Lanes:
        return self.cast("bitcast", dtype)

    def bits(self) -> Lanes:
        return self.view(np.dtype(f"uint{self.width}"))

    def cast(self, instruction: str, dtype: DType) -> Lanes:
        return self.holding(getattr(self.builder, instruction)(self.value, self.type_for(dtype)), dtype)

    def any(self) -> ir.Value:
        """One i1 for the whole mask."""
        if not self.is_vector:
            return self.value
        packed = self.builder.bitcast(self.value, ir.IntType(self.value.type.count))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))


def where(mask: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    """At least one of the choices is `Lanes`, and gives the dtype."""
    model = chosen if isinstance(chosen, Lanes) else otherwise
    assert isinstance(model, Lanes)
    return model.holding(mask.builder.select(mask.value, model.like(chosen).value, model.like(otherwise).value))


def until_zero(step: Callable[..., tuple[Lanes, ...]], *initial: Lanes) -> Lanes:
    """Repeat `step` on a state, at least once, until its last part is zero in every lane. Gives the first part."""
    builder = initial[0].builder
    entry, body, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    state = [part.holding(builder.phi(part.value.type)) for part in initial]
    following = step(*state)
    for part, first, then in zip(state, initial, following):
        part.value.add_incoming(first.value, entry)
        part.value.add_incoming(then.value, builder.block)
    builder.cbranch(following[-1].differs(0).any(), body, done)
    builder.position_at_end(done)
    return following[0]


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Long ones run as two chains, of the even and of the odd powers, which halves the latency."""
    if len(coefficients) > 5:
        square = x * x
        return _horner(square, coefficients[1::2]).mul_add(x, _horner(square, coefficients[::2]))
    return _horner(x, coefficients)


def _horner(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.mul_add(x, coefficient)
    return total
