"""Iterators, generator expressions and the builtins that consume them."""

import collections
import functools
import itertools
import math
import operator

import numpy as np

VECTORS = ([3.0, -1.0, 4.0, 1.5, -5.0, 9.0, 2.0], [-2.0, -7.0, -1.0, -8.0, -2.0, -8.0], [0.5] * 9)


def each(f):
    return [f(np.array(v)) for v in VECTORS]


def attempt(fn, *args):
    try:
        return fn(*args)
    except (ValueError, IndexError, KeyError, StopIteration, ZeroDivisionError) as error:
        return type(error).__name__, str(error)


def static_generator_arguments(jit):
    @jit
    def f(x):
        squares = sum(v * v for v in x if v > 0)
        peak = max(abs(x[i] - x[i - 1]) for i in range(1, len(x)))
        return squares + x[0], peak, any(v > 8 for v in x), all(v < 0 for v in x), math.prod(v for v in x)

    return each(f)


def static_any_stops_early(jit):
    @jit
    def f(x):
        return any(x[i] > 2 for i in range(100))

    return [attempt(f, np.array(v)) for v in VECTORS]


def static_min_and_max_with_keys_and_defaults(jit):
    @jit
    def f(x):
        nearest = min(range(len(x)), key=lambda i: abs(x[i] - 1))
        return nearest, max((v for v in x if v > 0), default=None), max(enumerate(x), key=operator.itemgetter(1))

    @jit
    def g(x):
        return min(v for v in x if v > 0)

    return each(f), [attempt(g, np.array(v)) for v in VECTORS]


def static_next_of_a_search(jit):
    @jit
    def f(x):
        return next((i for i, v in enumerate(x) if v > 3), -1)

    return each(f)


def static_sorted_by_data(jit):
    @jit
    def f(x):
        order = sorted(range(len(x)), key=lambda i: -x[i])
        kept = [v for v in x if v > -3]
        kept.sort()
        low, middle, high = sorted([x[0], x[1], x[2]])
        return order, kept, sorted(kept, reverse=True)[:2], low, middle, high

    return each(f)


def static_map_filter_reduce(jit):
    @jit
    def f(x):
        doubled = list(map(lambda v: v * 2 if v > 0 else v, x))
        return doubled, functools.reduce(lambda a, b: a * 0.5 + b, x), list(filter(None, range(3)))

    return each(f)


def static_count_and_product(jit):
    @jit
    def f(x):
        total = 0.0
        for step in itertools.count(1):
            total += abs(x[step % len(x)])
            if total > 20:
                break
        for i, j in itertools.product(range(len(x)), range(2, 5)):
            total += x[i] * j
        grid = np.outer(x, x[:3])
        for index in np.ndindex(grid.shape):
            total += grid[index] * index[1]
        for (i, j), value in np.ndenumerate(grid):
            total -= value * i
        return total, step

    return each(f)


def static_queue_grows_while_it_is_walked(jit):
    @jit
    def f(edges, start):
        seen = np.zeros(len(edges), bool)
        seen[start] = True
        order = [int(start)]
        for node in order:
            for other in range(len(edges)):
                if edges[node, other] and not seen[other]:
                    seen[other] = True
                    order.append(other)
        return order

    edges = np.random.default_rng(0).random((9, 9)) < 0.25
    return [f(edges, np.int64(start)) for start in range(4)]


def static_deque_of_tuples(jit):
    @jit
    def f(walls):
        distance = np.full(walls.shape, -1)
        distance[0, 0] = 0
        queue = collections.deque([(0, 0)])
        while queue:
            row, column = queue.popleft()
            for down, right in ((1, 0), (0, 1), (-1, 0), (0, -1)):
                r, c = row + down, column + right
                if 0 <= r < walls.shape[0] and 0 <= c < walls.shape[1] and not walls[r, c] and distance[r, c] < 0:
                    distance[r, c] = distance[row, column] + 1
                    queue.append((r, c))
        return distance

    return [f(np.random.default_rng(seed).random((5, 6)) < 0.25) for seed in range(3)]


