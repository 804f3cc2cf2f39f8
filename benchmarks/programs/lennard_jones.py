"""Molecular dynamics of a Lennard-Jones fluid in a periodic box, with a neighbour list and a thermostat."""

from dataclasses import dataclass

import numpy as np

KIND = "control"


@dataclass
class System:
    pos: np.ndarray
    vel: np.ndarray
    box: float

    def separation(self, i, j):
        d = self.pos[i] - self.pos[j]
        return d - self.box * np.round(d / self.box)

    def temperature(self):
        return np.sum(self.vel**2) / self.vel.size


def make_args(n=200, seed=0):
    rng = np.random.default_rng(seed)
    lattice = 1.2 * np.indices((6, 6, 6)).reshape(3, -1).T[:n]
    return System(lattice + rng.normal(0, 0.02, (n, 3)), rng.standard_normal((n, 3)), 7.2), 0.004, 50


def neighbours(system, radius):
    i, j = np.triu_indices(len(system.pos), k=1)
    close = np.linalg.norm(system.separation(i, j), axis=1) < radius
    return i[close], j[close]


def forces(system, pairs, cutoff=2.5):
    i, j = pairs
    d = system.separation(i, j)
    r2 = np.einsum("ij,ij->i", d, d)
    inv6 = np.where(r2 < cutoff**2, r2**-3, 0.0)
    pair_force = (24 * inv6 * (2 * inv6 - 1) / r2)[:, np.newaxis] * d
    total = np.zeros_like(system.pos)
    np.add.at(total, i, pair_force)
    np.subtract.at(total, j, pair_force)
    return total, 4 * np.sum(inv6 * (inv6 - 1))


def run(system, dt, steps):
    log = {"potential": [], "temperature": []}
    pairs = neighbours(system, 2.8)
    f, potential = forces(system, pairs)
    for step in range(1, steps + 1):
        system.vel += 0.5 * dt * f
        system.pos = (system.pos + dt * system.vel) % system.box
        if step % 10 == 0:
            pairs = neighbours(system, 2.8)
            system.vel *= np.sqrt(1.0 / system.temperature())
        f, potential = forces(system, pairs)
        system.vel += 0.5 * dt * f
        log["potential"].append(potential)
        log["temperature"].append(system.temperature())
    return {name: np.asarray(values) for name, values in log.items()}
