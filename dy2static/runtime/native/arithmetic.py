"""Numbers in registers: constants, loads, stores, lanes, and the functions of `math` as text to paste.

A number is one LLVM value, or two for a complex one. One lane is a plain scalar. A float16 is only ever its bits.
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from dy2static.ir import functions
from dy2static.ir.types import BOOL, DType
from dy2static.runtime.native import math
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Int, Template, Val
from dy2static.runtime.native.math.lanes import element_type
from dy2static.runtime.native.numpy_abi import inner_loop

Number: TypeAlias = tuple[Val, ...]

HALF = np.dtype(np.float16)
HEAVY = 20  # the cost from which a function is long enough to be worth a call
BY_NUMPY = "numpy."  # before the name of a function, to have NumPy's own loop compute it


def part_count(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


@functools.cache
def part_type(dtype: DType) -> str:
    bits = 8 * dtype.itemsize // part_count(dtype)
    if dtype.kind in "fc" and dtype != HALF:
        return "float" if bits == 32 else "double"
    return "i1" if dtype.kind == "b" else f"i{bits}"


def vector(type: str, lanes: int) -> str:
    return type if lanes == 1 else f"<{lanes} x {type}>"


@functools.cache
def split_type(type: str) -> tuple[int, str]:
    """The number of lanes, and the type of one."""
    count, _, element = type.strip("<>").rpartition(" x ")
    return int(count or 1), element


def lane_count(number: Number) -> int:
    return split_type(number[0].type)[0]


def constant(code: Emitter, data: Any, dtype: DType, lanes: int = 1) -> Number:
    type = part_type(dtype)
    if type[0] == "i":
        texts = [str(np.array(data, dtype).view(f"i{dtype.itemsize}")[()])]
    else:
        parts = (data.real, data.imag)[: part_count(dtype)]
        texts = [f"0x{struct.pack('>d', part).hex()}" for part in parts]
    return splat(code, tuple(Val(code, type, text) for text in texts), lanes)


def integers(code: Emitter, type: str, values: Sequence[int]) -> Val:
    if len(values) == 1:
        return code.lift(values[0], type)
    return Val(code, vector(type, len(values)), f"<{', '.join(f'{type} {int(value)}' for value in values)}>")


def shuffle(code: Emitter, a: Val, b: Val | None, picks: Sequence[int]) -> Val:
    """Lanes of `a` and then `b`, which is zeros if None."""
    count, element = split_type(a.type)
    if b is None and list(picks) == list(range(count)):
        return a
    b = Val(code, a.type, "zeroinitializer") if b is None else b
    a, b = (code.convert("bitcast", each, f"<{count} x {element}>") for each in (a, b))
    if len(picks) == 1:
        source = b if picks[0] >= count else a
        return code.pure(element, f"extractelement {source}, i32 {picks[0] % count}", source)
    mask = integers(code, "i32", picks) if any(picks) else f"<{len(picks)} x i32> zeroinitializer"
    return code.pure(vector(element, len(picks)), f"shufflevector {a}, {b}, {mask}", a, b)


def take(code: Emitter, number: Number, picks: Sequence[int]) -> Number:
    return tuple(shuffle(code, part, None, picks) for part in number)


def splat(code: Emitter, number: Number, lanes: int) -> Number:
    """A scalar in every lane; a vector as it is."""
    if lane_count(number) == lanes:
        return number
    return tuple(
        shuffle(code, part, None, [0] * lanes)
        if part.text[0] == "%"
        else Val(code, vector(part.type, lanes), f"splat ({part})")
        for part in number
    )


def assemble(code: Emitter, scalars: Sequence[Number], lanes: int) -> Number:
    """A vector that starts with these scalars, and goes on with zeros."""
    if lanes == 1:
        return scalars[0]
    number = []
    for parts in zip(*scalars):
        whole = Val(code, vector(parts[0].type, lanes), "zeroinitializer")
        for lane, part in enumerate(parts):
            whole = code.pure(whole.type, f"insertelement {whole}, {part}, i32 {lane}", whole, part)
        number.append(whole)
    return tuple(number)


def select(code: Emitter, test: Val, a: Number, b: Number) -> Number:
    return tuple(code.select(test, *parts) for parts in zip(a, b))


def load(code: Emitter, dtype: DType, pointer: Val, count: int = 1, lanes: int = 1, *, movable: bool = False) -> Number:
    """`count` neighbouring elements, followed by zeros up to `lanes`."""
    parts = part_count(dtype)
    if dtype == BOOL and 4 < count < lanes:  # LLVM would take a vector of so many bytes apart, lane by lane
        packed = code.convert("zext", code.load(f"i{8 * count}", pointer, movable=movable), f"i{8 * lanes}")
        return (code.convert("bitcast", packed, vector("i8", lanes)).differs(0),)
    raw = code.load(vector("i8" if dtype == BOOL else part_type(dtype), count * parts), pointer, movable=movable)
    number = tuple(
        shuffle(code, raw, None, [min(lane * parts + part, count * parts) for lane in range(lanes)])
        for part in range(parts)
    )
    return (number[0].differs(0),) if dtype == BOOL else number


def store(code: Emitter, number: Number, pointer: Val, count: int = 1) -> None:
    """The first `count` lanes, to neighbouring elements."""
    lanes, element = split_type(number[0].type)
    if element == "i1":
        number = (code.convert("zext", number[0], vector("i8", lanes)),)
    picks = [lane + part * lanes for lane in range(count) for part in range(len(number))]
    if element == "double" and len(number) == 2 and count == lanes >= 4:
        # Neighbours are paired first and the pairs moved after, which LLVM would merge into slower shuffles.
        pairs = [shuffle(code, *number, [n + k for n in range(odd, lanes, 2) for k in (0, lanes)]) for odd in (0, 1)]
        number = tuple(code.intrinsic(each.type, f"arithmetic.fence.v{lanes}f64", each) for each in pairs)
        picks = [n // 2 * 2 + n % 2 * lanes + k for n in range(lanes) for k in (0, 1)]
    code.store(shuffle(code, number[0], number[1] if len(number) == 2 else None, picks), pointer)


def can_apply(function: str, dtypes: tuple[DType, ...]) -> bool:
    if function == "where" or math.supports(function, dtypes):
        return True
    return inner_loop(functions.ufunc_named(function.removeprefix(BY_NUMPY)), dtypes) is not None


def can_cast(source: DType, target: DType) -> bool:
    return source == target or HALF not in (source, target)


def apply(
    code: Emitter, function: str, dtypes: tuple[DType, ...], operands: Sequence[Number], *, in_array: bool = False
) -> Number:
    """An elementwise function, with the same bits in a scalar as in a lane. The odd elements `in_array` share code."""
    if function == "where":
        return select(code, operands[0][0], operands[1], operands[2])
    if not math.supports(function, dtypes):
        return _through_ufunc(code, function.removeprefix(BY_NUMPY), dtypes, operands)
    lanes = lane_count(operands[0])
    parts = [part for operand in operands for part in operand]
    if lanes == 1 and in_array and math.cost(function, dtypes) >= HEAVY:
        return code.expand(_one_lane_call(function, dtypes), parts)
    return code.expand(_function_template(function, dtypes, lanes if lanes > 1 else None), parts)


def multiply_add(code: Emitter, dtype: DType, a: Number, b: Number, total: Number) -> Number:
    return code.expand(_multiply_add_template(dtype, lane_count(a)), [*a, *b, *total])


def cast(code: Emitter, number: Number, source: DType, target: DType) -> Number:
    return number if source == target else code.expand(_cast_template(source, target, lane_count(number)), number)


def reinterpret(code: Emitter, number: Number, source: DType, target: DType) -> Number:
    if source == target:
        return number
    lanes = lane_count(number)
    if {source.kind, target.kind}.isdisjoint("bc"):
        return (code.convert("bitcast", number[0], vector(part_type(target), lanes)),)
    room = code.reserve(f"[{lanes * source.itemsize} x i8]")
    store(code, number, room, lanes)
    return load(code, target, room, lanes, lanes)


def call_inner_loop(
    code: Emitter, ufunc: np.ufunc, dtypes: tuple[DType, ...], data: Sequence[Val], *lists: Sequence[Int]
) -> None:
    """Run a ufunc's own C loop on arrays, given its dimensions and its steps."""
    found = inner_loop(ufunc, dtypes)
    assert found is not None
    name = f"ufunc.{functions.name_of(ufunc) or ufunc.__name__}.{''.join(dtype.char for dtype in dtypes)}"
    arrays = []
    for words in (data, *lists):
        arrays.append(code.reserve(f"[{len(words)} x i64]"))
        for position, word in enumerate(words):
            arrays[-1][Field(position * WORD)] = word
    extra = code.symbol(f"{name}.data", found[1]) if found[1] else code.lift(0, "ptr")
    code.run(code.symbol(name, found[0]), *arrays, extra)


