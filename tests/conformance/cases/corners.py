"""Corners where staging could quietly part from Python."""

import collections
import dataclasses
import functools
import heapq
import math
import time
import typing
import warnings

import numpy as np

TABLE = np.array([1.0, 2.0, 3.0])
VECTORS = ([3.0, -1.0, 4.0, 1.5, -5.0, 9.0], [-2.0, -7.0, -1.0, -8.0, -2.0, -8.0], [0.5] * 6)


def each(f):
    return [attempt(f, np.array(v)) for v in VECTORS]


def attempt(fn, *args):
    try:
        return fn(*args)
    except (ValueError, LookupError, NameError, TypeError, ArithmeticError, AssertionError) as error:
        return type(error).__name__, str(error)


def static_unpacking_an_open_length(jit):
    @jit(specs=[([None, None], "float64")])
    def f(points):
        total = 0.0
        for x, y in points:
            total += x * y
        first, second = points.T
        return total, first + second

    return [attempt(f, np.arange(6.0).reshape(shape))[:1] for shape in ((3, 2), (2, 3), (6, 1))]


def static_global_array_is_returned_and_written(jit):
    @jit
    def f(x):
        TABLE[0] += x[0]
        return TABLE, TABLE[1:]

    whole, part = f(np.ones(1))
    part[0] = 50
    return whole is TABLE, f(np.ones(1)), TABLE


def static_results_that_are_one_object(jit):
    @jit
    def f(x):
        y, items = x * 2, [x[0]]
        return y, y, x, items, {"same": items}

    x = np.ones(2)
    a, b, c, items, table = f(x)
    return a is b, c is x, items is table["same"]


def static_arrays_in_a_growing_list_are_references(jit):
    @jit
    def f(x):
        state, saved, copies = x[:2] * 1, [], []
        for v in x:
            state += v
            if v > 0:
                saved.append(state)
                copies.append(state.copy())
        if saved:
            saved[0][0] = 100
        return saved, copies, state

    return each(f)


def static_deep_nest_with_a_return(jit):
    @jit
    def f(n):
        total = 0
        for a in range(n):
            for b in range(n):
                for c in range(n):
                    for d in range(n):
                        for e in range(n):
                            for g in range(n):
                                for h in range(n):
                                    for k in range(n):
                                        total += (a + b + c + d + e + g + h + k) / 2
                                        if total > 300:
                                            return total, k
        return total, -1

    return [f(np.int64(n)) for n in (1, 2, 3)]


def static_returned_name_changes_its_type(jit):
    @jit
    def f(x):
        for _ in range(9):
            if x.max() > 20:
                x = x.sum()
                return x
            x = x * 2
        return x.min()

    return each(f)


