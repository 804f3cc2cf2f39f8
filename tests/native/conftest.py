import pytest

from dy2static.runtime.native import callbacks


@pytest.fixture
def python_calls(monkeypatch):
    """The names of the host calls that reach Python."""
    names, original = [], callbacks._host_runner

    def counting(op):
        run = original(op)
        return lambda *operands: names.append(op.attrs["call"].name) or run(*operands)

    monkeypatch.setattr(callbacks, "_host_runner", counting)
    return names
