"""What runs Programs: the NumPy interpreter, and the native and XLA back ends."""

import importlib
from typing import Any

_BACKENDS = {"native": ".native", "numpy": ".interpreter", "xla": ".xla"}


def compiler_for(backend: str) -> Any:
    """The `compile_program` of a back end, which is loaded on first use."""
    if backend not in _BACKENDS:
        raise ValueError(f"the backend is one of {', '.join(map(repr, _BACKENDS))}, not {backend!r}")
    return importlib.import_module(_BACKENDS[backend], __name__).compile_program
