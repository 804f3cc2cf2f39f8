"""Random programs on outside lists, dicts, strings and objects that share their items, with recursion and exceptions.

For a long run, set `DY2STATIC_TEST_PROGRAMS` to the number of programs, and `DY2STATIC_TEST_SEED` to the first seed.
"""

import functools
import gc
import os
import random
import textwrap
import types

import numpy as np
import pytest

from dy2static import to_static
from tests.generated.test_generated_programs import load
from tests.objects.harness import observe

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "36"))
FIRST_SEED = int(os.environ.get("DY2STATIC_TEST_SEED", "0"))
USUAL = [[0, 1, 2, 3, 7, -1, -4, 300, 1000], [0.5, -2.0, 3.25, 0.0, 1e3]]
ODD = [True, False, 2**31, 2**62, -(2**63), 2**70, 1e308, 5e-324, -0.0, float("inf"), float("nan")]
ODD += [np.float64(1.5), np.int64(3), np.True_, np.float32(2), None]

HEAD = """\
import collections, heapq, math, weakref

ALIVE = weakref.WeakSet()

class Node:
    def __init__(self, key, link=None):
        self.key, self.link = key, link
        ALIVE.add(self)
    def bump(self, by=1):
        self.key += by
        return self.key
    @property
    def double(self):
        return self.key * 2

class Other(Node):
    def bump(self, by=2):
        return super().bump(-by)

def depth(node, left):
    return 0 if node is None or left == 0 else 1 + height(node.link, left - 1)

def height(node, left):
    return depth(node, left)

def split(items):
    if len(items) < 2:
        return items
    return split(items[len(items) // 2 :]) + split(items[: len(items) // 2])

def pairs(items, limit=9):
    for place, item in enumerate(items[:limit]):
        if item:
            yield place, item

def f(xs, rows, table, text, nodes):
    a, b, c, s, row, node = xs[0], xs[1], 1, "", rows[0], nodes[0]
    heap, members, queue, i = [], set(), collections.deque(), 0
    def counted(by):
        nonlocal c
        c += by
        return c
"""
NUMBERS = [
    *["a", "b", "i", "c", "2", "-3", "0.5", "xs[i]", "xs[-1]", "row[{k}]", "rows[{k}][{k}]", "node.key", "len({l})"]
    * 3,
    *[f"({{n}} {sign} {{n}})" for sign in ("+", "-", "*", "+", "-", "/", "//", "%", "<", "==", ">=", "and", "or")] * 2,
    *[
        "({k} & {k})",
        "({k} << i)",
        "({k} >> 1)",
        "({k} ^ -5)",
        "(i ** 3)",
        "(xs[i] ** 2)",
        "(-{n})",
        "abs({n})",
        "(not {n})",
    ],
    *["min({n}, {n})", "max({l}, default={n})", "sum({l})", "sum(v * {n} for v in {l})", "any(v > {n} for v in {l})"],
    *["table.get({t}, {n})", "table['a']", "table.get({k}, 0)", "({t} in table)", "({n} in members)", "({n} in {l})"],
    *[
        "ord(text[{k}])",
        "len({t})",
        "({t} == {t})",
        "({t} < {t})",
        "({t} in text)",
        "int({n})",
        "float({n})",
        "round({n})",
    ],
    *["node.bump()", "nodes[{k}].bump(by={n})", "node.double", "depth(node, 5)", "counted({n})", "math.sqrt({n})"],
    *[
        "({n} if {n} else {n})",
        "({n} < {n} <= {n})",
        "(b := {n})",
        "math.floor({n})",
        "divmod({k}, 3)[1]",
        "(node.link is None)",
    ],
]
PARTS = {
    "n": NUMBERS,
    "k": ["i", "0", "1", "-1", "i % 3", "(i - 2)"],
    "t": ["s", "text[{k}]", "text[{k} : i]", "'a'", "(s + text[i])", "f'{{i}}é'", "''.join(ch for ch in text[:3])"],
    "l": [
        "xs",
        "row",
        "rows[{k}]",
        "xs[{k}:]",
        "[{n}, {n}]",
        "[v + {n} for v in row if v]",
        "split(row[:6])",
        "row[::-1]",
    ],
}
PARTS["l"] += ["[v for _, v in pairs(row)]"]
SIMPLE = [
    *["a = {n}", "b = {n}", "a += {n}", "xs[{k}] = {n}", "row[{k}] += {n}", "node.key = {n}", "a, b = b, {n}"] * 2,
    *[
        "xs[i], xs[0] = xs[0], xs[i]",
        "row = {l}",
        "rows[{k}] = row",
        "row.append({n})",
        "a = row.pop()",
        "a, *row = {l}",
    ],
    *[
        "table[{t}] = {n}",
        "table[{k}] = table.get(i, 0) + {n}",
        "table.pop({t}, None)",
        "table['rows'] = row",
        "del row[0]",
    ],
    *[
        "s += text[i]",
        "s = {t}[:9]",
        "node = node.link or nodes[{k}]",
        "node.link = Node({n}, node)",
        "node = nodes[{k}]",
    ],
    *[
        "heapq.heappush(heap, ({n}, i))",
        "a = heapq.heappop(heap)[0] if heap else 0",
        "members.add({k})",
        "node.extra = row",
    ],
    *["queue.append({n})", "b = queue.popleft() if queue else b", "print({n})", "assert {n}, {t}", "a, b = {l}[:2]"],
]
COMPOUND = [
    "if {n}:\n{}\nelse:\n{}",
    "if {n} > {n}:\n{}",
    "for b in {l}[:4]:\n{}",
    "for b, ch in zip(xs, text[:3]):\n{}\n    if {n}: break\nelse:\n{}",
    "for _, b in pairs({l}, 3):\n    if {n}: continue\n{}",
    "try:\n{}\nexcept (ArithmeticError, LookupError) as error:\n    print(type(error))\n{}",
    "try:\n{}\n    if {n}: continue\nfinally:\n{}",
    "if i == 4 and {n}:\n    return {l}, node",
]


