"""A driver for `real_code.py`: short functions that leave their work to SciPy, and pass it functions of their own.

python benchmarks/real_code.py benchmarks/scipy_calls.py --section "scipy calls"
"""

import numpy as np
from scipy import fftpack, integrate, interpolate, linalg, ndimage, optimize, signal, stats

SEED = 0
CASES = {}


def case(name, arguments):
    def register(function):
        CASES[name] = lambda: (function, arguments(np.random.default_rng(SEED)))

    return register


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_slope(x):
    slope, bend = np.zeros_like(x), x[1:] - x[:-1] ** 2
    slope[:-1] = -400 * x[:-1] * bend - 2 * (1 - x[:-1])
    slope[1:] += 200 * bend
    return slope


def predators(t, y, rate):
    return [rate * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]]


def start(rng):
    return (rng.random(3),)


def minimizing(method, **options):
    return lambda x: optimize.minimize(rosenbrock, x, method=method, **options).x.round(3)


def solving(method):
    return lambda y: integrate.solve_ivp(predators, (0, 10), y[:2] + 1, method, args=(1.5,), rtol=1e-6).y[:, -1]


for method in ("Nelder-Mead", "Powell"):
    case(f"minimize, {method}", start)(minimizing(method))
for method in ("BFGS", "L-BFGS-B"):
    case(f"minimize, {method}", start)(minimizing(method, jac=rosenbrock_slope, tol=1e-9))
for method in ("RK45", "DOP853", "LSODA"):
    case(f"solve_ivp, {method}", start)(solving(method))


@case("newton, 100 roots", lambda rng: (rng.random(100),))
def anomalies(means):
    return np.array([optimize.newton(lambda e, m: e - 0.4 * np.sin(e) - m, mean, args=(mean,)) for mean in means])


@case("brentq, 100 roots", lambda rng: (rng.random(100),))
def crossings(levels):
    return np.array([optimize.brentq(lambda x, c: x * np.exp(x) - c, 0, 2, args=(level,)) for level in levels])


@case("quad, 30 integrals", lambda rng: (rng.random(30) + 1,))
def moments(powers):
    return np.array([integrate.quad(lambda x, p: x**p * np.exp(-x), 0, np.inf, args=(power,))[0] for power in powers])


@case("CubicSpline, 300 steps", lambda rng: (rng.random(40),))
def drift(speeds):
    speed, place = interpolate.CubicSpline(np.linspace(0, 4, len(speeds)), speeds), 0.0
    for _ in range(300):
        place += 0.01 * speed(place)
    return place


@case("A frozen distribution, 100 steps", lambda rng: (rng.normal(size=100),))
def climb(steps):
    target, place = stats.gamma(3.0, scale=2.0), 1.0
    for step in steps:
        if target.logpdf(place + step) > target.logpdf(place):
            place += step
    return place


@case("ndimage, 20 steps", lambda rng: (rng.random((64, 64)),))
def sharpen(image):
    for _ in range(20):
        image = np.clip(image + 0.1 * (image - ndimage.gaussian_filter(image, 1.0)), 0, 1)
    return image


@case("signal", lambda rng: (rng.normal(size=4000),))
def peaks(samples):
    smooth = signal.filtfilt(*signal.butter(4, 0.1), samples)
    return signal.find_peaks(smooth, height=0.2)[0]


@case("fftpack, 50 steps", lambda rng: (rng.random(128),))
def diffuse(u):
    decay = np.exp(-1e-3 * np.arange(len(u)) ** 2)
    for _ in range(50):
        u = fftpack.idct(decay * fftpack.dct(u + 0.01 * u * (1 - u), norm="ortho"), norm="ortho")
    return u


@case("LAPACK's dgtsv, 50 steps", lambda rng: (rng.random(200),))
def conduct(u):
    side, middle = np.full(len(u) - 1, -0.5), np.full(len(u), 2.0)
    for _ in range(50):
        u = linalg.lapack.dgtsv(side, middle, side, u + 0.01 * np.sin(u))[3]
    return u
