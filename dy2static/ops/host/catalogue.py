"""The pure functions that a Program leaves to NumPy or SciPy, by how the shapes of their results are found."""

from __future__ import annotations

import enum


class Shapes(enum.Enum):
    COPIED = "each length of a result is a constant or the length of an operand's axis"
    COMPUTED = "the lengths follow from the operands' shapes and the known arguments"
    FROM_DATA = "the lengths depend on the operands' contents"


SERIES = ("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE")  # the classes of `np.polynomial`


def _names(module: str, names: str) -> list[str]:
    return [f"{module}.{name}" for name in names.split()]


def _polynomial_names(suffixes: str) -> list[str]:
    families = {
        "polynomial": "poly",
        "chebyshev": "cheb",
        "legendre": "leg",
        "laguerre": "lag",
        "hermite": "herm",
        "hermite_e": "herme",
    }
    return [
        f"numpy.polynomial.{module}.{prefix}{suffix}"
        for module, prefix in families.items()
        for suffix in suffixes.split()
    ]


_COPIED = [
    *_names(
        "numpy",
        """argpartition argsort choose digitize gradient i0 interp isin lexsort median nanargmax nanargmin
        nanmedian nanpercentile nanquantile nanstd nanvar partition percentile quantile ravel_multi_index searchsorted
        sort sort_complex trapezoid tril triu unwrap""",
    ),
    *_names(
        "numpy.linalg",
        "cholesky cond det eig eigh eigvals eigvalsh inv matrix_norm matrix_rank pinv slogdet solve",
    ),
    *_names("numpy.fft", "fft ifft fft2 ifft2 fftn ifftn"),
    *_names("numpy.lib.scimath", "arccos arcsin arctanh log log10 log2 logn power sqrt"),
    *_names(
        "scipy.linalg",
        """cho_factor cho_solve cho_solve_banded cholesky cholesky_banded coshm cosm det eig eigvals expm inv logm
        lu_solve norm pinv pinvh sinhm sinm solve solve_banded solve_circulant solve_continuous_are
        solve_continuous_lyapunov solve_discrete_are solve_discrete_lyapunov solve_sylvester solve_toeplitz
        solve_triangular solveh_banded sqrtm tanhm tanm fractional_matrix_power""",
    ),
    *_names(
        "scipy.special",
        """comb factorial factorial2 lambertw multigammaln perm polygamma sinc spherical_in spherical_jn spherical_kn
        spherical_yn zeta""",
    ),
    *_names("scipy.fft", "dct dctn dst dstn fft fft2 fftn idct idctn idst idstn ifft ifft2 ifftn"),
    *_names("scipy.integrate", "simpson trapezoid"),
    *_names(
        "scipy.ndimage",
        """binary_closing binary_dilation binary_erosion binary_fill_holes binary_opening convolve convolve1d correlate
        correlate1d distance_transform_edt gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
        gaussian_laplace label laplace map_coordinates maximum_filter maximum_filter1d median_filter minimum_filter
        minimum_filter1d shift sobel uniform_filter uniform_filter1d""",
    ),
    *_names("scipy.spatial.distance", "cdist chebyshev cityblock cosine euclidean mahalanobis sqeuclidean"),
    *_names("scipy.spatial", "distance_matrix"),
    *_names("scipy.signal", "detrend"),
    *_names("scipy.stats", "entropy gmean iqr kurtosis median_abs_deviation rankdata sem skew zscore"),
    *_names("scipy.optimize", "nnls"),
    *(
        name
        for distribution in str.split("beta cauchy chi2 expon f gamma laplace logistic lognorm norm t uniform")
        for name in _names(f"scipy.stats.{distribution}", "cdf isf logcdf logpdf logsf pdf ppf sf")
    ),
    *(name for counts in ("binom", "poisson") for name in _names(f"scipy.stats.{counts}", "cdf logpmf pmf sf")),
    *_polynomial_names("val val2d val3d"),
]
_COMPUTED = [
    *_names(
        "numpy",
        """bartlett blackman convolve corrcoef correlate cov ediff1d hamming hanning histogram histogram2d
        histogram_bin_edges histogramdd kaiser packbits poly polyadd polyder polyfit polyint polysub resize unpackbits
        vander geomspace tril_indices triu_indices diag diagflat tile tri tril_indices_from triu_indices_from""",
    ),
    *_names("numpy.linalg", "qr svd svdvals tensorinv tensorsolve"),
    *_names("numpy.fft", "fftfreq hfft ihfft irfft irfft2 irfftn rfft rfft2 rfftfreq rfftn"),
    *_names(
        "scipy.linalg",
        """block_diag circulant companion dft eigh eigh_tridiagonal eigvalsh eigvalsh_tridiagonal hadamard hankel
        hessenberg hilbert khatri_rao ldl lu lu_factor orthogonal_procrustes polar qr rq schur svd svdvals toeplitz""",
    ),
    *_names("scipy.fft", "fftfreq irfft irfft2 irfftn next_fast_len rfft rfft2 rfftfreq rfftn"),
    *_names("scipy.integrate", "cumulative_trapezoid"),
    *_names("scipy.optimize", "linear_sum_assignment"),
    *_names("scipy.signal.windows", "blackman gaussian hamming hann kaiser tukey"),
    *_names(
        "scipy.signal",
        """butter convolve convolve2d correlate correlate2d fftconvolve filtfilt firwin freqz get_window hilbert lfilter
        lfilter_zi medfilt periodogram resample savgol_filter sosfilt sosfiltfilt spectrogram stft welch""",
    ),
    *_names("scipy.spatial.distance", "pdist squareform"),
    *_names("scipy.special", "roots_chebyt roots_hermite roots_jacobi roots_laguerre roots_legendre"),
    *_polynomial_names("fit vander vander2d vander3d grid2d grid3d der"),
    *_polynomial_names("gauss")[1:],
    *_names("numpy.polynomial.chebyshev", "chebpts1 chebpts2"),
    *_names(
        "math",
        """comb dist erf erfc factorial fma frexp fsum gamma isqrt lcm ldexp lgamma modf nextafter perm remainder
        sumprod ulp""",
    ),
    *_names(
        "cmath",
        """acos acosh asin asinh atan atanh cos cosh exp isclose isfinite isinf isnan log log10 phase polar rect sin
        sinh sqrt tan tanh""",
    ),
]
_FROM_DATA = [
    *_names(
        "numpy",
        """bincount delete insert intersect1d polydiv polymul repeat roots setdiff1d setxor1d union1d unique unique_all
        unique_counts unique_inverse unique_values""",
    ),
    *_names("numpy.linalg", "lstsq"),
    *_names("scipy.linalg", "lstsq null_space orth"),
    *_names("scipy.signal", "find_peaks"),
    *_polynomial_names("add sub mul mulx div pow int roots fromroots companion line"),
]

HOSTED: dict[str, Shapes] = {
    **dict.fromkeys(_COPIED, Shapes.COPIED),
    **dict.fromkeys(_COMPUTED, Shapes.COMPUTED),
    **dict.fromkeys(_FROM_DATA, Shapes.FROM_DATA),
}

REAL_OR_COMPLEX = frozenset(
    [
        *_names("numpy", "linalg.eig linalg.eigvals poly roots"),
        *_names("numpy.lib.scimath", "arccos arcsin arctanh log log10 log2 logn sqrt"),
        *_names("scipy.linalg", "logm sqrtm"),
        *_polynomial_names("roots"),
        *(f"numpy.polynomial.{series}.roots" for series in SERIES),
    ]
)

# Pure functions that run while staging, and so need every argument to be known.
KNOWN_ONLY = frozenset(
    _names(
        "numpy",
        """base_repr binary_repr dtype format_float_positional format_float_scientific frombuffer isdtype issubdtype
        min_scalar_type mintypecode promote_types typename""",
    )
)
