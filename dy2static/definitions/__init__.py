"""Library functions in terms of others, for the gradient and the targets that have no rule for them.

A definition is plain NumPy, which is staged as a user's code is. It has the leading parameters of the function that it
stands for, raises where that does, and raises `Unsupported` for arguments that it does not cover. A function that is
composed of primitives in ops/ needs none, since its composition serves.
"""

from dy2static.common.own_code import stage_from_source
from dy2static.definitions import arrays, fourier, linalg, numerical, signals  # noqa: F401  (they fill the table)
from dy2static.definitions.expansion import definition_of, expand

__all__ = ["definition_of", "expand"]

stage_from_source(__name__)
