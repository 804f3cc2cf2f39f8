"""The product of a sparse matrix and a dense one, as a function of plain arrays. It is its own definition."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2static.common.own_code import stage_from_source

SPARSE_PRODUCT = "dy2static.ir.sparse.sparse_product"


def sparse_product(
    data: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any], dense: NDArray[Any], height: int, format: str
) -> NDArray[Any]:
    """In the "csr" `format`, `rows` has the place where each row starts, and in "csc" `columns` has the like.

    `dense` is a vector or a matrix, and has the result's dtype. The terms are added in SciPy's order.
    """
    if format != "coo":
        starts = rows if format == "csr" else columns
        ends = np.zeros(starts[-1] + 1, np.int64)  # how many runs end just before each entry
        np.add.at(ends, starts[1:], 1)
        runs = np.cumsum(ends[:-1])
        rows, columns = (runs, columns[: len(runs)]) if format == "csr" else (rows[: len(runs)], runs)
    factors = data[: len(rows)].astype(dense.dtype)
    product = np.zeros((height, *dense.shape[1:]), dense.dtype)
    np.add.at(product, rows, (factors if dense.ndim == 1 else factors[:, None]) * dense[columns])
    return product


stage_from_source(__name__)
