"""What unstaged code, such as `==` or a library's method, reads of an outside object does not go stale either."""

import argparse
import collections
import dataclasses
import logging
import operator
import statistics
import types
import warnings

import numpy as np

X = np.array([1.0, 2.0])
LEVEL = 1.0
BEST = {"value": np.float64(0), "history": [0.0]}


def static_library_classes_are_read_afresh(jit):
    inner = {"a": 1}
    chain, table, options = collections.ChainMap(inner), collections.UserDict(a=1), argparse.Namespace()
    f = jit(lambda x: x * chain["a"] + table["a"] + ("z" in options))
    results = [f(X)]
    for change in (lambda: inner.update(a=2), lambda: table.update(a=5), lambda: setattr(options, "z", 0)):
        change()
        results.append(f(X))
    return results


def static_namespaces_are_compared_and_shown(jit):
    p, q, template = types.SimpleNamespace(a=1), types.SimpleNamespace(a=1), "%s"
    f = jit(lambda x: (x if p == q else -x, template % p, "{p.a}".format_map({"p": p})))
    first = f(X)
    p.a = 2
    return first, f(X)


def static_getters_follow_their_path(jit):
    model, weight = types.SimpleNamespace(layer=types.SimpleNamespace(w=1)), operator.attrgetter("layer.w")
    f = jit(lambda x: x * weight(model) + operator.methodcaller("sum")(x))
    first = f(X)
    model.layer.w = 3
    return first, f(X)


def static_functions_are_compared(jit):
    def relu(x):
        return np.maximum(x, 0)

    def square(x):
        return x * x

    f = jit(lambda x, activation: x if activation == relu else -x)
    g = jit(lambda x, activation: x if activation in (relu,) else -x)
    return [each(X, activation) for each in (f, g) for activation in (square, relu, square)]


def static_equal_keys_and_ranges_that_differ(jit):
    f = jit(lambda x, table: [np.copysign(x, part).astype(type(part)) for key in table for part in key])
    g = jit(lambda x, steps: x * steps.start)
    return [f(X, {key: None}) for key in ((0,), (0.0,), (-0.0,))], g(X, range(0)), g(X, range(5, 5))


def static_objects_as_keys(jit):
    class Node:
        visits = 0

    @dataclasses.dataclass(frozen=True)
    class Mode:
        number: int

    node, gains = Node(), {Mode(1): 2.0, Mode(2): 3.0}
    nodes = {node}

    @jit
    def f(x, mode):
        for each in nodes:
            each.visits += 1
        return x * gains[mode]

    return [f(X, Mode(number)) for number in (1, 2, 1)], node.visits


def static_tuple_keeps_its_identity(jit):
    default = (1, 2)
    f = jit(lambda x, setting: x * (setting is default))
    return f(X, default), f(X, tuple(range(1, 3)))


def static_attributes_of_container_subclasses(jit):
    class Weights(list):
        scale = 1

    class Options(dict):
        def __init__(self, **entries):
            super().__init__(**entries)
            self.__dict__ = self

    weights, options = Weights([1]), Options(shift=1)
    f = jit(lambda x: x * weights.scale + options.shift)
    first = f(X)
    weights.scale, options["shift"] = 3, 5
    return first, f(X)


def static_classes_gain_special_methods(jit):
    class Base:
        def __mul__(self, x):
            return x * 2

    class Gain(Base):
        pass

    gain = Gain()
    f = jit(lambda x: gain * x if gain else -x)
    results = [f(X)]
    Gain.__mul__ = lambda self, x: x * 5
    results.append(f(X))
    Gain.__bool__ = lambda self: False
    return results, f(X)


def static_code_that_python_calls_by_itself(jit):
    global LEVEL

    class Settings(type):
        @property
        def level(cls):
            return LEVEL

    class Base(metaclass=Settings):
        def __init_subclass__(cls):
            print("subclassed")

    class TooHighError(Exception):
        def __init__(self):
            super().__init__(f"over {LEVEL}")

    @jit
    def f(x):
        class Local(Base):
            pass

        if x[0] > Base.level:
            raise TooHighError
        return x

    results = []
    for level in (0.0, 0.5, 4.0):
        LEVEL = level
        try:
            results.append(f(X))
        except TooHighError as error:
            results.append(str(error))
    return results


def static_library_code_changes_an_outside_dict(jit):
    table = collections.UserDict()

    @jit
    def f(x):
        table["last"] = x.sum()

    return f(X), f(X * 2), table.data


def static_warnings_and_logs_name_the_users_line(jit):
    records, logger, handler = [], logging.Logger("case"), logging.Handler()
    handler.emit = records.append
    logger.addHandler(handler)

    @jit
    def f(x):
        if x[0] > 0:
            warnings.warn("positive", stacklevel=1)
            logger.warning("got %s", x)

    with warnings.catch_warnings(record=True, action="always") as caught:
        f(X)
    return [(w.filename, w.lineno) for w in caught], [(r.lineno, r.funcName, r.getMessage()) for r in records]


def static_global_dict_is_read_and_then_changed_in_a_branch(jit):
    @jit
    def f(x):
        before = BEST["value"], len(BEST["history"])
        if x[0] > BEST["value"]:
            BEST["value"] = x[0]
            BEST["history"].append(1.0)
        return before, BEST["value"], len(BEST["history"])

    return [f(X * scale) for scale in (-1, 2, 1)], BEST


def safe_object_with_a_finaliser(jit):
    class Noisy:
        def __del__(self):
            print("gone")

    f = jit(lambda x: Noisy() and x)
    return f(X), f(X)


def static_draws_of_the_statistics_module(jit):
    f = jit(lambda x: x * statistics.NormalDist().samples(1)[0])
    return f(X), f(X)


def static_identity_of_an_array_that_may_be_copied(jit):
    f = jit(lambda x: np.ascontiguousarray(x) is x)
    return f(X), f(X[::-1])
