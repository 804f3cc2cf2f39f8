"""The table of gradient rules. Importing the modules here fills it.

The cotangent of a complex number holds the derivatives by its real and imaginary parts as its own two parts.
"""

from __future__ import annotations

from dy2static.autodiff.rules import custom, folds, hosted, linalg, lists, spectra, ufuncs, views
from dy2static.autodiff.rules.step import RULES

__all__ = ["RULES", "custom", "folds", "hosted", "linalg", "lists", "spectra", "ufuncs", "views"]
