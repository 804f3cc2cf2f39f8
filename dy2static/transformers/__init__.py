"""Source-to-source rewriting: a function's control flow and effects become calls to a set of operators."""

from dy2static.transformers.functions import generated_source, original_of, rebind, rebind_pushing, transform
from dy2static.transformers.operators import NO_VALUE, UNBOUND, PythonOperators, State
from dy2static.transformers.roles import code_role

__all__ = [
    "NO_VALUE",
    "UNBOUND",
    "PythonOperators",
    "State",
    "code_role",
    "generated_source",
    "original_of",
    "rebind",
    "rebind_pushing",
    "transform",
]
