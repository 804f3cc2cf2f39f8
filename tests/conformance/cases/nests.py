"""Lists, sets and dicts inside a list or dict that grows."""

import collections
import copy
import dataclasses
import heapq

import numpy as np

EDGES = np.array([[0, 1], [1, 2], [4, 5], [2, 0], [6, 6], [5, 7], [2, 3], [0, 1]])
LABELS = np.array([3, 1, 3, 0, 1, 3, 7])
VALUES = np.array([0.5, -1.0, 2.0, 4.0, 0.25, -3.0, 1.5])


def static_adjacency_lists(jit):
    @jit
    def f(edges, n):
        neighbours = [[] for _ in range(n)]
        for a, b in edges:
            neighbours[a].append(b)
            neighbours[b] += [a]
        order, queue, seen = [], collections.deque([edges[0, 0]]), np.zeros(n, bool)
        while queue:
            node = queue.popleft()
            if not seen[node]:
                seen[node] = True
                order.append(node)
                queue.extend(neighbours[node])
        return order, neighbours, [len(each) for each in neighbours]

    return f(EDGES, 8), f(EDGES[::-1], 40), f(EDGES[2:3], 9)


def static_weighted_edges_and_paths_in_a_heap(jit):
    @jit
    def f(edges, weights, goal):
        out = collections.defaultdict(list)
        for (a, b), weight in zip(edges, weights):
            out[int(a)].append((int(b), abs(weight)))
        heap, done = [(np.float64(0), 0, [0])], set()
        while heap:
            cost, node, path = heapq.heappop(heap)
            if node == goal:
                return cost, path
            if node not in done:
                done.add(node)
                for other, weight in out[node]:
                    heapq.heappush(heap, (cost + weight, other, [*path, other]))
        return None

    return f(EDGES, VALUES, np.int64(3)), f(EDGES, VALUES, np.int64(7))


def static_grouping(jit):
    @jit
    def f(labels, values):
        groups = {}
        for label, value in zip(labels, values):
            groups.setdefault(label, []).append(value)
        return groups, {label: np.mean(group) for label, group in groups.items()}, max(groups.values(), key=len)

    return f(LABELS, VALUES), f(LABELS[:2], VALUES[:2])


def static_groups_of_arrays(jit):
    @jit
    def f(points, labels):
        clusters = [[] for _ in range(8)]
        for point, label in zip(points, labels):
            clusters[label].append(point)
        clusters[3][0][0] = 9
        return [np.mean(cluster, axis=0) for cluster in clusters if cluster], points

    return f(np.outer(VALUES, [1, 2]), LABELS)


def static_read_before_anything_is_stored(jit):
    @jit
    def f(labels, values):
        rising = collections.defaultdict(list)
        for label, value in zip(labels, values):
            for earlier in rising[label]:
                value = value + earlier
            if not rising[label] or rising[label][-1] < value:
                rising[label].append(value)
        return rising

    return f(LABELS, VALUES)


def static_one_list_in_many_places(jit):
    @jit
    def f(labels):
        rows = [[]] * 40
        rows[labels[1]] = []
        for label in labels:
            rows[label].append(label)
        return rows

    rows = f(LABELS)
    return rows, rows[0] is rows[2], rows[0] is rows[1]


def static_changed_by_its_own_name_after_it_is_stored(jit):
    @jit
    def f(values):
        runs, run = [], []
        for value in values:
            if value < 0 or not runs:
                run = []
                runs.append(run)
            run.append(value)
        return runs, run

    runs, run = f(VALUES)
    return runs, run, runs[-1] is run, f(VALUES[:0])


def static_every_way_to_change_an_inner_list(jit):
    @jit
    def f(labels):
        stacks = [[place] for place in range(8)]
        for step, label in enumerate(labels):
            stack = stacks[label]
            stack.insert(step % 3, step)
            stack.extend(stacks[step])
            stack.append(stack.pop(0))
            if len(stack) > 4:
                del stack[1:3]
                stack.sort(reverse=True)
            elif step in stack:
                stack.remove(step)
            stack[-1] += 10
        stacks[labels[0]].reverse()
        stacks[labels[1]].clear()
        return stacks, stacks[0] == stacks[2], stacks[3][::2]

    return f(LABELS), f(LABELS[::-1])


def static_errors_of_an_inner_list(jit):
    @jit
    def f(labels, place):
        rows = [[] for _ in range(9)]
        for label in labels:
            rows[label].append(label)
        try:
            return rows[3][place] + rows[place].pop()
        except IndexError as error:
            return str(error)

    return [f(LABELS, np.int64(place)) for place in (1, 2, 3, -3, -4)]


