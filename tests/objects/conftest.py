import pytest

from dy2static.objects import builds
from dy2static.objects.native import units


@pytest.fixture(autouse=True)
def _compiled_in_the_middle_of_short_loops(monkeypatch):
    monkeypatch.setattr(units, "WARM_UP", 3000)


@pytest.fixture(autouse=True)
def _interpreted_only_where_there_is_no_native_object_code(request):
    parameters = getattr(request.node, "callspec", None)
    if not builds.IS_KNOWN and not (parameters and parameters.params.get("backend") == "numpy"):
        pytest.skip(builds.WHY_NOT)
