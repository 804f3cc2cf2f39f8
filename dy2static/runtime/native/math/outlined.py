"""Code kept out of line: the C library, and the paths that rare arguments take."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from llvmlite import ir

from dy2static.ir.types import BOOL
from dy2static.runtime.native.math.lanes import Lanes, call_declared, element_type, type_suffix, until_zero


def outlined(name: str, formula: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    """Call `formula`, which is emitted once for each module and type. Its result is like its first operand."""
    first = operands[0]
    module = first.builder.module
    symbol = f"math.{name}.{first.dtype.kind}.{type_suffix(first.value.type)}"
    function = module.globals.get(symbol)
    if function is None:
        function = ir.Function(module, ir.FunctionType(first.value.type, [x.value.type for x in operands]), symbol)
        function.linkage = "internal"
        function.attributes.add("noinline")
        function.attributes.add("nounwind")
        inner = ir.IRBuilder(function.append_basic_block())
        inner.ret(formula(*(Lanes(inner, argument, x.dtype) for argument, x in zip(function.args, operands))).value)
    return first.holding(first.builder.call(function, [x.value for x in operands]))


def rarely(needed: Lanes, usual: Lanes, repair: Callable[[], Lanes]) -> Lanes:
    """`usual`, or what `repair` emits if any lane needs it."""
    builder = usual.builder
    condition, start = needed.any(), builder.block
    slow, done = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(condition, slow, done).set_weights([1, 2000])
    builder.position_at_end(slow)
    repaired, repaired_in = repair(), builder.block
    builder.branch(done)
    builder.position_at_end(done)
    merged = builder.phi(usual.value.type)
    merged.add_incoming(usual.value, start)
    merged.add_incoming(repaired.value, repaired_in)
    return usual.holding(merged)


def either(anywhere: Lanes, general: Callable[[], Lanes], quick: Callable[[], Lanes]) -> Lanes:
    """What `general` emits if any lane needs it, and else what `quick` does."""
    builder, ends = anywhere.builder, []
    with builder.if_else(anywhere.any()) as sides:
        for side, formula in zip(sides, (general, quick)):
            with side:
                ends.append((formula(), builder.block))
    merged = builder.phi(ends[0][0].value.type)
    for result, block in ends:
        merged.add_incoming(result.value, block)
    return ends[0][0].holding(merged)


def libm(name: str, *operands: Lanes) -> Lanes:
    """A function of the C library, lane by lane."""
    first = operands[0]
    if not first.is_vector:
        return first.holding(_call_libm(name, first, [x.value for x in operands]))
    return _libm_in_lanes(name, first, first.like(True, BOOL), *operands)


def libm_where(needed: Lanes, usual: Lanes, name: str, *operands: Lanes) -> Lanes:
    """`usual`, but the C library's result in the rare lanes that need it."""
    if not usual.is_vector:
        return rarely(needed, usual, lambda: libm(name, *operands))
    return rarely(needed, usual, lambda: _libm_in_lanes(name, usual, needed, *operands))


def _call_libm(name: str, model: Lanes, arguments: list[ir.Value]) -> ir.Value:
    symbol = f"{name}f" if model.width == 32 else name
    return call_declared(model.builder, symbol, element_type(model.dtype), arguments)


def _libm_in_lanes(name: str, usual: Lanes, needed: Lanes, *operands: Lanes) -> Lanes:
    def each_needed_lane(results: Lanes, mask: Lanes, *arguments: Lanes) -> Lanes:
        def fill_first(so_far: Lanes, left: Lanes) -> tuple[Lanes, Lanes]:
            builder = left.builder
            lane = builder.cttz(left.value, ir.IntType(1)(1))
            answer = _call_libm(name, results, [builder.extract_element(x.value, lane) for x in arguments])
            return so_far.holding(builder.insert_element(so_far.value, answer, lane)), left & (left - 1)

        return until_zero(fill_first, results, mask)

    # With AVX-512, LLVM 22 aborts on a call that is passed a vector of booleans.
    bits = needed.holding(needed.builder.bitcast(needed.value, ir.IntType(needed.value.type.count)))
    return outlined(f"libm.{name}", each_needed_lane, usual, bits.cast("zext", np.dtype(np.uint64)), *operands)
