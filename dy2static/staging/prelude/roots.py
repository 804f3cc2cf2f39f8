"""The C functions beneath `scipy.optimize.brentq` and `bisect`, so that the user's function is inlined in them.

They take the same steps. The numbers are NumPy's, which divide by zero as C's do.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_SAME_SIGNS = "f(a) and f(b) must have different signs"
_CONVERGED, _UNFINISHED = 0, -2


def _value(f: Any, x: Any, args: Any) -> Any:
    return np.float64(float(f(float(x), *args)))


def _outcome(root: Any, calls: Any, steps: Any, is_done: Any, full_output: Any, disp: Any) -> Any:
    if disp and not is_done:
        raise RuntimeError(f"Failed to converge after {steps} iterations.")
    return (float(root), calls, steps, _CONVERGED if is_done else _UNFINISHED) if full_output else float(root)


def _brent_step(best: Any, f_best: Any, last: Any, f_last: Any, far: Any, f_far: Any) -> Any:
    """By the secant, or by an inverse parabola if there are three points."""
    with np.errstate(all="ignore"):
        if last == far:
            return -f_best * (best - last) / (f_best - f_last)
        to_last, to_far = (f_last - f_best) / (last - best), (f_far - f_best) / (far - best)
        return -f_best * (f_far * to_far - f_last * to_last) / (to_far * to_last * (f_far - f_last))


def brent(f: Any, a: Any, b: Any, xtol: Any, rtol: Any, maxiter: Any, args: Any, full_output: Any, disp: Any) -> Any:
    if maxiter < 0:
        raise ValueError("maxiter must be >= 0")
    last, best = np.float64(float(a)), np.float64(float(b))
    f_last, f_best = _value(f, last, args), _value(f, best, args)
    is_done, calls, steps = f_last == 0 or f_best == 0, 2, 0
    if not is_done and np.signbit(f_last) == np.signbit(f_best):
        raise ValueError(_SAME_SIGNS)
    best = last if f_last == 0 else best
    far = f_far = step = older_step = np.float64(0)
    while steps < maxiter and not is_done:
        steps += 1
        if f_last != 0 and f_best != 0 and np.signbit(f_last) != np.signbit(f_best):
            far, f_far = last, f_last
            step = older_step = best - last
        if abs(f_far) < abs(f_best):
            last, best, far, f_last, f_best, f_far = best, far, best, f_best, f_far, f_best
        least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        is_done = f_best == 0 or abs(half) < least
        if not is_done:
            before, older_step, step = (older_step, step), half, half
            if abs(before[0]) > least and abs(f_best) < abs(f_last):
                tried = _brent_step(best, f_best, last, f_last, far, f_far)
                if 2 * abs(tried) < min(3 * abs(half) - least, abs(before[0])):
                    older_step, step = before[1], tried
            last, f_last = best, f_best
            best = best + (step if abs(step) > least else least if half > 0 else -least)
            f_best, calls = _value(f, best, args), calls + 1
    return _outcome(best, calls, steps, is_done, full_output, disp)


def bisect(f: Any, a: Any, b: Any, xtol: Any, rtol: Any, maxiter: Any, args: Any, full_output: Any, disp: Any) -> Any:
    if maxiter < 0:
        raise ValueError("maxiter must be >= 0")
    start, end = np.float64(float(a)), np.float64(float(b))
    f_start, f_end = _value(f, start, args), _value(f, end, args)
    is_done, steps = f_start == 0 or f_end == 0, 0
    if not is_done and np.signbit(f_start) == np.signbit(f_end):
        raise ValueError(_SAME_SIGNS)
    middle, width = start if f_start == 0 else end, end - start
    while steps < maxiter and not is_done:
        steps, width = steps + 1, width * 0.5
        middle = start + width
        f_middle = _value(f, middle, args)
        start = middle if np.signbit(f_middle) == np.signbit(f_start) else start
        is_done = f_middle == 0 or abs(width) < xtol + rtol * abs(middle)
    return _outcome(middle if is_done else start, steps + 2, steps, is_done, full_output, disp)
