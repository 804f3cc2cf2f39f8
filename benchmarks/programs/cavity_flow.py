"""Lid-driven cavity flow by Chorin's projection method, with a Jacobi solve for the pressure."""

import numpy as np

KIND = "control"


def make_args(n=48, seed=0):
    u = np.random.default_rng(seed).normal(0, 1e-3, (n, n))
    return u, np.zeros((n, n)), np.zeros((n, n)), 0.1, 0.001, 30


def ddx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def ddy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def laplacian(f, h):
    return (f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * f[1:-1, 1:-1]) / h**2


def solve_pressure(p, rhs, h, tol=1e-3, max_sweeps=40):
    for _ in range(max_sweeps):
        old = p.copy()
        p[1:-1, 1:-1] += h**2 / 4 * (laplacian(old, h) - rhs)
        p[:, 0], p[:, -1] = p[:, 1], p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = 0
        if np.linalg.norm(p - old) < tol * np.linalg.norm(old):
            break


def run(u, v, p, nu, dt, steps):
    h = 2 / (u.shape[0] - 1)
    inner = np.s_[1:-1, 1:-1]
    energy = []
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        for new, old in ((u, un), (v, vn)):
            new[inner] += dt * (nu * laplacian(old, h) - un[inner] * ddx(old, h) - vn[inner] * ddy(old, h))
        solve_pressure(p, (ddx(u, h) + ddy(v, h)) / dt, h)
        u[inner] -= dt * ddx(p, h)
        v[inner] -= dt * ddy(p, h)
        for f in (u, v):
            f[0, :] = f[-1, :] = 0
            f[:, [0, -1]] = 0
        u[-1, :] = 1
        energy.append(0.5 * np.mean(u**2 + v**2))
    vorticity = np.gradient(v, h, axis=1) - np.gradient(u, h, axis=0)
    return vorticity, np.array(energy)
