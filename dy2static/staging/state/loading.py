"""Loads a value from outside the function, and records what must stay true of it.

Arrays become inputs. Numbers and dimensions are compiled in until they are seen to vary. Containers are copied,
so that C code finds staged values in them. Other objects are handed over as they are, and read attribute by
attribute.
"""

from __future__ import annotations

import collections
import decimal
import functools
import marshal
import operator
import random
import sys
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError, data_refusal
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir.sharding import is_device_array, is_jax_tracer, sharding_of
from dy2static.ir.spec import InputSpec, spec_type
from dy2static.ir.types import DTYPES, Dim, Extent, ListType, TensorType, array_type, computed_type, type_of
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import MISSING, Source
from dy2static.staging.attempt.object_table import Twin
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.plan import SHORT_LOOP, Generalised
from dy2static.staging.attempt.session import current
from dy2static.staging.opaque.boundaries import is_opaque_class
from dy2static.staging.opaque.stand_ins import OpaqueObject, OutsideObject
from dy2static.staging.state import effects, structured, times  # noqa: F401 - `effects` fills the registry
from dy2static.staging.state.array_holders import ArrayHolder, is_array_holder
from dy2static.staging.state.library_objects import LargeContainer, LibraryObject, is_library_container
from dy2static.staging.state.sparse import SparseMatrix, is_sparse
from dy2static.staging.values.abstract_values import AbstractTensor
from dy2static.staging.values.choices import Unusable
from dy2static.staging.values.lists import Growing, GrowingList, OnlyAppended, item_signature
from dy2static.staging.values.making import new_list

MANY_ITEMS = 32  # more plain items than this are guarded as a whole
FEW_NUMBERS, MANY_KEYS, MOST_COPIED = 4, 64, 1000
_ROUNDING = operator.attrgetter("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_CODE = (types.ModuleType, types.CellType, type(MISSING))
_SHARED_BY_THREADS = (dict, list, set, collections.deque, collections.OrderedDict)
_PLAIN = (*objects.NUMBERS, str, types.NoneType)


class Compiled:
    """A decorated function. Staged code sees the original in its place, and inlines that."""

    dygraph_function: Callable[..., Any]


def load(source: Source) -> Any:
    session = current()
    if source.key not in session.inputs.loaded_by_key:
        session.guards.open_loads += 1
        try:
            session.inputs.loaded_by_key[source.key] = _load(source)
        finally:
            session.guards.open_loads -= 1
    session.guards.rely_on(source)
    loaded = session.inputs.loaded_by_key[source.key]
    session.objects.data_loads += not (callable(source.value) or isinstance(source.value, _CODE))
    for snapshot in session.objects.snapshots:  # a block reaches a global without its closure showing that
        snapshot.include(loaded)
    return loaded


def _load(source: Source) -> Any:
    session, value = current(), source.value
    guards = session.guards
    if isinstance(value, StandIn):
        return value
    if isinstance(value, Box):
        return value._load(source)
    if is_jax_tracer(value):
        guards.require_type(source)
        reason = f"`{source.label}` is being traced by JAX, and a compiled function takes only real arrays."
        return Unusable(ConversionError(reason, "call it outside `jax.jit`, and use `dy2static.grad` for gradients."))
    if is_device_array(value) and not session.takes_device_arrays:
        guards.require_type(source)
        reason = f"`{source.label}` is a JAX array, which only the XLA back end takes."
        return Unusable(ConversionError(reason, 'pass `np.asarray` of it, or use `backend="xla"`.'))
    if source.key in session.inputs.specs or (isinstance(value, InputSpec) and source.is_argument):
        return _load_specified(source, session.inputs.specs.get(source.key, value))
    if (isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, str)) or is_device_array(value):
        return _load_numpy(source)
    if type(value) in (int, float, complex):
        return _load_number(source)
    if type(value) in (str, bytes) and session.has_object_code and len(value) > MOST_COPIED:
        guards.require_type(source)
        return Unusable(data_refusal(f"`{source.label}` is a long string.", "pass an array of its codes."))
    if type(value) in (str, bytes):
        guards.require_value(source)
        return value
    if isinstance(value, (range, np.dtype, np.str_)):
        guards.require_type(source)
        guards.require("{} == {}", source, value)
        if type(value) is range:  # those with the same items are equal
            guards.require("repr({}) == {}", source, repr(value))
        return value
    if objects.package_of(value if callable(value) else type(value)) == "decimal":
        _guard_decimal_context()
    if value is MISSING or objects.is_value(value) or objects.is_definition(value) or _is_library(value):
        guards.require_identity(source)
        if type(value) is object:
            session.objects.sentinels.add(value)
        return value

    if not isinstance(value, types.CellType):
        guards.require_type(source)
    if isinstance(value, Compiled):
        return _with_attributes_of(source, load(source.attribute("dygraph_function")))
    if isinstance(value, (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)):
        return _load_method(source)
    if type(value) is functools.partial:
        function, args, keywords = (load(source.attribute(name)) for name in ("func", "args", "keywords"))
        if not callable(function):  # a stand-in
            function, args = operator.call, (function, *args)
        return _with_attributes_of(source, functools.partial(function, *args, **keywords))
    if type(value) is tuple and _is_left_uncopied(source):
        return register(source, LargeContainer(session.inputs.of_object(source), tuple))
    if isinstance(value, (tuple, frozenset, slice)):
        copied = _copy(source)
        session.objects.tuple_sources[id(copied)] = (copied, source)
        return copied
    if earlier := session.objects.loaded.get(id(value)):
        guards.require("{} is {}", source, earlier[0])
        return earlier[1]
    return _load_mutable(source)