def static_long_python_loop_and_big_constants(jit):
    @jit
    def f(x):
        size, mask = 1, (1 << 64) - 1
        while size < len(x) * 100:
            size *= 2
        return np.zeros(size).shape, x.sum() + (mask >> 60), np.zeros((2,) * (size // 512))

    return each(f)


def static_nested_lists_as_a_table(jit):
    @jit
    def f(a, b):
        table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(1, len(a) + 1):
            for j in range(1, len(b) + 1):
                table[i][j] = table[i - 1][j - 1] + 1 if a[i - 1] == b[j - 1] else max(table[i - 1][j], table[i][j - 1])
        return table[-1][-1]

    rng = np.random.default_rng(0)
    return [f(rng.integers(0, 3, n), rng.integers(0, 3, m)) for n, m in ((40, 35), (7, 9), (0, 3))]


def static_buckets_chosen_by_data(jit):
    @jit
    def f(x):
        buckets = [[] for _ in range(3)]
        for v in x:
            buckets[int(v) % 3].append(v)
        return buckets

    return each(f)


def static_history_of_several_kinds(jit):
    @jit
    def f(x):
        history = {key: [] for key in ("step", "value", "state")}
        rows = []
        for step, v in enumerate(x):
            if v > 0:
                history["step"].append(step)
                history["value"].append(v)
                history["state"].append(x * v)
                rows.append({"step": step, "label": "big" if v > 2 else "small"})
        return history, rows

    return each(f)


def static_heap_of_tuples(jit):
    @jit
    def f(weights):
        distance = np.full(len(weights), np.inf)
        heap = [(0.0, 0)]
        while heap:
            cost, node = heapq.heappop(heap)
            if cost >= distance[node]:
                continue
            distance[node] = cost
            for other in range(len(weights)):
                if weights[node, other] < 0.5:
                    heapq.heappush(heap, (cost + weights[node, other], other))
        return distance

    return [f(np.random.default_rng(seed).random((7, 7))) for seed in range(3)]


def static_tuples_compare_by_data(jit):
    @jit
    def f(x):
        best = (x[0], 0)
        for i in range(1, len(x)):
            if (x[i], -i) > best:
                best = (x[i], -i)
        return best, (int(x[0]), int(x[1])) == (3, -1), x.shape == (6,), max((v, i) for i, v in enumerate(x))

    return each(f)


def static_shapes_compare_when_they_are_open(jit):
    @jit(specs=[([None], "float64"), ([None], "float64")])
    def f(a, b):
        assert a.shape == b.shape, f"{a.shape} is not {b.shape}"
        return a @ b

    return [attempt(f, np.ones(n), np.ones(m)) for n, m in ((2, 2), (2, 3))]


def static_window_of_the_last_values(jit):
    @jit
    def f(x):
        window, means = collections.deque(maxlen=3), []
        for v in np.tile(x, 60):
            if v != 4:
                window.append(v)
            means.append(sum(window) / len(window))
        return means[-1], list(window)

    return each(f)


def static_outside_list_is_extended_in_place(jit):
    class Recorder:
        def __init__(self):
            self.losses = []

        @jit
        def step(self, x):
            self.losses += [x.sum()]
            return len(self.losses)

    recorder = Recorder()
    return each(recorder.step), recorder.losses


def static_typed_named_tuple_with_methods(jit):
    class Interval(typing.NamedTuple):
        low: float
        high: float = 1.0

        @property
        def width(self):
            return self.high - self.low

        def halved(self):
            return self._replace(high=self.low + self.width / 2)

    @jit
    def f(x):
        interval = Interval(x.min(), x.max())
        while interval.width > 0.3:
            interval = interval.halved()
        return interval, Interval(x[0]), interval._asdict()

    return each(f)


def static_list_of_records_is_updated(jit):
    @dataclasses.dataclass
    class Particle:
        place: np.ndarray
        bounces: int = 0

    @jit
    def f(particles, steps):
        for _ in range(steps):
            for particle in particles:
                particle.place += 0.75
                if particle.place[0] > 2:
                    particle.place = -particle.place
                    particle.bounces += 1
        return sum(particle.bounces for particle in particles)

    swarm = [Particle(np.full(2, start)) for start in (0.0, 1.0, 1.5)]
    return [f(swarm, steps) for steps in (6, 9, 20)], swarm


def static_deleted_and_unbound_names(jit):
    @jit
    def f(x):
        y = x[0]
        if x[0] > 1:
            del y
        return y

    return each(f)


def static_clock_and_warning(jit):
    @jit
    def f(x):
        start = time.perf_counter()
        if x.min() < 0:
            warnings.warn("negative", RuntimeWarning, stacklevel=2)
        return time.perf_counter() >= start, start

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        results = each(f)
    return [r[0] for r in results], len({r[1] for r in results}), [str(warning.message) for warning in seen]


def static_math_errors_are_pythons(jit):
    @jit
    def f(x):
        return math.sqrt(float(x[0])) + math.log(x[2]) + float(x[1]) ** 2

    return each(f)


def static_local_import_and_class(jit):
    @jit
    def f(x):
        from math import pi

        class Running:
            def __init__(self):
                self.total = 0.0

            def add(self, v):
                if v > 0:
                    self.total += v * pi

        running = Running()
        for v in x:
            running.add(v)
        return running.total

    return each(f)


def static_single_dispatch_and_star_arguments(jit):
    def scaled(first, *rest, gain=1.0, **offsets):
        return first * gain + sum(rest) + sum(offsets.values())

    @functools.singledispatch
    def size(value):
        return 1

    @size.register(np.ndarray)
    def _(value):
        return len(value)

    @jit
    def f(x):
        return scaled(*x[:3], **{"gain": x[3], "shift": 2}), size(x), size(3)

    return each(f)


def static_exception_leaves_a_staged_loop(jit):
    class Found(Exception):
        pass

    @jit
    def f(x):
        try:
            for i, v in enumerate(x):
                if v > 3:
                    raise Found(i)
        except Found as found:
            return found.args[0]
        return -1

    return each(f)


def static_memo_keyed_by_data(jit):
    @jit
    def f(x):
        counts = {}
        for v in x:
            counts[int(v)] = counts.get(int(v), 0) + 1
        return counts

    return each(f)


def static_attribute_of_a_function_counts_calls(jit):
    def helper(x):
        helper.calls += 1
        return x * 2

    helper.calls = 0
    return each(jit(lambda x: helper(x))), helper.calls


def static_outside_iterator_is_advanced(jit):
    batches = iter([1.0, 2.0, 3.0])
    return each(jit(lambda x: x * next(batches)))


def static_bytearray_changed_in_a_branch(jit):
    @jit
    def f(x):
        flags = bytearray(2)
        if x[0] > 1:
            flags[0] = 1
        return flags[0]

    return each(f)


def static_subclass_and_object_arrays(jit):
    class Loud(np.ndarray):
        def sum(self):
            return -1.0

    f = jit(lambda x: x.sum())
    return f(np.ones(2)), f(np.ones(2).view(Loud)), f(np.array([1, 2], object)), f(np.ones(2, ">f8"))


def static_subclass_of_float_as_an_argument(jit):
    class Metres(float):
        def __mul__(self, other):
            return self.gain * other

    length = Metres(2)
    f = jit(lambda x, k: k * x)
    results = []
    for length.gain in (3, 4):
        results.append(f(np.ones(2), length))
    return results


def static_optional_index(jit):
    @jit
    def f(x):
        best = None
        for i in range(len(x)):
            if best is None or x[i] > x[best]:
                best = i
        x[best] = 0
        return x[best - 1], np.outer(x, x)[:, best]

    return each(f)


def static_membership_asks_the_values_of_a_dict(jit):
    class Near:
        def __init__(self, centre):
            self.centre = centre

        def __eq__(self, other):
            return abs(self.centre - other) < 1

    @jit
    def f(x):
        marks = {"first": Near(x[0]), "last": Near(x[-1])}
        return 2 in marks.values(), 2 in {"only": x[0]}.values()

    return f(np.array([2.0, 9.0])), f(np.array([5.0, 2.5])), f(np.array([5.0, 9.0]))


def static_with_unpacks_before_its_last_item(jit):
    class Pair:
        def __init__(self, x):
            self.x = x

        def __iter__(self):
            yield self.x if self.x > 0 else -self.x
            yield 2

    class Giving:
        def __init__(self, value):
            self.value = value

        def __enter__(self):
            return self.value

        def __exit__(self, *error):
            return False

    @jit
    def f(x):
        with Giving(Pair(x)) as (a, b), Giving(Pair(a - 5)) as (c, _), Giving(b) as d:
            return a + c * d

    return f(np.float64(-3)), f(np.float64(7))


def static_math_patched_with_cmath(jit):
    import cmath
    from unittest import mock

    f = jit(lambda x: math.sqrt(x))
    with mock.patch("math.sqrt", cmath.sqrt):
        patched = f(np.float64(-4))
    return patched, f(np.float64(4))


def static_dense_grid_of_negative_length(jit):
    @jit
    def f(n):
        try:
            return np.mgrid[0:n, 0:2].size
        except ValueError:
            return -1

    return [f(np.int64(n)) for n in (2, 0, -1)]


def static_library_class_with_a_metaclass(jit):
    return jit(lambda x: np.polynomial.Polynomial([x[0], 1])(x))(np.arange(3.0))
