"""Lets elementwise formulas be written with operators, and emits them with no broadcasts, casts or checks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dy2static.ops.core.emission import elementwise
from dy2static.ops.core.symbols import tensor_of


class Term(NDArrayOperatorsMixin):
    """A number or array in a formula, where all arrays have one shape and all floats one dtype."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        return apply(ufunc.__name__, *operands)


def apply(function: str, *operands: Any) -> Any:
    dtypes = [tensor_of(operand.x).dtype for operand in operands if isinstance(operand, Term)]
    literal = next((dtype for dtype in dtypes if dtype.kind in "fc"), dtypes[0]).type
    return Term(elementwise(function, *(each.x if isinstance(each, Term) else literal(each) for each in operands)))


def where(test: Any, a: Any, b: Any) -> Any:
    return apply("where", test, a, b)
