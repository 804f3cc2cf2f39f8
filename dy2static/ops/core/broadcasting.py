"""NumPy's broadcasting, spelled out as views and checks."""

from __future__ import annotations

from collections.abc import Sequence, Sized

from dy2static.ir import primitives
from dy2static.ops.core.emission import emit, emit_view, require, shape_of
from dy2static.ops.core.integers import all_of, any_of, same, select
from dy2static.ops.core.symbols import Result, Symbol, is_array, tensor_of
from dy2static.ops.core.types import Array, Boolean, Integer, Operand, Shape


def shape_text(shape: Sized) -> str:
    """How NumPy's messages show a shape, with a `{}` for each length."""
    return "({},)" if len(shape) == 1 else f"({','.join(['{}'] * len(shape))})"


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def shapes_equal(a: Shape, b: Shape) -> Boolean:
    return len(a) == len(b) and all_of(left == right for left, right in zip(a, b))


def unwrap_0d(x: Operand) -> Result:
    """The element of an array with no axes; anything else as it is."""
    return emit(primitives.item, x) if is_array(x) and not x.value.tensor.shape else x


def insert_axes(x: Array, positions: Sequence[int]) -> Array:
    """A view with axes of length 1 at these positions of the result."""
    if not positions:
        return x
    rank = tensor_of(x).ndim + len(positions)
    return emit_view(primitives.slice_, x, axes=tuple("new" if axis in positions else "all" for axis in range(rank)))


def drop_axes(x: Array, positions: Sequence[int]) -> Array:
    """A view without these axes, which have length 1."""
    if not positions:
        return x
    axes = tuple("index" if axis in positions else "all" for axis in range(tensor_of(x).ndim))
    return emit_view(primitives.slice_, x, *[0] * len(positions), axes=axes)


def with_rank(x: Array, rank: int) -> Array:
    return insert_axes(x, range(rank - tensor_of(x).ndim))


def stretch(x: Result, shape: Shape) -> Result:
    """A view of an array that is known to broadcast to `shape`. A scalar stays as it is."""
    if not is_array(x):
        return x
    x = with_rank(x, len(shape))
    return x if same_shape(shape_of(x), shape) else emit_view(primitives.broadcast, x, *shape)


def common_shape(
    shapes: Sequence[Shape],
    error: type[Exception] = ValueError,
    complaint: str = "operands could not be broadcast together with shapes",
) -> Shape:
    rank = max(map(len, shapes), default=0)
    result: list[Integer] = [1] * rank
    conditions = []
    for shape in shapes:
        for axis, length in enumerate(shape, rank - len(shape)):
            known = result[axis]
            if same(known, 1):
                result[axis] = length
            elif not (same(length, 1) or same(length, known)):
                conditions.append(any_of([known == length, known == 1, length == 1]))
                if type(known) is Symbol:
                    result[axis] = select(known == 1, length, known) if type(length) is Symbol else length
    if conditions:
        message = f"{complaint} {''.join(f'{shape_text(shape)} ' for shape in shapes)}"
        require(all_of(conditions), error, message, *(length for shape in shapes for length in shape))
    return tuple(result)


def broadcast_together(operands: Sequence[Operand]) -> list[Result]:
    """Scalars, and arrays of one shape, as the elementwise primitive takes them."""
    operands = list(map(unwrap_0d, operands))
    if len({x.value.tensor.shape for x in operands if is_array(x)}) <= 1:
        return operands
    shape = common_shape([shape_of(x) for x in operands])
    return [stretch(x, shape) for x in operands]


def stretches_to(given: Shape, shape: Shape) -> Boolean:
    """Whether `given` broadcasts to `shape` itself."""
    pairs = zip(reversed(given), reversed(shape))
    return len(given) <= len(shape) and all_of(same(a, b) or any_of([a == b, a == 1]) for a, b in pairs)


def fit(
    source: Operand, shape: Shape, complaint: str = "could not broadcast input array from shape % into shape %"
) -> Result:
    """What an assignment to an array of `shape` reads: a scalar, or a view of that shape."""
    source = unwrap_0d(source)
    given = shape_of(source)
    if not given or same_shape(given, shape):
        return source
    extra = max(len(given) - len(shape), 0)
    message = complaint.replace("%", shape_text(given), 1).replace("%", shape_text(shape), 1)
    require(stretches_to(given, (1,) * extra + shape), ValueError, message, *given, *shape)
    return stretch(unwrap_0d(drop_axes(source, range(extra))), shape)
