"""Attributes are looked up, stored and deleted as Python does, on every call."""

import dataclasses
import enum
import functools
import logging
import sys
import threading
import time
import types
import weakref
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


def attempt(function, *args):
    try:
        return function(*args)
    except (AttributeError, NameError) as error:
        return type(error).__name__, str(error)


class Watched:
    """A descriptor with no `__get__`, so a read finds the instance's own entry."""

    def __set_name__(self, owner, name):
        self.name = name

    def __set__(self, instance, value):
        instance.__dict__[self.name] = value


class Doubled(Watched):
    def __get__(self, instance, owner):
        return self if instance is None else instance.__dict__[self.name] * 2


class Model:
    centred = Watched()
    weights = Watched()
    gain = Doubled()


def static_values_behind_a_set_only_descriptor(jit):
    model = Model()
    model.centred, model.weights = False, {"gain": 2.0}
    f = jit(lambda x: (x - x.mean() if model.centred else x) * model.weights["gain"])
    return after_each(lambda: f(X), lambda: setattr(model, "centred", True), lambda: model.weights.update(gain=3.0))


def static_descriptor_keeps_its_value_in_the_instance(jit):
    model = Model()
    model.gain = 1.0

    @jit
    def f(x):
        own = Model()
        own.gain = x
        if x[0] > 0:
            model.gain = float(x[1])
        return own.gain, model.gain

    return f(X), f(-X), f(X * 3), vars(model)


def static_data_descriptor_comes_before_the_instance_and_others_after(jit):
    class Fixed:
        def __get__(self, instance, owner):
            return 7.0

    class Thing:
        k = Fixed()

    thing = Thing()
    f = jit(lambda x: x * thing.k)
    return after_each(
        lambda: f(X),
        lambda: vars(thing).update(k=2.0),
        lambda: setattr(Fixed, "__delete__", print),
        lambda: delattr(Thing, "k"),
        lambda: setattr(Thing, "k", property(lambda self: 9.0)),
    )


def static_class_gains_lookup_methods_and_other_bases(jit):
    class Base:
        k = 1.0

    class Other:
        k = 4.0

    class Thing(Base):
        pass

    thing = Thing()
    f = jit(lambda x: x * getattr(thing, "extra", 1.0) + thing.k)
    return after_each(
        lambda: f(X),
        lambda: setattr(Thing, "__getattr__", lambda self, name: 5.0),
        lambda: setattr(Thing, "__bases__", (Other,)),
        lambda: setattr(Thing, "__getattribute__", lambda self, name: type(self) if name == "__class__" else 3.0),
    )


def static_class_gains_a_way_to_store(jit):
    class Thing:
        pass

    @jit
    def f(x):
        thing = Thing()
        thing.v = x
        return thing.v

    def doubling(self, name, value):
        object.__setattr__(self, name, value * 2)

    return after_each(lambda: f(X), lambda: setattr(Thing, "__setattr__", doubling))


def static_metaclass_is_asked_in_its_turn(jit):
    class Meta(type):
        shared = 2.0

        def __getattr__(cls, name):
            if name == "level":
                return LEVEL
            raise AttributeError(name)

        def __setattr__(cls, name, value):
            super().__setattr__(name, value + 1)

    class Thing(metaclass=Meta):
        pass

    @jit
    def f(x):
        Thing.last = x[0]
        return x * Thing.level + Thing.shared + Thing.last, Thing.__name__, hasattr(Thing, "absent")

    changes = (lambda: globals().update(LEVEL=3.0), lambda: type.__setattr__(Thing, "__name__", "Renamed"))
    return after_each(lambda: f(X), *changes, lambda: setattr(Thing, "shared", 8.0))


def static_super_binds_to_the_instances_class(jit):
    class Base:
        k = 1.0

        @classmethod
        def scale(cls):
            return cls.k

    class Heir(Base):
        k = 3.0

        def apply(self, x):
            return x * super().scale()

    return jit(lambda x: Heir().apply(x))(X)


