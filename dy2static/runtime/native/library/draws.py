"""Random draws by NumPy's own C functions, which give the same stream as its methods."""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, INT64, DType, ObjectType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Int, Val
from dy2static.runtime.native.library import legacy_draws
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.numpy_abi import capsule_pointer
from dy2static.runtime.native.relocation import relocatable
from dy2static.runtime.native.support.layouts import Buffer, Context
from dy2static.runtime.native.values import Handle, Held

_ANY, _POSITIVE = -math.inf, 0.0
# For each method: the C function, and each parameter with the number that it is above when all is as usual.
_UNIFORM_DRAWS: dict[str, tuple[str, dict[str, float]]] = {
    **dict.fromkeys(("random", "random_sample", "rand"), ("standard_uniform", {})),
    "uniform": ("uniform", {"low": _ANY, "high": _ANY}),
}
_GENERATOR_DRAWS: dict[str, tuple[str, dict[str, float]]] = {
    "standard_normal": ("standard_normal", {}),
    "standard_exponential": ("standard_exponential", {}),
    "normal": ("normal", {"loc": _ANY, "scale": _POSITIVE}),
    "lognormal": ("lognormal", {"mean": _ANY, "sigma": _POSITIVE}),
    "laplace": ("laplace", {"loc": _ANY, "scale": _POSITIVE}),
    "gumbel": ("gumbel", {"loc": _ANY, "scale": _POSITIVE}),
    "exponential": ("exponential", {"scale": _POSITIVE}),
    "gamma": ("gamma", {"shape": _POSITIVE, "scale": _POSITIVE}),
    "beta": ("beta", {"a": _POSITIVE, "b": _POSITIVE}),
    "poisson": ("poisson", {"lam": _POSITIVE}),
}
_LEGACY_DRAWS = {name: _GENERATOR_DRAWS[name] for name in legacy_draws.STANDARD}
_LEGACY_DRAWS["randn"] = _LEGACY_DRAWS["standard_normal"]
_LARGEST_PARAMETER = 1e15
_SPELLINGS = (float, np.float64, np.float32, "float64", "float32", FLOAT64, np.dtype(np.float32))
_LONG_FILL = 4096  # draws, from which other threads may run meanwhile


@relocatable
@functools.cache
def _address(name: str) -> int | None:
    library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
    return ctypes.cast(getattr(library, f"random_{name}", 0), ctypes.c_void_p).value


def _open(kind: type, generator: Any) -> tuple[Any, ...]:
    """What `lock_generator` needs. The generator comes last, so that it lives as long as it is locked."""
    if not isinstance(generator, kind):
        raise TypeError(f"expected a {kind.__name__}, not {type(generator).__name__}")
    bits = getattr(generator, "bit_generator" if kind is np.random.Generator else "_bit_generator")
    return capsule_pointer(bits.capsule, b"BitGenerator"), bits.lock.acquire, bits.lock.release, bits, generator


def _is_legacy(call: NativeCall) -> bool:
    return call.host.name not in _OF_GENERATOR


def _generator(call: NativeCall) -> object:
    """A value of the Program, or the global generator that a function of `np.random` is bound to."""
    generator: object = call.arguments.get("self", getattr(call.host.function, "__self__", None))
    require(not isinstance(generator, Value) or isinstance(generator.type, ObjectType))
    require(isinstance(generator, (Value, np.random.Generator, np.random.RandomState)))
    return generator


def _locked_state(call: NativeCall, generator: object, count: Int) -> Val:
    """The `bitgen_t` of a generator, for so many draws. It stays locked until Python next gets to run."""
    frame, code = call.frame, call.code
    handle = frame.values[generator] if isinstance(generator, Value) else Handle(frame.values.immortal(generator))
    assert isinstance(handle, Handle)
    thing, kind = handle.owner[Buffer.OBJECT], np.random.RandomState if _is_legacy(call) else np.random.Generator
    with code.when(thing.differs(frame.context[Context.GENERATOR]), rarely=True):
        opener = frame.values.immortal(functools.partial(_open, kind))[Buffer.OBJECT]
        frame.leave_unless(code.call("i1", "lock_generator", frame.context, opener, thing))
    with code.when(count >= _LONG_FILL):
        code.run("release_gil", frame.context)
    return frame.context[Context.GENERATOR_STATE]


