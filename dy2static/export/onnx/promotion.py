"""An ONNX output has one dtype, so a result whose dtype depends on the data is given one that holds every option."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dy2static.export.capture.saved_function import SavedFunction
from dy2static.export.format.structure import Fixed, Nest, OneOf, Rows, Slot, Structure
from dy2static.export.onnx.lowering import element_type
from dy2static.ir import primitives
from dy2static.ir.builder import Builder, constant
from dy2static.ir.passes.cloning import clone_program
from dy2static.ir.program import Constant, Value
from dy2static.ir.types import DType, ListType, TensorType, computed_type, type_of


def with_one_dtype_each(snapshot: SavedFunction) -> SavedFunction:
    program = clone_program(snapshot.program)
    return replace(snapshot, program=program, result=_promoted(snapshot.result, Builder(program)))


def _promoted(result: Structure, builder: Builder) -> Structure:
    """The same result, where each choice between numbers, or arrays of one rank, has become a new output."""
    if isinstance(result, Nest):
        return replace(result, parts={key: _promoted(part, builder) for key, part in result.parts.items()})
    if isinstance(result, Rows):
        return replace(result, item=_promoted(result.item, builder))
    outputs = builder.program.body.yields
    options = [_value_of(option, outputs) for option in result.options] if isinstance(result, OneOf) else []
    found = [option for option in options if option is not None]
    if not isinstance(result, OneOf) or len(found) < len(options):
        return result
    tag = outputs[result.tag.index]
    ranks = {element_type(option.type).ndim for option in found if not isinstance(option, Constant)}
    if isinstance(tag.type, ListType):
        if ranks - {element_type(tag.type).ndim}:
            return result
        outputs.append(_promote_column(builder, tag, found))
    elif len({option.tensor.ndim for option in found}) == 1:
        outputs.append(_chosen(builder, tag, found, _common_dtype(found)))
    else:
        return result
    return Slot(len(outputs) - 1)


def _value_of(option: Structure, outputs: Sequence[Value]) -> Value | None:
    if isinstance(option, Slot):
        value = outputs[option.index]
        return value if isinstance(getattr(value.type, "item", value.type), TensorType) else None
    is_number = isinstance(option, Fixed) and isinstance(type_of(option.value), TensorType)
    return constant(option.value) if is_number and np.asarray(option.value).dtype.kind in "bifc" else None  # type: ignore[union-attr]


def _common_dtype(options: Sequence[Value]) -> DType:
    """A constant, such as the 0 that a sum starts from, widens it only if it has to."""
    known = [option.data for option in options if isinstance(option, Constant)]
    dtypes = [element_type(option.type).dtype for option in options if not isinstance(option, Constant)]
    dtype = np.result_type(*dtypes or known)
    with np.errstate(all="ignore"):
        return np.result_type(dtype, *(each.dtype for each in known if each.real.astype(dtype) != each))


def _chosen(builder: Builder, tag: Value, options: Sequence[Value], dtype: DType, place: int = 0) -> Value:
    """To ONNX, a number and an array with no axes are the same."""
    option = options[place]
    if place == len(options) - 1:
        is_boxed = option.tensor.is_array and not option.tensor.ndim
        return builder.emit(primitives.cast, builder.emit(primitives.item, option) if is_boxed else option, dtype=dtype)
    test = builder.emit(primitives.elementwise, tag, constant(place), function="equal")
    return builder.branch(
        test,
        lambda: [_chosen(builder, tag, options[: place + 1], dtype, place)],
        lambda: [_chosen(builder, tag, options, dtype, place + 1)],
    )[0]


def _promote_column(builder: Builder, tags: Value, options: Sequence[Value]) -> Value:
    """For the items of a list, which are numbers or rows of them."""
    dtype, emit = _common_dtype(options), builder.emit

    def promoted(index: Value) -> Value:
        tag, *items = (x if isinstance(x, Constant) else emit(primitives.list_get, x, index) for x in (tags, *options))
        item, *others = (emit(primitives.cast, each, dtype=dtype) for each in items)
        for place, other in enumerate(others, 1):
            is_chosen = emit(primitives.elementwise, tag, constant(place), function="equal")
            item = emit(primitives.elementwise, is_chosen, other, item, function="where")
        return item

    return builder.list_like(tags, computed_type(dtype, element_type(tags.type).shape), promoted)
