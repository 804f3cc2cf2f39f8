"""A refusal shows the user's line and the calls that led to it, names what is theirs, and its fixes work."""

import copy
import decimal
import functools
import inspect
import io
import os
import pickle
import re
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, optimize, sparse
from tqdm import tqdm

import dy2static
from dy2static import ConversionError, to_static
from tests.conformance.run import difference

X, LOCK = np.arange(1.0, 7.0), threading.RLock()
OWN_CLASSES = {
    name
    for folder in ("staging", "ops")
    for path in (Path(dy2static.__file__).parent / folder).rglob("*.py")
    for name in re.findall(r"^class _?(\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
}
CASES = []


def refused(words, *args, through=(), fixed=None):
    """The function's line that is marked is to be shown, and then those of `through`. `fixed` follows the fix."""

    def enter(function):
        CASES.append(pytest.param(function, args or (X,), words, through, fixed, id=function.__name__))
        return function

    return enter


def marked_line(function):
    (line,) = [line.strip() for line in inspect.getsourcelines(function)[0] if line.endswith("# here\n")]
    return line


def doubled(values):
    return values * 2  # here


def doubled_and_summed(values):
    return doubled(values).sum()  # here


def largest_along(p):
    axis = p.argmin() * 0
    return (p.reshape(2, 3).sum(axis=axis) ** 2).max()  # here


def slope(t, y):
    return -y * (id(y) != 0)  # here


class Finalised:
    def __del__(self):
        pass


class Unit:
    def __radd__(self, other):
        return other + 1


@refused("`y` has a different rank", fixed=lambda x: (x[None] if x.sum() > 0 else x.reshape(2, 3)).sum())
def ranks(x):
    if x.sum() > 0:  # here
        x = y = x + 0
    else:
        y = x.reshape(2, 3)
    for _ in range(int(x[1])):
        y = y[None]
    return y.sum()


@refused("`k` depends on the data", fixed=lambda x, k=0: x.reshape(2, 3).sum(axis=k))
def axis_from_the_data(x):
    k = x.argmin()
    return x.reshape(2, 3).sum(axis=k)  # here


@refused("`readings` is a MaskedArray", np.ma.masked_greater(X, 3), through=(doubled_and_summed, doubled))
def masked(readings):
    return doubled_and_summed(readings)  # here


@refused("`signal` is an array of", X.astype(X.dtype.newbyteorder()), through=(doubled,))
def swapped(signal):
    return doubled(signal).sum()  # here


@refused("`settings\\['weights'\\]` is a MaskedArray", {"weights": np.ma.masked_greater(X, 3)})
def masked_in_a_dict(settings):
    return settings["weights"].sum()  # here


@refused("`LOCK` is an? RLock from outside")
def lock_as_a_key(x):
    return x * (hash(LOCK) != 0)  # here


@refused("RLock")
def copy_of_a_lock(x):
    return x, copy.deepcopy(LOCK)  # here


@refused("`id` looks at")
def identity(x):
    return x * (id(x) != 0)  # here


@refused("`id` looks at")
def under_a_bar(x):
    for row in tqdm(x, file=io.StringIO()):
        x = x + (id(row) != 0)  # here
    return x


@refused("`id` looks at", through=(slope,))
def in_an_integrator(x):
    return integrate.solve_ivp(slope, (0, 1), x).y[:, -1]  # here


@refused("`axis` depends on the data", through=(largest_along,))
def in_a_minimiser(x):
    return optimize.minimize(largest_along, x, method="Nelder-Mead", options={"maxiter": 3}).x  # here


@refused("`id` looks at", through=(slope,))
def in_a_quadrature(x):
    return integrate.quad(slope, 0, x[0], args=(x[1],))[0]  # here


@refused("`id` looks at", through=(slope,))
def in_a_reduction(x):
    return functools.reduce(slope, x)  # here


@refused("`locals")
def own_variables(x):
    return x + len(locals())  # here


@refused("`eval")
def evaluated(x):
    return eval("x + 1") * np.ones(1)  # here


@refused("`currentframe")
def own_frame(x):
    return x + inspect.currentframe().f_lineno  # here


@refused("An iterator or generator")
def generator_leaves(x):
    y = x * 2
    return (each for each in y)  # here


@refused("`seed`, since it comes from `os.getpid`", fixed=lambda x: x * int(os.getpid()))
def number_of_unknown_type(x):
    seed = os.getpid()
    return x * seed  # here


@dy2static.host_op(result=dy2static.InputSpec([6], "float64"))
def unpickled(x):
    return pickle.loads(pickle.dumps(x))


@refused("`back`, since it comes from `pickle.loads`", fixed=lambda x: unpickled(x) * x)
def array_of_unknown_type(x):
    back = pickle.loads(pickle.dumps(x))
    return back * x  # here


@refused("one of an array's strides")
def strides_leave(x):
    return x.strides  # here


@refused("`tail` is a value of type float64\\[5\\]")
def base_of_a_view(x):
    tail = x[1:]
    return tail.base  # here


@refused("`product` is a value", sparse.eye_array(6, format="csr"), X)
def base_of_a_sparse_product(a, x):
    product = a @ x
    return product.base  # here


@refused("`flags` is the flags of an array")
def flag_is_assigned(x):
    y = x * 2
    flags = y.flags
    flags.writeable = False  # here
    return y


@refused("`Finalised` has a `__del__`", fixed=lambda x, made=Finalised(): x * 2)  # noqa: B008
def finaliser(x):
    Finalised()  # here
    return x * 2


@refused("`decimal.Decimal`")
def decimal_of_the_data(x):
    return x * float(decimal.Decimal(x[0]))  # here


def copied_before_the_write(x):
    y = x.reshape(2, 3).T * 2
    y.ravel().copy()[0] = 1
    return y


@refused("memory order", fixed=copied_before_the_write)
def view_or_copy(x):
    y = x.reshape(2, 3).T * 2
    y.ravel()[0] = 1  # here
    return y


@refused("dtype complex(192|256)")
def long_doubles(x):
    return x.astype(np.clongdouble).real.astype(float)  # here


@refused("`numpy.einsum_path`")
def missing_function(x):
    return np.einsum_path("i,i", x, x)  # here


@refused("`Unit`", fixed=lambda x: Unit().__radd__(x))
def operator_with_an_object(x):
    return (x + Unit()).astype(float)  # here


@refused("64 bits")
def long_int(x):
    n = int(x[5])
    for _ in x:
        x, n = x * 2, n * 10**6  # here
    return x, n


@refused("no fixed rank")
def squeezed_at_run_time(x):
    return x[x > 5].squeeze() * x  # here


def outcome(function, args):
    try:
        result = function(*args)
    except TypeError as error:
        return repr(error)
    return list(result) if inspect.isgenerator(result) else result


@pytest.mark.parametrize(("function", "args", "words", "through", "fixed"), CASES)
def test_a_refusal_tells_the_truth(function, args, words, through, fixed):
    if function is long_doubles and np.finfo(np.longdouble).bits == 64:
        pytest.skip("long doubles are doubles here")
    with pytest.raises(ConversionError) as caught:
        to_static(function, backend="numpy")(*args)
    refusal, message = caught.value, str(caught.value)
    assert re.search(words, refusal.reason)
    own_lines = re.findall(rf'File "{re.escape(__file__)}", line \d+, in \S+\n +(.*)', message)
    assert own_lines == [marked_line(each) for each in (function, *through)]
    assert len(message.splitlines()) < 16 and os.path.dirname(dy2static.__file__) not in message
    assert OWN_CLASSES.isdisjoint(re.findall(r"(?<=[ `])\w+", refusal.reason + refusal.fix.partition(" Or ")[0]))
    assert refusal.fix.count("`full_graph=False`") == 1

    expected = outcome(function, args)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert difference(expected, outcome(to_static(function, backend="numpy", full_graph=False), args)) is None
    if fixed:
        compiled = to_static(fixed, backend="numpy")
        assert difference(expected, compiled(*args)) is None
        assert "object code" not in compiled.explain()
