"""A Program gives none of NumPy's floating-point warnings, so a function that acts on those is left to object code."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

from dy2static.common.errors import data_refusal
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.session import current

SETTERS = (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings)
# From Python 3.14 on, a context may have filters of its own.
_filters = getattr(warnings, "_get_filters", lambda: warnings.filters)


def check_setting(setter: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    given = inspect.signature(setter).bind(*args, **kwargs).arguments
    action, category = given.get("action"), given.get("category", Warning)
    if action not in (None, "ignore", "always", "all", "default", "module", "once") and _covers(category):
        _leave_to_object_code("turns NumPy's warnings into errors")
    if given.get("record", False) is not False:
        _leave_to_object_code("records NumPy's warnings")


def check_handler(classes: tuple[type[BaseException], ...]) -> None:
    if RuntimeWarning in classes or Warning in classes:
        _leave_to_object_code("handles NumPy's warnings")


def are_errors() -> bool:
    """Whether the latest filter makes them so."""
    return bool(filters := _filters()) and filters[0][0] == "error" and _covers(filters[0][2])


def _covers(category: Any) -> bool:
    return not isinstance(category, (type, tuple)) or issubclass(RuntimeWarning, category)


def _leave_to_object_code(what: str) -> None:
    if current().has_object_code:
        remedies.refuse_misuse(data_refusal(f"It {what}, which a Program does not give.", "use `np.errstate`."))
