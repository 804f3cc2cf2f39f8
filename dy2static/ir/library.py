"""One record for each function of NumPy, SciPy and the standard library that a Program may call.

    declare("numpy.linalg", "cholesky inv solve", Shapes.COPIED, may_overflow=False)

makes those three host ops, which files may hold. A function has its module's traits, except where its line differs.
"""

from __future__ import annotations

import enum
import math
from typing import Any, NamedTuple


class Shapes(enum.Enum):
    COPIED = "each length of a result is a constant or the length of an operand's axis"
    COMPUTED = "the lengths follow from the operands' shapes and the known arguments"
    FROM_DATA = "the lengths depend on the operands' contents"


class LibraryFunction(NamedTuple):
    """The defaults are what must be assumed of a function that is not the library's."""

    shapes: Shapes | None = None  # for a pure function that is a host op wherever it has no composition
    is_savable: bool = False  # once files may name it, it stays: see tests/saving/version1/functions.txt
    is_known_only: bool = False  # it runs while staging, so every argument must be known
    runs_users_code: bool = True
    is_method: bool = False  # of arrays
    is_random: bool = False
    is_polynomial: bool = False  # it may make an object that keeps an argument
    is_inverse_transform: bool = False  # of NumPy's Fourier transforms: by default it divides by the length
    keeps_items: bool = False  # it gives back, or reorders, a list's own numbers, and makes no array of them
    takes_iterators: bool = False
    takes_matrices: bool = False  # a nested list is probed as a whole, since only that can be made regular
    returns_edges: bool = False  # bin edges that it is given come back as they are
    real_or_complex_for: str = ""  # "real" or "complex": for such arguments, the data decides which the results are
    is_complex_from_numpy_2_5: bool = False  # whatever the data
    follows_errstate: bool = True
    follows_special_errstate: bool = False
    is_repeatable: bool = False  # NumPy may run it again to look for floating-point errors
    may_overflow: bool = False  # or meet another floating-point error
    raises_linalg_error: bool = False


SERIES = ("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE")  # the classes of `np.polynomial`
UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_FAMILIES = {
    "numpy.polynomial.polynomial": "poly",
    "numpy.polynomial.chebyshev": "cheb",
    "numpy.polynomial.legendre": "leg",
    "numpy.polynomial.laguerre": "lag",
    "numpy.polynomial.hermite": "herm",
    "numpy.polynomial.hermite_e": "herme",
}

_UNKNOWN = LibraryFunction()
_NUMERIC = LibraryFunction(runs_users_code=False, is_repeatable=True, may_overflow=True)
_SCALAR = LibraryFunction(runs_users_code=False, follows_errstate=False)
_LINALG = _NUMERIC._replace(takes_matrices=True, raises_linalg_error=True)
_SPECIAL = _NUMERIC._replace(follows_special_errstate=True)
_POLYNOMIAL = _NUMERIC._replace(is_polynomial=True)

# A function that several of these export is named after the first.
MODULES: dict[str, LibraryFunction] = {
    "numpy": _NUMERIC,
    "builtins": _UNKNOWN,
    "library": _UNKNOWN._replace(follows_errstate=False),  # a call with no record, which sets the error state itself
    "math": _SCALAR._replace(takes_iterators=True),
    "cmath": _SCALAR,
    "numpy.ndarray": _NUMERIC._replace(is_method=True, may_overflow=False),
    "numpy.linalg": _LINALG,
    "numpy.random": _NUMERIC._replace(is_random=True, is_repeatable=False),
    **dict.fromkeys(["numpy.fft", "numpy.lib.stride_tricks", "numpy.lib.scimath", "numpy.lib.array_utils"], _NUMERIC),
    "scipy.special": _SPECIAL,
    "scipy.linalg": _LINALG,
    **dict.fromkeys(["scipy.fft", "scipy.signal", "scipy.ndimage", "scipy.integrate"], _NUMERIC),
    **dict.fromkeys(["scipy.spatial.distance", "scipy.spatial", "scipy.optimize", "scipy.signal.windows"], _NUMERIC),
    "scipy.interpolate": _NUMERIC,
    "scipy.stats": _SPECIAL,
    "numpy.testing": _NUMERIC._replace(is_repeatable=False),
    **dict.fromkeys(["numpy.poly1d", "numpy.polynomial", *_FAMILIES], _POLYNOMIAL),
}
OPAQUE = "opaque"  # the first word in the name of a call of which nothing is known. It sees the caller's `errstate`
STORE = "store"  # and in that of an assignment to something outside
FUNCTIONS = dict.fromkeys([OPAQUE, STORE], _UNKNOWN._replace(follows_errstate=False))


