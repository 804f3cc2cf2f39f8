"""Everyday Python: lists, dicts, strings, objects and recursion as the data. A driver for real_code.py."""

import collections
import dataclasses
import heapq
import itertools
import math
import random

import numpy as np

SEED = 0
SCALE = 1  # of the work, and where it can be of the data
CASES = {}
PRICES = {code: code % 97 / 4 for code in range(10_000)}
SETTINGS = {f"unused_{k}": k for k in range(20_000)} | {"gain": 1.5, "calls": 0}


def case(make):
    CASES[make.__name__] = lambda: make(np.random.default_rng(SEED))


@case
def graph_as_dict_of_lists(rng):
    def reachable(roads, start):
        reached, todo = {start}, collections.deque([start])
        while todo:
            for town in roads[todo.popleft()]:
                if town not in reached:
                    reached.add(town)
                    todo.append(town)
        return len(reached)

    def run(roads):
        return [reachable(roads, start) for start in range(20)]

    return run, (dict(enumerate(rng.integers(3000 * SCALE, size=(3000 * SCALE, 3)).tolist())),)


@case
def shortest_paths_by_name(rng):
    def run(roads, start):
        best, heap = {start: 0.0}, [(0.0, start)]
        while heap:
            cost, town = heapq.heappop(heap)
            if cost <= best[town]:
                for other, length in roads[town].items():
                    if cost + length < best.get(other, math.inf):
                        best[other] = cost + length
                        heapq.heappush(heap, (cost + length, other))
        return max(best.values())

    links = rng.integers(5000 * SCALE, size=(5000 * SCALE, 5)).tolist()
    return run, ({f"t{a}": {f"t{b}": float(rng.random()) for b in row} for a, row in enumerate(links)}, "t0")


@case
def grid_of_lists_changed_in_place(rng):
    def run(rows, sweeps):
        for _ in range(sweeps):
            for i in range(1, len(rows)):
                for j in range(1, len(rows[i])):
                    if rows[i - 1][j] > rows[i][j - 1]:
                        rows[i][j] += 1

    return run, (rng.integers(9, size=(100 * SCALE, 100)).tolist(), 20)


@case
def springs_in_shared_lists(rng):
    def run(links, beads, steps):
        for _ in range(steps):
            for left, right in links:
                pull = 0.01 * (right[0] - left[0])
                left[1] += pull
                right[1] -= pull
            for bead in beads:
                bead[0] += 0.01 * bead[1]

    beads = [[place, 0.0] for place in rng.random(5).tolist()]
    return run, (list(itertools.pairwise(beads)), beads, 20_000 * SCALE)


@case
def tour_length_of_pairs(rng):
    def run(points):
        return min(math.hypot(ax - bx, ay - by) for i, (ax, ay) in enumerate(points) for bx, by in points[:i])

    return run, (list(map(tuple, rng.random((round(400 * SCALE**0.5), 2)).tolist())),)


class Smoother:
    def __init__(self):
        self.level = self.slope = 0.0
        self.alarms = []

    def feed(self, reading):
        error = reading - self.level - self.slope
        self.level += self.slope + 0.5 * error
        self.slope += 0.1 * error
        if abs(error) > 4:
            self.alarms.append(error)


@case
def state_on_self(rng):
    def run(smoother, readings):
        for reading in readings:
            smoother.feed(reading)

    return run, (Smoother(), rng.normal(size=50_000 * SCALE))


@dataclasses.dataclass
class Ball:
    x: float
    v: float
    bounces: int = 0


@case
def list_of_objects_stepped(rng):
    def run(balls, steps):
        for _ in range(steps):
            for ball in balls:
                ball.v -= 0.01
                ball.x += ball.v
                if ball.x < 0:
                    ball.x, ball.v = -ball.x, -0.9 * ball.v
                    ball.bounces += 1

    return run, ([Ball(x, 0.0) for x in rng.uniform(1, 9, 2000 * SCALE).tolist()], 100)


@case
def placeholders_filled_with_objects(rng):
    def run(count):
        balls = [None] * count
        for i in range(count):
            balls[i] = Ball(math.sin(i), math.cos(i))
        return max(ball.x * ball.v for ball in balls)

    return run, (30_000 * SCALE + int(rng.integers(9)),)


@case
def sieve_from_a_python_int(rng):
    def run(limit):
        flags, base = [True] * limit, 2
        while base * base < limit:
            for multiple in range(base * base, limit, base * base):
                if flags[multiple]:
                    flags[multiple] = False
            base += 1
        return sum(flags)

    return run, (300_000 * SCALE + int(rng.integers(9)),)


@case
def repeated_matrix_as_a_default(rng):
    def run(turn, pushes):
        turns, offsets = [turn] * len(pushes), [None] * len(pushes)
        spread, traces = np.eye(2), np.zeros(len(pushes))
        for i, (push, matrix, offset) in enumerate(zip(pushes, turns, offsets)):
            spread = matrix @ spread @ matrix.T + np.eye(2) * (push if offset is None else offset)
            traces[i] = np.trace(spread)
        return traces

    return run, (np.eye(2) / 2, rng.random(2000 * SCALE))