def _with_attributes_of(source: Source, staged: Any) -> Any:
    current().objects.originals.setdefault(id(staged), (staged, source))
    return staged


def _is_library(value: Any) -> bool:
    if type(value) is object or type(value).__module__ == "typing" or objects.is_own(value):
        return not isinstance(value, Compiled)
    return numpy_implementation(value) is not None or ops.subscript_implementation(value) is not None


def numpy_implementation(function: Any) -> Callable[..., Any] | None:
    """What stages a function of NumPy's or the like. One that the user has put in its place is not it."""
    maker = function if isinstance(function, (types.FunctionType, type)) else type(function)
    is_genuine = objects.package_of(maker) in ("numpy", "scipy", "builtins", "cython") or not (
        isinstance(function, (types.FunctionType, functools.partial)) or objects.is_python_class(type(function))
    )
    return ops.implementation(function) if is_genuine else None


def decimal_settings(getcontext: Callable[[], decimal.Context]) -> tuple[Any, ...]:
    return (*_ROUNDING(context := getcontext()), context.traps.copy())


def _guard_decimal_context() -> None:
    """Call before a `Decimal` is first used, since their arithmetic is done while staging."""
    session = current()
    if session.objects.decimal_settings is None:
        settings = Source.constant(decimal.getcontext, "").through("decimal.getcontext()", decimal_settings)
        session.guards.require("{} == {}", settings, settings.value)
        session.objects.decimal_settings = settings.value


def _load_specified(source: Source, spec: InputSpec) -> Any:
    session = current()
    if spec.name is not None and (first := session.inputs.named.setdefault(spec.name, source)) is not source:
        session.guards.require("{} is {}", source, first)
        return load(first)
    tensor = spec_type(spec, session.inputs.named_dims)
    given = type_of(source.value)
    return _input(source, given if isinstance(given, TensorType) and not given.ndim else tensor, spec)


def _input(source: Source, tensor: TensorType, spec: InputSpec | None = None) -> Any:
    session = current()
    value = session.inputs.add(source, tensor, spec.name if spec else None)
    sharding = sharding_of(spec) or sharding_of(source.value)
    if sharding and tensor.is_array:
        session.program.shardings[value] = sharding
    if session.takes_device_arrays and tensor.is_array:
        is_stated = source.key in session.inputs.specs and sharding_of(
            spec
        )  # then the call spreads an array that is whole
        session.guards.require("sharding_of({}) in {}", source, (sharding, None) if is_stated else (sharding,))
    return ops.Symbol(value, not isinstance(source.value, np.ndarray) or source.value.flags.writeable)


