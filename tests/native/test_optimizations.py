"""Each optimisation has a name that switches it off, and a long Program keeps its loops' vectorisation."""

import copy
import ctypes
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from dy2static import to_static
from dy2static.common.optimizations import NAMES
from dy2static.ir.passes import pipeline
from dy2static.runtime.native import compiling, machine

ROOT = Path(__file__).parents[2]
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    CASES, agree = importlib.import_module("optimization_cases").CASES, importlib.import_module("bench").agree


@pytest.fixture
def modules(monkeypatch):
    """For each Program that is compiled, its LLVM text of the usual effort and that of the full one."""

    def noting(text, exports, symbols, effort=machine.Effort.USUAL, hot_text=""):
        if exports == ["program"]:
            noted.append((text, hot_text))
        return load(text, exports, symbols, effort, hot_text)

    noted, load = [], machine.load
    monkeypatch.setattr(machine, "load", noting)
    return noted


def test_every_optimisation_has_a_name_a_program_and_a_row_in_the_manual():
    assert {function.__name__ for function in (*(rule for _, rule in pipeline.RULES), *pipeline.PASSES)} <= set(NAMES)
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/optimizations.md").read_text(), re.MULTILINE)
    assert sorted(NAMES) == sorted(CASES) == sorted(rows)


@pytest.mark.parametrize("name", NAMES)
def test_switching_one_off_changes_the_code_and_not_the_result(name, modules, monkeypatch):
    function, arguments, input_spec = CASES[name]
    expected = function(*copy.deepcopy(arguments))
    modules.clear()  # `grad` compiles in plain Python too
    for disabled in ("", name):
        monkeypatch.setenv("DY2STATIC_DISABLE", disabled)
        assert agree(expected, to_static(function, input_spec=input_spec)(*copy.deepcopy(arguments)))
    with_it, without_it = modules
    assert with_it != without_it


def test_an_unknown_name_is_an_error(monkeypatch):
    monkeypatch.setenv("DY2STATIC_DISABLE", "halos,hallos")
    with pytest.raises(ValueError, match=r"names hallos; the choices are .*halos"):
        to_static(lambda x: x + 1)(np.ones(3))


def test_the_disk_cache_tells_efforts_apart(monkeypatch):
    def scaled(x):
        for i in range(len(x) - 9):
            x[i] = x[i + 9] * 1.0625

    efforts, optimized = [], machine.optimized
    to_static(lambda x: x + 1)(np.ones(3))  # compiles what all Programs share
    monkeypatch.setattr(machine, "optimized", lambda modules: efforts.extend(modules) or optimized(modules))
    for disabled in ("", "scalar_pipeline", "", "scalar_pipeline"):
        monkeypatch.setenv("DY2STATIC_DISABLE", disabled)
        to_static(scaled)(np.ones(99))
    assert efforts == [machine.Effort.FULL, machine.Effort.USUAL]


def test_a_hot_function_calls_kernels_and_internal_functions(modules):
    def solves(a, b):
        for i in range(1, len(b)):
            b[i] += i * b[i - 1]
        return np.linalg.solve(a, b), np.tanh(np.arange(5000) * b[0]).sum()

    a = np.eye(6) + 0.25
    assert agree(solves(a, np.ones(6)), to_static(solves)(a, np.ones(6)))
    ((_, hot_text),) = modules
    assert "declare hidden" in hot_text and "define internal" in hot_text


LONG = """
def long(x, y, counts, rounds, k):
    total, last = 0.0, y
{filler}
    for r in range(rounds):
        last = y * x[r + k]
        for i in range(len(counts)):
            counts[i] += i ^ r
    for i in range(len(x)):
        total += x[i]
    return total, last, counts
"""


def test_a_nest_in_a_long_program_is_vectorised_and_can_fail(modules, tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_DISABLE", "parallel_maps")  # which would take the nest from LLVM
    filler = "\n".join(f"    total = total * 0.5 + x[k + {n}] * x[k - {n}]" for n in range(160))
    (tmp_path / "long.py").write_text(LONG.format(filler=filler))
    function = runpy.run_path(str(tmp_path / "long.py"))["long"]
    compiled, x = to_static(function), np.linspace(0, 1, 200)
    for rounds in (3, 0):
        arguments = x, x[:50], np.arange(1000), np.int64(rounds), np.int64(1)
        assert agree(function(*copy.deepcopy(arguments)), compiled(*copy.deepcopy(arguments)))
    with pytest.raises(IndexError, match="index 200 is out of bounds"):
        compiled(x, x[:50], np.arange(1000), np.int64(300), np.int64(1))

    ((text, hot_text),) = modules
    assert 'define i1 @"program"' in text and hot_text.count("define hidden") == 1
    vector_xor = re.compile(r"xor <\d+ x i64>")
    optimized = compiling.exclusively(lambda: str(machine.optimized({machine.Effort.FULL: hot_text})))
    assert vector_xor.search(optimized) and not vector_xor.search(hot_text)


@pytest.mark.parametrize("effort", machine.Effort)
def test_vectors_that_fill_an_alloca_out_of_order_give_valid_code(effort):
    text = """
    define void @swap(ptr %x) {
      %room = alloca [4 x double], align 32
      %high = getelementptr i8, ptr %room, i64 16
      %first = load <2 x double>, ptr %x, align 8
      store <2 x double> %first, ptr %high
      %next = getelementptr i8, ptr %x, i64 16
      %second = load <2 x double>, ptr %next, align 8
      store <2 x double> %second, ptr %room
      %all = load <4 x double>, ptr %room
      store <4 x double> %all, ptr %x, align 8
      ret void
    }
    """
    library, x = compiling.exclusively(machine.load, text, ["swap"], {}, effort), np.arange(4.0)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["swap"])(x.ctypes.data)
    assert x.tolist() == [2, 3, 0, 1]
