"""Sums the thin matrix products that a loop adds to one matrix's cotangent as a single product, after the loop.

    Before:  for t in steps:                     After:  for t in steps:
                 dw += outer(x[t], g[t])                     xs.append(x[t]); gs.append(g[t])
                                                         dw = stack(xs).T @ stack(gs)

Adding each on its own would read and write the whole matrix on every iteration.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from dy2static.autodiff.annihilation import contracted
from dy2static.autodiff.emitting import list_length, new_list, push
from dy2static.ir import primitives
from dy2static.ir.program import Value
from dy2static.ir.types import accepts
from dy2static.ops.core.arrays import copy_of, item_type, permuted, reshaped
from dy2static.ops.core.emission import emit
from dy2static.ops.core.integers import product
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.types import Array, Integer, Shape

_SMALLEST = 1024  # elements; a smaller matrix stays in the first cache


@dataclass(frozen=True)
class Product:
    """The gradient `left.T @ right`, not yet computed. Both have the same few rows. `cotangent` says which is one."""

    left: Array
    right: Array
    cotangent: int
    compute: Callable[[], Array]

    @property
    def rows(self) -> int:
        rows = self.left.value.tensor.shape[0]
        assert isinstance(rows, int)
        return rows

    def transposed(self) -> Product:
        return Product(self.right, self.left, 1 - self.cotangent, lambda: permuted(self.compute(), [1, 0]))


def is_worth_keeping(matrix: Value, rows: object) -> bool:
    """Whether factors with so many rows are much smaller than their product. Open lengths count as long."""
    if matrix.tensor.ndim != 2 or not isinstance(rows, int):
        return False
    lengths = [extent if isinstance(extent, int) else _SMALLEST for extent in matrix.tensor.shape]
    return math.prod(lengths) >= max(_SMALLEST, 4 * rows * sum(lengths))


class Factors:
    """Two lists, made where the matrix is, that gather the factors of products."""

    def __init__(self, first: Product) -> None:
        self._rows, self._cotangent = first.rows, first.cotangent
        self._lists = [new_list(factor.value.type) for factor in (first.left, first.right)]

    def can_hold(self, term: Product) -> bool:
        factors = zip(self._lists, (term.left, term.right))
        fits = all(accepts(item_type(items.value), factor.value.type) for items, factor in factors)
        return fits and term.cotangent == self._cotangent

    def add(self, term: Product) -> None:
        for items, factor in zip(self._lists, (term.left, term.right)):
            push(items, copy_of(factor))

    def total(self, shape: Shape) -> Array:
        left, right = map(self._stacked, self._lists, shape)
        return contracted(permuted(left, [1, 0]), right, self._cotangent)

    def _stacked(self, items: Symbol, length: Integer) -> Array:
        count = list_length(items)
        dtype = item_type(items.value).dtype
        stacked = emit(primitives.list_stack, items, count, self._rows, length, dtype=dtype)
        return reshaped(stacked, [product([count, self._rows]), length])
