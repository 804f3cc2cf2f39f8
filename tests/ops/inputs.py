"""The values that the table's rows name: an ordinary set, and awkward changes to it."""

import numpy as np

AWKWARD = np.array([np.nan, -np.inf, 0.0, np.inf, -0.0, 2.5])
VECTORS = ("v", "w", "p", "h", "half", "c", "i", "u8", "i32", "u64", "b")


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).round(2)


ORDINARY = {
    "v": lambda: normal(0, 6),
    "w": lambda: normal(1, 6),
    "p": lambda: np.array([0.7, 0.15, 0.45, 0.9, 0.3, 0.62]),
    "m": lambda: normal(2, 3, 4),
    "n": lambda: normal(3, 4, 2),
    "t": lambda: normal(4, 2, 3, 4),
    "r": lambda: normal(5, 4),
    "col": lambda: normal(6, 3, 1),
    "spd": lambda: normal(7, 3, 3) @ normal(7, 3, 3).T + np.eye(3),
    "h": lambda: normal(8, 6).astype(np.float32),
    "half": lambda: normal(9, 6).astype(np.float16),
    "c": lambda: normal(10, 6) + 1j * normal(11, 6),
    "i": lambda: np.array([3, -1, 0, 2, 2, 5]),
    "j": lambda: np.array([[0, 2], [1, -1]]),
    "u8": lambda: np.array([250, 3, 0, 128, 7, 7], np.uint8),
    "i32": lambda: np.array([7, -7, 100, 0, 3, -2], np.int32),
    "u64": lambda: np.array([2**63 + 5, 1, 2, 3, 4, 5], np.uint64),
    "b": lambda: np.array([True, False, True, True, False, False]),
    "z": lambda: np.array(2.5),
    "s": lambda: np.float64(-1.5),
    "k": lambda: np.int64(2),
}
SAME_SHAPES = {
    "ordinary": {},
    "not finite": {
        "v": AWKWARD.copy,
        "h": lambda: AWKWARD[::-1].astype(np.float32),
        "m": lambda: np.resize(AWKWARD[1:], (3, 4)),
        "s": lambda: np.float64(np.nan),
    },
    "strided": {
        "v": lambda: normal(12, 12)[::-2],
        "i": lambda: (np.arange(12) - 5)[::2],
        "m": lambda: normal(13, 4, 3).T,
        "t": lambda: normal(14, 4, 3, 4).T[1:3],
        "k": lambda: np.int64(-3),
    },
    "out of range": {"k": lambda: np.int64(9), "i": lambda: np.array([0, 1, 2, 3, 6, -7]), "s": lambda: np.float64(0)},
}
OTHER_SHAPES = {
    "empty": {
        **{name: lambda name=name: ORDINARY[name]()[:0] for name in (*VECTORS, "m", "col")},
        "t": lambda: np.empty((2, 0, 4)),
        "k": lambda: np.int64(0),
    },
    "broadcast": {
        "w": lambda: np.array([0.5]),
        "r": lambda: np.array([2.0]),
        "b": lambda: np.array([True]),
        "k": lambda: np.int64(1),
    },
    "mismatched": {
        "w": lambda: normal(15, 4),
        "r": lambda: normal(16, 3),
        "n": lambda: normal(17, 3, 2),
        "b": lambda: np.array([True, False]),
    },
}


def makers(names, sets):
    """For each set that concerns these names: its label, and a function that makes fresh arguments."""
    for label, changes in sets.items():
        if not changes or changes.keys() & names:
            yield label, lambda changes=changes: [changes.get(name, ORDINARY[name])() for name in names]
