"""Native code for the host calls that are hot in loops. What is unusual at run time still goes to Python."""

from __future__ import annotations

from dy2static.common.errors import Unsupported
from dy2static.ir.program import Op
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.library import (
    convolutions,
    counting,
    distances,
    draws,
    fits,
    fourier,
    lapack,
    partitions,
    python_draws,
    scalars,
    scipy_solves,
    searches,
    solves,
    sorts,
    sparse,
    texts,
    trials,
)
from dy2static.runtime.native.library.calls import NativeCall
from dy2static.runtime.native.values import Carried

_SHORTCUTS = {
    name: shortcut
    for part in (
        convolutions,
        counting,
        distances,
        draws,
        fits,
        fourier,
        lapack,
        partitions,
        python_draws,
        scalars,
        scipy_solves,
        searches,
        solves,
        sorts,
        sparse,
        texts,
    )
    for name, shortcut in part.SHORTCUTS.items()
}
_SHORTCUTS |= trials.shortcuts_for(_SHORTCUTS)


def has_shortcut(op: Op) -> bool:
    return has_native_code(op.attrs["call"].name)


def runs_anywhere(op: Op) -> bool:
    """Whether a host op has a shortcut that needs neither the GIL nor threads of its own."""
    call = op.attrs["call"]
    is_plain = any(call.name in part.SHORTCUTS for part in (convolutions, counting, searches, sorts))
    return not call.effects and (is_plain or call.name in ("cmath.exp", "math.isqrt"))


def has_native_code(name: str) -> bool:
    """Whether a host call of this name runs without Python, given usual arguments."""
    return name in _SHORTCUTS


def emit_host(frame: Frame, op: Op) -> None:
    code, shortcut = frame.code, _SHORTCUTS.get(op.attrs["call"].name)
    try:
        if shortcut is None:
            raise Unsupported
        call = NativeCall(frame, op)
        attempt = shortcut(call)
        assert call.knows_results
    except Unsupported:
        frame.evaluate_in_python(op)
        return
    frame.escaping.update(op.results)  # each may have to stand in for an array from Python
    results, done = [Carried(frame.values, result) for result in op.results], code.name()
    with code.when(True):
        made = attempt()
        for carried, thing in zip(results, made if isinstance(made, list) else [made], strict=True):
            carried.set(thing)
        for owner in call.scratch_owners:
            frame.release(owner)
        code.leave(f"br label {done}")
    if call.may_decline:
        code.place(call.declined)
        with code.when(True):
            frame.evaluate_in_python(op)
            for carried, result in zip(results, op.results):
                carried.set(frame.values[result])
    code.place(done)
    for carried, result in zip(results, op.results):
        carried.bind(result)