def _load_numpy(source: Source) -> Any:
    session, value = current(), source.value
    if structured.is_structured(value) or times.is_time(value):
        loaded = (times.loaded if times.is_time(value) else structured.loaded)(source)
        session.objects.twins[id(loaded)] = Twin(loaded, source)
        return loaded
    if type(value) is np.memmap and value.dtype in DTYPES:
        session.guards.require_type(source)
        plain = _load_numpy(source.through(source.label, np.asarray))
        session.inputs.mapped[plain.value] = source
        return plain
    on_device = is_device_array(value)
    tensor = computed_type(value.dtype, value.shape) if on_device and value.dtype in DTYPES else type_of(value)
    if not isinstance(tensor, TensorType):
        session.guards.require_type(source)
        session.guards.require("{}.dtype == {}", source, value.dtype)
        what = f"an array of {value.dtype}" if on_device or type(value) is np.ndarray else f"a {type(value).__name__}"
        reason = f"`{source.label}` is {what}; compiled code takes only plain ndarrays of numbers or bools."
        is_data = type(value) is np.ndarray and value.dtype.kind not in "biufc"
        return Unusable((data_refusal if is_data else ConversionError)(reason, _way_to_pass(value)))
    if tensor.is_array:
        extents = tuple(_extent(source, axis, length) for axis, length in enumerate(value.shape))
        return _input(source, array_type(tensor.dtype, extents))
    if source.key in session.plan.specialised:
        session.guards.require_type(source)
        session.guards.require("{}.dtype == {}", source, value.dtype)
        session.guards.require("{}.tolist() == {}", source, value.tolist())
        return np.asarray(value)[()]
    scalar = _input(source, tensor)
    if tensor.dtype.kind in "biu":
        session.causes[scalar.value] = [Generalised(source.key, is_numpy_scalar=True)]
    return scalar


def _way_to_pass(array: Any) -> str:
    """A fix that keeps the answer. `np.asarray` alone would drop a mask, or the meaning of a matrix's `*`."""
    if isinstance(array, np.ma.MaskedArray):
        return "pass its `.data` and its `np.ma.getmaskarray(...)`, and leave out the masked elements yourself."
    if isinstance(array, np.matrix):
        return "pass `np.asarray` of it, and write `@` for `*`, `matrix_power` for `**`, and `keepdims=True` in sums."
    if type(array) is np.ndarray and array.dtype.newbyteorder("=") in DTYPES:
        return 'pass `a.astype(a.dtype.newbyteorder("="))`, and copy back what the function writes to it.'
    if array.dtype.names:
        return "pass each of its fields by itself."
    return "do what needs it outside the compiled function, or in a function declared with `dy2static.host_op`."


def _extent(source: Source, axis: int, length: int) -> Extent:
    session = current()
    key = (source.key, source.value.dtype, source.value.ndim, axis)
    if not session.history.varies(key, length) or key in session.plan.specialised:
        return length
    # Lengths that have been equal on both calls are taken to be one, which the Program's entry then checks.
    dim = session.inputs.shared_dims.setdefault((session.history.first(key), length), Dim())
    session.causes.setdefault(dim, []).append(Generalised(key))
    return dim


def _load_number(source: Source) -> Any:
    session, value = current(), source.value
    key = (source.key, type(value).__name__)
    varies = session.history.varies(key, marshal.dumps(value, 2))
    varies |= (
        session.history.has_run_time_numbers
        and source.is_argument
        and (type(value) is not int or abs(value) > SHORT_LOOP)
    )
    if not varies or key in session.plan.specialised or (type(value) is int and not -(2**63) <= value < 2**63):
        session.guards.require_value(source)
        return value
    number = _input(source, type_of(value))  # type: ignore[arg-type]
    session.causes[number.value] = [Generalised(key)]
    return number


def _load_method(source: Source) -> Any:
    session, method = current(), source.value
    owner = load(source.attribute("__self__"))
    if isinstance(method, types.MethodType) and not isinstance(owner, StandIn):
        return types.MethodType(load(source.attribute("__func__")), owner)
    return session.call(getattr)(owner, load(source.attribute("__name__")))


