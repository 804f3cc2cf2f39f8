import pytest

from dy2static.staging import stage


@pytest.fixture(autouse=True)
def _staging_gives_its_own_errors():
    """Python would give the right one whatever staging did, and so hide a wrong one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "_is_left_to_python", lambda session, error: False)
        yield
