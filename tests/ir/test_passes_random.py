"""Optimised random programs do what the staged ones do, and the prover proves only what is true."""

import contextlib
import itertools
import os
import random
import runpy

import pytest

from dy2static import ConversionError
from dy2static.ir.analysis.inequalities import Inequalities, Linear
from dy2static.ir.analysis.scopes import Scopes
from tests.ir.passes_harness import assert_equivalent, optimized, staged
from tests.ir.random_programs import arguments_of, source_of


def random_program(seed, dims, folder):
    """A function that always raises has no Program, so the next one takes its place."""
    for attempt in range(seed, seed + 5000, 1000):
        path = folder / f"program_{attempt}.py"
        path.write_text(source_of(attempt))
        with contextlib.suppress(ConversionError, AssertionError, IndexError, ValueError):
            return staged(runpy.run_path(str(path))["function"], arguments_of(0, 6), dims)
    pytest.fail("five functions in a row did not stage")


@pytest.mark.parametrize("seed", range(int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "30"))))
def test_random_programs(seed, tmp_path):
    dims = ("static", "shared", "open")[seed % 3]
    program = random_program(seed, dims, tmp_path)
    result = optimized(program, inputs_overlap=seed % 2 == 1, versions_loops=True)
    for sample, length in enumerate([6] * 4 if dims == "static" else [6, 9, 4, 1, 0]):
        arguments = arguments_of(sample, length)
        if seed % 2 and sample == 1:
            arguments[1] = arguments[0]
        assert_equivalent(program, result, arguments)


def test_proofs_agree_with_brute_force():
    rng, proved = random.Random(0), 0
    points = list(itertools.product(range(-3, 4), repeat=3))

    def any_form():
        return Linear(tuple((name, c) for name in range(3) if (c := rng.randint(-2, 2))), rng.randint(-3, 6))

    def holds(form, point):
        return form.offset + sum(c * point[name] for name, c in form.terms) >= 0

    for _ in range(150):
        known, facts = Inequalities(Scopes()), [any_form() for _ in range(3)]
        for _ in range(3):
            known.unknown(-3, 3)
        for fact in facts:
            known.assume(fact)
        possible = [point for point in points if all(holds(fact, point) for fact in facts)]
        for goal in filter(known.proves, [any_form() for _ in range(10)]):
            proved += 1
            assert all(holds(goal, point) for point in possible)
    assert proved > 200
