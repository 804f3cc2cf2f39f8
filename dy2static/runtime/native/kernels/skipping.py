"""Finds a mask without which a loop nest does nothing, as when it works on the elements that are still active.

Before:  for each vector: z = where(active, f(z), z)      After:  for each vector: if any(active): z = where(...)
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.common.optimizations import is_on
from dy2static.ir.types import BOOL
from dy2static.runtime.native.expressions import Apply, Load, Node, Scalar
from dy2static.runtime.native.kernels.folds import Fold


def deciding_mask(nodes: Sequence[Node], stores: Sequence[tuple[Node, Load]], folds: Sequence[Fold]) -> Load | None:
    for mask in nodes:
        if isinstance(mask, Load) and mask.dtype == BOOL and not mask.index.picks:
            equal = _without(mask, nodes)
            changes = any(not _is_same_place(equal[node] or mask, place) for node, place in stores)
            if not changes and all(equal[fold.node] is None and fold.ignores_zeros for fold in folds):
                return mask if is_on("skipping") else None
    return None


def _is_same_place(node: Node, place: Load) -> bool:
    return isinstance(node, Load) and node.data is place.data and (node.index, node.dtype) == (place.index, place.dtype)


def _without(mask: Load, nodes: Sequence[Node]) -> dict[Node, Node | None]:
    """For each node, the one that it equals where the mask is false. None stands for zero."""
    equal: dict[Node, Node | None] = {}
    for node in nodes:
        is_zero = isinstance(node, Scalar) and all(part.text in ("0", f"0x{0:016}") for part in node.number)
        equal[node] = None if is_zero or _is_same_place(node, mask) else node
        if not isinstance(node, Apply):
            continue
        operands, function = [equal[operand] for operand in node.operands], node.function
        is_exact = node.dtype.kind in "biu" and node.operands[0].dtype == node.dtype
        if function == "where" and operands[0] is None:
            equal[node] = operands[2]
        elif None in operands and (function == "cast" or (is_exact and function in _ZERO_ANNULS)):
            equal[node] = None
        elif is_exact and function in _ZERO_IS_NEUTRAL and None in operands:
            equal[node] = operands[0] or operands[1]
    return equal


_ZERO_ANNULS = ("logical_and", "bitwise_and", "multiply")
_ZERO_IS_NEUTRAL = ("logical_or", "bitwise_or", "add")
