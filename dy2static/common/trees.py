"""Walks trees: nested tuples, lists, dicts and slices. Everything else in one is a leaf.

    leaves((1, {"a": [2, 3]}))              ->  1, 2, 3
    paths((1, {"a": [2, 3]}))               ->  ((0,), 1), ((1, "a", 0), 2), ((1, "a", 1), 3)
    map_leaves(str, (1, {"a": [2, 3]}))     ->  ("1", {"a": ["2", "3"]})

Subclasses are containers too, unless `only` lists the exact classes to enter. The keys of a dict are not leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Path = tuple[Any, ...]  # the indices and keys that lead from a tree to one of its parts
Classes = tuple[type, ...]

CONTAINERS = (tuple, list, dict, slice)
TUPLES = (tuple,)


def _parts(container: Any) -> Any:
    if isinstance(container, dict):
        return container.values()
    return (container.start, container.stop, container.step) if type(container) is slice else container


def entries(container: Any) -> Iterable[tuple[Any, Any]]:
    """Each part, with its key or index."""
    return container.items() if isinstance(container, dict) else enumerate(_parts(container))


def rebuilt(container: Any, parts: Iterable[Any], *, plain: bool = False) -> Any:
    """A container of the same kind with other parts. Of subclasses it keeps named tuples, unless `plain`."""
    if isinstance(container, tuple):
        return tuple(parts) if plain or type(container) is tuple else getattr(container, "_make", tuple)(parts)
    if isinstance(container, list):
        return list(parts)
    return dict(zip(container, parts)) if isinstance(container, dict) else slice(*parts)


def leaves(tree: Any, only: Classes = ()) -> Iterator[Any]:
    if not (type(tree) in only if only else isinstance(tree, CONTAINERS)):
        yield tree
        return
    for part in _parts(tree):
        if isinstance(part, CONTAINERS):
            yield from leaves(part, only)
        else:
            yield part


def paths(tree: Any, start: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf, with its path."""
    if not isinstance(tree, CONTAINERS):
        yield start, tree
        return
    for key, part in entries(tree):
        yield from paths(part, (*start, key))


def map_leaves(change: Callable[[Any], Any], tree: Any, only: Classes = (), *, plain: bool = False) -> Any:
    """A copy with each leaf changed. `plain` is as for `rebuilt`."""
    if not (type(tree) in only if only else isinstance(tree, CONTAINERS)):
        return change(tree)
    parts = []
    for part in _parts(tree):  # not a comprehension, which before Python 3.12 is a call
        parts.append(map_leaves(change, part, only, plain=plain) if isinstance(part, CONTAINERS) else change(part))
    return rebuilt(tree, parts, plain=plain)


def find(cls: type, tree: Any) -> tuple[Path, Any] | None:
    """The first leaf of a class, with its path. It enters no subclass, and the containers may hold each other."""
    pending: list[tuple[Path, Any]] = [((), tree)]
    seen = set()
    while pending:
        path, part = pending.pop()
        if isinstance(part, cls):
            return path, part
        if type(part) in CONTAINERS and id(part) not in seen:
            seen.add(id(part))
            inner = [((*path, key), each) for key, each in entries(part) if isinstance(each, (cls, CONTAINERS))]
            pending.extend(reversed(inner))
    return None


def replaced(tree: Any, path: Path, new: Any) -> Any:
    """The tree with `new` at the end of a path. Only the containers along the path are copied."""
    if not path:
        return new
    parts = dict(entries(tree))
    parts[path[0]] = replaced(parts[path[0]], path[1:], new)
    return rebuilt(tree, parts.values())


def varying(key: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[Any], Any]:
    """The call as a function of one of its arguments, which `key` gives by place or by name."""

    def call(argument: Any) -> Any:
        given, named = replaced((args, kwargs), (int(isinstance(key, str)), key), argument)
        return function(*given, **named)

    return call


def path_text(path: Path) -> str:
    """For a path that starts with a variable's name, as in `batch['x'][0]`."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])
