"""Builds of Python that have no native object code."""

import pytest

from dy2static import to_static
from dy2static.objects import builds


def test_a_build_without_object_code_says_once_that_python_runs(monkeypatch):
    def depth(nest):
        return 1 + max(map(depth, nest), default=0)

    monkeypatch.setattr(builds, "IS_KNOWN", False)
    static = to_static(depth)
    with pytest.warns(UserWarning, match="runs as plain Python, since a free-threaded") as warned:
        assert [static([[], [[]]]), static([]), static(([],))] == [3, 1, 2]
    assert len(warned) == 1 and "run by Python: depth" in static.explain()