def _through_ufunc(code: Emitter, function: str, dtypes: tuple[DType, ...], operands: Sequence[Number]) -> Number:
    lanes, every_dtype = lane_count(operands[0]), (*dtypes, functions.result_dtype(function, dtypes))
    rooms = [code.reserve(f"[{lanes * dtype.itemsize} x i8]", 16) for dtype in every_dtype]
    for operand, room in zip(operands, rooms):
        store(code, operand, room, lanes)
    steps = [dtype.itemsize for dtype in every_dtype]
    call_inner_loop(code, functions.ufunc_named(function), dtypes, rooms, [lanes], steps)
    return load(code, every_dtype[-1], rooms[-1], lanes, lanes)


@functools.cache
def _function_template(function: str, dtypes: tuple[DType, ...], lanes: int | None) -> Template:
    return _template(dtypes, lanes, lambda builder, operands: math.apply(builder, function, dtypes, operands))


@functools.cache
def _cast_template(source: DType, target: DType, lanes: int) -> Template:
    return _template([source], lanes if lanes > 1 else None, lambda b, x: math.convert(b, x[0], source, target))


@functools.cache
def _multiply_add_template(dtype: DType, lanes: int) -> Template:
    return _template([dtype] * 3, lanes if lanes > 1 else None, lambda b, x: math.multiply_add(b, dtype, *x))


