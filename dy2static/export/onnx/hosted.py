"""The host ops that ONNX can express, by name: as nodes, or as the Program of their definition."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dy2static import definitions
from dy2static.common.errors import Unsupported
from dy2static.common.trees import leaves
from dy2static.export.onnx import elementwise, folds
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.graph import Wire, any_of
from dy2static.ir import memory_checks, primitives
from dy2static.ir.analysis.queries import users_in
from dy2static.ir.functional import Functional, functionalize
from dy2static.ir.host import BUILD, Operand
from dy2static.ir.passes import optimize
from dy2static.ir.passes.raising import with_raises_as_checks, without_warnings
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import COMPLEX128, FLOAT64, INT64, Dim, ListType, TensorType, Type, array_type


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


def settle_unseen_ties(program: Program) -> None:
    """In a Program without writes, make `x[np.argsort(x)]` stable: the order of equal elements cannot show there."""
    yielded = {value for block in program.blocks for value in block.yields}
    users = users_in(program.body)

    def only_indexes(order: Value, x: Value) -> bool:
        return order not in yielded and all(
            user.primitive is primitives.dim
            or (user.primitive is primitives.gather and user.operands == [x, order] and x.tensor.ndim == 1)
            or (user.primitive is primitives.check_index and only_indexes(user.result, x))
            for user in users[order]
        )

    for op in program.body.walk():
        call = op.attrs["call"] if op.primitive is primitives.host else None
        if call and call.name == "numpy.argsort" and only_indexes(op.result, op.operands[0]):
            op.attrs["call"] = replace(call, kwargs={**call.kwargs, "stable": True})


def _joined(op: Op, arrays: Parts, axis: int, *, is_new: bool) -> Parts:
    if axis is None or not arrays[0].is_sequence:
        raise Unsupported()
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


def without_python(program: Program) -> Functional:
    return functionalize(optimize(with_raises_as_checks(without_warnings(program)), inputs_overlap=False))


def lower(op: Op, read: Callable[[Value], Parts], *, is_in_definition: bool) -> Sequence[Parts] | Provided | Block:
    """The results, or a block with no writes that computes them from the operands."""
    call = op.attrs["call"]
    if call.function in (memory_checks.require_apart, memory_checks.require_contiguous):
        return []  # true of any values
    direct = _DIRECT.get(call.name)
    if (call.name == "numpy.array" and not _item_rank(op)) or (call.name == "numpy.fft.fft" and not is_in_definition):
        direct = None  # their definitions hold checks
    if direct is None and not definitions.definition_of(call):
        fixes = [] if op.results else ["leave it out of the function that is exported."]
        if call.record.is_random:
            fixes = ["pass the random numbers in; for dropout, call the Layer's `eval()` first."]
        if call.name == BUILD:
            raise Unsupported("a call that takes a Python object, such as `print` or `sorted`")
        raise Unsupported(f"`{call.name}`, which runs in Python", *fixes)
    with contextlib.suppress(Unsupported):
        if direct is None:
            return without_python(definitions.expand(op, [_as_vector(x.type) for x in op.operands])).program.body
        rule = functools.partial(direct, op)
        first, *options = call.bind(rule).arguments.values()
        if isinstance(first, Operand) and not any(isinstance(leaf, Operand) for leaf in leaves(options)):
            bound = call.bind(rule, list(map(read, op.operands)))
            result = rule(*bound.args, **bound.kwargs)
            return result if isinstance(result, Provided) else [result]
    raise Unsupported(f"`{call.name}` with these arguments")


def _as_vector(type: Type) -> Type:
    """That is how a model holds a list of numbers."""
    item = type.item if isinstance(type, ListType) else None
    return array_type(item.dtype, (Dim(),)) if isinstance(item, TensorType) and not item.ndim else type
