"""Vectors that a mask thins out: their elements are moved at once, with no positions in between.

Before:  at = nonzero(mask); x, y = x[at], y[at]      After:  x, y = compress(mask, x, y)
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import find_readers
from dy2static.ir.passes.cloning import substitute
from dy2static.ir.program import Program, Value
from dy2static.ir.types import Dim, Type, array_type
from dy2static.runtime.native.facts import Facts

_MOST_ARRAYS = 8


def _kept_types(mask: Value, *arrays: Value) -> tuple[Type, ...]:
    length = Dim()
    return tuple(array_type(array.dtype, (length,)) for array in arrays)


def _kept(mask: Any, *arrays: Any) -> tuple[Any, ...]:
    return tuple(array[mask] for array in arrays)


compress = replace(primitives.nonzero, infer=_kept_types, evaluate=_kept)  # (mask, *vectors)


def _can_move(array: Value, facts: Facts) -> bool:
    is_plain = array.tensor.ndim == 1 and array.dtype.kind in "iuf" and array.dtype.itemsize in (4, 8)
    return is_plain and facts.aliases.is_immutable(array)


def compress_at_once(program: Program, facts: Facts) -> None:
    readers = find_readers(program)
    for block in program.blocks:
        for op in [op for op in block.ops if op.primitive is primitives.nonzero and len(op.results) == 1]:
            (mask,), later = op.operands, set(block.ops[block.ops.index(op) :])
            gathers = [
                each for each in readers[op.result] if each and each in later and each.operands[1:] == op.results
            ]
            arrays = [each.operands[0] for each in gathers if each.primitive is primitives.gather]
            if not 0 < len(arrays) == len(readers[op.result]) <= _MOST_ARRAYS:
                continue
            if all(_can_move(x, facts) and x.op not in later and facts.shape(x) == facts.shape(mask) for x in arrays):
                positions, op.results = op.result, [each.result for each in gathers]
                op.primitive, op.operands = compress, [mask, *arrays]
                for result in op.results:
                    result.op = op
                block.ops = [each for each in block.ops if each not in gathers]
                substitute(block, {positions: op.results[0]})  # of which only the length is still asked
