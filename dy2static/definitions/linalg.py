"""Linear algebra. What ONNX needs is for one matrix at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2static.common.errors import Unsupported
from dy2static.definitions.registry import defines
from dy2static.ir.sparse import SPARSE_PRODUCT, sparse_product

defines(SPARSE_PRODUCT, takes_complex=True)(sparse_product)


def _square(a: NDArray[Any]) -> NDArray[Any]:
    if np.ndim(a) != 2:
        raise Unsupported
    a = np.array(a, float)
    if a.shape[0] != a.shape[1]:
        raise ValueError("Last 2 dimensions of the array must be square")
    return a


def _eliminate(rows: NDArray[Any]) -> float:
    """Make the leading square triangular, in place and with partial pivoting. Gives the permutation's sign."""
    sign = 1.0
    for k in range(len(rows)):
        pivot = k + int(np.argmax(np.abs(rows[k:, k])))
        if pivot != k:
            rows[[k, pivot]] = rows[[pivot, k]]
            sign = -sign
        if rows[k, k] != 0:
            rows[k + 1 :, k + 1 :] -= np.outer(rows[k + 1 :, k] / rows[k, k], rows[k, k + 1 :])
    return sign


@defines("numpy.linalg.solve")
def solve(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    if np.ndim(b) > 2:
        raise Unsupported
    rows = np.column_stack([_square(a), np.array(b, float)])
    _eliminate(rows)
    x = rows[:, len(rows) :].copy()
    for k in reversed(range(len(rows))):
        if rows[k, k] == 0:
            raise ValueError("Singular matrix")
        x[k] = (x[k] - rows[k, k + 1 : len(rows)] @ x[k + 1 :]) / rows[k, k]
    return x.reshape(np.shape(b))


@defines("numpy.linalg.inv")
def inv(a: NDArray[Any]) -> NDArray[Any]:
    return solve(a, np.eye(len(a)))


@defines("numpy.linalg.det")
def det(a: NDArray[Any]) -> Any:
    rows = _square(a)
    return _eliminate(rows) * np.diagonal(rows).prod()


@defines("numpy.linalg.slogdet")
def slogdet(a: NDArray[Any]) -> Any:
    rows = _square(a)
    return _eliminate(rows) * np.sign(np.diagonal(rows)).prod(), np.log(np.abs(np.diagonal(rows))).sum()


@defines("numpy.linalg.cholesky")
def cholesky(a: NDArray[Any]) -> NDArray[Any]:
    lower = np.tril(_square(a))
    for k in range(len(lower)):
        column = lower[k:, k] - lower[k:, :k] @ lower[k, :k]
        if column[0] <= 0:
            raise ValueError("Matrix is not positive definite")
        lower[k:, k] = column / np.sqrt(column[0])
    return lower


@defines("numpy.linalg.multi_dot", takes_complex=True, is_for_gradients=True)
def multi_dot(arrays: Sequence[NDArray[Any]]) -> Any:
    return functools.reduce(np.matmul, arrays)


@defines("numpy.linalg.norm", is_for_gradients=True)
def norm(x: NDArray[Any], ord: float | str | None = None, axis: None = None, keepdims: bool = False) -> Any:
    if ord not in (2, -2, "nuc") or axis is not None or np.ndim(x) != 2:
        raise Unsupported
    values = np.linalg.svd(x, compute_uv=False)
    return values.sum() if ord == "nuc" else values.max() if ord == 2 else values.min()


@defines("numpy.linalg.lstsq", is_for_gradients=True)
def lstsq(a: NDArray[Any], b: NDArray[Any], rcond: Any = None) -> Any:
    if rcond is None:
        rcond = np.finfo(np.float64).eps * max(np.shape(a))
    rcond = np.where((rcond <= 0) | (rcond >= 1), np.finfo(np.float64).eps / 2, rcond)  # as LAPACK reads it
    return np.linalg.pinv(a, rcond) @ np.asarray(b)


@defines("scipy.linalg.solve", is_for_gradients=True)
def solve_assuming(
    a: NDArray[Any], b: NDArray[Any], lower: bool = False, *, check_finite: bool = True, assume_a: str | None = None
) -> NDArray[Any]:
    if assume_a in ("pos", "sym", "positive definite", "symmetric"):
        read = np.tril(a if lower else np.matrix_transpose(a))
        a = read + np.tril(read, -1).mT
    elif assume_a not in (None, "gen", "general"):
        raise Unsupported
    return np.linalg.solve(a, b)


@defines("scipy.linalg.cho_solve", is_for_gradients=True)
def cho_solve(c_and_lower: tuple[NDArray[Any], bool], b: NDArray[Any], *, check_finite: bool = True) -> Any:
    from scipy.linalg import solve_triangular

    factor, lower = c_and_lower
    factor = np.where(lower, np.tril(factor), np.triu(factor).mT)
    halfway = solve_triangular(factor, b, lower=True, check_finite=False)
    return solve_triangular(factor, halfway, trans=1, lower=True, check_finite=False)
