"""Runs a function compiled and as it is, each on its own copy of the arguments."""

import copy
import os
import subprocess
import sys
import textwrap

import numpy as np

from dy2static import InputSpec, to_static


def opened(arguments):
    return [InputSpec([None] * a.ndim, a.dtype) if isinstance(a, np.ndarray) else None for a in arguments]


def run_script(tmp_path, source, **environment):
    (tmp_path / "script.py").write_text(
        "import numpy as np\nfrom dy2static import to_static\n" + textwrap.dedent(source)
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    command = [sys.executable, str(tmp_path / "script.py")]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True, timeout=120).stdout


def class_of(value):
    """Windows has two classes of scalar for the one dtype int32."""
    return np.int32 if type(value) is np.intc else type(value)


def assert_alike(ours, theirs, rtol):
    assert class_of(ours) is class_of(theirs)
    if isinstance(theirs, (tuple, list)):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_alike(*pair, rtol)
    elif rtol and np.asarray(theirs).dtype.kind in "fc":
        scale = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol * scale, strict=True)
    elif not isinstance(theirs, np.random.Generator):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_matches_numpy(function, *arguments, rtol=0, open_dims=False):
    """Gives the compiled function."""
    compiled = to_static(function, opened(arguments) if open_dims else None)
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    with np.errstate(all="ignore"):
        assert_alike([compiled(*ours), ours], [function(*theirs), theirs], rtol)
    return compiled
