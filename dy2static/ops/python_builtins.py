"""Python's numeric builtins."""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ops.casting import float_to_int, to_python_number, truth
from dy2static.ops.hosting import call_named, call_unless, is_plain
from dy2static.ops.standins import RunTimeList, StandIn
from dy2static.ops.symbols import Number, Symbol, class_of, concrete, is_python_number, python_op, sample, tensor_of
from dy2static.ops.table import NoLowering, implements
from dy2static.ops.tracing import current


def _builtin(name: str, *methods: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enter the symbolic case of a builtin. For a user's object it stages the first of `methods` that it has."""

    def enter(on_symbols: Callable[..., Any]) -> Callable[..., Any]:
        @implements(name, module="builtins")
        def staged(*args: Any, **kwargs: Any) -> Any:
            first = args[0] if args else None
            if not isinstance(first, StandIn):
                method = next((getattr(type(first), each) for each in methods if hasattr(type(first), each)), None)
                if inspect.isfunction(method) and not is_plain(first):
                    result = current().call(method)(*args, **kwargs)
                    return staged(result) if name in ("bool", "int", "float", "complex") else result
            stand_ins = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, StandIn)]
            if name == "bool" and isinstance(first, RunTimeList):
                return first.length() > 0
            for stand_in in stand_ins:
                if type(stand_in) is not Symbol:
                    stand_in.refuse_use(f"passing it to `{name}`")
            if not stand_ins:
                return getattr(builtins, name)(*args, **kwargs)
            return on_symbols(*args, **kwargs)

        return on_symbols

    return enter


_builtin("bool", "__bool__", "__len__")(truth)
_builtin("abs", "__abs__")(abs)
_builtin("divmod", "__divmod__")(divmod)


@_builtin("int", "__int__", "__index__")
def int_(x: Any, /, base: Any = None) -> Number:
    return to_python_number(x, int) if base is None else int(sample(x), concrete(base, "as a base"))


@_builtin("float", "__float__", "__index__")
def float_(x: Any, /) -> Number:
    return to_python_number(x, float)


@_builtin("complex", "__complex__", "__float__", "__index__")
def complex_(real: Any = 0, imag: Any = None) -> Number:
    if imag is None:
        return to_python_number(real, complex)
    if "c" in (tensor_of(real).dtype.kind, tensor_of(imag).dtype.kind):
        raise NoLowering
    # Through memory, since `real + 1j * imag` loses infinities and signed zeros.
    whole = np.empty_like(real if type(real) is Symbol else imag, complex, shape=())
    whole.real[...], whole.imag[...] = to_python_number(real, float), to_python_number(imag, float)
    return whole.item()


@_builtin("round", "__round__")
def round_(number: Any, ndigits: Any = None) -> Number:
    example = round(sample(number), None if ndigits is None else 0)
    if ndigits is None:
        is_float = tensor_of(number).dtype.kind == "f"
        return float_to_int(np.rint(number)) if is_float else to_python_number(number, int)
    if class_of(number) is float and type(ndigits) is int and 0 <= ndigits <= 22:
        # Python rounds the exact decimal expansion. Scaling agrees, except within rounding of a tie.
        scaled = number * 10.0**ndigits
        whole = python_op("rint", scaled)
        is_clear = (abs(scaled - whole) < 0.499) & (abs(scaled) < 2.0**40)
        return call_unless(is_clear, whole / 10.0**ndigits, "builtins.round", number, ndigits)
    if is_python_number(number):
        return call_named("builtins.round", (number, ndigits), {}, tensor_of(example))
    return np.round(number, concrete(ndigits, "as the number of decimals"))


@_builtin("pow", "__pow__")
def pow_(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    return call_named("builtins.pow", (base, exp, mod), {}, tensor_of(pow(*map(sample, (base, exp, mod)))))
