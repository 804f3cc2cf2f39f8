"""Linear algebra inside a `try` is done once."""

import numpy as np

from dy2static import to_static
from dy2static.runtime.native import tried


def factor_or_zeros(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return a * 0


def test_the_trial_gives_the_result(monkeypatch):
    hits, take = [], tried._take
    monkeypatch.setattr(tried, "_take", lambda *args: hits.append(tried._latest.kept[2]) or take(*args))
    static = to_static(factor_or_zeros)
    for scale in (4.0, -1.0, 9.0):
        np.testing.assert_array_equal(static(a := scale * np.eye(300)), factor_or_zeros(a))
    assert [each[0, 0] for each in hits] == [2, 3] and not vars(tried._latest)


def test_a_result_goes_to_no_other_call():
    a = np.eye(2)
    tried._keep(np.linalg.inv, a)
    a *= 2
    assert tried._take(np.linalg.inv, a)[0, 0] == 0.5
