"""The "xla" back end: runs a Program on JAX's devices."""

import importlib.util

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError('backend="xla" needs JAX: install dy2static with its `xla` extra, or `pip install jax`')

from dy2static.runtime.xla.calls import XlaProgram as compile_program

__all__ = ["compile_program"]
