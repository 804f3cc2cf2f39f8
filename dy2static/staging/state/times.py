"""Dates and durations. The Program holds their ticks, as NumPy does, and the unit is known while staging.

Indexing, comparing and the usual arithmetic are integer ops that see to NaT. Other functions are host ops.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.threads import quietly
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir.types import FLOAT64, INT64, Dim, TensorType, type_of
from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.symbols import is_array, sample
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.unpacking import is_augmented
from dy2static.staging.values.array_likes import Indexable
from dy2static.staging.values.choices import COMPARISONS, Forwarding, resolve_nested

_NAT = np.int64(-(2**63))
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod")
# These move ticks and do not look at them. Many give a view.
_MOVING = frozenset({"copy", "flatten", "ravel", "reshape", "squeeze", "transpose", "flip", "roll", "repeat", "take"})
_MOVING |= {"asarray", "asanyarray", "array", "atleast_1d", "tile"}
# These are pure, and give new arrays whose dtypes and ranks do not depend on the data.
_HOSTED = frozenset({"diff", "min", "max", "amin", "amax", "ptp", "sum", "mean", "median", "cumsum", "unique", "where"})
_HOSTED |= {"argsort", "argmin", "argmax", "searchsorted", "concatenate", "isin", "astype", "nanmin", "nanmax"}


def is_time(value: Any) -> bool:
    return type(value) in (np.ndarray, np.datetime64, np.timedelta64) and _is_time_dtype(value.dtype)


def _is_time_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "mM" and dtype.isnative and np.datetime_data(dtype)[0] != "generic"


def _ticks_of(real: Any) -> Any:
    return real.view(INT64)


def loaded(source: Source) -> Times:
    session = current()
    session.guards.require_type(source)
    session.guards.require("{}.dtype == {}", source, source.value.dtype)
    return Times(session.load(source.through(source.label, _ticks_of)), source.value.dtype)


@dataclass(frozen=True)
class _Layout(Layout):
    def make(self, values: Sequence[Any]) -> Any:
        return Times(values[0], self.setting) if isinstance(values[0], StandIn) else values[0].view(self.setting)


def _numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current().call(function)(*args, **kwargs)


class Times(Indexable):
    __slots__ = ("dtype", "ticks")

    def __init__(self, ticks: Any, dtype: np.dtype[Any]) -> None:
        self.ticks, self.dtype = ticks, dtype

    @property
    def python_type(self) -> type:
        return np.ndarray if is_array(self.ticks) else self.dtype.type

    def describe(self) -> str:
        return f"an array of {self.dtype}" if is_array(self.ticks) else f"a {self.dtype}"

    def way_round(self) -> str:
        return 'work on numbers, as in `(t - t[0]) / np.timedelta64(1, "s")`.'

    def packed(self) -> tuple[Layout, Any]:
        return _Layout(Times, (0,), self.dtype), self.ticks

    def length(self) -> Any:
        return ops.length(self.ticks) if is_array(self.ticks) else len(self.dtype.type(0, "s"))

    def __iter__(self) -> Iterator[Any]:
        count = current().count_to_iterate(self.length())
        return (self[place] for place in range(count))

    def __getitem__(self, key: Any) -> Times:
        if not is_array(self.ticks) or any(isinstance(each, Times) for each in leaves(key)):
            self.refuse_use("this subscript")
        return Times(_numpy(operator.getitem, self.ticks, key), self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, Forwarding):
            return value.apply(functools.partial(self.__setitem__, key))  # type: ignore[no-any-return]
        if not is_array(self.ticks) or (ticks := _in_unit(value, self.dtype, self.dtype.kind)) is None:
            self.refuse_use("assigning a value of another unit to it")
        return _numpy(operator.setitem, self.ticks, key, ticks)  # type: ignore[no-any-return]

    def attribute(self, name: str) -> Any:
        if name == "dtype":
            return self.dtype
        if name in ("shape", "ndim", "size"):
            return ops.get_attribute(self.ticks, name)
        if name == "T":
            return Times(ops.get_attribute(self.ticks, name), self.dtype)
        if name in ("astype", "view"):
            return functools.partial(self._converted, name)
        if name in _MOVING and hasattr(self.python_type, name):
            return lambda *args, **kwargs: self._moved(ops.get_attribute(self.ticks, name), args, kwargs)
        if name in _HOSTED and hasattr(self.python_type, name):
            return lambda *args, **kwargs: _hosted(getattr(self.python_type, name), (self, *args), kwargs)
        return super().attribute(name)

    def _converted(self, name: str, /, dtype: Any, **options: Any) -> Any:
        if options or (name == "view" and np.dtype(dtype) != INT64):
            self.refuse_use(f"this `{name}`")
        if np.dtype(dtype) in (INT64, FLOAT64):
            return self.ticks if name == "view" else _numpy(ops.get_attribute(self.ticks, name), dtype)
        return _hosted(getattr(self.python_type, name), (self, dtype), {})

    def _moved(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Times:
        if any(isinstance(each, Times) for each in leaves((args, kwargs))) or {"dtype", "out"} & kwargs.keys():
            self.refuse_use("this call")
        return Times(_numpy(function, *args, **kwargs), self.dtype)

    def call_numpy(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = function.__name__
        name = name if vars(np).get(name) is function else ""
        if args and args[0] is self and name in ("shape", "ndim", "size"):
            return _numpy(function, self.ticks, *args[1:], **kwargs)
        if args and args[0] is self and name in _MOVING and not (name.endswith("array") and args[1:]):
            return self._moved(functools.partial(function, self.ticks), args[1:], kwargs)
        if name == "isnat" and len(args) == 1 and args[0] is self and not kwargs:
            return self.ticks == _NAT
        is_ufunc = isinstance(function, np.ufunc) and len(args) == function.nin
        if (is_ufunc or name in _HOSTED or name == "sort") and "out" not in kwargs:
            return _hosted(function, args, kwargs)
        return super().call_numpy(function, args, kwargs)

    __hash__ = StandIn.__hash__


def _example(value: Any) -> Any:
    if isinstance(value, Times):
        return _example(value.ticks).view(value.dtype)
    if is_array(value):
        return np.ones([1 if extent == 1 else 2 for extent in value.value.tensor.shape], value.value.dtype)
    return sample(value) if isinstance(value, ops.Symbol) else value


def _hosted(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(isinstance(each, Forwarding) for each in leaves((args, kwargs))):
        return resolve_nested((args, kwargs), lambda given: _hosted(function, *given))
    given = list(leaves((args, kwargs)))
    times = next(each for each in given if isinstance(each, Times))
    if any(isinstance(each, StandIn) and not isinstance(each, (Times, ops.Symbol)) for each in given):
        times.refuse_use("this call")
    if any(isinstance(each, ops.Symbol) and each.python_type is bool for each in given):  # which may be an option
        times.refuse_use("this call")
    try:
        example_args, example_kwargs = map_leaves(_example, (args, kwargs))
        result = quietly(function, *example_args, **example_kwargs)
    except Exception as error:
        current().pass_interruption(error)
        times.refuse_use("this call")
    examples = list(result) if type(result) is tuple else [result]
    tensors = [type_of(_ticks_of(each) if is_time(each) else each) for each in examples]
    types = [
        TensorType(each.dtype, tuple(Dim() for _ in each.shape), each.kind)
        for each in tensors
        if isinstance(each, TensorType)
    ]
    if len(types) < len(examples) or any(each is given for each in examples for given in leaves(example_args)):
        times.refuse_use("this call")
    dtypes = [each.dtype if isinstance(each, Times) else None for each in given]
    ticks = map_leaves(lambda each: each.ticks if isinstance(each, Times) else each, (args, kwargs))
    run = functools.partial(_run_on_ticks, function, dtypes)
    values = ops.host_call(f"{function.__name__} of dates or durations", run, ticks, {}, types)
    found = [Times(ops.wrap(v), each.dtype) if is_time(each) else ops.wrap(v) for v, each in zip(values, examples)]
    return tuple(found) if type(result) is tuple else found[0]


def _run_on_ticks(function: Any, dtypes: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    remaining = iter(dtypes)
    args, kwargs = map_leaves(
        lambda each: each if (dtype := next(remaining)) is None else each.view(dtype), (args, kwargs)
    )
    return map_leaves(lambda each: _ticks_of(each) if is_time(each) else each, function(*args, **kwargs))


def _in_unit(value: Any, dtype: np.dtype[Any], kind: str) -> Any:
    """The ticks of a date or duration of this kind. None unless they are in that unit, or known to fit in it."""
    if isinstance(value, Times):
        is_alike = value.dtype.kind == kind and np.datetime_data(value.dtype) == np.datetime_data(dtype)
        return value.ticks if is_alike else None
    if isinstance(value, (np.datetime64, np.timedelta64)) and value.dtype.kind == kind:
        wanted = np.dtype(kind + dtype.str[2:])
        return _ticks_of(value.astype(wanted)) if np.can_cast(value.dtype, wanted, "safe") else None
    return None


def _operate(name: str, left: Any, right: Any) -> Any:
    function, dtype = getattr(operator, name), (left if isinstance(left, Times) else right).dtype
    kinds = "".join(getattr(getattr(side, "dtype", None), "kind", "?") for side in (left, right))
    a, b = (_in_unit(side, dtype, kind) for side, kind in zip((left, right), kinds))
    if a is None or b is None:
        return _hosted(function, (left, right), {})
    is_missing = (a == _NAT) | (b == _NAT)
    if name in COMPARISONS and kinds in ("mm", "MM"):
        return function(a, b) | is_missing if name == "ne" else function(a, b) & ~is_missing
    if (name, kinds) == ("truediv", "mm"):
        return _numpy(np.where, is_missing, np.nan, a / b)[()]
    if (name == "add" and kinds != "MM") or (name == "sub" and kinds != "mM"):
        with np.errstate(all="ignore"):
            ticks = _numpy(np.where, is_missing, _NAT, function(a, b))[()]
        return Times(ticks, np.dtype(("m" if kinds in ("mm", "MM") else "M") + dtype.str[2:]))
    return _hosted(function, (left, right), {})


def _operator(name: str, is_reflected: bool) -> Callable[[Times, Any], Any]:
    def apply(self: Times, other: Any) -> Any:
        if isinstance(other, Forwarding):
            return other.apply(functools.partial(apply, self))
        if is_augmented() and is_array(other if is_reflected else self.ticks):
            self.refuse_use("changing an array in place with it")
        return _operate(name, other, self) if is_reflected else _operate(name, self, other)

    return apply


for _name in (*_ARITHMETIC, *COMPARISONS):
    setattr(Times, f"__{_name}__", _operator(_name, False))
for _name in _ARITHMETIC:
    setattr(Times, f"__r{_name}__", _operator(_name, True))
for _name in ("neg", "abs"):
    setattr(
        Times,
        f"__{_name}__",
        functools.partialmethod(lambda self, f: _hosted(f, (self,), {}), getattr(operator, _name)),
    )