def record_of(name: str) -> LibraryFunction:
    """By a qualified name. A call such as "numpy.roots as complex" has the record of the function that it wraps."""
    name = name.partition(" ")[0]
    return FUNCTIONS.get(name) or _of_module(name)


def _of_module(name: str) -> LibraryFunction:
    return MODULES.get(name) or (_of_module(name.rpartition(".")[0]) if name else _UNKNOWN)


def declare(owner: str, names: str, shapes: Shapes | None = None, *, is_savable: bool = True, **traits: Any) -> None:
    record = _of_module(owner)._replace(shapes=shapes, is_savable=is_savable, **traits)
    FUNCTIONS.update({f"{owner}.{name}": record for name in names.split()})


def _declare_in_families(suffixes: str, shapes: Shapes, **traits: Any) -> None:
    for module, prefix in _FAMILIES.items():
        declare(module, " ".join(prefix + suffix for suffix in suffixes.split()), shapes, **traits)


# Host ops whose results copy their lengths from the operands

declare(
    "numpy",
    """choose digitize gradient i0 interp isin lexsort nanargmax nanargmin percentile quantile ravel_multi_index
    trapezoid tril triu unwrap median nanmedian nanpercentile nanquantile nanstd nanvar""",
    Shapes.COPIED,
)
declare("numpy", "argpartition argsort partition searchsorted sort sort_complex", Shapes.COPIED, may_overflow=False)
declare("numpy.linalg", "cond det matrix_norm matrix_rank pinv slogdet", Shapes.COPIED)
declare("numpy.linalg", "cholesky eigh eigvalsh inv solve", Shapes.COPIED, may_overflow=False)
declare(
    "numpy.linalg",
    "eig eigvals",
    Shapes.COPIED,
    may_overflow=False,
    real_or_complex_for="real",
    is_complex_from_numpy_2_5=True,
)
declare("numpy.fft", "fft fft2 fftn", Shapes.COPIED)
declare("numpy.fft", "ifft ifft2 ifftn", Shapes.COPIED, is_inverse_transform=True)
declare("numpy.lib.scimath", "power", Shapes.COPIED)
declare(
    "numpy.lib.scimath", "arccos arcsin arctanh log log10 log2 logn sqrt", Shapes.COPIED, real_or_complex_for="real"
)
declare(
    "scipy.linalg",
    """cho_factor cho_solve cho_solve_banded cholesky cholesky_banded coshm cosm det eig eigvals expm inv lu_solve norm
    pinv pinvh sinhm sinm solve solve_banded solve_circulant solve_continuous_are solve_continuous_lyapunov
    solve_discrete_are solve_discrete_lyapunov solve_sylvester solve_toeplitz solve_triangular solveh_banded tanhm tanm
    fractional_matrix_power""",
    Shapes.COPIED,
)
declare("scipy.linalg", "logm sqrtm", Shapes.COPIED, real_or_complex_for="real")
declare(
    "scipy.special",
    """comb factorial factorial2 lambertw multigammaln perm polygamma sinc spherical_in spherical_jn spherical_kn
    spherical_yn zeta""",
    Shapes.COPIED,
)
declare("scipy.fft", "dct dctn dst dstn fft fft2 fftn idct idctn idst idstn ifft ifft2 ifftn", Shapes.COPIED)
declare("scipy.integrate", "simpson trapezoid", Shapes.COPIED)
declare(
    "scipy.ndimage",
    """binary_closing binary_dilation binary_erosion binary_fill_holes binary_opening convolve convolve1d correlate
    correlate1d distance_transform_edt gaussian_filter gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace
    label laplace map_coordinates maximum_filter maximum_filter1d median_filter minimum_filter minimum_filter1d shift
    sobel uniform_filter uniform_filter1d""",
    Shapes.COPIED,
)
declare("scipy.spatial.distance", "cdist chebyshev cityblock cosine euclidean mahalanobis sqeuclidean", Shapes.COPIED)
declare("scipy.spatial", "distance_matrix", Shapes.COPIED)
declare("scipy.signal", "detrend", Shapes.COPIED)
declare("scipy.stats", "entropy gmean iqr kurtosis median_abs_deviation rankdata sem skew zscore", Shapes.COPIED)
declare("scipy.optimize", "nnls", Shapes.COPIED)
for _name in str.split(
    """beta cauchy chi2 expon f gamma halfcauchy halfnorm invgamma laplace logistic lognorm norm t uniform
    weibull_min"""
):
    declare(f"scipy.stats.{_name}", "cdf isf logcdf logpdf logsf pdf ppf sf", Shapes.COPIED)
