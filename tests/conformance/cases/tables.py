"""Dicts and sets whose keys depend on the data."""

import collections

import numpy as np

LABELS = [np.array(v) for v in ([1, 2, 3, 2, 1], [0, 0, 3, 1, 7], [3, 3, 3, 3, 3])]


def attempt(fn, *args):
    try:
        return fn(*args)
    except (KeyError, RuntimeError) as error:
        return type(error).__name__, str(error)


def static_counting_in_a_dict(jit):
    @jit
    def f(labels):
        counts = {}
        for label in labels:
            counts[label] = counts.get(label, 0) + 1
        return counts, max(counts, key=counts.get), counts[3.0]

    many = np.random.default_rng(0).integers(-40, 40, 300) * 2**33 + 3
    return [attempt(f, labels) for labels in (*LABELS, many)]


def static_counter_and_defaultdict(jit):
    @jit
    def f(labels):
        sums = collections.defaultdict(float)
        for place, label in enumerate(labels):
            sums[label / 2, place % 2] += place
        return sums, collections.Counter(labels).most_common(2)

    return [f(labels) for labels in LABELS]


def static_search_with_a_visited_set(jit):
    @jit
    def f(open_cells):
        seen, queue = {(0, 0)}, collections.deque([(0, 0)])
        while queue:
            row, column = queue.popleft()
            for cell in ((row + 1, column), (row, column + 1)):
                if max(cell) < len(open_cells) and cell not in seen and open_cells[cell]:
                    seen.add(cell)
                    queue.append(cell)
        return seen, sorted(seen)[-1]

    return [f(np.random.default_rng(seed).random((5, 5)) > 0.25) for seed in range(3)]


def static_members_are_removed_through_an_alias(jit):
    @jit
    def f(labels):
        left = alias = set(range(4))
        left -= {labels[0]}
        left.remove(labels[3])
        return alias

    return [attempt(f, labels) for labels in LABELS]


def static_dict_shrinks_during_a_loop_over_it(jit):
    @jit
    def f(labels):
        table = dict.fromkeys(labels, 1)
        for key in table:
            if key == 7:
                del table[key]
        return list(table.items())

    return [attempt(f, labels) for labels in LABELS]


def static_both_sides_add_the_same_keys(jit):
    @jit
    def f(x):
        found = {}
        if x[0] > 0:
            found["values"], found["sign"] = x, "+"
        else:
            found["values"], found["sign"] = -x, "-"
        return found

    return [f(labels) for labels in LABELS]


def static_first_pass_adds_a_key(jit):
    @jit
    def f(x):
        state = {"name": "mean"}
        for step in range(30_000):
            state["mean"] = 0.5 * state.get("mean", x * 0.0) + step
            if step == x[0]:
                break
        return state

    return [f(labels) for labels in LABELS]


def static_record_with_an_optional_entry(jit):
    @jit
    def f(x):
        summary = {"mean": x.mean()}
        if x.min() < 1:
            summary["half"] = x.max() / 2
        summary["count"] = len(x)
        return summary

    return [f(labels) for labels in LABELS]


def static_order_of_a_set(jit):
    f = jit(lambda labels: list(set(labels)))
    return [f(labels) for labels in LABELS]


def static_nan_as_a_key(jit):
    @jit
    def f(x):
        table, key = {}, x[0]
        table[key] = 1
        return key in table

    return f(np.array([np.nan]))
