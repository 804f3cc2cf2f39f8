"""The callable that stands for a Program, and the variants of its code for inputs laid out in different ways."""

from __future__ import annotations

import functools
import itertools
import time
import warnings
from collections.abc import Callable
from typing import Any

from dy2static.common import diagnostics
from dy2static.common.optimizations import is_on
from dy2static.ir.analysis.aliases import Aliases, is_reference, written_in_sight
from dy2static.ir.analysis.memory import is_view
from dy2static.ir.passes import optimize
from dy2static.ir.passes.cloning import Cloner
from dy2static.ir.printer import format_program
from dy2static.ir.program import Program
from dy2static.ir.types import Dim, ListType
from dy2static.runtime import interpreter
from dy2static.runtime.native import machine, support, threads
from dy2static.runtime.native.codegen import ENTRY_NAME, generate
from dy2static.runtime.native.compiling import exclusively
from dy2static.runtime.native.emitter import WORD, Emitter
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.library.fits import mark_unread_singular_values
from dy2static.runtime.native.library.partitions import mark_sorted_sides
from dy2static.runtime.native.library.selections import mark_partial_sorts
from dy2static.runtime.native.library.texts import mark_appends
from dy2static.runtime.native.lowering import lower
from dy2static.runtime.native.machine import Effort
from dy2static.runtime.native.maps import report
from dy2static.runtime.native.maps.pipeline import plan_maps
from dy2static.runtime.native.maps.planning import Plan
from dy2static.runtime.native.modules import Module, cached_module
from dy2static.runtime.native.products import mark_products_beside_blas
from dy2static.runtime.native.support.layouts import (
    LAST_PLACE,
    MOST_SHORT_AXES,
    OVERLAP_BIT,
    SHORT_AXES_SHIFT,
    SHORT_LENGTH_SHIFT,
    Entry,
    Order,
    Variant,
)
from dy2static.runtime.native.tables import Table

MOST_VARIANTS = 4  # any further layouts share code that assumes nothing
_ANY_ORDERS = (1 << SHORT_LENGTH_SHIFT) - 1


def compile_program(program: Program, compiling: Callable[..., None] = exclusively) -> Callable[..., Any]:
    """A function of the body's parameters that gives a tuple of its yields, as Python values.

    It gives `NotImplemented`, having run nothing, if the arguments do not have the parameters' types. Machine code
    is made at the first call, by `compiling(job, *arguments)`.
    """
    if any(isinstance(param.type, ListType) for param in program.body.params):
        return interpreter.compile_program(program)  # only Python can change the caller's list in place
    return _callable(_Variants(program), compiling)


