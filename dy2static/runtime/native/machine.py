"""Turns LLVM text into code that runs on this CPU. Hold `compiling` meanwhile."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import binding

from dy2static.runtime.native.disk_cache import cached

_RECIPE = 1  # counts changes to the passes below, which make cached code out of date
_library_numbers = itertools.count()
# LLVM serves one thread at a time, and a child must not inherit it in the middle of that.
compiling = threading.RLock()
os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


class Effort(enum.Enum):
    LEAST = "for code that runs once in a call: it compiles five times as quickly"
    USUAL = "the few passes that code written as vectors needs"
    FULL = "LLVM's own pipeline"


@functools.cache
def _features() -> dict[str, bool]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features: dict[str, bool] = binding.get_host_cpu_features()
    return features


@functools.cache
def vector_bytes() -> int:
    """The size of a vector register."""
    return 64 if _features().get("avx512bw") else 32 if _features().get("avx2") else 16


@functools.cache
def _target() -> tuple[str, str, str]:
    flags = ",".join(f"{'+' if present else '-'}{name}" for name, present in sorted(_features().items()))
    return binding.get_process_triple(), binding.get_host_cpu_name(), flags


@functools.cache
def _target_machine(effort: Effort) -> Any:
    triple, cpu, flags = _target()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, flags, 0 if effort is Effort.LEAST else 2, "pic", "small"
    )


@functools.cache
def _linker() -> Any:
    return keep_forever(binding.create_lljit_compiler(use_jit_link=True))


def keep_forever(thing: Any) -> Any:
    """Spare an object from collection, even at exit, when arrays that outlive it may still call into it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def optimized(text: str, effort: Effort) -> Any:
    machine = _target_machine(effort)
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = _target()[0], str(machine.target_data)
    module.verify()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
    if effort is Effort.FULL:
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    if effort is Effort.USUAL:
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return module


def load(text: str, exports: Sequence[str], symbols: Mapping[str, int], effort: Effort = Effort.USUAL) -> Any:
    """Compile and link a module. The result maps `exports` to their addresses, and the code lives as long as it."""

    def object_code() -> bytes:
        return bytes(_target_machine(effort).emit_object(optimized(text, effort)))

    key = f"{_RECIPE} {effort.name} {binding.llvm_version_info} {_target()}\n{text}"
    library = binding.JITLibraryBuilder().add_object_img(cached(key, object_code)).add_current_process()
    for name, address in symbols.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    return library.link(_linker(), f"dy2static.{next(_library_numbers)}")
