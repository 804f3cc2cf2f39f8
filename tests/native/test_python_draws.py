"""Python's `random` draws natively, gives the very same numbers, and leaves the very same state."""

import random
import sys
import threading

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, to_static
from tests.native.comparing import assert_alike

IS_NATIVE = getattr(sys, "_is_gil_enabled", lambda: True)()  # nothing else guards a generator


def assert_same_stream(function, *arguments, make=random.Random):
    compiled, ours, theirs = to_static(function), make(7), make(7)
    for _ in range(3):  # Python draws in between, and takes or leaves a spare normal
        assert_alike(
            [compiled(ours, *arguments), ours.gauss(0, 1)], [function(theirs, *arguments), theirs.gauss(0, 1)], 0
        )
        assert ours.getstate() == theirs.getstate()


def reals(rng, x):
    out = []
    for scale in x.tolist():
        out.append((rng.random(), rng.uniform(-1, scale), rng.gauss(2, scale), rng.expovariate(scale)))
    return out


def rare_reals(rng, x):
    out = []
    for scale in x.tolist():
        normals = rng.normalvariate(1, scale), rng.lognormvariate(0, scale), rng.triangular(0, 3, scale)
        others = rng.betavariate(scale, 2), rng.paretovariate(scale), rng.weibullvariate(scale, 2)
        out.append((*normals, *others, rng.vonmisesvariate(1, scale)))
    return out


def integers(rng, x):
    out = []
    for value in x:
        n = int(value * 20) + 1
        ranges = rng.randrange(n), rng.randrange(-n, 2**40), rng.randrange(n, -7, -3), rng.randrange(0, 99, n)
        wide = rng.randrange(1 - 2**63, 2**63 - 1), rng.getrandbits(n), rng.getrandbits(32), rng.randrange(1)
        out.append((*ranges, *wide, rng.randint(1, n), rng.randint(np.int8(1), 6)))
    return out


def items(rng, x):
    values = x.tolist()
    rng.shuffle(values)
    picked = rng.choice(values), rng.choice(x), rng.choice([1, 2, 3]), rng.sample(values, 3), rng.sample(range(9), 2)
    return values, picked, rng.choices(values, k=4), rng.choices(range(len(x)), values, k=len(x))


@pytest.mark.parametrize("function", [reals, rare_reals, integers, items])
def test_draws_follow_the_generator(function, python_calls):
    assert_same_stream(function, np.linspace(0.2, 2.9, 301))
    assert not python_calls or not IS_NATIVE


def test_the_module_and_a_generator_made_inside(python_calls):
    def draws(seed):
        random.seed(int(seed))
        own = random.Random(int(seed) + 1)
        return [(random.gauss(0, 1), own.gauss(0, 1), random.randint(0, 5), np.random.rand() < 2) for _ in range(seed)]

    ours, state = to_static(draws, [InputSpec([], "int64")])(np.int64(5)), random.getstate()
    assert (ours, state) == (draws(5), random.getstate())
    assert python_calls == ["random.Random.seed", "random.Random"] or not IS_NATIVE


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.randrange(n),
        lambda rng, n: rng.randrange(3, 9, n),
        lambda rng, n: rng.randrange(3, 9, n - 1),
        lambda rng, n: rng.randint(1, n),
        lambda rng, n: rng.getrandbits(int(n) - 1),
        lambda rng, n: rng.expovariate(int(n)),
        lambda rng, n: rng.choice([1.5] * n),
    ],
)
def test_errors_are_those_of_python(draw):
    ours, theirs = random.Random(0), random.Random(0)
    with pytest.raises((ValueError, IndexError, ZeroDivisionError)) as expected:
        draw(theirs, np.int64(0))
    with pytest.raises(expected.type) as raised:
        to_static(draw)(ours, np.int64(0))
    assert (raised.value.args, ours.getstate()) == (expected.value.args, theirs.getstate())


def test_too_many_bits_are_refused():
    with pytest.raises(ConversionError, match="int64"):
        to_static(lambda x: x + random.getrandbits(64) % 2)(np.ones(2))


def test_a_generator_that_draws_another_way():
    class Halved(random.Random):
        def random(self):
            return super().random() / 2

    def patched(seed):
        rng = random.Random(seed)
        rng.getrandbits = lambda count: 0
        return rng

    def draws(rng, x):
        return x * rng.gauss(0, 1), rng.randrange(10), rng.uniform(1, 2)

    for make in (Halved, patched):
        assert_same_stream(draws, np.ones(2), make=make)


def test_a_method_that_is_replaced_later(monkeypatch):
    compiled = to_static(lambda rng, x: x + rng.randint(0, 10**9))
    assert compiled(random.Random(0), np.zeros(1)) == random.Random(0).randint(0, 10**9)
    monkeypatch.setattr(random.Random, "_randbelow", lambda self, n: 4)
    assert compiled(random.Random(0), np.zeros(1)) == 4


def test_threads_share_the_stream():
    @to_static
    def many(rng, n):
        out = np.empty(n)
        for i in range(n):
            out[i] = rng.random()
        return out

    rng, serial, results = random.Random(2), random.Random(2), []
    threads = [threading.Thread(target=lambda: results.append(many(rng, np.int64(300_000)))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert np.array_equal(np.sort(np.concatenate(results)), np.sort([serial.random() for _ in range(900_000)]))