for _name in ("bernoulli", "binom", "nbinom", "poisson"):
    declare(f"scipy.stats.{_name}", "cdf logpmf pmf sf", Shapes.COPIED)
_declare_in_families("val val2d val3d", Shapes.COPIED)

# Host ops that compute their lengths from the operands' shapes

declare(
    "numpy",
    """bartlett blackman convolve correlate ediff1d hamming hanning kaiser packbits polyadd polyder polyfit polyint
    polysub resize unpackbits vander geomspace tril_indices triu_indices diag diagflat tile tri tril_indices_from
    triu_indices_from corrcoef cov""",
    Shapes.COMPUTED,
)
declare("numpy", "histogram histogram2d histogram_bin_edges histogramdd", Shapes.COMPUTED, returns_edges=True)
declare("numpy", "poly", Shapes.COMPUTED, real_or_complex_for="complex")
declare("numpy.linalg", "tensorinv tensorsolve", Shapes.COMPUTED)
declare("numpy.linalg", "qr svd svdvals", Shapes.COMPUTED, may_overflow=False)
declare("numpy.fft", "fftfreq hfft rfft rfft2 rfftfreq rfftn", Shapes.COMPUTED)
declare("numpy.fft", "ihfft irfft irfft2 irfftn", Shapes.COMPUTED, is_inverse_transform=True)
declare(
    "scipy.linalg",
    """block_diag circulant companion dft eigh eigh_tridiagonal eigvalsh eigvalsh_tridiagonal hadamard hankel
    hessenberg hilbert khatri_rao ldl lu lu_factor orthogonal_procrustes polar qr rq schur svd svdvals toeplitz""",
    Shapes.COMPUTED,
)
declare("scipy.fft", "fftfreq irfft irfft2 irfftn next_fast_len rfft rfft2 rfftfreq rfftn", Shapes.COMPUTED)
declare("scipy.integrate", "cumulative_trapezoid", Shapes.COMPUTED)
declare("scipy.interpolate", "interpn pchip_interpolate", Shapes.COMPUTED)
declare("scipy.optimize", "linear_sum_assignment", Shapes.COMPUTED)
declare("scipy.signal.windows", "blackman gaussian hamming hann kaiser tukey", Shapes.COMPUTED)
declare(
    "scipy.signal",
    """butter convolve convolve2d correlate correlate2d fftconvolve filtfilt firwin freqz get_window hilbert lfilter
    lfilter_zi medfilt periodogram resample savgol_filter sosfilt sosfiltfilt spectrogram stft welch""",
    Shapes.COMPUTED,
)
declare("scipy.spatial.distance", "pdist squareform", Shapes.COMPUTED)
declare("scipy.special", "roots_chebyt roots_hermite roots_jacobi roots_laguerre roots_legendre", Shapes.COMPUTED)
_declare_in_families("fit vander vander2d vander3d grid2d grid3d der", Shapes.COMPUTED)
for _name, _prefix in list(_FAMILIES.items())[1:]:
    declare(_name, f"{_prefix}gauss", Shapes.COMPUTED)