def static_slots_are_filled_and_emptied(jit):
    class Thing:
        __slots__ = ("k", "last")

    thing = Thing()

    @jit
    def f(x):
        had = hasattr(thing, "last")
        if had:
            del thing.last
        else:
            thing.last = x
        return x * getattr(thing, "k", 1.0), had, hasattr(thing, "last")

    return after_each(lambda: f(X), lambda: setattr(thing, "k", 2.0), lambda: delattr(thing, "k"))


def static_cached_property_is_computed_once(jit):
    class Thing:
        k = 1.0

        @functools.cached_property
        def gain(self):
            print("computed")
            return self.k * 2

    thing = Thing()
    f = jit(lambda x: x * thing.gain if x[0] > 0 else x + thing.gain)
    return after_each(lambda: f(X), lambda: setattr(thing, "k", 5.0), lambda: delattr(thing, "gain"))


def static_attribute_that_is_set_on_some_paths(jit):
    class Tracker:
        count = 0

    @jit
    def f(x, tracker):
        for v in x:
            if v > 1:
                tracker.count += 1
                if not hasattr(tracker, "first"):
                    tracker.first = v
        return tracker.count, getattr(tracker, "first", None), tracker.first

    return [attempt(f, np.arange(9.0) * scale, Tracker()) for scale in (1, -1)]


def static_attributes_of_a_partial(jit):
    step = functools.partial(np.multiply, 2)

    @jit
    def f(x):
        step.calls = getattr(step, "calls", 0) + 1
        return step(x) * getattr(step, "repeats", 1)

    return after_each(lambda: f(X), lambda: setattr(step, "repeats", 3)), step.calls


def static_attributes_of_functions_and_methods(jit):
    class Thing:
        def method(self):
            pass

    def helper(x):
        helper.calls += 1
        return x

    @jit
    def f(x):
        return helper(x) * helper.calls + getattr(thing.method, "cost", 0) + f.shift

    thing, helper.calls, f.shift = Thing(), 0, 1.0
    return after_each(lambda: f(X), lambda: setattr(Thing.method, "cost", 5), lambda: setattr(f, "shift", 9.0))


def static_thread_local_is_the_calling_threads(jit):
    class Options(threading.local):
        shift = 1.0

    options, plain = Options(), threading.local()

    @jit
    def f(x):
        if not hasattr(plain, "gain"):
            plain.gain = 2.0
        plain.gain += 1
        return x * plain.gain + options.shift

    options.shift = 10.0
    results = [f(X), f(X)]
    thread = threading.Thread(target=lambda: results.append(f(X)))
    thread.start()
    thread.join()
    return results, f(X), plain.gain


def static_arrays_bound_by_descriptors_are_read_on_every_call(jit):
    weights = np.ones(2)

    class Thing:
        def apply(self, w, x):
            return w * x

        predict = functools.partialmethod(apply, weights)
        shift = staticmethod(functools.partial(np.add, weights))

    thing = Thing()
    f = jit(lambda x: thing.predict(x) + Thing.predict(thing, x) + thing.shift(x))
    return after_each(lambda: f(X), lambda: weights.fill(4))


def static_method_of_a_library_object_is_patched(jit):
    logger = logging.Logger("case")
    f = jit(lambda x: logger.debug("called") or x)
    first = f(X)
    with mock.patch.object(logger, "debug", lambda text: print("patched", text)):
        return first, f(X)


def static_module_computes_its_attributes(jit):
    module = types.ModuleType("settings")

    def missing(name):
        if name != "level":
            raise AttributeError(name)
        print("asked")
        return LEVEL

    module.__getattr__ = missing
    f = jit(lambda x: x * module.level)
    return after_each(lambda: f(X), lambda: globals().update(LEVEL=3.0), lambda: setattr(module, "level", 7.0))


