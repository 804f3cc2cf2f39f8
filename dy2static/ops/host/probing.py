"""Host ops for pure functions, whose result types are found by calling them on made-up data.

A type that the data can change is safe to guess, because a host op checks its results whenever it runs.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from dy2static.common.errors import ConversionError, Unsupported
from dy2static.common.threads import quietly
from dy2static.common.trees import entries, leaves, map_leaves, rebuilt
from dy2static.ir.library import Shapes, record_of
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, Dim, Extent, TensorType
from dy2static.ops.core import error_state
from dy2static.ops.core.arrays import SEQUENCES, asarray
from dy2static.ops.core.emission import require
from dy2static.ops.core.hosting import function_named, host_call, is_plain
from dy2static.ops.core.layout import in_order, in_unknown_order
from dy2static.ops.core.registry import IGNORED, compose, signature_of
from dy2static.ops.core.standins import ArrayConvertible, HostObject, Opaque, RunTimeList
from dy2static.ops.core.symbols import Symbol, concrete, is_array, refuse_operand, tensor_of
from dy2static.ops.core.tracing import refuse
from dy2static.ops.core.ufuncs import into
from dy2static.ops.host import real_or_complex

Sizes = dict[Extent, int]
_Restore = Callable[[Any], Extent]  # from a length of the example to the result's extent

NO_TYPE_FIX = "wrap the call in a function declared with `host_op`."
_SMALL = 8  # lengths up to this are probed as they are
_MOST_ELEMENTS = 2**24
_FILLS = ("ramp", "zeros", "ones")
_BIN_RULES = ("auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt")  # the data sets the number of bins


def composed_or_hosted(name: str, composition: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
    """Stage the call as primitives if the composition covers these arguments, and otherwise as a host op."""
    if composition is not None:
        with contextlib.suppress(Unsupported):
            return compose(composition, *args, **{k: v for k, v in kwargs.items() if k not in IGNORED.get(name, ())})
    if record_of(name).is_known_only:
        refuse(f"`{name}` cannot be compiled for these arguments.", "call it outside the compiled function.")
    return call(name, args, kwargs)


def call(
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    shapes: Shapes | None = None,
    special_modes: error_state.Modes | None = None,
) -> Any:
    """Stage the call of a pure function as a host op, which runs under any `special_modes` of `scipy.special`."""
    function = probe = function_named(name)
    record, traits = record_of(name), {}
    if record.takes_matrices:
        args = tuple(asarray(arg) if isinstance(arg, list) else arg for arg in args)
    args, kwargs, out = _read_arguments(function, args, kwargs)
    symbols = [leaf for leaf in leaves((args, kwargs)) if type(leaf) is Symbol]
    shapes = shapes or record.shapes or Shapes.COMPUTED
    if special_modes:
        under = functools.partial(error_state.call_under, function_named("scipy.special.errstate"), function)
        name += " under scipy.special.errstate"
        traits = {"effects": True, "raises": function_named("scipy.special.SpecialFunctionError")}  # it may warn
        function, probe = functools.partial(under, special_modes), functools.partial(under, {"all": "ignore"})
    failure: Exception | None = None
    for (sizes, restore), fill in itertools.product(_plans(shapes, symbols, (args, kwargs)), _FILLS):
        dummies = {symbol.value: _dummy(symbol, sizes, fill, place) for place, symbol in enumerate(symbols)}
        try:
            with _undoing_draws(traits):
                example = _run(probe, args, kwargs, dummies)
        except Exception as error:
            failure = failure or error
            continue
        if record.returns_edges:
            given = {id(dummies[symbol.value]): symbol for symbol in symbols if is_array(symbol)}
            example = map_leaves(lambda result: given.get(id(result), result), example)  # noqa: B023
        _require_new_results(name, example, dummies)
        if real_or_complex.may_vary(record, symbols, example):
            label, widened = f"{name} as complex", real_or_complex.widened(example)
            results = _emit(label, real_or_complex.WIDENED[label], args, kwargs, widened, restore, **traits)
            return real_or_complex.narrowed(example, *results)
        return into(out, _emit(name, function, args, kwargs, example, restore, **traits))
    assert failure is not None
    _fail(name, function, args, kwargs, failure, traits.get("raises"))


def _read_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any, Any]:
    """The arguments to pass on, and `out`. An option that decides the results' types becomes known."""
    names = parameter_names(function)
    if "out" in names[: len(args)]:
        first = names.index("out")
        args, kwargs = args[:first], {**dict(zip(names[first:], args[first:])), **kwargs}
    out = kwargs.get("out")

    def read(name: str, argument: Any) -> Any:
        if name.startswith("overwrite"):
            return False
        if name.startswith(("axis", "axes")) or (type(argument) is Symbol and argument.python_type is bool):
            return concrete(argument, f"as `{name or 'an option'}`")
        return map_leaves(_read_leaf, argument)

    positional = tuple(map(read, itertools.chain(names, itertools.repeat("")), args))
    return positional, {name: read(name, argument) for name, argument in kwargs.items() if name != "out"}, out


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    with contextlib.suppress(ValueError):  # not every function written in C has a signature
        parameters = signature_of(function).parameters.values()
        return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)
    return ()


