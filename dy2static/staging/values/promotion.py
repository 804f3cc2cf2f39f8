"""The array that NumPy makes of a sequence whose numbers have types that depend on the path taken.

`np.array([max(0, v) for v in x])` is int64 if no `v` is positive, and float64 otherwise. A call is staged once for
each dtype that can come out, rather than once for each combination of the numbers' types.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.common.trees import leaves, map_leaves, varying
from dy2static.ir import primitives
from dy2static.ir.library import record_of
from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, INT64, DType, TensorType
from dy2static.ops.core.arrays import item_type
from dy2static.ops.core.casting import as_dtype, cast, store_as
from dy2static.ops.core.integers import all_of, any_of
from dy2static.ops.core.standins import RunTimeList
from dy2static.ops.core.ufuncs import choose
from dy2static.ops.lookup import qualified_name
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.values import numbers
from dy2static.staging.values.abstract_values import AbstractTensor, AbstractValue, Compound, Either, number_options
from dy2static.staging.values.choices import Choice, is_number, resolve, resolve_nested

FEW_CHOICES = 2  # this many in one sequence are still resolved one by one
_JOINING = (np.array, np.asarray, np.stack, np.concatenate, np.hstack, np.vstack, np.dstack, np.column_stack)
_REDUCING = (np.sum, np.prod, np.mean, np.average, np.median, np.std, np.var, np.min, np.max)


def call(function: Any, staged: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`staged(*args, **kwargs)`, for a library's function, which takes a sequence of numbers for an array."""
    keeps_items = record_of(qualified_name(function) or "").keeps_items
    if not keeps_items:
        args, kwargs = tuple(map(_plain, args)), {key: _plain(each) for key, each in kwargs.items()}
    is_conversion = function in (np.array, np.asarray)
    dtype = kwargs.get("dtype", (*args, None, None)[1] if is_conversion else None)
    if is_conversion and dtype is not None:
        args = (*(stored_as(dtype, nest) for nest in args[:1]), *args[1:])
    if function in (math.hypot, math.dist, math.fsum):
        args = tuple(map(_as_floats, args))
    joins_arrays = function in (*_JOINING, *_REDUCING) and dtype is None
    for key, operand in () if keeps_items else (*enumerate(args), *kwargs.items()):
        if _is_mixed(operand, with_arrays=joins_arrays and key == 0):
            return _promoted(operand, varying(key, functools.partial(call, function, staged), args, kwargs))
    return staged(*args, **kwargs)


def _plain(nest: Any) -> Any:
    """Named tuples and deques that hold choices become tuples and lists, in which those are looked for."""
    if isinstance(nest, RunTimeList) and _mixes_sequences(nest):
        return run_prelude(prelude.mapped, _as_tuples, nest)
    is_named = isinstance(nest, tuple) and hasattr(type(nest), "_fields")
    if not (is_named or type(nest) in (tuple, list, collections.deque)):
        return nest
    has_choice = any(isinstance(part, Choice) for part in objects.reachable(nest))
    return (tuple if isinstance(nest, tuple) else list)(map(_plain, nest)) if has_choice else nest


def _mixes_sequences(items: Any) -> bool:
    """Whether a list that grows holds lists in some places and tuples in others, which NumPy takes alike."""
    choices = (
        [] if isinstance(items, _Promoted) else [aval for aval in items.aval.item.walk() if isinstance(aval, Either)]
    )
    classes = ({each.layout.cls for each in choice.options if isinstance(each, Compound)} for choice in choices)
    return any(each == {list, tuple} for each in classes)


def _as_tuples(item: Any) -> Any:
    if isinstance(item, Choice) and not is_number(item):
        return item.apply(_as_tuples)
    return tuple(map(_as_tuples, item)) if type(item) in (list, tuple) else item


