"""Whatever changes between calls, in a library, a class or the interpreter, the next call sees it."""

import abc
import collections
import configparser
import copy
import dataclasses
import decimal
import functools
import io
import itertools
import math
import os
import random
import re
import statistics
import sys
import types
import typing
from unittest import mock

import numpy as np

X = np.array([1.0, 2.0])
LEVEL = 1.0


def after_each(call, *changes):
    """The results before any change and after each."""
    results = [call()]
    for change in changes:
        change()
        results.append(call())
    return results


def checkpoint(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return np.load(io.BytesIO(file.getvalue()))


# Containers of libraries


def static_items_of_each_npz_file_are_read(jit):
    @jit
    def f(x, weights):
        for _ in range(6):
            w = weights["w"]
            w += 1  # each read gives a new array
            x = x + w
        return x + weights.get("b", 0), "b" in weights, len(weights), dict(weights), weights.files

    files = [checkpoint(w=X), checkpoint(w=X * 2), checkpoint(w=X * 3, b=X)]
    return [f(X, file) for file in files]


def static_environment_is_read_on_every_call(jit):
    @jit
    def f(x):
        try:
            gain = float(os.environ["CASE_GAIN"])
        except KeyError:
            gain = 0.0
        return x * gain, os.getenv("CASE_GAIN", "unset"), os.environ.get("CASE_GAIN", x)

    with mock.patch.dict(os.environ):
        return after_each(lambda: f(X), *(functools.partial(os.environ.update, CASE_GAIN=gain) for gain in "12"))


def static_environment_is_written_on_every_call(jit):
    @jit
    def f(x):
        os.environ["CASE_SEEN"] = f"{x[0]}"

    with mock.patch.dict(os.environ):
        return [f(X * scale) or os.environ.pop("CASE_SEEN") for scale in (1, 2)]


def static_environment_is_written_and_read(jit):
    @jit
    def f(x):
        os.environ["CASE_SEEN"] = "2"
        return x * float(os.environ.get("CASE_SEEN", "1"))

    with mock.patch.dict(os.environ):
        return f(X)


def static_each_sparse_matrix_is_read(jit):
    from scipy import sparse

    f = jit(lambda x, a: x * a[0, 0] + a.shape[0] + a.nnz + a.data.sum())
    return [f(X, sparse.csr_array(np.eye(k) * k)) for k in (1, 2, 3)]


def static_sparse_matrix_is_written_and_read(jit):
    from scipy import sparse

    @jit
    def f(out, a):
        out[0] = 5
        return a[0, 0]

    a = sparse.csr_array(np.eye(2))
    return f(np.ones(2), a), f(a.data, a)


def static_config_parser_is_read_on_every_call(jit):
    parser = configparser.ConfigParser()
    parser["run"] = {"gain": "2"}

    @jit
    def f(x):
        shift = parser.getfloat("run", "shift", fallback=0.0)
        return x * float(parser["run"]["gain"]) + shift, parser.sections(), dict(parser["run"].items())

    changes = (lambda: parser.set("run", "gain", "3"), lambda: parser.set("run", "shift", "%(gain)s"))
    return after_each(lambda: f(X), *changes, lambda: parser.add_section("other"))


def static_views_of_mappings_are_read_on_every_call(jit):
    inner = {"a": 1.0}
    proxy, chain = types.MappingProxyType(inner), collections.ChainMap({}, os.environ)
    f = jit(lambda x: x * proxy["a"] + sum(proxy.values()) + float(chain.get("CASE_GAIN", 0)))
    with mock.patch.dict(os.environ):
        return after_each(lambda: f(X), lambda: inner.update(a=2.0, b=1.0), lambda: os.environ.update(CASE_GAIN="7"))


# Constructors


def static_defaults_of_named_tuples_are_read_on_every_call(jit):
    weights = np.ones(2)

    class Sample(typing.NamedTuple):
        x: np.ndarray
        w: np.ndarray = weights
        k: float = 1.0

    f = jit(lambda x: math.prod(Sample(x)))
    return after_each(
        lambda: f(X), lambda: weights.fill(4), lambda: setattr(Sample.__new__, "__defaults__", (weights, 3.0))
    )


def static_defaults_and_factories_of_dataclasses_are_read_on_every_call(jit):
    class Settings:
        k = 1.0

    shared, weights = Settings(), np.ones(2)

    @dataclasses.dataclass
    class Sample:
        x: np.ndarray
        shift: dataclasses.InitVar[float] = 0.5
        settings: Settings = shared
        w: np.ndarray = dataclasses.field(default_factory=weights.copy)
        level: float = dataclasses.field(default_factory=lambda: LEVEL, init=False)

        def __post_init__(self, shift):
            self.x = self.x * self.settings.k + shift

    @jit
    def f(x):
        sample = Sample(x)
        return sample.x * sample.w * sample.level

    changes = (lambda: setattr(shared, "k", 2.0), lambda: weights.fill(3), lambda: globals().update(LEVEL=5.0))
    return after_each(lambda: f(X), *changes)


def static_replaced_constructors_are_used(jit):
    class Box:
        def __init__(self, v):
            self.v = v

    def scaled(self, v):
        self.v = v * 10

    f = jit(lambda x: Box(x).v)
    other = staticmethod(lambda cls, v: types.SimpleNamespace(v=-v))
    return after_each(lambda: f(X), lambda: setattr(Box, "__init__", scaled), lambda: setattr(Box, "__new__", other))


# Modules and builtins


def static_patched_library_functions_are_used(jit):
    def normal():
        return 100.0

    f = jit(lambda x: x * np.pi + np.random.normal() + math.sqrt(x[1]) + np.exp(x) + abs(x[0]))
    results = [f(X)]
    patches = {"numpy.random.normal": normal, "numpy.exp": np.sin, "numpy.pi": 3.0, "math.sqrt": lambda v: v}
    for name, replacement in patches.items():
        with mock.patch(name, replacement):
            results.append(f(X))
    return results, f(X)


def static_patched_builtin_is_used(jit):
    f = jit(lambda x: print("shown") or x)
    first, seen = f(X), []
    with mock.patch("builtins.print", lambda text: seen.append(text)):
        f(X)
    return first, seen, f(X)


def static_library_function_that_is_passed_in_changes(jit):
    f = jit(lambda x, average: x * average([1, 2, 9]))
    return [f(X, average) for average in (statistics.mean, statistics.median)]


def static_local_import_sees_the_present_module(jit):
    @jit
    def f(x):
        try:
            import case_settings
            from case_settings import SHIFT
        except ImportError:
            return x
        return x * case_settings.K + SHIFT

    def install(**names):
        sys.modules["case_settings"] = types.ModuleType("case_settings")
        vars(sys.modules["case_settings"]).update(names)

    changes = [lambda: install(K=2), lambda: setattr(sys.modules["case_settings"], "SHIFT", 1)]
    try:
        return after_each(lambda: f(X), *changes, lambda: install(K=50, SHIFT=0))
    finally:
        sys.modules.pop("case_settings", None)


def static_classes_become_subclasses_later(jit):
    class Base(abc.ABC):  # noqa: B024
        pass

    @typing.runtime_checkable
    class Sized(typing.Protocol):
        size: int

    class Picky(type):
        def __instancecheck__(cls, instance):
            return LEVEL > 1

    class Chosen(metaclass=Picky):
        pass

    class Thing:
        pass

    thing = Thing()

    @jit
    def f(x):
        tests = isinstance(thing, (int, Base)), issubclass(Thing, Base), isinstance(x, Base), isinstance(thing, Sized)
        return x, tests, isinstance(thing, Chosen), callable(thing)

    return after_each(
        lambda: f(X),
        lambda: Base.register(Thing),
        lambda: Base.register(np.ndarray),
        lambda: setattr(thing, "size", 1),
        lambda: globals().update(LEVEL=2.0),
        lambda: setattr(Thing, "__call__", print),
    )


def static_decimal_context_is_the_callers(jit):
    @jit
    def f(x):
        with decimal.localcontext() as own:
            own.prec = 2
            short = decimal.Decimal(2) / 3
        return x * float(decimal.Decimal(1) / 3) + float(short)

    with decimal.localcontext() as context:
        return after_each(
            lambda: f(X), lambda: setattr(context, "prec", 3), lambda: setattr(context, "rounding", decimal.ROUND_DOWN)
        )


def safe_decimal_context_is_left_changed(jit):
    @jit
    def f(x):
        decimal.getcontext().prec = 3
        return x

    with decimal.localcontext() as context:
        return f(X), context.prec


# One namespace under two names


def static_stores_through_vars_reach_the_object_and_back(jit):
    options = types.SimpleNamespace(k=1.0, n=0)
    table = vars(options)

    @jit
    def f(x):
        options.n += 1
        before = options.k
        table["k"] = 5.0 + table["n"]
        live = vars(options)
        options.n += 1
        return x * options.k + before + live["n"]

    return f(X), f(X), table


def static_dict_turns_out_to_be_a_namespace(jit):
    options = types.SimpleNamespace(k=1.0)

    @jit
    def f(x, table):
        table["k"] = 5.0
        return x * options.k

    return f(X, {"k": 1.0}), f(X, vars(options))


# Cached functions


def static_cached_function_runs_only_on_the_path_taken(jit):
    @functools.cache
    def noise(n):
        return np.random.rand(n)

    @jit
    def f(x):
        if x[0] > 100:
            x = x + noise(2)
        return x + np.random.rand(2)

    return [f(X * scale) for scale in (1, 200, 200, 1)]


def static_cached_function_runs_in_its_turn(jit):
    calls = []

    @functools.lru_cache(maxsize=8)
    def table(n, *, name):
        print("building", name)
        calls.append(n)
        return np.arange(n) * 2.0, np.random.rand(), name

    @jit
    def f(x):
        print("start")
        values, draw, name = table(2, name="even")
        return x * values + draw + np.random.rand(), name

    return after_each(lambda: f(X), lambda: None, table.cache_clear), calls


def static_cached_function_reads_a_global_when_it_first_runs(jit):
    @functools.cache
    def level():
        return LEVEL

    f = jit(lambda x: x * level() if x[0] > 0 else x)
    first = f(-X)
    globals().update(LEVEL=3.0)
    return first, after_each(lambda: f(X), lambda: globals().update(LEVEL=4.0), level.cache_clear)


def static_cached_function_that_is_skipped_stays_unasked(jit):
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @functools.cache
    def counted():
        global LEVEL
        LEVEL += 1
        return 2.0

    @functools.cache
    def pure():
        return np.arange(2.0)

    @jit
    def f(x):
        for _ in range(9):
            x = x + np.sign(x) * fibonacci(40)
        return x * counted() + pure() if x[0] > 0 else x

    return [(f(X * sign), LEVEL, pure.cache_info().misses) for sign in (-1, 1, 1)]


def static_cached_function_that_cannot_be_compiled_comes_first(jit):
    @functools.cache
    def weights():
        print("loading")
        return checkpoint(w=X * LEVEL)["w"]

    f = jit(lambda x: x * weights())
    return after_each(lambda: f(X), lambda: globals().update(LEVEL=4.0), weights.cache_clear)


# Text


class Counted:
    shown = 0

    def __repr__(self):
        global LEVEL
        LEVEL += 1
        self.shown += 1
        return f"<shown {self.shown}>"


def static_text_method_changes_what_the_function_does_not_use(jit):
    counted = Counted()
    f = jit(lambda x: print([counted]) or x)
    return f(X), f(X), counted.shown, LEVEL


def safe_text_method_changes_a_global_that_is_read(jit):
    counted = Counted()
    return jit(lambda x: print([counted]) or x * LEVEL)(X)


def safe_text_method_changes_an_object_that_the_function_made(jit):
    @jit
    def f(x):
        counted = Counted()
        counted.shown = 0
        print([counted])
        return x * counted.shown

    return f(X)


def static_real_draws_have_the_type_of_their_parameters(jit):
    f = jit(lambda x: [random.uniform(0, x[1]), random.gauss(mu=x[0], sigma=1), random.triangular(0, 3, x[0])])
    return f(X), f(X.astype(np.float32))


def static_text_method_that_stores_is_staged(jit):
    counted = Counted()
    f = jit(lambda x: print(counted) or (f"{counted}", x * counted.shown * LEVEL))
    return f(X), f(X)


def static_print_options_are_the_callers(jit):
    f = jit(lambda x: repr(np.float64(0.1)))
    with np.printoptions(legacy="1.25"):
        first = f(X)
    return first, f(X)


def static_what_library_functions_hand_on_is_read_on_every_call(jit):
    @dataclasses.dataclass
    class Settings:
        k: float = dataclasses.field(default=1.0, metadata={"limits": [1.0]})

    def helper():
        pass

    @jit
    def f(x):
        wrapper = functools.wraps(helper)(lambda: None)
        return x * wrapper.gain * dataclasses.fields(Settings)[0].metadata["limits"][0], pattern.sub(shown, "xa")

    def shown(match):
        return str(LEVEL)

    helper.gain, pattern, limits = 1.0, re.compile("a"), dataclasses.fields(Settings)[0].metadata["limits"]
    changes = (lambda: setattr(helper, "gain", 2.0), lambda: limits.insert(0, 5.0), lambda: globals().update(LEVEL=2.0))
    return after_each(lambda: f(X), *changes)


def safe_copy_follows_reduce(jit):
    class Doubling:
        def __init__(self, v):
            self.v = v

        def __reduce__(self):
            return Doubling, (self.v * 2,)

    return jit(lambda x: copy.copy(Doubling(x)).v)(X)


def static_handler_does_not_catch_what_only_a_stand_in_raises(jit):
    counter = itertools.count()

    @jit
    def f(x):
        try:
            return x * next(counter)
        except TypeError:
            return x

    return f(X)
