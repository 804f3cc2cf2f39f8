"""Which functions of `scipy.special` may raise or warn. Their loops do so on the thread that runs them.

Under an `errstate` that asks for more, staging makes them all host ops.
"""

from __future__ import annotations

_PREFIX = "scipy.special."
# Common functions that are silent unless asked, and so may run on any thread.
_QUIET = """expit logit log_expit xlogy xlog1py entr rel_entr kl_div huber gammaln gamma loggamma rgamma psi beta betaln
    binom gammainc gammaincc expm1 log1p exprel cbrt erf erfc erfcx ndtr ndtri log_ndtr i0 i0e i1 i1e j0 j1 y0 y1 k0 k0e
    k1 k1e ellipk ellipe"""


def may_report(function: str) -> bool:
    """Whether an elementwise function's loop may set an exception."""
    return function.startswith(_PREFIX) and function.removeprefix(_PREFIX) not in _QUIET.split()
