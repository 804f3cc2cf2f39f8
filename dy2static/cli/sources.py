"""Finds the function that a command line names, and reads the specs of its arguments."""

from __future__ import annotations

import ast
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from dy2static.ir.naming import suggestion
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import DTYPES

_DTYPE_NAMES = {dtype.name for dtype in DTYPES}


def names_function(source: str) -> bool:
    return re.search(r"\.py(:|$)", source) is not None


def import_function(source: str) -> tuple[ModuleType, Any]:
    file, _, name = source.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ValueError(f"{source}: name a function as file.py:function")
    path = Path(file)
    path.stat()
    # Its own name lets it be pickled and imported again, unless a module that is in use has that name.
    module_name = path.stem if path.stem not in sys.modules else f"dy2static_cli_{path.stem}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))  # as for a script, so that it can import its neighbours
    try:
        spec.loader.exec_module(module)
    except SystemExit:
        raise ValueError(f'{file} exits when it is imported: put that under `if __name__ == "__main__":`') from None
    return module, find(module, name)


def find(module: ModuleType, name: str) -> Any:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise ValueError(f"{module.__file__} has no `{name}`{suggestion(part, dict.fromkeys(dir(found)))}")
        found = getattr(found, part)
    if not callable(found) or isinstance(found, type):
        raise ValueError(f"`{name}` in {module.__file__} is a {type(found).__name__}, not a function or a Layer")
    return found


def parse_argument(text: str) -> Any:
    """A Python literal in which `dtype[lengths]` is an `InputSpec`."""
    # Python has no `?` or empty subscript. Strings are passed over.
    spelled = re.sub(
        r"""("[^"]*"|'[^']*')|\?|(?<=\w)\[\s*\]""", lambda m: m[1] or ("-1" if m[0] == "?" else "[()]"), text
    )
    try:
        return _value(ast.parse(spelled.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        raise ValueError(f"--arg {text}: expected a spec such as 'float32[batch,3]' or a Python literal") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Subscript(ast.Name(dtype), lengths) if dtype in _DTYPE_NAMES:
            listed = lengths.elts if isinstance(lengths, ast.Tuple) else [lengths]
            return InputSpec([n.id if isinstance(n, ast.Name) else ast.literal_eval(n) for n in listed], dtype)
        case ast.List(parts) | ast.Tuple(parts):
            return (list if isinstance(node, ast.List) else tuple)(map(_value, parts))
        case ast.Dict(keys, values):
            return {ast.literal_eval(key or ""): _value(value) for key, value in zip(keys, values)}
    return ast.literal_eval(node)
