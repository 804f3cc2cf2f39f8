"""Which callees of a function that is compiled in part are staged, compiled, or left to Python."""

import difflib
import functools
import importlib
import inspect
import io
import sys

import numpy as np
import pytest
import scipy.linalg

from dy2static import to_static
from dy2static.objects.native import linking
from dy2static.staging import stage
from dy2static.staging.attempt import plan
from dy2static.static_function import regions, routing
from tests.objects.harness import observe

pytestmark = pytest.mark.filterwarnings("ignore:.*is compiled in part")


def smooth(x, /, weight=0.5, *more, scale=1.0, **options):
    middle = (x[2:] + x[:-2]) * weight
    x[1:-1] = middle * scale + len(more) + options.get("shift", 0)
    return x, middle.max()


def driver(x, steps):
    while True:
        try:  # so that the loop itself is not offered
            for step in range(steps):
                same, top = smooth(x, 0.25, step, scale=2.0, shift=1)
                assert same is x
            return top, id(x) > 0
        except KeyError:
            pass


def test_a_callee_that_works_on_arrays_is_staged():
    static = to_static(driver, full_graph=False)
    for make in [lambda: (np.arange(8.0), 3)] * 3 + [lambda: (np.arange(5), 2), lambda: (np.ones(2), 1)]:
        assert observe(static, make(), __file__) == observe(driver, make(), __file__)
        if "call of" in (report := static.explain()):
            assert "call of smooth: staged" in report
    assert "call of smooth" in static.explain()


def test_each_closure_of_a_staged_callee_has_its_own_values():
    def run(x, rate):
        def decay(y):
            return np.exp(-rate * y) * y + y

        return decay(decay(x)) if id(x) else None

    static, x = to_static(run, full_graph=False), np.arange(4.0)
    for rate in (1.0, 2.0, 3.0, 4.0):
        np.testing.assert_allclose(static(x, rate), run(x, rate))
    assert "decay: staged" in static.explain()


def checked(name):
    return name.strip().lower()


def total(items):
    result = 0
    for item in items:
        result += item * item
    return result


def report(name, items):
    return checked(name), total(items)


def test_code_that_has_hardly_run_is_left_to_python_until_it_is_hot(monkeypatch):
    monkeypatch.setattr(linking, "MOST_COLD_OPS", 0)
    monkeypatch.setattr(linking, "HOT_CYCLES", 1)
    static = to_static(report)
    assert [static(" A", [*range(100)]) for _ in range(2)] == [("a", 328350)] * 2
    assert "run by Python: checked" in static.explain() and "compiled: total" in static.explain()
    assert [static("B ", [3]) for _ in range(3)] == [("b", 9)] * 3
    assert "compiled: checked" in static.explain()


def test_a_library_is_compiled_once_it_has_taken_long(monkeypatch):
    def nearest(word, words):
        return difflib.get_close_matches(word, words, 1)

    monkeypatch.setattr(linking, "HOT_CYCLES", 1)
    static, words = to_static(nearest), [f"word{number}" for number in range(70)]
    assert static("wrd7", words) == ["word7"] and "get_close_matches" not in static.explain()
    assert [static("ord12", words) for _ in range(3)] == [["word12"]] * 3
    assert "compiled: get_close_matches" in static.explain()


def halve(x):
    for _ in range(50):
        x = x / 2 + 1
    return x


def test_staging_that_takes_long_is_given_up(monkeypatch):
    monkeypatch.setattr(plan.History, "is_late", True)
    static = to_static(halve, full_graph=False)
    assert static(np.ones(2)).tolist() == halve(np.ones(2)).tolist()
    assert "not staged: This would take long to compile." in static.explain()
    whole = to_static(halve)
    assert whole(np.ones(2)).tolist() == halve(np.ones(2)).tolist() and "object code" not in whole.explain()


def test_a_fault_of_the_compiler_does_not_reach_the_user(monkeypatch):
    monkeypatch.setattr(stage, "remove_dead_code", lambda program: 1 / 0)
    static = to_static(halve, full_graph=False)
    assert static(np.ones(2)).tolist() == halve(np.ones(2)).tolist()
    assert "The compiler has failed" in static.explain()


def test_a_wrapper_is_called_by_its_own_parameters(backend):
    def scaled(x, factor=2, *, shift=0):
        return x * factor + shift

    @functools.wraps(scaled)
    def wrapper(*args, **kwargs):
        return scaled(*args, **kwargs), len(args)

    wrapper.__signature__ = inspect.signature(scaled)
    static = to_static(wrapper, backend=backend)
    assert [static(np.float64(3)), static(np.float64(3), factor=4)] == [(6, 1), (12, 1)]


