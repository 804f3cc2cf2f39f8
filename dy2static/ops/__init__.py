"""The NumPy API on symbolic values, composed of the IR primitives."""

from dy2static.ops import operators  # it enters the rules for Symbol's special methods
from dy2static.ops.attributes import Flat, get_attribute, set_attribute
from dy2static.ops.core.arrays import length, row
from dy2static.ops.core.casting import truth
from dy2static.ops.core.emission import require
from dy2static.ops.core.hosting import function_named, host_call
from dy2static.ops.core.integers import as_index, logical_not, select
from dy2static.ops.core.symbols import Result, Symbol, to_value, wrap
from dy2static.ops.core.types import Boolean, Integer
from dy2static.ops.host.host_op import host_op
from dy2static.ops.lookup import implementation
from dy2static.ops.numpy.grids import subscript_implementation

__all__ = [
    "Boolean",
    "Flat",
    "Integer",
    "Result",
    "Symbol",
    "as_index",
    "function_named",
    "get_attribute",
    "host_call",
    "host_op",
    "implementation",
    "length",
    "logical_not",
    "operators",
    "require",
    "row",
    "select",
    "set_attribute",
    "subscript_implementation",
    "to_value",
    "truth",
    "wrap",
]
