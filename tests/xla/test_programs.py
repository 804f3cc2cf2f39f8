"""Workloads, conformance cases and generated programs on XLA: each is the same or clearly refused, never wrong.

Compiling is slow, so by default a sample runs. `DY2STATIC_TEST_XLA_STRIDE=1` runs them all.
"""

import zlib

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from benchmarks import bench
from dy2static import ConversionError, to_static
from tests.conformance import run
from tests.generated import test_generated_programs as generated
from tests.generated.programs import sources
from tests.xla.test_table import STRIDE

CASES = list(run.cases([run.Path(run.__file__).parent / "cases"]))
SAMPLE = [(path, name) for path, name in CASES if zlib.crc32(name.encode()) % max(STRIDE // 2, 1) == 0]
# These compile on the other back ends. Any other case that does must run on XLA too.
BEYOND_XLA = {
    "alias_chosen_by_data",
    "an_object_stored_outside_and_then_changed",
    "arrays_in_a_growing_list_are_references",
    "beam_search",
    "buckets_chosen_by_data",
    "copies_are_their_own",
    "function_chosen_by_data",
    "groups_of_arrays",
    "list_of_records_is_updated",
    "same_array_passed_twice",
    "seterr_is_undone_by_finally",
    "stored_array_and_list_stay_shared",
    "write_to_ravel_of_argwhere_is_lost",
}


def assert_is_clear(refusal):
    assert refusal.position is not None and refusal.fix


@pytest.mark.parametrize("path", sorted(bench.WORKLOADS.glob("*.py")), ids=lambda path: path.stem)
def test_workload(path):
    workload = bench.load(path)
    compiled = to_static(workload.run, backend="xla")
    assert bench.agree(workload.run(*workload.make_args()), compiled(*workload.make_args()))
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize(("path", "name"), SAMPLE, ids=[f"{path.stem}-{name}" for path, name in SAMPLE])
def test_conformance_case(path, name):
    want = run.observe(path, name, lambda fn, specs: fn)
    try:
        got = run.observe(path, name, run.compiler("dy2static", "xla")[0])
    except ConversionError as refusal:
        assert_is_clear(refusal)
        if name.partition("_")[2] not in BEYOND_XLA:
            assert not run.is_staged_whole(path, name), refusal
    else:
        assert run.difference(want, got) is None


@seed(0)
@settings(
    max_examples=128 // STRIDE,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(source=sources(), open_dimensions=st.booleans())
def test_generated_programs(tmp_path, source, open_dimensions):
    function = generated.load(source, tmp_path)
    specs = generated.OPEN_DIMENSIONS if open_dimensions else None
    compiled = to_static(function, specs, backend="xla")
    for case in range(6):
        try:
            got = generated.observe(compiled, case)
        except ConversionError as refusal:
            assert_is_clear(refusal)
            if not any(cause in refusal.reason for cause in ("XLA", "share memory")):
                with pytest.raises(ConversionError):
                    generated.observe(to_static(function, specs, backend="numpy"), case)
        else:
            assert got == generated.observe(function, case), f"case {case}"
