"""`inspect.signature` and its relatives, which decorators use to check or rename arguments.

They only pass the arguments around, so they run while staging, under guards on what they read of the function.
"""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

import numpy as np

from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.python import attributes
from dy2static.staging.state.fields import is_unset, own_field, when_settled
from dy2static.staging.state.variables import class_place
from dy2static.staging.values.choices import readable, resolve
from dy2static.staging.values.registry import implements
from dy2static.staging.values.special_methods import class_of, find
from dy2static.transformers import UNBOUND, code_role

_WITH_FIXED_DEFAULTS = (types.BuiltinFunctionType, type(np.sum))


def _defaults(function: Any, *, follow_wrapped: bool) -> dict[str, Any]:
    """The staged default of each parameter, for the function whose signature this one shows."""
    session, read = current(), functools.partial(attributes.get_or, change=lambda value: value, default=None)
    function = function.__func__ if isinstance(function, types.MethodType) else function
    if isinstance(function, _WITH_FIXED_DEFAULTS):
        return {name: each.default for name, each in inspect.signature(function).parameters.items()}
    if not isinstance(function, types.FunctionType) or isinstance(read(function, "__signature__"), StandIn):
        session.refuse("Only a function's signature can be compiled.", "find it outside the compiled function.")
    if (stated := read(function, "__signature__")) is not None:
        session.guards.require_identity(session.objects.source_of(stated) or Source.constant(stated, ""))
        parameters = stated.parameters.items()
        return {name: session.load(Source.constant(each.default, name)) for name, each in parameters}
    if follow_wrapped and (wrapped := read(function, "__wrapped__")) is not None:
        return _defaults(wrapped, follow_wrapped=True)
    if not code_role(function.__code__):
        source = session.objects.source_of(function) or Source.constant(function, function.__name__)
        session.guards.require_identity(source)
        session.guards.require("{}.__code__ is {}", source, function.__code__)
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return dict(zip(names[::-1], (read(function, "__defaults__") or ())[::-1])) | (
        read(function, "__kwdefaults__") or {}
    )


@implements(inspect.signature)
def _signature(obj: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    defaults = _defaults(obj, follow_wrapped=follow_wrapped)
    found = inspect.signature(obj, follow_wrapped=follow_wrapped)
    parameters = found.parameters.items()
    return found.replace(parameters=[each.replace(default=defaults.get(name, each.empty)) for name, each in parameters])


@implements(inspect.getfullargspec)
def _full_specification(func: Any) -> inspect.FullArgSpec:
    defaults, found = _defaults(func, follow_wrapped=False), inspect.getfullargspec(func)
    return found._replace(
        defaults=found.defaults and tuple(defaults[name] for name in found.args[-len(found.defaults) :]),
        kwonlydefaults=found.kwonlydefaults and {name: defaults[name] for name in found.kwonlydefaults},
    )


@implements(inspect.getattr_static)
def _static_attribute(obj: Any, attr: str, default: Any = UNBOUND) -> Any:
    def look_up(owner: Any) -> Any:
        cls, found = find(class_of(owner), attr)
        if isinstance(owner, type) and (inherited := find(owner, attr))[0]:
            cls, found = inherited
        elif not (cls and attributes.is_data_descriptor(found)) and not is_unset(own := own_field(owner, attr)):
            return readable(own)
        if cls is None and default is UNBOUND:
            raise AttributeError(attr)
        return readable(class_place(cls, attr).get()) if cls else default

    return resolve(obj, lambda owner: when_settled(owner, attr, lambda: look_up(owner)))


def _bind(method: Any, signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> Any:
    if source := current().objects.source_of(signature):
        current().guards.require_identity(source)  # and it cannot change
    return method(signature, *args, **kwargs)


implements(inspect.BoundArguments.apply_defaults)(inspect.BoundArguments.apply_defaults)
for _method in (inspect.Signature.bind, inspect.Signature.bind_partial):
    implements(_method)(functools.partial(_bind, _method))
