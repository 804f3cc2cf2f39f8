"""Python's own values as data: small stand-ins for what stopped published code from compiling."""

import array
import collections
import math

import numpy as np


class Box:
    def __init__(self, value=None):
        self.value = value


# Lists, dicts, strings and buffers that are given as data


def static_list_of_rows_given_and_written_by_data(jit):
    @jit
    def f(rows, x):
        for i in np.flatnonzero(x):
            rows[i][i] += 1

    rows = [[0] * 40 for _ in range(40)]
    f(rows, np.arange(40) % 3)
    return rows


def static_adjacency_dict_given(jit):
    @jit
    def f(roads, start):
        reached, todo = {start}, [start]
        while todo:
            for town in roads[todo.pop()]:
                if town not in reached:
                    reached.add(town)
                    todo.append(town)
        return len(reached)

    return f({town: np.random.randint(300, size=3).tolist() for town in range(300)}, 0)


def static_strings_given_as_sequences(jit):
    @jit
    def f(first, second):
        equal = 0
        for a in first:
            for b in second:
                equal += a == b
        return equal

    return f("abcd" * 60, "dbca" * 60)


def static_string_indexed_by_data(jit):
    @jit
    def f(text, hops):
        picked = ""
        for hop in hops:
            picked = text[hop] + picked
        return picked

    return f("lorem ipsum dolor sit amet, " * 5, np.array([3, 120, 7, 64, 9]))


def static_array_module_given(jit):
    @jit
    def f(cells):
        for i in range(1, len(cells)):
            cells[i] += cells[i - 1]

    cells = array.array("d", range(9))
    f(cells)
    return list(cells)


def static_array_module_made(jit):
    @jit
    def f(x):
        bins = array.array("d", [0.0] * 4)
        for i, value in enumerate(x):
            bins[i % 4] += value
        return bins[1]

    return f(np.arange(9.0))


# Work on Python values alone, which is done while compiling


def static_search_from_python_numbers(jit):
    @jit
    def f(side):
        cost, edge = {}, {(0, 0): 0}
        while edge:
            cell = min(edge, key=lambda c: edge[c] + c[0])
            cost[cell] = edge.pop(cell)
            for step in ((cell[0] + 1, cell[1]), (cell[0], cell[1] + 1)):
                if max(step) < side and step not in cost:
                    edge[step] = cost[cell] + 1
        return cost[side - 1, side - 1]

    return f(60)


def static_generator_of_tuples_from_an_int(jit):
    def odometer(symbols):
        symbols = tuple(symbols)
        digits = [0] * len(symbols)
        while digits[-1] < len(symbols):
            yield tuple(symbols[d] for d in digits)
            place = 0
            digits[0] += 1
            while place < len(symbols) - 1 and digits[place] == len(symbols):
                digits[place:] = [0, digits[place + 1] + 1] + digits[place + 2 :]  # noqa: RUF005
                place += 1

    @jit
    def f(wheels):
        return [reading for reading in odometer(range(wheels)) if len(set(reading)) == wheels][-1]

    return f(6)


# Recursion on data


def static_recursion_that_follows_the_data(jit):
    def root(parents, node):
        return node if parents[node] == node else root(parents, parents[node])

    @jit
    def f(parents):
        return root(parents, 0)

    return f(np.array([2, 1, 3, 1]))


def static_recursion_on_a_part_chosen_by_the_data(jit):
    def depth(x):
        if len(x) < 2:
            return 0
        return 1 + max(depth(x[x < x[0]]), depth(x[x > x[0]]))

    return jit(depth)(np.array([4.0, 1.0, 6.0, 3.0, 2.0]))


# Containers that grow on an object from outside


def static_list_on_self_grows_with_linked_objects(jit):
    class Link:
        def __init__(self, value, before=None):
            self.value, self.before = value, before

    @jit
    def f(owner, x):
        owner.links = [owner.value]
        for value in x[x > 0]:
            gaps = [abs(link.value - value) for link in owner.links]
            owner.links.append(Link(value, owner.links[gaps.index(min(gaps))]))

    owner = Box(Link(0.0))
    f(owner, np.array([3.0, -1.0, 1.0, 4.0, 2.5]))
    return [link.before.value for link in owner.links[1:]]


def static_dict_on_self_keyed_by_data(jit):
    @jit
    def f(owner, labels):
        owner.last = {}
        for place, label in enumerate(labels):
            owner.last[label] = place

    owner = Box()
    f(owner, np.array([4, 7, 4, 1, 7, 2]))
    return owner.last


# Gaps in lists, dicts and mixed ranks


def static_growing_list_minus_a_numpy_scalar(jit):
    @jit
    def f(x):
        positive = [value for value in x if value > 0]
        return positive - np.max(positive)

    return f(np.array([1.0, -2.0, 3.0, 5.0, -1.0]))


def static_slices_of_a_list_in_an_endless_loop(jit):
    @jit
    def f(size):
        order, ticks, flips = list(range(size)), [0] * size, 0
        while True:
            hand = order[:]
            while cut := hand[0]:
                hand[: cut + 1] = hand[cut::-1]
                flips += 1
            place = 1
            while place < size:
                order.insert(place, order.pop(0))
                ticks[place] = (ticks[place] + 1) % (place + 1)
                if ticks[place]:
                    break
                place += 1
            else:
                return flips

    return f(8)


def static_remove_a_pair_from_tolist(jit):
    @jit
    def f(side):
        others = {}
        for row in range(side):
            for column in range(side):
                cells = np.dstack(np.mgrid[row : row + 2, max(column - 1, 0) : column + 1])
                cells = cells.reshape(cells.size // 2, 2).tolist()
                cells.remove([row, column])
                others[row, column] = cells
        return others[3, 2]

    return f(30)


def static_default_entry_shorter_than_the_others(jit):
    @jit
    def f(x):
        best = collections.defaultdict(lambda: (math.inf,))
        best[0, 0] = (0, 0)
        for i, j in ((a + 1, b) for a, b in [(a, b) for a in range(len(x)) for b in range(len(x))]):
            best[i, j] = min((best[i - 1, j][0] + x[j], i - 1), (best[i - 1, j - 1][0], i), key=lambda e: e[0])
        return best[len(x), 0][1]

    return f(np.arange(150.0))


def static_array_of_pairs_that_are_lists_or_tuples(jit):
    @jit
    def f(x):
        pairs = []
        for value in x[x > 0]:
            pairs.append([0, value] if value > 2 else (value, 0))
        pairs.reverse()
        return np.array(pairs)

    return f(np.arange(7))


def static_least_of_one_by_one_arrays_and_a_number(jit):
    @jit
    def f(columns, limit):
        scores = [column.T @ column for column in columns]
        scores.append(limit)
        return scores.index(min(scores))

    return [f(np.arange(12.0).reshape(6, 2, 1), limit) for limit in (0.5, 4.0)]
