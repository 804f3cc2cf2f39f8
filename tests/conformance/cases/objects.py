"""Users' classes, outside state, and values whose type depends on the path."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import logging
import math
import types

import numpy as np

GAIN = 2.0
CALLS = 0
VECTORS = ([3.0, -1.0, 4.0], [-2.0, -7.0, -1.0], [0.5, 0.25, 0.0])


def each(f):
    return [f(np.array(v)) for v in VECTORS]


def attempt(fn, *args):
    try:
        return fn(*args)
    except (ValueError, IndexError, KeyError, AttributeError, TypeError, ArithmeticError) as error:
        return type(error).__name__, str(error)


class Dual:
    def __init__(self, value, slope):
        self.value, self.slope = value, slope

    def __mul__(self, other):
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    def __add__(self, other):
        return Dual(self.value + other * GAIN, self.slope) if self.value > 0 else self

    def __lt__(self, other):
        return self.value < other


def static_operators_of_a_users_class(jit):
    global GAIN

    @jit
    def f(x):
        d = Dual(x[0], 1.0)
        for _ in range(6):
            if d < 50:
                d = d * d + 1
        return d.value, d.slope

    first = each(f)
    GAIN = 5.0
    return first, each(f), Dual.__add__.__name__, hasattr(Dual.__add__, "__wrapped__")


def static_simulation_object_keeps_its_state(jit):
    class Oscillator:
        stiffness = 4.0

        def __init__(self):
            self.position, self.speed, self.time, self.trail = np.ones(2), np.zeros(2), 0.0, []

        @property
        def energy(self):
            return (self.speed**2 + self.stiffness * self.position**2).sum() / 2

        def step(self, dt):
            self.speed -= dt * self.stiffness * self.position
            self.position = self.position + dt * self.speed
            self.time += dt

        @jit
        def run(self, until):
            while self.time < until:
                self.step(0.125)
                if self.position[0] < 0:
                    self.trail.append(self.time)
            return self.energy

    model = Oscillator()
    results = [model.run(1.0), model.run(2.0)]
    Oscillator.stiffness = 1.0
    return results, model.run(3.0), model.run(0.0), vars(model)


def static_stores_before_a_failure_are_kept(jit):
    state = types.SimpleNamespace(last=-1, log=[])

    @jit
    def f(x, n):
        global CALLS
        CALLS += 1
        for i in range(n):
            state.last = i
            state.log.append(x[i])

    return [(attempt(f, np.arange(3.0), np.int64(n)), state.last, CALLS) for n in (2, 9, 1)], state.log


def static_stored_array_and_list_stay_shared(jit):
    class Box:
        pass

    @jit
    def f(box, x):
        box.data = x * 2
        box.items = items = []
        box.data[0] = -1
        for v in x:
            if v > 0:
                items.append(v)
        return box.data

    boxes = [Box() for _ in VECTORS]
    results = [f(box, np.array(v)) for box, v in zip(boxes, VECTORS)]
    results[0][1] = 99
    return results, [vars(box) for box in boxes]


def static_dict_argument_is_updated(jit):
    @jit
    def f(params, grads):
        for name in params:
            params[name] = params[name] - 0.5 * grads[name]
            grads[name] *= 0
        params["steps"] = np.zeros(1)
        return params

    params, grads = {"w": np.ones(2), "b": np.zeros(1)}, {"w": np.ones(2), "b": np.ones(1), "steps": np.ones(1)}
    return f(params, grads) is params, f(params, grads) is params, params, grads


def static_same_object_under_two_names(jit):
    @jit
    def f(a, b, x):
        a["n"] += 1
        return x * b["n"]

    one, other = {"n": 1}, {"n": 1}
    return [f(a, b, np.ones(2)) for a, b in ((one, other), (one, one), (other, one), (other, other))], one, other


def static_frozen_dataclass_with_defaults(jit):
    @dataclasses.dataclass(frozen=True, slots=True)
    class State:
        x: np.ndarray
        steps: int = 0
        noise: np.ndarray = dataclasses.field(default_factory=lambda: np.random.rand(3))

        def __post_init__(self):
            if self.x.max() > 1000:
                raise ValueError("diverged")

    @jit
    def f(state):
        state = State(state.x)
        while abs(state.x).max() < 20:
            state = dataclasses.replace(state, x=state.x * 3 + state.noise, steps=state.steps + 1)
        return dataclasses.asdict(state)

    return [f(State(np.array(v))) for v in VECTORS]


def static_class_and_static_methods_and_callables(jit):
    class Scale:
        default = 3.0

        def __init__(self, gain):
            self.gain = gain

        def __call__(self, x):
            return x * self.gain if x.sum() > 0 else x

        @classmethod
        def standard(cls):
            return cls(cls.default)

        @staticmethod
        def clip(x, limit):
            return x if x.max() < limit else np.minimum(x, limit)

    outside = Scale(2.0)
    clip = functools.partial(Scale.clip, limit=10)

    @jit
    def f(x):
        return clip(Scale.standard()(outside(x)))

    first = each(f)
    outside.gain, Scale.default = -1.0, 4.0
    second = each(f)
    Scale.__call__ = lambda self, x: x + self.gain
    return first, second, each(f)


def static_optional_and_string_state(jit):
    def find(x):
        for v in x:
            if v > 2:
                return v
        return None

    def describe(found):
        if found is None:
            return "nothing"
        return "big" if found > 3.5 else "small"

    @jit
    def f(x):
        best, status = None, "empty"
        for v in x:
            if v > 0 and (best is None or v < best):
                best, status = v, "found"
        return best, status, status == "found", describe(find(x))

    return each(f)


def static_infinity_stands_for_no_int(jit):
    @jit
    def f(x):
        fewest, cost = math.inf, float("inf")
        for i in range(len(x)):
            if x[i] > 0:
                fewest = min(fewest, i + 2**60)
                cost = min(cost, x[i])
        return fewest, cost

    return [f(np.array(v)) for v in ([0, 0, 0, 0, 7, 2**60 + 1], [0] * 6)]


def static_array_summed_on_some_passes(jit):
    @jit
    def f(rows):
        total = 0
        for row in rows:
            if row[0] > 0:
                total = total + row
        return total

    return [f(np.arange(12.0).reshape(6, 2) - shift) for shift in (0, 5, 50)]


def static_none_is_used_as_a_number(jit):
    @jit
    def f(x):
        scale = x[0] if x[0] > 0 else None
        return 2 * scale

    return [attempt(f, np.array(v)) for v in VECTORS]


def static_enum_and_match_on_data(jit):
    class Mode(enum.Enum):
        UP = 1
        DOWN = -1

    @jit
    def f(x):
        mode = Mode.UP if x.sum() > 0 else Mode.DOWN
        match int(x.argmax()):
            case 0:
                y = x
            case 1 | 2:
                y = x * 2
        return y * mode.value, mode is Mode.UP, mode.name

    return each(f)


def static_function_chosen_by_data(jit):
    @jit
    def f(x):
        activate = np.tanh if x.sum() > 1 else (lambda v: v * 2)
        target, other = [], []
        (target if x[0] > 1 else other).append(x[1])
        return activate(x), target, other

    return each(f)


def static_exceptions_carry_their_data(jit):
    class Diverged(ValueError):
        def __init__(self, step, size):
            super().__init__(f"size {size:.2f} at step {step}")
            self.step = step

    @jit
    def f(x):
        for step in range(10):
            x = x * 2
            if x.max() > 100:
                raise Diverged(step, x.max())
        return x

    def step_of(x):
        try:
            return f(x)
        except Diverged as error:
            return error.step, str(error)

    return each(step_of)


def static_python_division_by_zero(jit):
    @jit
    def f(x):
        return 1 / int((x > 0).sum())

    return [attempt(f, np.array(v)) for v in VECTORS]


def static_try_on_python_values(jit):
    @jit
    def f(x, options):
        try:
            gain = options["gain"]
        except KeyError:
            gain = 1.0
        try:
            if x[0] > 0:
                x = x * gain
        except BaseException:
            x = -x
        return x

    return [f(np.array(v), options) for v in VECTORS for options in ({}, {"gain": 3.0})]


def static_context_managers_run_on_every_call(jit):
    events = []

    @contextlib.contextmanager
    def section(name):
        events.append(f"enter {name}")
        try:
            yield 2.0
        finally:
            events.append("leave")

    @jit
    def f(x):
        with section("main") as gain:
            if x.sum() > 0:
                x = x * gain
        return x

    return each(f), events


def static_text_and_logging(jit):
    records = []
    logger = logging.Logger("cases")
    logger.addFilter(lambda record: records.append(record.getMessage()))

    @jit
    def f(x):
        for i, v in enumerate(x):
            print("%d: %.2f" % (i, v), "{:>6}".format(v), f"{v!r}", [v, x], sep=";")  # noqa: UP031, UP032
        logger.warning("peak %s", x.max())
        return ", ".join(str(v) for v in x if v > 0).upper()

    return each(f), records


def static_cached_helper_and_copies(jit):
    @functools.cache
    def window(n):
        return np.hanning(n)

    template = {"rows": [np.zeros(3)]}

    @jit
    def f(x):
        mine = copy.deepcopy(template)
        mine["rows"][0] += x * window(len(x))
        counts = collections.defaultdict(float)
        counts["sum"] += x.sum()
        return mine, dict(counts)

    first = each(f)
    window(3)[0] = 5
    return first, each(f), template


def static_mutable_default_argument(jit):
    def remember(v, seen=[]):  # noqa: B006
        seen.append(v)
        return len(seen)

    @jit
    def f(x):
        return x * remember(1)

    return each(f)


def static_types_and_identity(jit):
    @jit
    def f(x, y):
        flag = bool(x[0] > 0)
        kinds = isinstance(x, np.ndarray), isinstance(x[0], float), type(len(x)) is int, hasattr(x, "value")
        return kinds, flag is True, x is y, x is x + 0, np.isscalar(x[0]), callable(x)

    a, b = np.ones(2), -np.ones(2)
    return f(a, a), f(a, b), f(b, b)


def static_read_only_argument(jit):
    @jit
    def f(x):
        if x[0] > 0:
            x[1] = 0
        return x.sum()

    arrays = [np.array(v) for v in VECTORS * 2]
    for array in arrays[1:4]:
        array.flags.writeable = False
    return [attempt(f, array) for array in arrays], arrays


def safe_write_through_a_reshape_of_another_order(jit):
    @jit
    def f(x):
        y = x * 2
        y.reshape(-1)[1] = -1
        return y

    grid = np.arange(6.0).reshape(2, 3)
    return f(grid), f(np.asfortranarray(grid))


def static_dict_replaced_then_changed_through_an_alias(jit):
    @jit
    def f(x):
        first = {"v": x}
        current = first
        if x[0] > 0:
            current = {"v": x * 2}
        current["v"] = -x
        return first["v"], current["v"]

    return each(f)


def static_attribute_set_on_one_path(jit):
    @jit
    def f(x):
        result = types.SimpleNamespace(x=x)
        if x[0] > 0:
            result.extra = x[1]
        return vars(result), getattr(result, "extra", 0.0)

    return each(f)


def static_finally_with_effects_around_a_failure(jit):
    @jit
    def f(x, i):
        try:
            return x[i]
        finally:
            print("done")

    return [attempt(f, np.ones(2), np.int64(i)) for i in (1, 5)]


def static_closure_made_in_a_branch(jit):
    def scaler(gain):
        return lambda v: v * gain

    @jit
    def f(x):
        apply = scaler(x[0]) if x[0] > 0 else scaler(x[1] * 2)
        return apply(x)

    return each(f)


def static_pattern_reads_a_global(jit):
    class Limits:
        small = 2

    @jit
    def f(x, pair):
        match pair:
            case (Limits.small, gain):
                return x * gain
        return x

    first = f(np.ones(2), (2, 5.0))
    Limits.small = 3
    return first, f(np.ones(2), (2, 5.0))
