"""Writes measured figures into the pages of the manual."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding

DOCS = Path(__file__).parents[1] / "docs"


def hardware(*packages: str) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "llvmlite", *packages))
    machine = f"{os.cpu_count()} cores ({platform.machine()}, {binding.get_host_cpu_name()}), {platform.system()}"
    return f"Measured on {machine}, with Python {platform.python_version()}, {versions}."


def rewrite(name: str, sections: Mapping[str, Sequence[str]]) -> None:
    """Replace what stands between `<!-- section -->` and `<!-- end -->` in a page."""
    page = (DOCS / name).read_text(encoding="utf-8")
    for section, lines in sections.items():
        text = "\n".join([f"<!-- {section} -->", *lines, "<!-- end -->"])
        page = re.sub(f"<!-- {section} -->.*?<!-- end -->", lambda _, text=text: text, page, flags=re.DOTALL)
    (DOCS / name).write_text(page, encoding="utf-8")
