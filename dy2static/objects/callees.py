"""Which of the functions that object code calls are compiled too."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FunctionType

from dy2static.common import diagnostics, own_code
from dy2static.common.errors import ConversionError
from dy2static.common.installed import library_of
from dy2static.common.threads import with_more_frames
from dy2static.objects.callers import looks_at_its_caller, package_of
from dy2static.objects.ir.graph import Graph
from dy2static.objects.lowering.functions import lower
from dy2static.objects.lowering.names import STATEMENT, Definitions
from dy2static.objects.lowering.regions import Offers, StagedRegion, Stager, call_as_region

_NEVER = (own_code.PACKAGE, "numpy")  # NumPy's Python only checks arguments for its C
_FRAMES_TO_COMPILE = 2000


@dataclass
class Callees:
    """`undecorated` gives the function to call in place of a decorated one. Regions go to `stage_region`."""

    root: FunctionType
    undecorated: Callable[[object], FunctionType | None]
    stage_region: Stager | None = None
    regions: list[StagedRegion] = field(default_factory=list)
    definitions: Definitions = field(default_factory=Definitions)
    graphs: dict[tuple[int, int], Graph] = field(default_factory=dict)
    left_to_python: dict[tuple[int, int], tuple[CodeType, str]] = field(default_factory=dict)

    def is_library(self, function: FunctionType, caller: str = "") -> bool:
        """Whether it is an installed package's, other than the root's or the calling one."""
        is_installed = library_of(function.__code__.co_filename) is not None
        return is_installed and package_of(function) not in (package_of(self.root), caller)

    def offer_calls(self, function: FunctionType) -> StagedRegion | None:
        if not self.stage_region or function.__code__ is self.root.__code__:
            return None
        outlined = call_as_region(function, self.definitions.of(function).node)
        self.regions.append(region := self.stage_region(outlined, f"call of {function.__code__.co_qualname}"))
        return region

    def lower(self, function: FunctionType) -> Graph:
        key = identity(function)
        if key not in self.graphs or not self.graphs[key].has_its_builtins():
            offers = Offers(self.stage_region)
            self.graphs[key] = graph = with_more_frames(_FRAMES_TO_COMPILE, lower, function, self.definitions, offers)
            self.regions += offers.staged.values()
            diagnostics.dump(function.__name__, "objects.txt", graph.__str__)
        return self.graphs[key]

    def graph_of(self, function: FunctionType) -> Graph | None:
        key = identity(function)
        if key in self.left_to_python or (function is not self.root and _is_for_python(function)):
            return None
        try:
            return self.lower(function)
        except ConversionError as refusal:
            is_generator = function.__code__.co_flags & inspect.CO_GENERATOR
            reason = "it is a generator that no one loop consumes." if is_generator else refusal.reason
            self.left_to_python[key] = function.__code__, reason
            return None


def identity(function: FunctionType) -> tuple[int, int]:
    """Closures of one definition share their compiled code."""
    return id(function.__code__), id(function.__globals__)


def _is_for_python(function: FunctionType) -> bool:
    is_statement = function.__code__.co_qualname.endswith(STATEMENT)
    return is_statement or package_of(function) in _NEVER or looks_at_its_caller(function)
