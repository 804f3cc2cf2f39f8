"""The conformance cases behave the same through `transform` as undecorated."""

import pytest

from dy2static.common.errors import ConversionError
from dy2static.transformers import transform
from tests.conformance import run

CASES = list(run.cases([run.Path(run.__file__).parent / "cases"]))


@pytest.mark.parametrize(("path", "name"), CASES, ids=[f"{path.stem}::{name}" for path, name in CASES])
def test_case_is_unchanged_by_transform(path, name):
    want = run.observe(path, name, lambda fn, specs: fn)
    if name == "safe_function_without_source":
        with pytest.raises(ConversionError, match="not available"):
            run.observe(path, name, lambda fn, specs: transform(fn))
    else:
        assert run.difference(want, run.observe(path, name, lambda fn, specs: transform(fn))) is None
