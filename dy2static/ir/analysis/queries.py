"""Small questions that passes ask about ops and values."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import flows, reachable
from dy2static.ir.builder import is_scalar
from dy2static.ir.folding import APPROXIMATE
from dy2static.ir.host import RAISE
from dy2static.ir.library import record_of
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import Extent, ListType, TensorType, element_of

# About one instruction each: computing them again costs less than storing and loading their results.
_CHEAP_NAMES = """cast where add subtract multiply negative positive square absolute fabs sign conjugate copysign
    maximum minimum fmax fmin equal not_equal less less_equal greater greater_equal floor ceil trunc rint isnan isinf
    isfinite logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift
    right_shift add_overflows subtract_overflows multiply_overflows"""
CHEAP = frozenset(_CHEAP_NAMES.split())


def name_of(op: Op | None) -> str:
    """An elementwise op's function, or else the primitive."""
    if op is None:
        return ""
    return str(op.attrs["function"]) if op.primitive is primitives.elementwise else op.primitive.name


def is_approximate(op: Op) -> bool:
    """Whether the op is a math function, whose last bits depend on what computes it."""
    name = name_of(op)
    is_listed = name in APPROXIMATE or record_of(name).follows_special_errstate
    return (is_listed or (name == "absolute" and op.operands[0].dtype.kind == "c")) and op.result.dtype.kind in "fc"


def operands_if(value: Value, name: str) -> Sequence[Value]:
    """The operands of the op that made `value`, if it has this name; otherwise none."""
    return value.op.operands if value.op is not None and name_of(value.op) == name else ()


