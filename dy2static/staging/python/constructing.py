"""What calling a class means in staged code."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.opaque import boundaries, stand_ins
from dy2static.staging.prelude import protocols
from dy2static.staging.python import (
    attributes,
)
from dy2static.staging.python.library_calls import (
    PURE_MODULES,
    call_library,
    call_of_unknown,
    inlined_or_hosted,
    refuse_call,
)
from dy2static.staging.values.choices import Choice, resolve
from dy2static.staging.values.records import new_record
from dy2static.staging.values.special_methods import class_of, defines, find, is_users_class


def convert_class(cls: type) -> Callable[..., Any]:
    if issubclass(cls, (bytearray, memoryview)):  # a snapshot would not see them change
        return call_of_unknown(cls)
    if boundaries.is_opaque_class(cls) and not objects.is_value_class(cls):
        return call_of_unknown(cls)
    if is_users_class(cls) and not objects.is_value_class(cls):
        if objects.is_inlined(cls):
            return inlined_or_hosted(cls, lambda cls: functools.partial(_construct, cls))
        return functools.partial(_construct, cls)
    if issubclass(cls, enum.Enum):
        return functools.partial(_enum_member, cls)
    if issubclass(cls, (BaseException, tuple)) or objects.package_of(cls) in PURE_MODULES:
        return functools.partial(call_library, cls)
    if cls in (np.datetime64, np.timedelta64) or (
        objects.is_value_class(cls) and objects.package_of(cls) in ("datetime", "pathlib")
    ):
        return functools.partial(_make_value, cls)
    if cls.__module__ == "contextlib":
        return functools.partial(_construct, cls)
    return cls if objects.is_own(cls) else call_of_unknown(cls)


def _make_value(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    is_clock = any(isinstance(each, str) and each.lower() in ("now", "today") for each in args)
    is_fixed = all(map(objects.is_value, (*args, *kwargs.values()))) and not is_clock
    return (cls if is_fixed else call_of_unknown(cls))(*args, **kwargs)


def _enum_member(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    definer, _ = find(cls, "_missing_")
    if definer is enum.Enum and len(args) == 1 and isinstance(args[0], (ops.Symbol, Choice)):
        return run_prelude(protocols.member, cls, None, args[0])
    if definer and is_users_class(definer) and len(args) == 1 and not kwargs:
        return run_prelude(protocols.member, cls, attributes.get_attribute(cls, "_missing_"), args[0])
    return call_library(cls, *args, **kwargs)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if find(type(cls), "__call__")[0] is not type:
        refuse_call(cls, "has a metaclass with its own `__call__`")
    if defines(cls, "__del__"):
        reason = f"`{cls.__name__}` has a `__del__`, which would run once, while compiling."
        remedies.refuse(ConversionError(reason, "make the object outside the compiled function, and pass it in."))
    new = attributes.get_attribute(cls, "__new__")
    is_custom = not isinstance(new, types.BuiltinFunctionType)
    made = current().call(new)(cls, *args, **kwargs) if is_custom else new(cls, *args, **kwargs)

    def initialised(made: Any) -> Any:
        if stand_ins.is_opaque(made):
            reason = f"Only a run can tell whether `{cls.__name__}.__new__` gives an object that needs its `__init__`."
            remedies.refuse_data(reason, "make the object outside the compiled function, and pass it in.")
        if cls not in class_of(made).__mro__:
            return made
        if find(class_of(made), "__init__")[0] is not object or not (is_custom or isinstance(made, tuple)):
            current().call(attributes.special(made, "__init__"))(*args, **kwargs)
        return made if is_custom else new_record(made, current().list_site())

    return resolve(made, initialised) if isinstance(made, Choice) else initialised(made)
