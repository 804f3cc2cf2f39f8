"""Fits an epidemic's rates to daily counts with SciPy's `least_squares`, which is given a compiled Jacobian.

The solver picks its own steps, and keeps its state in an array that it updates in place.

pip install scipy
python examples/fit_least_squares.py
"""

import time

import numpy as np
from scipy.optimize import least_squares

from dy2static import jacobian, stop_gradient, to_static

DAYS, TOLERANCE = 200, 1e-7
TRUTH = np.array([0.32, 0.11, 0.012])  # the rates of infection, of recovery, and of the loss of immunity
GUESS = np.array([0.5, 0.2, 0.03])


def slope(state, rates):
    susceptible, infected = state
    infections = rates[0] * susceptible * infected
    return np.array([rates[2] * (1 - susceptible - infected) - infections, infections - rates[1] * infected])


def infected_by_day(rates):
    """By Bogacki and Shampine's pair of orders 3 and 2."""
    t, step, state, infected = 0.0, 0.1, np.array([0.999, 0.001]), []
    for day in range(1, DAYS + 1):
        while t < day:
            h = min(step, day - t)
            k1 = slope(state, rates)
            k2 = slope(state + h / 2 * k1, rates)
            k3 = slope(state + 3 * h / 4 * k2, rates)
            change = h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            estimate = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(state + change, rates)) / 72
            error = stop_gradient(np.abs(estimate).max()) / TOLERANCE  # the choice of a step needs no derivative
            if error <= 1:
                t += h
                state += change
            step = h * min(4.0, max(0.2, 0.9 * max(error, 1e-9) ** (-1 / 3)))
        infected.append(state[1])
    return np.array(infected)


@to_static
def residuals(rates, observed):
    return infected_by_day(rates) - observed


def main():
    observed = infected_by_day(TRUTH) + np.random.default_rng(0).normal(0, 0.002, DAYS)
    slopes = jacobian(residuals)
    residuals(GUESS, observed), slopes(GUESS, observed)  # compiles them
    start = time.perf_counter()
    fit = least_squares(residuals, GUESS, slopes, bounds=(0, 2), args=(observed,))
    print(f"{fit.njev} Jacobians in {1000 * (time.perf_counter() - start):.1f} ms")
    errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) * np.mean(fit.fun**2))
    for name, truth, found, error in zip(("infection", "recovery", "waning"), TRUTH, fit.x, errors):
        print(f"{name:>9}: {found:.4f} ± {error:.4f}, truly {truth}")
    return fit.x, errors


if __name__ == "__main__":
    main()
