"""A call that a Program refuses midway starts again as object code, with each effect made once."""

import math
import random

import numpy as np
import pytest

from dy2static import ConversionError, to_static
from tests.objects.harness import observe, picture

pytestmark = pytest.mark.filterwarnings("ignore:.*runs as plain Python")


def fill_from_a_wide_generator(out):
    state = 7
    for i in range(len(out)):
        out[i] += 1
        state = (state * 25214903917 + 11) % 2**48
        out[i] *= state / 2**48
    return out / out.sum()


def print_at_the_end(out):
    product = 1
    for k in range(1, len(out)):
        product *= k
    print(product)


def print_first(out):
    print("start")
    a, b = 0, 1
    for _ in range(len(out)):
        a, b = b, a + b
    return a


def draw_factors(out):
    source, product = random.Random(1), 1
    for i in range(len(out)):
        product *= source.randint(1, 9)
        out[i] = math.log(product)


def scale_to_an_int(out):
    out *= 2
    return int(out[-1] * 1e30)


def ramp(length=300):
    return (np.linspace(0, 1, length),)


@pytest.mark.parametrize("full_graph", [True, False])
@pytest.mark.parametrize("function", [fill_from_a_wide_generator, print_at_the_end, print_first, draw_factors])
def test_a_long_int_beside_effects(function, full_graph, backend):
    static = to_static(function, full_graph=full_graph, backend=backend)
    for _ in range(2):
        assert observe(static, ramp(), __file__) == observe(function, ramp(), __file__)
    assert "object code" in static.explain()


def test_in_part_a_write_is_made_once(backend):
    static = to_static(scale_to_an_int, full_graph=False, backend=backend)
    for _ in range(3):
        assert observe(static, ramp(), __file__) == observe(scale_to_an_int, ramp(), __file__)


def test_in_part_a_later_call_may_be_the_first_to_overflow():
    def log_factorials(out):
        product = 1
        for k in range(1, out[0].astype(int)):
            product *= k
            out[k] += math.log(product)

    static = to_static(log_factorials, full_graph=False)
    for top in (5.0, 30.0):
        assert observe(static, (np.full(40, top),), __file__) == observe(log_factorials, (np.full(40, top),), __file__)


def test_an_int_that_is_compared_is_still_staged():
    def add_up_by_doubling(x):
        stride = 1
        while stride < x[0]:
            x[stride] += 1
            stride *= 2

    static = to_static(add_up_by_doubling, full_graph=False)
    static(np.full(9, 8.0))
    assert "object code" not in static.explain()


def test_memory_that_others_may_write_is_not_put_back():
    shared = np.frombuffer(bytearray(ramp()[0].tobytes()))
    with pytest.raises(ConversionError, match="64 bits"):
        to_static(fill_from_a_wide_generator)(shared)
    assert shared[0]


def rows_below_zero(x):
    print("begun")
    return np.array([x * each for each in x if each < 0])


def all_rows(x):
    print("begun")
    return np.array([x * each for each in x])


@pytest.mark.parametrize("function", [rows_below_zero, all_rows])
def test_in_part_a_list_that_may_be_empty_is_not_refused_after_an_effect(function, capsys):
    static = to_static(function, full_graph=False)
    for x in (np.arange(9.0) - 1, np.arange(9.0)):
        np.testing.assert_array_equal(static(x), function(x), strict=True)
    assert capsys.readouterr().out == "begun\n" * 4
    assert ("object code" in static.explain()) == (function is rows_below_zero)


def kept_rows(x, draw):
    rows = [x * draw() for each in x if each < 0]
    return np.array(rows), draw()


def by_numpy(x, generator):
    return kept_rows(x, np.random.random)


def by_python(x, generator):
    return kept_rows(x, lambda: random.gauss(0, 1))


def by_argument(x, generator):
    return kept_rows(x + generator.random() / 9, generator.standard_normal)


def by_its_own(x, generator):
    return kept_rows(x, np.random.default_rng(3).random)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("function", [by_numpy, by_python, by_argument, by_its_own])
def test_in_part_draws_are_taken_back(function, make, backend):
    def after_draws(x, generator):
        first = np.random.normal() + random.gauss(0, 1)
        return first, function(x, generator)

    def outcome(run, x):
        np.random.seed(1), random.seed(1)
        generator = make(1)
        return picture((run(x, generator), np.random.normal(), random.gauss(0, 1), generator.random()))

    static = to_static(after_draws, full_graph=False, backend=backend)
    for x in (np.arange(9.0) - 2, np.arange(9.0) - 3):
        assert outcome(static, x) == outcome(after_draws, x)
    assert "object code" not in static.explain()
    with pytest.warns(UserWarning, match="list is empty"):
        assert outcome(static, np.arange(9.0)) == outcome(after_draws, np.arange(9.0))


def test_a_call_that_cannot_start_again_keeps_its_draws_and_writes():
    def noisy(out):
        out += np.random.random()
        print("drawn")
        return int(out[0] * 1e30)

    np.random.seed(0)
    drawn, following, out = np.random.random(), np.random.random(), np.zeros(300)
    np.random.seed(0)
    with pytest.raises(ConversionError, match="64 bits"):
        to_static(noisy)(out)
    assert (out[0], np.random.random()) == (drawn, following)


class Odd(Exception):
    pass


def test_a_branch_that_raises_is_no_effect_for_what_follows(backend):
    def checked(x):
        if x[0] > 5:
            print("too large")
            raise Odd(x[0])
        return np.array([x * each for each in x if each < 0])

    static = to_static(checked, full_graph=False, backend=backend)
    assert observe(static, (np.arange(9.0) - 2,), __file__) == observe(checked, (np.arange(9.0) - 2,), __file__)
    assert "object code" not in static.explain()
    for x in (np.arange(9.0) + 6, np.arange(9.0)):
        assert observe(static, (x,), __file__) == observe(checked, (x,), __file__)


def test_in_part_a_handler_for_linear_algebra_may_follow_an_effect(backend):
    def factor(a):
        print("begun")
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a * 0

    static = to_static(factor, full_graph=False, backend=backend)
    for a in (4 * np.eye(2), -np.eye(2)):
        assert observe(static, (a,), __file__) == observe(factor, (a,), __file__)
    assert "object code" not in static.explain()
