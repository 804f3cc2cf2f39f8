"""Pass every function of some standard-library modules through `transform`, and run CPython's own tests for them.

    python tests/transformers/stdlib_check.py [MODULE ...]

Each module runs in a fresh process. A test counts against the rewrite if it fails, and passes without it.
This needs CPython's `test` package.
"""

import functools
import importlib.util
import io
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from types import FunctionType

from dy2static.transformers import transform

MODULES = [
    "argparse",
    "difflib",
    "textwrap",
    "fractions",
    "statistics",
    "_pydecimal",
    "configparser",
    "ipaddress",
    "tarfile",
    "pprint",
    "optparse",
    "plistlib",
    "calendar",
    "shlex",
    "contextlib",
    "dataclasses",
]
# It lists the frames of a traceback, where each block is one more: the documented difference. It is still reported.
LISTS_FRAMES = "test.test_contextlib.TestExitStack.test_exit_exception_traceback"


class Replacer:
    """Swaps the functions, methods and properties that a module defines for transformed ones."""

    def __init__(self, module, filename):
        self.module, self.filename = module, filename
        self.functions = {}
        self.seen = set()

    def replace_within(self, owner):
        self.seen.add(owner)
        for name, value in list(vars(owner).items()):
            if isinstance(value, type):
                if value not in self.seen and value.__module__ == self.module.__name__:
                    self.replace_within(value)
            elif (new := self.replacement(value)) is not value:
                (type.__setattr__ if isinstance(owner, type) else setattr)(owner, name, new)

    def replacement(self, value):
        if isinstance(value, FunctionType) and value.__code__.co_filename == self.filename:
            if value not in self.functions:
                self.functions[value] = transform(value)
            return self.functions[value]
        if type(value) in (staticmethod, classmethod):
            return type(value)(self.replacement(value.__func__))
        if type(value) is property:
            return property(*map(self.replacement, (value.fget, value.fset, value.fdel)), value.__doc__)
        if isinstance(value, functools.cached_property):
            value.func = self.replacement(value.func)
        elif isinstance(inner := getattr(value, "__wrapped__", None), FunctionType):
            for cell in getattr(value, "__closure__", None) or ():
                if cell.cell_contents is inner:
                    cell.cell_contents = self.replacement(inner)
        return value


def module_under_test(name):
    if name == "_pydecimal":
        return importlib.import_module("test.test_decimal").P  # the tests import a copy of their own
    return importlib.import_module(name)


def run_here(name, transformed):
    module = module_under_test(name)
    replacer = Replacer(module, importlib.util.find_spec(name).origin)
    if transformed:
        replacer.replace_within(module)
    suite = unittest.defaultTestLoader.loadTestsFromName(f"test.test_{name.removeprefix('_py')}")
    result = unittest.TextTestRunner(io.StringIO()).run(suite)
    failures = {test.id(): text.strip()[-600:] for test, text in result.failures + result.errors}
    return {"functions": len(replacer.functions), "ran": result.testsRun - len(result.skipped), "failures": failures}


def run_in_child(name, transformed):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [sys.executable, Path(__file__).resolve(), "--child", name, str(int(transformed)), report]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL)
        return json.loads(report.read_text())


def check(name):
    """The transformed run's report, with only the failures that the plain run does not have."""
    report = run_in_child(name, transformed=True)
    if report["failures"]:
        expected = run_in_child(name, transformed=False)["failures"]
        report["failures"] = {test: text for test, text in report["failures"].items() if test not in expected}
    return report


def main(arguments):
    if arguments[:1] == ["--child"]:
        _, name, transformed, path = arguments
        sys.argv[1:] = []
        Path(path).write_text(json.dumps(run_here(name, transformed == "1")))
        return 0
    failed = 0
    for name in arguments or MODULES:
        report = check(name)
        failed += len(report["failures"].keys() - {LISTS_FRAMES})
        print(
            f"{name}: {report['functions']} functions, {report['ran']} tests, {len(report['failures'])} fail",
            flush=True,
        )
        for test, text in report["failures"].items():
            print(f"--- {test}\n{text}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