def static_an_inner_list_grows_while_a_loop_runs_over_it(jit):
    @jit
    def f(labels):
        rows = [[1] for _ in range(9)]
        for item in rows[labels[0]]:
            if item < 6:
                rows[labels[item]].append(item + 1)
        return rows

    return f(LABELS), f(LABELS * 0)


def static_beam_search(jit):
    @jit
    def f(table, width):
        beams, finished = [(0.0, [0])], []
        for _ in range(6):
            options = [(s + table[seq[-1], t], [*seq, t]) for s, seq in beams for t in range(len(table))]
            beams = []
            for option in sorted(options, key=lambda option: -option[0])[:width]:
                (finished if option[1][-1] == 4 else beams).append(option)
        return beams, finished

    return f(np.sin(np.arange(25.0) ** 2).reshape(5, 5), 3)


def static_records_that_hold_lists(jit):
    @dataclasses.dataclass
    class Track:
        start: float
        points: list = dataclasses.field(default_factory=list)

    @jit
    def f(values):
        tracks = []
        for value in values:
            for track in tracks:
                if abs(track.start - value) < 1.2:
                    track.points.append(value)
                    break
            else:
                tracks.append(Track(value))
        return tracks

    return f(VALUES)


def static_sets_and_dicts_inside(jit):
    @jit
    def f(edges):
        linked, counts = [set() for _ in range(8)], collections.defaultdict(collections.Counter)
        for a, b in edges:
            linked[a].add(b)
            linked[b].add(a)
            counts[a][b] += 1
        linked[edges[0, 0]].discard(edges[0, 1])
        return linked, counts, [len(linked[a] & linked[b]) for a, b in edges], sorted(linked[2])

    return f(EDGES), f(EDGES[::-1])


def static_bounded_queues_inside(jit):
    @jit
    def f(labels, values):
        recent = [collections.deque(maxlen=2) for _ in range(8)]
        for label, value in zip(labels, values):
            recent[label].append(value)
        return recent, [queue.maxlen for queue in recent]

    return f(LABELS, VALUES)


def static_three_levels(jit):
    @jit
    def f(edges):
        cells = [[[] for _ in range(8)] for _ in range(8)]
        for number, (a, b) in enumerate(edges):
            cells[a][b].append(number)
        return cells

    return f(EDGES)


def static_merging_clusters(jit):
    @jit
    def f(edges):
        clusters = [[node] for node in range(8)]
        for a, b in edges:
            first = next(place for place, cluster in enumerate(clusters) if a in cluster)
            second = next(place for place, cluster in enumerate(clusters) if b in cluster)
            if first != second:
                clusters[first] = clusters[first] + clusters[second]
                clusters.pop(second)
        return clusters

    return f(EDGES)


def static_a_tree_of_lists(jit):
    @jit
    def f(labels):
        nodes = [[] for _ in range(8)]
        for child, parent in enumerate(labels):
            if parent > child:
                nodes[parent].append(nodes[child])
        return nodes

    nodes = f(LABELS)
    return nodes, nodes[3][0] is nodes[0]


def static_inner_lists_become_an_array(jit):
    @jit
    def f(values):
        columns = [[] for _ in range(5)]
        for value in values:
            for power, column in enumerate(columns):
                column.append(value**power)
        print(columns[1])
        return np.array(columns), np.concatenate(columns), values[[len(columns[0]) - 1]]

    return f(VALUES)


def static_tuples_of_any_length_inside(jit):
    @jit
    def f(values):
        prefixes = []
        for end in range(len(values)):
            prefixes.append((end, tuple([value for value in values[:end] if value > 0])))
        return prefixes

    return f(VALUES)


def static_a_deep_copy_of_a_queue_that_grows(jit):
    @jit
    def f(values):
        return copy.deepcopy(collections.deque(value for value in values if value > 0))

    return f(VALUES)


def static_a_deep_copy_keeps_one_list_one(jit):
    @jit
    def f(labels):
        rows = [[]] * 40
        rows[labels[0]].append(1)
        rows = copy.deepcopy(rows)
        rows[labels[1]].append(2)
        return rows

    return f(LABELS)


def static_an_outside_list_among_them(jit):
    @jit
    def f(labels, mine):
        rows = [[] for _ in range(40)]
        rows[labels[0]] = mine
        for label in labels:
            rows[label].append(label)
        return rows

    mine = [np.int64(5)]
    return f(LABELS, mine), mine


def static_stored_outside_and_then_changed(jit):
    kept = {}

    @jit
    def f(labels):
        rows = [[] for _ in range(40)]
        kept["rows"], kept["row"] = rows, rows[labels[0]]
        for label in labels:
            rows[label].append(label)

    return f(LABELS), kept
