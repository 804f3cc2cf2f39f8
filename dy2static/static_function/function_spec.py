"""A function's signature together with the specs of its arguments."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.common.errors import SpecMismatch
from dy2static.common.signatures import true_signature
from dy2static.common.trees import Path, entries, map_leaves, path_text, paths
from dy2static.ir.sharding import is_device_array, sharding_of
from dy2static.ir.spec import InputSpec, renamed
from dy2static.ir.types import PYTHON_DTYPES
from dy2static.ops.core.boxes import unboxed

_Kind = inspect.Parameter


@dataclass(frozen=True)
class _Leaf:
    path: Path  # starts with a parameter's name
    spec: InputSpec


def _source_key(path: Path) -> Hashable:
    return path[0] if len(path) == 1 else (_source_key(path[:-1]), path[-1])


def _specs_in(nests: Mapping[Path, Any]) -> list[_Leaf]:
    found = (each for start, nest in nests.items() for each in paths(nest, start))
    return [_Leaf(path, leaf) for path, leaf in found if isinstance(leaf, InputSpec)]


class FunctionSpec:
    """Binds calls to parameters, and checks them against `input_spec`.

    `input_spec` has an entry for each leading argument: an `InputSpec`, or lists, tuples and dicts of them.
    Anything else in it, such as None, leaves that argument unspecified.
    """

    def __init__(self, function: Callable[..., Any], input_spec: Any = None, *, is_method: bool = False) -> None:
        if input_spec is not None and not isinstance(input_spec, (list, tuple)):
            raise TypeError(f"input_spec is a list or tuple with an entry for each argument, not {input_spec!r}")
        self.dygraph_function = function
        self._signature = true_signature(function)
        offset, listed = int(is_method), list(input_spec or ())
        if len(listed) > len(self.args_name[offset:]) and not self._variadic:
            raise ValueError(
                f"input_spec has {len(listed)} entries, but `{function.__name__}` takes only "
                f"{len(self.args_name[offset:])} positional arguments"
            )
        self._nests = {self._path_of(offset + index): nest for index, nest in enumerate(listed)}
        named = iter(self._named_specs())
        self._nests = map_leaves(lambda leaf: next(named) if isinstance(leaf, InputSpec) else leaf, self._nests)
        self._leaves = _specs_in(self._nests)
        self.input_spec = None if input_spec is None else list(self._nests.values())
        self._check_shared_names()

    @property
    def args_name(self) -> list[str]:
        """The names of the positional parameters."""
        positional = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        return [name for name, parameter in self._signature.parameters.items() if parameter.kind in positional]

    @property
    def flat_input_spec(self) -> list[InputSpec]:
        """Every spec, with its name, in order."""
        return [leaf.spec for leaf in self._leaves]

    def __repr__(self) -> str:
        return f"FunctionSpec({self.dygraph_function.__name__}{self._signature}, input_spec={self.input_spec})"

    @property
    def _variadic(self) -> str | None:
        return next((n for n, p in self._signature.parameters.items() if p.kind is _Kind.VAR_POSITIONAL), None)

    def _path_of(self, position: int) -> Path:
        named = self.args_name
        return (named[position],) if position < len(named) else (self._variadic, position - len(named))

    def _named_specs(self) -> list[InputSpec]:
        """Each spec, with a name. Made-up names that would clash are spelled with their whole paths."""
        leaves = _specs_in(self._nests)

        def short(path: Path) -> str:
            return f"{short(path[:-1])}_{path[-1]}" if type(path[-1]) is int else str(path[-1])

        counts = collections.Counter(leaf.spec.name or short(leaf.path) for leaf in leaves)

        def made_up(path: Path) -> str:
            return short(path) if counts[short(path)] == 1 else "_".join(map(str, path))

        return [renamed(leaf.spec, leaf.spec.name or made_up(leaf.path)) for leaf in leaves]

    def _check_shared_names(self) -> None:
        first: dict[str | None, _Leaf] = {}
        for leaf in self._leaves:
            other = first.setdefault(leaf.spec.name, leaf)
            if len({(each.shape, each.dtype, sharding_of(each)) for each in (other.spec, leaf.spec)}) > 1:
                raise ValueError(
                    f"`{path_text(other.path)}` and `{path_text(leaf.path)}` are both named {leaf.spec.name!r}, so "
                    "they are one input, but their specs differ"
                )


def specs_by_source(spec: FunctionSpec) -> dict[Hashable, InputSpec]:
    return {_source_key(leaf.path): leaf.spec for leaf in spec._leaves}


def invoke(spec: FunctionSpec, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call `function` with a value for each parameter."""
    bound = inspect.BoundArguments(spec._signature, arguments)
    return function(*bound.args, **bound.kwargs)