def _load_mutable(source: Source) -> Any:
    session, value = current(), source.value
    is_compiled = objects.is_inlined(type(value)) and objects.parts(value) is None and not callable(value)
    if (is_compiled or source.key in session.plan.held) and (held := session.hold(source)) is not None:
        session.objects.loaded[id(value)] = (source, held)
        return held
    if is_array_holder(source):
        session.inputs.has_array_holders = True
        return register(source, ArrayHolder(session.inputs.of_object(source), type(value)))
    if is_library_container(value) or (session.asks_by_key and type(value) in _SHARED_BY_THREADS):
        stand_in = SparseMatrix if is_sparse(value) else LibraryObject
        return register(source, stand_in(session.inputs.of_object(source), type(value)))
    if isinstance(value, dict) and _holds_stored_names(value):
        session.decide(session.plan.mirrored.at(id(value)))
    if is_opaque_class(type(value)) and not isinstance(value, (list, dict, set)):
        return register(source, OpaqueObject(session.inputs.of_object(source), type(value), source.label))
    is_opaque = isinstance(value, random.Random)
    if isinstance(value, (types.FunctionType, types.CellType)) or (objects.is_record(value) and not is_opaque):
        return register(source, value)
    if is_opaque or objects.parts(value) is None:
        return register(source, OutsideObject(session.inputs.of_object(source), type(value)))
    if type(value) is list and session.plan.only_appended.get(source.key):
        return register(source, OnlyAppended(source.key))
    if _is_left_uncopied(source):
        return register(source, LargeContainer(session.inputs.of_object(source), type(value)))
    if type(value) is list and (grown := _load_growing_numbers(source)) is not None:
        return register(source, grown)
    return _mirror(source, _copy)


def _is_left_uncopied(source: Source) -> bool:
    """A large container is asked for what the function reads of it. Only if that is refused may it be copied."""
    session, value = current(), source.value
    if (
        not session.has_object_code
        or source.key in session.plan.copied
        or type(value) not in (*_SHARED_BY_THREADS, tuple)
    ):
        return False
    if value is sys.modules:  # libraries ask it what is imported, which does not make it the function's data
        return True
    is_huge = len(value) > MOST_COPIED or objects.count_parts(value, MOST_COPIED) > MOST_COPIED
    if not (is_huge or (type(value) is dict and len(value) > MANY_KEYS)):
        return False
    session.inputs.uncopied[source.key] = not is_huge or (type(value) is list and _number_class(value) is not None)
    return True


def _number_class(items: list[Any]) -> type | None:
    classes = set(map(type, items))
    return classes.pop() if len(classes) == 1 and classes <= {int, float} and max(map(abs, items)) < 2**63 else None


def _holds_stored_names(table: dict[Any, Any]) -> bool:
    namespaces = (getattr(place, "namespace", None) for place in current().objects.places.values())
    return any(namespace and namespace.value is table for namespace in namespaces)


def register(source: Source, staged: Any) -> Any:
    object_table = current().objects
    object_table.loaded[id(source.value)] = (source, staged)
    object_table.twins[id(staged)] = Twin(staged, source)
    return staged


def _mirror(source: Source, copy: Callable[[Source], Any]) -> Any:
    session = current()
    reason = f"`{source.label}` contains itself."
    cycle = Unusable(ConversionError(reason, "pass only the parts that the function uses."))
    session.objects.loaded[id(source.value)] = (source, cycle)
    copied = session.copying(functools.partial(copy, source))
    with session.builder.outermost():
        mirror = register(source, new_list(copied, source.key))
    session.objects.watch(mirror)
    for snapshot in session.objects.snapshots:
        snapshot.include(mirror)
    return mirror


