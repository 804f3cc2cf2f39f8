import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, convert, to_static

VECTOR = InputSpec([None], "float64")


def add(x, y, gain=1.0):
    return (x + y) * gain


def test_convert_builds_one_program_without_data(backend):
    static = convert(add, [InputSpec([None, 3]), InputSpec([3])], backend=backend)
    assert static.cache_info().misses == 1
    described = [(value.name, value.shape, value.dtype) for value in static.program.inputs]
    assert described == [("x", (None, 3), np.float32), ("y", (3,), np.float32)]
    for rows in (4, 0, 1):
        x, y = np.ones((3, rows), np.float32).T, np.arange(3, dtype=np.float32)
        np.testing.assert_array_equal(static(x, y), add(x, y))
    assert static.cache_info().misses == 1


def test_nested_specs_take_their_names_from_where_they_stand():
    def f(x, pair, table, *rest):
        return x + pair[0] + pair[1] + table["w"] + table["one"]["b"] + table["two"]["b"] + rest[0]

    spec = [
        VECTOR,
        (VECTOR, InputSpec([1], "float64", "mine")),
        {"w": VECTOR, "one": {"b": VECTOR}, "two": {"b": VECTOR}},
    ]
    static = convert(f, [*spec, VECTOR], backend="numpy")
    names = [value.name for value in static.program.inputs]
    assert names == ["x", "pair_0", "mine", "w", "table_one_b", "table_two_b", "rest_0"]
    v = np.ones(2)
    assert static(v, (v, v[:1]), {"w": v, "one": {"b": v}, "two": {"b": -v}}, v).tolist() == [5, 5]
    assert static.cache_info().misses == 1


def test_specs_may_cover_only_the_leading_arguments():
    static = convert(add, [VECTOR], backend="numpy")
    assert [static(np.ones(n), np.int64(2), gain=2.0).sum() for n in (1, 2, 3)] == [6, 12, 18]
    assert static.cache_info().misses == 1


def test_specs_with_one_name_are_one_input():
    static, x = convert(add, [InputSpec([2], "float64", "x")] * 2, backend="numpy"), np.ones(2)
    assert len(static.program.inputs) == 1
    assert static(x, x).tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"`y`.*same array as `x`"):
        static(x, x.copy())


def test_a_named_dimension_is_equal_wherever_it_appears(backend):
    static = to_static(add, [InputSpec(["batch"], "float64")] * 2, backend=backend)
    assert static(np.ones(3), np.ones(3)).shape == (3,)
    with pytest.raises(ValueError, match=r"`y`.*3 long in the dimension 'batch', as `x` is.*1 long"):
        static(np.ones(3), np.ones(1))


@pytest.mark.parametrize(
    ("given", "came"),
    [(np.ones((2, 4)), r"float64 array of shape \(2, 4\)"), (np.ones((2, 3), "int8"), "int8"), ([1.0], "a list")],
)
def test_a_misfit_names_the_argument_and_both_types(given, came, backend):
    static = to_static(add, [InputSpec([None, 3], "float64")], backend=backend)
    static(np.ones((1, 3)), 1.0)
    with pytest.raises(ValueError, match=rf"`x` of `add` should be a float64 array of shape \(None, 3\).*{came}"):
        static(given, 1.0)


def test_a_misfit_is_not_run_eagerly():
    with pytest.raises(ConversionError, match="`x`"):
        to_static(add, [VECTOR], full_graph=False)(np.ones((1, 1)), 1.0)


@pytest.mark.parametrize("scalar", [np.int64(3), np.array(3), 3])
def test_a_spec_without_axes_takes_any_scalar(scalar):
    result = convert(lambda n: n + 1, [InputSpec([], "int64")], backend="numpy")(scalar)
    assert result == 4 and type(result) is type(scalar + 1)


def test_get_program_takes_values_or_specs_and_runs_nothing(capsys):
    static = to_static(lambda x: print(x))
    assert static.get_program(VECTOR) is static.get_program(VECTOR) is static.get_program(np.ones(7))
    assert static.get_program(InputSpec([2], "int32")).inputs[0].dtype == np.int32
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: InputSpec(3), TypeError, "list or tuple"),
        (lambda: InputSpec([2.5]), TypeError, "dimension"),
        (lambda: InputSpec([-2]), ValueError, "-1 or more"),
        (lambda: InputSpec([2], "str"), ValueError, "dtype"),
        (lambda: to_static(add, VECTOR), TypeError, "list or tuple"),
        (lambda: to_static(add, [VECTOR] * 4), ValueError, "4 entries"),
        (lambda: to_static(add, [InputSpec([1], name="a"), InputSpec([2], name="a")]), ValueError, "both named"),
        (lambda: to_static(add, backend="gpu"), ValueError, "'gpu'"),
        (lambda: to_static(3), TypeError, "function"),
        (lambda: to_static(add).program, ValueError, "no Program yet"),
    ],
)
def test_bad_declarations_are_refused_at_once(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_specs_from_data():
    assert InputSpec.from_numpy(np.ones((2, 3), "int8"), "x") == InputSpec((2, 3), "int8", "x")
    assert InputSpec.from_tensor(np.ones(2)) == InputSpec([2], "float64")
    assert InputSpec([-1, None]).shape == (None, None)
