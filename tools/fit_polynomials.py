"""Derives the polynomials of the native math functions, and writes them to `math/coefficients.py`.

Run `python tools/fit_polynomials.py` from the repository's root. It needs mpmath.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 90
TARGET = Path("dy2static/runtime/native/math/coefficients.py")
GRID_POINTS = 400
HALF_LN2 = mp.log(2) / 2 * 1.002  # a rounded reduction may overshoot a little
LOG_RANGE = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2 * 1.001
ERFC_PIVOT = 3


@dataclass
class Fit:
    """`function` on `interval`, so that `weight` times the error is the relative error of the whole formula."""

    name: str
    formula: str
    function: Callable
    weight: Callable
    interval: tuple
    terms: int
    bits: int


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def odd(name, function, limit, terms, bits):
    formula = f"{name.lower()}(r) = r + r^3 P(r^2)"
    rest, weight = of_root(lambda r: (function(r) - r) / r**3), of_root(lambda r: r**3 / function(r))
    return Fit(name, formula, rest, weight, (0, limit**2), terms, bits)


def exponential(name, whole, terms, bits):
    def rest(r):
        return (mp.expm1(r) - r) / r**2

    formula = f"exp(r) = 1 + r + r^2 P(r), for the error of {whole.__name__.lstrip('_')}"
    return Fit(name, formula, rest, lambda r: abs(r**2 / whole(r)), (-HALF_LN2, HALF_LN2), terms, bits)


def logarithm(name, terms, bits):
    rest = of_root(lambda s: (2 * mp.atanh(s) - 2 * s) / s**3)
    return Fit(name, "2 atanh(s) = 2 s + s^3 P(s^2)", rest, lambda z: z / 2, (0, LOG_RANGE), terms, bits)


def fits(bits):
    def pick(single, double):
        return single if bits == 32 else double

    def erf_rest(x):
        return -mp.log(mp.erfc(x)) / x - 1

    def erf_weight(x):
        return max(x * mp.erfc(x) / mp.erf(x), 2 ** pick(-22, -51))

    def erfc_whole(t):
        x = ERFC_PIVOT * (1 + t) / (1 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    eighth_turn, erfc_end = mp.pi / 4 * pick(1.03, 1.001), mp.mpf(pick(10.1, 27.3))
    yield exponential("EXP", mp.exp, pick(5, 10), bits)
    yield exponential("EXPM1", mp.expm1, pick(5, 11), bits)
    yield logarithm("LOG", pick(3, 7), bits)
    yield odd("TANH", mp.tanh, HALF_LN2 / 2, pick(3, 6), bits)
    yield odd("SIN", mp.sin, eighth_turn, pick(3, 6), bits)
    yield odd("ARCTAN", mp.atan, 1, pick(8, 20), bits)
    cos_rest = of_root(lambda r: (mp.cos(r) - 1 + r * r / 2) / r**4)
    yield Fit(
        "COS", "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)", cos_rest, lambda z: z * z, (0, eighth_turn**2), pick(3, 6), bits
    )
    yield Fit("ERF", "erf(x) = -expm1(-x - x P(x))", erf_rest, erf_weight, (0, pick(4, 6)), pick(9, 23), bits)
    yield Fit(
        "ERFC",
        f"erfc(x) = exp(-x^2) (1 + u P(2 u - 1)) / (1 + 2 x), where u = x / (x + {ERFC_PIVOT})",
        lambda t: (erfc_whole(t) - 1) * 2 / (t + 1),
        lambda t: (t + 1) / 2 / erfc_whole(t),
        (-1, (erfc_end - ERFC_PIVOT) / (erfc_end + ERFC_PIVOT)),
        pick(10, 22),
        bits,
    )


def power_fits():
    """A float32 power is computed in float64 with short polynomials, and a float64 one in pairs of floats."""
    yield exponential("SHORT_EXP", mp.exp, 6, 64)
    yield logarithm("SHORT_LOG", 4, 64)
    rest = of_root(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5)
    yield Fit("LONG_LOG", "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)", rest, lambda z: z * z / 2, (0, LOG_RANGE), 8, 64)


def remez(xs, values, weights, terms):
    """The polynomial with the least greatest weighted error at the points `xs`."""
    reference = [round((index + 0.4) * (len(xs) - 1) / (terms + 1)) for index in range(terms + 1)]
    for _ in range(40):
        rows = [
            [xs[at] ** power for power in range(terms)] + [(-1) ** row / weights[at]]
            for row, at in enumerate(reference)
        ]
        *coefficients, _ = mp.lu_solve(rows, [values[at] for at in reference])
        peaks = alternating_peaks(weighted_errors(coefficients, xs, values, weights), terms + 1)
        if peaks == reference:
            break
        reference = peaks
    return coefficients


def weighted_errors(coefficients, xs, values, weights):
    powers = range(len(coefficients))
    return [w * (value - mp.fdot(coefficients, [x**p for p in powers])) for x, value, w in zip(xs, values, weights)]


def alternating_peaks(errors, count):
    peaks = [0]
    for at, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(at)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = at
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def solve(fit):
    low, high = map(mp.mpf, fit.interval)
    xs = [low + (high - low) * mp.sinpi((index + 0.5) / mp.mpf(2 * GRID_POINTS)) ** 2 for index in range(GRID_POINTS)]
    values, weights = list(map(fit.function, xs)), list(map(fit.weight, xs))
    rounded = [to_float(coefficient, fit.bits) for coefficient in remez(xs, values, weights, fit.terms)]
    error = max(map(abs, weighted_errors(rounded, xs, values, weights)))
    print(f"{fit.name} float{fit.bits}: relative error 2^{float(mp.log(error, 2)):.1f}")
    return rounded


def to_float(number, bits):
    return float(np.dtype(f"float{bits}").type(float(number)))


def listed(numbers, indent):
    rows = (", ".join(map(repr, numbers[start : start + 4])) for start in range(0, len(numbers), 4))
    return "(\n" + "".join(f"{indent}    {row},\n" for row in rows) + f"{indent})"


def split(number, bits, count):
    parts = []
    for _ in range(count):
        parts.append(to_float(number - mp.fsum(parts), bits))
    return parts


def by_width(name, comment, single, double):
    return f"# {comment}\n{name} = {{\n    32: {listed(single, '    ')},\n    64: {listed(double, '    ')},\n}}\n"


def main():
    parts = [
        '"""Polynomials, lowest power first, by float width. Written by `tools/fit_polynomials.py`."""\n\n# fmt: off'
    ]
    parts.append(f"ERFC_PIVOT = {ERFC_PIVOT}\n")
    parts += [by_width(a.name, a.formula, solve(a), solve(b)) for a, b in zip(fits(32), fits(64))]
    parts += [f"# {fit.formula}\n{fit.name} = {listed(solve(fit), '')}\n" for fit in power_fits()]
    sums = {"HALF_PI": (mp.pi / 2, 3), "LOG10_2": (mp.log10(2), 2), "LOG10_E": (mp.log10(mp.e), 2)}
    for name, (number, count) in sums.items():
        parts.append(by_width(name, "A sum of ever smaller floats", split(number, 32, count), split(number, 64, count)))
    ln2 = []
    for bits, kept in ((32, 15), (64, 41)):
        high = mp.nint(mp.log(2) * 2**kept) / 2**kept
        ln2.append([float(high), *split(mp.log(2) - high, bits, 1)])
    parts.append(by_width("LN2", "The first part is short, so that its product with any exponent is exact", *ln2))
    TARGET.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
