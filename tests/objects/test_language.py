"""Each program runs as object code on its inputs, twice over, and must do all that Python does."""

# ruff: noqa: B007, B023, F821
import array
import collections
import contextlib
import copy
import dataclasses
import functools
import heapq
import math
import sys
import typing

import numpy as np
import pytest

from tests.objects.harness import assert_same

PROGRAMS = []
COUNT = 0
NUMBERS = [
    0,
    1,
    -7,
    2**31,
    2**53 + 1,
    2**63 - 1,
    -(2**63),
    2**80,
    True,
    0.0,
    -0.0,
    2.5,
    -1e308,
    5e-324,
    math.inf,
    math.nan,
]
NUMBERS += [np.float64(0.1), np.float64("inf"), np.int64(-3), np.int64(2**62), np.True_, np.float32(3), "a", None]


def program(*inputs):
    return lambda function: PROGRAMS.append(pytest.param(function, inputs, id=function.__name__))


@program([1, 2], [0.5, 2.0], NUMBERS)
def every_operator_on_every_pair(values):
    operators = [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a / b, lambda a, b: a // b, lambda a, b: a % b]
    operators += [lambda a, b: a < b, lambda a, b: a == b, lambda a, b: a & b, lambda a, b: a ^ b, lambda a, b: a >> b]
    operators += [lambda a, b: (-a, abs(b), not a), lambda a, b: (+a) ** 2, lambda a, b: (min(a, b), max(a, b))]
    operators += [
        lambda a, b: (+a) * (+b),
        lambda a, b: a << 40,
        lambda a, b: (divmod(a, b), int(a), round(b), float(a)),
    ]
    operators += [lambda a, b: (math.hypot(a, b), math.floor(a), math.sqrt(b)), lambda a, b: math.log(a) + math.exp(b)]
    results = []
    for operator in operators:
        for a in values:
            for b in values:
                try:
                    results.append(operator(a, b))
                except (ArithmeticError, TypeError, ValueError) as error:
                    results.append(str(error))
    return results


@program(10, 300, 3000)
def an_int_outgrows_the_machine_in_a_loop(count):
    product, total = 1, 0
    for i in range(1, count):
        product = product * i % 10**40
        total += i if i % 100 else 0.5
    return product, total


@program(1.0, math.inf)
def a_nan_is_found_only_as_itself(x):
    made = x - x
    alias = made
    return alias in [made], x - x in [made], [made] == [alias], {made: 1}.get(alias)


@program([1000.5, 2000.5], [1000, 2000])
def a_number_that_is_shared_is_not_overwritten(items):
    kept, snapshots = items[0], []
    for _ in range(3):
        items[0] += 1
        items[1] += 1
        snapshots.append(items[:])
    return kept, snapshots


@program((0, 5, 1), (5, -5, -2), (2**63 - 2, 2**63 + 2, 1), (True, np.int64(4), 1), (0, 3, 0), (0, 2.0, 1))
def ranges(start, stop, step):
    return (
        [i for i in range(start, stop, step)],
        [i for i in reversed(range(start, stop))],
        [i for i in range(3, -1, -1)],
    )


@program([1, 2, 3], ((4, 5),), "héé", b"ab", {1: 2}, {3}, np.arange(4), np.ones((2, 2)), np.array(1), 5)
def iteration(items):
    return [(i, a, b) for i, (a, b) in enumerate(zip(items, items), 1)], sorted(str(each) for each in items)


@program([1, 2, 3, 4, 5, 6])
def a_list_changes_under_its_loop(items):
    for item in items:
        if item % 2:
            items.remove(item)
        elif item < 20:
            items.append(item * 4)


@program({"a": 1, "b": 2})
def a_dict_changes_under_its_loop(table):
    for key in table:
        table[key * 2] = 0


@program([1, 2], "ab", [1], [1, 2, 3], np.arange(2), {1: 2, 3: 4}, None)
def unpacking(items):
    first, *rest = items
    a, b = items
    (a, b), c = (b, a), [*items, *rest]
    return a, b, c, {*items}, {**{first: 1}, "k": 2}


@program(3, 40)
def keys_of_mixed_classes(count):
    table, members = {1.0: "float", -1: "m", -2: "n", 2**61: "far", "x": 0}, {True, 2.0, -1, 2**61 - 1}
    found = [(table.get(i), i in table, i in members) for i in range(-count, count)]
    for i in range(count):
        table[i] = i * 1000
        table["x"] += 1
    return found, table, table[np.int64(1)], table[True]


@program("ab", "é😀b", "")
def strings(text):
    built, earlier = "", []
    for i, character in enumerate(text * 3):
        built += character + str(i)
        built = built + "-"
        earlier += [built] * (i == 2)
    return built, earlier, text[1:], text[-5:1], text[::-1], f"{text!r:>{len(text) + 4}}|{1 / 3:.2f}", ord(text[-1])


@program((array.array("d", [1, 2]), bytearray(b"ab"), collections.deque([1], 2)))
def buffers(cells, raw, queue):
    for i in range(4):
        cells[i % 2] += raw[i % 2]
        queue.appendleft(raw[0])
        raw[0] += 50


@program(np.zeros((2, 3)), np.zeros((2, 3), int), np.zeros((2, 3), bool), np.zeros((3, 3), np.uint8).T, np.zeros(2))
def elements_of_arrays(grid):
    for i in range(2):
        for j in range(-3, 3):
            grid[i, j] += i > j
            grid[i][j] = grid[i, j - 1 if j > 0 else 0] + 1.5
    return grid[1, 1], grid[True, 0], grid[2, 7]


@program(0, 1, 2, 3, 4)
def exceptions(way):
    log = []
    for turn in range(2):
        try:
            try:
                log.append([1, 0][way] // way)
                continue
            except ZeroDivisionError as error:
                log.append(sys.exception() is error)
                raise ValueError("wrapped") from error
            except IndexError:
                if way == 2:
                    raise
                if way == 3:
                    return log
                {}[way]
            finally:
                log.append("finally")
        except (ValueError, IndexError) as outer:
            log.append(outer)
        else:
            log.append("else")
    return log, sys.exception(), outer


@program(0, 1, 2)
def managers(way):
    log = []

    @contextlib.contextmanager
    def noting(name):
        try:
            yield name
        finally:
            log.append(name)

    for _ in range(2):
        with noting("a") as a, contextlib.suppress(ZeroDivisionError), noting("b"):
            log.append(1 / way)
            if way == 1:
                break
            return log, a
    with way:
        pass


@program(0, 3)
def scopes(count):
    global COUNT
    COUNT = 0
    total = x = 0

    def add(amount: int, /, *more, twice=False, **named) -> int:
        nonlocal total
        total += amount * (1 + twice) + sum(more) + len(named)
        return total

    late = [lambda: x for x in range(count)]
    early = [lambda x=x: x for x in range(count)]
    for i in range(count):
        COUNT += total + add(i) + add(*[i, 2], **{"k": 1}) + add(1, twice=True) + (total := total + 1)
    del x
    return [f() for f in late + early], COUNT, add.__qualname__, add.__annotations__, late[:1], i


@program(0, 1, 2, 3)
def bad_calls(way):
    def two(a, b=1, *, c):
        return a

    return [lambda: two(1), lambda: two(1, 2, 3, c=1), lambda: two(1, a=2, c=3), lambda: way()][way]()


@program([3, 1, 3.0], [], [[2], [1]])
def builtins_that_loop(items):
    lengths = (
        sum(1 for _ in items),
        any(each == 1 for each in items),
        all(each for each in items),
        set(str(each) for each in items[:1]),
    )
    first = next((each for each in items if each != 3), None), dict((i, each) for i, each in enumerate(items))
    return (
        lengths,
        first,
        max(items, key=lambda each: str(each), default=0),
        min(items, key=None),
        min(each for each in items),
    )


@program([], [[1]])
def stop_iteration_leaves_no_generator(rows):
    return list(next(iter(row[1:])) for row in rows), next(row for row in rows)


def evens(limit, step=2):
    for i in range(0, limit, step):
        if i > 6:
            return
        yield i, 10 // (i - 5)
    yield from [(-1, -1)]


@program(3, 6, 20)
def generators(limit):
    def doubled(pairs):
        for a, _ in evens(pairs):
            yield a * 2

    log = []
    for a, b in evens(limit):
        try:
            for c in doubled(a + 1):
                if c == 4:
                    break
                log.append(b // c)
        except ZeroDivisionError:
            continue
    else:
        log.append("else")
    lazy = evens(limit)
    return log, sum(doubled(limit)), next(lazy), list(lazy), [a for a, _ in evens(step=1, limit=limit)]


class Point(typing.NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Body:
    mass: float
    speed: float = 0.0
    kind = "body"

    def push(self, force):
        self.speed += force / self.mass
        self.__pushed = True
        return self

    @property
    def momentum(self):
        return self.mass * self.speed

    def parts(self):
        yield self.mass
        yield self.speed


class Heavy(Body):
    def push(self, force):
        return super().push(force / 2)


class Slotted:
    __slots__ = ("a", "b")


@program([Body(1.0)], [Body(2.0), Heavy(4)], [Body(0)])
def objects(bodies):
    made, slotted = [Heavy(1.5), Body(speed=1, mass=2)], Slotted()
    for i, body in enumerate((bodies + made) * 2):
        slotted.a = Point(i, body.push(i).momentum)
        body.note = body.kind, sum(body.parts())
        if i == 3:
            body.kind, body.push = "own", lambda force: made[0]
    x, _ = slotted.a
    del bodies[0].note
    return x, slotted.a.y, [list(vars(each)) for each in made], bodies and slotted.b


class Vector:
    ORIGIN = 0

    def __init__(self, *parts):
        self.parts = dict(enumerate(parts))

    def __getitem__(self, key):
        return self.parts.get(key, Vector.ORIGIN)

    def __setitem__(self, key, value):
        self.parts[key] = value

    def __add__(self, other):
        return Vector(self[0] + other[0]) if isinstance(other, Vector) else NotImplemented

    def __mul__(self, other):
        return Vector(self[0] * other)


class Polite(Vector):
    def __radd__(self, other):
        return "mine first"


@program(Vector(1), Vector(2.5), Polite(1), 3)
def operators_of_a_class(other):
    vector = Vector(1.0)
    for i in range(4):
        vector[i, 1] = vector[i - 1, 1] + 1
        vector[0] += (vector * i)[0]
    return vector, vector + other


@program(3, 60)
def attributes_that_instances_gain_late(count):
    class Cell:
        pass

    cells, indices = [Cell() for _ in range(count)], range(count, 0, -3)
    for cell in cells:
        cell.a, cell.b, cell.c, cell.d = 1.5, 1000, [], 0
    vars(cells[0])["e"] = vars(cells[1]).pop("d")
    for i in indices:
        for cell in cells[2:] + cells[:1]:
            cell.a, cell.b, cell.c, cell.d = cell.a + i, cell.b + cell.d, [cell.a], cell.b
    return [vars(cell) for cell in cells], count > 3 and cells[1].d


@program(*[(array.array(code, [1, 2]), step) for code in "dilB" for step in (3, 2**30, math.nan)])
def typed_arrays(cells, step):
    for i in range(-2, 2):
        cells[i] += step
    return cells[0], [cell for cell in cells]


@program(4, 200)
def a_class_changes_while_it_is_used(count):
    class Counter:
        step = 1

        def value(self):
            return self.step

    counter, seen = Counter(), 0
    for i in range(count):
        seen += counter.value()
        if i == count // 2:
            Counter.step = property(lambda self: 100)
        if i == count - 2:
            Counter.value = lambda self: -1
    return seen, Counter.__qualname__


@program(1, "x", [1, 2], {"k": 3}, Point(0, 5), None, 9)
def matching(subject):
    import os.path as paths

    match subject:
        case 1 | "x" as which:
            return which, paths.sep
        case Point(x=0, y=y):
            return y
        case [first, *rest] if first:
            return first, rest
        case {"k": value}:
            return value
        case None:
            return "none"
    return "other"


@program([5, 1, 4, 1, 3], [(1, "b"), (1.0, "a"), (0.5, "c"), (1, "a")], [1, "a"])
def heaps(items):
    heap = []
    for item in items * 3:
        heapq.heappush(heap, item)
    return [(heapq.heappop(heap), heap[:]) for _ in range(len(heap) + 1 - len(items) % 2)]


@program(6, 14)
def mutual_recursion(n):
    def even(k):
        return k == 0 or odd(k - 1)

    def odd(k):
        return k != 0 and even(k - 1)

    def fibonacci(k):
        return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)

    return even(n * 20), fibonacci(n)


@pytest.mark.parametrize(("function", "inputs"), PROGRAMS)
def test_object_code_does_what_python_does(function, inputs, backend):
    makers = [functools.partial(copy.deepcopy, each if type(each) is tuple else (each,)) for each in inputs]
    assert_same(function, makers * 2, backend)
