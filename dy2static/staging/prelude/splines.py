"""The C functions beneath SciPy's interpolators, so that those are native and have gradients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def _interval(knots: Any, x: Any, first: Any, last: Any, guess: Any, sign: Any = 1.0) -> Any:
    """The last from `first` to `last` that starts at or before `x`, or else `first`. It is often the one before."""
    if not sign * knots[guess] <= sign * x < sign * knots[guess + 1]:
        guess, count = first, last - first + 1
        while count > 1:
            half = count // 2
            guess = guess + half if sign * knots[guess + half] <= sign * x else guess
            count -= half
    return guess


def piecewise_polynomial(c: Any, x: Any, xp: Any, dx: int, extrapolate: Any, out: Any) -> None:
    if dx < 0:
        raise ValueError("Order of derivative cannot be negative")
    if c.shape[1] != len(x) - 1:
        raise ValueError("x and c have incompatible shapes")
    sign, piece = 1.0 if x[-1] >= x[0] else -1.0, 0
    for point in range(len(xp)):
        at = xp[point]
        if at == at and (extrapolate or sign * x[0] <= sign * at <= sign * x[-1]):
            piece = _interval(x, at, 0, len(x) - 2, piece, sign)
            for column in range(c.shape[2]):
                total, power = c.dtype.type(0), np.float64(1)
                for degree in range(dx, len(c)):
                    factor = 1.0
                    for lost in range(dx):
                        factor *= degree - lost
                    total += c[len(c) - 1 - degree, piece, column] * power * factor
                    power *= at - x[piece]
                out[point, column] = total
        else:
            out[point] = np.nan


def _basis(t: Any, x: Any, k: int, piece: Any, nu: int) -> Any:
    """The `nu`th derivatives of the B-splines that are not zero on a piece, by de Boor's recurrence."""
    values: Any = (np.float64(1),)
    for degree in range(1, k + 1):
        raised: Any = ()
        carried = np.float64(0)
        for place in range(degree):
            start, end = t[piece + place + 1 - degree], t[piece + place + 1]
            width = end - start if end != start else np.float64(math.inf)
            if degree <= k - nu:
                share = values[place] / width
                raised, carried = (*raised, carried + share * (end - x)), share * (x - start)
            else:
                share = degree * values[place] / width
                raised, carried = (*raised, carried - share), share
        values = (*raised, carried)
    return values


def b_spline(t: Any, c: Any, k: int, xp: Any, nu: int, extrapolate: Any) -> Any:
    if not 0 <= nu <= k:
        raise NotImplementedError
    out, last, piece = np.empty((len(xp), c.shape[1])), len(t) - k - 2, k
    for point in range(len(xp)):
        at = xp[point]
        if at == at and (extrapolate or t[k] <= at <= t[last + 1]):
            piece = _interval(t, at, k, last, piece)
            basis = _basis(t, at, k, piece, nu)
            for column in range(c.shape[1]):
                total = np.float64(0)
                for place in range(k + 1):
                    total += c[piece + place - k, column] * basis[place]
                out[point, column] = total
        else:
            out[point] = np.nan
    return out


def collocation(x: Any, t: Any, k: int, columns: Any, offset: Any = 0) -> None:
    """Each B-spline at each point, as the transpose of LAPACK's banded storage."""
    piece = k
    for point in range(len(x)):
        piece = _interval(t, x[point], k, len(t) - k - 2, piece)
        basis = _basis(t, x[point], k, piece, 0)
        for place in range(k + 1):
            column = piece - k + place
            columns[column, 2 * k + point + offset - column] = basis[place]


def banded_solution(lower: int, upper: int, bands: Any, b: Any) -> Any:
    """The solution and the status that `gbsv` gives, by a function that has a gradient."""
    from scipy.linalg import solve_banded

    try:
        return solve_banded((lower, upper), bands[lower:], b, check_finite=False), 0
    except np.linalg.LinAlgError:
        return b.copy(), 1


def fitpack_spline(t: Any, c: Any, k: int, x: Any, e: Any) -> Any:
    """Outside the knots, `e` says to extrapolate, to give zero, to fail, or to take the nearer end."""
    t, c, x = np.asarray(t, float), np.asarray(c, float), np.asarray(x, float)
    start, end = t[k], t[len(t) - k - 1]
    is_outside = (x < start) | (x > end)
    y = b_spline(t, c[:, None], k, np.clip(x, start, end) if e == 3 else x, 0, True)[:, 0]
    failure = 10 if len(x) == 0 else 1 if e == 2 and is_outside.any() else 0
    return np.where(is_outside, 0.0, y) if e == 1 else y, failure


def grid_cells(grid: Any, xi: Any) -> Any:
    cells, shares = np.empty(xi.shape, np.intp), np.empty(xi.shape)
    for axis, knots in enumerate(grid):
        cell = 0
        for point in range(xi.shape[1]):
            if len(knots) == 1:
                cells[axis, point], shares[axis, point] = -1, 0.0
            else:
                cell = _interval(knots, xi[axis, point], 0, len(knots) - 2, cell)
                cells[axis, point] = cell
                shares[axis, point] = (xi[axis, point] - knots[cell]) / (knots[cell + 1] - knots[cell])
    return cells, shares


def bilinear(values: Any, indices: Any, norm_distances: Any, grid: Any, out: Any) -> Any:
    for point in range(len(out)):
        i, j, down, across = indices[0, point], indices[1, point], norm_distances[0, point], norm_distances[1, point]
        if len(grid[0]) == 1 and len(grid[1]) == 1:
            out[point] = values[0, 0]
        elif len(grid[1]) == 1:
            out[point] = values[i, 0] * (1 - down) + values[i + 1, 0] * down
        elif len(grid[0]) == 1:
            out[point] = values[0, j] * (1 - across) + values[0, j + 1] * across
        else:
            upper = values[i, j] * (1 - down) * (1 - across) + values[i, j + 1] * (1 - down) * across
            out[point] = upper + values[i + 1, j] * down * (1 - across) + values[i + 1, j + 1] * down * across
    return out


def coordinates(points: Any, ndim: Any = None) -> Any:
    if isinstance(points, tuple) and len(points) == 1:
        points = points[0]
    if isinstance(points, tuple):
        return np.stack(np.broadcast_arrays(*points), -1).astype(float)
    points = np.asarray(points)
    return points.reshape(-1, ndim or 1) if points.ndim == 1 else points