class Writer:
    def __init__(self, seed):
        self.rng, self.depth = random.Random(seed), 0

    def __getitem__(self, kind):
        self.depth += 1
        options = [each for each in PARTS[kind] if self.depth < 3 or "{" not in each.replace("{{", "")]
        text = self.rng.choice(options).format_map(self)
        self.depth -= 1
        return text

    def block(self, count, depth):
        return textwrap.indent("\n".join(self.statement(depth) for _ in range(count)), "    ")

    def statement(self, depth):
        if depth == 0 or self.rng.random() < 0.65:
            return self.rng.choice(SIMPLE).format_map(self)
        first, *others = self.rng.choice(COMPOUND).split("{}")
        return first.format_map(self) + "".join(self.block(2, depth - 1) + each.format_map(self) for each in others)

    def program(self):
        body = f"try:\n{self.block(4, 2)}\nexcept (TypeError, ValueError, IndexError):\n    if i == 5: raise"
        loop = (
            f"for i in range(len(xs)):\n{textwrap.indent(body, '    ')}\nreturn a, b, c, s, row, heap, members, queue\n"
        )
        return HEAD + textwrap.indent(loop, "    ").replace("for v in row if v]", "for v in row[:9] if v]")


def arguments(module, seed, oddness):
    rng = random.Random(seed)
    usual = USUAL[seed // 10 % 2]

    def numbers(count):
        picked = [rng.choice(ODD if rng.random() < oddness else usual) for _ in range(count)]
        return [each * 1 if type(each) in (int, float) else each for each in picked]  # which nothing else refers to

    rows = [numbers(4) for _ in range(3)]
    nodes = [rng.choice([module.Node, module.Other if oddness else module.Node])(key) for key in numbers(3)]
    nodes[0].link = nodes[1]
    text = "".join(rng.choices("abc" + "é√😀" * bool(oddness), k=8))
    table = dict(zip(["a", "b", 1][: 2 + bool(oddness)], numbers(3)))
    return numbers(6), rng.choices(rows, k=6), table, text, rng.choices(nodes, k=6)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + PROGRAMS))
def test_compiled_code_does_what_python_does(seed, tmp_path):
    while True:  # a walrus may not stand everywhere
        try:
            compile(source := Writer(seed).program(), "program", "exec")
            break
        except SyntaxError:
            seed += 10**6
    module = types.SimpleNamespace(**load(source, tmp_path).__globals__)
    compiled, file = to_static(module.f, backend="numpy" if seed % 3 else "native"), module.f.__code__.co_filename
    for turn, oddness in enumerate([0, 0.15, 0]):
        make = functools.partial(arguments, module, seed * 10 + turn, oddness)
        assert observe(compiled, make(), file) == observe(module.f, make(), file), source
    assert compiled.cache_info().misses == 1 and "object code" in compiled.explain()
    gc.collect()
    assert not module.ALIVE, source
