"""Native code reads CPython's objects directly. These change how the objects are laid out while it runs."""

import array
import contextlib
import heapq
import sys

import pytest

from tests.native.comparing import run_script
from tests.objects.harness import ROUNDS, assert_same


class Bag:
    pass


def attributes_in_many_orders():
    seen = []
    for step in range(90):
        bag = Bag()
        if step & 1:
            bag.p, bag.q = step, 2.0
        else:
            bag.q, bag.p = step, 3.0
        if step % 3 == 0:
            del bag.p
            bag.r, bag.p = 1, 4
        if step % 5 == 0:
            vars(bag)["early"] = 0
        for number in range(step % 45 if step % 7 == 0 else 0):
            setattr(bag, f"k{number}", number)
        bag.late = step + 0.5
        kept = bag.late if step % 4 else None
        bag.late += 1
        bag.q += 1000
        seen.append((kept, bag.late, bag.q, list(vars(bag).items())))
    return seen


def change(instance, step, derived):
    if step == 10:
        vars(instance)["size"] = lambda: 11
    elif step == 12:
        del instance.size
    elif step == 14:
        instance.__class__ = derived
    elif step == 16:
        instance.__dict__ = {"count": 2000, "shared": 9}
    elif step == 18:
        derived.shared = 3


def an_instance_changes(base=type("Base", (), {"shared": 1, "size": lambda self: 1})):  # noqa: B008
    derived, instance, seen = type("Derived", (base,), {"size": lambda self: 5}), base(), []
    instance.count = 1000
    for step in range(20):
        instance.count += 1
        seen.append((instance.count, instance.size(), instance.shared, derived.shared))
        change(instance, step, derived)
    return seen


class Record:
    colour = "none"


def attributes_with_computed_names():
    vars(Record())["".join(["col", "our"])] = None
    records = [Record() for _ in range(3)]
    records[-1].colour = "red"
    return [record.colour for record in records]


def a_literal_is_the_same_object_everywhere(mode="automatic"):
    usual = "automatic"
    return mode is usual


def ranges_and_typed_arrays():
    seen = []
    for numbers in (range(5), range(9, -9, -4), range(2**63 - 3, 2**63 - 1), range(2**63 - 1, 2**63 + 1), range(0)):
        iterator = iter(numbers)
        seen += [(number, next(iterator, None)) for number in iterator]
    for letter in "dilqfB":
        cells = array.array(letter, [1, 2])
        for value in (7, -3, 2**31, 2.5, True, 2**63):
            with contextlib.suppress(OverflowError, TypeError):
                cells[-1] = value
            seen.append(cells[1])
    return seen


class Wiping:
    def __init__(self, target):
        self.target = target

    def wipe(self, other=None):
        self.target.clear()
        return False

    __del__ = __eq__ = __lt__ = __add__ = wipe

    def __index__(self):
        return int(self.wipe())


def an_operand_is_dropped_by_its_container():
    seen = []
    for step in range(3):
        rows = [[step + 0.5]]
        seen.append((rows[0], Wiping(rows) == 1, len(rows)))
        rows = [[step + 0.25]]
        seen.append(rows[0][Wiping(rows)])
        rows = [str(step) * 3]
        seen.append((rows[0], Wiping(rows) + rows[0]))
        rows = [[1]]
        rows[0][0] = Wiping(rows)
        rows[0][0] = step * 1.5
        rows += [Wiping(rows), Wiping(rows), Wiping(rows)]
        with contextlib.suppress(RuntimeError):
            heapq.heappop(rows)
        seen.append(len(rows))
    return seen


@pytest.mark.parametrize(
    "function",
    [
        attributes_in_many_orders,
        attributes_with_computed_names,
        a_literal_is_the_same_object_everywhere,
        an_instance_changes,
        ranges_and_typed_arrays,
        an_operand_is_dropped_by_its_container,
    ],
)
def test_native_code_follows_the_changes(function):
    assert_same(function, [tuple] * ROUNDS, "native")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="later strings keep no wide copy")
def test_strings_are_read_after_the_empty_one_has_gained_a_wide_copy(tmp_path):
    source = """
        import ctypes
        ctypes.pythonapi.PyUnicode_AsUnicode(ctypes.py_object(""))
        static = to_static(lambda text: sum(ord(letter) for letter in text))
        print(static("abc" * 9000), "object code" in static.explain())
    """
    assert run_script(tmp_path, source).split() == [str(294 * 9000), "True"]
