"""SciPy's norm and distances of short vectors run without Python, and leave awkward ones to it."""

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial import distance

from dy2static import InputSpec, to_static
from tests.native.comparing import assert_alike

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
METRICS = [distance.euclidean, distance.sqeuclidean, distance.cityblock, distance.cosine, lambda u, v: linalg.norm(u)]


def compiled(metric):
    return to_static(lambda u, v: metric(u, v[::-1]), [InputSpec([None], "float64"), InputSpec([None], "float64")])


@pytest.mark.parametrize("metric", METRICS)
def test_usual_vectors(metric, python_calls):
    static = compiled(metric)
    for length in (2, 3, 50, 2048):
        u, v = np.random.default_rng(length).normal(size=(2, length))
        assert_alike(static(u, v), metric(u, v[::-1]), 1e-13)
    assert not python_calls


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except ValueError as error:
        return repr(error)


@pytest.mark.parametrize("metric", METRICS)
def test_awkward_vectors(metric):
    static, u = compiled(metric), np.array([3.0, 4.0])
    for a, b in [(u * scale, u * -scale) for scale in (0, 1e-170, 1e170, np.inf, np.nan)] + [
        (u, u[:1]),
        (u, np.ones(3)),
    ]:
        assert outcome(static, a, b) == outcome(metric, a, b[::-1])
