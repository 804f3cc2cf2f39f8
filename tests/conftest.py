import os
import tempfile

import pytest

# Before any test imports the package, and inherited by the processes that tests start.
_cache_folder = tempfile.TemporaryDirectory()
os.environ["DY2STATIC_CACHE_DIR"] = _cache_folder.name
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _patched_compilers_share_no_code(request):
    """The disk cache knows the compiler by its files, so it cannot see what a test patches."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("DY2STATIC_PATCHED_BY", request.node.nodeid)
