"""Keys with a `__hash__` or an `__eq__` of the user's, which a real dict or set calls where staging cannot see.

Each is staged first, which records what it reads. The real call is then right if it changes nothing and agrees.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any

from dy2static.common.trees import TUPLES, leaves
from dy2static.ir.analysis.queries import has_effects
from dy2static.ir.program import Role
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt.session import current
from dy2static.staging.control import raise_
from dy2static.staging.control.iterators import known
from dy2static.staging.control.truth import truth
from dy2static.staging.python.attributes import get_attribute
from dy2static.staging.python.comparing import compare
from dy2static.staging.state.snapshots import Snapshot
from dy2static.staging.values.special_methods import checked, is_custom, is_staged, overrides, special_method

KEYED: tuple[Any, ...] = (dict, set, frozenset, type({}.keys()))


def staged_hash(key: Any) -> int:
    """`hash(key)`, for a key with a `__hash__` that is staged."""
    method: Any = special_method(key, "__hash__")
    number = int(known(checked(method(), int, "__hash__ method should return an integer"), "as a hash"))
    return number if -(2**63) <= number < 2**63 and number != -1 else hash(number)


def _parts(key: Any) -> Iterable[Any]:
    """What is hashed along with it."""
    if overrides(key, "__hash__"):
        return ()
    if isinstance(key, (tuple, frozenset)):
        return key
    fields = getattr(type(key), "__dataclass_fields__", {}) if is_staged(key, "__hash__") else {}
    return [get_attribute(key, name) for name, field in fields.items() if field.compare and hasattr(key, name)]


def _has_own_methods(key: Any) -> bool:
    """Check its `__hash__`, and those of its parts, on the way."""
    if not is_custom(key) and not isinstance(key, (tuple, frozenset)):
        return False
    is_outside = current().objects.is_outside(key)
    own = [name for name in ("__hash__", "__eq__") if (is_staged if is_outside else overrides)(key, name)]
    in_parts = [_has_own_methods(part) for part in _parts(key)]
    if "__hash__" in own:
        _require_agreement(key, "__hash__", functools.partial(staged_hash, key), functools.partial(hash, key))
    return bool(own) or any(in_parts)


def _require_agreement(key: Any, name: str, staged: Callable[[], Any], real: Callable[[], Any]) -> Any:
    staged()  # the first call may fill a cache
    with Snapshot([staged], None).opened() as before, raise_.recording() as recorded:
        answer = staged()
    if before.changes() or any(op.primitive.role is Role.WRITE or has_effects(op) for op in recorded):
        why = "changes something"
    elif real() != answer:
        why = "reads something outside the function that the function has changed"
    else:
        return answer
    reason = f"A dict, a set or a pattern calls `{name}` for this {type(key).__name__}, and that {why}."
    current().refuse(reason, "use a tuple of the numbers and strings that identify it in its place.")


def _staged_equality(stored: Any, key: Any) -> bool:
    return bool(known(truth(compare("eq", stored, key)), "to tell keys apart"))


def _depends_on_data(key: Any) -> bool:
    return any(isinstance(part, StandIn) for part in leaves(key, TUPLES))


def admit(new: Iterable[Any], stored: Iterable[Any] = ()) -> None:
    """Call before the real dict or set `stored` is given, or is searched for, the keys `new`."""
    session = current()
    unchecked = new = [key for key in new if not _depends_on_data(key)]
    if id(stored) in session.objects.twins and id(stored) not in session.objects.admitted_tables:
        session.objects.admitted_tables.add(id(stored))
        unchecked = [*new, *stored]
    session.objects.has_custom_keys |= bool([key for key in unchecked if _has_own_methods(key)])
    if not session.objects.has_custom_keys:
        return
    by_hash = collections.defaultdict(list)
    for key in stored:
        by_hash[hash(key)].append(key)
    for key in new:
        rivals = by_hash[hash(key)]
        if not any(rival is key or are_equal(rival, key) for rival in rivals):
            rivals.append(key)


def are_equal(stored: Any, key: Any) -> bool:
    """`stored == key`, which C code may then ask again."""
    staged = functools.partial(_staged_equality, stored, key)
    return bool(_require_agreement(key, "__eq__", staged, lambda: bool(stored == key)))


def admit_among(left: Any, right: Any) -> None:
    """Call before real dicts or sets are compared or combined."""
    if isinstance(left, KEYED) and isinstance(right, KEYED):
        admit(right, left)