def is_array(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.is_array


def holds_arrays(value: Value) -> bool:
    return isinstance(held := element_of(value.type), TensorType) and held.is_array


def holds_floats(value: Value) -> bool:
    return isinstance(held := element_of(value.type), TensorType) and held.dtype.kind in "fc"


def assumed_size(value: Value, open_length: int = 100) -> int:
    return math.prod(e if isinstance(e, int) else open_length for e in getattr(value.type, "shape", ()))


def users_in(block: Block) -> dict[Value, list[Op]]:
    users = defaultdict(list)
    for op in block.walk():
        for value in op.operands:
            users[value].append(op)
    return users


def number(value: Value) -> Any:
    """A scalar constant as a Python number; None for anything else."""
    return value.data.item() if isinstance(value, Constant) and is_scalar(value) else None


def is_unpredictable(test: Value) -> bool:
    """Whether it asks which of two elements is the larger, as a merge, a search or a decision tree does."""
    if test.op is None or name_of(test.op) not in ("less", "less_equal", "greater", "greater_equal"):
        return False
    return all(name_of((operands_if(value, "cast") or [value])[0].op) == "item" for value in test.op.operands)


def ends_in_raise(block: Block) -> bool:
    """Whether it raises an exception that it has had to build."""
    return any(op.primitive is primitives.host and op.attrs["call"].name == RAISE for op in block.ops)


def usual_ops(block: Block) -> Iterator[Op]:
    """Like `walk`, but for the branches that end so."""
    for op in block.ops:
        yield op
        for inner in op.blocks:
            if op.primitive is not primitives.if_ or not ends_in_raise(inner):
                yield from usual_ops(inner)


def always_fails(op: Op) -> bool:
    return op.primitive is primitives.check and number(op.operands[0]) is False


def has_effects(op: Op) -> bool:
    return op.primitive.role is Role.HOST and op.attrs["call"].effects


def may_stop(op: Op) -> bool:
    """Whether the op, or one in its blocks, may raise or never end."""
    if op.primitive.role in (Role.CHECK, Role.HOST) or op.primitive is primitives.while_:
        return True
    return any(may_stop(inner) for block in op.blocks for inner in block.ops)


def is_static(shape: Sequence[Extent]) -> bool:
    return all(isinstance(extent, int) for extent in shape)


def is_total(op: Op) -> bool:
    """Whether the op is valid on any operands of its operands' types, so that no check need come before it."""
    shapes = [value.tensor.shape for value in op.operands if is_array(value)]
    if op.primitive is primitives.elementwise:
        name = name_of(op)
        may_raise = record_of(name).follows_special_errstate or (name == "power" and op.result.dtype.kind in "iu")
        return len(set(shapes)) <= 1 and not may_raise
    if op.primitive is primitives.slice_:
        return len(op.operands) == 1
    if op.primitive is primitives.broadcast:
        pairs = zip(shapes[0], op.result.tensor.shape)
        return all(given == wanted or (given == 1 and isinstance(wanted, int)) for given, wanted in pairs)
    if op.primitive in (primitives.reduce, primitives.arg_extreme, primitives.matmul):
        return all(is_static(shape) and 0 not in shape for shape in shapes) or op.attrs.get("function") == "add"
    return op.primitive.name in {"cast", "dim", "transpose", "complex_part", "reinterpret", "copy", "pack", "scan"}


def values_used(op: Op) -> Iterator[Value]:
    """The operands of an op, and everything that its blocks use."""
    yield from op.operands
    for block in op.blocks:
        yield from used_within(block)


def used_within(block: Block) -> Iterator[Value]:
    for op in block.ops:
        yield from values_used(op)
    yield from block.yields


def defined_within(block: Block) -> set[Value]:
    values = set(block.params)
    for op in block.walk():
        values.update(op.results, *(inner.params for inner in op.blocks))
    return values


def alternatives(value: Value, among: set[Value]) -> set[Value]:
    """The values that this one may be, looking through the results of branches that are `among` some."""
    seen, pending, found = {value}, [value], set()
    while pending:
        value = pending.pop()
        if value in among and value.op is not None and value.op.primitive is primitives.if_:
            choices = {block.yields[value.op.results.index(value)] for block in value.op.blocks}
            pending += choices - seen
            seen |= choices
        else:
            found.add(value)
    return found


def maybe_undefined(program: Program) -> set[Value]:
    """The values that may hold nothing yet. Their types' dimensions say nothing until something reads them."""
    edges: dict[Value, list[Value]] = defaultdict(list)
    starts = []
    for op in program.body.walk():
        if op.primitive is primitives.undefined:
            starts.append(op.result)
        for source, destination in flows(op):
            edges[source].append(destination)
    return reachable(starts, edges)


def count_uses(program: Program) -> Counter[Value]:
    """Asking for an array's length does not count."""
    blocks = program.blocks
    uses = Counter(value for block in blocks for value in block.yields)
    uses.update(v for block in blocks for op in block.ops if op.primitive is not primitives.dim for v in op.operands)
    return uses


def find_readers(program: Program) -> dict[Value, list[Op | None]]:
    """The ops that need more of each value than its shape. None stands for a block that yields it."""
    readers: dict[Value, list[Op | None]] = defaultdict(list)
    for op in program.body.walk():
        if op.primitive is not primitives.dim:
            for operand in op.operands:
                readers[operand].append(op)
    for value in (value for block in program.blocks for value in block.yields):
        readers[value].append(None)
    return readers


def elementwise_steps(array: Value, most: int = 64) -> set[Op]:
    """The nearest elementwise ops and casts that lead to an array."""
    steps, pending = set[Op](), [array]
    while pending and len(steps) < most:
        op = (value := pending.pop(0)).op
        if op and op.primitive in (primitives.elementwise, primitives.cast) and is_array(value) and op not in steps:
            steps.add(op)
            pending += op.operands
    return steps


def is_array_work(op: Op) -> bool:
    """Whether it computes with whole arrays, rather than making one, or reading or writing one element."""
    if op.primitive.role in (Role.VIEW, Role.CONTROL) or op.primitive.name in _MOVES_ELEMENTS:
        return False
    if any(isinstance(value.type, ListType) for value in op.results):
        return False
    return any(isinstance(value.type, TensorType) and value.type.ndim for value in op.operands)


_MOVES_ELEMENTS = ("item", "set_item", "check_index", "list_new", "list_insert", "list_set")
