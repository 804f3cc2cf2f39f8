"""A number keeps the type of the path that was taken."""

import collections
import enum
import heapq
import itertools
import json
import math

import numpy as np

SIGNS = [np.array([1.5, -1.0, 2.5, 0.5, 3.0]), np.array([-1.0, -2.0, -3.0, -0.5, -4.0])]


def outcome(f, *args):
    """The result, or the name of Python's exception."""
    try:
        return f(*args)
    except (ArithmeticError, IndexError, TypeError) as error:
        return type(error).__name__


def static_python_int_stays_unbounded_beside_uint8(jit):
    # `best = 0` survives the loop, so `best - 1` is -1 and not 255.
    @jit
    def f(pixels):
        best = 0
        for p in pixels:
            if p > 50:
                best = p
        return int(best - 1)

    return f(np.array([3, 7], np.uint8))


def static_empty_average_raises_zero_division(jit):
    # With nothing kept the total is a Python number, so the handler runs.
    @jit
    def f(x):
        kept = [v for v in x if v > 0]
        try:
            return sum(kept) / len(kept)
        except ZeroDivisionError:
            return 0.0

    return f(np.array([-1.0, -2.0]))


def static_python_float_keeps_its_digits_beside_float32(jit):
    # The clamp `1 - 1e-12` must not round to 1.
    @jit
    def f(p):
        q = p[0] if p[0] < 1 else 1 - 1e-12
        return float(np.log(1 - q))

    return f(np.array([1.0], np.float32))


def static_python_true_is_still_true_by_identity(jit):
    # The flag is never reassigned, so `is True` holds.
    @jit
    def f(x):
        ok = True
        if x[0] < 0:
            ok = x[1] > 0
        return "pass" if ok is True else "fail"

    return f(np.array([1.0, 2.0]))


def static_int_stays_int_beside_float(jit):
    # `max(0, x)` picks the int, which prints as one and can be an index.
    @jit
    def f(x):
        k = max(0, x[0])
        return f"{k} left", x[k]

    return outcome(f, np.array([-1.0]))


def static_capped_pixel_does_not_wrap(jit):
    # `min` picks the Python 150.
    @jit
    def f(a):
        return int(min(a, 150) + 150)

    return f(np.uint8(200))


def static_int16_default_does_not_wrap(jit):
    # A percentage of the Python default.
    @jit
    def f(x):
        n = 400 if x[0] < 100 else x[0]
        return n * 100 / 1000

    return f(np.array([3], np.int16))


def static_python_int_beside_int64_does_not_wrap(jit):
    # The product of the constant is worked out while compiling, where an int has no limit.
    @jit
    def f(x):
        n = max(x[0], 10**10)
        return float(n * n)

    return f(np.array([3]))


def static_first_item_of_uint8_list_does_not_wrap(jit):
    # The sentinel is a Python int.
    @jit
    def f(x):
        items = [200]
        for v in x:
            if v > 1:
                items.append(v)
        return int(items[0] + items[0])

    return f(np.array([1, 2], np.uint8))


def static_python_bools_add_to_two(jit):
    # Both `or`s stop at a Python bool.
    @jit
    def f(x):
        a, b = float(x[0]), float(x[1])
        return int((a > 0 or x[1] > 5) + (b > 0 or x[0] > 5))

    return f(np.array([1.0, 2.0]))


def static_real_root_is_a_float(jit):
    # One branch gives a complex number, and the other is taken.
    @jit
    def f(x):
        d = float(x[0])
        root = math.sqrt(d) if d >= 0 else complex(0, math.sqrt(-d))
        return "real" if isinstance(root, float) else "complex"

    return f(np.array([1.0]))


