"""What the files in this folder were saved from. The files are never written again: they stand for users' files."""

import collections
import dataclasses

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dy2static import nn

Summary = collections.namedtuple("Summary", "least most")
TABLE = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))


@dataclasses.dataclass
class Settings:
    scale: float
    mode: str


def arrays(m, z, k):
    """Every op on arrays."""
    n = len(m)
    filled, blank = np.full((n, 2), 1.5), np.empty(2, np.int32)
    blank[0], blank[1:] = k, 7
    counts = np.zeros(3)
    np.add.at(counts, np.arange(n) % 3, m[:, k])
    copied = m.copy()
    copied[m > 1] = -np.inf
    return {
        "joined": np.concatenate([filled, m[::-1] + m[0]], axis=1),
        "views": (m.T.ravel(), m.reshape(-1), np.diagonal(m @ m.T), sliding_window_view(m, 2, axis=1).sum(axis=2)),
        "bits": (z.real, z.imag * 1j, m.view(np.int64), blank.astype(np.uint8) << 1),
        "picked": (m[np.array([k, -1])], np.nonzero(m > 0), counts, copied),
        "folded": (np.cumsum(m, axis=0), m.argmax(axis=1), m.argmin(), Summary(m.min(), float(m.max()))),
        "stored": np.where(m[:1] > 0, TABLE, np.float16(0.5)),
    }


def control(x, settings, *more, limit=40, **unused):
    """Branches, loops and lists, with a result whose structure depends on the data."""
    history, total = [], 0
    while x.max() > settings.scale:
        x = x / 2
        history.append(x)
        for value in x:
            total += int(value) * 3 - 1
            if total > limit:
                break
    if not history:
        return None
    history.insert(0, history[-1] + more[0])
    history[1] = history[1] * 2
    del history[-1]
    rows = [(at, row.sum()) for at, row in enumerate(history)]
    return np.stack(history), history, rows, np.array([row[0] for row in history]), total, settings.mode


def hosted(a, rng):
    """Calls into NumPy, text, effects and exceptions."""
    if a[0, 0] < 0:
        raise np.linalg.LinAlgError("negative: {:.1f}".format(a[0, 0]), a[0])  # noqa: UP032
    assert a[0, 0] > 0, "zero"
    label = f"{a[0, 0]:.2f} {len(a)!r}".upper() + "%d" % a[1, 1] + str(a[0, 1])  # noqa: UP031
    print(label, sep="")
    order = np.arange(4)
    rng.shuffle(order)
    ranked = sorted([a[1, 0], a[0, 0], a[1, 1]], reverse=True)
    return np.linalg.solve(a, a[0]), np.sort(a, axis=None), rng.normal(size=2), order, ranked, a[a > 1].tolist(), label


class Unstable(ArithmeticError):
    pass


def tables(a):
    """Containers that grow, a handled failure, results that may be complex, and an exception class of the user's."""
    counts, seen, latest = collections.Counter(), set(), {}
    for at, value in enumerate(a.ravel()):
        counts[int(value)] += 1
        seen.add(int(value))
        latest[int(value)] = at
    if len(seen) == 1:
        raise Unstable(len(a))
    try:
        root = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        root = -a
    return counts, seen, latest, root, np.linalg.eigvals(a), np.poly1d(a[0]).deriv().c


def energy(x, scratch):
    """Saved as its gradient, with `x` sharded."""
    scratch[:] = x
    for _ in range(len(x)):
        scratch *= x
    return scratch.sum()


def weights(*shape):
    return np.cos(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.second = nn.Linear(3, 4), nn.Dropout(0.5), nn.Linear(4, 2)
        self.set_state_dict({name: weights(*part.shape) for name, part in self.state_dict().items()})
        self.first.bias.stop_gradient = True
        self.register_buffer("shift", np.array([1, -1], np.float32))

    def forward(self, x):
        return self.second(self.drop(nn.functional.tanh(self.first(x)))) + self.shift
