"""Options such as `overwrite_b=True`. A Program spares those arrays, which a final check must find unused."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from dy2static.common.trees import leaves
from dy2static.ir.program import Role
from dy2static.ops.core.symbols import is_array
from dy2static.ops.host.probing import parameter_names
from dy2static.staging.attempt.session import current
from dy2static.staging.control.raise_ import recording
from dy2static.staging.values.choices import alternatives

_OPTION = "overwrite_"


@contextlib.contextmanager
def noted(function: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[None]:
    """Around the staging of a call. A library's own code is trusted not to count on it."""
    session = current()
    given = {} if session.is_in_library else dict(zip(parameter_names(function), args)) | kwargs
    asked = [name for name, part in given.items() if name.startswith(_OPTION) and part is not False]
    # As in `overwrite_input`, an option need not have its array's name.
    named = [given.get(name.removeprefix(_OPTION), args[:1]) for name in asked]
    arrays = [each.value for leaf in leaves(named) for each in alternatives(leaf) if is_array(each)]
    with recording() as recorded:
        yield
    last_call = [op for op in recorded if op.primitive.role is Role.HOST][-1:]
    session.libraries.spared += [(op, array) for op in last_call for array in arrays]


def call(function: Any, staged: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with noted(function, args, kwargs):
        return staged(*args, **kwargs)
