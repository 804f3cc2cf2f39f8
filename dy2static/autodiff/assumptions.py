"""Checks, when a region that writes to arrays from before it runs, what its gradient takes for granted of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.autodiff.activity import Activity
from dy2static.autodiff.memory import MemoryUse, may_copy
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.memory import base_of, is_new
from dy2static.ir.analysis.queries import holds_arrays, is_array, operands_if
from dy2static.ir.memory_checks import require_apart, require_contiguous
from dy2static.ir.program import Op, Value
from dy2static.ir.types import ListType
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.standins import Opaque


def check_apart(written: Sequence[Value], inputs: Sequence[Value]) -> None:
    """Emit the test that no written array overlaps another input."""
    others = [value for value in inputs if value not in written and holds_arrays(value)]
    bases = [base_of(value) for value in (*written, *others)]
    are_distinct = all(map(is_new, bases)) and all(map(is_array, bases)) and len(set(bases)) == len(bases)
    if written and len(bases) > 1 and not are_distinct:
        _check(require_apart, _operands(written), _operands(others))


def check_inputs(active: Activity) -> None:
    region, memory = active.region, active.memory
    read = {value for op in region.ops if op.primitive is not primitives.dim for value in op.operands}
    read.update(value for block in region.program.blocks for value in block.yields)
    inputs = [value for value in region.top.params if value in read and value not in region.undefined]
    written = list(filter(memory.is_written, inputs))
    check_apart(written, inputs)
    reshaped = {memory.key(op.result) for op in region.ops if may_copy(op) and memory.is_live_view(op.result)}
    if arrays := [value for value in written if memory.key(value) in reshaped and value in active]:
        _check(require_contiguous, *_operands(arrays))
    if any(isinstance(value.type, ListType) and memory.is_shared(value) for value in inputs):
        raise ConversionError(
            "The function that is differentiated writes to the arrays in a list of varying length that it is given.",
            "stack them into one array and pass that, then copy its rows back if the list's arrays must change.",
        )


def check_copies(checkpoint: Op, memory: MemoryUse) -> None:
    """A checkpoint copies its results. One may be an input, as after a loop of no iterations. A write shows that."""
    for given, copy in zip(checkpoint.operands, checkpoint.results):
        is_older = any(given in operands_if(kept, "copy") for kept in checkpoint.operands[len(checkpoint.results) :])
        if is_array(given) and not is_older and (memory.is_written(copy) or memory.changes_after(given, checkpoint)):
            kin = [v for v in checkpoint.operands if v is not given and memory.group(v) is memory.group(given)]
            check_apart([given], kin)


def _operands(values: Sequence[Value]) -> list[Opaque]:
    return [Opaque(value, object) for value in values]


def _check(function: Any, *args: Any) -> None:
    host_call(f"{function.__module__}.{function.__name__}", function, args, {}, [])
