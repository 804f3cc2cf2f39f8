"""`view` with another item size. It is compiled as a copy, and refused wherever that could show."""

from __future__ import annotations

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import Dim, DType, array_type
from dy2static.ops.core.hosting import call_named
from dy2static.ops.core.layout import require_c_order
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.types import Array

_NAME = "numpy.ndarray.view"


def resized_view(x: Array, dtype: DType) -> Array:
    require_c_order(x, "A view with another item size")
    *outer, last = x.value.tensor.shape
    last = Dim() if isinstance(last, Dim) else last * x.dtype.itemsize // dtype.itemsize
    return Symbol(call_named(_NAME, [x, dtype], {}, array_type(dtype, (*outer, last))).value, None)


def stale_view(program: Program) -> ConversionError | None:
    """The refusal of a finished Program in which such a copy could be told from a view."""
    copies = [(block, op) for block in program.blocks for op in block.ops if _is_copy(op)]
    if copies:
        aliases = Aliases(program, inputs_overlap=True)
        for block, op in copies:
            if _may_show(op, block, block is program.body, aliases):
                reason = "A view with another item size cannot be returned, or used after its array is written to."
                return ConversionError(reason, "take the view after the write, or after the call.", op.position)
    return None


def _is_copy(op: Op) -> bool:
    return op.primitive is primitives.host and op.attrs["call"].name == _NAME and bool(op.results)


def _may_show(op: Op, block: Block, is_outermost: bool, aliases: Aliases) -> bool:
    copy, sources = op.result, aliases.roots(op.operands[0])
    if copy in aliases.escaping and not sources.isdisjoint(aliases.escaping):
        return True

    def is_used_by(user: Op) -> bool:
        nested = [inner for each in user.blocks for inner in each.ops]
        values = [*user.operands, *(value for each in user.blocks for value in each.yields)]
        return any(copy in aliases.read_roots(value) for value in values) or any(map(is_used_by, nested))

    later = block.ops[block.ops.index(op) + 1 :]
    is_yielded = any(copy in aliases.read_roots(value) for value in block.yields)
    if not is_outermost and (is_yielded or any(_lists(each, copy, aliases) for each in block.walk())):
        return not sources.isdisjoint(aliases.written)
    while later and not is_yielded and not is_used_by(later[-1]):
        later.pop()
    return any(not sources.isdisjoint(aliases.written_by(each)) for each in later)


def _lists(op: Op, copy: Value, aliases: Aliases) -> bool:
    return op.primitive in (primitives.list_insert, primitives.list_set) and copy in aliases.roots(op.operands[1])
