"""A changed file gets a clear error or is a valid Program. DY2STATIC_TEST_MUTANTS=5000 tries and runs more."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

MANY = os.environ.get("DY2STATIC_TEST_MUTANTS")


@pytest.mark.posix
def test_no_mutant_crashes():
    command = [sys.executable, "-m", "tests.saving.mutating", "0", MANY or "400", MANY or "14"]
    fates = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert [fate for fate in fates if "CRASHED" in fate] == []
    assert fates["refused"] > 200 and fates["ran"] and fates["raised"]
