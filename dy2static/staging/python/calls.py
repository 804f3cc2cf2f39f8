"""Decides what each call in staged code means: inline it, translate it, run it now, or leave it to each run.

helper(x)       rewritten from its source and inlined, under a guard on its code
np.sum(x)       translated: its implementation in `ops` emits the ops
"a,b".split()   run now, since it is pure and its arguments are known
os.getpid()     opaque: it has no source and nothing is known of it, so every run calls it
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import inspect
import operator
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import staging
from dy2static.common import own_code
from dy2static.common.errors import ConversionError
from dy2static.common.trees import entries, leaves, varying
from dy2static.ops import lookup
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import COPIES_PER_RECURSION, current, run_prelude
from dy2static.staging.libraries import compiled, hosted, inlining, overwriting
from dy2static.staging.opaque import boundaries, stand_ins
from dy2static.staging.prelude import tables as prelude_tables
from dy2static.staging.python import (
    attributes,
    builtin_calls,  # noqa: F401 - it fills the registry
    cached,
    error_state,
    generated_methods,
    handover,
    items,
    iteration,  # noqa: F401 - so does this
    signatures,  # noqa: F401 - and this
)
from dy2static.staging.python.comparing import compare_records
from dy2static.staging.python.constructing import convert_class
from dy2static.staging.python.debugger import stage_breakpoint
from dy2static.staging.python.library_calls import (
    PURE_MODULES,
    call_library,
    call_numpy,
    call_of_unknown,
    convert_builtin,
    guard_identity,
    inlined_or_hosted,
    is_ignored,
    refuse_call,
)
from dy2static.staging.state.loading import Compiled, load, numpy_implementation
from dy2static.staging.values import array_likes, boxes, promotion
from dy2static.staging.values.choices import COMPARISONS, Choice, Forwarding, Unusable, resolve
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.lists import GrowingList
from dy2static.staging.values.registry import IMPLEMENTATIONS
from dy2static.staging.values.special_methods import defines, is_custom, is_users_class
from dy2static.transformers import code_role, original_of, rebind, rebind_pushing
from dy2static.transformers.source import nested_codes

MAX_FRAMES = 3000  # about 250 nested calls with a branch in each

# Checks of arguments, which only look at a class or an attribute.
_CHECKS = ("issparse", "isspmatrix", "isMaskedArray", "is_masked", "getmask", "getdata", "filled")
_NUMPYS_HELPERS = ("numpy.polynomial.polyutils", "numpy.lib._array_utils", "numpy._core.numeric", "numpy.matlib")
_DRAWING = ("NormalDist.samples", "kde_random")  # of `statistics`

_PARTITIONING = (np.median, np.nanmedian, np.percentile, np.nanpercentile, np.quantile, np.nanquantile)
_GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)
_ASKING = frozenset(map(id, stand_ins.BUILTINS))

left_as_python: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def convert_call(function: Any) -> Callable[..., Any]:
    """What to call in place of `function`."""
    call = handover.adapted(function, _convert(function))
    return functools.partial(stand_ins.asking, function, call) if id(function) in _ASKING else call


def _convert(function: Any) -> Callable[..., Any]:
    if function is breakpoint or function is getattr(sys.modules.get("pdb"), "set_trace", breakpoint):
        guard_identity(function)
        return stage_breakpoint
    if implementation := IMPLEMENTATIONS.get(id(function)):
        guard_identity(function)
        return implementation
    if isinstance(function, StandIn):
        return _call_stand_in(function)
    if (implementation := numpy_implementation(function)) and not _is_better_inlined(function):
        call = functools.partial(call_numpy, functools.partial(boxes.call, function, implementation))
        call = functools.partial(array_likes.call_numpy, function, functools.partial(promotion.call, function, call))
        if getattr(function, "__name__", "") == "at":
            return lambda a, indices, /, *others: call(a, items.as_subscript(indices), *others)
        if function is np.flip:
            return functools.partial(_flip, call)
        if function in _PARTITIONING:
            return functools.partial(overwriting.call, function, call)
        if function is np.array:
            return functools.partial(_make_array, call)
        return functools.partial(inlining.call_recorded, function, call) if hosted.can_host(function) else call
    if isinstance(function, Compiled):
        return convert_call(function.dygraph_function)
    if isinstance(function, types.MethodType):
        return functools.partial(convert_call(function.__func__), function.__self__)
    if type(function) is functools.partial:
        return functools.partial(convert_call(function.func), *function.args, **function.keywords)
    if isinstance(function, types.FunctionType):
        return _convert_function(original_of(function) or function)
    if isinstance(function, type):
        return convert_class(function)
    if isinstance(function, (types.BuiltinMethodType, types.MethodWrapperType)):
        return convert_builtin(function)
    if isinstance(function, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return lambda owner, /, *args, **kwargs: convert_call(_bound(function, owner))(*args, **kwargs)
    if objects.is_own(type(function)) or not defines(type(function), "__call__"):
        return functools.partial(call_numpy, function)
    if objects.package_of(type(function)) == "numba" and (source := current().objects.source_of(function)):
        current().guards.require_identity(source)
        return call_of_unknown(function)
    if isinstance(function, _GETTERS):
        return _spell_out_getter(function)
    if is_users_class(type(function)):
        return convert_call(attributes.special(function, "__call__"))
    return call_of_unknown(function)


def _is_better_inlined(function: Any) -> bool:
    """A distribution's method is native if it is inlined. Gradients and exports have rules for its host op."""
    session = current()
    if not (isinstance(function, types.MethodType) and session.has_object_code) or session.plan.hosted:
        return False
    owner, name = function.__self__, lookup.qualified_name(function) or ""
    is_hosted = objects.is_inlined(type(owner)) and lookup.composition(name) is None
    return is_hosted and load(Source.constant(owner, name)) is owner


