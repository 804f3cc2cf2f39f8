"""A file that misstates what a host op gives raises, also where native code does that call itself."""

import re
import runpy

import numpy as np
import pytest

from dy2static import ConversionError, load, save
from tests.saving.mutating import joined, split

CALLS = ["np.sort(v)", "np.searchsorted(v, v)", "np.linalg.inv(m)", "math.erf(v[0])", "np.random.rand(40)"]
ARGUMENTS = np.arange(40.0), np.eye(4)


def misstatements(stated):
    yield "object"
    yield re.sub(r"^[\w.]+", "int8", stated)
    yield stated.replace("]", ",1]") if "[" in stated else "float64[1]"
    yield stated.replace("]", "0]") if "[" in stated else "complex128"


def test_a_generator_s_method_is_not_called_on_an_array(tmp_path):
    path = tmp_path / "model.d2s"
    save(lambda v: np.sort(v), path, ARGUMENTS[:1])
    document, data = split(path.read_bytes())
    document["program"]["body"]["ops"][-1]["attrs"]["call"]["call"]["function"] = "numpy.random.Generator.random"
    path.write_bytes(joined(document, data))
    with pytest.raises(TypeError, match="needs a Generator"):
        load(path)(ARGUMENTS[0])


@pytest.mark.parametrize("call", CALLS)
def test_a_misstated_result_is_refused(call, tmp_path):
    source, path = tmp_path / "source.py", tmp_path / "model.d2s"
    source.write_text(f"import math, numpy as np\ndef f(v, m):\n    return {call}\n")
    save(runpy.run_path(str(source))["f"], path, ARGUMENTS)
    original, data = split(path.read_bytes())
    *_, host = original["program"]["body"]["ops"]
    ((name, stated),) = host["results"].items()
    assert host["op"] == "host"
    for host["results"][name] in misstatements(stated):
        path.write_bytes(joined(original, data))
        if host["results"][name] == "object":  # which is true of anything
            assert np.asarray(load(path)(*ARGUMENTS)).dtype.itemsize == 8
        else:
            with pytest.raises(ConversionError):
                load(path)(*ARGUMENTS)