declare("numpy.polynomial.chebyshev", "chebpts1 chebpts2", Shapes.COMPUTED)
declare("math", " ".join(name for name, member in vars(math).items() if type(member) is type(math.sin)))
declare("math", "comb factorial isqrt lcm perm erf erfc gamma lgamma", Shapes.COMPUTED)
declare("math", "dist fma frexp fsum ldexp modf nextafter remainder ulp", Shapes.COMPUTED)
declare("math", "sumprod", Shapes.COMPUTED, keeps_items=True)
declare("math", "prod", keeps_items=True)
declare(
    "cmath",
    """acos acosh asin asinh atan atanh cos cosh exp isclose isfinite isinf isnan log log10 phase polar rect sin sinh
    sqrt tan tanh""",
    Shapes.COMPUTED,
)

# Host ops whose lengths depend on the data

declare("numpy", "bincount delete insert intersect1d polydiv polymul setdiff1d setxor1d union1d", Shapes.FROM_DATA)
declare(
    "numpy", "repeat unique unique_all unique_counts unique_inverse unique_values", Shapes.FROM_DATA, may_overflow=False
)
declare("numpy", "roots", Shapes.FROM_DATA, real_or_complex_for="real")
declare("numpy.linalg", "lstsq", Shapes.FROM_DATA)
declare("scipy.linalg", "lstsq null_space orth", Shapes.FROM_DATA)
declare("scipy.signal", "find_peaks", Shapes.FROM_DATA)
_declare_in_families("add sub mul mulx div pow int fromroots companion line", Shapes.FROM_DATA)
_declare_in_families("roots", Shapes.FROM_DATA, real_or_complex_for="real")

# What ops/ composes of primitives, and leaves to the host for unusual arguments

declare("builtins", "complex float int int.bit_length pow round")
declare("operator", "add getitem mul neg pow sub", may_overflow=True)
declare(
    "numpy",
    """all amax amin angle any append arange argmax argmin around array array_equiv array_split clip column_stack
    concatenate cross cumprod cumsum dsplit dstack einsum hsplit hstack logspace max min nancumprod nancumsum nanprod
    nansum pad polyval prod ptp real_if_close require reshape round row_stack select sinc split stack sum take
    take_along_axis trace trim_zeros unravel_index vsplit vstack array2string array_repr array_str average
    mean nanmax nanmean nanmin std var""",
)
declare("numpy.ndarray", "astype cumprod cumsum max mean min prod repeat round std sum take tolist var view")
declare("numpy.linalg", "cross matrix_power norm outer vecdot vector_norm")
declare("numpy.linalg", "multi_dot", takes_matrices=False)
declare("scipy.special", "log_softmax logsumexp softmax")

# Objects, effects and settings

declare("numpy.random", "shuffle", keeps_items=True)
declare("numpy", "poly1d", is_polynomial=True)
declare("numpy.poly1d", "__call__ deriv integ")
declare("numpy.polynomial", " ".join(SERIES))
for _name in SERIES:
    declare(f"numpy.polynomial.{_name}", "__call__ basis convert degree deriv fit fromroots integ")
    declare(f"numpy.polynomial.{_name}", "roots", real_or_complex_for="real")
declare(
    "numpy.testing",
    "assert_allclose assert_almost_equal assert_array_almost_equal assert_array_equal assert_array_less assert_equal",
)
declare("numpy", "errstate fromiter geterr set_printoptions vectorize", is_savable=False, is_repeatable=False)
declare("numpy", "seterr", is_savable=False, is_repeatable=False, follows_errstate=False)
declare("scipy.special", "errstate", is_savable=False, is_repeatable=False)
declare(
    "numpy",
    """base_repr binary_repr dtype format_float_positional format_float_scientific frombuffer isdtype issubdtype
    min_scalar_type mintypecode promote_types typename""",
    is_savable=False,
    is_known_only=True,
)
declare("numpy.lib.array_utils", "normalize_axis_index normalize_axis_tuple", is_savable=False, is_known_only=True)
