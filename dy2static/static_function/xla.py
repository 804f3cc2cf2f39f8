"""The "xla" back end, joined to the definitions of library functions, which need staging and so lie above it."""

import functools

from dy2static import definitions
from dy2static.runtime import xla

compile_program = functools.partial(xla.compile_program, expand=definitions.expand)
