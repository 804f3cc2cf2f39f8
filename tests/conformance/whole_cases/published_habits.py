"""Ways of writing that published numeric code has."""

import functools
import inspect
import sys
import threading
import types
import warnings

import numpy as np
from numpy._core._umath_tests import inner1d


def static_enumerate_over_a_list_or_an_array(jit):
    @jit
    def f(x):
        shifts = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0] if x.min() == x.max() else np.linspace(x.min(), x.max(), 5)
        total = x * 0
        for place, shift in enumerate(shifts):
            total += place * (x - shift)
        return total

    return f(np.ones(3)), f(np.arange(3.0))


def static_asks_whether_a_module_is_imported(jit):
    @jit
    def f(x):
        return x + ("numpy" in sys.modules.keys()) + 2 * ("no such module" in sys.modules.keys())  # noqa: SIM118

    return f(np.ones(2))


def static_loop_over_a_long_list_of_matrices(jit):
    @jit
    def f(x, steps):
        for step, count in zip(steps, range(999)):
            x = step @ x
            step[0, 0] = count / 999
        return x

    steps = [np.eye(2) + k / 9999 for k in range(130)] * 2
    result = f(np.ones(2), steps)
    assert not hasattr(f, "cache_info") or str(f.program).count("set_item(") < 4
    return result, steps


class Kernel:
    pass


class Wide(Kernel):
    name, width = "wide", 3.0


def static_class_found_among_subclasses(jit):
    @jit
    def f(x, name):
        return x * next((cls.width for cls in Kernel.__subclasses__() if cls.name == name), 0.0)

    before = f(np.ones(2), "wide"), f(np.ones(2), "narrow")
    Wide.name = "narrow"
    after = f(np.ones(2), "narrow")
    Wide.name = "wide"
    return before, after


def static_column_of_none_until_the_first_reading(jit):
    @jit
    def f(readings):
        last, total = np.array([[None] * 2]).T, 0.0
        for reading in readings:
            total, last = total + reading.sum(), reading * 2
        return total, last

    return f(np.arange(12.0).reshape(6, 2))


def static_back_end_is_chosen_for_each_thread(jit):
    chosen = threading.local()
    f = jit(lambda x: chosen.__dict__.get("module", np).sqrt(x))
    before = f(np.arange(3.0))
    chosen.module = types.SimpleNamespace(sqrt=np.negative)
    return before, f(np.arange(3.0))


def static_module_forwards_its_attributes(jit):
    front, back = types.ModuleType("front"), types.ModuleType("back")
    front.__getattr__, back.total = back.__getattribute__, np.sum
    f = jit(lambda x: front.total(x) * x)
    before = f(np.arange(3.0))
    back.total = np.max
    return before, f(np.arange(3.0))


def static_cached_function_takes_a_class(jit):
    @functools.cache
    def module_for(cls):
        return np if issubclass(cls, np.ndarray) else None

    return jit(lambda x: module_for(type(x)).cumsum(x))(np.arange(3.0))


def static_arguments_are_bound_with_their_defaults(jit):
    def scaled(x, by=2, *, shift=1):
        return x * by + shift

    @jit
    def f(x):
        bound = inspect.signature(scaled).bind(x, shift=x[0])
        bound.apply_defaults()
        return scaled(*bound.args, **bound.kwargs), list(bound.arguments)

    return f(np.arange(1.0, 4))


def static_attributes_are_looked_up_statically(jit):
    class Frame:
        columns = 2

        @property
        def shape(self):
            raise AssertionError

    @jit
    def f(x, frame):
        found = [inspect.getattr_static(frame, name, None) for name in ("columns", "rows", "index")]
        is_property = isinstance(inspect.getattr_static(frame, "shape"), property)
        return (
            x * 2,
            found,
            is_property,
            inspect.getattr_static(x, "columns", 0),
            inspect.getattr_static(Frame, "columns"),
        )

    before = f(np.ones(2), frame := Frame())
    frame.rows, Frame.columns = 5, 3
    return before, f(np.ones(2), frame)


def static_letter_from_the_data_is_compared(jit):
    @jit
    def f(x):
        band = "CDEFGHJKLMNP"[int(x[0])].lower()
        return x if band >= "h" else -x, band < "d", band > "k", band <= "c"

    return [f(np.array([place, 1.0])) for place in (0, 5, 11)]


def static_mean_of_ints_and_floats_under_errstate(jit):
    @jit
    def f(x):
        kept = []
        for each in x:
            kept.append(each if each > 0 else 0)
        with np.errstate(all="raise"):
            return np.mean(kept)

    return f(np.arange(-3.0, 40)), f(-np.ones(43))


def static_warnings_are_silenced_inside_a_try(jit):
    @jit
    def f(x):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.simplefilter("error", np.exceptions.ComplexWarning)
                warnings.warn("not shown", stacklevel=1)
                return x / x.sum()
        except ValueError:
            return x

    before = list(warnings.filters)
    return f(np.ones(2)), warnings.filters == before


def static_ufunc_of_an_extension_module(jit):
    return jit(lambda x: inner1d(x, x + 1) * 2)(np.arange(6.0).reshape(2, 3))


def static_missing_argument_is_made_an_array(jit):
    @jit
    def f(x, unused=None):
        if not isinstance(unused, np.ndarray):
            unused = np.array(unused)
        return x * 2

    return f(np.ones(2))


def static_index_is_none_when_nothing_is_found(jit):
    @jit
    def f(x):
        best, rows = None, [x * 2, x * 3]
        for place in range(len(x)):
            if x[place] > 0:
                best = place % 2
        return rows[best]

    try:
        return f(np.ones(9)), f(-np.ones(9))
    except TypeError as error:
        return str(error)


