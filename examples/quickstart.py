"""Compiles a heat-equation solver, shows what it becomes, and times it against NumPy."""

import timeit

import numpy as np

from dy2static import to_static


def relax(u, tolerance):
    u = u.copy()
    for sweep in range(100_000):
        mean = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        change = np.abs(mean - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = mean
        if change < tolerance:
            return u, sweep
    raise ValueError("no convergence")


def main():
    plate = np.zeros((48, 48))
    plate[0] = 100.0
    compiled = to_static(relax)

    (want, sweeps), (got, compiled_sweeps) = relax(plate, 1e-3), compiled(plate, 1e-3)
    assert np.allclose(want, got) and sweeps == compiled_sweeps

    plain, native = (min(timeit.repeat(lambda f=f: f(plate, 1e-3), number=1, repeat=7)) for f in (relax, compiled))
    print(f"{sweeps} sweeps. NumPy: {plain * 1e3:.1f} ms, dy2static: {native * 1e3:.1f} ms, {plain / native:.1f}x")
    print(f"\nTime by line:\n\n{compiled.profile(plate, 1e-3)}")
    print(f"\nGenerated code:\n\n{compiled.code}\nProgram:\n\n{compiled.program}")


if __name__ == "__main__":
    main()
