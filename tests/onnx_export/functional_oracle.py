"""Compares a Program with its functional form, on the interpreter."""

import copy

import numpy as np

from dy2static.ir.analysis.aliases import written_operands
from dy2static.ir.functional import functionalize
from dy2static.ir.verification.verifier import verify
from dy2static.runtime.interpreter import compile_program


def checked_functional(program):
    before = str(program)
    functional = functionalize(program)
    verify(functional.program)
    assert str(program) == before
    assert not any(map(written_operands, functional.program.body.walk()))
    return functional


def assert_equivalent(program, functional, arguments):
    theirs, ours = ([x.copy() if isinstance(x, np.ndarray) else copy.deepcopy(x) for x in arguments] for _ in range(2))
    for array in ours:
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    want, got = outcome(program, theirs), outcome(functional.program, ours)
    if isinstance(want, tuple):
        want += tuple(theirs[place] for place in functional.written)
        unwritten = [place for place, x in enumerate(ours) if place not in functional.written and np.ndim(x)]
        np.testing.assert_equal([theirs[place] for place in unwritten], [ours[place] for place in unwritten])
    assert type(got) is type(want), (got, want)
    for a, b in zip(got, want, strict=True) if isinstance(want, tuple) else ():
        assert type(a) is type(b)
        for x, y in zip(a, b, strict=True) if isinstance(b, list) else [(a, b)]:
            if np.asarray(y).dtype.kind in "fc":
                np.testing.assert_allclose(x, y, 8 * np.finfo(np.asarray(y).dtype).eps, 1e-12, strict=True)
            else:
                np.testing.assert_array_equal(x, y, strict=True)


def outcome(program, arguments):
    try:
        return compile_program(program)(*arguments)
    except Exception as error:
        return error