def compile_callback(program: Program, finish: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """The same as the interpreter's, with no Python between the caller and the code."""
    return _callable(_Variants(program, otherwise, finish), exclusively)


def _callable(variants: _Variants, compiling: Callable[..., None]) -> Callable[..., Any]:
    specialize = functools.partial(compiling, variants.specialize)
    variants.entry[Entry.SPECIALIZE.offset // WORD] = id(specialize)
    function: Callable[..., Any] = support.builtin_function(variants.entry, specialize)  # no cycle delays freeing it
    return function


def _interpreted(program: Program) -> Callable[..., Any]:
    """For the calls that native code declines. The first says so."""
    run, turns = interpreter.compile_program(program), itertools.count()

    def run_and_say(*arguments: Any) -> Any:
        results = run(*arguments)
        if not next(turns):
            reason = "it may write to an input that is read-only, or whose elements overlap. Pass a copy."
            warnings.warn(f"`{program.name}` runs on the interpreter, far more slowly: {reason}", stacklevel=4)
        return results

    return run_and_say


class _Variants:
    def __init__(self, program: Program, *ends: Callable[..., Any]) -> None:
        self._program = program
        self._compiled: dict[tuple[int, int], object] = {}
        params, written = program.body.params, Aliases(program).roots_of(written_in_sight(program.body))
        self._table = table = Table()
        table.add(0, 0, 0, table.pointer_to(_interpreted(program)), *([*map(table.pointer_to, ends)] or [0, 0]))
        descriptions = table.descriptions(
            [param.type for param in params],
            written={position for position, param in enumerate(params) if param in written},
            ties_dims=True,
        )
        self.entry = table.finish()
        self.entry[Entry.PARAMS.offset // WORD] = self.entry.ctypes.data + descriptions
        self._last_link = self.entry[Entry.VARIANTS.offset // WORD :]

    def specialize(self, signature: int) -> None:
        """Add a variant that serves calls with this signature."""
        if any(signature & mask == served for mask, served in self._compiled):
            return
        mask = -1 if len(self._compiled) < MOST_VARIANTS else OVERLAP_BIT
        table = Table()
        table.add(0, mask, signature & mask, 0, 0, 0)
        assumed = signature if mask == -1 else signature & mask | _ANY_ORDERS
        module = cached_module(self._program, (mask, assumed), lambda: self._generate(assumed, table))
        library, words, results = self._link(module), module.table.finish(), module.results
        start = words.ctypes.data
        addresses = {Variant.CODE: library[ENTRY_NAME], Variant.TABLE: start, Variant.RESULTS: start + results}
        for member, address in addresses.items():
            words[member.offset // WORD] = address
        self._compiled[mask, signature & mask] = (library, module.table, module.symbols, words)
        self._last_link[0], self._last_link = start, words[Variant.NEXT.offset // WORD :]

    def _generate(self, signature: int, table: Table) -> Module:
        started = time.perf_counter()
        program, plan = _prepared(self._program, signature)
        diagnostics.dump(program.name, "native.txt", lambda: format_program(program))
        code = Emitter()
        generate(program, plan.facts, plan.maps, code, table)
        text, hot_text = code.text(), code.text(hot=True)
        lines = text.count("\n") + hot_text.count("\n")
        diagnostics.dump(program.name, "ll", lambda: f"{text}\n; With all of LLVM's passes:\n{hot_text}")
        milliseconds = 1e3 * (time.perf_counter() - started)
        diagnostics.log(2, f"{program.name}: {milliseconds:.0f} ms to optimise and write {lines} lines of LLVM")
        yields = self._program.body.yields
        views = {position for position, value in enumerate(yields) if value.op and is_view(value.op)}
        results = table.descriptions([value.type for value in yields], views=views)
        needs_threads = any(name in code.globals for name in threads.EXPORTS)
        return Module(text, hot_text, code.symbols, needs_threads, table, results)

    def _link(self, module: Module) -> machine.Library:
        started, symbols = time.perf_counter(), module.symbols | support.functions()
        if module.needs_threads:
            symbols |= threads.functions()
        library = machine.load(module.text, [ENTRY_NAME], symbols, Effort.USUAL, module.hot_text)
        diagnostics.log(2, f"{self._program.name}: {1e3 * (time.perf_counter() - started):.0f} ms to make machine code")
        return library


def describe_loops(program: Program) -> list[str]:
    """A line for each loop, as it runs on arrays that are C-ordered and apart."""
    return report.describe(_prepared(program, 0)[1])


def _prepared(program: Program, signature: int) -> tuple[Program, Plan]:
    """The copy that code is generated from."""
    overlap = bool(signature & OVERLAP_BIT)
    program = optimize(_with_short_axes(program, signature), inputs_overlap=overlap, versions_loops=True)
    orders = {
        array: Order(signature >> 2 * min(place, LAST_PLACE) & 3)
        for place, array in enumerate(filter(is_reference, program.body.params))
    }
    if is_on("partial_sorts"):
        mark_partial_sorts(program)
        mark_sorted_sides(program, inputs_overlap=overlap)
    mark_unread_singular_values(program)
    mark_appends(program)
    facts = lower(program, orders, inputs_overlap=overlap)
    mark_products_beside_blas(program)
    return program, plan_maps(program, facts, lambda: Facts(program, orders, inputs_overlap=overlap))


def _with_short_axes(program: Program, signature: int) -> Program:
    """With the open axes that a signature names fixed at their length."""
    length = signature % (1 << SHORT_AXES_SHIFT) >> SHORT_LENGTH_SHIFT
    extents = [extent for param in filter(is_reference, program.body.params) for extent in param.tensor.shape]
    dims = [extent for extent in extents if isinstance(extent, Dim)][:MOST_SHORT_AXES]
    cloner = Cloner()
    cloner.dims = {dim: length for place, dim in enumerate(dims) if signature >> (SHORT_AXES_SHIFT + place) & 1}
    is_fixed = cloner.dims and is_on("short_axes")
    return Program(program.name, cloner.block(program.body), folded=program.folded) if is_fixed else program
