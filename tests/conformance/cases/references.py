"""Objects that the data chooses among and that change in place, and tuples that grow inside a container."""

import collections
import copy
import dataclasses
import heapq

import numpy as np

LABELS = np.array([3, 1, 3, 0, 1, 3, 7])
VALUES = np.array([0.5, -1.0, 2.0, 4.0, 0.25, -3.0, 1.5])


@dataclasses.dataclass
class Body:
    place: np.ndarray
    speed: float
    age: int = 0

    def move(self):
        self.place += self.speed
        self.age += 1

    @property
    def is_far(self):
        return abs(self.place[0]) > 5


class Node:
    __slots__ = ("key", "left", "right")

    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


def outline(node):
    return node and (node.key, outline(node.left), outline(node.right))


def static_bodies_come_move_and_go(jit):
    @jit
    def f(speeds):
        bodies, ages = [], []
        for speed in speeds:
            bodies.append(Body(np.zeros(2), speed))
            for body in bodies:
                body.move()
            ages += [body.age for body in bodies if body.is_far]
            bodies = [body for body in bodies if not body.is_far]
        print(bodies[-1:])
        return bodies, ages

    return f(VALUES), f(-VALUES[::-1])


def static_a_search_tree(jit):
    @jit
    def f(keys):
        root = Node(keys[0])
        for key in keys[1:]:
            node = root
            while (child := node.left if key < node.key else node.right) is not None:
                node = child
            if key < node.key:
                node.left = Node(key)
            else:
                node.right = Node(key)
        return root

    return outline(f(VALUES)), outline(f(np.sort(VALUES)))


def static_dicts_as_records(jit):
    @jit
    def f(durations):
        servers = [{"free": np.float64(0), "jobs": 0, "log": []} for _ in range(5)]
        for duration in durations:
            server = min(servers, key=lambda server: server["free"])
            server["free"] += abs(duration)
            server["jobs"] = server.get("jobs") + server.get("other", 1)
            server["log"].append(duration)
        return servers, "log" in servers[0], list(servers[1])

    return f(np.tile(VALUES, 3))


def static_a_record_or_none_changes_in_a_list(jit):
    @jit
    def f(labels):
        slots = [None] * 40
        for label in labels:
            if slots[label] is None:
                slots[label] = {"count": 0}
            slots[label]["count"] += 1
        return slots

    return f(LABELS)


def static_changed_after_a_branch_chose_it_or_a_new_one(jit):
    @jit
    def f(values):
        first = Body(values[:2].copy(), 1.0)
        chosen = first if values[0] > 0 else Body(np.ones(2), 2.0)
        chosen.move()
        return first, chosen, chosen is first

    results = f(VALUES), f(-VALUES)
    return results, [first is chosen for first, chosen, _ in results]


def static_objects_are_equal_only_to_themselves(jit):
    @jit
    def f(keys):
        nodes, order = [Node(key) for key in keys], []
        while nodes:
            least = min(nodes, key=lambda node: node.key)
            order.append((nodes.index(least), sum(node != least for node in nodes), least is nodes[0]))
            nodes.remove(least)
        return order

    return f(LABELS)


def static_an_object_or_none_is_compared(jit):
    @jit
    def f(keys):
        nodes, best = [Node(key) for key in keys], None
        for node in nodes:
            if node.key > 2 and (best is None or node.key >= best.key):
                best = node
        return [(best == node, best != node, node == best, best in [node]) for node in nodes]

    return f(LABELS), f(LABELS * 0)


def static_tuples_of_several_kinds_keep_their_types(jit):
    @jit
    def f(values):
        events = []
        for place, value in enumerate(values):
            events.append((place,) if value < 0 else (place, 0.5) if value < 1 else (place, 0.5, place))
        return events

    return f(VALUES)


def static_copies_are_their_own(jit):
    @jit
    def f(speeds, labels):
        bodies = [Body(np.zeros(2), speed) for speed in speeds]
        bodies[labels[0]].move()
        shallow, replaced = copy.copy(bodies[labels[0]]), dataclasses.replace(bodies[labels[0]], age=9)
        bodies[labels[2]].move()
        return shallow, replaced, bodies[labels[0]]

    return f(VALUES, LABELS)


def static_objects_that_refer_to_each_other(jit):
    @jit
    def f(keys, labels):
        nodes = [Node(key) for key in keys]
        for node, label in zip(nodes, labels):
            node.left = nodes[label % len(nodes)]
            node.left.right = node
        return nodes

    nodes = f(VALUES, LABELS)
    return [(nodes.index(node.left), node.right and nodes.index(node.right)) for node in nodes]


def static_a_failure_leaves_the_fields_as_they_are(jit):
    @jit
    def f(speeds, labels):
        bodies = [Body(np.zeros(2), speed) for speed in speeds]
        for label in labels:
            try:
                bodies[0].age += 1
                bodies[label].age += 10
            except IndexError:
                bodies[1].age -= 100
        return [body.age for body in bodies]

    return f(VALUES, LABELS)


def static_a_linked_list(jit):
    @jit
    def f(keys):
        head = None
        for key in keys:
            node = Node(key)
            node.left, head = head, node
        return head

    return outline(f(VALUES)), f(VALUES[:0])


def static_tuples_that_nest_on_and_on(jit):
    @jit
    def f(keys):
        chains = [None]
        while len(chains) < keys[0]:
            chains.append((keys[len(chains)], chains[-1]))
        return chains

    return f(LABELS)


def static_paths_as_tuples(jit):
    @jit
    def f(costs):
        heap = [(np.float64(0), (0,))]
        while True:
            cost, path = heapq.heappop(heap)
            if path[-1] >= len(costs) - 1:
                return cost, path
            for step in range(1, min(3, len(costs) - path[-1])):
                heapq.heappush(heap, (cost + abs(costs[path[-1] + step]), path + (path[-1] + step,)))  # noqa: RUF005

    return f(np.tile(VALUES, 2))


def static_prefixes_as_keys(jit):
    @jit
    def f(labels):
        counts = {(): 1}
        for label in labels:
            longer = collections.defaultdict(int, counts)
            for prefix, count in counts.items():
                longer[prefix + (label,)] += count  # noqa: RUF005
            counts = longer
        return counts[3, 1, 3], dict(counts)

    return f(LABELS)


def static_an_object_as_a_key(jit):
    @jit
    def f(keys, labels):
        nodes = [Node(key) for key in keys]
        return len({nodes[labels[0]], nodes[labels[2]]})

    return f(VALUES, LABELS)


def static_a_field_that_comes_later(jit):
    @jit
    def f(speeds, labels):
        bodies = [Body(np.zeros(2), speed) for speed in speeds]
        bodies[labels[0]].mass = 2
        return [getattr(body, "mass", 1) for body in bodies]

    return f(VALUES, LABELS)


def static_a_dict_copied_by_python(jit):
    @jit
    def f(labels):
        rows = [{"count": 0} for _ in range(40)]
        rows[labels[0]]["count"] += 1
        spread, values = {**rows[labels[0]]}, rows[labels[0]].values()
        rows[labels[2]].update(count=5)
        return spread, list(values)

    return f(LABELS)


def static_an_object_stored_outside_and_then_changed(jit):
    kept = []

    @jit
    def f(speeds, labels):
        bodies = [Body(np.zeros(2), speed) for speed in speeds]
        kept.append(bodies[labels[0]])
        bodies[labels[2]].move()

    return f(VALUES, LABELS), kept