def static_enum_has_other_attributes_and_a_fallback(jit):
    class Mode(enum.Enum):
        LOW = 1
        HIGH = 2

        @classmethod
        def _missing_(cls, value):
            return cls.HIGH if value > LEVEL else cls.LOW

    Mode.scale = 1.0
    f = jit(lambda x: x * Mode(5).value * Mode.scale + Mode(1).value)
    return after_each(lambda: f(X), lambda: globals().update(LEVEL=9.0), lambda: setattr(Mode, "scale", 4.0))


def static_names_and_attributes_are_deleted(jit):
    @dataclasses.dataclass
    class Thing:
        v: float

        @property
        def view(self):
            return self.v

        @view.deleter
        def view(self):
            print("deleted")

    @jit
    def f(x, thing):
        global LEVEL
        del thing.view, thing.v, LEVEL
        return x + LEVEL  # noqa: F821

    thing = Thing(1.0)
    return attempt(f, X, thing), vars(thing), attempt(f, X, thing), "LEVEL" in globals()


def static_missing_attributes_are_reported_in_pythons_words(jit):
    f = jit(lambda x, owner: x * owner.absent)
    return [attempt(f, X, owner) for owner in (types.SimpleNamespace(), Model(), Model, functools, after_each)]


def static_own_errors_that_name_the_compilers_classes_are_caught(jit):
    class Table:
        pass

    def check(x):
        raise TypeError("expected a Table")

    def call(action, x):
        try:
            return action(x)
        except (TypeError, AttributeError):
            return -x

    f = jit(lambda x, action: call(action, x))
    return [f(X, action) for action in (check, lambda x: Table().Symbol, lambda x: len(Table()), lambda: 0)]


def safe_every_lookup_is_logged(jit):
    class Logged:
        k = 2.0

        def __getattribute__(self, name):
            log.append(name)
            return super().__getattribute__(name)

    log, logged = [], Logged()
    return jit(lambda x: x * logged.k)(X), log


def static_ordinary_lookups_are_logged(jit):
    class Logged:
        def __getattribute__(self, name):
            if not name.startswith("__"):
                log.append(name)
            return super().__getattribute__(name)

    log, logged = [], Logged()
    logged.k = 2.0
    f = jit(lambda x: x * logged.k)
    return after_each(lambda: f(X), lambda: setattr(logged, "k", 3.0)), log


def static_subclass_of_property_has_its_own_getter(jit):
    class Twice(property):
        def __get__(self, instance, owner=None):
            return self.fget(instance) * 2

    class Thing:
        k = Twice(lambda self: LEVEL)

    f = jit(lambda x: x * Thing().k)
    return after_each(lambda: f(X), lambda: globals().update(LEVEL=3.0))


def static_weak_proxy_is_read_after_a_store(jit):
    model = Model()
    model.k, proxy = 1.0, weakref.proxy(model)

    @jit
    def f(x):
        model.k += 1
        return x * proxy.k

    return f(X)


def static_dict_whose_attributes_are_its_items(jit):
    class Options(dict):
        __getattr__, __setattr__ = dict.get, dict.__setitem__

    @jit
    def f(x):
        options.last = x * options.gain
        return sorted(options)

    options = Options(gain=2.0)
    return after_each(lambda: f(X), lambda: options.update(gain=3.0)), dict(options)


def static_class_gains_an_in_place_method(jit):
    class Number:
        def __init__(self, v):
            self.v = v

        def __add__(self, other):
            return Number(self.v + other)

    @jit
    def f(x):
        number = Number(x)
        number += 1
        return number.v

    return after_each(lambda: f(X), lambda: setattr(Number, "__iadd__", lambda self, other: Number(self.v * 0)))


def static_tuples_that_c_code_makes_keep_all_their_fields(jit):
    @jit
    def f(x, moment):
        scale = sys.version_info.major if sys.version_info >= (3, 8) else 0
        return x * scale * moment[0] + sys.flags.optimize, moment.tm_zone, moment

    return [f(X, time.gmtime(seconds)) for seconds in (0, 10**9)]
