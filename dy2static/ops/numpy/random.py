"""Random numbers: host ops with effects, which draw from the real generator in the order of the source."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.types import FLOAT64, INT64, OBJECT, DType, TensorType, Type, array_type
from dy2static.ops.core.arrays import as_axis, as_operand, as_shape, asarray, flat, reshaped, row
from dy2static.ops.core.broadcasting import common_shape
from dy2static.ops.core.casting import as_dtype, cast, to_python_number
from dy2static.ops.core.emission import axis_length, require_as, shape_of
from dy2static.ops.core.hosting import function_named, host_call
from dy2static.ops.core.integers import as_index, at_least_zero, product
from dy2static.ops.core.layout import in_unknown_order
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.standins import Opaque, RunTimeList
from dy2static.ops.core.symbols import Symbol, concrete, flag, is_array, tensor_of, to_value
from dy2static.ops.core.tracing import current, open_gradients, refuse
from dy2static.ops.core.types import Array, ArrayLike, Flag, Integer, Shape, ShapeLike, xp
from dy2static.ops.numpy import creation

_REALS = str.split(
    """beta chisquare exponential f gamma gumbel laplace logistic lognormal noncentral_chisquare noncentral_f normal
    pareto power random random_sample rayleigh standard_cauchy standard_exponential standard_gamma standard_normal
    standard_t triangular uniform vonmises wald weibull"""
)
_COUNTS = str.split("binomial geometric hypergeometric logseries negative_binomial poisson zipf integers randint")
# For draws of vectors: their dtype, and the parameter that is as long as one.
_VECTORS = {
    "dirichlet": (FLOAT64, "alpha"),
    "multivariate_normal": (FLOAT64, "mean"),
    "multinomial": (INT64, "pvals"),
    "multivariate_hypergeometric": (INT64, "colors"),
}
_NOT_PARAMETERS = ("self", "size", "dtype", "out", "method", "endpoint")
_GENERATORS = ("Generator", "RandomState", "SeedSequence", "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _array_of(dtype: DType, shape: Shape) -> TensorType:
    return array_type(dtype, tuple(to_value(length).extent for length in shape))


def _integer(owner: type) -> DType:
    """A `RandomState` draws C longs, which have 32 bits on Windows."""
    return np.dtype("long") if owner is np.random.RandomState else INT64


def _operand(given: dict[str, Any], name: str) -> Any:
    """A parameter as a number or an array, which is then also what is passed."""
    given[name] = as_operand(given[name])
    return given[name]


def _size(given: dict[str, Any]) -> Shape | None:
    if given.get("size") is not None:
        given["size"] = as_shape(given["size"])
    size: Shape | None = given.get("size")
    return size


def _elementwise_draw(owner: type, name: str, given: dict[str, Any]) -> TensorType:
    size = _size(given)
    names = [each for each, value in given.items() if each not in _NOT_PARAMETERS and value is not None]
    shape = common_shape([shape_of(_operand(given, each)) for each in names]) if size is None else size
    dtype = as_dtype(given["dtype"]) if "dtype" in given else FLOAT64 if name in _REALS else _integer(owner)
    if given.get("dtype") is int:
        dtype = _integer(owner)
    if size is not None or shape:
        return _array_of(dtype, shape)
    if name in ("integers", "randint"):
        options = {"dtype": given["dtype"]} if "dtype" in given else {}
        return tensor_of(getattr(owner(np.random.PCG64(0)), name)(1, **options))
    return tensor_of(0.0 if name in _REALS else 0)


def _vector_draw(owner: type, name: str, given: dict[str, Any]) -> TensorType:
    dtype, parameter = _VECTORS[name]
    *batch, width = shape_of(_operand(given, parameter)) or (1,)
    size = _size(given)
    if size is None:
        size = common_shape([tuple(batch), shape_of(_operand(given, "n")) if "n" in given else ()])
    return _array_of(_integer(owner) if dtype == INT64 else dtype, (*size, width))


def _choice(owner: type, name: str, given: dict[str, Any]) -> TensorType:
    pool, size = tensor_of(_operand(given, "a")), _size(given)
    if not pool.shape:
        if size is not None:
            return _array_of(_integer(owner), size)
        return tensor_of(
            owner(np.random.PCG64(0)).choice(1, replace=concrete(given.get("replace", True), "as `replace`"))
        )
    axis = as_axis(given.get("axis", 0), pool.ndim)
    lengths = shape_of(given["a"])
    shape = (*lengths[:axis], *(size or ()), *lengths[axis + 1 :])
    return TensorType(pool.dtype) if size is None and not shape else _array_of(pool.dtype, shape)


def _permutation(owner: type, name: str, given: dict[str, Any]) -> TensorType:
    x = _operand(given, "x")
    return tensor_of(x) if is_array(x) else _array_of(_integer(owner), (at_least_zero(as_index(x)),))


def _shuffle_list(items: Any, shuffle: Callable[[Any], None]) -> None:
    """A list is shuffled with the same draws as an array of its length."""
    staged = current().call
    order = creation.arange(staged(len)(items))
    shuffle(order)
    before = staged(list)(items)
    current().collect(
        order.size,
        lambda at: staged(operator.setitem)(items, at, staged(operator.getitem)(before, row(order, at))) or 0,
    )


_RULES: dict[str, Callable[[type, str, dict[str, Any]], TensorType | None]] = {
    **dict.fromkeys(_REALS + _COUNTS, _elementwise_draw),
    **dict.fromkeys(_VECTORS, _vector_draw),
    "choice": _choice,
    **dict.fromkeys(["permutation", "permuted"], _permutation),
    **dict.fromkeys(["shuffle", "seed"], lambda owner, name, given: None),
}


def _draw(path: str, owner: type, *args: Any, **kwargs: Any) -> Any:
    function, name = function_named(path), path.rpartition(".")[2]
    if name in ("rand", "randn"):
        receiver = args[: path.count("RandomState")]
        shape = as_shape(args[len(receiver) :])
        result = _array_of(FLOAT64, shape) if shape else tensor_of(0.0)
        return Symbol(host_call(path, function, (*receiver, *shape), kwargs, [result], effects=True)[0])
    bound = inspect.signature(function).bind(*args, **kwargs)
    given = bound.arguments
    if name == "shuffle" and isinstance(given["x"], (list, RunTimeList)):
        _shuffle_list(given["x"], functools.partial(_draw, path, owner, *[given["self"]] if "self" in given else []))
        return None
    if name in _BY_DRAWS:
        receiver = (given["self"],) if "self" in given else ()

        def draw(method: str, *parameters: Any, **options: Any) -> Any:
            return _draw(path.removesuffix(name) + method, owner, *receiver, *parameters, **options)

        with contextlib.suppress(Unsupported):
            return _BY_DRAWS[name](draw, owner, *args[len(receiver) :], **kwargs)
    result_type = _RULES[name](owner, name, given)
    target = given["x"] if name == "shuffle" else given.get("out")
    writes = [] if target is None else [target]
    if writes and not is_array(target):
        refuse(f"`{name}` can write only to an array in compiled code.", "make it an array.")
    types = [] if result_type is None or writes else [result_type]
    results = host_call(path, function, bound.args, bound.kwargs, types, effects=True, writes=writes)
    if not results:
        return given.get("out")
    drawn = Symbol(results[0])
    return in_unknown_order(drawn) if _RULES[name] in (_choice, _permutation) and tensor_of(drawn).ndim > 1 else drawn


def _choice_by_draws(
    draw: Callable[..., Any],
    owner: type,
    a: Any,
    size: ShapeLike | None = None,
    replace: Flag = True,
    p: ArrayLike | None = None,
    axis: Integer = 0,
    shuffle: Flag = True,
) -> Any:
    """`choice` with replacement, as the simpler draws that NumPy makes for it, so that the stream is the same.

    `draw(name, ...)` stages another method of the same generator, whose class is `owner`.
    """
    if not flag(replace):
        raise Unsupported
    are_words = isinstance(a, (list, tuple)) and size is None and {type(item) for item in a} == {str}
    pool: Any = len(a) if are_words else as_operand(a)
    rank = tensor_of(pool).ndim
    is_legacy = owner is np.random.RandomState
    if (rank > 1 and is_legacy) or (not rank and tensor_of(pool).dtype.kind not in "iu"):
        raise Unsupported
    lengths = None if size is None else as_shape(size)
    if lengths == ():
        raise Unsupported
    axis = as_axis(axis, rank) if rank else 0
    count = axis_length(pool, axis) if rank else as_index(pool)
    example = owner(np.random.PCG64(0)).choice
    require_as((count > 0) | (product(lengths or ()) == 0), example, [] if rank else 0)

    if p is None:
        index = draw("randint" if is_legacy else "integers", 0, count, size=lengths)
    else:
        bounds = _upper_bounds(asarray(p), count, example)
        drawn = draw("random", size=lengths)
        index = xp.searchsorted(bounds, flat(drawn) if is_array(drawn) else drawn, side="right")
        index = reshaped(index, shape_of(drawn)) if is_array(drawn) else index
    if rank:
        return xp.take(pool, index, axis)
    if are_words:
        return current().call(operator.getitem)(tuple(map(np.str_, a)), index)
    return cast(index, _integer(owner)) if is_array(index) else to_python_number(index, int)


def _upper_bounds(p: Array, count: Integer, example: Callable[..., Any]) -> Array:
    """Where each option's share of the unit interval ends. `example` raises NumPy's own errors."""
    if p.ndim != 1 or p.dtype.kind == "c":
        raise Unsupported
    require_as(p.size == count, example, 2, None, True, [1.0])
    running = xp.cumsum(p, dtype=FLOAT64)
    total = xp.sum(p, dtype=FLOAT64)
    slack = np.finfo(p.dtype if p.dtype.kind == "f" else FLOAT64).eps ** 0.5
    for holds, bad in ((total == total, [np.nan, 1]), (~xp.any(p < 0), [-1, 2]), (abs(total - 1) <= slack, [1, 1])):
        require_as(holds, example, 2, None, True, bad)
    return running / running[-1]


def _parameter_arrays(size: ShapeLike | None, *parameters: ArrayLike) -> tuple[Shape, list[Any]]:
    """The shape of a draw, and its parameters. NumPy takes far longer to check arrays of those than to draw."""
    operands = list(map(as_operand, parameters))
    tensors = list(map(tensor_of, operands))
    if open_gradients.get() or getattr(current(), "tensors", None):  # no draw has a gradient, whatever its shape
        raise Unsupported
    if not any(each.ndim for each in tensors) or any(each.dtype.kind == "c" for each in tensors):
        raise Unsupported
    shape = common_shape(list(map(shape_of, operands))) if size is None else as_shape(size)
    stated = _array_of(FLOAT64, shape).shape
    if size is not None and any(each.ndim and each.shape != stated[-each.ndim :] for each in tensors):
        raise Unsupported
    return shape, [cast(asarray(each), FLOAT64) for each in operands]


def _normal_by_draws(
    draw: Callable[..., Any], owner: type, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: ShapeLike | None = None
) -> Any:
    shape, (centre, spread) = _parameter_arrays(size, loc, scale)
    require_as(~xp.any(xp.signbit(spread) & (spread == spread)), owner(np.random.PCG64(0)).normal, 0, [-1.0])
    return centre + spread * draw("standard_normal", shape)


def _uniform_by_draws(
    draw: Callable[..., Any], owner: type, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: ShapeLike | None = None
) -> Any:
    shape, (start, end) = _parameter_arrays(size, low, high)
    width, example = end - start, owner(np.random.PCG64(0)).uniform
    require_as(xp.all(xp.isfinite(width)), example, 0, [np.inf])
    if owner is np.random.Generator:
        require_as(~xp.any(xp.signbit(width)), example, 0, [-1.0])
    return start + width * draw("random", shape)


_BY_DRAWS: dict[str, Callable[..., Any]] = {
    "choice": _choice_by_draws,
    "normal": _normal_by_draws,
    "uniform": _uniform_by_draws,
}


def _construct(name: str, made: type, *args: Any, **kwargs: Any) -> Opaque:
    path = f"numpy.random.{name}"
    return Opaque(host_call(path, function_named(path), args, kwargs, [OBJECT], effects=True)[0], made)


def _spawn(owner: type, parent: Any, n_children: Any) -> list[Opaque]:
    count, path = concrete(as_index(n_children), "as the number of children"), f"numpy.random.{owner.__name__}.spawn"
    (made,) = host_call(path, function_named(path), (parent, count), {}, [OBJECT], effects=True)
    pick = functools.partial(host_call, "operator.getitem", operator.getitem, kwargs={}, result_types=[OBJECT])
    return [Opaque(pick((Opaque(made, list), at))[0], owner) for at in range(count)]


def _get_state(path: str, *args: Any, legacy: Flag = True) -> tuple[Any, ...]:
    if not flag(legacy):
        refuse("The state of a generator can be compiled only as a tuple.", "leave out `legacy`.")
    types: list[Type] = [OBJECT, array_type(np.dtype(np.uint32), (624,)), *map(tensor_of, (0, 0, 0.0))]
    name, *numbers = host_call(f"library {path}", function_named(path), args, {}, types, effects=True)
    return Opaque(name, object), *map(Symbol, numbers)


def _set_state(path: str, *args: Any, **kwargs: Any) -> None:
    host_call(f"library {path}", function_named(path), args, kwargs, [], effects=True)


_enter = functools.partial(implements, module="numpy.random", always_staged=True)
for _prefix, _owner in (
    ("", np.random.RandomState),
    ("RandomState.", np.random.RandomState),
    ("Generator.", np.random.Generator),
):
    for _name in (*_RULES, "rand", "randn"):
        if hasattr(_owner, _name):
            _enter(_prefix + _name)(functools.partial(_draw, f"numpy.random.{_prefix}{_name}", _owner))
for _prefix in ("", "RandomState."):
    for _name, _function in (("get_state", _get_state), ("set_state", _set_state)):
        _enter(_prefix + _name)(functools.partial(_function, f"numpy.random.{_prefix}{_name}"))
for _name in ("ranf", "sample"):
    _enter(_name)(functools.partial(_draw, "numpy.random.random_sample", np.random.RandomState))
for _name in _GENERATORS:
    _enter(_name)(functools.partial(_construct, _name, getattr(np.random, _name)))
for _parent in (np.random.Generator, np.random.SeedSequence):
    _enter(f"{_parent.__name__}.spawn")(functools.partial(_spawn, _parent))
_enter("default_rng")(functools.partial(_construct, "default_rng", np.random.Generator))
