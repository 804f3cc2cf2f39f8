"""Compiles plain NumPy functions, Python control flow included, to native code."""

from dy2static.api import convert, ignore_module, not_to_static, to_static
from dy2static.diagnostics import set_code_level, set_verbosity
from dy2static.errors import ConversionError
from dy2static.ir.program import Program
from dy2static.ir.spec import InputSpec
from dy2static.ops import host_op
from dy2static.static_function import StaticFunction, enable_to_static
from dy2static.transformers import transform

__all__ = [
    "ConversionError",
    "InputSpec",
    "Program",
    "StaticFunction",
    "convert",
    "enable_to_static",
    "host_op",
    "ignore_module",
    "not_to_static",
    "set_code_level",
    "set_verbosity",
    "to_static",
    "transform",
]
