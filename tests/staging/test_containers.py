"""Long random histories of containers that a function makes, and the work that their operations take."""

import collections
import enum

import numpy as np
import pytest

import dy2static
from dy2static import ConversionError, to_static
from dy2static.staging.values import hashing


def history(seed, count=1500):
    """Rows of an operation, from 0 to 99, and two arguments. The mix drifts, so containers both grow and drain."""
    rng = np.random.default_rng(seed)
    drift = (30 * np.sin(np.arange(count) / 90)).astype(int)
    return np.column_stack([np.clip(rng.integers(100, size=count) + drift, 0, 99), *rng.integers(90, size=(2, count))])


def change_dict(table, kind, a, b, log):
    if kind < 40:
        table[a] = table.setdefault(b, kind) + 1
    elif kind < 43:
        log.append(sum(place * key for place, key in enumerate(table)))
    elif kind < 50 and table:
        log.append(table.popitem()[0])
    else:
        log.append(table.pop(a, -1) + len(table) + (b in table.keys()) + ((b, kind) in table.items()))  # noqa: SIM118


def change_set(members, kind, a, b, log):
    if kind < 45:
        members |= {a, b}
    elif kind < 50:
        members ^= {a, b}
    else:
        members -= {a, a + 1}
    log.append(len(members & {a, b, 3}) + len(members) + {b}.isdisjoint(members) + {b, 1}.issubset(members))


def change_deque(queue, kind, a, b, log):
    if kind < 25:
        queue.append(a)
    elif kind < 50 or not queue:
        queue.appendleft(a)
    elif kind < 55:
        queue.rotate(a - b)
    else:
        log.append(queue.popleft() if a % 2 else queue.pop())


def change_list(items, kind, a, b, log):
    if kind < 30:
        items.insert(a - 20, b)
    elif kind < 60:
        items[a : a + b // 3] = range(kind - 30)
    elif kind < 75:
        del items[a : a + b // 4]
    elif kind < 78:
        del items[a : b : (kind - 77) * 2 + 1]
    elif items:
        log.append(items.pop(a % len(items)))


CONTAINERS = {dict: change_dict, set: change_set, collections.deque: change_deque, list: change_list}


@pytest.mark.parametrize(
    ("cls", "is_nested"), [*((cls, False) for cls in CONTAINERS), (dict, True), (collections.deque, True), (list, True)]
)
def test_a_long_history_ends_as_in_python(cls, is_nested):
    change = CONTAINERS[cls]

    def run(steps):
        log, held = [], [cls() for _ in range(5)] if is_nested else cls()
        for kind, a, b in steps + 0:  # work on whole arrays keeps it a Program
            change(held[b % 2] if is_nested else held, int(kind), int(a), int(b), log)
        return log, held

    compiled = to_static(run)
    for seed in range(6):
        ours, theirs = compiled(history(seed)), run(history(seed))
        assert ours == theirs
        assert cls is set or repr(ours) == repr(theirs)


def without_some(x):
    table = {}
    for place, value in enumerate(x):
        table[value] = place
    for value in x[::3]:
        table.pop(value, None)
    return table if x[0] else None


@pytest.mark.parametrize("first", [0, 5])
def test_a_dict_with_holes_is_returned_and_saved(first, backend, tmp_path):
    x, compiled = np.array([first, 1, 2, 3, 4, 1]), to_static(without_some, backend=backend)
    assert repr(compiled(x)) == repr(without_some(x))
    dy2static.save(compiled, tmp_path / "f")
    assert repr(dy2static.load(tmp_path / "f")(x)) == repr(without_some(x))


def test_a_key_that_is_replaced_during_a_loop_is_refused():
    def run(x):
        table = dict.fromkeys(x, 0)
        for key in table:
            table[key + 100] = table.pop(key)

    with pytest.raises(ConversionError, match="replaced by another"):
        to_static(run)(np.arange(3))


def test_an_intersection_keeps_the_keys_of_the_smaller_set():
    def run(x):
        whole, truths = set(x.tolist()), {bool(value) for value in x}
        return max(truths & whole)

    assert repr(to_static(run)(np.arange(5))) == repr(run(np.arange(5)))


def test_a_slice_of_an_outside_list_changes_it():
    def run(items, x):
        items[x[1] : x[1]] = x.tolist()
        del items[x[30] : x[50]]
        del items[:: x[3]]

    ours, theirs = list(range(70)), list(range(70))
    to_static(run)(ours, np.arange(60))
    run(theirs, np.arange(60))
    assert ours == theirs


Colour = enum.Enum("Colour", [f"shade_{number}" for number in range(8)])


@pytest.mark.parametrize(
    "key",
    [
        lambda n: n * 1e-300,
        lambda n: n * -1e300,
        lambda n: 1e-3 + n * 2.0**-62,
        lambda n: n + 0.5,
        lambda n: n << 50,
        lambda n: f"item {n}",
        lambda n: (f"{n % 40}", n // 40),
        lambda n: (list(Colour)[n % 8], n // 8),
    ],
)
def test_keys_spread_over_the_slots(key):
    spec = [dy2static.InputSpec([None], "int64")]  # so that it is staged
    slots = to_static(lambda x: [hashing.scramble(key(n)) % 4096 for n in x.tolist()], spec)(np.arange(1000))
    assert len(set(slots)) > 700


def test_a_string_from_the_data_finds_a_known_one(tmp_path):
    def run(x):
        counts = {"é1": 0}
        for value in x.tolist():
            counts[f"é{value}"] = value
        return counts["é1"], len(counts), x

    x, compiled = np.array([1, 2, 10**15, 1]), to_static(run)
    assert compiled(x)[:2] == run(x)[:2] == (1, 3)
    dy2static.save(compiled, tmp_path / "f")
    assert dy2static.load(tmp_path / "f")(x)[:2] == (1, 3)


@pytest.mark.parametrize("text", ["a rather long key, with ünïcode in it ", "a lone \ud800"])
def test_strings_hash_natively_as_they_do_while_staging(text):
    ours, known = to_static(lambda n: (hashing.scramble(f"{text}{n}"), hashing.scramble(f"{text}7")))(np.int64(7))
    assert ours == known


def test_a_string_grows_in_place_only_when_nothing_else_sees_it(backend):
    def run(x):
        text, before, kept = f"{x[0]}", "", []
        for value in x:
            x = x + 0  # work on whole arrays keeps it a Program
            if value % 3 == 0:
                before = text
            if value % 4 == 0:
                kept.append(text)
            if value % 2:
                text += "é"
            longer = text + "b"
            text = longer + text[-1] if value % 5 == 0 else longer
        text += text
        return text, before, kept, len(text), text == before

    assert to_static(run, backend=backend)(np.arange(40)) == run(np.arange(40))
