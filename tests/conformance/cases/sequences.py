"""Lists, tuples, strings and iterators whose contents depend on the data."""

import bisect
import collections
import dataclasses
import enum
import heapq
import itertools
import math
import random

import numpy as np

VALUES = ([1.0, 2.0, 3.0, 4.0, 5.0], [-1.0, 5.0, -3.0, 0.0, 1.0], [4.0, 9.0, -9.0, 2.0, 2.0])


def on_each(fn):
    arrays = [np.array(values) for values in VALUES]
    return [fn(x) for x in arrays], arrays


def static_two_lists_are_swapped(jit):
    @jit
    def f(x):
        old, new = [0.0, 0.0], [1.0, 1.0]
        for value in x:
            new[1] = old[0] + value
            old, new = new, old
        return old, new

    return on_each(f)


def static_augmented_assignment_reaches_aliases(jit):
    @jit
    def f(x):
        items = alias = [x[0]]
        items += [value for value in x if value > 1]
        items += (x[1],) if x[0] > 0 else (x[2], x[3])
        few = same = [1]
        few *= int(abs(x[0]))
        view = x[1:]
        view += 1 if x[0] > 0 else x[1:] * 2
        return alias, same

    return on_each(f)


def static_generators_that_are_nested_named_or_wrapped(jit):
    @jit
    def f(x):
        def halves(y):
            while True:
                y = y / 2
                yield y * scale

        scale = x[0]
        for count, y in zip(range(50), halves(x)):
            print(count)
            if np.abs(y).max() < 0.2:
                break
        positive = (value for value in x if value > 0)
        return count, y, sum(map(np.sqrt, positive)), list(itertools.islice(halves(x[1]), 1, count, 2))

    return on_each(f)


def static_itertools_on_data(jit):
    @jit
    def f(x):
        kept = x[x > 0]
        return (
            list(itertools.accumulate(itertools.chain(kept, x), max)),
            [b - a for a, b in itertools.pairwise(itertools.dropwhile(lambda value: value < 2, x))],
            [a * b for a, b in itertools.combinations(kept, 2)],
            [a - b for a, b in itertools.permutations(kept, 2)],
            [value * sign for value, sign in zip(kept, itertools.cycle([1, -1]))],
        )

    return on_each(f)


def static_product_takes_the_items_first(jit):
    @jit
    def f(x):
        total = 0.0
        for a, b in itertools.product(x, x):
            x[-1] += 1
            total += a * b
        return total

    return on_each(f)


def static_sorted_insertion_and_the_largest(jit):
    @jit
    def f(x):
        ordered = []
        for value in x:
            bisect.insort(ordered, value)
        return ordered, bisect.bisect_left([0, 1, 4], x[0]), heapq.nsmallest(2, range(5), key=lambda i: x[i])

    return on_each(f)


