from tests.staging.conftest import _staging_gives_its_own_errors  # noqa: F401
