"""Rules for views, copies and single elements."""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_reference
from dy2static.ir.analysis.queries import is_array, name_of, number, operands_if
from dy2static.ir.host import Operand
from dy2static.ir.memory_checks import require_apart
from dy2static.ir.passes.simplifier import Outcome, Rules, Simplifier
from dy2static.ir.program import Op
from dy2static.ir.types import accepts

rules = Rules()

_MOST_UNPACKED = 4


@rules.on("dim")
def known_length(s: Simplifier, op: Op) -> Outcome:
    return s.length(op.operands[0].tensor.shape[op.attrs["axis"]])


@rules.on("broadcast", "reshape")
def same_shape(s: Simplifier, op: Op) -> Outcome:
    """A reshape that insists on C order may have to copy."""
    x, wanted = op.operands[0], op.result.tensor
    if op.attrs.get("contiguous") or not accepts(wanted, x.type) or op.result in s.program.body.yields:
        return None
    for extent, length in zip(x.tensor.shape, op.operands[1:]):
        own = s.length_form(extent)
        if extent != length.extent and (own is None or not s.ranges.holds("equal", own, s.ranges.form(length))):
            return None
    return x


@rules.on("copy")
def needless_copy(s: Simplifier, op: Op) -> Outcome:
    """True when neither array is ever written, and the copy is not seen outside."""
    (x,) = op.operands
    return x if s.is_private(op.result) and s.aliases.is_immutable(x) else None


@rules.on("host")
def known_to_be_apart(s: Simplifier, op: Op) -> Outcome:
    """The test of a gradient's inputs passes if they cannot share memory."""
    call = op.attrs["call"]
    if call.function is not require_apart or op.results or not call.args or not all(map(is_reference, op.operands)):
        return None
    written = call.args[0]
    if not isinstance(written, (tuple, list)) or not all(isinstance(each, Operand) for each in written):
        return None
    pairs = ((op.operands[each.index], other) for each in written for other in op.operands[each.index + 1 :])
    return () if all(s.aliases.roots(a).isdisjoint(s.aliases.read_roots(b)) for a, b in pairs) else None


@rules.on("item")
def item_of_known_array(s: Simplifier, op: Op) -> Outcome:
    x, *indices = op.operands
    name = name_of(x.op)
    if x.op is None or not s.aliases.is_immutable(x):
        return None
    if name == "pack" and number(indices[0]) in range(len(x.op.operands)):
        return x.op.operands[int(number(indices[0]))]
    return {"full": x.op.operands, "iota": indices}.get(name, [None])[0]


@rules.on("item")
def item_of_tiny_result(s: Simplifier, op: Op) -> Outcome:
    """Arithmetic on packed scalars, taken apart again, never needs to be an array."""
    x, *indices = op.operands
    if x.op is None or x.op.primitive is not primitives.elementwise or not s.is_current(x.op):
        return None
    arrays = [value for value in x.op.operands if is_array(value)]
    if number(indices[0]) is None or not all(0 < len(operands_if(v, "pack")) <= _MOST_UNPACKED for v in arrays):
        return None
    parts = [s.emit(primitives.item, value, *indices) if is_array(value) else value for value in x.op.operands]
    return s.compute(name_of(x.op), *parts)


@rules.on("slice")
def slice_of_pack(s: Simplifier, op: Op) -> Outcome:
    x, *bounds = op.operands
    scalars = operands_if(x, "pack")
    if not scalars or op.attrs["axes"] != ("range",) or not s.is_private(x) or None in map(number, bounds):
        return None
    start, step, length = map(number, bounds)
    if length <= 0 or start not in range(len(scalars)) or start + step * (length - 1) not in range(len(scalars)):
        return None
    return s.emit(primitives.pack, *(scalars[start + step * index] for index in range(length)))


@rules.on("gather")
def gather_of_gather(s: Simplifier, op: Op) -> Outcome:
    """`x[i][j]` is `x[i[j]]`, which moves fewer elements if nothing else needs `x[i]`."""
    picked, *indices = op.operands
    inner = s.earlier_operands(picked, "gather")
    if len(inner) != 2 or s.uses[picked] != 1 or inner[1].tensor.ndim != len(indices):
        return None
    return s.become(op, primitives.gather, inner[0], s.emit(primitives.gather, inner[1], *indices))
