"""Compiles plain NumPy functions, Python control flow included, to native code."""

import importlib
from typing import TYPE_CHECKING, Any

from dy2static.api import convert, ignore_module, not_to_static, to_static
from dy2static.diagnostics import set_code_level, set_verbosity
from dy2static.errors import ConversionError
from dy2static.ir.program import Program
from dy2static.ir.spec import InputSpec
from dy2static.ops import host_op
from dy2static.program_tools import LazyTools
from dy2static.static_function import StaticFunction, enable_to_static
from dy2static.transformers import transform

Program.tools = LazyTools()

if TYPE_CHECKING:
    from dy2static import debug, nn, optim
    from dy2static.autodiff.functions import grad, value_and_grad
    from dy2static.eager import Tensor, no_grad, to_tensor
    from dy2static.export.onnx import export_onnx
    from dy2static.export.saving import load, save

# The modules of the names that load on first use, which keeps importing quick.
_LAZY = {
    "export_onnx": "export.onnx",
    "debug": "debug",
    "load": "export.saving",
    "save": "export.saving",
    "grad": "autodiff.functions",
    "value_and_grad": "autodiff.functions",
    "Tensor": "eager",
    "no_grad": "eager",
    "to_tensor": "eager",
    "nn": "nn",
    "optim": "optim",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
    found = globals()[name] = module if name == _LAZY[name] else getattr(module, name)
    return found


__all__ = [
    "ConversionError",
    "InputSpec",
    "Program",
    "StaticFunction",
    "Tensor",
    "convert",
    "debug",
    "enable_to_static",
    "export_onnx",
    "grad",
    "host_op",
    "ignore_module",
    "load",
    "nn",
    "no_grad",
    "not_to_static",
    "optim",
    "save",
    "set_code_level",
    "set_verbosity",
    "to_static",
    "to_tensor",
    "transform",
    "value_and_grad",
]