def check_arguments(spec: FunctionSpec, arguments: Mapping[str, Any]) -> None:
    """Raise `SpecMismatch`, naming the argument, unless the call fits the specs."""
    lengths: dict[str, tuple[int, Path]] = {}
    inputs: dict[str | None, tuple[Any, Path]] = {}

    def mismatch(path: Path, expected: str, came: str) -> SpecMismatch:
        reason = (
            f"The argument `{path_text(path)}` of `{spec.dygraph_function.__name__}` should be {expected}, but {came}."
        )
        return SpecMismatch(reason, "pass an argument that fits, or change `input_spec`.")

    def check(path: Path, nest: Any, given: Any) -> None:
        if isinstance(nest, InputSpec):
            return check_leaf(path, nest, given)
        if not _specs_in({path: nest}):
            return None
        if isinstance(nest, dict):
            if not isinstance(given, dict) or not set(nest) <= set(given):
                came = f"it has the keys {list(given)}" if isinstance(given, dict) else f"it is {_describe(given)}"
                raise mismatch(path, f"a dict with the keys {list(nest)}", came)
        elif not isinstance(given, (list, tuple)) or len(given) < len(nest):
            came = f"it has {len(given)}" if isinstance(given, (list, tuple)) else f"it is {_describe(given)}"
            raise mismatch(path, f"a list or tuple of {len(nest)} items", came)
        for key, part in entries(nest):
            check((*path, key), part, given[key])
        return None

    def check_leaf(path: Path, leaf: InputSpec, given: Any) -> None:
        if not _fits(leaf, unboxed(given)):
            raise mismatch(path, _describe(leaf), f"it is {_describe(unboxed(given))}")
        if sharding := sharding_of(leaf):
            if (actual := sharding_of(unboxed(given))) not in (sharding, None):
                raise mismatch(path, f"placed as {sharding}", f"it is placed as {actual}")
            if misfit := sharding.misfit(given.shape):
                raise mismatch(path, f"placed as {sharding}", misfit)
        first, first_path = inputs.setdefault(leaf.name, (given, path))
        if first is not given and not isinstance(given, InputSpec):
            raise mismatch(
                path, f"the same array as `{path_text(first_path)}`, as both are named {leaf.name!r}", "it is not"
            )
        for name, length in zip(leaf.shape, getattr(given, "shape", ())):
            if isinstance(name, str) and isinstance(length, int):
                known, where = lengths.setdefault(name, (length, path))
                if known != length:
                    expected = f"{known} long in the dimension {name!r}, as `{path_text(where)}` is"
                    raise mismatch(path, expected, f"it is {length} long, with shape {given.shape}")

    for path, nest in spec._nests.items():
        given = arguments[path[0]]
        if len(path) > 1 and path[1] >= len(given):
            raise mismatch(path, "given", "it is missing")
        check(path, nest, given if len(path) == 1 else given[path[1]])


def _fits(spec: InputSpec, given: Any) -> bool:
    if type(given) in PYTHON_DTYPES:
        is_small = type(given) is not int or -(2**63) <= given < 2**63
        return spec.shape == () and is_small and np.result_type(spec.dtype, given) == spec.dtype
    return (
        _is_array(given)
        and given.dtype == spec.dtype
        and len(given.shape) == len(spec.shape)
        and all(not isinstance(wanted, int) or wanted == length for wanted, length in zip(spec.shape, given.shape))
    )


def _is_array(given: Any) -> bool:
    return type(given) is np.ndarray or isinstance(given, (np.generic, InputSpec)) or is_device_array(given)


def _describe(given: Any) -> str:
    if _is_array(given):
        return f"a {given.dtype} array of shape {given.shape}"
    name = type(given).__name__
    return f"an {name}" if name[0] in "aeiou" else f"a {name}"
