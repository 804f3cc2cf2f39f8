"""The calls that the conformance cases make, each exported first: the same under ONNX Runtime, or refused.

It takes a sample of the cases, and all of them with DY2STATIC_TEST_ALL_EXPORTS=1.
"""

import contextlib
import copy
import functools
import inspect
import itertools
import os
import warnings
import zlib

import numpy as np

from dy2static import ConversionError, InputSpec, to_static
from tests.conformance.run import load
from tests.onnx_export.harness import ROOT, Model, RunFailure, named_leaves

CASE_FILES = sorted((ROOT / "tests" / "conformance" / "cases").glob("*.py"))
CALLS_FOR_EACH_FUNCTION = 2
ONE_CASE_IN = 1 if os.environ.get("DY2STATIC_TEST_ALL_EXPORTS") else 6


class Spy:
    """Stands for the decorator. The cases themselves go on with what plain Python gives."""

    def __init__(self):
        self.case, self.same, self.refused, self.faults, self.is_busy = "", 0, [], [], False

    def __call__(self, function=None, *, specs=()):
        if function is None:
            return functools.partial(self, specs=specs)
        if not inspect.isfunction(function):
            return function
        calls = itertools.count()

        @functools.wraps(function)
        def spied(*args, **kwargs):
            if not kwargs and not self.is_busy and next(calls) < CALLS_FOR_EACH_FUNCTION and are_values(args):
                self.is_busy = True
                self.compare(function, [*(InputSpec(*spec) for spec in specs), *args[len(specs) :]], args)
                self.is_busy = False
            return function(*args, **kwargs)

        return spied

    def compare(self, function, input_spec, args):
        try:
            Model(function, input_spec).assert_like_python(args)
            self.same += 1
        except Exception as error:
            if isinstance(error, ConversionError) or (isinstance(error, RunFailure) and is_refused(function, args)):
                self.refused.append((self.case, error))
            elif isinstance(error, (AssertionError, RunFailure)) or not raises(function, args, type(error)):
                self.faults.append((self.case, error))


def are_values(args):
    """A model's inputs neither overlap nor can be read-only."""
    held = [x for x in named_leaves(args).values() if isinstance(x, np.ndarray)]
    overlap = any(np.may_share_memory(a, b) for a, b in itertools.combinations(held, 2))
    return not overlap and all(x.flags.writeable for x in held)


def raises(function, args, error):
    with contextlib.suppress(error):
        function(*args)
        return False
    return True


def is_refused(function, args):
    """Whether a Program also gives up on this data."""
    static = to_static(function, backend="numpy")
    return raises(static, copy.deepcopy(args), ConversionError) or "object code" in static.explain()


def spy_on(path):
    spy = Spy()
    for spy.case, case in vars(load(path)).copy().items():
        if spy.case.startswith(("static_", "safe_")) and zlib.crc32(spy.case.encode()) % ONE_CASE_IN == 0:
            # Each function runs more often than its case expects, so what the case then makes of it is of no account.
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                case(spy)
    return spy


def test_the_same_or_refused():
    spies = list(map(spy_on, CASE_FILES))
    assert [fault for spy in spies for fault in spy.faults] == []
    assert sum(spy.same for spy in spies) > 200 / ONE_CASE_IN