def test_a_routine_that_draws_does_so_once(backend):
    static, outcomes = to_static(lambda a: scipy.linalg.logm(a), backend=backend), []
    for function in (static, static.dygraph_function):
        np.random.seed(1)
        function(np.arange(64.0).reshape(8, 8) / 64 + 4 * np.eye(8))
        outcomes.append(np.random.random())
    assert outcomes[0] == outcomes[1] and "host op scipy.linalg.logm" in static.explain()


def test_staging_that_is_out_of_time_is_not_tried_again(monkeypatch):
    plans, search = [], stage._Stager.__init__
    monkeypatch.setattr(stage._Stager, "__init__", lambda *args: (plans.append(args[2].name), search(*args))[1])
    monkeypatch.setattr(plan.History, "is_late", True)
    to_static(lambda x: [halve(x) for _ in range(9)], full_graph=False)(np.ones(2))
    assert plans.count("<lambda>") == 1


def test_a_program_that_would_take_long_to_compile_is_given_up(monkeypatch):
    monkeypatch.setattr(routing, "_MOST_ARRAY_OPS_IN_PART", 1)
    static = to_static(halve, full_graph=False)
    assert static(np.ones(2)).tolist() == halve(np.ones(2)).tolist()
    assert "not staged: its Program would take long to compile." in static.explain()


def test_a_long_loop_is_not_unrolled_for_the_sake_of_pythons_data():
    def scaled(x):
        steps = []
        for power in range(5000):
            steps.append(functools.partial(np.multiply, x / (power + 1) + 1))
        return steps[-1](x)

    static = to_static(scaled, backend="numpy")
    assert static(np.ones(2)).tolist() == scaled(np.ones(2)).tolist() and "object code" in static.explain()


def test_a_miss_waits_for_time_to_compile(monkeypatch):
    static = to_static(lambda x: (id(x) > 0, halve(x)), full_graph=False)
    static(np.ones(2))
    assert "of halve: staged" in static.explain()
    monkeypatch.setattr(regions.Allowance, "left", lambda self: -1)
    assert static(np.ones((2, 1)))[1].tolist() == halve(np.ones((2, 1))).tolist()
    assert "used up the time" in static.explain()


@pytest.fixture
def layered(tmp_path, monkeypatch):
    """An installed package that calls another, which cannot be staged."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "lower_layer.py").write_text("def weight(x):\n    return x * 0 + (id(x) > 0)\n")
    (folder / "upper_layer.py").write_text(
        "import lower_layer\ndef weighted(x):\n    return x * lower_layer.weight(x)\n"
        "class Model:\n    def __init__(self, size):\n        self.size = size + (id(self) < 0)\n"
    )
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("upper_layer")
    del sys.modules["upper_layer"], sys.modules["lower_layer"]


def test_a_library_that_needs_an_opaque_ones_result_is_opaque_too(layered):
    static = to_static(lambda x: layered.weighted(np.cumsum(x)))
    assert static(np.ones(3)).tolist() == [1, 2, 3] and "host op opaque upper_layer.weighted" in static.explain()


def test_a_function_that_only_calls_an_opaque_library_is_object_code(layered):
    static = to_static(lambda x: layered.Model(len(x)))
    assert static(np.ones(3)).size == 3 and "little besides calling a library" in static.explain()


class Points(np.ndarray):
    pass


def test_a_view_as_a_subclass_is_named_as_such():
    static = to_static(lambda x: x.view(Points))
    assert type(static(np.ones(2))) is Points and "`Points` is a subclass of `ndarray`" in static.explain()


@pytest.mark.parametrize(("length", "is_staged"), [(10, False), (100_000, True)])
def test_a_few_opaque_calls_need_array_work_to_repay_them(length, is_staged):
    static, file = to_static(lambda x, file: np.save(file, np.exp(x) + 1), full_graph=False), io.BytesIO()
    static(np.zeros(length), file)
    assert file.tell() > 8 * length and ("host op opaque" in static.explain()) == is_staged


def test_what_an_opaque_new_makes_is_initialised():
    class Tagged:
        __new__ = eval("lambda cls, size: object.__new__(cls)")  # so that it has no source

        def __init__(self, size):
            self.size = size

    assert to_static(lambda x: Tagged(np.cumsum(x)))(np.ones(2)).size.tolist() == [1, 2]
