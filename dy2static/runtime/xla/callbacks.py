"""Runs an op in Python, in the middle of an XLA computation."""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback

from dy2static.common.errors import Unsupported
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.program import Op
from dy2static.ir.types import INT64, OBJECT, Dim, DType, Extent, ListType, TensorType, Type, element_of
from dy2static.runtime.interpreter import evaluate
from dy2static.runtime.xla.context import FIRST_ROOM, Context, Overflow
from dy2static.runtime.xla.handover import Caller
from dy2static.runtime.xla.identities import Identities
from dy2static.runtime.xla.layouts import Axis, Packing, pack_all, unpack_all
from dy2static.runtime.xla.values import HANDLE, Padded, Traced, dtype_of

_WORD = np.dtype(np.uint32)
_runs: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()


def _differs(a: Any, b: Any) -> Any:
    if a.dtype.kind == "c":
        return _differs(a.real, b.real) | _differs(a.imag, b.imag)
    return a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")


class Run:
    """One call's share of Python: its objects, and what its callbacks did. They find it by its `token`."""

    _tokens = itertools.count()

    def __init__(self, arguments: Sequence[Any], written: Collection[int]) -> None:
        self.objects, self.identities = list(arguments), Identities(arguments, written)
        self.copies = {at: arguments[at].copy() for at in written}  # XLA may still read one when Python writes to it
        self._published = dict(self.copies)
        self.error: BaseException | None = None
        self.has_acted = False
        self.caller: Caller | None = None
        self.context = contextvars.copy_context()  # for NumPy's print options
        self.token = HANDLE.type(next(self._tokens) % 2**31)
        _runs[int(self.token)] = self

    def publish(self, place: int, contents: Any) -> None:
        """Bring a written argument up to date. What the run has not changed may be another thread's to write."""
        np.copyto(self.objects[place], contents, where=_differs(contents, self._published[place]))
        self._published[place] = contents

    def restored(self, layout: Packing, leaves: Iterator[Any], stated: Type, constants: Sequence[Any]) -> Any:
        """A value as the interpreter would hold it, in memory of its own."""

        def restore(data: Any) -> Any:
            if element == OBJECT:
                return self.objects[data] if data >= 0 else constants[-1 - data]
            return np.array(data) if isinstance(element, TensorType) and element.is_array else data[()]

        element, data = element_of(stated), layout.trimmed(leaves)
        return list(map(restore, data)) if isinstance(stated, ListType) else restore(data)

    def stored(self, value: Any, stated: Type) -> Any:
        """With a handle in place of each object."""
        if isinstance(stated, ListType):
            return [self.stored(item, stated.item) for item in value]
        if stated != OBJECT:
            return value
        self.objects.append(value)
        return HANDLE.type(len(self.objects) - 1)


# JAX narrows 64-bit data on its way to and from a callback unless they are switched on in that thread, so they cross
# as 32-bit words.


def _is_wide(dtype: DType) -> bool:
    return dtype.itemsize >= 8 and dtype != np.complex64


def _narrow_type(shape: tuple[int, ...], dtype: DType) -> Any:
    words = dtype.itemsize // _WORD.itemsize
    return jax.ShapeDtypeStruct(*(((math.prod(shape) * words,), _WORD) if _is_wide(dtype) else (shape, dtype)))


def _narrowed(data: Any) -> Any:
    if not _is_wide(data.dtype):
        return data
    parts = jnp.stack([data.real, data.imag], -1) if data.dtype.kind == "c" else data
    return lax.bitcast_convert_type(parts, _WORD).ravel()