def static_frontier_is_replaced(jit):
    @jit
    def f(n):
        frontier, levels = [int(n)], []
        while frontier:
            following = []
            for value in frontier:
                if value > 1:
                    following += [value // 2, value // 3]
            levels.append(len(following))
            frontier = following
        return levels

    return [f(np.int64(n)) for n in (1, 9, 40)]


def static_list_methods_on_a_growing_list(jit):
    @jit
    def f(x):
        items = [float(v) for v in x if v != 4]
        items.insert(1, 0.25)
        items.extend([7.0, 7.0])
        items.remove(7.0)
        items[-1] += 1
        del items[0]
        items.reverse()
        return items, items[1:-1:2], items[::-1], items.index(0.25), items.count(0.5), 9.0 in items, items + [1.0]

    return each(f)


def static_table_made_by_repetition(jit):
    @jit
    def f(x, n):
        table = [0] * (n + 1)
        table[0] = 1
        for coin in x:
            for amount in range(coin, n + 1):
                table[amount] += table[amount - coin]
        return table[n], table

    return [f(np.array([1, 2, 5, 7, 9]), n) for n in (6, 11, 0, 30)]


def static_python_sequences_indexed_by_data(jit):
    @jit
    def f(x):
        best = x.argmax() % 3
        names, gains, parts = ("low", "mid", "high"), [0.5, 1.5, 2.5], [x, x * 2, -x]
        return names[best], gains[best], parts[best], {0: 10, 1: 20, 2: 30}[best], {0: 1.0}.get(best, -1.0)

    return each(f)


def static_layers_picked_by_the_loop_index(jit):
    @jit
    def f(x, layers, params):
        for i in range(len(layers)):
            x = np.tanh(x @ layers[i] + params[f"b{i}"])
        return x

    layers = [np.full((i + 1, i + 2), 0.1 * i) for i in range(7)]
    params = {f"b{i}": np.arange(i + 2.0) for i in range(7)}
    return f(np.ones(1), layers, params), f(np.zeros(1), layers, params)


def static_long_comprehension_is_unpacked(jit):
    @jit
    def f(x):
        a, b, c, d, e, g = [x[i] * i for i in range(6)]
        first, *rest = (v + 1 for v in x)
        return a + b + c, d * e * g, first, rest, {i: x[i] for i in range(6)}

    return each(f)


def static_generator_function_on_python_values(jit):
    def chunks(x, size):
        for start in range(0, len(x), size):
            yield x[start : start + size]

    @jit
    def f(x):
        total = 0.0
        for chunk in chunks(x, 2):
            if chunk.sum() > 0:
                total += chunk.max()
        return total

    return each(f)


def static_break_from_a_list_of_arrays(jit):
    @jit
    def f(x):
        for number, (name, scale) in enumerate({"a": x, "b": x * 3, "c": x * 9}.items()):
            if scale.max() > 10:
                break
        else:
            name = "none"
        return number, name

    return each(f)


def static_list_argument_is_extended_and_read(jit):
    @jit
    def f(tokens, table):
        while len(tokens) < 9 and tokens[-1] != 0:
            tokens.append(int(table[np.array(tokens)].sum() % 7))
        return tokens[2:]

    prompts = [[1, 2], [3, 4, 5], [6, 0]]
    return [f(tokens, np.arange(7) ** 2) for tokens in prompts], prompts


def static_list_argument_changes_length(jit):
    @jit
    def f(x, weights):
        return sum(w * x for w in weights), len(weights), weights[-1]

    return [f(np.ones(2), weights) for weights in ([1.0], [1.0, 2.0], [3.0, 4.0, 5.0], [0.5] * 50, [1, 2])]


def static_iterator_advanced_by_data(jit):
    @jit
    def f(x):
        steps = iter([1.0, 2.0, 3.0])
        if x[0] > 0:
            next(steps)
        return x * next(steps)

    return each(f)


def static_iterator_used_after_a_break(jit):
    @jit
    def f(x):
        values = iter(x)
        for value in values:
            if value > 3:
                break
        return list(values)

    return each(f)


def static_generator_with_effects_left_early(jit):
    @jit
    def f(x):
        drawn = []

        def numbers():
            for k in range(5):
                drawn.append(k)
                yield k

        for k in numbers():
            if x[k] < 0:
                break
        return drawn

    return each(f)


def static_set_filled_by_data(jit):
    @jit
    def f(x):
        seen = set()
        for v in x:
            seen.add(int(v))
        return len(seen)

    return each(f)


def static_row_appended_to_after_it_is_stored(jit):
    @jit
    def f(x):
        rows = []
        for v in x:
            row = [v]
            if v > 0:
                rows.append(row)
            row.append(-v)
        return rows

    return each(f)


def neighbours(row, column, size):
    for down, right in ((1, 0), (0, 1), (-1, 0), (0, -1)):
        if 0 <= row + down < size and 0 <= column + right < size:
            yield row + down, column + right


def halves(x, floor=1.0):
    yield x
    while x.max() > floor:
        x = x / 2
        yield from (x, -x)


def static_generator_functions_that_filter_and_loop(jit):
    @jit
    def f(x):
        found = [r * 10 + c for r, c in neighbours(int(x[0]) % 3, int(x[1]) % 3, 3)]
        for number, part in enumerate(halves(x)):
            if part[0] < -1 and number > 2:
                break
        return found, number, sum(halves(x, 2.0)), list(filter(lambda v: v > 1, x))

    return each(f)


def static_generator_is_drawn_from_and_then_looped_over(jit):
    @jit
    def f(x):
        steps = neighbours(1, 1, 3)
        first, second = next(steps), next(steps)
        return first, second, [x[r] for r, _ in steps]

    return each(f)


def static_rows_are_built_and_changed(jit):
    @jit
    def f(n):
        triangle = [[1]]
        for _ in range(n):
            above = triangle[-1]
            triangle.append([1] + [above[i] + above[i + 1] for i in range(len(above) - 1)] + [1])
        pairs = [[i, 0] for i in range(n)]
        for pair in pairs:
            pair[1] = pair[0] ** 2
        return triangle, pairs

    return [f(np.int64(n)) for n in (6, 1, 0)]


def static_one_row_repeated(jit):
    @jit
    def f(n):
        table = [[0] * 12] * n
        table[0][1] = 5
        return table

    return [f(np.int64(n)) for n in (3, 1)]
