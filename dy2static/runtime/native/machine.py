"""Turns LLVM text into code that runs on this CPU. Call it through `compiling.exclusively`."""

from __future__ import annotations

import ctypes
import enum
import functools
import hashlib
import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager

from dy2static.common.disk_cache import cached

_RECIPE = 2  # counts changes to the passes below, which make cached code out of date
_LIBRARIES_PER_LINKER = 16  # a linker keeps a few kilobytes for each library that it has ever had
_library_numbers = itertools.count()
# LLVM's part of each library. It is freed by a later `load`, since a finalizer could run anywhere, and during a fork.
_loaded: dict[weakref.ref[Library], tuple[Any, Any, bytes]] = {}
_by_content: dict[bytes, weakref.ref[Library]] = {}
_dropped: list[weakref.ref[Library]] = []


class Effort(enum.Enum):
    LEAST = "for code that runs once in a call: it compiles five times as quickly"
    USUAL = "the few passes that code written as vectors needs"
    FULL = "LLVM's own pipeline"


class Library:
    """The addresses of a module's exports. Its code lives as long as this does."""

    def __init__(self, addresses: Mapping[str, int]) -> None:
        self._addresses = addresses

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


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


def identity() -> str:
    """Of LLVM and the CPU."""
    return f"{binding.llvm_version_info} {_target()}"


@functools.cache
def _target_machine(effort: Effort) -> Any:
    triple, cpu, flags = _target()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, flags, 0 if effort is Effort.LEAST else 2, "pic", "small"
    )


@functools.lru_cache(1)
def _linker(generation: int) -> Any:
    return binding.create_lljit_compiler(use_jit_link=True)


def keep_forever(thing: Any) -> Any:
    """Spare an object from collection, even at exit, when arrays that outlive it may still call into it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


keep_forever(_loaded)


def optimized(modules: Mapping[Effort, str]) -> Any:
    """Each text after the passes of its effort, linked as one module."""
    context = binding.create_context()
    first, *others = (_after_passes(binding.parse_assembly(text, context), effort) for effort, text in modules.items())
    for other in others:
        first.link_in(other)  # which leaves out the internal functions that it has no use for
    return first


def _after_passes(module: Any, effort: Effort) -> Any:
    machine = _target_machine(effort)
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
    NewPassManager._dispose(passes)  # its own `close` frees nothing
    passes.detach()
    return module


def load(
    text: str, exports: Sequence[str], symbols: Mapping[str, int], effort: Effort = Effort.USUAL, hot_text: str = ""
) -> Library:
    """Compile and link a module, with one that gets the full effort. Equal code without variables is one library."""
    modules = {level: part for level, part in ((Effort.FULL, hot_text), (effort, text)) if part}

    def object_code() -> bytes:
        return bytes(_target_machine(effort).emit_object(optimized(modules or {effort: text})))

    _free_dropped()
    key = f"{_RECIPE} {effort.name} {identity()}\n{text}\0{hot_text}"
    content = hashlib.sha256(f"{exports} {symbols} {key}".encode(errors="surrogatepass")).digest()
    if content in _by_content and "internal global" not in text and (known := _by_content[content]()) is not None:
        return known
    builder = binding.JITLibraryBuilder().add_object_img(cached(key, object_code)).add_current_process()
    for name, address in symbols.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_PER_LINKER)
    linked = builder.link(linker, f"dy2static.{number}")
    library = Library({name: linked[name] for name in exports})
    _by_content[content] = reference = weakref.ref(library, _dropped.append)
    _loaded[reference] = linked, linker, content
    return library


def _free_dropped() -> None:
    while _dropped:
        reference = _dropped.pop()
        linked, _linker_outlives_it, content = _loaded.pop(reference)
        linked.close()
        if _by_content.get(content) is reference:
            del _by_content[content]
