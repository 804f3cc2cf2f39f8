"""Every conformance case on both back ends. A `static_*` case has to compile, and a `safe_*` one to be refused."""

import pytest

import dy2static
from tests.conformance import run

FOLDERS = ("cases", "object_cases", "whole_cases")  # those of the last must be one Program
CASES = [
    pytest.param(path, name, id=f"{path.stem}-{name}")
    for path, name in run.cases([run.Path(run.__file__).parent / folder for folder in FOLDERS])
]
BY_VERSION = (
    "safe_write_to_ravel_of_scipy_factor_is_lost",  # it compiles where SciPy's factor is in C order
    "safe_last_two_of_an_open_length_are_spread",  # and this from Python 3.14 on, where `*x` does not ask for a length
)


@pytest.mark.parametrize(("path", "name"), CASES)
def test_compiled_code_does_what_python_does(path, name, backend):
    compile_, _ = run.compiler("dy2static", backend)
    compiled = []

    def compile_and_keep(fn, specs):
        compiled.append(compile_(fn, specs))
        return compiled[-1]

    if path.stem == "data_frames":
        pytest.importorskip("pandas")
    want = run.observe(path, name, lambda fn, specs: fn)
    try:
        got = run.observe(path, name, compile_and_keep)
    except dy2static.ConversionError as refusal:
        assert name.startswith("safe_"), refusal
        assert refusal.position is not None and refusal.fix
        return
    assert run.difference(want, got) is None
    assert name.startswith("static_") or name in BY_VERSION, "it compiles now, so rename it"
    is_method = any("self" in fn.function_spec.args_name for fn in compiled)  # its caches go with its instances
    assert is_method or any(fn.cache_info().misses for fn in compiled), "nothing was staged"
    assert path.parent.name != "whole_cases" or not any(fn._objects.entries for fn in compiled), "it is object code"
