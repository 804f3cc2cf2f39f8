"""Collision and streaming on a periodic D2Q9 lattice with solid cells."""

import numpy as np

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
W = np.array([4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 36, 1 / 36])


def make_args():
    rng = np.random.default_rng(23)
    return W * (1 + 0.01 * rng.random((96, 128, 9))), rng.random((96, 128)) < 0.03, 1.2, 6


def run(start, solid, omega, steps):
    ny, nx = solid.shape
    f = start.copy()
    post = np.empty_like(f)
    for _ in range(steps):
        for y in range(ny):
            for x in range(nx):
                if solid[y, x]:
                    for q in range(9):
                        post[y, x, q] = f[y, x, OPPOSITE[q]]
                    continue
                rho = 0.0
                ux = 0.0
                uy = 0.0
                for q in range(9):
                    rho += f[y, x, q]
                    ux += f[y, x, q] * CX[q]
                    uy += f[y, x, q] * CY[q]
                ux /= rho
                uy /= rho
                for q in range(9):
                    cu = 3 * (CX[q] * ux + CY[q] * uy)
                    equilibrium = W[q] * rho * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy))
                    post[y, x, q] = f[y, x, q] + omega * (equilibrium - f[y, x, q])
        for y in range(ny):
            for x in range(nx):
                for q in range(9):
                    f[y, x, q] = post[(y - CY[q]) % ny, (x - CX[q]) % nx, q]
    return f