def _make_array(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An array of None often only holds a place, so it is left to host ops."""
    is_plain = len(args) == 1 and not kwargs and (args[0] is None or (type(args[0]) is list and args[0]))
    if is_plain and all(each is None for each in leaves(args)):
        return hosted.call(np.array, args, kwargs)
    return call(*args, **kwargs)


def _flip(call: Callable[..., Any], /, m: Any, axis: Any = None) -> Any:
    return run_prelude(prelude.flipped, m, axis) if isinstance(axis, GrowingList) else call(m, axis)


def _spell_out_getter(getter: Any) -> Callable[..., Any]:
    maker, args = getter.__reduce__()
    if isinstance(getter, operator.methodcaller):
        name, *given = getattr(maker, "args", ()) + args
        return lambda owner: convert_call(attributes.get_attribute(owner, name))(
            *given, **getattr(maker, "keywords", {})
        )

    def get(owner: Any, key: Any) -> Any:
        if maker is operator.itemgetter:
            return items.get_item(owner, key)
        return functools.reduce(attributes.get_attribute, key.split("."), owner)

    return lambda owner: get(owner, *args) if len(args) == 1 else tuple([get(owner, key) for key in args])


def _bound(descriptor: Any, owner: Any) -> Any:
    is_staged = isinstance(owner, StandIn)
    return attributes.get_attribute(owner, descriptor.__name__) if is_staged else descriptor.__get__(owner)


def _call_stand_in(function: StandIn) -> Callable[..., Any]:
    if type(function) is stand_ins.OpaqueObject:
        return function.__call__
    if isinstance(function, Forwarding):
        return lambda *args, **kwargs: function.apply(lambda option: convert_call(option)(*args, **kwargs))
    if callable(function):
        return functools.partial(call_numpy, function)
    source = current().objects.source_of(function)
    if source is None and stand_ins.is_opaque(function):
        return stand_ins.of(function).__call__
    if source is None or not callable(source.value):
        if isinstance(function, Opaque):
            function.refuse_use("calling it")
        raise TypeError(f"'{function.python_type.__name__}' object is not callable")
    if isinstance(source.value, cached.CachedFunction):
        current().guards.require_identity(source)
        if current().is_in_library:  # which keeps results only to save time
            return convert_call(load(source.attribute("__wrapped__")))
        return functools.partial(cached.call, source.value)
    if isinstance(source.value, _GETTERS) and all(map(objects.is_value, source.value.__reduce__()[1])):
        current().guards.require_identity(source)
        return _spell_out_getter(source.value)
    if compiled.implementation(source.value):
        current().guards.require_identity(source)
    return call_of_unknown(function)


def _convert_function(function: types.FunctionType) -> Callable[..., Any]:
    session = current()
    if code_role(function.__code__):
        if session.objects.is_outside(function) and function.__closure__:
            refuse_call(function, "is a closure that was made by the result of `transform`")
        is_generator = inspect.isgeneratorfunction(function)
        return functools.partial(
            _inline, functools.partial(_call_local_generator, function) if is_generator else function
        )
    if error_state.is_decorated(function):
        _guard_code(function)
        return functools.partial(error_state.call_decorated, function)
    if boundaries.is_opaque_function(function):
        return call_of_unknown(function)
    if special := _convert_library_function(function):
        guard_identity(function)
        return special
    return _from_source(function)


def _from_source(function: types.FunctionType) -> Callable[..., Any]:
    return functools.partial(_run_as_python if _stays_python(function) else _inline, _rewritten(function))


def _convert_library_function(function: types.FunctionType) -> Callable[..., Any] | None:
    """None for a function that is staged from its source."""
    if function is collections.Counter.update:
        return functools.partial(run_prelude, prelude_tables.update)
    package, name = objects.package_of(function), function.__name__.strip("_")
    if own_code.is_own_module(objects.module_of(function)) and not prelude.owns(function.__globals__):
        takes_choices = own_code.is_within(function.__module__, staging.__name__)
        return function if takes_choices else functools.partial(call_numpy, function)
    if package == "functools" and hasattr(function, "dispatch"):
        return functools.partial(_dispatch_on_class, function)
    if package == "functools" and hasattr(function, "__wrapped__"):
        return call_of_unknown(function)
    if generated_methods.is_generated(function):
        if name in COMPARISONS:
            return functools.partial(compare_records, name)
        spelled_out = {"init": generated_methods.initialise, "new": generated_methods.new_tuple}
        return functools.partial(spelled_out.get(name, call_library), function)
    if function.__qualname__ in _CHECKS and package in ("numpy", "scipy"):
        return None
    if objects.is_inlined(function) or (package == "numpy" and _is_numpys_helper(function)):
        return inlined_or_hosted(function, _from_source)
    if function.__qualname__ in _DRAWING or package in ("numpy", "scipy"):
        return call_of_unknown(function)
    if package == "collections":
        return functools.partial(_call_mixin, function)
    is_derived_order = package == "functools" and "_from_" in function.__code__.co_name  # of `total_ordering`
    return functools.partial(call_library, function) if package in PURE_MODULES and not is_derived_order else None


def _is_numpys_helper(function: types.FunctionType) -> bool:
    return current().is_in_library or objects.module_of(function).startswith(_NUMPYS_HELPERS)


def _call_mixin(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """The methods of `UserDict`, `Mapping` and the like call the special methods of their receiver."""
    if args and is_custom(args[0]) and objects.is_record(args[0]):
        return _from_source(function)(*args, **kwargs)
    return call_library(function, *args, **kwargs)


def _dispatch_on_class(function: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A `functools.singledispatch` function."""

    def call(value: Any) -> Any:
        source = Source.constant(function, function.__name__)
        chosen = source.then(source.label, "{}.dispatch({})", convert_call(type)(value))
        return convert_call(load(chosen))(value, *args, **kwargs)

    return resolve(first, call)


def _stays_python(function: types.FunctionType) -> bool:
    return function in left_as_python or is_ignored(str(function.__globals__.get("__name__")))


def _guard_code(function: types.FunctionType) -> Source:
    session = current()
    source = session.objects.source_of(function) or Source.constant(function, function.__qualname__)
    # What `exec` makes anew for each object, as SciPy does for a frozen distribution, is one function by its value.
    code = function.__code__
    is_remade = code.co_filename == "<string>" and not source.is_constant and not _names_globals(code)
    if not prelude.owns(function.__globals__):
        session.guards.require("{}.__code__ == {}" if is_remade else "{}.__code__ is {}", source, code)
    if not (source.is_constant or is_remade):
        session.guards.require("{}.__globals__ is {}", source, function.__globals__)
    return source


def _names_globals(code: types.CodeType) -> bool:
    steps = (step for each in nested_codes(code) for step in dis.get_instructions(each))
    return any(step.opname.endswith(("_GLOBAL", "_NAME", "_GLOBALS")) for step in steps)


def _rewritten(function: types.FunctionType) -> Callable[..., Any]:
    session, source = current(), _guard_code(function)
    if function not in session.plan.rewritten:
        try:
            operators = session.python_flow_operators if _stays_python(function) else session.operators
            session.plan.rewritten[function] = rebind(function, operators)
        except ConversionError as error:
            if not _stays_python(function):
                if session.locate() is None:
                    raise
                return functools.partial(boundaries.call, function, error)
            guard_identity(function)
            return functools.partial(call_library, function)
    rewritten = session.plan.rewritten[function]
    for index, name in enumerate(function.__code__.co_freevars):
        load(source.then(name, "{}.__closure__[{}]", index))
    if inspect.isgeneratorfunction(function) and not _stays_python(function):
        return functools.partial(_call_generator, rewritten, source)
    has_defaults = function.__defaults__ or function.__kwdefaults__
    return functools.partial(_call_with_defaults, rewritten, source) if has_defaults else rewritten


def _call_generator(rewritten: types.FunctionType, original: Source, /, *args: Any, **kwargs: Any) -> Any:
    real = _call_with_defaults(rewritten, original, *args, **kwargs)
    pushing = rebind_pushing(original.value, current().operators)
    return _generator(
        real, pushing, pushing and functools.partial(_call_with_defaults, pushing, original, *args, **kwargs)
    )


def _call_local_generator(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    is_definite = not any(isinstance(default, Forwarding) for default in defaults)
    pushing = rebind_pushing(function, current().operators) if is_definite else None
    return _generator(function(*args, **kwargs), pushing, pushing and functools.partial(pushing, *args, **kwargs))


def _generator(real: Any, pushing: types.FunctionType | None, call: Any) -> Any:
    if pushing is None:
        return real
    code = pushing.__code__
    name = code.co_varnames[code.co_argcount + code.co_kwonlyargcount - 1]
    return StagedGenerator(real, lambda emit: _inline(call, **{name: emit}))


def _call_with_defaults(rewritten: types.FunctionType, original: Source, /, *args: Any, **kwargs: Any) -> Any:
    """Defaults are outside values too. Only those that the call uses are loaded."""
    code, defaults = rewritten.__code__, list(original.value.__defaults__ or ())
    for back in range(-len(defaults), 0):
        position = code.co_argcount + back
        if position >= len(args) and (position < code.co_posonlyargcount or code.co_varnames[position] not in kwargs):
            defaults[back] = load(original.attribute("__defaults__").item(back))
    rewritten.__defaults__ = tuple(defaults)
    unset = [name for name in original.value.__kwdefaults__ or () if name not in kwargs]
    rewritten.__kwdefaults__ = {name: load(original.attribute("__kwdefaults__").item(name)) for name in unset}
    return rewritten(*args, **kwargs)


def _inline(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    session.count_step()
    if session.has_object_code and session.stack.is_recursing():
        session.count_copies(COPIES_PER_RECURSION * (4 if session.conditions else 1))
    with contextlib.suppress(ValueError):
        sys._getframe(MAX_FRAMES + session.stack.depth)
        refuse_data(
            "This recursion does not end while compiling: its depth depends on the data, or is over the limit.",
            "write it as a loop, with a list as the stack.",
        )
    # `if argument is None` stays Python in the callee, so it has to be given a definite option.
    for key, argument in (*entries(args), *entries(kwargs)):
        if isinstance(argument, Unusable) and argument.may_be_none:
            argument.refuse_use("passing it on")
        if isinstance(argument, Choice) and any(map(_may_be_none, argument.all_options())):
            return argument.apply(varying(key, functools.partial(_inline, function), args, kwargs))
        if type(argument) is stand_ins.OpaqueObject and argument.may_be_none and _tests_for_none(function):
            return argument.as_none_or_not(varying(key, functools.partial(_inline, function), args, kwargs))
    return function(*args, **kwargs)


def _may_be_none(option: Any) -> bool:
    return option is None or (type(option) is stand_ins.OpaqueObject and option.may_be_none)


def _tests_for_none(function: Any) -> bool:
    """Whether the rewritten function, which a partial has as its first argument, has such a test in plain Python."""
    rewritten = function.args[0] if type(function) is functools.partial else function
    codes = nested_codes(rewritten.__code__) if isinstance(rewritten, types.FunctionType) else []
    return any(step.opname.endswith(("_NONE", "IS_OP")) for code in codes for step in dis.get_instructions(code))


def _run_as_python(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    session.stack.python_flow_depth += 1
    try:
        return _inline(function, *args, **kwargs)
    finally:
        session.stack.python_flow_depth -= 1
