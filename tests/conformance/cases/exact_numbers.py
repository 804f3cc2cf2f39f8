"""Results that depend on a number's type, its sign or its last bit."""

import math

import numpy as np


def static_triu_with_unsigned_zero_offset(jit):
    @jit
    def f(offsets):
        return np.triu(np.ones((3, 3)), offsets[0])

    return f(np.array([0], np.uint8))


def static_whole_lengths_from_math_hypot_are_exact(jit):
    @jit
    def f(sides):
        return [int(math.hypot(s, 2 * s, 2 * s)) for s in sides.tolist()]

    return f(np.arange(1.0, 60.0))


def static_float32_is_not_among_keys_that_are_python_floats(jit):
    @jit
    def f(x):
        return x[0] in {0.1, 0.5}, {0.1: 1, 0.5: 2}.get(x[0], 0), (x[0], 1) in {(0.1, 1), (0.5, 1)}

    return [f(np.array([v], np.float32)) for v in (0.1, 0.5)]


def static_power_one_half_is_the_same_after_other_exponents(jit):
    @jit
    def f(x, p):
        return x**p, x[1] ** p

    return [f(np.array([4.0, -np.inf]), p) for p in (3.0, 1.0, 0.5)]


def static_bool_array_squared_after_other_exponents(jit):
    @jit
    def f(flags, k):
        return flags**k

    return [f(np.array([True, False]), k) for k in (1, 3, 2)]


def static_large_ints_divide_with_one_rounding(jit):
    @jit
    def f(x):
        return int(int(x[0]) / int(x[1]))

    return f(np.array([2**53 + 1, 3]))


def static_add_at_adds_in_the_wider_dtype(jit):
    @jit
    def f(totals, places, amounts):
        np.add.at(totals, places, amounts)
        return totals

    return f(np.array([1e8], np.float32), np.array([0]), np.array([-1e8 + 1.5]))


def static_fill_diagonal_reads_what_it_has_written(jit):
    @jit
    def f(a):
        np.fill_diagonal(a, a.diagonal()[::-1])
        return a

    return f(np.arange(9.0).reshape(3, 3))


def static_clip_keeps_negative_zero(jit):
    @jit
    def f(y):
        return np.arctan2(np.clip(y, 0, 1), -1)

    return f(np.array([-0.0, 0.0, -0.0]))


def static_signs_that_change_a_type_after_other_numbers(jit):
    @jit
    def f(x, n, base):
        return x.reshape(n, 2) * 10 ** (n - 1), base**0.5

    return [f(np.arange(2.0 * abs(n)), n, base) for n, base in ((1, 1.0), (2, 4.0), (-1, 9.0), (3, -4.0), (4, 2.0))]
