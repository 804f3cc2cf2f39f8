"""Results that are easy to get nearly right."""

import dataclasses
import enum
import fractions
import math
import random
import warnings

import numpy as np
import pytest

from dy2static import to_static
from tests.objects.harness import ROUNDS, assert_same, object_code


def test_powers_are_rounded_as_pythons_are():
    def powers(bases):
        return [(x**2, x**-1, x**0.5, 2.0**x, 4**x, 0.5**x, 10**x) for x in bases]

    code, bases = object_code(powers, "native"), np.random.default_rng(0).uniform(0, 20, 20_000).tolist()
    for _ in range(ROUNDS):
        code.call([1.5])
    assert code.call(bases) == powers(bases)


def test_the_sum_of_a_generator_is_pythons_for_any_mixture(backend):
    def sums(rows):
        return [sum(item for item in row) for row in rows], [sum((item for item in row), 0.1) for row in rows]

    chance, usual = random.Random(0), [0.1, 0.7, 1e16, -1e16, 1 / 3, 3, True]
    odd = [2**62, 2**53 + 1, 2**70, math.inf, math.nan, -0.0, 0.1j + 0.3, np.float64(0.1), np.int64(2)]
    odd += [fractions.Fraction(1, 3), enum.IntEnum("Level", "LOW").LOW]
    pools = ([1, 2], usual, usual * 3 + odd, usual + odd)
    batches = [[chance.choices(pool, k=chance.randrange(9)) for _ in range(150)] for pool in pools]
    assert_same(sums, [lambda rows=rows: (rows,) for rows in batches], backend)


def test_the_sum_of_a_generator_adds_each_item_before_the_next_is_made(backend):
    def total(buffer):
        return sum(np.add(buffer, step, out=buffer) for step in range(4))

    assert_same(total, [lambda: (np.zeros(2),)] * ROUNDS, backend)


def test_an_instance_of_a_class_that_has_no_hash(backend):
    class Comparing(type):
        def __eq__(cls, other):
            return cls is other

    class Row(metaclass=Comparing):
        def __init__(self):
            self.size = 1

    def sizes(counts):
        return [Row().size for _ in counts]

    assert_same(sizes, [lambda: ([1],)] * ROUNDS, backend)


def test_numpys_warnings_in_the_interpreter_name_the_users_line():
    def ratios(items):
        return np.log(items), items[0] / items[0]

    def places(call):
        with warnings.catch_warnings(action="always", record=True) as warned:
            call(np.zeros(1))
        return [(each.filename, each.lineno, str(each.message)) for each in warned]

    assert places(object_code(ratios, "numpy").call) == places(ratios)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def test_an_exception_that_refuses_assignments(backend):
    def fail(codes):
        raise Frozen(codes[0]) from KeyError()

    def attempt(codes):
        try:
            fail(codes)
        except Frozen as error:
            codes.append(error.code)
        fail(codes)

    assert_same(attempt, [lambda: ([1],)] * ROUNDS, backend)
    with pytest.raises(Frozen):
        to_static(attempt, backend=backend)([1])


def test_a_call_with_stars_asks_its_callee_for_no_attribute(backend):
    class Settings:
        def __getattr__(self, name):
            raise KeyError(name)

        def __call__(self, **options):
            return options

    def configure(options):
        return Settings()(**options)

    assert_same(configure, [lambda: ({"a": 1},)] * ROUNDS, backend)
