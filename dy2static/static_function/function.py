"""What `to_static` gives: a callable that runs Programs in place of the function."""

from __future__ import annotations

import copy
import functools
import operator
import os
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from dy2static.common import diagnostics, own_code
from dy2static.common.errors import ConversionError
from dy2static.common.signatures import true_signature
from dy2static.ir.program import Op, Role
from dy2static.ir.warned import WARN
from dy2static.ops.core import tracing
from dy2static.ops.core.boxes import Model
from dy2static.programs.program import Program
from dy2static.runtime.native import describe_loops, has_native_code
from dy2static.staging.state.loading import Compiled
from dy2static.static_function import dispatch, pickling, routing
from dy2static.static_function.dispatch import MISS
from dy2static.static_function.function_spec import FunctionSpec
from dy2static.static_function.object_entries import ObjectEntries, ObjectEntry
from dy2static.static_function.program_cache import CacheInfo, ProgramCache
from dy2static.static_function.regions import Allowance, StagedRegion
from dy2static.transformers import generated_source

if TYPE_CHECKING:
    from dy2static.static_function.profiling import Profile

_INTERNAL_FILES = (own_code.FOLDER, os.path.dirname(np.__file__) + os.sep, "<dy2static")
_enabled = True


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every decorated function runs as plain Python, which helps when debugging."""
    global _enabled
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes True or False, not {enable_to_static_bool!r}")
    _enabled, diagnostics.is_debugging = enable_to_static_bool, not enable_to_static_bool
    for static in list(_DirectStaticFunction.instances):
        _DirectStaticFunction.undo(static)


def _without_own_frames(error: Exception) -> types.TracebackType | None:
    """Skip to the user's first frame. A fault of the compiler's own, which has none, keeps its frames."""
    traceback, file = error.__traceback__, ""
    while traceback and (file := traceback.tb_frame.f_code.co_filename).startswith(_INTERNAL_FILES):
        traceback = traceback.tb_next
    is_bad_call = isinstance(error, ConversionError) or file in (__file__, dispatch.__file__)
    return traceback if traceback or is_bad_call else error.__traceback__


class StaticFunction(Compiled):
    """A function that is staged into a Program on its first call, and again whenever none fits."""

    _bound: tuple[Any, ...] = ()
    _is_only_staged = False  # it has no Python of its own for object code to run

    def __init__(self, function: types.FunctionType, input_spec: Any, backend: str, full_graph: bool) -> None:
        functools.update_wrapper(self, function)
        self._function, self._input_spec, self._options = function, input_spec, (backend, full_graph)
        self._rolled_back = False
        has_objects = routing.has_object_code(backend) and not self._is_only_staged
        self._objects = (
            ObjectEntries(
                function, functools.partial(StagedRegion, backend, Allowance()), is_native=backend == "native"
            )
            if has_objects
            else None
        )
        self._instance_caches: dict[int, tuple[ProgramCache, object]] = {}  # each with a weak reference
        self._cache = self._new_cache(is_method=function.__code__.co_varnames[:1] in (("self",), ("cls",)))

    def _new_cache(self, *, is_method: bool) -> ProgramCache:
        spec = FunctionSpec(self._function, self._input_spec, is_method=is_method)
        cache = ProgramCache(spec, *self._options, self._objects)
        cache.has_python = not self._is_only_staged
        return cache

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not _enabled or self._rolled_back:
            return self._function(*args, **kwargs)
        cache = self._cache
        try:
            try:
                if (result := cache.fast(*args, **kwargs)) is not MISS:
                    cache.hits += 1
                    return result
                refusal = None
            except ConversionError as error:
                refusal = error
            if refusal:
                return cache.recover(refusal, args, kwargs)
            if tracer := tracing.active():
                return tracer.call(self._function)(*args, **kwargs)
            result = cache.call(args, kwargs)
            if cache.latest_objects and not (kwargs or self._input_spec):
                _DirectStaticFunction.make_of(self, cache.latest_objects, args)
            return result
        except Exception as error:
            error.with_traceback(_without_own_frames(error))  # a frozen dataclass would refuse an assignment
            raise

    @property
    def dygraph_function(self) -> Callable[..., Any]:  # type: ignore[override]
        """The undecorated function."""
        return self._function

    @property
    def function_spec(self) -> FunctionSpec:
        return self._cache.spec

    @property
    def code(self) -> str:
        """How the function's control flow is rewritten."""
        return generated_source(self._function)

    @property
    def program(self) -> Program:
        """The Program that was used last. Before any call, it is built from `input_spec`."""
        latest = self._cache.latest
        if latest is None and self._cache.latest_objects:
            return cast(Program, self._cache.latest_objects.code)
        if latest is None and not can_call_with(self, self.function_spec.input_spec or ()):
            raise ValueError(f"`{self._function.__name__}` has no Program yet: call it first, or give it an input_spec")
        return latest or self.get_program()

    def get_program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The Program for these arguments, which may be values or `InputSpec`s, without running it."""
        return self._cache.program_for(
            (*self._bound, *(args or (not kwargs and self.function_spec.input_spec) or ())), kwargs
        )

    def cache_info(self) -> CacheInfo:
        return self._cache.info()

    def cache_clear(self) -> None:
        _DirectStaticFunction.undo(self)
        self._cache.clear()
        if self._objects:
            self._objects.clear()

    def explain(self) -> str:
        """A report on the latest Program: its inputs, its size, how its loops run, and its calls back into Python."""
        if entry := self._cache.latest_objects:
            heading = f"{entry.code.name}: object code, on the {self._options[0]} back end"
            return "\n".join([heading, f"not staged: {entry.reason}", *entry.code.explain()])
        program = self.program
        ops = list(program.body.walk())
        lines = [f"{program.name}: {len(ops)} ops in {len(program.blocks)} blocks, on the {self._options[0]} back end"]
        lines += [f"input {value.name}: {value.type}" for value in program.inputs]
        lines += [f"reads {value.name}: {value.type}" for value in program.captured]
        if self._options[0] == "native":
            lines += describe_loops(program)
        hosted = [_describe_host_op(op, self._options[0]) for op in ops if op.primitive.role is Role.HOST]
        return "\n".join([*lines, *(dict.fromkeys(hosted) or ["no host ops"])])

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Call the function, and report its time by source line. A short one with no effects is run several times."""
        from dy2static.static_function.profiling import profile

        return profile(self._cache, self._objects, (*self._bound, *args), kwargs)

    def rollback(self) -> Callable[..., Any]:
        """Stop compiling: from now on calls run as plain Python. Gives the undecorated function."""
        self._rolled_back = True
        self.cache_clear()
        return self.dygraph_function

    def __set_name__(self, owner: type, name: str) -> None:
        self._cache = self._new_cache(is_method=True)

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        return self if instance is None else BoundStaticFunction(self, instance)

    def _cache_of(self, instance: Any) -> ProgramCache:
        """A cache holds nothing of its instance, which is an argument like any other, and goes when it does."""
        caches = self._instance_caches
        key = id(instance) if type(instance).__weakrefoffset__ else 0  # those that cannot be watched share one
        if key not in caches:
            # A callback written in Python would swallow a Ctrl-C that arrived in it.
            watch = key and weakref.ref(instance, functools.partial(caches.pop, key))
            cache = self._new_cache(is_method=True)
            cache.latest_objects = self._cache.latest_objects  # direct calls pass this cache by
            caches.setdefault(key, (cache, watch))
        return caches[key][0]

    def __reduce__(self) -> Any:
        _DirectStaticFunction.undo(self)
        return pickling.reduced(self, self._function, (self._input_spec, *self._options))

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return self

    def __repr__(self) -> str:
        return f"<StaticFunction {self._function.__qualname__}>"


