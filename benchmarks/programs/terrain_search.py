"""Dijkstra's cheapest route across a terrain with walls, using a heap, and the path traced back."""

import heapq

import numpy as np

KIND = "scalar"

MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]


def make_args(n=80, seed=0):
    rng = np.random.default_rng(seed)
    cost = rng.uniform(1, 5, (n, n))
    cost[2:-2, 2:-2][rng.random((n - 4, n - 4)) < 0.2] = np.inf
    return cost, (0, 0), (n - 1, n - 1)


def neighbours(cost, row, col):
    for dr, dc in MOVES:
        r, c = row + dr, col + dc
        if 0 <= r < cost.shape[0] and 0 <= c < cost.shape[1] and np.isfinite(cost[r, c]):
            yield r, c


def run(cost, start, goal):
    dist = np.full(cost.shape, np.inf)
    parent = np.full((*cost.shape, 2), -1)
    dist[start] = 0
    frontier = [(0.0, start)]
    while frontier:
        d, node = heapq.heappop(frontier)
        if node == goal:
            break
        if d > dist[node]:
            continue
        for other in neighbours(cost, *node):
            candidate = d + cost[other]
            if candidate < dist[other]:
                dist[other] = candidate
                parent[other] = node
                heapq.heappush(frontier, (candidate, other))

    path = [goal]
    while path[-1] != start:
        path.append(tuple(parent[path[-1]]))
    return dist[goal], np.array(path[::-1])
