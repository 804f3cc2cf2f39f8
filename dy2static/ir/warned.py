"""The host function by which a Program gives one of NumPy's warnings."""

from __future__ import annotations

import collections
import warnings
from typing import Any

import numpy as np

WARN = "warn"  # it has no operands and no results, so a target that cannot warn may leave it out

_CATEGORIES = {each.__name__: each for each in (RuntimeWarning, DeprecationWarning, np.exceptions.ComplexWarning)}
_registries: dict[str, dict[Any, Any]] = collections.defaultdict(dict)  # what has been shown, by file


def warn(category: str, message: str, file: str, line: int) -> None:
    warnings.warn_explicit(message, _CATEGORIES[category], file, line, registry=_registries[file])