def _read_leaf(leaf: Any) -> Any:
    if isinstance(leaf, (Symbol, HostObject)) or is_plain(leaf):
        return leaf
    if not isinstance(leaf, (*SEQUENCES, RunTimeList, ArrayConvertible)):
        refuse_operand(leaf)
    return asarray(leaf)


def _plans(shapes: Shapes, symbols: list[Symbol], arguments: Any) -> Iterator[tuple[Sizes, _Restore]]:
    """Lengths to try, each with a way back from those of the example."""
    extents = list(dict.fromkeys(extent for symbol in symbols for extent in symbol.value.tensor.shape))
    static = sorted(extent for extent in extents if isinstance(extent, int))
    open_dims = [extent for extent in extents if isinstance(extent, Dim)]
    has_count = any(_may_be_a_count(x.value.tensor, shapes) for x in symbols)
    has_rule = any(isinstance(leaf, str) and leaf in _BIN_RULES for leaf in leaves(arguments))
    is_settled = shapes is not Shapes.FROM_DATA and not has_count and not has_rule

    if shapes is not Shapes.COMPUTED:
        taken = set(_mentioned_lengths(arguments))
        spare = (size for size in itertools.count(_SMALL + 1) if size not in taken)
        small: Sizes = {length: length if length <= _SMALL else next(spare) for length in static}
        small.update(zip(open_dims, spare))
        originals = {size: extent for extent, size in small.items()}

        def restore(size: int) -> Extent:
            return originals.get(size) or (size if size <= _SMALL or size in taken else Dim())

        yield small, restore if is_settled else _unknown
    exact: Sizes = {extent: extent for extent in static}
    if any(math.prod(exact.get(e, 1) for e in x.value.tensor.shape) > _MOST_ELEMENTS for x in symbols):
        yield {extent: min(exact.get(extent, 64), 64) for extent in extents}, _unknown
    if not open_dims:
        yield exact, (lambda size: size) if is_settled else _unknown
        return
    yield from (({**exact, **sizes}, _unknown) for sizes in _alike(symbols, open_dims))
    for size in dict.fromkeys([5, *static, *_mentioned_lengths(arguments), 3, 64]):
        if 0 < size <= 4096:
            yield {**exact, **dict.fromkeys(open_dims, size)}, _unknown
            yield {**exact, **dict.fromkeys(open_dims, size + 1)}, _unknown


def _alike(symbols: list[Symbol], open_dims: list[Dim]) -> Iterator[Sizes]:
    """For each operand whose shape is known: lengths that make the others end in that shape."""
    shapes = [symbol.value.tensor.shape for symbol in symbols]
    for model in shapes:
        if len(model) > 1 and set(model).isdisjoint(open_dims):
            pairs = (pair for shape in shapes for pair in zip(shape[::-1], model[::-1]))
            matched = {extent: length for extent, length in pairs if isinstance(length, int)}
            yield {dim: matched.get(dim, 5) for dim in open_dims}


def _may_be_a_count(tensor: TensorType, shapes: Shapes) -> bool:
    """Whether an operand could say how long a result is: an integer, or a few of them as a shape."""
    is_short = shapes is Shapes.COMPUTED and tensor.shape in ((1,), (2,), (3,), (4,))
    return tensor.dtype.kind in "iu" and (is_short or not tensor.shape)


def _unknown(size: int) -> Extent:
    return Dim()


def _mentioned_lengths(nest: Any) -> Iterator[int]:
    """The numbers among the known arguments that could turn up as the length of a result."""
    if isinstance(nest, (int, np.integer)):
        yield int(nest)
    elif isinstance(nest, np.ndarray):
        yield from nest.shape
    elif isinstance(nest, (*SEQUENCES, dict)):
        yield len(nest)
        for part in nest.values() if isinstance(nest, dict) else () if isinstance(nest, range) else nest:
            yield from _mentioned_lengths(part)


