"""Sorts by NumPy's own routines, so that ties fall the same way."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dy2static.ir.types import INT64
from dy2static.runtime.native.emitter import WORD, Flag
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.frame import out_of_memory
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.library.selections import select
from dy2static.runtime.native.numpy_abi import sort_function
from dy2static.runtime.native.values import Held

_NOT_GIVEN = vars(np)["_NoValue"]


def _sort(call: NativeCall, *, gives_order: bool) -> Callable[[], Held]:
    frame, code, arguments = call.frame, call.code, call.arguments
    keys = call.tensor(arguments["a"], "biuf", range(1, 65))
    call.option("axis", -1, keys.tensor.ndim - 1)
    call.require_results((INT64 if gives_order else keys.dtype, keys.tensor.ndim))
    call.require_default("kind", "quicksort", "stable", "mergesort")
    call.require_default("stable", *(True, False) * (arguments["kind"] is None))
    for name in arguments.keys() - {"a", "axis", "kind", "stable"}:
        call.require_default(name, _NOT_GIVEN)
    is_stable = arguments["kind"] in ("stable", "mergesort") or bool(arguments.get("stable"))
    address = sort_function(keys.dtype, gives_order=gives_order, is_stable=is_stable)
    require(address)

    def attempt() -> Held:
        source, size = array_of(frame.values, keys), keys.dtype.itemsize
        result, (*leading, length) = frame.new_array(call.op.result, source.shape), source.shape
        work = source if gives_order else result
        if gives_order and not frame.values.facts.is_contiguous(keys):
            work = call.temporary(keys.dtype, source.shape)
        frame.spend(math.prod(source.shape) * 32)
        if work is not source:
            copy_array(frame.values, keys.dtype, source, work)
        function = code.symbol(f"sort.{keys.dtype}.{gives_order}.{is_stable}", address)
        for row in code.loop(0, math.prod(leading) * code.minimum(length, 1)):
            row_keys, row_result = work.data + row * length * size, result.data + row * length * result.strides[-1]
            is_left: Flag = True
            if "places" in call.op.attrs and keys.dtype.kind != "b":
                is_left = ~select(code, call.op.attrs["places"], keys.dtype, row_keys, length, row_result, gives_order)
            with code.when(is_left):
                for index in code.loop(0, length * gives_order):
                    code.store(code.lift(index), row_result + index * WORD)
                status = code.call("i32", function, row_keys, *[row_result] * gives_order, length, code.lift(0, "ptr"))
                frame.fail_if(status < 0, call.op, out_of_memory)
        if work is not source and work is not result:
            frame.release(work.owner)
        return result

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "numpy.sort": functools.partial(_sort, gives_order=False),
    "numpy.argsort": functools.partial(_sort, gives_order=True),
}
