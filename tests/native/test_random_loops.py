"""Random loop nests give Python's very bits, exceptions and writes, for any number of threads and any vector width.

`DY2STATIC_TEST_PROGRAMS=5000` runs more of them.
"""

import os
import runpy

import numpy as np
import pytest

from dy2static import InputSpec, to_static
from tests.native.forcing import THREAD_COUNTS, forced, use_threads
from tests.native.random_loops import Nest, arguments

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "36"))
WIDTHS = (16, 32, 64)


def bits(value):
    """All NaNs are alike, since which of two an addition gives is up to the compiler."""
    array = np.asarray(value)
    return type(value), array.dtype, array.shape, np.where(array != array, np.nan, array).astype(array.dtype).tobytes()


def outcome(function, given):
    try:
        with np.errstate(all="ignore"):
            result = list(map(bits, function(*given)))
    except (ArithmeticError, IndexError, ValueError) as error:
        result = type(error), str(error)
    return result, list(map(bits, given))


def check(seed, folder, widths, *, explains=True):
    """Gives what `explain` says."""
    (path := folder / f"nest_{seed}.py").write_text(Nest(seed).source)
    nest = runpy.run_path(str(path))["nest"]
    open_axes = [InputSpec([None] * np.ndim(each), np.asarray(each).dtype) for each in arguments(seed, 0)[:6]]
    spec = None if seed % 3 else [*open_axes, *[InputSpec([], int)] * 3]
    expected = [outcome(nest, arguments(seed, variant)) for variant in range(3)]
    for width in widths:
        with forced(width, least_gain=(0, 0.6, 0, 1.25)[seed % 4]):
            compiled = to_static(nest, input_spec=spec)
            for variant in (0, 2, 1) if seed % 5 < 2 else (0, 2):
                for count in THREAD_COUNTS:
                    use_threads(count)
                    assert outcome(compiled, arguments(seed, variant)) == expected[variant], (width, variant, count)
            report = compiled.explain() if explains else ""
    return report


@pytest.mark.parametrize("first", range(0, PROGRAMS, 12))
def test_agrees_with_python(first, tmp_path):
    unseen = {": threads", " lanes\n"}
    for seed in range(first, first + 12):
        report = check(seed, tmp_path, WIDTHS if seed == first else [WIDTHS[seed // 3 % 3]], explains=bool(unseen))
        unseen = {words for words in unseen if words not in report}
    assert not unseen
