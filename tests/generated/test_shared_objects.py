"""Random programs in which lists and objects are stored, chosen and changed under several names."""

import os
import random

import numpy as np
import pytest

from dy2static import to_static
from tests.generated.test_generated_programs import load

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "8"))
HEAD = """
class Box:
    def __init__(self, count, items):
        self.count, self.items, self.link = count, items, None

def f(data):
    p, q, total = [1], [2, 3], 0
    a, b = Box(0, p), Box(1, [])
    rows, boxes, table = [[4] for _ in range({size})], [Box(n, [n]) for n in range({size})], {{}}
    for k in data:
        k = int(k)
"""
TAIL = """
    fields = [(box.count, box.items, box.link and box.link.count) for box in boxes]
    return p, q, total, rows, table, fields, a.count, b.items
"""
PARTS = {
    "number": ["k", "total % 7", "len({list})", "{box}.count", "sum({list}) % 5"],
    "list": ["p", "q", "rows[k % len(rows)]", "rows[-1]", "{box}.items", "table.get(k % 3, q)"],
    "any_list": ["{list}", "{list}", "[]", "[{number}]", "{list}[1:]", "({list} if {test} else [k])"],
    "box": ["a", "b", "boxes[k % len(boxes)]", "boxes[0]"],
    "any_box": ["{box}", "{box}", "Box({number}, {any_list})", "({box}.link or a)"],
    "test": ["k % 2", "k > 3", "{number} < 2", "{box}.link is None", "{number} in {list}"],
    "statement": [
        *("p = {any_list}", "q = {any_list}", "a = {any_box}", "b = {any_box}", "total += {number}"),
        *("{list}.append({number})", "{list}.insert(0, k)"),
        *("rows.append({any_list})", "rows[k % len(rows)] = {any_list}", "table[k % 3] = {any_list}"),
        *("boxes.append({any_box})", "boxes[k % len(boxes)] = {any_box}", "{box}.count += k"),
        *("{box}.items = {any_list}", "{box}.link = {any_box}", "{box}.link = None"),
        "r = {list}\nif r:\n    r[0] += r.pop() if len(r) > 1 else 1",
    ],
}


class Picks(dict):
    def __init__(self, rng):
        self.rng = rng

    def __missing__(self, kind):
        return self.rng.choice(PARTS[kind]).format_map(self)


def source_for(seed):
    picks, lines = Picks(random.Random(seed)), []
    for _ in range(picks.rng.randint(2, 5)):
        statement = picks["statement"].splitlines()
        is_guarded = picks.rng.random() < 0.4
        lines += [f"if {picks['test']}:", *(f"    {line}" for line in statement)] if is_guarded else statement
    return HEAD.format(size=picks.rng.choice([2, 6])) + "".join(f"        {line}\n" for line in lines) + TAIL


@pytest.mark.parametrize("seed", [*range(PROGRAMS), 112, 957])  # in those, copies come to hold copies
def test_agrees_with_python(seed, tmp_path):
    function = load(source_for(seed), tmp_path)
    compiled = to_static(function, backend="native" if seed % 4 == 0 else "numpy")
    for data in np.random.default_rng(seed).integers(0, 8, (3, 9)):
        assert compiled(data) == function(data)
    assert compiled.cache_info().misses == 1
