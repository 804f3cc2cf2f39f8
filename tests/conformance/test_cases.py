"""Every conformance case, in this process.

Each runs on one back end, and a third of them on the native one. `DY2STATIC_TEST_EVERY_BACKEND=1` runs each on both.
"""

import os
import zlib

import pytest

import dy2static
from tests.conformance import run


def backends_of(name):
    if os.environ.get("DY2STATIC_TEST_EVERY_BACKEND"):
        return ["numpy", "native"]
    return ["numpy" if zlib.crc32(name.encode()) % 3 else "native"]


CASES = [
    pytest.param(path, name, backend, id=f"{backend}-{path.stem}-{name}")
    for path, name in run.cases([run.Path(run.__file__).parent / "cases"])
    for backend in backends_of(name)
]


@pytest.mark.parametrize(("path", "name", "backend"), CASES)
def test_compiled_code_does_what_python_does(path, name, backend):
    compile_, _ = run.compiler("dy2static", backend)
    compiled = []

    def compile_and_keep(fn, specs):
        compiled.append(compile_(fn, specs))
        return compiled[-1]

    want = run.observe(path, name, lambda fn, specs: fn)
    try:
        got = run.observe(path, name, compile_and_keep)
    except dy2static.ConversionError as refusal:
        assert name.startswith("safe_"), refusal
        assert refusal.position is not None and refusal.fix
        return
    assert run.difference(want, got) is None
    is_method = any("self" in fn.function_spec.args_name for fn in compiled)  # its caches go with its instances
    assert is_method or any(fn.cache_info().misses for fn in compiled), "nothing was staged"
