"""The host ops that ONNX can express, by name: as nodes, or as the Program of a function in `recipes`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.errors import ConversionError
from dy2static.export.onnx import elementwise, folds, recipes
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.graph import Inexpressible
from dy2static.export.snapshot import take_snapshot
from dy2static.ir.builder import constant
from dy2static.ir.functional import functionalize
from dy2static.ir.host import Operand, fill
from dy2static.ir.passes import optimize
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.spec import InputSpec, type_spec
from dy2static.ir.types import DTYPES, FLOAT64, ListType, TensorType
from dy2static.ops.hosting import leaves, map_leaves


@dataclass(frozen=True)
class Replacement:
    """A block with no writes that computes the op's results from these values."""

    body: Block
    arguments: list[Value]


def _sort_order(op: Op, a: Parts, axis: int | None) -> tuple[Parts, Any, int]:
    a, axis = (tuple(part.reshaped([-1]) for part in a), 0) if axis is None else (a, axis)
    return a, folds.stable_order(a, axis), axis


def _sort(op: Op, a: Parts, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Parts:
    (flat,), order, axis = _sort_order(op, a, axis)
    return (flat.then("GatherElements", order, axis=axis),)


def _argsort(op: Op, a: Parts, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Parts:
    if not stable and kind not in ("stable", "mergesort") and op.position:
        message = (
            "np.argsort leaves the order of equal elements open, and the ONNX model keeps them in their order. "
            'Pass kind="stable" to have NumPy do the same.'
        )
        warnings.warn_explicit(message, UserWarning, op.position.file, op.position.line)
    return (_sort_order(op, a, axis)[1],)


def _joined(op: Op, arrays: Parts, axis: int, *, is_new: bool) -> Parts:
    if axis is None or not arrays[0].is_sequence:
        raise Inexpressible(f"`{op.attrs['call'].name}` with these arguments")
    whole = tuple(part.then("ConcatFromSequence", axis=axis, new_axis=int(is_new)) for part in arrays)
    return elementwise.cast(whole, op.result.dtype)


def _item_rank(op: Op) -> int:
    items = op.operands[0].type
    return items.item.ndim if isinstance(items, ListType) and isinstance(items.item, TensorType) else 0


def _special(name: str) -> Callable[..., Parts]:
    return lambda op, x: elementwise.apply(f"scipy.special.{name}", [elementwise.cast(x, FLOAT64)], FLOAT64)


_DIRECT: dict[str, Callable[..., Parts]] = {
    "numpy.sort": _sort,
    "numpy.argsort": _argsort,
    "numpy.concatenate": lambda op, arrays, axis=0, **typing: _joined(op, arrays, axis, is_new=False),
    "numpy.stack": lambda op, arrays, axis=0, **typing: _joined(op, arrays, axis, is_new=True),
    "numpy.array": lambda op, arrays, **typing: _joined(op, arrays, 0, is_new=True),
    "numpy.vstack": lambda op, arrays, **typing: _joined(op, arrays, 0, is_new=_item_rank(op) < 2),
    "numpy.hstack": lambda op, arrays, **typing: _joined(op, arrays, int(_item_rank(op) > 1), is_new=False),
    "numpy.column_stack": lambda op, arrays: _joined(op, arrays, 1, is_new=_item_rank(op) < 2),
    "numpy.ndarray.tolist": lambda op, a: elementwise.cast(a, op.result.type.item.dtype),
    "math.erf": _special("erf"),
    "math.erfc": _special("erfc"),
}


def lower(op: Op, read: Callable[[Value], Parts]) -> Sequence[Parts] | Replacement:
    call = op.attrs["call"]
    # A list of numbers is already a vector.
    direct = None if call.name == "numpy.array" and not _item_rank(op) else _DIRECT.get(call.name)
    function = direct or recipes.RECIPES.get(call.name)
    if function is None:
        raise Inexpressible(
            f"`{call.name}`, which runs in Python", *["leave it out when exporting."] * (not op.results)
        )
    try:
        bound = inspect.signature(function).bind(*[op] * bool(direct), *call.args, **call.kwargs)
    except TypeError:
        raise Inexpressible(f"`{call.name}` with these arguments") from None
    bound.apply_defaults()
    if direct is None:
        return _staged(op, function, list(bound.arguments.values()))
    _, first, *options = bound.arguments.values()
    if not isinstance(first, Operand) or any(isinstance(leaf, Operand) for leaf in leaves(options)):
        raise Inexpressible(f"`{call.name}` with these arguments")
    return [direct(op, *fill(bound.args[1:], list(map(read, op.operands))), **bound.kwargs)]


def _staged(op: Op, recipe: Callable[..., Any], arguments: list[Any]) -> Replacement:
    name = op.attrs["call"].name
    values: dict[str, Value] = {}

    def as_spec(leaf: Any) -> Any:
        if not isinstance(leaf, Operand) and not (isinstance(leaf, (np.ndarray, np.generic)) and leaf.dtype in DTYPES):
            return leaf
        label = f"operand{len(values)}"
        value = values[label] = op.operands[leaf.index] if isinstance(leaf, Operand) else constant(leaf)
        if isinstance(value.type, ListType) and isinstance(value.type.item, TensorType) and not _item_rank(op):
            return InputSpec([None], value.type.item.dtype, label)
        if not isinstance(value.type, TensorType) or value.dtype.kind == "c":
            raise Inexpressible(f"`{name}` of {value.type}")
        return type_spec(value.type, label)

    try:
        snapshot = take_snapshot(recipe, map_leaves(as_spec, arguments), numbers_as_inputs=False)
    except (NotImplementedError, ConversionError) as error:
        raise Inexpressible(f"`{name}` with these arguments") from error
    body = functionalize(optimize(snapshot.program, inputs_overlap=False)).program.body
    return Replacement(body, [values[str(param.name)] for param in body.params])
