"""Searches in sorted vectors, and interpolation between their entries."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir.analysis.queries import is_array
from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, INT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.library.calls import NativeCall, Shortcut
from dy2static.runtime.native.values import Held

_TOGETHER = 4  # keys
_NEAR_PROBE, _FAR_PROBE = 3, 9
_SCANNED_PER_KEY, _SCANNED_PER_CALL = 16, 4096  # entries, beyond which NumPy's own call is quicker than a scan


def _entry(call: NativeCall, vector: Value, index: Int, dtype: DType) -> Val:
    number = arithmetic.load(call.code, vector.dtype, array_of(call.frame.values, vector).address([index]))
    return arithmetic.cast(call.code, number, vector.dtype, dtype)[0]


def _positions(
    call: NativeCall, table: Value, keys: Sequence[Val], dtype: DType, side: str, within: tuple[Int, Int] | None = None
) -> list[Val]:
    """The searches take the same number of steps and no branches, so the CPU works on all at once."""
    code = call.code

    def comes_before(a: Val, b: Val) -> Val:
        """NaN comes last."""
        (less,) = arithmetic.apply(code, "less", (dtype, dtype), ((a,), (b,)))
        return less | code.compare("uno", b, b) & code.compare("ord", a, a) if dtype.kind == "f" else less

    length = code.lift(call.frame.values.shape(table)[0])
    ranges = [[Variable(code, "i64", bound) for bound in within or (0, length)] for _ in keys]
    for _ in code.loop(0, 64 - code.intrinsic("i64", "ctlz.i64", length, code.lift(False))):
        for key, (low, high) in zip(keys, ranges):
            bottom, top = low.value, high.value
            middle = code.minimum((bottom + top) // 2, length - 1)
            entry = _entry(call, table, middle, dtype)
            is_after = comes_before(entry, key) if side == "left" else ~comes_before(key, entry)
            low.value = code.select(is_after, middle + 1, bottom, is_unpredictable=True)
            high.value = code.select(is_after, top, middle, is_unpredictable=True)
    return [high.value for _, high in ranges]


def _counts_up_to(call: NativeCall, table: Value, keys: Sequence[Val]) -> list[Val]:
    """For a table that is known to be sorted, with no NaN, so that any way of bisecting it will do."""
    code, length = call.code, call.code.lift(call.frame.values.shape(table)[0])
    left, starts = Variable(code, "i64", length), [Variable(code, "i64", 0) for _ in keys]

    def passed(key: Val, place: Val, otherwise: Val, then: Val) -> Val:
        is_passed = code.compare("ole", _entry(call, table, place, FLOAT64), key)
        return code.select(is_passed, then, otherwise, is_unpredictable=True)

    for _ in code.loop(0, 64 - code.intrinsic("i64", "ctlz.i64", length - 1, code.lift(False))):
        half = left.value // 2
        for key, start in zip(keys, starts):
            start.value = passed(key, start.value + half, start.value, start.value + half)
        left.value -= half
    return [passed(key, start.value, start.value, start.value + 1) for key, start in zip(keys, starts)]


def _for_each(call: NativeCall, keys: Value, dtype: DType, answers: Callable[[list[Val]], list[Val]]) -> Held:
    """The answer for a key, or for each of a vector of them."""
    if not is_array(keys):
        return tuple(answers([call.scalar(keys, dtype)]))
    code, (count,) = call.code, call.frame.values.shape(keys)
    result = call.new_result([count])
    call.frame.spend(count * 32)
    for first in code.loop(0, count, _TOGETHER):
        places = [code.minimum(first + lane, count - 1) for lane in range(_TOGETHER)]
        for place, answer in zip(places, answers([_entry(call, keys, place, dtype) for place in places])):
            code.store(answer, result.address([place]))
    return result


def _search(call: NativeCall) -> Callable[[], Held]:
    table = call.tensor(call.arguments["a"], "iuf", range(1, 2))
    keys = call.tensor(call.arguments["v"], "iuf", range(2))
    side, dtype = call.option("side", "left", "right"), np.promote_types(table.dtype, keys.dtype)
    call.require_default("sorter")
    call.require_results((INT64, keys.tensor.ndim))
    return lambda: _for_each(call, keys, dtype, lambda found: _positions(call, table, found, dtype, side))


def _first_range(call: NativeCall, table: Value, key: Val, length: Int) -> tuple[Int, Int]:
    """What NumPy bisects for its first key, once it has looked at the table's last entry and at its first few."""
    code = call.code
    is_past = code.compare("ogt", key, _entry(call, table, length - 1, FLOAT64))
    is_near = code.compare("olt", key, _entry(call, table, code.minimum(_FAR_PROBE, length - 1), FLOAT64))
    is_near |= length <= _FAR_PROBE + 1
    low, high = code.select(is_near, 0, _NEAR_PROBE), code.select(is_near, code.minimum(length, _FAR_PROBE + 1), length)
    return code.select(is_past, length, low), code.select(is_past, length, high)


def _interpolate(call: NativeCall) -> Callable[[], Held]:
    code, keys = call.code, call.tensor(call.arguments["x"], "iuf", range(2))
    xs, ys = (call.tensor(call.arguments[name], "iuf", range(1, 2)) for name in ("xp", "fp"))
    left, right = (
        None if end is None else call.tensor(end, "iuf") for end in map(call.arguments.get, ("left", "right"))
    )
    call.require_default("period")
    call.require_results((FLOAT64, keys.tensor.ndim))

    def between(x: Val, after: Val, last: Int) -> Val:
        ends = code.maximum(after - 1, 0), code.minimum(after, last)
        (x0, x1), (y0, y1) = ([_entry(call, vector, end, FLOAT64) for end in ends] for vector in (xs, ys))
        slope = code.binary("fdiv", code.binary("fsub", y1, y0), code.binary("fsub", x1, x0))
        on_line = code.binary("fadd", code.binary("fmul", slope, code.binary("fsub", x, x0)), y0)
        y = code.select(code.compare("eq", *ends) | code.compare("oeq", x, x0), y0, on_line)
        call.decline_if(code.compare("uno", x, y))
        for outside, test, end in ((left, "olt", 0), (right, "ogt", last)):
            if outside is not None:
                y = code.select(code.compare(test, x, _entry(call, xs, end, FLOAT64)), call.scalar(outside, FLOAT64), y)
        return y

    def attempt() -> Held:
        (length,), (other_length,) = map(call.frame.values.shape, (xs, ys))
        call.decline_if(code.compare("ne", length, other_length) | (length < 1))
        # In a table that is not sorted, the result depends on where NumPy looks.
        scanned = length if is_array(keys) else code.minimum(length, _FAR_PROBE + 1)
        if is_array(keys):
            call.decline_if(length > call.frame.values.shape(keys)[0] * _SCANNED_PER_KEY + _SCANNED_PER_CALL)
        for index in code.loop(1, scanned):
            call.decline_if(code.compare("ugt", *(_entry(call, xs, index + n, FLOAT64) for n in (-1, 0))))
        call.frame.spend(scanned)

        def answers(found: list[Val]) -> list[Val]:
            if is_array(keys):
                positions = _counts_up_to(call, xs, found)
            else:
                positions = _positions(call, xs, found, FLOAT64, "right", _first_range(call, xs, found[0], length))
            return [between(x, after, length - 1) for x, after in zip(found, positions)]

        return _for_each(call, keys, FLOAT64, answers)

    return attempt


SHORTCUTS: dict[str, Shortcut] = {"numpy.searchsorted": _search, "numpy.interp": _interpolate}
