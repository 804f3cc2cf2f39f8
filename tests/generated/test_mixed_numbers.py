"""Random programs in which numbers of different types meet at joins, while what they read from outside changes.

For a long run, set `DY2STATIC_TEST_PROGRAMS` to the number of programs, and `DY2STATIC_TEST_SEED` to the first seed.
"""

import os
import random
import textwrap
import warnings

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, to_static
from tests.generated.test_generated_programs import load

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "40"))
FIRST_SEED = int(os.environ.get("DY2STATIC_TEST_SEED", "0"))
DTYPES = [np.dtype(code).name for code in "?bBhHiIqQefdFD"]
COMMON_DTYPES = ["uint8", "int64", "float32", "float64"]
CONSTANTS = ["0", "1", "-1", "3", "200", "0.0", "0.5", "-2.0", "2.675", "math.inf", "True", "False", "2j"]

HEAD = """\
import collections, dataclasses, math, os, types, typing
import numpy as np

GAIN, WEIGHTS, TABLE, HISTORY = 2, np.ones(2), {"k": 1}, [1, 2]
options, layered = types.SimpleNamespace(k=1), collections.ChainMap({}, {"k": 3})

class Model:
    bias = 1
    def __init__(self, k=2): self.k = k
    def step(self): return self.k + self.bias
    def __add__(self, other): return self.k

class Sample(typing.NamedTuple):
    w: object = WEIGHTS

@dataclasses.dataclass
class Settings:
    k: object = 1

def scaled(k=1): return k
def constant(self, *others): return 7

model = Model()

def f(x, y, tests):
    seen = []
"""
OUTSIDE = {
    "GAIN": ["GAIN = {}"],
    "WEIGHTS[0]": ["WEIGHTS[0] += 1", "WEIGHTS = np.full(2, {})"],
    "TABLE['k']": ["TABLE['k'] = {}", "TABLE = dict(k={})"],
    "TABLE.get('j', 0)": ["TABLE['j'] = {}", "TABLE.pop('j', None)"],
    "HISTORY[-1]": ["HISTORY.append({})", "HISTORY[-1] = {}"],
    "options.k": ["options.k = {}", "vars(options)['k'] = {}"],
    "getattr(options, 'j', 0)": ["options.j = {}"],
    "layered['k']": ["layered['k'] = {}", "layered.maps[1]['k'] = {}"],
    "model.step()": ["model.k = {}", "Model.bias = {}", "model.bias = {}", "Model.step = constant"],
    "Model().k": ["Model.__init__.__defaults__ = ({},)"],
    "(model + 1)": ["Model.__add__ = constant", "model = Model({})"],
    "Sample().w[1]": ["Sample._field_defaults['w'][1] += 1"],
    "Settings().k": ["Settings.__init__.__defaults__ = ({},)"],
    "scaled()": ["scaled.__defaults__ = ({},)"],
    "int(os.environ['DY2STATIC_TEST_GAIN'])": ["os.environ['DY2STATIC_TEST_GAIN'] += '1'"],
}
PARTS = {
    "name": ["a", "b"],
    "element": ["x[{place}]", "x[{place}]", "y[{place}]", "x[{place}].item()"],
    "place": ["0", "1", "2", "-1"],
    "test": ["tests[0]", "tests[1]", "tests[2]", "tests[0]", "{name} == {atom}", "{name}", "{name} {order} {atom}"],
    "order": ["<", ">", "<=", ">="],
    "atom": ["{constant}", "{element}", "{element}", "{name}", "{outside}"],
    "operator": ["+", "+", "-", "*", "/", "//", "%"],
    "number": [
        *("{atom}", "{element}", "{name} {operator} {atom}", "{atom} {operator} {name}"),
        *("({atom} if {test} else {atom})", "max({constant}, {element})", "min({name}, {atom})"),
        *("({name} or {atom})", "({element} > 0 and {atom})", "sum(v for v in x if v)", "abs({name})"),
    ],
    "join": [
        "if {test}:\n    {name} = {number}",
        "if {test}:\n    {name} = {number}\nelse:\n    {name} = {atom}",
        "{name} = {number}",
        "for v in x:\n    if v {order} {name}:\n        {name} = v",
        "for v in x[: int(tests.sum())]:\n    a {operator}= v",
        "for i in range(len(y)):\n    if tests[i]:\n        break\n    {name} = y[i] + {constant}",
        "n = 0\nwhile n < 2 and tests[n]:\n    n += 1\n    a, b = b, {atom}",
        "items = [{constant}]\nfor v in x:\n    if v:\n        items.append(v)\n{name} = items[{place} % len(items)]",
        "items = [v if v else {constant} for v in x]\nseen.append({array})",
        "table = {{0: {constant}}}\nfor i in np.flatnonzero(tests):\n    table[i] = x[i]\n{name} = table[0]",
        "rows = [[{constant}] * 9 for _ in tests]\nrows[int(tests[0])][1] = {element}\n{name} = rows[0][1]",
        "box = Model({atom})\nif {test}:\n    box.k = {atom}\n{name} = box.k",
        "try:\n    a = {atom}\n    a = b / {atom}\nexcept ZeroDivisionError:\n    b = {constant}",
    ],
    "array": ["items", "np.array(items)", "np.array(items, complex)", "np.sum(items)"],
    "observed": [
        *("{name} {operator} {atom}", "{atom} {operator} {name}", "a {operator} b", "1 / {name}", "-{name}"),
        *("type({name})", "isinstance({name}, (int, np.floating))", "type(a) is type(b)"),
        *("{name} is True", "{name} is False", "{name} is None", "str({name})", "f'{{{name}!r}}'"),
        *("{name} {order} {atom}", "bool({name})", "{name} * {name} + 100", "divmod({name}, 2)"),
        *("int({name})", "float({name})", "round({name})", "round({name}, 2)", "{name}.real", "{name} & 1"),
        *("y * {name}", "y[{name}]", "y[:{name}]", "[i for i in range({name} % 4)]", "[5, 6][{name}]"),
        *("np.array([a, b, {name}, {constant}])", "np.maximum({name}, y)", "y + [a, b, 1]", "np.full(2, {name})"),
        *("math.isinf({name})", "{name} in (0, 1)", "{{0: 'zero'}}.get({name})", "sorted([a, b])"),
    ],
}