def _describe_host_op(op: Op, backend: str) -> str:
    name, remark = op.attrs["call"].name, ""
    if backend == "native" and has_native_code(name):
        remark = ": native code, which calls Python only for unusual arguments"
    elif name == WARN:
        remark = ": it runs only when NumPy would warn"
    return f"host op {name}{remark}\n{op.position or ''}"


class _DirectStaticFunction(StaticFunction):
    """What a function becomes while native object code takes its calls, with no frame of Python's in between."""

    instances: ClassVar[weakref.WeakSet[StaticFunction]] = weakref.WeakSet()
    if not TYPE_CHECKING:
        __call__ = property(operator.attrgetter("_direct_call"))

    @classmethod
    def make_of(cls, static: StaticFunction, entry: ObjectEntry, args: tuple[Any, ...]) -> None:
        call: Callable[..., Any] = StaticFunction.__call__
        if isinstance(static, BoundStaticFunction):
            static, call = static.__func__, _call_as_method
        if entry.code.linker and _enabled and type(static) is StaticFunction:
            from dy2static.objects.native import abi

            abi.call_without_binding(cls)
            classes, otherwise = tuple(map(type, args)), types.MethodType(call, static)
            vars(static)["_direct_call"] = entry.code.linker.direct_entry_point(classes, otherwise)
            static._cache.latest_objects = entry
            static.__class__ = cls
            cls.instances.add(static)

    @classmethod
    def undo(cls, static: StaticFunction) -> None:
        if type(static) is cls:
            object.__setattr__(static, "__class__", StaticFunction)
            del vars(static)["_direct_call"]
            cls.instances.discard(static)


def _call_as_method(static: StaticFunction, /, *args: Any, **kwargs: Any) -> Any:
    return StaticFunction.__call__(BoundStaticFunction(static, args[0]) if args else static, *args, **kwargs)


def can_call_with(static: StaticFunction, args: Any) -> bool:
    try:
        true_signature(static.dygraph_function).bind(*args)
    except TypeError:
        return False
    return True


class BoundStaticFunction(StaticFunction):
    """A decorated method together with its instance."""

    def __init__(self, unbound: StaticFunction, instance: Any) -> None:
        self.__dict__ = unbound.__dict__.copy()
        self.__func__, self.__self__, self._bound = unbound, instance, (instance,)
        self.__wrapped__ = types.MethodType(unbound._function, instance)
        self._cache = unbound._cache_of(instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return StaticFunction.__call__(self, self.__self__, *args, **kwargs)

    @property
    def dygraph_function(self) -> Callable[..., Any]:  # type: ignore[override]
        return self.__wrapped__

    def cache_clear(self) -> None:
        _DirectStaticFunction.undo(self.__func__)
        super().cache_clear()

    def rollback(self) -> Callable[..., Any]:
        self.__func__.rollback()
        if isinstance(self.__self__, Model) and vars(self.__self__).get("forward") is self:
            del self.__self__.forward
        return super().rollback()

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        return self

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundStaticFunction)
            and other.__func__ is self.__func__
            and other.__self__ is self.__self__
        )

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> Any:
        return BoundStaticFunction, (self.__func__, self.__self__)

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return BoundStaticFunction(self.__func__, copy.deepcopy(self.__self__, memo))
