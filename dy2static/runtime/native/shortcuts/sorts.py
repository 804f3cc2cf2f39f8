"""Sorts by NumPy's own routines, so that ties fall the same way, and searches in sorted arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir.types import INT64
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import WORD, Val, Variable
from dy2static.runtime.native.facts import is_array
from dy2static.runtime.native.frame import out_of_memory
from dy2static.runtime.native.kernels.expressions import array_of
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.numpy_abi import sort_function
from dy2static.runtime.native.shortcuts.calls import Call, Shortcut, require
from dy2static.runtime.native.values import Held

_SEARCHES_TOGETHER = 4
_LONG_SORT = 4096  # elements, from which other threads may run meanwhile


def _sort(call: Call, *, gives_order: bool) -> Callable[[], Held]:
    frame, code, arguments = call.frame, call.code, call.arguments
    keys = call.tensor(arguments["a"], "biuf", range(1, 65))
    call.option("axis", -1, keys.tensor.ndim - 1)
    call.require_results((INT64 if gives_order else keys.dtype, keys.tensor.ndim))
    call.require_default("kind", "quicksort", "stable", "mergesort")
    call.require_default("stable", *(True, False) * (arguments["kind"] is None))
    for name in arguments.keys() - {"a", "axis", "kind", "stable"}:
        call.require_default(name)
    is_stable = arguments["kind"] in ("stable", "mergesort") or bool(arguments.get("stable"))
    address = sort_function(keys.dtype, gives_order=gives_order, is_stable=is_stable)
    require(address)

    def attempt() -> Held:
        source, size = array_of(frame.values, keys), keys.dtype.itemsize
        result, (*leading, length) = frame.new_array(call.op.result, source.shape), source.shape
        work = source if gives_order else result
        if gives_order and not frame.values.facts.is_contiguous(keys):
            work = call.temporary(keys.dtype, source.shape)
        if work is not source:
            copy_array(frame.values, keys.dtype, source, work)
        frame.spend(math.prod(source.shape) * 32)
        with code.when(math.prod(source.shape) >= _LONG_SORT):
            code.run("release_gil", frame.context)
        function = code.symbol(f"sort.{keys.dtype}.{gives_order}.{is_stable}", address)
        for row in code.loop(0, math.prod(leading) * code.minimum(length, 1)):
            order = [result.data + row * length * WORD] * gives_order
            for index in code.loop(0, length * gives_order):
                code.store(code.lift(index), order[0] + index * WORD)
            status = code.call("i32", function, work.data + row * length * size, *order, length, code.lift(0, "ptr"))
            frame.fail_if(status < 0, call.op, out_of_memory)
        if work is not source and work is not result:
            frame.release(work.owner)
        return result

    return attempt


def _search(call: Call) -> Callable[[], Held]:
    frame, code = call.frame, call.code
    table, keys = (
        call.tensor(call.arguments["a"], "iuf", range(1, 2)),
        call.tensor(call.arguments["v"], "iuf", range(2)),
    )
    call.option("side", "left", "right")
    call.require_default("sorter")
    call.require_results((INT64, keys.tensor.ndim))
    dtype = np.promote_types(table.dtype, keys.dtype)

    def comes_before(a: Number, b: Number) -> Val:
        """NaN comes last."""
        (less,) = arithmetic.apply(code, "less", (dtype, dtype), (a, b))
        return less | code.compare("uno", *b, *b) & code.compare("ord", *a, *a) if dtype.kind == "f" else less

    def positions_of(found: Sequence[Number]) -> list[Val]:
        """The searches take the same number of steps and no branches, so the CPU works on all at once."""
        entries = array_of(frame.values, table)
        length = code.lift(entries.shape[0])
        ranges = [(Variable(code, "i64", 0), Variable(code, "i64", length)) for _ in found]
        for _ in code.loop(0, 64 - code.intrinsic("i64", "ctlz.i64", length, code.lift(False))):
            for number, (low, high) in zip(found, ranges):
                key, bottom, top = arithmetic.cast(code, number, keys.dtype, dtype), low.value, high.value
                middle = code.minimum((bottom + top) // 2, length - 1)
                entry = arithmetic.load(code, table.dtype, entries.address([middle]))
                entry = arithmetic.cast(code, entry, table.dtype, dtype)
                is_after = comes_before(entry, key) if call.arguments["side"] == "left" else ~comes_before(key, entry)
                low.value = code.select(is_after, middle + 1, bottom, is_unpredictable=True)
                high.value = code.select(is_after, top, middle, is_unpredictable=True)
        return [high.value for _, high in ranges]

    def attempt() -> Held:
        if not is_array(keys):
            return tuple(positions_of([frame.values.number(keys)]))
        source = array_of(frame.values, keys)
        result, (count,) = frame.new_array(call.op.result, source.shape), source.shape
        frame.spend(count * 32)
        for first in code.loop(0, count, _SEARCHES_TOGETHER):
            places = [[code.minimum(first + lane, count - 1)] for lane in range(_SEARCHES_TOGETHER)]
            found = [arithmetic.load(code, keys.dtype, source.address(place)) for place in places]
            for place, position in zip(places, positions_of(found)):
                code.store(position, result.address(place))
        return result

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "numpy.sort": functools.partial(_sort, gives_order=False),
    "numpy.argsort": functools.partial(_sort, gives_order=True),
    "numpy.searchsorted": _search,
}
