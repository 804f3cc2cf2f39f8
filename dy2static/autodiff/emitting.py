"""Emits the ops of a gradient, whose operands are known to fit: nothing is broadcast, promoted or checked."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.analysis.memory import is_contiguous
from dy2static.ir.builder import Builder, constant
from dy2static.ir.passes.cloning import Cloner, Repeater
from dy2static.ir.program import Block, Program, Role, Value
from dy2static.ir.types import DType, ObjectType, TensorType, Type, element_of
from dy2static.ops.core.arrays import row
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.emission import elementwise, emit, emit_write, shape_of
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.symbols import Result, Symbol, is_array, tensor_of, to_value, wrap
from dy2static.ops.core.tracing import Tracer, current, tracing
from dy2static.ops.core.types import Array, Boolean, Integer, Number, Operand, Shape
from dy2static.ops.lookup import named


class _Emitter(Tracer):
    def __init__(self, block: Block, position: Position | None) -> None:
        self.builder = Builder(Program("gradient", block), lambda: position)

    def refuse(self, reason: str, fix: str, *, is_about_data: bool = False) -> NoReturn:
        raise ConversionError(reason, fix, self.builder.locate())


@contextlib.contextmanager
def into(block: Block, position: Position | None = None) -> Iterator[None]:
    """Append to `block`, at this line of the user's source or else at the present one."""
    with tracing(_Emitter(block, position or current().builder.locate())):
        yield


def zeros(shape: Shape, dtype: DType) -> Array:
    return emit(primitives.full, dtype.type(0), *shape)


def zero_gradient(shape: Shape, dtype: DType) -> Result:
    """The gradient of anything that has no axes is a scalar."""
    return zeros(shape, dtype) if shape else dtype.type(0)


def zeros_like(x: Operand) -> Result:
    """The lengths are read from `x` itself, which may hold nothing yet."""
    tensor, builder = tensor_of(x), current().builder
    if not tensor.is_array:
        return tensor.dtype.type(0)
    operands = [constant(tensor.dtype.type(0)), *builder.dims(to_value(x))]
    return Symbol(builder.append(primitives.full, operands, [tensor.with_new_dims()])[0])


def ones_like(x: Operand) -> Result:
    one = tensor_of(x).dtype.type(1)
    return emit(primitives.full, one, *shape_of(x)) if tensor_of(x).ndim else one


def in_memory(x: Result) -> Array:
    return x if is_array(x) else emit(primitives.full, x)


def compact(x: Result) -> Result:
    """`x` in C order. The passes would take a plain copy away again."""
    op = x.value.op if is_array(x) else None
    is_strided = op is not None and op.primitive.role is Role.VIEW and not is_contiguous(x.value)
    return elementwise("positive", x) if is_strided else x


def add(a: Operand, b: Operand) -> Result:
    return elementwise("add", a, b)


def total(x: Array, axes: Sequence[int]) -> Result:
    return emit(primitives.reduce, x, function="add", axes=tuple(axes)) if axes else x


def store(target: Array, source: Operand) -> None:
    emit_write(primitives.write if tensor_of(target).ndim else primitives.set_item, target, source)


def store_row(table: Array, index: Integer, source: Operand) -> None:
    if table.ndim == 1:
        emit_write(primitives.set_item, table, unwrap_0d(source), index)
    else:
        store(row(table, index), source)


def add_into(target: Array, gradient: Operand) -> None:
    store(target, add(unwrap_0d(target), gradient))


def repeat(count: Integer, body: Callable[..., Sequence[Any] | None], *state: Number) -> list[Result]:
    """A counted loop over scalars. `body(index, *state)` gives the next state."""

    def on_values(*params: Value) -> Iterable[Value]:
        return map(to_value, body(*map(Symbol, params)) or ())

    return list(map(wrap, current().builder.repeat(to_value(count), on_values, *map(to_value, state))))


def choose(test: Boolean, if_true: Callable[[], Result], if_false: Callable[[], Result]) -> Result:
    """A branch between two ways to compute a value."""
    return Symbol(
        current().builder.branch(to_value(test), lambda: [to_value(if_true())], lambda: [to_value(if_false())])[0]
    )


def inline(program: Program, arguments: Sequence[Value]) -> Cloner:
    """Append a copy of a Program's ops, on arguments that are known to fit. Gives what stands for its values."""
    cloner = Repeater(program.body, arguments)
    for param, argument in zip(program.body.params, arguments):
        if isinstance(param.type, TensorType):
            cloner.dims.update(zip(param.tensor.shape, argument.tensor.shape))
    current().builder.open_blocks[-1].ops += map(cloner.op, program.body.ops)
    return cloner


def conjugate(x: Result) -> Result:
    return elementwise("conjugate", x) if tensor_of(x).dtype.kind == "c" else x


def new_list(item: Type) -> Symbol:
    assert isinstance(item, (TensorType, ObjectType))
    item = item.with_new_dims() if isinstance(item, TensorType) else item
    return Symbol(current().builder.emit(primitives.list_new, item=item))


def list_length(items: Symbol) -> Integer:
    return emit(primitives.list_length, items)


def list_item(items: Symbol, index: Integer) -> Result:
    return emit(primitives.list_get, items, index)


def push(items: Symbol, item: Operand) -> None:
    emit_write(primitives.list_insert, items, item, list_length(items))


def mapped_list(
    items: Symbol, change: Callable[[Result], Operand] = lambda item: item, target: Symbol | None = None
) -> Symbol:
    """Append each item, changed, to a list. By default that is a new one of the same type."""
    changed = new_list(element_of(items.value.type)) if target is None else target
    repeat(list_length(items), lambda index: push(changed, change(list_item(items, index))))
    return changed


def add_to_item(items: Symbol, index: Integer, gradient: Operand) -> None:
    item = list_item(items, index)
    if is_array(item):
        add_into(item, gradient)
    else:
        emit_write(primitives.list_set, items, add(item, gradient), index)


def staged(name: str) -> Callable[..., Result]:
    """For a function that would not hand a call over to the symbolic arrays among its arguments."""
    function = named(name)
    assert function is not None
    return function


def as_list(items: Value, held: Type) -> Value:
    """A list of the Program's as one of Python's, or the reverse."""
    return host_call("builtins.list", list, [Opaque(items, list)], {}, [held])[0]
