"""Solves, inverses, determinants and Cholesky factors of small matrices, where calling LAPACK costs more than the work.

They work in float64, as NumPy does. A matrix that is large or close to singular is left to NumPy, which also raises.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Int
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.library.small_matrices import (
    CYCLES,
    copy_out,
    eliminate,
    factor,
    fill,
    magnitude,
    set_identity,
    small_operand,
    square_copy,
)
from dy2static.runtime.native.values import Array, Held


def _result_dtype(*operands: Value) -> DType:
    return operands[0].dtype if all(each.dtype == np.float32 for each in operands) else FLOAT64


def _one(array: Array, index: Int) -> Array:
    """One matrix of a stack; anything else as it is."""
    return Array(None, array.address([index]), array.shape[1:], array.strides[1:]) if len(array.shape) == 3 else array


def _solve(call: NativeCall, *, inverts: bool) -> Callable[[], Held]:
    code, values, a = call.code, call.frame.values, small_operand(call, "a", range(2, 4))
    b = a if inverts else small_operand(call, "b", range(1, 4))
    require((a.tensor.ndim == 3) == (b.tensor.ndim == 3))
    call.require_results((_result_dtype(a, b), b.tensor.ndim))

    def attempt() -> Held:
        left, right = array_of(values, a), array_of(values, b)
        call.decline_if(code.compare("ne", left.shape[0], right.shape[0]) | (left.shape[0] < 1))
        call.frame.spend(math.prod(left.shape) * CYCLES)
        result = call.new_result(right.shape)
        for index in code.loop(0, left.shape[0] if len(left.shape) == 3 else 1):
            matrix, rows, least = square_copy(call, _one(left, index), a.dtype)
            columns = rows if inverts else fill(call, matrix, _one(right, index), b.dtype, rows, rows)[0]
            if inverts:
                set_identity(call, matrix, rows)
            eliminate(call, matrix, rows, columns, least)
            copy_out(call, matrix, rows, _one(result, index))
        return result

    return attempt


def determinant(call: NativeCall, *, as_logarithm: bool) -> Callable[[], Held | list[Held]]:
    code, a = call.code, small_operand(call, "a", range(2, 3 if as_logarithm else 4))
    dtype = _result_dtype(a)
    call.require_results(*[(dtype, a.tensor.ndim - 2)] * (1 + as_logarithm))

    def of_matrix(source: Array) -> list[Number]:
        matrix, rows, least = square_copy(call, source, a.dtype)
        product = eliminate(call, matrix, rows, 0, least)
        size = magnitude(code, product)
        call.decline_if(code.compare("olt", size, call.real(1e-200)) | code.compare("ogt", size, call.real(1e200)))
        parts = [product]
        if as_logarithm:
            parts = [code.binary("fdiv", product, size), code.call("double", "log", size)]
        return [arithmetic.cast(code, (part,), FLOAT64, dtype) for part in parts]

    def attempt() -> Held | list[Held]:
        source = array_of(call.frame.values, a)
        call.frame.spend(math.prod(source.shape) * CYCLES)
        if len(source.shape) == 2:
            return [*of_matrix(source)]
        call.decline_if(source.shape[0] < 1)
        result = call.new_result(source.shape[:1])
        for index in code.loop(0, source.shape[0]):
            arithmetic.store(code, of_matrix(_one(source, index))[0], result.address([index]))
        return result

    return attempt


def _cholesky(call: NativeCall) -> Callable[[], Held]:
    a = small_operand(call, "a", range(2, 3))
    call.require_default("upper", False)
    call.require_results((_result_dtype(a), 2))

    def attempt() -> Held:
        matrix, rows, least = square_copy(call, array_of(call.frame.values, a), a.dtype)
        factor(call, matrix, rows, least)
        copy_out(call, matrix, 0, result := call.new_result((rows, rows)))
        return result

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "numpy.linalg.solve": functools.partial(_solve, inverts=False),
    "numpy.linalg.inv": functools.partial(_solve, inverts=True),
    "numpy.linalg.det": functools.partial(determinant, as_logarithm=False),
    "numpy.linalg.slogdet": functools.partial(determinant, as_logarithm=True),
    "numpy.linalg.cholesky": _cholesky,
}
