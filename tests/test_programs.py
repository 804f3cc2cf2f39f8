"""Whole programs compile unchanged, as one Program each, and do what they do under NumPy."""

import re
from pathlib import Path

import pytest

from benchmarks.bench import load
from dy2static import to_static
from tests.native.comparing import assert_alike

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
PROGRAMS = sorted([*BENCHMARKS.glob("programs/*.py"), BENCHMARKS / "array_code/beam_search.py"])
LOOPS = sorted(BENCHMARKS.glob("*loops/*.py"))
WORKLOADS = sorted(BENCHMARKS.glob("workloads/*.py"))


def opened_up(value):
    """The same data with its dicts and objects as lists, which can be compared item by item."""
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    if hasattr(value, "__dict__"):
        return opened_up(vars(value))
    if isinstance(value, dict):
        return opened_up(list(value.items()))
    if isinstance(value, (tuple, list)):
        return type(value)(map(opened_up, value))
    return value


def assert_same_behaviour(compiled, make_args, capsys):
    """The results, what is left in the arguments, and what is printed."""
    outcomes = []
    for function in (compiled, compiled.dygraph_function):
        arguments = make_args()
        outcomes.append(opened_up([function(*arguments), arguments, capsys.readouterr().out]))
    single_precision = "float32" in repr(outcomes[1])
    assert_alike(*outcomes, rtol=1e-4 if single_precision else 1e-8)


@pytest.mark.parametrize("path", PROGRAMS + WORKLOADS, ids=lambda path: path.stem)
def test_compiles_as_one_program_and_agrees_with_numpy(path, capsys):
    module = load(path)
    compiled = to_static(module.run)
    assert_same_behaviour(compiled, module.make_args, capsys)
    assert compiled.cache_info().currsize == 1


@pytest.mark.parametrize("path", LOOPS, ids=lambda path: path.stem)
def test_parallel_maps_change_no_bit(path, monkeypatch):
    """Python would take seconds over each of these, so the serial compiled loops stand in for it."""
    module = load(path)
    compiled, arguments = to_static(module.run), module.make_args()
    result, report = compiled(*arguments), compiled.explain()
    assert re.search(r": threads|\d lanes", report)
    monkeypatch.setenv("DY2STATIC_DISABLE", "parallel_maps")
    assert_alike(result, to_static(module.run)(*arguments), rtol=0)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_agrees_on_a_second_input_of_another_size(path, capsys):
    module = load(path)
    compiled = to_static(module.run)
    compiled.get_program(*module.make_args())
    usual_size, _ = module.make_args.__defaults__
    assert_same_behaviour(compiled, lambda: module.make_args(usual_size * 3 // 4, seed=1), capsys)
