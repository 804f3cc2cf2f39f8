"""`np.convolve` and `np.correlate` of real vectors, as a loop nest over a copy with zeros at both ends."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.expressions import Expressions, array_of
from dy2static.runtime.native.kernels.folds import reduction
from dy2static.runtime.native.kernels.loops import Body, Loops, copy_array
from dy2static.runtime.native.library.calls import NativeCall, Shortcut
from dy2static.runtime.native.values import Held


def _slide(call: NativeCall, *, reverses: bool) -> Callable[[], Held]:
    frame, code, values = call.frame, call.code, call.frame.values
    a, v = (call.tensor(call.arguments[name], "iuf", range(1, 2)) for name in "av")
    mode, dtype = call.option("mode", "full", "same", "valid"), np.promote_types(a.dtype, v.dtype)
    call.require_results((dtype, 1))

    def attempt() -> Held:
        signal, weights = array_of(values, a), array_of(values, v)
        (length,), (width,), size = signal.shape, weights.shape, dtype.itemsize
        call.decline_if((width < 1) | (width > length))
        for index in code.loop(0, width if mode != "valid" and v.dtype.kind == "f" else 0):
            weight = arithmetic.load(code, v.dtype, weights.address([index]))
            call.decline_if(~arithmetic.apply(code, "isfinite", (v.dtype,), [weight])[0])  # zero times it is NaN
        if reverses:
            weights = weights._replace(data=weights.address([width - 1]), strides=(0 - weights.strides[0],))
        before, added = {"full": (width - 1, (width - 1) * 2), "same": (width // 2, width - 1), "valid": (0, 0)}[mode]
        padded, count = call.temporary(dtype, [length + added]), length + added - (width - 1)
        code.call("ptr", "memset", padded.data, code.lift(0, "i32"), before * size)
        code.call("ptr", "memset", padded.address([before + length]), code.lift(0, "i32"), (added - before) * size)
        copy_array(values, a.dtype, signal, padded._replace(data=padded.address([before]), shape=(length,)), dtype)

        result, extents = call.new_result([count]), [count, width]
        nest = Expressions(values, extents)
        output, tap = nest.point
        sample = nest.add(nest.place_in(padded, dtype, [output + tap]))
        product = nest.apply("multiply", sample, nest.cast(nest.add(nest.place_in(weights, v.dtype, [tap])), dtype))
        total = reduction(code, "add", product, nest.place_in(result, dtype, [output]))
        frame.spend(math.prod(extents) // 4)
        Loops(code, extents, [1], Body(nest.nodes, folds=[total])).emit()
        frame.release(padded.owner)
        return result

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "numpy.convolve": functools.partial(_slide, reverses=True),
    "numpy.correlate": functools.partial(_slide, reverses=False),
}
