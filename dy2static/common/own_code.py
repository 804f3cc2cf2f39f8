"""Tells this package's code from the user's, in ways that survive the renaming of a module."""

from __future__ import annotations

import os
import time

PACKAGE = __name__.partition(".")[0]
FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
LOADED_AT = time.time_ns()

_staged_from_source: tuple[str, ...] = ()


def stage_from_source(module: str) -> None:
    """Mark a module or package of ours, by its `__name__`, as ordinary NumPy code that is staged as a user's is."""
    global _staged_from_source
    _staged_from_source += (f"{module}.",)


def is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def is_own_module(module: str) -> bool:
    """Whether it is part of the compiler, so that staging calls its functions and does not read them."""
    return module.partition(".")[0] == PACKAGE and not f"{module}.".startswith(_staged_from_source)
