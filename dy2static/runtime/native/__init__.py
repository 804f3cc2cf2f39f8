"""The "native" back end: compiles a whole Program, control flow included, to machine code through LLVM."""

from dy2static.runtime.native.library import has_native_code
from dy2static.runtime.native.variants import compile_callback, compile_program, describe_loops

__all__ = ["compile_callback", "compile_program", "describe_loops", "has_native_code"]
