"""The warnings of NumPy's that are not about floating point are given on every call."""

import warnings

import numpy as np
import pytest

from dy2static import InputSpec, to_static


def store_complex(x):
    x[:] = x * 1j
    return float((x * 1j).sum())


def heard(function, x):
    with np.errstate(all="ignore"), warnings.catch_warnings(record=True, action="always") as seen:
        function(x.copy())
    return [(warning.category, str(warning.message).rstrip(".")) for warning in seen]


@pytest.mark.parametrize(
    "function",
    [
        store_complex,
        lambda x: (x.mean(), np.nanmean(x), np.median(x), np.mean([])),
        lambda x: x + np.polyfit([1, 1, 1], [1, 2, 3], 2)[0] + np.float64(np.complex128(1j)),
        lambda x: (x.std(ddof=1), np.nanvar(x), np.cov(x)),
        lambda x: (np.nanmax(x[:, None], 1), np.nanmedian(x), np.nanquantile(x, 0.5)),
    ],
)
def test_same_warnings_as_numpy(function, backend):
    compiled = to_static(function, [InputSpec([None], "float64")], backend=backend)
    samples = [np.array(x) for x in ([1.0, 2.0], [], [np.nan], [1.0], [])]
    expected = [heard(function, x) for x in samples]
    assert [heard(compiled, x) for x in samples] == expected
    assert any(expected)


def test_warning_names_the_users_line():
    with pytest.warns(RuntimeWarning, match="empty") as seen:
        to_static(lambda x: x[x > 1].mean(), backend="numpy")(np.ones(2))
    assert seen[0].filename == __file__