@case
def distance_between_strings(rng):
    def run(first, second):
        above = list(range(len(second) + 1))
        for i, a in enumerate(first):
            row = [i + 1]
            for j, b in enumerate(second):
                row.append(min(row[j] + 1, above[j + 1] + 1, above[j] + (a != b)))
            above = row
        return above[-1]

    return run, tuple("".join(rng.choice(list("acgté"), round(300 * SCALE**0.5))) for _ in range(2))


@case
def counts_of_substrings(rng):
    def run(text, width):
        counts = {}
        for i in range(len(text) - width + 1):
            piece = text[i : i + width]
            counts[piece] = counts.get(piece, 0) + 1
        return max(counts.values()), len(counts)

    return run, ("".join(rng.choice(list("acgt"), 100_000 * SCALE)), 6)


@case
def merge_sort(rng):
    def ordered(values):
        if len(values) < 2:
            return values
        low, high = ordered(values[: len(values) // 2]), ordered(values[len(values) // 2 :])
        joined = []
        while low and high:
            joined.append((low if low[-1] > high[-1] else high).pop())
        return low + high + joined[::-1]

    return ordered, (rng.random(10_000 * SCALE).tolist(),)


@case
def backtracking_queens(rng):
    def place(columns, row):
        if row == len(columns):
            return 1
        found = 0
        for column in range(len(columns)):
            if all(columns[r] != column and abs(columns[r] - column) != row - r for r in range(row)):
                columns[row] = column
                found += place(columns, row + 1)
        return found

    return place, (np.zeros(8 + (SCALE > 1), int), 0)


@case
def adaptive_quadrature(rng):
    def area(f, a, b, tol):
        middle = (a + b) / 2
        whole, halves = (f(a) + f(b)) * (b - a) / 2, (f(a) + 2 * f(middle) + f(b)) * (b - a) / 4
        if abs(whole - halves) < tol:
            return halves
        return area(f, a, middle, tol / 2) + area(f, middle, b, tol / 2)

    def run(rate):
        return area(lambda t: math.exp(-t) * math.sin(rate * t), 0.0, 3.0, 1e-7)

    return run, (float(rng.uniform(2, 3)) * SCALE**1.5,)


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


@case
def search_tree(rng):
    def insert(node, key):
        if node is None:
            return Node(key)
        if key < node.key:
            node.left = insert(node.left, key)
        else:
            node.right = insert(node.right, key)
        return node

    def height(node):
        return 0 if node is None else 1 + max(height(node.left), height(node.right))

    def run(keys):
        root = None
        for key in keys:
            root = insert(root, key)
        return height(root)

    return run, (rng.random(5000 * SCALE),)


@case
def draws_from_the_random_module(rng):
    def run(count):
        inside = 0
        for _ in range(count):
            inside += random.random() ** 2 + random.uniform(0, 1) ** 2 < 1 + random.gauss(0, 0.01)
        return inside + random.randrange(10)

    return run, (50_000 * SCALE,)


@case
def sliding_set_and_queue(rng):
    def run(values, width):
        window, members, repeats = collections.deque(), set(), 0
        for value in values.tolist():
            if value in members:
                repeats += 1
                continue
            window.append(value)
            members.add(value)
            if len(window) > width:
                members.remove(window.popleft())
        return repeats

    return run, (rng.integers(100_000 * SCALE, size=150_000 * SCALE), 20_000 * SCALE)


@case
def global_table_read_by_data(rng):
    def run(codes):
        return sum(PRICES[code] for code in codes.tolist())

    return run, (rng.integers(10_000, size=200_000 * SCALE),)


@case
def one_setting_of_many(rng):
    SETTINGS["calls"] += 1
    return lambda x: np.tanh(x * SETTINGS["gain"]).sum(), (rng.random(20_000 * SCALE),)


@case
def nested_result(rng):
    def run(sizes, room):
        bins, free = [], []
        for size in sizes.tolist():
            for k in range(max(len(bins) - 8, 0), len(bins)):
                if size <= free[k]:
                    bins[k].append(size)
                    free[k] -= size
                    break
            else:
                bins.append([size])
                free.append(room - size)
        return bins

    return run, (rng.random(20_000 * SCALE), 1.0)


@case
def field_of_packed_records(rng):
    def run(v):
        out = np.zeros(len(v))
        for i in range(1, len(v)):
            out[i] = 0.9 * out[i - 1] + 0.1 * v[i]
        return out

    table = np.zeros(20_000 * SCALE, [("ok", "?"), ("v", "f8")])
    table["v"] = rng.random(len(table))
    return run, (table["v"],)


@case
def small_fits_in_a_loop(rng):
    def run(windows):
        steps, total = np.arange(windows.shape[1]), 0.0
        for window in windows:
            line = np.polyfit(steps, window, 1)
            total += line @ np.linalg.pinv(np.outer(line, line) + np.eye(2)) @ line
        return total

    return run, (rng.normal(size=(500 * SCALE, 16)),)
