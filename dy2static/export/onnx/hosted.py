"""The host ops that ONNX can express, by name: as nodes, or as the Program of a function in `recipes`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError, Unsupported
from dy2static.common.trees import leaves, map_leaves
from dy2static.export.capture.saved_function import take_snapshot
from dy2static.export.onnx import elementwise, folds, recipes
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.graph import Wire
from dy2static.export.onnx.raising import with_raises_as_checks
from dy2static.export.onnx.reduced import any_of
from dy2static.ir import memory_checks
from dy2static.ir.builder import constant
from dy2static.ir.functional import functionalize
from dy2static.ir.host import BUILD, Operand, fill
from dy2static.ir.passes import optimize
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.spec import InputSpec, type_spec
from dy2static.ir.types import COMPLEX128, DTYPES, FLOAT64, INT64, ListType, TensorType


@dataclass(frozen=True)
class Replacement:
    """A block with no writes that computes the op's results from these values."""

    body: Block
    arguments: list[Value]


@dataclass(frozen=True)
class Provided:
    """A result that is NumPy's if the test holds. If not, the run fails with the message."""

    result: Parts
    holds: Wire
    otherwise: str


def _sort_order(op: Op, a: Parts, axis: int | None) -> tuple[Parts, Any, int]:
    a, axis = (tuple(part.reshaped([-1]) for part in a), 0) if axis is None else (a, axis)
    return a, folds.stable_order(a, axis), axis


def _sort(op: Op, a: Parts, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Parts:
    (flat,), order, axis = _sort_order(op, a, axis)
    return (flat.then("GatherElements", order, axis=axis),)


def _argsort(
    op: Op, a: Parts, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Parts | Provided:
    (flat,), order, axis = _sort_order(op, a, axis)
    if stable or kind in ("stable", "mergesort"):
        return (order,)
    ordered, length = elementwise.widened(flat).then("GatherElements", order, axis=axis), flat.length(axis)
    earlier, later = ordered.sliced(0, -1, axis), ordered.sliced(1, length, axis)
    is_tied = earlier.equals(later) | ~earlier.equals(earlier)  # NaNs come last
    message = 'the order that np.argsort gives equal elements depends on the CPU; pass kind="stable" to settle it'
    if op.position:
        warnings.warn_explicit(f"A tie fails the run: {message}.", UserWarning, op.position.file, op.position.line)
    return Provided((order,), ~any_of(is_tied), message)


def _joined(op: Op, arrays: Parts, axis: int, *, is_new: bool) -> Parts:
    if axis is None or not arrays[0].is_sequence:
        raise Unsupported(f"`{op.attrs['call'].name}` with these arguments")
    whole = tuple(part.then("ConcatFromSequence", axis=axis, new_axis=int(is_new)) for part in arrays)
    return elementwise.cast(whole, op.result.dtype)


def _item_rank(op: Op) -> int:
    items = op.operands[0].type
    return items.item.ndim if isinstance(items, ListType) and isinstance(items.item, TensorType) else 0


def _fft(op: Op, a: Parts, *, axis: int) -> Parts:
    real, imaginary = (part.then("Unsqueeze", [0, -1]) for part in elementwise.cast(a, COMPLEX128))
    signal = real.graph.joined([real, imaginary], -1)
    is_empty = signal.then("Size", dtype=INT64).equals(0)
    place = 1 + axis % op.result.tensor.ndim  # DFT takes the first axis for a batch
    (spectrum,) = real.graph.branch(is_empty, lambda: [signal], lambda: [signal.then("DFT", axis=place)])
    return elementwise.cast(
        tuple(spectrum.then("Gather", 0).then("Gather", at, axis=-1) for at in (0, 1)), op.result.dtype
    )


def _special(name: str) -> Callable[..., Parts]:
    return lambda op, x: elementwise.apply(f"scipy.special.{name}", [elementwise.cast(x, FLOAT64)], FLOAT64)


_DIRECT: dict[str, Callable[..., Parts | Provided]] = {
    "numpy.sort": _sort,
    "numpy.argsort": _argsort,
    "numpy.concatenate": lambda op, arrays, axis=0, **typing: _joined(op, arrays, axis, is_new=False),
    "numpy.stack": lambda op, arrays, axis=0, **typing: _joined(op, arrays, axis, is_new=True),
    "numpy.array": lambda op, arrays, **typing: _joined(op, arrays, 0, is_new=True),
    "numpy.vstack": lambda op, arrays, **typing: _joined(op, arrays, 0, is_new=_item_rank(op) < 2),
    "numpy.hstack": lambda op, arrays, **typing: _joined(op, arrays, int(_item_rank(op) > 1), is_new=False),
    "numpy.column_stack": lambda op, arrays: _joined(op, arrays, 1, is_new=_item_rank(op) < 2),
    "numpy.ndarray.tolist": lambda op, a: elementwise.cast(a, op.result.type.item.dtype),
    "numpy.fft.fft": _fft,
    "math.erf": _special("erf"),
    "math.erfc": _special("erfc"),
}


def lower(op: Op, read: Callable[[Value], Parts]) -> Sequence[Parts] | Provided | Replacement:
    call = op.attrs["call"]
    if call.function in (memory_checks.require_apart, memory_checks.require_contiguous):
        return []  # true of any values
    direct, recipe = _DIRECT.get(call.name), recipes.RECIPES.get(call.name)
    is_from_recipe = op.position is not None and op.position.file == recipes.__file__
    if (call.name == "numpy.array" and not _item_rank(op)) or (call.name == "numpy.fft.fft" and not is_from_recipe):
        direct = None  # their recipes hold checks
    if direct is None and recipe is None:
        fixes = [] if op.results else ["leave it out of the function that is exported."]
        if call.record.is_random:
            fixes = ["pass the random numbers in; for dropout, call the Layer's `eval()` first."]
        if call.name == BUILD:
            raise Unsupported("a call that takes a Python object, such as `print` or `sorted`")
        raise Unsupported(f"`{call.name}`, which runs in Python", *fixes)
    if direct and (arguments := _bound(direct, op, *call.args, **call.kwargs)):
        _, first, *options = arguments
        if isinstance(first, Operand) and not any(isinstance(leaf, Operand) for leaf in leaves(options)):
            args, kwargs = fill((call.args, dict(call.kwargs)), list(map(read, op.operands)))
            result = direct(op, *args, **kwargs)
            return result if isinstance(result, Provided) else [result]
    if recipe and (arguments := _bound(recipe, *call.args, **call.kwargs)):
        return _staged(op, recipe, arguments)
    raise Unsupported(f"`{call.name}` with these arguments")


def _bound(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
    """A value for each parameter, or nothing if the arguments do not fit."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return []
    bound.apply_defaults()
    return list(bound.arguments.values())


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
        if not isinstance(value.type, TensorType) or (value.dtype.kind == "c" and ".fft." not in name):
            raise Unsupported(f"`{name}` of {value.type}")
        return type_spec(value.type, label)

    try:
        snapshot = take_snapshot(recipe, map_leaves(as_spec, arguments), numbers_as_inputs=False)
    except (NotImplementedError, ConversionError) as error:
        raise Unsupported(f"`{name}` with these arguments") from error
    body = functionalize(optimize(with_raises_as_checks(snapshot.program), inputs_overlap=False)).program.body
    return Replacement(body, [values[str(param.name)] for param in body.params])
