"""Random loop nests as Python source, with and without dependences, and arguments that may overlap or make them fail.

Every operation is one whose bits Python fixes, so the compiled function must give exactly what Python gives.
"""

import contextlib
import random
import re

import numpy as np

HEADER = """import math
import numpy as np


def first_above(values, start, level):
    for k in range(start % 5, 7):
        if values[k] > level:
            return k
    return -1


def nest(x, y, grid, picks, single, small, n, m, shift):
"""
LOCALS = {
    "local": "np.zeros(len(x))",
    "flat": "np.zeros(len(x) * 8)",
    "marks": "np.zeros(len(x), np.int32)",
    "table": "np.zeros((len(x), len(x)))",
    "scratch": "np.zeros(5)",
    "bins": "np.zeros(8, np.int64)",
    "total": "np.float64(0)",
    "best": "np.float64(1)",
    "at": "-1",
    "count": "0",
    "bits": "np.int64(0)",
    "seen": "False",
    "cursor": "0",
    "found": "[]",
}


class Nest:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.depth, self.names = [], 1, 0
        self.floats, self.ints, self.columns = [], [], []
        self.mischief = self.random.choice([0, 0, 0, 0.04, 0.15])  # the chance of an index that may collide or fail
        self.gathers = self.random.sample(GATHERS, self.random.choice([0, 0, 1, 1, 2, 3]))
        self.writes = self.random.sample(["y", "grid", "local", "flat", "marks", "table", "single", "small"], 3)
        self.row = "i"
        with contextlib.ExitStack() as stack:
            if self.chance(0.15):
                stack.enter_context(self.block("for _ in range(2):"))
            for _ in range(1 + self.chance(0.08)):
                self.random.choices([self.table_filling, self.segments, self.outer_loop], [7, 5, 88])[0]()
        body = "".join(self.lines)
        names = [name for name in LOCALS if re.search(rf"\b{name}\b", body)]
        results = ["np.array(found, float)" if name == "found" else name for name in names if name != "scratch"]
        start = "".join(f"    {name} = {LOCALS[name]}\n" for name in names)
        self.source = f"{HEADER}{start}{body}    return [{', '.join(results)}]\n"

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def line(self, text):
        self.lines.append("    " * self.depth + text + "\n")

    def name(self):
        self.names += 1
        return f"v{self.names}"

    @contextlib.contextmanager
    def block(self, heading):
        self.line(heading)
        sizes = [len(each) for each in (self.floats, self.ints, self.columns)]
        self.depth += 1
        yield
        self.depth -= 1
        for each, size in zip((self.floats, self.ints, self.columns), sizes):
            del each[size:]

    # Expressions

    def own(self):
        """An index for what is written."""
        if self.chance(self.mischief):
            return self.pick("i - 1", "i + 1", "i // 2", "picks[i]", "i + shift", "-i", "n - 1 - i", "3", "i - shift")
        return self.row

    def index(self):
        """An index for what is only read."""
        if self.chance(self.mischief):
            return self.pick("i + shift", "picks[i] * 2", self.integer)
        wrapped = ["(i + 1) % n", "max(i - 2, 0)", "min(i + 3, n - 1)", "(i + shift) % n", "n - 1 - i", "i - 1"]
        return self.pick("i", "i", "i", "picks[i]", "2", *wrapped, *self.columns * 3)

    def column(self):
        return self.pick("0", "1", "-1", *self.columns * 4)

    def element(self, array):
        index = self.own() if array in self.writes else self.index()
        if array == "flat":
            return f"flat[({index}) * m]"
        if array in ("grid", "table"):
            return self.pick(f"{array}[{index}, {self.column()}]", f"{array}[{index}][{self.column()}]")
        return f"{array}[{index}]"

    def real(self, depth=2):
        if not depth:
            arrays = ["x", "x", "y", "grid", "local", "table"]
            return self.pick(*[lambda: self.element(self.pick(*arrays))] * 3, "np.float64(0.5)", *self.floats[-3:])
        a, b = self.real(self.random.randrange(depth)), self.real(0)
        if self.chance(self.mischief):
            return self.pick(f"np.float64(math.sqrt({a} + 1.8))", f"({a} + 1 / ({self.integer()} - 17))")
        return self.pick(
            *(f"({a} {operator} {b})" for operator in "++--**/"),
            f"{self.pick('min', 'max')}({a}, {b})",
            f"np.float64(math.{self.pick('sin', 'cos', 'exp', 'atan', 'erf')}(min(abs({a}), np.float64(9))))",
            f"np.float64(math.{self.pick('sqrt', 'log')}(abs({a}) + 0.25))",
            lambda: f"({a} * {self.integer(0)})",
            lambda: f"({a} if {self.test(0)} else {b})",
            lambda: f"({a} + {self.element('single')})",
            f"np.float64((complex({a}, {b}) * (0.5 + 1j)).imag)",
        )

    def integer(self, depth=1):
        if not depth:
            return self.pick("i", "shift", lambda: f"int({self.element(self.pick('picks', 'small'))})", *self.ints[-3:])
        a, b = self.integer(depth - 1), self.integer(0)
        return self.pick(
            *(f"({a} {operator} {b})" for operator in "+-*^&"),
            f"({a} {self.pick('%', '//')} {self.pick('2', '3', '7', 'm')})",
            f"max({a}, {b})",
            lambda: f"first_above(x, {a}, {self.real(0)})",
        )

    def test(self, depth=1):
        if depth and self.chance(0.3):
            return f"({self.test(0)} {self.pick('and', 'or')} {self.test(0)})"
        return self.pick(
            lambda: f"{self.real(depth)} {self.pick('<', '>', '<=')} {self.real(0)}",
            lambda: f"{self.integer(depth)} {self.pick('<', '!=', '>=')} {self.integer(0)}",
            lambda: f"{self.integer(0)} % 3 == 0",
        )

    # Statements

    def outer_loop(self):
        self.row = self.pick("i", "i", "i", "n - 1 - i", "i - 1")
        bounds = self.pick("n", "n", "len(x)", "1, n - 1", "0, n, 2", "n - 1, -1, -1", "shift, n")
        with self.block(f"for i in range({bounds}):"):
            self.statements(self.pick(1, 1, 1, 2, 2, 3))
            if self.chance(0.1):
                self.line(f"flat[cursor] = {self.real(1)}")
                self.line(f"cursor += {self.pick(1, 2)}")
            if self.chance(0.03):
                self.line(f"if {self.test()}: break")

    def table_filling(self):
        """Each element needs neighbours, which may be old or new."""
        array = self.pick("grid", "table")

        def near():
            return f"{array}[i + {self.pick(-1, -1, -1, 0, 0, 1)}, k + {self.pick(-1, -1, 0, 0, 0, 1)}]"

        def at_edge():
            edge = f"{array}[i + {self.pick(0, 0, 1, -1)}, {self.pick(0, 0, 2, -1)}]"
            if self.chance(0.25):
                self.line(self.pick(f"{edge} = x[i]", f"y[i] = {edge}"))

        bounds = [self.pick("1, len(x) - 1", "1, len(x) - 1", "1, len(x) - 1", "len(x) - 2, 0, -1") for _ in range(2)]
        with self.block(f"for i in range({bounds[0]}):"):
            at_edge()
            with self.block(f"for k in range({bounds[1]}):"):
                self.line(
                    f"{array}[i, k] = {self.pick('min', 'max')}({array}[i, k - 1], {near()}) * 0.5 + {near()} + x[k]"
                )
            at_edge()

    def segments(self):
        """As in a sparse matrix. The bounds may fall, count from the end or leave the array."""
        starts, array = self.name(), self.pick("y", "local")
        rising = [f"np.sort(picks % len(x)).astype(np.{dtype})" for dtype in ("int64", "int32", "uint8")]
        self.line(f"{starts} = {self.pick(*rising, *rising, 'np.sort(picks)', 'picks % 9', 'np.cumsum(small % 3)')}")
        with self.block(f"for i in range({self.pick('n - 1', 'n - 1', '1, n - 1', 'shift, n - 1', 'n')}):"):
            first, last = self.pick(*[("i", "i + 1")] * 6, ("i - 1", "i"), ("i - 1", "i + 1"))
            self.line("part = np.float64(i)")
            with self.block(f"for k in range({starts}[{first}], {starts}[{last}]{self.pick('', '', '', ' + 1')}):"):
                self.line(f"part = part * 0.5 + {self.pick('x[k]', 'x[k]', f'{array}[k]', f'{array}[k - 1]')}")
                self.line(f"{array}[k] += part")
            if self.chance(0.1):
                self.line(f"{starts}[i + 1] //= 2")

    def merge(self):
        a, b, same = self.name(), self.name(), self.name()
        self.line(f"{a}, {b}, {same} = i % 3, {self.pick('0', 'picks[i] % 4')}, 0")
        with self.block(f"while {a} < m and {b} < 8:"):
            self.line(f"if small[{a}] < small[{b} + 1]: {a} += 1")
            self.line(f"elif small[{a}] > small[{b} + 1]: {b} += 1")
            self.line(f"else: {a}, {b}, {same} = {a} + 1, {b} + 1, {same} + 1")
        self.ints.append(same)

    def statements(self, count):
        for _ in range(count):
            simple = [self.define, self.define, self.store, self.update, self.tiny_array]
            nested = [self.branch, self.inner_for, self.inner_for, self.inner_while, self.scratch, self.whole_rows]
            nested += [self.random.choice([self.two_rows, self.two_rows, self.guarded, self.guarded, self.merge])]
            self.pick(*simple, *nested * (self.depth < 4 and len(self.lines) < 9))
        self.pick(self.store, *[self.gather] * len(self.gathers))

    def define(self):
        name, is_float = self.name(), self.chance(0.7)
        self.line(f"{name} = {self.real() if is_float else self.integer()}")
        (self.floats if is_float else self.ints).append(name)

    def update(self):
        if self.floats:
            self.line(f"{self.pick(*self.floats)} {self.pick('=', '+=', '*=')} {self.real(1)}")

    def store(self):
        array = self.pick(*self.writes)
        if array == "table" and self.columns and self.chance(0.3):
            self.line(f"table[i, {self.columns[0]}] = table[{self.columns[0]}, i] = {self.real(1)}")
        elif array == "flat" and self.columns:
            self.line(f"flat[i * m + {self.columns[-1]}] = {self.real(1)}")
        elif array in ("marks", "small"):
            self.line(f"{self.element(array)} = {self.integer()} % {300 if self.chance(self.mischief) else 100}")
        else:
            self.line(f"{self.element(array)} {self.pick('=', '=', '+=')} {self.real()}")

    def gather(self):
        name = self.name()
        self.line(f"{name} = {self.pick(self.real, lambda: f'np.floor({self.real(0)})')}")
        self.line(self.pick(*self.gathers).format(real=name, integer=self.integer(), test=self.test(0)))

    def branch(self):
        if self.chance(0.08):
            self.line(f"if {self.real(0)} > 1.9: raise ValueError(f'at {{i}} of {{n}}')")
            return
        if self.chance(0.2):
            self.line(f"if {self.test()}: {self.pick('continue', 'break') if self.columns else 'continue'}")
            return
        for heading in (f"if {self.test()}:", "else:")[: self.pick(1, 2)]:
            with self.block(heading):
                self.statements(self.pick(0, 1))

    def inner_for(self):
        name = self.name()
        self.define()
        bounds = self.pick("m", "m", "n", "3", "i", "i + 1, n", "picks[i] % 6", "m - 1, -1, -1", "abs(picks[i]), n, 5")
        with self.block(f"for {name} in range({bounds}):"):
            self.ints.append(name)
            self.columns.append(name)
            self.statements(self.pick(0, 0, 1))
            self.update()

    def inner_while(self):
        steps, value = self.name(), self.name()
        self.line(f"{steps}, {value} = 0, {self.real(1)}")
        self.ints.append(steps)
        with self.block(f"while {steps} < {self.pick('9', 'm', 'i')} and abs({value}) < 3:"):
            self.line(f"{steps}, {value} = {steps} + 1, {value} * 1.25 + {self.real(0)}")
            if self.chance(0.4):
                self.statements(0)
        self.floats.append(value)

    def tiny_array(self):
        name, result = self.name(), self.name()
        self.line(f"{name} = {self.pick(lambda: f'np.array([{self.real(0)}, {self.real(1)}, 2.0])', 'x[1:4] * i')}")
        self.line(f"{result} = {self.pick(name, f'{name} + 1')}")
        steps = ["{0} = {0}[::-1] * 0.5 + {2}", "{0}[i % 3] += 1", "{0} *= 1.5", "if {3}: {0} = {0} - 1", "{1}[1] += 3"]
        with self.block(f"for _ in range({self.pick('2', 'm', 'picks[i] % 4')}):"):
            for step in self.random.sample(steps, self.pick(1, 2)):
                self.line(step.format(name, result, self.real(0), self.test(0)))
        self.line(f"{result} = {self.pick(f'{name}[1]', f'{name}[i % 3]', f'{name}[2] * {name}.argmax()')}")
        self.floats.append(result)
        if "grid" in self.writes and self.chance(0.5):
            self.line(f"grid[{self.own()}, 1:4] = {name}")

    def scratch(self):
        name, result = self.pick(self.name, self.name, "scratch"), self.name()
        if name != "scratch":
            self.line(f"{name} = np.{self.pick('zeros(5)', 'ones(m + 4)', 'zeros(5, np.float32)', 'zeros(i + 5)')}")
        filling = f"for k in range({self.pick(5, 5, 4)}): {name}[k] {self.pick('=', '=', '+=')} {self.real(1)} + k"
        with self.block(f"if {self.test(0)}:") if self.chance(0.15) else contextlib.nullcontext():
            self.line(filling)
        if self.chance(0.5):
            self.line(f"if {self.test(0)}: {name}[picks[i] % 5] = {self.real(0)}")
        self.line(f"{result} = np.float64({name}[{self.pick('4', 'i % 5', 'picks[i] % 5')}])")
        self.floats.append(result)

    def two_rows(self):
        old, new, result = self.name(), self.name(), self.name()
        self.line(f"{old}, {new} = {self.pick('np.arange(len(x)) * 0.5', 'x.copy()', 'x + i')}, np.zeros(len(x))")
        with self.block(f"for _ in range({self.pick('3', '3', 'm', 'i % 3')}):"):
            self.line(f"for k in range(1, len(x)): {new}[k] = min({old}[k - 1], {new}[k - 1]) * 0.5 + {self.real(0)}")
            self.line(f"{old}, {new} = {new}, {old}")
        self.line(f"{result} = {old}[{self.pick('-1', 'i')}]")
        self.floats.append(result)

    def guarded(self):
        place, result = self.name(), self.name()
        self.line(f"{place} = {self.pick('i', '-i', '2 * i')} + {self.pick('shift', '-3', *self.columns)}")
        test = self.pick("0 <= {0} < n", "not ({0} < 0 or {0} >= n)", "{0} != 5 and n > {0} and {0} > -1").format(place)
        self.line(f"{result} = x[{place}] / {self.real(0)} if {test} else x[0]")
        self.floats.append(result)

    def whole_rows(self):
        array = self.pick("grid", "table")
        if array in self.writes:
            self.line(f"{array}[{self.own()}] {self.pick('=', '+=')} x * {self.real(0)}")
        else:
            self.line(f"{(name := self.name())} = ({array}[{self.index()}] - x)[x.argmin()]")
            self.floats.append(name)


