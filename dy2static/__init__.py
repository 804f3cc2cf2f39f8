"""Compiles plain NumPy functions, Python control flow included, to native code."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from dy2static.common.system import at_fork as _at_fork

if TYPE_CHECKING:
    from dy2static import debug, nn, optim
    from dy2static.autodiff.checkpoints import checkpoint
    from dy2static.autodiff.custom import custom_vjp, stop_gradient
    from dy2static.autodiff.functions import grad, value_and_grad
    from dy2static.autodiff.jacobians import hessian, jacobian
    from dy2static.autodiff.linearization import jvp, vjp
    from dy2static.autodiff.mapping import vmap
    from dy2static.common.diagnostics import set_code_level, set_verbosity
    from dy2static.common.errors import ConversionError
    from dy2static.eager import Tensor, no_grad, to_tensor
    from dy2static.export.onnx import export_onnx
    from dy2static.export.saving import load, save
    from dy2static.ir.sharding import DistributedInputSpec, ProcessMesh, Replicate, Shard
    from dy2static.ir.spec import InputSpec
    from dy2static.ops import host_op
    from dy2static.programs.program import Program
    from dy2static.static_function.decorator import convert, ignore_module, not_to_static, to_static
    from dy2static.static_function.function import StaticFunction, enable_to_static
    from dy2static.transformers import transform

__version__ = "0.1.0"

__all__ = [
    "ConversionError",
    "DistributedInputSpec",
    "InputSpec",
    "ProcessMesh",
    "Program",
    "Replicate",
    "Shard",
    "StaticFunction",
    "Tensor",
    "checkpoint",
    "convert",
    "custom_vjp",
    "debug",
    "enable_to_static",
    "export_onnx",
    "grad",
    "hessian",
    "host_op",
    "ignore_module",
    "jacobian",
    "jvp",
    "load",
    "nn",
    "no_grad",
    "not_to_static",
    "optim",
    "save",
    "set_code_level",
    "set_verbosity",
    "stop_gradient",
    "to_static",
    "to_tensor",
    "transform",
    "value_and_grad",
    "vjp",
    "vmap",
]

# Each part loads when one of its names is first used, so a program pays only for those that it needs.
_PARTS = {
    "autodiff.checkpoints": ("checkpoint",),
    "autodiff.custom": ("custom_vjp", "stop_gradient"),
    "autodiff.functions": ("grad", "value_and_grad"),
    "autodiff.jacobians": ("hessian", "jacobian"),
    "autodiff.linearization": ("jvp", "vjp"),
    "autodiff.mapping": ("vmap",),
    "debug": ("debug",),
    "common.diagnostics": ("set_code_level", "set_verbosity"),
    "eager": ("Tensor", "no_grad", "to_tensor"),
    "common.errors": ("ConversionError",),
    "export.onnx": ("export_onnx",),
    "export.saving": ("load", "save"),
    "programs.program": ("Program",),
    "ir.sharding": ("DistributedInputSpec", "ProcessMesh", "Replicate", "Shard"),
    "ir.spec": ("InputSpec",),
    "nn": ("nn",),
    "ops": ("host_op",),
    "optim": ("optim",),
    "static_function": ("StaticFunction", "convert", "enable_to_static", "ignore_module", "not_to_static", "to_static"),
    "transformers": ("transform",),
}


def __getattr__(name: str) -> Any:
    for part, names in _PARTS.items():
        if name in names:
            try:
                module = importlib.import_module(f"{__name__}.{part}")
            except AttributeError as error:  # which `from dy2static import` would take for a missing name
                raise ImportError(f"dy2static.{name} failed to load: {error}") from error
            globals()[name] = module if name == part else getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _finish_imports() -> None:
    """Wait for what other threads are loading for us. A child would wait for ever for a module that is half loaded."""
    for name, module in sys.modules.copy().items():
        if name.startswith(_LOADED_LATE) and getattr(getattr(module, "__spec__", None), "_initializing", False):
            importlib.import_module(name)


_LOADED_LATE = (f"{__name__}.", "numpy.", "multiprocessing")
_at_fork(before=_finish_imports)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
