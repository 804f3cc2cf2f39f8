"""`survey.d2s` is `survey`, saved after one call. Each function here is also saved by itself."""

import collections
import functools
import heapq
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

ROADS = {"a": ["b", "c"], "b": ["d"], "c": ["d", "a"], "d": [], "e": ["a"]}
WEIGHTS = np.array([0.5, 2.0])
SEEN = collections.Counter()
steps = 0


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def quicksort(x: np.ndarray) -> np.ndarray:
    if x.size < 2:
        return x * WEIGHTS.sum()
    rest = x[1:]
    return np.concatenate([quicksort(rest[rest < x[0]]), x[:1], quicksort(rest[rest >= x[0]])])


def flatten(nest, keep=lambda leaf: leaf is not None, *, into=None):
    into = [] if into is None else into
    if isinstance(nest, (list, tuple)):
        for part in nest:
            flatten(part, keep, into=into)
    elif type(nest) is dict:
        flatten(sorted(nest.values(), key=str), keep, into=into)
    elif isinstance(nest, np.ndarray):
        into.append(np.linalg.norm(nest))
    elif keep(nest):
        into.append(nest)
    return into


def reachable(start):
    found = set()

    def visit(town):
        global steps
        steps += 1
        SEEN[town] += 1
        found.add(town)
        for other in ROADS[town]:
            if other not in found:
                visit(other)

    visit(start)
    return sorted(found), steps, SEEN.most_common(1)


def anagrams(word):
    if len(word) < 2:
        return {"{}!".format(word.upper())}  # noqa: UP032
    return {f"{letter}{rest}" for at, letter in enumerate(word) for rest in anagrams(word[:at] + word[at + 1 :])}


@functools.cache
def routes(rows, columns):
    return 1 if 0 in (rows, columns) else routes(rows - 1, columns) + routes(rows, columns - 1)


def _scaling(factor):
    calls = 0

    def power(n):
        nonlocal calls
        calls += 1
        return math.sqrt(calls) if n == 0 else factor * power(n - 1)

    return power


power = _scaling(1.5)


class Duplicate(ValueError):
    def __init__(self, key):
        super().__init__(f"{key} is there")
        self.key = key


class Linked:
    __slots__ = ("left", "right")

    def __init__(self):
        self.left = self.right = None

    def __iter__(self):
        yield from self.left or ()
        yield self
        yield from self.right or ()


class Tree(Linked):
    def __init__(self, key):
        super().__init__()
        self.key, self.__hits = key, 0

    @classmethod
    def of(cls, keys):
        tree = cls(keys[0])
        for key in keys[1:]:
            try:
                tree.insert(key)
            except Duplicate as error:
                tree.__hits += error.key
        return tree

    def insert(self, key):
        if key == self.key:
            raise Duplicate(key)
        if key < self.key:
            self.left = self.left.insert(key) if self.left else Tree(key)
        else:
            self.right = self.right.insert(key) if self.right else type(self)(key)
        return self

    @property
    def hits(self):
        return self.__hits


def height(tree):
    return 1 + max(height(tree.left), height(tree.right)) if isinstance(tree, Tree) else 0


KNOWN = Tree.of([5, 2, 8, 1])
KNOWN.left.parent = KNOWN


def grow(keys):
    tree = Tree.of(keys)
    return height(tree), [node.key for node in tree], tree.hits, height(KNOWN.left.parent)


class Leaf(NamedTuple):
    letter: str
    code: str = ""

    def coded(self, code):
        return self._replace(code=code)


@dataclass(order=True, frozen=True, slots=True)
class Branch:
    weight: int
    parts: list = field(default_factory=list, compare=False)


def codes(node, prefix=""):
    match node:
        case Leaf(_, _):
            return [tuple(node.coded(prefix))]
        case Branch(_, parts):
            return [code for bit, part in enumerate(parts) for code in codes(part, prefix + str(bit))]


def huffman(text):
    heap = [Branch(count, [Leaf(letter)]) for letter, count in collections.Counter(text).items()]
    heapq.heapify(heap)
    while len(heap) > 1:
        first, second = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, Branch(first.weight + second.weight, [first, second]))
    return codes(heap[0]), repr(Branch(1)), repr(Leaf("a"))


def survey(word):
    keys = [ord(letter) for letter in word]
    return [
        *(fibonacci(len(word)), is_even(len(word)), routes(len(word), 9), quicksort(np.array(keys)).tolist()),
        *(flatten([keys, {1: (None, WEIGHTS)}]), sorted(anagrams(word[:3])), grow(keys), huffman(word)),
    ]
