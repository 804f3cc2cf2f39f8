"""The "xla" back end: runs a Program on JAX's devices."""

import importlib.util

import numpy as np

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError('backend="xla" needs JAX: pip install jax')

_stream = np.random.get_state(legacy=False)  # importing JAX draws from it
from dy2static.runtime.xla.calls import XlaProgram as compile_program  # noqa: E402

np.random.set_state(_stream)

__all__ = ["compile_program"]
