"""`einsum`, as diagonals, sums and products of two operands at a time.

    Before:  einsum("iij,jkl->ik", a, b)    After:  diagonal(a, 0, 0, 1).T @ b.sum(2)

A repeated label is a diagonal, and a label that nothing later needs is summed first.
"""

from __future__ import annotations

import collections
import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir.analysis.memory import base_of
from dy2static.ops.core.arrays import asarray, permuted
from dy2static.ops.core.broadcasting import common_shape, insert_axes, stretch, unwrap_0d
from dy2static.ops.core.casting import cast, joint_dtype
from dy2static.ops.core.emission import axis_length, require, shape_of
from dy2static.ops.core.layout import in_order, in_unknown_order, resolved_order
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Result, concrete, of_same_rank
from dy2static.ops.core.types import Array, Order, Out
from dy2static.ops.core.ufuncs import into
from dy2static.ops.numpy import views
from dy2static.ops.numpy.products import contract

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@dataclass
class _Term:
    """An array with a label for each axis. The axes of `...` are labelled by their place from its end."""

    array: Array
    labels: list[str]

    def axes(self, labels: list[str]) -> list[int]:
        return [self.labels.index(label) for label in labels]


def _as_subscripts(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts as a string, and the operands, however the call spelt them."""
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]

    def spell(labels: Any) -> str:
        return "".join("..." if label is ... else _LETTERS[label] for label in concrete(list(labels), "as an axis"))

    paired = len(arguments) // 2 * 2
    output = [spell(labels) for labels in arguments[paired:]]
    return "->".join([",".join(map(spell, arguments[1::2])), *output]), arguments[:paired:2]


def _labels(text: str, rank: int) -> list[str]:
    before, dots, after = text.partition("...")
    unnamed = rank - len(before) - len(after) if dots else 0
    return [*before, *(str(place) for place in range(-unnamed, 0)), *after]


def _without_repeats(term: _Term) -> _Term:
    for label in term.labels:
        if term.labels.count(label) > 1:
            first, second, *_ = (axis for axis, each in enumerate(term.labels) if each == label)
            message = f"dimensions in operand for collapsing index '{label}' don't match ({{}} != {{}})"
            lengths = axis_length(term.array, first), axis_length(term.array, second)
            require(lengths[0] == lengths[1], ValueError, message, *lengths)
            rest = [each for axis, each in enumerate(term.labels) if axis not in (first, second)]
            return _without_repeats(_Term(views.diagonal_view(term.array, 0, first, second), [*rest, label]))
    return term


def _summed(term: _Term, needed: set[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    return _Term(asarray(term.array.sum(axes, term.array.dtype)), [label for label in term.labels if label in needed])


def _spread(term: _Term, labels: list[str]) -> Array:
    """The array with an axis for each of `labels`, in their order."""
    ordered = permuted(term.array, term.axes([label for label in labels if label in term.labels]))
    return insert_axes(ordered, [axis for axis, label in enumerate(labels) if label not in term.labels])


def _multiplied(a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    common = [label for label in a.labels if label in b.labels]
    shared, summed = [label for label in common if label in needed], [label for label in common if label not in needed]
    free = [[label for label in term.labels if label not in common] for term in (a, b)]
    labels = [*shared, *free[0], *free[1]]
    if summed and all(free):
        return _Term(
            contract(a.array, b.array, [x.axes(summed) for x in (a, b)], [x.axes(shared) for x in (a, b)]), labels
        )
    labels = [*a.labels, *free[1]] if len(a.labels) >= len(b.labels) else [*b.labels, *free[0]]
    return _summed(_Term(asarray(_spread(a, labels) * _spread(b, labels)), labels), needed)


@implements("einsum")
def einsum(*arguments: Any, out: Out = None, optimize: object = False, order: Order = "K") -> Result:
    if len(arguments) < 2:
        raise Unsupported
    subscripts, operands = _as_subscripts(arguments)
    arrays = list(map(asarray, operands))
    rank = np.ndim(np.einsum(subscripts, *map(of_same_rank, arrays)))  # NumPy checks the subscripts
    inputs, arrow, output_text = subscripts.partition("->")
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, inputs))
        output_text = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    output = _labels(output_text, rank)

    dtype = joint_dtype(*arrays)
    terms = [
        _without_repeats(_Term(cast(x, dtype), _labels(text, x.ndim))) for x, text in zip(arrays, inputs.split(","))
    ]
    lengths = collections.defaultdict(list)
    for term in terms:
        for label, length in zip(term.labels, shape_of(term.array)):
            lengths[label].append((length,))
    joint = {label: common_shape(found)[0] for label, found in lengths.items()}
    result, *rest = (
        _Term(stretch(term.array, tuple(map(joint.__getitem__, term.labels))), term.labels) for term in terms
    )
    while rest:
        nearest = max(range(len(rest)), key=lambda at: len(set(rest[at].labels) & set(result.labels)))
        other = rest.pop(nearest)
        result = _multiplied(result, other, set(output).union(*(term.labels for term in rest)))
    x = views.new_view(_spread(_summed(result, set(output)), output), arrays[0])
    if out is None and x.ndim > 1 and all(base_of(x.value) is not base_of(each.value) for each in arrays):
        x = in_order(resolved_order(order, *arrays), in_unknown_order(x))
    return into(out, unwrap_0d(x))