def join(key: Any, function: Callable[[Any], Any]) -> Any:
    """`function(key)` for `np.r_`. Python's numbers are weak there, which matters only beside narrower dtypes."""
    is_flat = type(key) is tuple and not any(type(part) in (slice, list, tuple) for part in key)
    is_mixed = is_flat and _is_mixed(key, with_arrays=True)
    is_wide = is_mixed and all({INT64, FLOAT64}.issuperset(dtypes) for dtypes in _alternatives(key))
    return _promoted(key, function) if is_wide else resolve_nested(key, function)


def _as_floats(given: Any) -> Any:
    if isinstance(given, Iterator):
        given = current().call(list)(given)
    if type(given) in (tuple, list):
        return type(given)(map(_as_floats, given))
    is_real = isinstance(given, Choice) and is_number(given) and all(t.dtype.kind != "c" for t in given.number_types())
    return given.apply(lambda number: current().call(float)(number)) if is_real else given


def stored_as(dtype: Any, nest: Any) -> Any:
    """Tuples or lists with each choice of numbers as an array of this dtype would hold it."""

    def stored(leaf: Any) -> Any:
        is_mixed = isinstance(leaf, Choice) and is_number(leaf)
        return leaf.apply(lambda number: cast(store_as(number, as_dtype(dtype)), as_dtype(dtype))) if is_mixed else leaf

    has_choice = type(nest) in (tuple, list) and any(isinstance(leaf, Choice) for leaf in leaves(nest))
    return map_leaves(stored, nest, plain=True) if has_choice and not isinstance(dtype, Choice) else nest


def store(array: ops.Symbol | ops.Flat, values: Any, write: Callable[[Any], Any]) -> Any:
    """`write(values)`, which stores them in the array."""
    if isinstance(values, RunTimeList) and _is_mixed(values):
        return _promoted(values, write)
    return resolve_nested(
        stored_as(array.value.dtype, _plain(values)) if isinstance(array, ops.Symbol) else values, write
    )


def _is_mixed(operand: Any, *, with_arrays: bool = False) -> bool:
    if isinstance(operand, RunTimeList):
        return not isinstance(operand, _Promoted) and len(_joint_dtypes(operand)) > 1 and not current().plan.one_dtype
    parts = list(leaves(operand)) if type(operand) in (tuple, list) else []
    has_many = sum(isinstance(part, Choice) for part in parts) > FEW_CHOICES
    return has_many and all(is_number(part) or (with_arrays and _is_real_array(part)) for part in parts)


def _is_real_array(part: Any) -> bool:
    options = part.all_options() if isinstance(part, Choice) else [part]
    return all(type(option) is ops.Symbol and option.value.dtype.kind != "c" for option in options)


def promotable_options(aval: AbstractValue) -> list[AbstractTensor]:
    """The abstract value of each type that a number may have, or of each dtype that a real array may have."""
    options = aval.options if isinstance(aval, Either) else [aval]
    arrays = [each for each in options if isinstance(each, AbstractTensor) and each.type.dtype.kind != "c"]
    shapes = {replace(each, type=each.type.with_dtype(FLOAT64)).signature(lambda dim: None) for each in arrays}
    return number_options(aval) or (arrays if len(arrays) == len(options) and len(shapes) == 1 else [])


def _promoted(sequence: Any, function: Callable[[Any], Any]) -> Any:
    """`function` of the sequence with all of its numbers in the dtype of its array."""

    def staged_for(dtype: DType) -> Any:
        if isinstance(sequence, RunTimeList):
            return function(_Promoted(sequence, dtype))
        return function(map_leaves(lambda number: _in_dtype(number, dtype), sequence))

    def among(dtypes: list[DType]) -> Any:
        *narrower, widest = dtypes
        if not narrower:
            return staged_for(widest)
        test = _needs_more_than(narrower, sequence)
        return current().split(test, lambda: staged_for(widest), lambda: among(narrower), (None, None))

    return among(_joint_dtypes(sequence))


def _in_dtype(number: Any, dtype: DType) -> Any:
    if isinstance(number, Choice) and is_number(number):
        return ops.wrap(number.as_type(TensorType(dtype)))
    return resolve(number, lambda each: cast(each, dtype))


