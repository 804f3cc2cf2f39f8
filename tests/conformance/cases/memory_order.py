"""Where the memory order of an array decides whether a write lands, or whether two arrays share memory."""

import tempfile

import numpy as np
from scipy import linalg


def safe_write_to_ravel_of_fortran_like_array_is_lost(jit):
    @jit
    def f(a):
        out = np.zeros_like(a)
        out.ravel()[:3] = 1
        return out

    return f(np.ones((2, 3))), f(np.asfortranarray(np.ones((2, 3))))


def safe_returned_ravel_of_transposed_result_is_a_copy(jit):
    @jit
    def f(a):
        y = a.T * 2
        return y.ravel(), y

    flat, y = f(np.ones((2, 3)))
    flat[:] = 0
    return y


def safe_write_to_ravel_of_scipy_factor_is_lost(jit):
    @jit
    def f(a):
        factor = linalg.cholesky(a) * 1
        factor.ravel()[:2] = -1
        return factor

    return f(np.array([[2.0, 1.0], [1.0, 3.0]]))


def safe_contiguous_form_of_transposed_result_is_a_copy(jit):
    @jit
    def f(a):
        y = a.T * 2
        np.ascontiguousarray(y)[0] = 0
        return y

    return f(np.ones((2, 3)))


def safe_write_to_ravel_of_nonzero_is_lost(jit):
    @jit
    def f(a):
        rows, _ = np.nonzero(a)
        rows.ravel()[:] = -1
        return rows

    return f(np.ones((2, 2)))


def safe_copy_of_broadcast_row_is_in_fortran_order(jit):
    @jit
    def f(row):
        table = np.array(np.broadcast_to(row, (2, 3)))
        table.ravel()[0] = -1
        return table

    return f(np.ones(3))


def static_write_to_ravel_of_argwhere_is_lost(jit):
    @jit
    def f(a):
        places = np.argwhere(a > 0)
        places.ravel()[:2] = -1
        return places

    return f(np.ones((2, 2)))


def static_write_to_ravel_of_copy_lands(jit):
    @jit
    def f(a):
        y = (a.T * 2).copy()
        y.ravel()[:2] = -1
        return y

    return f(np.ones((2, 3)))


def static_read_only_views_are_returned_read_only(jit):
    @jit
    def f(x):
        return np.lib.stride_tricks.sliding_window_view(x, 2), np.diagonal(np.outer(x, x)), x[1:]

    frozen = np.ones(4)
    frozen.flags.writeable = False
    return [view.flags.writeable for x in (frozen, np.ones(4)) for view in f(x)]


def static_ascontiguousarray_returns_its_argument(jit):
    @jit
    def f(x):
        return np.ascontiguousarray(x)

    return [f(x) is x for x in (np.ones(3), np.ones(6)[::2])]


def static_order_that_is_asked_for_is_kept(jit):
    @jit
    def f(a):
        return np.multiply(a, 2, order="F"), np.einsum("ij,kj", a, a, order="F"), np.array(a.T, order="A")

    return [x.flags.f_contiguous for x in f(np.ones((2, 3)))]


def layouts():
    frozen = np.arange(6.0).reshape(2, 3)
    frozen.flags.writeable = False
    return np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2).T, frozen, frozen.copy()


def static_ravel_in_memory_order(jit):
    f = jit(lambda x: (x.ravel("K"), x.T.flatten("K"), np.ravel(x, "A"), x.copy().ravel("K")))
    return [f(x) for x in layouts()]


def static_ravel_in_the_order_of_strided_memory(jit):
    return jit(lambda x: x.ravel("K"))(np.arange(24.0).reshape(4, 6).T[::2])


def static_flags_are_read_on_every_call(jit):
    @jit
    def f(x):
        own = x.flags.c_contiguous, x.flags["F"], x.flags.writeable, x.flags["OWNDATA"], x.flags.aligned
        return own, x.T.flags.f_contiguous, x[1:].flags.writeable, x.copy().flags.fortran, np.ones(3).flags["W"]

    return [f(x) for x in layouts()]


def static_require_copies_only_when_it_must(jit):
    @jit
    def f(x):
        for requirements in ("W", ["C", "WRITEABLE"], "OW"):
            np.require(x, float, requirements)[0] += 1
        return x.sum()

    return [f(x) for x in layouts()]


def static_memory_mapped_input(jit):
    @jit
    def f(x):
        x[1:] += x[:-1]
        x.flush()
        return np.sqrt(x[x > 1]), x.mode, isinstance(x, np.ndarray)

    with tempfile.TemporaryFile() as file:
        x = np.memmap(file, float, "w+", shape=5)
        x[:] = range(5)
        return f(x), f(x[1:]), file.seek(0), file.read()


def on_a_mapped_array(function):
    with tempfile.TemporaryFile() as file:
        return function(np.memmap(file, float, "w+", shape=5))


def safe_class_of_a_view_of_a_mapped_array(jit):
    return on_a_mapped_array(jit(lambda x: isinstance(x[1:], np.memmap)))


def static_view_or_copy_of_a_mapped_array_is_returned(jit):
    ways = (
        lambda x: x[1:],
        lambda x: x.copy(),
        lambda x: np.zeros_like(x),
    )
    return [on_a_mapped_array(jit(each)) for each in ways]