def _copy(source: Source) -> Any:
    guards, value = current().guards, source.value
    contents = objects.parts(value) or {}
    if isinstance(value, slice):
        return slice(*(load(source.attribute(name)) for name in ("start", "stop", "step")))
    if _is_large_plain_data(value):
        guards.require_value(source)
        return _copy_unguarded(source)
    held = source.through(source.label, objects.parts) if _shows_other_contents(type(value)) else source
    if isinstance(value, (dict, set, frozenset)):
        guards.require_keys("{}", held, contents)
        for key in leaves(tuple(contents)):
            # The key itself is handed over, so what is read of it needs guards.
            if isinstance(key, decimal.Decimal) or not objects.is_value(key):
                load(Source.constant(key, f"a key of {source.label}"))
    else:
        guards.require("len({}) == {}", held, len(contents))
    if isinstance(value, (collections.defaultdict, collections.deque)):
        setting = source.attribute("maxlen" if isinstance(value, collections.deque) else "default_factory")
        guards.require("{} == {}", setting, setting.value)
    cls = _number_class(value) if type(value) is list and len(value) > FEW_NUMBERS else None
    if cls and current().history.varies((source.key, "numbers"), marshal.dumps(value, 2)):  # then any of them may
        current().history.expect_to_vary((source.item(key).key, cls.__name__) for key in contents)
    is_set = isinstance(value, (set, frozenset))
    items = [None if is_set else load(held.item(key)) for key in contents]
    layout = Layout.of(value, contents)
    copied = replace(layout, keys=map_leaves(functools.partial(_staged_key, source), layout.keys)).make(items)
    if type(value).__dictoffset__ and vars(value) is value:
        copied.__dict__ = copied
    elif type(value).__dictoffset__:
        vars(copied).update(load(source.attribute("__dict__")))
    return copied


def _shows_other_contents(cls: type) -> bool:
    """Whether a subclass of a container has its own ways to read it. Those are staged, on a copy of what it holds."""
    base = objects.builtin_base(cls)
    return any(
        getattr(cls, name, None) is not getattr(base, name, None) for name in ("__getitem__", "__iter__", "__len__")
    )


def _staged_key(table: Source, key: Any) -> Any:
    """A Tensor is found by its identity, which in staged code is that of what stands for it."""
    return load(Source.constant(key, f"a key of {table.label}")) if isinstance(key, Box) else key


def _is_large_plain_data(value: Any) -> bool:
    count = 0
    for count, part in enumerate(objects.reachable(value)):  # noqa: B007
        if type(part) not in (*_PLAIN, list, tuple, dict) or (type(part) is dict and set(map(type, part)) - {*_PLAIN}):
            return False
    return max(count, len(value)) > MANY_ITEMS


def _copy_unguarded(source: Source) -> Any:
    contents = objects.parts(source.value) or {}
    items = []
    for key, part in contents.items():
        if type(part) is tuple:
            part = _copy_unguarded(source.item(key))
        elif type(part) in (list, dict):
            earlier = current().objects.loaded.get(id(part))
            if earlier:
                current().guards.require("{} is {}", source.item(key), earlier[0])
            part = earlier[1] if earlier else _mirror(source.item(key), _copy_unguarded)
        items.append(part)
    return Layout.of(source.value, contents).make(items)


def _load_growing_numbers(source: Source) -> GrowingList | None:
    """A list of numbers that grows, or differs between calls in more than a few items, is read at run time."""
    session, value = current(), source.value
    if not (cls := _number_class(value)):
        session.history.varies((source.key, "length"), len(value))
        return None
    state = marshal.dumps(value, 2) if len(value) > MANY_ITEMS else len(value)
    key = (source.key, "length")
    if key in session.plan.specialised or not (
        session.history.varies(key, state) or source.key in session.plan.growing or source.key in session.plan.copied
    ):
        return None
    number: Any = type_of(value[0])
    if source.key not in session.plan.growing:  # nothing has seen the list yet, so this attempt can go on
        session.plan.adopt(session.plan.growing.at(source.key, value=AbstractTensor(number)))
    item = session.plan.growing[source.key]
    if item_signature(item) != item_signature(AbstractTensor(number)):
        return None
    session.guards.require("classes({}) <= {}", source, {cls})
    with session.builder.outermost():
        real = Opaque(session.inputs.of_object(source), list)
        columns = ops.host_call("list", list, (real,), {}, [ListType(number)], effects=True)
    session.causes[columns[0]] = [Generalised(key)]
    return GrowingList(Growing(item, frozenset([source.key])), columns)