def static_a_history_that_starts_with_ints(jit):
    @jit
    def f(x, steps):
        history = [x]
        for _ in range(steps):
            x = x + 0.1 * np.sin(x)
            history.append(x)
        return history[:2], np.array(history)

    return [f(np.array([1, 2]), steps) for steps in (30_000, 2, 0)]


def static_solves_what_is_not_square_inside_try(jit):
    @jit
    def f(a, b):
        try:
            return np.linalg.solve(a, b)
        except np.linalg.LinAlgError as error:
            return str(error)

    return f(np.ones((2, 3)), np.ones(2)), f(np.eye(2), np.ones(2))


def static_returns_what_an_unknown_function_makes_of_its_results(jit):
    @jit
    def f(x):
        return np.rec.fromarrays([x, np.cumsum(x)], names="x,total")

    return [f(np.arange(3.0) + shift).tolist() for shift in range(2)]


def static_a_global_that_only_some_paths_set(jit):
    @jit
    def f(x):
        for place in range(3):
            if x[place] > 1 and "first_large" not in globals():
                global first_large
                first_large = x[place]
        return globals().get("first_large", -1.0)

    return f(np.ones(3)), f(np.array([0.0, 5, 7])), f(np.full(3, 9.0)), globals().pop("first_large")


def static_warns_once_by_way_of_globals(jit):
    @jit
    def f(x):
        if x[0] > 1 and "has_warned" not in globals():
            global has_warned
            has_warned = True
            x = -x
        globals()["latest"] = x[0]
        return x * globals().get("gain", 2) + globals()["latest"]

    results = [f(np.arange(2.0) + shift) for shift in range(4)]
    globals()["gain"] = 3
    results.append(f(np.ones(2)))
    return results, [globals().pop(name) for name in ("has_warned", "latest", "gain")]


def static_returns_an_object_that_keeps_numpys_functions(jit):
    @jit
    def f(x):
        return types.SimpleNamespace(state=x * 2, invert=np.linalg.inv, total=np.sum)

    made = f(np.eye(2))
    return made.invert(made.state), made.total is np.sum


class Doubled(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)

    def __iter__(self):
        return iter(sorted(super().__iter__()))


class Shifted(list):
    def __getitem__(self, place):
        return super().__getitem__(place - 1) + 10

    def __len__(self):
        return super().__len__() + 1


def static_subclasses_with_their_own_ways_to_read(jit):
    @jit
    def f(x, table, items):
        return x * table["a"], table.get("a"), list(table), x + items[1], len(items), list(items)

    table, items = Doubled(b=3.0, a=1.0), Shifted([1.0, 2.0])
    first = f(np.ones(2), table, items)
    table["a"], items[0] = 5.0, 7.0
    return first, f(np.ones(2), table, items)


NOT_GIVEN = object()


def static_returns_a_sentinel(jit):
    @jit
    def f(x):
        return x.__array__() * 2, getattr(x, "unit", NOT_GIVEN), "axis" in inspect.signature(np.unique).parameters

    doubled, unit, takes_axis = f(np.ones(2))
    return doubled, unit is NOT_GIVEN, takes_axis


def static_a_masked_store_into_an_array_without_axes(jit):
    @jit
    def f(x):
        x, w = np.asarray(x[0]), np.full((), np.nan)
        small = x <= 100
        z = x[small]
        g = np.log(z + 1)
        w[small] = g - (g * np.exp(g) - z) / (np.exp(g) * (g + 1))
        return w

    return f(np.array([3.0])), f(np.array([300.0]))


def static_a_flag_says_that_the_other_results_are_none(jit):
    def solve(x):
        if x[0] == 0:
            return True, None, None
        return False, x[1] / x[0], x * 2

    @jit
    def f(x):
        is_singular, ratio, doubled = solve(x)
        if is_singular:
            return x
        x[0] = ratio
        return np.concatenate([np.array([ratio, 1]), np.where(x > 0, ratio, doubled)])

    return f(np.array([2.0, 3])), f(np.array([0.0, 3]))


def static_a_logarithm_of_a_constant_that_shows_late(jit):
    @jit
    def f(x):
        def as_array(number):
            array = np.array(number, float)
            array *= 1
            return array

        return x * np.log(318) / np.log(as_array(100)) + np.log(np.asarray(100, float))

    return f(np.ones(2))


def static_ints_take_the_place_of_an_empty_array(jit):
    @jit
    def f(points):
        points = points[np.isfinite(points[:, 1])]
        if len(points) == 0:
            points = np.array([[0, 1]])
        halves = points // 2
        halves[0, 0] = 2.5
        return points, halves, points.sum(axis=0), points.dtype == np.float64

    return f(np.array([[1.5, 2], [3, np.inf]])), f(np.full((2, 2), np.inf))


class Stepper:
    def __new__(cls, x):
        return super().__new__(Fast) if x[0] > 1 else super().__new__(Stepper)

    def __init__(self, x):
        self.step = x[0] * self.rate

    rate = 1


class Fast(Stepper):
    rate = 10


def static_the_data_chooses_what_new_makes(jit):
    @jit
    def f(x):
        return x + Stepper(x).step

    return f(np.ones(2)), f(np.full(2, 3.0))


def static_squeezes_an_axis_that_was_longer_before(jit):
    @jit
    def f(x):
        return (x.T @ x).squeeze()

    return [f(np.ones(shape)) for shape in [(3, 1), (4, 2), (5, 3), (5, 1), (6, 4), (2, 1)]]
