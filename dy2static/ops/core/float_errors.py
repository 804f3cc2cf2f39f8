"""Honours a request to raise on floating-point errors, or to hand them to a handler.

    Before:  with np.errstate(divide="raise"):    After:  z = divide(x, y)
                 z = x / y                                if any(z is not finite, though x and y are):
                                                              host: NumPy divides again, and raises

Under such a request, each op of a call gets a cheap test that holds whenever NumPy could have met an error. Only
then does NumPy repeat the call, so it decides what is reported and in which words.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from dy2static.common.threads import quietly
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir import primitives
from dy2static.ir.analysis.memory import base_of
from dy2static.ir.builder import constant
from dy2static.ir.host import RAISE_FLOAT_ERROR
from dy2static.ir.library import record_of
from dy2static.ir.program import Primitive, Value
from dy2static.ir.types import FLOAT64, OBJECT, PYTHON_BOOL
from dy2static.ops.core import error_state
from dy2static.ops.core.arrays import asarray
from dy2static.ops.core.casting import cast, truth
from dy2static.ops.core.control import branch
from dy2static.ops.core.emission import observer
from dy2static.ops.core.hosting import host_call, is_plain
from dy2static.ops.core.integers import any_of, limits
from dy2static.ops.core.standins import ArrayConvertible, Opaque, RunTimeList
from dy2static.ops.core.symbols import Result, Symbol, is_array, is_python_number, tensor_of
from dy2static.ops.core.tracing import current, setting
from dy2static.ops.core.types import Boolean, Operand, xp

_EXACT = str.split(
    "where maximum minimum fmax fmin negative positive fabs copysign conjugate sign floor ceil trunc rint heaviside"
)
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "square", "sqrt")  # an infinity or a NaN passes in silence
_INTEGER_DIVISIONS = ("floor_divide", "remainder", "fmod", "reciprocal")
_WRAPPING = ("add", "subtract", "multiply", "negative", "absolute")  # NumPy reports it for scalars


def checked(
    name: str, function: Callable[..., Any], staged: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Result:
    """Call `staged`, which stands for `function`, and stage what the error state asks for that call."""
    state, stage = error_state.followed(), functools.partial(staged, *args, **kwargs)
    if state is None or observer.get() or not state.requests() or error_state.is_suspended():
        return stage()
    if not all(
        is_plain(x) or isinstance(x, (Symbol, RunTimeList, ArrayConvertible, Opaque)) for x in leaves((args, kwargs))
    ):
        return stage()  # it calls back, so what it does is checked step by step
    call = _CheckedCall(state, name, function, args, kwargs)
    with np.errstate(all="call", call=call.suspect), setting(observer, call):
        result = stage()
    with np.errstate(all="ignore"):
        call.finish()
    return result


class _CheckedCall:
    """Observes the ops of one call."""

    def __init__(self, state: error_state.ErrorState, name: str, function: Any, args: Any, kwargs: Any) -> None:
        self._state, self._name, self._function, self._arguments = state, name, function, (args, kwargs)
        self._may_underflow = "under" in state.requests()
        self._block = current().builder.open_blocks[-1]
        self._given = {base_of(x.value) for x in leaves(self._arguments) if is_array(x)}
        self._tests: list[Boolean] = []
        self._verdict: Sequence[Value] | None = None

    def suspect(self, *event: Any) -> None:
        self._tests.append(True)

    def computed(
        self, primitive: Primitive, operands: Sequence[Operand], function: str | None, result: Operand
    ) -> None:
        if self._verdict is None and not is_python_number(result):
            with np.errstate(all="ignore"), setting(observer, None):
                test = _may_fail(primitive, operands, function, result, self._may_underflow)
                self.suspect_if(test if test is False else truth(xp.any(test)))

    def suspect_if(self, test: Boolean) -> None:
        is_nested = current().builder.open_blocks[-1] is not self._block
        self._tests.append(test is not False if is_nested else test)

    def hosted(self, name: str) -> None:
        if record_of(name).may_overflow:
            self.suspect()

    def writing(self, target: Symbol, *, computes: bool) -> None:
        """NumPy has to repeat the call before the arguments change, and raises after that."""
        if computes:
            self.suspect()
        if self._verdict is None and base_of(target.value) in self._given:
            with np.errstate(all="ignore"), setting(observer, None):
                test, repeat = any_of(self._tests), functools.partial(self._repeat, on_copies=True)
                self._verdict = branch(test, repeat, [constant(False), constant(None)])

    def finish(self) -> None:
        if self._verdict is None:
            branch(any_of(self._tests), lambda: _raise_if(*self._repeat(on_copies=False)))
        else:
            _raise_if(*self._verdict)

    def _repeat(self, *, on_copies: bool) -> list[Value]:
        options = self._state.options()
        arguments = (options, on_copies, *map_leaves(_as_argument, self._arguments))
        name = f"{self._name} under np.errstate"
        trial: Any = functools.partial(_trial, self._function)
        if options["call"] is not None:
            trial, arguments = current().watched(error_state.HANDLER, trial, arguments)
        return host_call(name, trial, arguments, {}, [PYTHON_BOOL, OBJECT], effects=options["call"] is not None)


def _as_argument(leaf: Any) -> Any:
    if isinstance(leaf, RunTimeList):
        return Opaque(leaf.as_operand(), list)
    return asarray(leaf) if isinstance(leaf, ArrayConvertible) else leaf


def _trial(function: Any, options: dict[str, Any], on_copies: bool, args: Any, kwargs: Any) -> tuple[bool, str]:
    """Whether the call raises, and its message."""
    if on_copies:
        args, kwargs = map_leaves(lambda x: x.copy() if type(x) is np.ndarray else x, (args, kwargs))
    try:
        with np.errstate(**options):
            quietly(function, *args, **kwargs)  # the Program gives the warnings
    except FloatingPointError as error:
        return True, str(error)
    return False, ""


def _raise_if(failed: Value, message: Value) -> None:
    if failed.op is not None:
        call = RAISE_FLOAT_ERROR, _raise, [Opaque(message, str)]
        branch(Symbol(failed), lambda: host_call(*call, {}, [], effects=True, raises=FloatingPointError))


def _raise(message: str) -> NoReturn:
    raise FloatingPointError(message)


def _may_fail(
    primitive: Primitive, operands: Sequence[Operand], function: str | None, result: Operand, under: bool
) -> Result:
    """A bool, or an array of them."""
    kind = tensor_of(result).dtype.kind
    if primitive is primitives.cast:
        return _cast_may_fail(operands[0], result, under)
    if primitive is primitives.elementwise and kind in "iu":
        return _integers_may_fail(function, operands, result)
    if kind not in "fc" or function in _EXACT:
        return False
    if primitive is primitives.elementwise:
        return _floats_may_fail(function, operands, result, under)
    if primitive in (primitives.reduce, primitives.scan):
        return (under and function == "multiply") or ~xp.isfinite(result)
    if primitive is primitives.matmul:
        tests = [~xp.isfinite(result), *(map(_is_faint, operands) if under else ())]
        return any_of(truth(xp.any(test)) for test in tests)
    return False


def _cast_may_fail(x: Operand, result: Operand, under: bool) -> Result:
    source, target = tensor_of(x).dtype, tensor_of(result).dtype
    if source.kind in "fc" and target.kind in "iu":
        low, high = map(float, limits(target))
        wide = cast(xp.real(x), FLOAT64)
        return ~((wide >= low) & (wide < high))
    is_narrowed = target.kind in "fc" and not np.can_cast(source, target)
    if not is_narrowed or (source.kind in "iu" and target != np.float16):
        return False
    overflows = ~xp.isfinite(result) & xp.isfinite(x)
    return overflows | _has_vanished(result, x) if under else overflows


def _integers_may_fail(function: str | None, operands: Sequence[Operand], result: Operand) -> Result:
    dtype = tensor_of(result).dtype
    if function in _INTEGER_DIVISIONS:
        by_zero = xp.equal(operands[-1], 0)
        return by_zero | xp.equal(operands[-1], -1) & xp.equal(operands[0], limits(dtype)[0])
    if function not in _WRAPPING or is_array(result):
        return False
    estimate = getattr(np, function)(*(cast(x, FLOAT64) for x in operands))
    return abs(estimate - cast(result, FLOAT64)) > 2.0 ** (8 * dtype.itemsize - 1)


def _floats_may_fail(function: str | None, operands: Sequence[Operand], result: Operand, under: bool) -> Result:
    test, is_complex = ~xp.isfinite(result), any(tensor_of(x).dtype.kind == "c" for x in operands)
    if function == "absolute" and not is_complex:
        return False
    if function in _ARITHMETIC and not is_complex:
        first, last = operands[0], operands[-1]
        is_new_nan = xp.isnan(result) & ~xp.isnan(first) & ~xp.isnan(last)
        test = is_new_nan | test & xp.isfinite(first) & xp.isfinite(last)
        may_round_away = under and function in ("multiply", "divide", "square")
        return test | _has_vanished(result, first) & xp.not_equal(last, 0) if may_round_away else test
    if not under:
        return test
    if function in ("logaddexp", "logaddexp2"):
        return True
    for x in operands:
        test = test | _is_faint(x)
    return test | _has_vanished(result, operands[0])


def _has_vanished(result: Operand, operand: Operand) -> Result:
    return (xp.abs(result) <= np.finfo(tensor_of(result).dtype).tiny) & xp.not_equal(operand, 0)


def _is_faint(x: Operand) -> Result:
    """Whether a product with its like underflows."""
    dtype = tensor_of(x).dtype
    if dtype.kind == "c":
        return _is_faint(xp.real(x)) | _is_faint(xp.imag(x))
    return dtype.kind == "f" and (xp.abs(x) < np.sqrt(np.finfo(dtype).tiny)) & xp.not_equal(x, 0)