class _Promoted(RunTimeList):
    """A list, on a path where its array is known to have this dtype."""

    __slots__ = ("_dtype", "_items", "python_type")
    python_type: type

    def __init__(self, items: Any, dtype: DType) -> None:
        self._items, self._dtype, self.python_type = items, dtype, items.python_type

    def as_operand(self) -> Value:
        return current().materialize(self._items)

    def length(self) -> ops.Result:
        return self._items.length()

    def columns(self) -> Any:
        return self._items.columns(self._dtype)


def _alternatives(sequence: Any) -> Iterator[list[DType]]:
    """The dtypes that each number, or each column of a growing list, may have."""
    if not isinstance(sequence, RunTimeList):
        for leaf in leaves(sequence):
            options = leaf.options().values() if isinstance(leaf, Choice) else [leaf]
            yield [ops.to_value(option).dtype for option in options]
        return
    pending: list[AbstractValue] = [sequence.aval.item]  # type: ignore[attr-defined]
    while pending:
        aval = pending.pop()
        if tensors := promotable_options(aval) or ([aval] if isinstance(aval, AbstractTensor) else []):
            yield [tensor.type.dtype for tensor in tensors]
        elif not isinstance(aval, Either):
            pending += aval.inner()


def _joint_dtypes(sequence: Any) -> list[DType]:
    """Those that its array can have, narrowest first."""
    joint: set[DType] = set()
    for dtypes in _alternatives(sequence):
        own = set(dtypes)
        for _ in dtypes if isinstance(sequence, RunTimeList) else ():  # a column can hold several of them at once
            own = _promotions(own, own)
        joint = _promotions(joint, own) if joint else own
    return sorted(joint, key=numbers.breadth)


def _promotions(some: Iterable[DType], others: Iterable[DType]) -> set[DType]:
    return {np.promote_types(a, b) for a in some for b in others}


def _needs_more_than(dtypes: list[DType], sequence: Any) -> ops.Boolean:
    """Whether none of these is the dtype of its array. An empty list counts as the widest, which is mostly float64."""
    has_items = sequence.length() > 0 if isinstance(sequence, RunTimeList) else True
    return ops.logical_not(all_of([has_items, any_of(_all_fit(dtype, True, sequence) for dtype in dtypes)]))


def _all_fit(dtype: DType, so_far: ops.Boolean, part: Any) -> Any:
    if isinstance(part, RunTimeList):
        return run_prelude(prelude.fold, functools.partial(_all_fit, dtype), part, so_far)
    if isinstance(part, (tuple, list)):
        return functools.reduce(functools.partial(_all_fit, dtype), part, so_far)
    return all_of([so_far, resolve(part, lambda each: np.promote_types(ops.to_value(each).dtype, dtype) == dtype)])


def array_dtype(items: RunTimeList) -> DType:
    """The widest dtype that the array of a list can have, after a check that it has it."""
    *narrower, widest = _joint_dtypes(items)
    ops.require(
        not narrower or _needs_more_than(narrower, items),
        ConversionError,
        f"This list holds no {widest} this time, so NumPy makes of it an array of another dtype than compiled.",
        fix="give its numbers one type, as in `0.0` beside floats.",
    )
    return widest


def promoted_column(number: Either, columns: list[Value], dtype: DType) -> Value:
    """One column in this dtype, from the tags and payloads of a list's numbers, rows of numbers or arrays."""
    builder, (tags, *payloads) = current().builder, columns
    dtypes = [option.type.dtype for option in promotable_options(number)]
    if dtype in dtypes and number_options(number):
        return payloads[dtypes.index(dtype)]

    def promoted(index: Value) -> Value:
        values = [builder.emit(primitives.list_get, column, index) for column in columns]
        if not number_options(number):
            return ops.to_value(_in_dtype(number.rebuild(iter(values)), dtype))
        tag, item, *others = map(ops.wrap, values)
        item = cast(item, dtype)
        for place, other in enumerate(others, 1):
            item = choose(tag == place, cast(other, dtype), item)
        return ops.to_value(item)

    return builder.list_like(tags, item_type(payloads[0]).with_dtype(dtype), promoted)
