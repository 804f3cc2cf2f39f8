"""The closed tables of what saved source may name. Once a name is here, files may hold it, so it stays."""

from __future__ import annotations

import builtins
import contextlib
import copy
import functools
import unicodedata

from dy2static.export.format import allowlist, literals
from dy2static.ops.core.hosting import function_named
from dy2static.ops.lookup import qualified_name

_OPERATORS = str.split("add sub mul truediv floordiv mod pow matmul lshift rshift and or xor")
COMPARISONS = ("eq", "lt", "le", "gt", "ge")
# None of these changes how attributes are found, or tells NumPy where memory is.
SPECIAL_METHODS = frozenset(
    f"__{name}__"
    for name in (
        *(side + name for name in _OPERATORS for side in ("", "r", "i")),
        *COMPARISONS,
        *str.split("""ne hash init post_init match_args call repr str format bool int float index abs neg pos invert
            round len iter next reversed contains getitem setitem delitem missing enter exit"""),
    )
)
# These are harmless on every object that saved code can make. Any other attribute is read through a guard.
ATTRIBUTES = frozenset(
    str.split("""__name__ args value name start stop step real imag conjugate numerator denominator bit_length bit_count
    is_integer as_integer_ratio to_bytes from_bytes hex send cache_clear cache_info
    append appendleft clear copy count extend extendleft index insert maxlen pop popleft remove reverse rotate sort
    fromkeys get items keys popitem setdefault update values move_to_end most_common elements subtract total
    add difference difference_update discard intersection intersection_update isdisjoint issubset issuperset
    symmetric_difference symmetric_difference_update union
    capitalize casefold center endswith expandtabs find isalnum isalpha isascii isdecimal isdigit isidentifier islower
    isnumeric isprintable isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix
    replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title translate upper
    zfill
    T mT all any argmax argmin argpartition argsort astype choose clip compress conj cumprod cumsum diagonal dot dtype
    fill flat flatten item itemsize kind max mean min nbytes ndim nonzero prod put ravel repeat reshape round
    searchsorted shape size squeeze std sum swapaxes take tobytes tolist trace transpose var view
    accumulate at outer reduce reduceat eps tiny eigenvalues eigenvectors
    binomial choice exponential integers normal permutation poisson random shuffle standard_normal uniform""")
)
_BUILTINS = """abs all any ascii bin bool bytearray bytes callable chr complex dict divmod enumerate filter float format
    frozenset hash hex id int isinstance issubclass iter len list map max min next object oct ord pow print range repr
    reversed round set slice sorted str sum super tuple zip hasattr NotImplemented Ellipsis"""
_MODULES = {
    "builtins": _BUILTINS,
    "bisect": "bisect_left bisect_right insort_left insort_right",
    "collections": "Counter OrderedDict defaultdict deque",
    "copy": "copy",
    "functools": "cache cmp_to_key lru_cache partial reduce",
    "heapq": "heapify heappop heappush heappushpop heapreplace merge nlargest nsmallest",
    "itertools": """accumulate chain combinations combinations_with_replacement compress count cycle dropwhile
        filterfalse groupby islice pairwise permutations product repeat starmap takewhile tee zip_longest""",
    "operator": "add and_ eq floordiv ge gt itemgetter le lt mod mul ne neg not_ or_ pow sub truediv xor",
    # A Program has ops for these, and so the allowlist does not name them.
    "numpy": """allclose argwhere array_equal asarray ascontiguousarray atleast_1d atleast_2d block broadcast_to copy
        copyto count_nonzero diagonal diff dot empty empty_like errstate expand_dims eye fill_diagonal finfo flatnonzero
        flip fliplr flipud full full_like identity iinfo imag indices inner isclose isscalar ix_ kron linspace meshgrid
        moveaxis nan_to_num ndim nonzero ones ones_like outer ravel real roll rot90 shape size squeeze swapaxes
        tensordot transpose vdot where zeros zeros_like generic number integer floating""",
}


def _deep_copy(original: object) -> object:
    """Without the memo, which would show the inside of each object."""
    return copy.deepcopy(original)


LIBRARY: dict[str, object] = {
    f"{module}.{name}": function_named(f"{module}.{name}")
    for module, names in _MODULES.items()
    for name in names.split()
} | {"copy.deepcopy": _deep_copy}
BUILTINS: dict[str, object] = {name: vars(builtins)[name] for name in _BUILTINS.split()} | allowlist.EXCEPTIONS


def library_object(name: str) -> object:
    is_numeric = name.startswith(("numpy.", "scipy.", "math.", "cmath.")) and " " not in name
    if (found := LIBRARY.get(name, allowlist.host_function(name) if is_numeric else None)) is None:
        raise ValueError(f"{name!r} is not a known function")
    return found


@functools.cache
def _names() -> dict[int, str]:
    return {id(each): name for name, each in (*LIBRARY.items(), ("copy.deepcopy", copy.deepcopy))}


def library_name(value: object) -> str | None:
    with contextlib.suppress(ValueError):
        if (name := qualified_name(value)) and library_object(name) == value:
            return name
    return _names().get(id(value))


def is_known(cls: type) -> bool:
    return bool(library_name(cls)) or literals.is_literal(cls)


def is_normal(name: str) -> bool:
    """Python would read another name for one that is not."""
    return unicodedata.is_normalized("NFKC", name)


def is_reserved(name: str) -> bool:
    return name.startswith("__") and name.endswith("__") and name not in SPECIAL_METHODS
