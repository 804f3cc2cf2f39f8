"""Generated functions give what plain Python gives, on both back ends.

For a long run, set `DY2STATIC_TEST_PROGRAMS` to the number of programs, and `DY2STATIC_TEST_SEED` to vary them.
"""

import importlib.util
import itertools
import os

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from dy2static import InputSpec, to_static
from tests.generated.programs import sources

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "25"))
SHRINK_UP_TO = 100  # shrinking takes minutes, which a long run should spend on new programs
OPEN_DIMENSIONS = [InputSpec(["n"], "float64"), InputSpec(["n", "n"], "float64")]
_numbers = itertools.count()


def arguments(case):
    rng = np.random.default_rng(case)
    a = rng.integers(-4, 5, (4, 4)).astype(float)
    u = rng.integers(-4, 5, 4).astype(float)
    return a[:, 2] if case == 5 else u, a, np.int64(rng.integers(5)), np.bool_(case % 2)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(part) for part in value]
    return type(value), np.asarray(value).dtype, np.shape(value), np.asarray(value).tolist()


def observe(function, case):
    """The result or the error, what the arguments hold afterwards, and which arrays share memory."""
    args = arguments(case)
    try:
        result = function(*args)
    except (IndexError, ValueError) as error:
        return type(error), str(error), plain(args)
    arrays = [*args[:2], *result[:4], result[-1]["row"]]
    return plain(result), plain(args), [np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2)]


def load(source, folder):
    path = folder / f"generated_{next(_numbers)}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


@seed(int(os.environ.get("DY2STATIC_TEST_SEED", "0")))
@settings(
    max_examples=PROGRAMS,
    deadline=None,
    database=None,
    phases=[Phase.generate] if PROGRAMS > SHRINK_UP_TO else [Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
@given(source=sources(), open_dimensions=st.booleans(), cases=st.sampled_from([5, 5, 5, 6]))
def test_generated_programs_agree_with_python(tmp_path, source, open_dimensions, cases):
    """The sixth case passes a strided view, which native code is compiled again for."""
    function = load(source, tmp_path)
    for backend in ("numpy", "native"):
        compiled = to_static(function, OPEN_DIMENSIONS if open_dimensions else None, backend=backend)
        for case in range(cases):
            assert observe(compiled, case) == observe(function, case), f"case {case} on {backend}"
        _, misses, programs = compiled.cache_info()
        assert misses == 1 if programs else "raise" in source  # a function that raises at once has no Program
