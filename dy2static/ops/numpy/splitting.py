"""Functions that split an array into views of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from dy2static.ir.types import Dim
from dy2static.ops.core.arrays import SEQUENCES, asarray, items_of
from dy2static.ops.core.casting import to_python_number
from dy2static.ops.core.emission import axis_length, require
from dy2static.ops.core.integers import quotient, same, select, smaller
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Result, class_of, concrete, is_array, known_if_possible
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array, ArrayLike, Axes, Integer, xp
from dy2static.ops.numpy.views import along, moveaxis, of_rank, require_in_range_of, span

_MOST_PIECES = 16


def _split_axis(ary: ArrayLike, axis: Axes) -> tuple[Array, int]:
    if not is_array(ary) and not same(axis, 0):
        raise Unsupported  # NumPy measures a list along its first axis only
    x = asarray(ary)
    axis = concrete(axis, "as an axis")
    if not -x.ndim <= axis < x.ndim:
        raise IndexError("tuple index out of range")
    return x, axis % x.ndim


def _is_count(sections: Any) -> bool:
    return not isinstance(sections, SEQUENCES) and not (is_array(sections) and sections.ndim)


@implements("array_split")
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: Integer = 0) -> list[Array]:
    x, axis = _split_axis(ary, axis)
    if is_array(indices_or_sections) and isinstance(next(iter(indices_or_sections.value.tensor.shape), 0), Dim):
        cuts = xp.concatenate([[0], indices_or_sections, [axis_length(x, axis)]])
        pieces: list[Array] = current().collect(cuts.size - 1, lambda at: along(x, axis, slice(cuts[at], cuts[at + 1])))
        return pieces
    if not _is_count(indices_or_sections):
        edges = [None, *items_of(indices_or_sections), None]
        return [along(x, axis, slice(*pair)) for pair in itertools.pairwise(edges)]
    count = _number_of_sections(indices_or_sections)
    require(count > 0, ValueError, "number sections must be larger than 0.")
    each, extra = divmod(axis_length(x, axis), count)
    return _pieces(count, lambda at: span(x, axis, at * each + smaller(extra, at), select(at < extra, each + 1, each)))


@implements("split")
def split(ary: ArrayLike, indices_or_sections: Any, axis: Integer = 0) -> list[Array]:
    if not _is_count(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    x, axis = _split_axis(ary, axis)
    count, length = _number_of_sections(indices_or_sections), axis_length(x, axis)
    require_in_range_of(indices_or_sections, length)
    if class_of(indices_or_sections) is not int:  # NumPy's own integers give 0 for a division by zero
        require(count != 0, ValueError, "number sections must be larger than 0.")
    require(length % count == 0, ValueError, "array split does not result in an equal division")
    require(count > 0, ValueError, "number sections must be larger than 0.")
    each = quotient(length, count)
    return _pieces(count, lambda at: span(x, axis, at * each, each))


def _number_of_sections(sections: Any) -> Integer:
    return to_python_number(known_if_possible(sections, "as the number of sections"), int)


def _pieces(count: Integer, piece: Callable[[Integer], Array]) -> list[Array]:
    """Many pieces go in a list that grows, so that a loop over them stays a loop."""
    if type(count) is int and count <= _MOST_PIECES:
        return list(map(piece, range(count)))
    pieces: list[Array] = current().collect(count, piece)
    return pieces


@implements("hsplit")
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    x = of_rank(ary, 1, "hsplit only works on arrays of 1 or more dimensions")
    return split(x, indices_or_sections, min(x.ndim - 1, 1))


@implements("vsplit")
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(of_rank(ary, 2, "vsplit only works on arrays of 2 or more dimensions"), indices_or_sections, 0)


@implements("dsplit")
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(of_rank(ary, 3, "dsplit only works on arrays of 3 or more dimensions"), indices_or_sections, 2)


@implements("unstack")
def unstack(x: ArrayLike, /, *, axis: Integer = 0) -> tuple[Result, ...]:
    return tuple(moveaxis(of_rank(x, 1, "Input array must be at least 1-d."), axis, 0))