def static_lists_changed_at_places_from_data(jit):
    @jit
    def f(x):
        head, tail = [0, 1, 2], [3, 4]
        places = head + tail
        places.remove(int(x.argmax()))
        places.insert(int(x[0]), 9)
        places[1 : int(x[3])] = [7, 7]
        del places[: int(x[4]) // 2]
        return [-1, *places, -2], places < [0, 8]

    return on_each(f)


def static_pairs_are_unzipped_into_tuples(jit):
    @jit
    def f(x):
        places, values = zip(*[(place, value) for place, value in enumerate(x) if value > 0])
        return places, np.array(values), tuple(value for value in x if value > 1)[::-1]

    return on_each(f)


def static_strings_are_built_and_read(jit):
    @jit
    def f(x):
        signs = ""
        for value in x:
            signs += "+" if value > 0 else "-"
        digits = str(int(x[1] * 77))
        return signs, "+-" in signs, sum(int(digit) for digit in digits), chr(97 + len(digits))

    return on_each(f)


def static_match_on_a_pair_with_guards(jit):
    class Side(enum.Enum):
        LOW, HIGH = 0, 1

    @jit
    def f(x):
        match Side(int(x[0] > 0)), int(x[1]):
            case Side.HIGH, 2 | 3:
                return 1
            case Side.LOW, k if k > 0:
                return k
            case _:
                return -1

    return on_each(f)


def static_dataclasses_compare_by_data(jit):
    @dataclasses.dataclass(order=True)
    class Task:
        cost: float
        number: int = dataclasses.field(compare=False)

    @jit
    def f(x):
        tasks = [Task(value, place) for place, value in enumerate(x)]
        return min(tasks).number, tasks[3] == tasks[4], tasks[0] != tasks[1]

    return on_each(f)


def static_random_choice_and_shuffle(jit):
    @jit
    def f(x):
        order = list(range(5))
        random.shuffle(order)
        return x[order] + random.choice(x)

    return on_each(f), random.random()


def static_a_nan_is_found_by_identity(jit):
    @jit
    def f(x):
        value = x[0]
        return value in [1.0, value], [1.0, value].count(value)

    return f(np.array([np.nan]))


def static_writes_come_before_a_reshape_of_another_order(jit):
    @jit
    def f(x):
        y = np.outer(x, x[:3]).T * 2
        y[0] = 0
        return y.ravel()[7] + y[1, 1]

    return on_each(f)

    return on_each(f)


def static_range_of_an_open_length_is_an_index(jit):
    @jit(specs=[([None, 2], "float64"), ([None], "int64")])
    def f(scores, labels):
        return scores[range(len(labels)), labels]

    return [f(np.arange(2.0 * n).reshape(n, 2), np.arange(n) % 2) for n in (3, 5, 0)]


def static_choice_between_two_dicts_leaves_a_branch(jit):
    @jit
    def f(x):
        chosen = None
        if x[1] > 2:
            short, long = {"name": "short", "part": x[:1]}, {"name": "long", "part": x[:3]}
            chosen = short if x[0] > 0 else long
        return chosen

    return on_each(f)


def static_tuple_of_a_length_from_data_as_an_index(jit):
    @jit
    def f(x):
        grid = np.outer(x, x)
        np.add.at(grid, tuple(0 for value in x[:2] if value > 0), 1)
        return grid

    return on_each(f)


def static_deque_changes_during_a_loop_over_it(jit):
    @jit
    def f(x):
        queue = collections.deque(value for value in x if value > 0)
        try:
            for value in queue:
                if value > 5:
                    queue.pop()
        except RuntimeError as error:
            return str(error)
        return len(queue)

    return on_each(f)


def static_default_that_may_be_none(jit):
    @jit
    def f(x):
        previous, steps = None, []
        for value in x:

            def step(to, start=previous):
                if start is None:
                    return to * 0
                return to - start

            steps.append(step(value))
            previous = value
        return steps

    return on_each(f)


def static_none_or_a_value_that_cannot_be_joined(jit):
    @jit
    def f(x):
        items = None
        if x[0] > 0:
            items = iter([1, 2])
        return items is None

    return on_each(f)


def static_factorials_in_a_short_loop_outgrow_int64(jit):
    @jit
    def f(x):
        total, factorial = x * 0, 1
        for k in range(25):
            total, factorial = total + x**k / factorial, factorial * (k + 1)
        return total, sum(x * 10**-k / math.factorial(3 * k) for k in range(9))

    return on_each(f)


def safe_last_two_of_an_open_length_are_spread(jit):
    f = jit(lambda x: np.logaddexp(*x[-2:]), specs=[([None], "float64")])
    return f(np.arange(5.0)), f(np.arange(2.0))


def static_growing_list_minus_a_numpy_scalar(jit):
    @jit
    def f(x):
        positive = [value for value in x if value > 0]
        return positive - np.max(positive), np.float64(2) / positive, positive + x[0], range(len(positive)) - x[0]

    return on_each(f)


def static_numpy_takes_a_growing_list_for_an_array(jit):
    @jit
    def f(x):
        positive = [value for value in x if value > 0]
        compared = positive == x[1], positive != x[:1], np.float64(2) <= positive, positive == float(x[1])
        repeated, scaled, same = positive * np.int64(2), positive * x[:1], positive
        positive += x[:1]
        return compared, repeated, scaled, same, positive

    return on_each(f)


def static_array_of_pairs_that_are_lists_or_tuples(jit):
    @jit
    def f(x):
        pairs = []
        for value in x[x > 0]:
            pairs.append([0, value] if value > 2 else (value, 0))
        pairs.reverse()
        return np.array(pairs)

    return f(np.arange(7)), on_each(f)


def static_least_of_one_by_one_arrays_and_a_number(jit):
    @jit
    def f(columns, limit):
        scores = [column.T @ column for column in columns]
        scores.append(limit)
        return scores.index(min(scores)), scores.index(max(scores))

    return [f(np.arange(12.0).reshape(6, 2, 1), limit) for limit in (0.5, 4.0, 400.0)]
