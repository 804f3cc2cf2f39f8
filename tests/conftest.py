import os
import tempfile
import zlib

import pytest

# Before any test imports the package, and inherited by the processes that tests start.
_cache_folder = tempfile.TemporaryDirectory()
os.environ["DY2STATIC_CACHE_DIR"] = _cache_folder.name
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, metavar="N", help="run one test in N, as on a slow emulator")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if os.name != "posix" and item.get_closest_marker("posix"):
            item.add_marker(pytest.mark.skip(reason="it needs POSIX"))
    # By a checksum, since a stride would fall in step with the tests' parameters.
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % config.getoption("sample") == 0]


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _patched_compilers_share_no_code(request):
    """The disk cache knows the compiler by its files, so it cannot see what a test patches."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("DY2STATIC_PATCHED_BY", request.node.nodeid)
