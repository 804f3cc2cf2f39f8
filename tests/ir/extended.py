"""Adds what docs/extending.md adds, by running its examples, and uses it. That changes tables, so it has a process."""

import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import dy2static
from dy2static import ConversionError, InputSpec, to_static
from dy2static.ir.naming import op_name
from dy2static.ops import lookup

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
BACKENDS = ("numpy", "native", "xla")
MATRIX = [InputSpec([None, 3], "float64")]


def run_examples(heading):
    lookup.named("numpy.flip")  # the package's own load now, so that the examples replace them
    section, names = MANUAL.partition(f"## {heading}\n")[2].partition("\n## ")[0], {}
    for example in re.findall(r"^```py\n(.*?)^```", section, re.S | re.M):
        exec(example, names)
    return names


def with_powers(x):
    return np.vander(x[:, 0] + 1, x.shape[0] + 1).T * 2


def with_view(x):
    return np.flipud(x * 2)[1:] + 1


def with_write(x):
    y = x * 2
    y.sort(axis=0)
    return y + 1


def writing_through_the_view(x):
    y = x * 2
    np.flipud(y)[0] *= x[1]
    return y


def all_in_a_loop(x):
    small, flipped = np.arange(3.0) - x[0], np.flipud(x)
    for i in range(len(x)):
        if flipped[i, 0] > 0:
            flipped[i].sort()
            small.sort()
        small[0] += np.vander(small, 2)[2, 0]
    return small, flipped


USES = {with_powers: "powers", with_view: "upside_down", with_write: "sort_along"}


def check_runs(function, op, backend, specs):
    compiled = to_static(function, specs, backend=backend)
    for rows in (4, 5) if specs else (4,):
        ours, theirs = (np.random.default_rng(rows).normal(size=(rows, 3)) for _ in range(2))
        actual, expected = compiled(ours), function(theirs)
        for a, b in zip(*(each if type(each) is tuple else [each] for each in (actual, expected)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-12, strict=True)
            assert np.shares_memory(a, ours) == np.shares_memory(b, theirs)
        np.testing.assert_array_equal(ours, theirs)
    assert op in map(op_name, compiled.program.body.walk())


def check_refused(attempt, function, op):
    with pytest.raises(ConversionError, match=f"`{op}`") as caught:
        attempt(function)
    position = caught.value.position
    line = Path(position.file).read_text(encoding="utf-8").splitlines()[position.line - 1]
    assert line in inspect.getsource(function) and re.search("vander|flipud|sort", line), position


def check_primitives(folder):
    examples = run_examples("A primitive")
    for backend in BACKENDS:
        for function, op in {**USES, writing_through_the_view: "upside_down", all_in_a_loop: "sort_along"}.items():
            check_runs(function, op, backend, None if function is all_in_a_loop else MATRIX)
    x = np.arange(12.0).reshape(4, 3)
    for function, op in USES.items():
        check_refused(lambda f: dy2static.grad(lambda x: f(x).sum())(x), function, op)
        check_refused(lambda f: dy2static.export_onnx(f, folder / "model.onnx", MATRIX), function, op)
        check_refused(lambda f: dy2static.save(f, folder / "function.d2s", MATRIX), function, op)
    assert not list(folder.iterdir())
    object.__setattr__(examples["upside_down"], "source_index", None)
    check_refused(lambda f: to_static(f)(x), with_view, "upside_down")


if __name__ == "__main__":
    check_primitives(Path(sys.argv[1]))
