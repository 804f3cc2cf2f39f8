"""The functions that a Program leaves to NumPy, and that ONNX expresses."""

import pytest

from tests.onnx_export.harness import Model, open_specs
from tests.ops import inputs
from tests.ops.test_table import function_of

ROWS = """
np.sort(v), np.sort(m, 0), np.sort(u64), np.sort(b), np.argsort(m, None, "stable"), np.lexsort((v, i))
np.searchsorted(np.sort(v), m), np.searchsorted(np.sort(i), k, side="right"), np.digitize(v, [2, 0, -1], True)
np.isin(i, [2, 3]), np.isin(m, v, invert=True), np.union1d(i, j), np.intersect1d(i, j), np.setdiff1d(i, j)
np.unique(v), np.unique(j, True, True, True), np.unique_counts(i), np.unique_counts(np.append(v, v))
np.repeat(v, abs(i)), np.delete(v, i), np.delete(m, k, 1), np.resize(v, (2, 5))
np.median(n), np.median(t, 2, keepdims=True), np.percentile(r, [10, 50]), np.quantile(n, 0.3, axis=0)
np.percentile(r, [[10], [50]]), np.quantile(n, [[0.3]], 0), np.digitize(v, np.sort(p)), np.corrcoef(n, rowvar=False)
np.cov(n, n * n), np.polyval(r, s), np.histogram(w, 3, (p.astype("f4").min(), 1)), np.histogram(w, 3, (0, np.uint8(k)))
scipy.spatial.distance.cdist(t[0], t[1]), np.fft.irfft2(n), scipy.fft.rfftn(n)
np.histogram(w, 4), np.histogram(i, [0, 2, 5]), np.histogram(v, 3, (-1, 1))
np.cov(n), np.corrcoef(p, p * p), np.nanstd(m, 0), np.nanargmax(v), np.nanargmin(i)
np.interp(v, np.sort(p), p * p), np.interp(s, [0, 1], [2, 5], left=-1), np.polyval(r, v)
np.convolve(v, r), np.convolve(r, v, "same"), np.correlate(p, r, "same"), np.correlate(r, p, "same"), np.correlate(i, i)
np.linalg.solve(spd[::-1], col), np.linalg.inv(spd), np.linalg.slogdet(-spd), np.linalg.cholesky(spd)
np.linalg.det(spd[::-1]), math.erf(s), math.erfc(k), v[v > 0].tolist()
np.fft.fft(p), np.fft.ifft(c, 4, norm="ortho"), np.fft.rfft(n, 5, 0), np.fft.irfft(c), np.fft.irfft(c, 7)
np.fft.fft2(t), np.fft.ifft2(n), np.fft.fftfreq(len(p), 0.1), np.fft.rfftfreq(len(p))
parts = [v[:at] for at in range(len(v))]; np.concatenate(parts), np.hstack(parts)
rows = [v * x for x in v]; np.array(rows), np.vstack(rows), np.stack(rows, 1), np.column_stack(rows)
np.array([int(x) * 40 for x in i[i > 0]], np.uint8)
""".strip().splitlines()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[:40])
def test_like_numpy(row, tmp_path):
    function, names = function_of(row, tmp_path)
    model = Model(function, open_specs([inputs.ORDINARY[name]() for name in names]))
    for _, make in inputs.makers(names, inputs.SAME_SHAPES | inputs.OTHER_SHAPES):
        model.assert_like_python(make())
