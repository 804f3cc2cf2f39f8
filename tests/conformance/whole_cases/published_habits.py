"""Ways of writing that published numeric code has."""

import sys

import numpy as np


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
