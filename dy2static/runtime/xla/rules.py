"""The table from primitive to lowering."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

# A rule takes the context, then the op's operands and attrs. It gives `NotImplemented` to leave the op to the host.
RULES: dict[str, Callable[..., Any]] = {}


def rule(function: Rule) -> Rule:
    """Lower the primitive of the same name."""
    RULES[function.__name__.rstrip("_")] = function
    return function