def _size(call: NativeCall, dtype: DType) -> list[Value]:
    size = call.arguments.get("size", call.arguments.get("args"))
    size = () if size is None else size
    lengths = [call.tensor(length, "i") for length in (size if isinstance(size, tuple) else (size,))]
    call.require_results((FLOAT64 if dtype.kind == "f" and not lengths else dtype, len(lengths)))  # a Python float
    return lengths


def _filled(call: NativeCall, size: Sequence[Value], dtype: DType, fill: Callable[[Val, Int], None]) -> Held:
    """The result, once `fill(data, count)` has drawn it."""
    frame, result = call.frame, call.op.result
    shape = [call.scalar(length, INT64).folded for length in size]
    for length in shape:
        call.decline_if(length < 0)
    if not shape:
        room = call.code.reserve("i64")
        fill(room, 1)
        return arithmetic.cast(call.code, arithmetic.load(call.code, dtype, room), dtype, result.dtype)
    array, count = frame.new_array(result, shape), math.prod(shape)
    frame.spend(count * 8)
    fill(array.data, count)
    return array


def _real_draw(name: str, parameters: dict[str, float], call: NativeCall) -> Callable[[], Held]:
    code, generator = call.code, _generator(call)
    dtype = np.dtype(call.option("dtype", None, *_SPELLINGS)) if name != "poisson" else INT64
    function = f"{name}_f" if dtype == np.float32 else name
    address, size = _address(function), _size(call, dtype)
    given = [call.tensor(call.arguments[parameter], "iuf") for parameter in parameters]
    is_legacy = _is_legacy(call) and name in legacy_draws.STANDARD
    require(legacy_draws.spare_offset() if is_legacy else address)
    call.require_default("out")
    call.require_default("method", "zig")

    def attempt() -> Held:
        numbers = [call.scalar(value, FLOAT64) for value in given]
        for number, lowest in zip(numbers, parameters.values()):
            is_usual = code.compare("ogt", number, call.real(max(lowest, -_LARGEST_PARAMETER)))
            call.decline_if(~(is_usual & code.compare("olt", number, call.real(_LARGEST_PARAMETER))))
        if name == "uniform":
            call.decline_if(code.compare("oge", *numbers))
            numbers[1] = code.binary("fsub", numbers[1], numbers[0])

        def fill(data: Val, count: Int) -> None:
            state, returns = _locked_state(call, generator, count), arithmetic.part_type(dtype)
            for index in code.loop(0, count):
                if is_legacy:
                    drawn = legacy_draws.draw(call, name, state, numbers)
                else:
                    drawn = code.call(returns, code.symbol(f"random_{function}", address), state, *numbers)
                code.store(drawn, data + index * dtype.itemsize)

        return _filled(call, size, dtype, fill)

    return attempt


def _integer_draw(call: NativeCall) -> Callable[[], Held]:
    code, generator, size, address = call.code, _generator(call), _size(call, INT64), _address("bounded_uint64_fill")
    ends = call.arguments["low"], call.arguments["high"]
    given = [call.tensor(end, "i") for end in ((0, ends[0]) if ends[1] is None else ends)]
    require(address)
    call.require_default("endpoint", False)
    uses_mask = code.lift(_is_legacy(call), "i32")

    def attempt() -> Held:
        low, high = (call.scalar(value, INT64) for value in given)
        call.decline_if(low >= high)
        if _is_legacy(call) and (longs := np.iinfo(np.long)).bits < 64:
            call.decline_if((low < longs.min) | (high > longs.max + 1))

        def fill(data: Val, count: Int) -> None:
            function, state = code.symbol("random_bounded_uint64_fill", address), _locked_state(call, generator, count)
            code.run(function, state, low, high - low - 1, count, uses_mask, data)

        return _filled(call, size, INT64, fill)

    return attempt


def _draws_of(owner: str, reals: dict[str, Any], integers: str) -> dict[str, Shortcut]:
    draws = (_UNIFORM_DRAWS | reals).items()
    shortcuts = {f"{owner}.{method}": functools.partial(_real_draw, *draw) for method, draw in draws}
    return {**shortcuts, f"{owner}.{integers}": _integer_draw}


_OF_GENERATOR = _draws_of("numpy.random.Generator", _GENERATOR_DRAWS, "integers")
SHORTCUTS = {
    **_OF_GENERATOR,
    **_draws_of("numpy.random.RandomState", _LEGACY_DRAWS, "randint"),
    **_draws_of("numpy.random", _LEGACY_DRAWS, "randint"),
}
