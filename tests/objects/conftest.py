import pytest

from dy2static.objects.native import units


@pytest.fixture(autouse=True)
def _compiled_in_the_middle_of_short_loops(monkeypatch):
    monkeypatch.setattr(units, "WARM_UP", 3000)