def static_minimum_from_infinity_is_an_int(jit):
    # `best = inf` gives way to ints.
    @jit
    def f(x):
        best = math.inf
        for i in range(len(x)):
            best = min(best, int(x[i]))
        return str(best // 2)

    return f(np.array([8.0]))


def static_untouched_default_is_a_python_int(jit):
    # `json` takes only Python's numbers.
    @jit
    def f(x):
        last = 0
        for i in np.flatnonzero(x > 0):
            last = i
        return last

    return outcome(json.dumps, f(np.array([-1.0])))


def static_python_float_rounds_as_python_does(jit):
    # 2.675 is just below the tie.
    @jit
    def f(x):
        v = 2.675 if x[0] < 1 else x[0]
        return float(round(v, 2))

    return f(np.array([0.25]))


def static_python_float_overflow_is_raised(jit):
    # The base is the Python 10.0.
    @jit
    def f(x):
        base = 10.0 if x[0] > 0 else x[0]
        return base**400

    return outcome(f, np.array([1.0]))


def static_type_test_sees_the_number_that_was_chosen(jit):
    @jit
    def f(x):
        step = 1 if x[0] > 0 else 0.5
        return x + step if type(step) is int else x - step

    return [f(np.array(v)) for v in ([1.0], [-1.0])]


def classes(value):
    """What the comparison of results does not look at."""
    return [classes(part) for part in value] if isinstance(value, (list, tuple)) else type(value).__name__


def on_both_signs(f):
    results = [f(x) for x in SIGNS]
    return results, classes(results)


def static_array_of_a_list_has_the_dtype_of_its_numbers(jit):
    @jit
    def f(x):
        clipped = [max(0, v) for v in x]
        pairs = [(v, place) for place, v in enumerate(clipped)]
        return clipped, np.array(clipped), np.array(pairs) * 2, x * clipped, np.array(clipped, np.float32)

    return on_both_signs(f)


def static_many_joined_numbers_make_one_array(jit):
    @jit
    def f(x):
        a, b, c = max(0, x[0]), max(1, x[1]), max(2, x[2])
        out = np.zeros(12)
        out[:] = [a, b, c] * 4
        return np.array([a + n for n in (1, 2, 3, 4)] + [b * n for n in (1, 2, 3, 4)] + [c, c + a, c + b]), out

    return on_both_signs(f)


def static_python_float_leaves_a_float32_array_as_it_is(jit):
    @jit
    def f(x):
        y, rate = x.astype(np.float32), max(0.5, x[0])
        for _ in range(len(x)):
            y = y - rate * y
        return y

    return on_both_signs(f)


def static_rows_keep_the_type_of_each_number(jit):
    @jit
    def f(x):
        best = [[0] * 9 for _ in x]
        for i in range(1, len(x)):
            for j in range(1, 9):
                best[i][j] = max(best[i - 1][j], best[i][j - 1] + x[i])
        return best, np.array(best)

    return on_both_signs(f)


def static_keys_and_values_keep_their_types(jit):
    @jit
    def f(x):
        cost, queue = {(0, 0): 0}, collections.deque([(0, 0)])
        while queue:
            i, j = queue.popleft()
            for step in (x > 0).astype(int):
                if j < 2 and (place := (i + step, j + 1)) not in cost:
                    cost[place] = cost[i, j] + x[0]
                    queue.append(place)
        return list(cost.items())

    return on_both_signs(f)


def static_heap_starts_with_python_numbers(jit):
    @jit
    def f(x):
        heap = [(0, 0)]
        for i in np.flatnonzero(x > 0):
            heapq.heappush(heap, (x[i], i))
        return [heapq.heappop(heap) for _ in range(len(heap))]

    return on_both_signs(f)


def static_either_kind_of_integer_is_a_position(jit):
    Place = enum.IntEnum("Place", {"FIRST": 0, "LAST": 4})

    @jit
    def f(x):
        k = 0
        for i in np.flatnonzero(x > 1):
            k = i
        items = [1, 2, 3, 4, 5, 6]
        del items[k]
        counted = list(itertools.islice(itertools.count(k), 2))
        return np.eye(5)[k, k], x[k:], list(np.ndindex(k, 1)), items[:k], {(4, 4): 1}.get((k, k)), Place(k), counted

    return [f(x) for x in SIGNS]


def static_first_result_of_a_callback_sets_the_dtype(jit):
    @jit
    def f(x):
        by_rows = np.apply_along_axis(lambda row: max(0, row.sum()), 1, x[1:].reshape(4, 1))
        return np.vectorize(lambda v: max(0, v))(x[1:]), by_rows, np.fromiter((max(0, v) for v in x[:2]), float)

    return on_both_signs(f)


def static_rows_whose_dtype_depends_on_the_path_are_joined(jit):
    @jit
    def f(x):
        rows = []
        for a, b in x:
            rows.append(np.array([max(a, 0), max(b, 0)]))
        return np.array(rows), np.stack(rows, 1), np.concatenate(rows), np.mean(rows, 0)

    x = np.arange(80.0).reshape(40, 2) - 30.5
    return f(x), f(-abs(x)), f(abs(x))


def static_many_numbers_of_either_type_in_one_call(jit):
    @jit
    def f(x):
        a, b, c, d, e, g, h, i, j, k = (max(0, x[n]) for n in (0, 1, 2, 3, 0, 1, 2, 3, 0, 1))
        parts = (a, b, c, d, e, g, h, i, j, k)
        return math.fsum(parts), math.hypot(*parts), np.hstack([np.arange(2), *parts]), np.r_[parts]

    return f(np.array([3.0, -1.0, 2.0, 0.5])), f(-np.ones(4))


def static_numbers_of_either_type_in_other_sequences(jit):
    Point = collections.namedtuple("Point", "x y")

    @jit
    def f(x):
        point = Point(max(x[0], 0), 1)
        row = np.zeros(2)
        row[:] = point
        return row, np.array([point]), np.max(collections.deque(point)), math.fsum(max(v, 0) for v in x)

    return f(np.arange(8.0) + 0.5), f(-np.ones(8))
