"""Writes, views and aliases: the functional form against the interpreter, and its model against Python."""

import contextlib
import re
import textwrap

import numpy as np
import pytest

from dy2static import ConversionError
from dy2static.ir.functional import functionalize
from tests.ir import random_programs
from tests.ir.passes_harness import staged
from tests.onnx_export.functional_oracle import assert_equivalent, checked_functional
from tests.onnx_export.harness import Model, function_from, open_specs

# Each is the body of a function of a vector `v`, a square matrix `m` and a count `n`.
EXPRESSIBLE = {
    "a view of a view": "corner = m.T[1:][:, ::-1]\ncorner[0, n] = 7\ncorner[1:, None] *= 2\nreturn m.sum(0)",
    "reshapes": "flat = m.reshape(-1)\nflat[n::2] = 0\nm[1:].ravel()[n] = 3\nv[::2].reshape(-1, 1)[0] = 5\nreturn flat",
    "a diagonal": "np.einsum('ii->i', m)[1:] += v[1:]\nnp.fill_diagonal(m[:, ::-1], n)",
    "complex parts": "z = v + 1j\nre = z.real\nz[n] *= 2j\nre[0] = 9\nz.imag = v[::-1]\nreturn z, re",
    "other bits": "i = v.astype(np.int64)\ni.view(np.uint64)[n] = 2**64 - 3\nreturn i",
    "overlap": "for _ in range(n):\n    m += m.T\n    v[1:] += v[:-1]\n    v[:] = v[::-1]",
    "repeated indices": """
        at = np.array([n, 0, n, 1])
        m[at] = m
        v[at] += 1
        np.add.at(m, (at, at), v)
        np.maximum.at(v, at, m[0])""",
    "a swap": """
        u, new = v.copy(), np.zeros(len(v))
        for _ in range(n):
            new[1:] = u[:-1] + 1
            u, new = new, u
        return u, new""",
    "a rotation in nested loops": """
        a, b, c = v * 1, v * 2, v * 3
        for i in range(n):
            for j in range(i + 1):
                c[j] += a[0] - b[1]
            a, b, c = b, c, a
        return a, b, c""",
    "a swap with an early return": """
        u, new = v.copy(), v.copy()
        for _ in range(n):
            new[1:] = u[:-1] * 0.5
            if np.abs(new - u).max() < 1:
                return new
            u, new = new, u
        return u""",
    "a swap under a test": """
        a, b = v * 1, v * 2
        for i in range(n):
            if a[i] > 0:
                a, b = b, a
            a[i] += 1
        return a, b""",
    "an argument returned early": """
        for i in range(n):
            if v[i] > 1:
                return v
            v += 1
        return v""",
    "the best so far, copied": """
        best = v.copy()
        for i in range(n):
            v[i] -= 1
            if v.sum() > 0:
                best = v.copy()
        best[0] = 4
        return best""",
    "a choice that is all that is left": "x = v * 2 if n > 1 else v + 1\nx[0] = 0\nreturn x",
    "items of a list": """
        rows = [v * 1]
        for i in range(n):
            rows.append(rows[-1] + i)
        for i in range(len(rows)):
            rows[i] += 1
            rows[i][0] = i
        rows[0] = rows.pop() * 2 if n > 0 else v * 3
        return rows""",
    "one array in two lists": """
        xs, ys = [], []
        for i in range(n):
            x = v * i
            x[0] = 1
            xs.append(x)
            ys.insert(0, x)
        return xs, ys""",
}
# The write that is refused is marked.
AMBIGUOUS = {
    "a choice": "a, b = v * 1, v * 2\nx = a if n > 1 else b\nx += 1  # here\nreturn a - b",
    "a choice of arguments": "x = v if n > 1 else m[0]\nx[0] = 1  # here\nreturn x",
    "the best so far": """
        x, best = v.copy(), v.copy()
        for i in range(n):
            x[i] -= 1  # here
            if x.sum() > 0:
                best = x
        return best""",
    "a history of one array": """
        x, history = v.copy(), []
        for i in range(n):
            x += 1  # here
            history.append(x)
        return history""",
    "one array twice in a list": """
        x, rows = v.copy(), []
        for i in range(n + 1):
            rows.append(x)
        rows[0][0] = 5  # here
        return rows""",
    "an item that has moved": """
        rows = [v * 1]
        for i in range(n):
            rows.append(v * i)
        first = rows[0]
        rows.insert(n % 2, v * 2)
        first += 1  # here
        return rows""",
}


def function_of(body, folder):
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    return function_from(f"import numpy as np\ndef f(v, m, n):\n{lines}\n", "f", folder)


def arguments_of(count):
    return [np.array([0.5, -1.0, 2.0, 0.25]), np.arange(16.0).reshape(4, 4), np.int64(count)]


@pytest.mark.parametrize("name", EXPRESSIBLE)
@pytest.mark.parametrize("dims", ["static", "open"])
def test_expressible(name, dims, tmp_path):
    function, example = function_of(EXPRESSIBLE[name], tmp_path), arguments_of(0)
    program = staged(function, example, dims)
    functional = checked_functional(program)
    model = Model(function, open_specs(example) if dims == "open" else example)
    for count in range(4):
        assert_equivalent(program, functional, arguments_of(count))
        assert model.assert_like_python(arguments_of(count)) is None


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous(name, tmp_path):
    program = staged(function_of(AMBIGUOUS[name], tmp_path), arguments_of(0), "static")
    with pytest.raises(ConversionError, match=r"(?s)depends on the data.*# here"):
        functionalize(program)


def test_known_strides_say_whether_a_reshape_is_a_view(tmp_path):
    body = "m[:, ::2].reshape(-1)[n] = 1\nm[:, :3].reshape(-1)[n] = 2\nm[::2].reshape(2, 2, 2)[1] = 3"
    function = function_of(body, tmp_path)
    assert Model(function, arguments_of(0)).assert_like_python(arguments_of(3)) is None
    with pytest.raises(ConversionError, match="depends on the data"):
        Model(function, open_specs(arguments_of(0)))


def test_random_programs(tmp_path):
    compared = 0
    for seed in range(24):
        source = re.sub(r"np\.argsort\((.*)\)\]", r"np.argsort(\1, stable=True)]", random_programs.source_of(seed))
        function, example = function_from(source, "function", tmp_path), random_programs.arguments_of(seed, 4)
        with contextlib.suppress(ConversionError):
            program = staged(function, example, "open")
            functional, model = checked_functional(program), Model(function, open_specs(example))
            for run in range(4):
                arguments = random_programs.arguments_of(10 * seed + run, 3 + run)
                assert_equivalent(program, functional, arguments)
                model.assert_like_python(arguments)
            compared += 1
    assert compared >= 12