class Picks(dict):
    def __init__(self, rng):
        self.rng = rng
        self.parts = PARTS | {"constant": rng.sample(CONSTANTS[:-1] * 3 + CONSTANTS, 3)}
        self.parts["outside"] = rng.sample(sorted(OUTSIDE), 1)

    def __missing__(self, kind):
        return self.rng.choice(self.parts[kind]).format_map(self)


def program_for(rng):
    """The source, and statements that change what it reads from outside."""
    picks = Picks(rng)
    lines = ["a, b = {constant}, {atom}".replace("{atom}", rng.choice(["{constant}", "{outside}"])).format_map(picks)]
    lines += [picks["join"] for _ in range(rng.randint(1, 2))]
    for _ in range(rng.randint(1, 2)):
        lines.append(f"seen.append({picks['observed']})")
    lines.append("return a, b, seen")
    changes = [rng.choice(OUTSIDE[picks["outside"]]).format(picks["constant"]) for _ in range(2)]
    return HEAD + textwrap.indent("\n".join(lines), "    ") + "\n", changes


def exact(value):
    if isinstance(value, (list, tuple)):
        return type(value), [exact(part) for part in value]
    if np.iscomplexobj(value):  # NumPy's own complex products are fused on some CPUs
        return type(value), np.asarray(value).dtype, repr(np.asarray(value, np.complex64).round(3) + 0)
    return type(value), getattr(value, "dtype", None), repr(value)


def observe(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return exact(function(*args))
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("seed", [*range(FIRST_SEED, FIRST_SEED + PROGRAMS), 1333])  # some of its types lack a method
def test_agrees_with_python(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_TEST_GAIN", "1")
    rng, data = random.Random(seed), np.random.default_rng(seed)
    source, changes = program_for(rng)
    function, dtypes = load(source, tmp_path), rng.sample(DTYPES + COMMON_DTYPES * 2, 2)
    specs = [InputSpec([None], dtype) for dtype in dtypes] if seed % 2 else None
    compiled = to_static(function, specs, backend="numpy" if seed % 3 else "native")
    for call in range(8):
        if call in (4, 6):
            exec(changes.pop(), function.__globals__)
        x, y = (data.choice([0, 0, 1, 2, 5, 100, -1, -3], 3).astype(dtype) for dtype in dtypes)
        args = x, y, data.random(3) < 0.5
        want = observe(function, args)
        try:
            assert observe(compiled, args) == want, f"{args}\n{source.removeprefix(HEAD)}"
        except ConversionError as refusal:
            assert "does not fit in 64 bits" in refusal.reason, f"{args}\n{source.removeprefix(HEAD)}"
    assert compiled.cache_info().misses
