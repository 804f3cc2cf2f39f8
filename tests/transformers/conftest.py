import itertools
import textwrap

import pytest


@pytest.fixture
def define(tmp_path):
    """Write source text to a new file, run it, and give its globals."""
    numbers = itertools.count()

    def run(text):
        path = tmp_path / f"program_{next(numbers)}.py"
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        namespace = {"__name__": path.stem}
        exec(compile(path.read_bytes(), str(path), "exec"), namespace)
        return namespace

    return run
