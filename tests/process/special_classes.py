"""Classes whose special methods all read a global, and statements that make Python call them."""

import collections
import collections.abc
import dataclasses
import enum
import functools
import heapq
import typing

WORD = "k"


def k():
    """A string is compiled in every time, where a number that has changed would become an input."""
    return len(WORD)


class V:
    def __init__(self, n):
        self.n = n

    def __add__(self, other):
        return NotImplemented if isinstance(other, str) else self.n * k() + getattr(other, "n", other)

    def __radd__(self, other):
        return k() + 10

    def __iadd__(self, other):
        return k() + 20

    def __sub__(self, other):
        return self.n - k()

    def __mul__(self, other):
        return self.n * k()

    def __rmul__(self, other):
        return other * k() * self.n * 0.1

    def __matmul__(self, other):
        return k()

    def __mod__(self, other):
        return k()

    def __rmod__(self, other):
        return -k()

    def __pow__(self, other, m=0):
        return k() + m

    def __divmod__(self, other):
        return k(), other

    def __rdivmod__(self, other):
        return other, k()

    def __neg__(self):
        return -k()

    def __pos__(self):
        return k()

    def __invert__(self):
        return ~k()

    def __abs__(self):
        return k() * 3

    def __lt__(self, other):
        return self.n * (3 - 2 * k()) < getattr(other, "n", other) * (3 - 2 * k())

    def __gt__(self, other):
        return self.n * (3 - 2 * k()) > getattr(other, "n", other) * (3 - 2 * k())

    def __eq__(self, other):
        return self.n // k() == getattr(other, "n", other) // k()

    def __hash__(self):
        return self.n // k()

    def __bool__(self):
        return bool(self.n > 2 * k() - 1)

    def __index__(self):
        return self.n + k()

    def __int__(self):
        return self.n * k()

    def __float__(self):
        return float(self.n * k())

    def __round__(self, d=0):
        return k() + d

    def __floor__(self):
        return k()

    def __ceil__(self):
        return k() + 1

    def __trunc__(self):
        return k() + 2

    def __repr__(self):
        return f"V{k()}"

    def __str__(self):
        return f"v{k()}"

    def __format__(self, spec):
        return f"f{k()}{spec}"


class Child(V):
    __hash__ = None

    def __radd__(self, other):
        return 100 * k()

    def __gt__(self, other):
        return 200 * k()

    def __eq__(self, other):
        return 300 * k()


class Defers(V):
    __array_ufunc__ = None


class Index:
    def __init__(self, n):
        self.n = n

    def __index__(self):
        return self.n * k()


class Shown:
    def __repr__(self):
        return f"shown{k()}"


class Colour(enum.Enum):
    RED = 1

    def __str__(self):
        return f"red{k()}"

    def __add__(self, other):
        return self.value + other + k()


@dataclasses.dataclass(frozen=True)
class Holder:
    item: object


class Seq:
    def __len__(self):
        return 3

    def __getitem__(self, i):
        if isinstance(i, slice):
            return k()
        if i >= 2 + k():
            raise IndexError(i)
        return i + k()

    def __setitem__(self, i, v):
        self.last = v + k()

    def __delitem__(self, i):
        self.last += k()


class Store(dict):
    def __setitem__(self, i, v):
        self.last = v + k()

    def __delitem__(self, i):
        self.last += k()

    def __getitem__(self, i):
        return k()


class Gen:
    def __iter__(self):
        yield k()
        yield k() + 2


class Counting:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n <= 0:
            raise StopIteration
        self.n -= 1
        return self.n * k()


class Abc(collections.abc.Sequence):
    def __len__(self):
        return 3

    def __getitem__(self, i):
        return [k(), 2 * k(), 3 * k()][i]


class Map(collections.abc.Mapping):
    def __len__(self):
        return 1

    def __iter__(self):
        return iter(["p"])

    def __getitem__(self, key):
        return {"p": k()}[key]


class Missing(dict):
    def __missing__(self, key):
        return k()


class MissingUser(collections.UserDict):
    def __missing__(self, key):
        return k()


class Subscripted:
    def __class_getitem__(cls, key):
        return key * k()


class Odd(list):
    def __getitem__(self, i):
        return k()

    def __iter__(self):
        return iter([k(), k()])

    def __len__(self):
        return k()

    def __contains__(self, v):
        return k() == 1


class Point(typing.NamedTuple):
    p: int
    q: int

    def __add__(self, other):
        return (self.p + other.p) * k()


@functools.total_ordering
class Ordered:
    __hash__ = None

    def __init__(self, n):
        self.n = n

    def __lt__(self, other):
        return k() == 1

    def __eq__(self, other):
        return k() == 2


@dataclasses.dataclass
class Post:
    n: int

    def __post_init__(self):
        self.n += k()


class Meta(type):
    def __instancecheck__(cls, v):
        return v == k()

    def __len__(cls):
        return k()


class Even(metaclass=Meta):
    pass


class FailureError(Exception):
    def __init__(self):
        super().__init__(k())


class Base:
    def __init_subclass__(cls):
        cls.tag = k()


class Named:
    def __set_name__(self, owner, name):
        self.name = name * k()


def augmented(v, other=1):
    box, holder = [v], Index(v)
    v += other
    box[0] += other
    holder.n += other
    return v, box, holder.n


def stores(table):
    table[0] = 1
    table[0] += 1
    del table[0]
    return table.last


def unpacks(pair):
    p, q = pair
    (r, *rest), _ = pair, 1
    whole = t, u = pair
    for v, w in [pair]:
        p += v * w
    return p, q, r, rest, t, u, whole is pair


def delegates(items):
    def inner():
        return (yield from items)

    return list(inner())


def matches(subject):
    match subject:
        case 3:
            return "three"
        case [first, *_]:
            return first
    return None


def raises():
    try:
        raise FailureError
    except FailureError as error:
        return error.args


def subclasses():
    class Sub(Base):
        field = Named()

    return Sub.tag, Sub.field.name, Sub.__bases__ == (Base,)


def orders(a, b):
    heap, both = [a], [a, b]
    heapq.heappush(heap, b)
    both.sort()
    return heap[0].n, both[0].n


def extends(items):
    row, queue, members = [], collections.deque(), set()
    row.extend(items)
    queue.extend(items)
    members.update(items)
    row[:1] = items
    return row, list(queue), members