@functools.cache
def _one_lane_call(function: str, dtypes: tuple[DType, ...]) -> Template:
    """A call to the vector formula at a width of one, which a module defines once."""
    code, name = Emitter(), f"one_lane.{function}.{''.join(dtype.char for dtype in dtypes)}"
    types = [part_type(dtype) for dtype in dtypes for _ in range(part_count(dtype))]
    result = functions.result_dtype(function, dtypes)
    element, parts = part_type(result), range(part_count(result))
    returns = f"[{len(parts)} x {element}]"
    with code.function(name, f"internal {returns}", *types) as arguments:
        vectors = [code.convert("bitcast", argument, f"<1 x {argument.type}>") for argument in arguments]
        whole = "poison"
        for index, part in enumerate(code.expand(_function_template(function, dtypes, 1), vectors)):
            whole = code.effect(
                returns, f"insertvalue {returns} {whole}, {code.convert('bitcast', part, element)}, {index}"
            ).text
        code.leave(f"ret {returns} {whole}")
    operands = ", ".join(f"{type} {{{position + 1}}}" for position, type in enumerate(types))
    lines = [f'{{0}}.9 = call {returns} @"{name}"({operands})']
    lines += [f"{{0}}.{index} = extractvalue {returns} {{0}}.9, {index}" for index in parts]
    return Template("\n".join(lines), tuple((element, f"{{0}}.{index}") for index in parts), code.globals)


def _template(dtypes: Sequence[DType], lanes: int | None, formula: Callable[[Any, list[Any]], Any]) -> Template:
    """What `formula` emits through llvmlite, as text. Its builder is slow, so each formula goes through it once."""
    types = []
    for dtype in dtypes:
        element = element_type(np.finfo(dtype).dtype if dtype.kind == "c" else dtype)
        types += [ir.VectorType(element, lanes) if lanes else element] * part_count(dtype)
    module = ir.Module()
    host = ir.Function(module, ir.FunctionType(ir.VoidType(), types), "formula")
    builder, arguments = ir.IRBuilder(host.append_basic_block()), iter(host.args)
    result = formula(
        builder, [(next(arguments), next(arguments)) if d.kind == "c" else next(arguments) for d in dtypes]
    )
    blocks = sorted(host.blocks, key=lambda block: block is builder.block)
    lines: list[str] = []
    for block in blocks:
        if len(blocks) > 1:
            label = block.get_reference()
            lines.append(f"^{label}:" if lines else f"br label {label}\n^{label}:")
        lines += map(str, block.instructions)

    metadata = {node.get_reference(): str(node).partition(" = ")[2].strip() for node in module.metadata}
    places = {argument.get_reference(): f"{{{position + 1}}}" for position, argument in enumerate(host.args)}

    def with_metadata(text: str) -> str:
        return re.sub(r"!\d+", lambda found: metadata[found[0]], text)

    def as_format(text: str) -> str:
        escaped = with_metadata(text).replace("{", "{{").replace("}", "}}")
        return re.sub(r'%"[^"]*"', lambda found: places.setdefault(found[0], f"{{0}}.{len(places)}"), escaped)

    parts = result if isinstance(result, tuple) else (result,)
    return Template(
        as_format("\n".join(lines)),
        tuple((str(part.type), as_format(part.get_reference())) for part in parts),
        {name: with_metadata(str(each)) for name, each in module.globals.items() if each is not host},
    )
