"""Python's numeric builtins."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from dy2static.ops.core.casting import float_to_int, to_python_number, truth
from dy2static.ops.core.control import call_unless
from dy2static.ops.core.emission import python_op
from dy2static.ops.core.hosting import call_named
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.symbols import Result, Symbol, class_of, concrete, is_python_number, sample, tensor_of
from dy2static.ops.core.types import Number, xp


def _builtin(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enter the symbolic case of a builtin."""

    def enter(on_symbols: Callable[..., Any]) -> Callable[..., Any]:
        @implements(name, module="builtins")
        def staged(*args: Any, **kwargs: Any) -> Any:
            stand_ins = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, StandIn)]
            for stand_in in stand_ins:
                if type(stand_in) is not Symbol:
                    stand_in.refuse_use(f"passing it to `{name}`")
            if not stand_ins:
                return getattr(builtins, name)(*args, **kwargs)
            return on_symbols(*args, **kwargs)

        return on_symbols

    return enter


_builtin("bool")(truth)
_builtin("abs")(abs)
_builtin("divmod")(divmod)


@_builtin("int")
def int_(x: Number, /, base: Number | None = None) -> Number:
    return to_python_number(x, int) if base is None else int(sample(x), concrete(base, "as a base"))


@_builtin("float")
def float_(x: Number, /) -> Number:
    return to_python_number(x, float)


@_builtin("complex")
def complex_(real: Number = 0, imag: Number | None = None) -> Number:
    if imag is None:
        return to_python_number(real, complex)
    if "c" in (tensor_of(real).dtype.kind, tensor_of(imag).dtype.kind):
        raise Unsupported
    # Through memory, since `real + 1j * imag` loses infinities and signed zeros.
    whole = xp.empty_like(real if type(real) is Symbol else imag, complex, shape=())
    whole.real[...], whole.imag[...] = to_python_number(real, float), to_python_number(imag, float)
    return whole.item()


@_builtin("round")
def round_(number: Number, ndigits: Number | None = None) -> Number:
    example = round(sample(number), None if ndigits is None else 0)
    if ndigits is None:
        is_float = tensor_of(number).dtype.kind == "f"
        return float_to_int(xp.rint(number)) if is_float else to_python_number(number, int)
    if class_of(number) is float and type(ndigits) is int and 0 <= ndigits <= 22:
        # Python rounds the exact decimal expansion. Scaling agrees, except within rounding of a tie.
        scaled = number * 10.0**ndigits
        whole = python_op("rint", scaled)
        is_clear = (abs(scaled - whole) < 0.499) & (abs(scaled) < 2.0**40)
        return call_unless(is_clear, whole / 10.0**ndigits, "builtins.round", number, ndigits)
    if is_python_number(number):
        return call_named("builtins.round", (number, ndigits), {}, tensor_of(example))
    return xp.round(number, concrete(ndigits, "as the number of decimals"))


@_builtin("pow")
def pow_(base: Number, exp: Number, mod: Number | None = None) -> Result:
    if mod is None:
        return base**exp
    return call_named("builtins.pow", (base, exp, mod), {}, tensor_of(pow(*map(sample, (base, exp, mod)))))