GATHERS = [
    "total += {real}",
    "if {test}: total -= {real}",
    "best = min(best, {real})",
    "best = max({real}, best)",
    "if {real} > best: best, at = {real}, {integer}",
    "if {test} and {real} < best: best, at = {real}, i",
    "if {real} <= best: best, at = {real}, i",
    "count += {integer}",
    "if {test}: count += 1",
    "count = max(count, {integer})",
    "if {integer} < count: count, at = {integer}, i",
    "bits ^= {integer}",
    "if {test}: seen = True",
    "if {test}: at = 5",
    "at = {integer}",
    "found.append({real})",
    "if {test}: found.append({real})",
    "bins[{integer} % 8] += 1",
    "if {test}: bins[int(min(np.float64(7), abs({real})))] += {integer}",
    "local[{integer} % 9] += 2",
    "local[i] = {real} + local[shift]",
]


def arguments(seed, variant):
    """The same shapes for a seed. Variant 1 may have arrays that overlap, are strided, or repeat their elements."""
    length = random.Random(seed).choice([9, 16, 33, 37, 70])
    rng = np.random.default_rng([seed, variant])
    memory = rng.uniform(-2, 2, 3 * length)
    memory[rng.integers(0, len(memory), 6)] = [0.0, -0.0, 1.0, 1.0, -0.0, np.nan if seed % 5 == 0 else 0.0]
    x, y, grid = memory[:length], memory[2 * length :], rng.uniform(-2, 2, (length, length))
    layout = rng.integers(8) if variant == 1 else None
    if layout in (0, 1, 2, 3):
        y = (x, memory[1 : length + 1], x[::-1], memory[length::2])[layout]
    elif layout == 4:
        x = grid[length // 2]
    elif layout == 5:
        grid = grid.T
    elif layout == 6:
        y = np.lib.stride_tricks.as_strided(y, strides=(0,))
    picks, single = rng.integers(-length, length, length), rng.uniform(-2, 2, length).astype(np.float32)
    sizes = [length - rng.integers(3) * (variant > 0), rng.integers(1, 9), rng.integers(0, 4)]
    if seed % 3:
        sizes = [length, 1 + seed % 8, seed % 4]  # which are compiled in
    return x, y, grid, picks, single, rng.integers(0, 9, length).astype(np.uint8), *map(int, sizes)
