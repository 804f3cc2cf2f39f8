"""Turns LLVM text into code that runs on this CPU. Call it through `compiling.exclusively`."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import hashlib
import itertools
import re
import struct
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager

from dy2static.common import system
from dy2static.common.disk_cache import cached

_RECIPE = 3  # counts changes to the passes below, which make cached code out of date
_LIBRARIES_PER_LINKER = 16  # a linker keeps a few kilobytes for each library that it has ever had
_ELF_SYMBOL_TABLE = 2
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
    return binding.get_process_triple() + system.TRIPLE_SUFFIX, binding.get_host_cpu_name(), flags


def identity() -> str:
    """Of LLVM and the CPU."""
    return f"{binding.llvm_version_info} {_target()}"


@functools.cache
def _target_machine(effort: Effort) -> Any:
    triple, cpu, flags = _target()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, flags, 0 if effort is Effort.LEAST else 2, system.RELOCATION, system.CODE_MODEL
    )


@functools.lru_cache(1)
def _linker(generation: int) -> Any:
    return binding.create_lljit_compiler(use_jit_link=system.USES_JITLINK)


def keep_forever(thing: Any) -> Any:
    """Spare an object from collection, even at exit, when arrays that outlive it may still call into it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


keep_forever(_loaded)


def optimized(modules: Mapping[Effort, str]) -> Any:
    """Each text after the passes of its effort, linked as one module."""
    context = binding.create_context()
    first, *others = (_after_passes(text, context, effort) for effort, text in modules.items())
    for other in others:
        first.link_in(other)  # which leaves out the internal functions that it has no use for
    return first


def _after_passes(text: str, context: Any, effort: Effort, *, splits_allocas: bool = True) -> Any:
    module, machine = binding.parse_assembly(text, context), _target_machine(effort)
    module.triple, module.data_layout = _target()[0], str(machine.target_data)
    module.verify()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
    if effort is Effort.FULL and splits_allocas:
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        if splits_allocas:
            passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    if effort is Effort.USUAL or not splits_allocas:
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    NewPassManager._dispose(passes)  # its own `close` frees nothing
    passes.detach()
    try:
        module.verify()
    except RuntimeError:
        # LLVM 22 merges the vectors that fill an alloca where the last in memory is stored, which may be before another
        # is computed. Making machine code of that ends the process.
        if not splits_allocas:
            raise
        return _after_passes(text, context, effort, splits_allocas=False)
    return module


@contextlib.contextmanager
def _in_written_order() -> Iterator[None]:
    """LLVM's scheduler would finish one vector before the next, to spare registers, and leave the CPU waiting.

    Its only switch is the whole process's, which Numba shares.
    """
    binding.set_option("dy2static", "-enable-misched=false")
    try:
        yield
    finally:
        binding.set_option("dy2static", "-enable-misched=true")


def load(
    text: str, exports: Sequence[str], symbols: Mapping[str, int], effort: Effort = Effort.USUAL, hot_text: str = ""
) -> Library:
    """Compile and link a module, with one that gets the full effort. Equal code without variables is one library."""
    modules = {level: part for level, part in ((Effort.FULL, hot_text), (effort, text)) if part}

    def object_code() -> bytes:
        module = optimized(modules or {effort: text})
        with _in_written_order():
            return bytes(_target_machine(effort).emit_object(module))

    _free_dropped()
    key = f"{_RECIPE} {effort.name} {identity()}\n{text}\0{hot_text}"
    content = hashlib.sha256(f"{exports} {symbols} {key}".encode(errors="surrogatepass")).digest()
    if content in _by_content and "internal global" not in text and (known := _by_content[content]()) is not None:
        return known
    image = cached(key, object_code)
    builder = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
    if system.MISSING_FUNCTIONS:
        symbols = _system_symbols(image, text) | dict(symbols)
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


def _system_symbols(image: bytes, text: str) -> dict[str, int]:
    """The functions that object code calls, including those that LLVM has added, where the linker cannot find them."""
    supplied = {} if text == system.MISSING_FUNCTIONS else _missing_functions()
    found = {name: supplied.get(name) or system.c_function(name) for name in _undefined_names(image)}
    return {name: address for name, address in found.items() if address}


def _undefined_names(elf: bytes) -> Iterator[str]:
    start, size, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = [struct.unpack_from("<4xI16xQQI", elf, start + number * size) for number in range(count)]
    _, offset, length, names = next(section for section in sections if section[0] == _ELF_SYMBOL_TABLE)
    for name, section in struct.iter_unpack("<I2xH16x", elf[offset : offset + length]):
        if name and not section:
            yield elf[sections[names][1] + name :].partition(b"\0")[0].decode()


@functools.cache
def _missing_functions() -> dict[str, int]:
    names = re.findall(r"^define \w+ @(\w+)", system.MISSING_FUNCTIONS, re.MULTILINE)
    library = keep_forever(load(system.MISSING_FUNCTIONS, names, {}))
    return {name: library[name] for name in names}


def _free_dropped() -> None:
    while _dropped:
        reference = _dropped.pop()
        linked, _linker_outlives_it, content = _loaded.pop(reference)
        linked.close()
        if _by_content.get(content) is reference:
            del _by_content[content]
