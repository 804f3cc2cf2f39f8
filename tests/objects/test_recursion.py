"""Recursion goes as deep as Python's limit allows, and no deeper, whatever the size of the thread's stack."""

import subprocess
import sys

import pytest

from tests.objects.harness import object_code

# From 3.14 on, Python's own parser needs more.
SMALLEST = 2**16 if sys.platform == "linux" and sys.version_info < (3, 14) else 2**17
SCRIPT = """\
import sys, threading
from dy2static import to_static

@to_static
def decorated(items, left):
    return 0 if left == 0 else 1 + decorated(items, left - 1)

def helper(items, left):
    return first_met_at_the_bottom(items) if left == 0 else 1 + helper(items, left - 1)

def first_met_at_the_bottom(items):
    return sum([len([[(lambda: (((a + 1) * 2,),))() for a in items] for b in items]) for c in items])

@to_static
def through_a_helper(items, left):
    return helper(items, left)

def outcome(function, depth):
    try:
        return function([], depth)
    except RecursionError:
        return "too deep"

def run():
    for limit, depths in ((1000, (900, -1, 900, 1100)), (100_000, (60_000, 10))):
        sys.setrecursionlimit(limit)
        for function in (decorated, through_a_helper):
            print(*(outcome(function, depth) for depth in depths), "object code" in function.explain())

threading.stack_size(int(sys.argv[1]))
thread = threading.Thread(target=run)
thread.start()
thread.join()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there a thread keeps to its own stack")
@pytest.mark.parametrize("stack_size", [SMALLEST, 2**23])
def test_only_pythons_limit_ends_a_recursion(stack_size, tmp_path):
    (script := tmp_path / "recursing.py").write_text(SCRIPT)
    ran = subprocess.run([sys.executable, script, str(stack_size)], capture_output=True, text=True, check=False)
    wanted = ["900 too deep 900 too deep True"] * 2 + ["60000 10 True"] * 2
    assert (ran.stdout.splitlines(), ran.stderr, ran.returncode) == (wanted, "", 0)


def odd_depths(left):
    if left == 0:
        return 0
    below = odd_depths(left - 1)
    return below + 1 if left % 2 else below


def test_the_way_back_from_a_first_deep_call_is_not_compiled_again_and_again():
    code = object_code(odd_depths, "native")
    assert code.call(800) == 400
    (function,) = code.linker.functions.values()
    assert len(function.versions) <= 2
