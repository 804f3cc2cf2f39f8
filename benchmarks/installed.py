"""A driver for `real_code.py`: functions of published packages, as they are installed.

    pip install -e ".[installed]"
    python benchmarks/real_code.py benchmarks/installed.py [--with fallback]

They were chosen before they were tried, at most three from a package.
"""

import importlib

import numpy as np

SEED = 0
CASES = {}


def case(path, arguments, use=None):
    """`use(cls)` gives the few lines that a user would write around a class."""
    module, _, name = path.rpartition(".")

    def make():
        found = getattr(importlib.import_module(module), name)
        return use(found) if use else found, arguments(np.random.default_rng(SEED))

    CASES[f"{path.partition('.')[0]}.{name}"] = make


def walk(rng, count):
    return np.cumsum(rng.normal(size=count))


def shares(rng, count):
    weights = rng.random(count) + 0.1
    return weights / weights.sum()


def ring(rng, count):
    angles = rng.random(count) * 6
    return 1 + 3 * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(size=(count, 2)) / 10


def curves(rng):
    return tuple(np.c_[np.linspace(0, 1, count), walk(rng, count)] for count in (80, 90))


def two_peaks(rng, count):
    x = np.linspace(0, 1, count)
    peaks = 4 * np.exp(-900 * (x - 0.3) ** 2) + 3 * np.exp(-500 * (x - 0.7) ** 2)
    return 2 + x + peaks + rng.normal(size=count) / 20


def drift(y, t):
    return -y


def diffusion(y, t):
    return np.diag(0.2 * y)


def tracking(cls):
    sigma_points = importlib.import_module("filterpy.kalman").MerweScaledSigmaPoints

    def track(readings):
        points = sigma_points(2, 0.1, 2.0, 1.0)
        tracker = cls(2, 1, 1.0, lambda x: x[:1], lambda x, dt: np.array([x[0] + dt * x[1], x[1]]), points)
        for reading in readings:
            tracker.predict()
            tracker.update(reading)
        return tracker.x, tracker.P

    return track


def smoothing(cls):
    return lambda z: cls(transition_matrices=[[1, 1], [0, 1]], observation_matrices=[[1, 0]]).smooth(z)


case("antropy.svd_entropy", lambda r: (r.random(3000), 5))
case("antropy.katz_fd", lambda r: (r.random((4, 3000)),))
case("antropy.spectral_entropy", lambda r: (r.random(3000), 100.0))
case("circle_fit.taubinSVD", lambda r: (ring(r, 300),))
case("circle_fit.least_squares_circle", lambda r: (ring(r, 300),))
case("colorspacious.cspace_convert", lambda r: (r.random((40, 40, 3)), "sRGB1", "CIELab"))
case("emcee.autocorr.integrated_time", lambda r: (r.normal(size=(1000, 8, 2)),))
case("numpy_financial.ipmt", lambda r: (r.random() / 100, np.arange(1, 361), 360, 2e5))
case("python_speech_features.delta", lambda r: (r.random((300, 13)), 2))
case(
    "sdeint.stratHeun",
    lambda r: (drift, diffusion, r.random(3), np.linspace(0, 1, 400), r.normal(size=(399, 3)) / 20),
)
case("similaritymeasures.dtw", curves)
case("similaritymeasures.pcm", curves)
case("transforms3d.quaternions.mat2quat", lambda r: (np.linalg.qr(r.random((3, 3)))[0],))
case("spectrum.aryule", lambda r: (r.normal(size=400), 8))
case("filterpy.kalman.unscented_transform", lambda r: (r.random((9, 4)), shares(r, 9), shares(r, 9), np.eye(4)))
case("filterpy.discrete_bayes.predict", lambda r: (shares(r, 200), 2, [0.1, 0.8, 0.1]))
case("filterpy.kalman.UnscentedKalmanFilter", lambda r: (walk(r, 50)[:, None],), tracking)
case("quantecon.hamilton_filter", lambda r: (walk(r, 400), 8, 4))
case("skfuzzy.defuzz", lambda r: (np.linspace(0, 1, 500), r.random(500), "centroid"))
case("ot.sinkhorn", lambda r: (shares(r, 50), shares(r, 60), r.random((50, 60)), 0.05))
case("pybaselines.smooth.snip", lambda r: (two_peaks(r, 600), 30))
case("pybaselines.whittaker.asls", lambda r: (two_peaks(r, 500),))
case("skimage.exposure.equalize_hist", lambda r: (r.random((128, 128)),))
case("skimage.color.rgb2hsv", lambda r: (r.random((64, 64, 3)),))
case("statsmodels.tsa.stattools.levinson_durbin", lambda r: (walk(r, 500), 20))
case("statsmodels.stats.multitest.fdrcorrection", lambda r: (r.random(2000) ** 3,))
case("pytransform3d.batch_rotations.matrices_from_compact_axis_angles", lambda r: (r.normal(size=(500, 3)),))
case("pykalman.KalmanFilter", lambda r: (walk(r, 60),), smoothing)
case(
    "ahrs.filters.Madgwick",
    lambda r: (r.normal(size=(200, 3)) / 10, r.normal(size=(200, 3)) / 10 + [0, 0, 9.8]),
    lambda cls: lambda gyr, acc: cls(gyr=gyr, acc=acc).Q,
)
case(
    "padasip.filters.FilterNLMS",
    lambda r: (r.random(500), r.random((500, 4))),
    lambda cls: lambda wanted, x: cls(n=4, mu=0.5, w="zeros").run(wanted, x),
)