def _dummy(symbol: Symbol, sizes: Sizes, fill: str, place: int) -> Any:
    """As a ramp, a vector increases and a square matrix is positive definite, which is what most functions ask."""
    tensor = symbol.value.tensor
    shape = [sizes[extent] for extent in tensor.shape]
    if fill != "ramp":
        data = np.full(shape, fill == "ones", tensor.dtype)
    elif len(shape) > 1:
        data = np.broadcast_to(np.eye(shape[-2], shape[-1]) * 2 + 1 / (1 + shape[-1]), shape).astype(
            tensor.dtype, order="C"
        )
    else:
        # Integers stay below the vector's length, because LAPACK takes pivots on trust.
        is_exact = tensor.dtype.kind in "biu"
        ramp = np.arange(shape[0]) + (not is_exact) if shape else np.array(place + 1)
        data = np.asarray(ramp if is_exact else ramp / (ramp.max(initial=0) + 1)).astype(tensor.dtype)
    return data if tensor.is_array else symbol.python_type(data)


@contextlib.contextmanager
def _undoing_draws(traits: dict[str, Any]) -> Iterator[None]:
    """Some routines start from random vectors. Such a call has effects, and only the real one may draw."""
    before = pickle.dumps(state := np.random.get_state(legacy=False))
    try:
        yield
    finally:
        if pickle.dumps(np.random.get_state(legacy=False)) != before:
            np.random.set_state(state)
            traits["effects"] = True


def _run(function: Callable[..., Any], args: Any, kwargs: Any, dummies: dict[Value, Any]) -> Any:
    def made_up(leaf: Any) -> Any:
        return dummies[leaf.value] if type(leaf) is Symbol else leaf.example if isinstance(leaf, HostObject) else leaf

    args, kwargs = map_leaves(made_up, (args, kwargs))
    with np.errstate(all="ignore"):
        return quietly(function, *args, **kwargs)


def _require_new_results(name: str, example: Any, dummies: dict[Value, Any]) -> None:
    results = [leaf for leaf in leaves(example) if isinstance(leaf, np.ndarray)]
    if example is None or any(np.may_share_memory(a, b) for a in results for b in dummies.values()):
        refuse(
            f"With these arguments `{name}` writes to an argument or returns a view of one, which cannot be compiled.",
            "call it outside the compiled function.",
        )


def _emit(name: str, function: Any, args: Any, kwargs: Any, example: Any, restore: _Restore, **traits: Any) -> Any:
    # An object may keep the array that it is made from, and so see later writes to it.
    stand_in = HostObject.STAND_INS.get(type(example))
    is_ordered = stand_in is not None or any(isinstance(leaf, HostObject) for leaf in leaves((args, kwargs)))
    traits = {"effects": is_ordered, "retains": bool(stand_in), **traits}
    emit: Callable[..., list[Value]] = functools.partial(host_call, name, function, args, kwargs, **traits)
    if stand_in:
        return stand_in(emit([OBJECT])[0], type(example), example)

    def result_type(part: Any) -> TensorType:
        tensor = tensor_of(part)
        return tensor if type(part) is Symbol else replace(tensor, shape=tuple(map(restore, tensor.shape)))

    def results_for(parts: Any) -> Iterator[Any]:
        values = emit(list(map(result_type, parts)))
        for part, value in zip(parts, values):
            is_other = isinstance(part, np.ndarray) and not _is_plainly_c_ordered(part, value)
            result = part if type(part) is Symbol else Symbol(value)
            is_asked_for = is_other and part.flags.f_contiguous and "order" in kwargs
            yield in_order("F", result) if is_asked_for else in_unknown_order(result) if is_other else result

    if not isinstance(example, (tuple, list, dict)):
        return next(results_for([example]))
    is_flat = not any(isinstance(part, (tuple, list, dict)) for part in example)
    if is_flat and len(example) > 1 and not isinstance(example, dict):
        return rebuilt(example, results_for(example))
    whole = Opaque(emit([OBJECT])[0], type(example))
    emit_part = functools.partial(_emit, "operator.getitem", operator.getitem)
    return rebuilt(example, [emit_part((whole, key), {}, part, restore) for key, part in entries(example)])


def _is_plainly_c_ordered(example: np.ndarray[Any, Any], result: Value) -> bool:
    """An axis of length 1 in the example hides its order, unless it is always that short."""
    is_hidden = any(length < 2 and length != extent for length, extent in zip(example.shape, result.tensor.shape))
    return example.flags.c_contiguous and not (is_hidden and example.ndim > 1)


def _fail(name: str, function: Callable[..., Any], args: Any, kwargs: Any, error: Exception, raises: Any) -> NoReturn:
    """No made-up data would do. The real call raises NumPy's own error, or else the guess was wrong."""
    raises = raises or (np.linalg.LinAlgError if record_of(name).raises_linalg_error else None)
    host_call(name, function, args, kwargs, [], effects=True, raises=raises)
    reason = f"The type of what `{name}` returns could not be found without the data."
    require(False, ConversionError, reason, fix=NO_TYPE_FIX)
    raise error