def _widened(words: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    if not _is_wide(dtype):
        return words
    if dtype.kind != "c":
        return lax.bitcast_convert_type(words.reshape(*shape, 2), dtype)
    parts = lax.bitcast_convert_type(words.reshape(*shape, 2, 2), np.float64)
    return lax.complex(parts[..., 0], parts[..., 1])


@dataclass(frozen=True, eq=False)
class _Callback:
    op: Op
    operands: list[Packing]
    results: list[Packing]
    constants: list[Any]

    def __call__(self, token: Any, ok: Any, *words: Any) -> list[Any]:
        run, types = _runs[int(token)], _leaf_types(self.results)
        succeeded, leaves = False, [np.zeros(*leaf_type) for leaf_type in types]
        if np.asarray(ok):
            try:
                runner = run.caller.run if run.caller and self.op.attrs.get("needs_caller") else run.context.copy().run
                succeeded, leaves = True, runner(functools.partial(self._evaluate, run, list(map(np.asarray, words))))
            except BaseException as error:
                run.error = error
        return [np.bool_(succeeded), *(x.reshape(-1).view(_WORD) if _is_wide(x.dtype) else x for x in leaves)]

    def _evaluate(self, run: Run, words: Sequence[Any]) -> list[Any]:
        op, types = self.op, _leaf_types(self.operands)
        leaves = (data.view(dtype).reshape(shape) for data, (shape, dtype) in zip(words, types))
        data = [run.restored(layout, leaves, x.type, self.constants) for layout, x in zip(self.operands, op.operands)]
        for place, tag in op.attrs.get("tags", {}).items():
            data[place] = run.identities.resolved(data[place], data[tag])
        for place, parameter in op.attrs.get("published", {}).items():
            if parameter in run.copies:
                run.publish(parameter, data[place])
        run.has_acted |= _has_effects(op)
        with np.errstate(all="ignore"):
            results = [run.stored(value, result.type) for value, result in zip(evaluate(op, data), op.results)]
        for at, (layout, value) in enumerate(zip(self.results, results)):
            shapes = [np.shape(value)] if layout.rows is None else [(len(value), *np.shape(item)) for item in value]
            for axis, needed in enumerate(map(max, zip(*shapes))):
                if needed > layout.axes[axis].capacity:
                    raise Overflow((op, at, axis), math.prod(layout.shape) // max(layout.shape[axis], 1), needed)
        return [leaf for layout, value in zip(self.results, results) for leaf in layout.padded(value)]


def _leaf_types(layouts: Sequence[Packing]) -> list[tuple[tuple[int, ...], DType]]:
    return [leaf_type for layout in layouts for leaf_type in layout.leaf_types]


def _has_effects(op: Op) -> bool:
    return op.primitive is primitives.host and (op.attrs["call"].effects or "published" in op.attrs)


def result_layouts(c: Context, operands: Sequence[Traced]) -> list[Packing]:
    """A run-time dimension that an operand does not give gets a guess."""
    op, given = c.op, dict[Extent, Axis]()
    for value, x in zip(op.operands, operands):
        if isinstance(x, Padded) and is_array(value):
            given.update(zip(value.tensor.shape, Packing.of(x).axes))
        elif isinstance(x, Padded) and x.data.dtype == INT64 and 0 <= x.high <= max(c.largest_axis, x.low):
            given.setdefault(value.extent, Axis(x.high, x.is_known))

    def layout(at: int, stated: Type) -> Packing:
        shape = (*[Dim()] * isinstance(stated, ListType), *getattr(element_of(stated), "shape", ()))
        unknown = [extent for extent in shape if isinstance(extent, Dim) and extent not in given]
        guess = FIRST_ROOM * c.room_factor if len(unknown) < 3 else FIRST_ROOM
        if len(unknown) == 1:
            guess = max(guess, sum(max(x.data.shape, default=0) for x in operands))
        axes = [
            Axis(extent, is_exact=True)
            if isinstance(extent, int)
            else given.get(extent) or Axis(c.rooms.get((op, at, axis), guess), is_exact=False)
            for axis, extent in enumerate(shape)
        ]
        axes = [replace(axis, is_free=False) for axis in axes]
        return Packing(dtype_of(stated), tuple(axes), 0 if isinstance(stated, ListType) else None)

    return [layout(at, result.type) for at, result in enumerate(op.results)]


def call_back(c: Context, operands: Sequence[Traced], results: list[Packing]) -> tuple[Any, list[Any]]:
    """Whether the op ran without an error, and its results' leaves. Needing the status puts callbacks in order."""
    if c.is_tentative:
        raise Unsupported
    layouts, types = list(map(Packing.of, operands)), _leaf_types(results)
    shapes = [_narrow_type((), np.dtype(bool)), *itertools.starmap(_narrow_type, types)]
    words = map(_narrowed, pack_all(layouts, operands))
    call: Any = io_callback if _has_effects(c.op) else jax.pure_callback
    callback = _Callback(c.op, layouts, results, c.objects)
    succeeded, *narrow = call(callback, shapes, c.token, jnp.logical_and(c.status.ok, c.active), *words)
    return succeeded, [_widened(data, *leaf_type) for data, leaf_type in zip(narrow, types)]


def on_host(c: Context, operands: Sequence[Traced]) -> list[Traced]:
    if c.batch > 1:
        raise Unsupported
    results = result_layouts(c, operands)
    succeeded, leaves = call_back(c, operands, results)
    c.require(succeeded, None)
    if c.when is not None:  # an update in a branch that may not be taken
        leaves = [jnp.where(c.when, new, old) for new, old in zip(leaves, results[0].pack(operands[0]))]
    return unpack_all(results, leaves)
