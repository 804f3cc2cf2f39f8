"""Running, pruning, storing and checking Programs."""

import numpy as np
import pytest

from dy2static import InputSpec, convert, debug, load, nn, save

X, Y = np.ones((5, 4), np.float32), np.zeros((5, 1), np.float32)
ODD = np.array([0.1, -0.0, np.inf, -np.nan, 5e-324]), np.array([0x7FC00123], np.uint32).view(np.float32)


def name_of_result(program, function):
    return next(op.result.name for op in program.body.walk() if op.attrs.get("function") == function)


def test_any_value_can_be_fetched(loop):
    x, total = loop.run([np.array([8.0]), 1.0])
    assert x == 1 and total == pytest.approx(np.sin(4) + np.sin(2))
    (halves,) = loop.run({"limit": 1.0, "x": np.array([8.0])}, name_of_result(loop, "divide"))
    assert np.array(halves).tolist() == [[4], [2], [1]]


@pytest.mark.parametrize(
    ("feed", "fetch", "message"),
    [
        ({"x": np.ones(1)}, None, "lacks `limit"),
        ({"x": np.ones(1), "limt": 1.0}, None, "no input 'limt'; did you mean 'limit'"),
        ([np.ones((1, 1)), 1.0], None, r"`x` should be float64\[n\], but it is float64\[1, 1\]"),
        ([np.ones(1)], None, "takes 2 inputs"),
        ([np.ones(1), 1.0], "nothing", "no value 'nothing'"),
    ],
)
def test_a_wrong_name_or_shape_is_named(loop, feed, fetch, message):
    with pytest.raises(ValueError, match=message):
        loop.run(feed, fetch)


def test_a_training_step_prunes_to_its_forward_pass(step):
    before = str(step.program)
    pruned = step.program.prune(step.program.outputs[1])
    assert [value.name for value in pruned.inputs] == ["x"] and pruned.captured == pruned.parameters
    assert "@GRAD" not in str(pruned) and "write" not in str(pruned) and str(step.program) == before
    for _ in range(2):
        np.testing.assert_allclose(pruned.run([X])[0], step.model(X).numpy(), 1e-5, 1e-6)
    assert debug.check_pruned_program_vars(step.program, pruned)


def test_pruning_keeps_the_writes_and_checks_that_matter():
    def function(x, i, other):
        y = x * 2
        y[1:][i] = 0
        result = y.sum()
        other[0] = result
        return result, other

    program = convert(function, [InputSpec([3]), InputSpec([], "int64"), InputSpec([1])]).program
    pruned = program.prune("output_0")
    assert pruned.run([np.ones(3, np.float32), 1]) == [4]
    with pytest.raises(IndexError):
        pruned.run([np.ones(3, np.float32), 2])


def test_each_parameter_that_differs_is_reported(step):
    other = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 3), nn.Linear(3, 2))
    other[0].bias = other[0].create_parameter([3], "float64")
    with pytest.warns(UserWarning) as caught:
        assert not debug.check_pruned_program_vars(step, convert(other, [InputSpec([5, 4])]))
    reported = {str(each.message).split("`")[1]: str(each.message) for each in caught}
    assert sorted(reported) == ["0.bias", "1.bias", "1.weight", "2.bias", "2.weight"]
    assert "missing" in reported["1.bias"] and "float64[3]" in reported["0.bias"] and "[3, 2]" in reported["2.weight"]


def test_a_program_goes_to_text_and_back_without_loss(step, loop, tmp_path):
    for program in (step.program, loop):
        debug.save_program(program, tmp_path / "p")
        assert debug.program_type_trans(tmp_path, "p", is_text=False) == "p.txt"
        assert debug.program_type_trans(tmp_path, "p.txt", is_text=True) == "p.txt.bin"
        assert (tmp_path / "p.txt.bin").read_bytes() == (tmp_path / "p").read_bytes()
        assert str(debug.load_program(tmp_path / "p.txt", is_text=True)) == str(program)
    assert '{"op": "elementwise"' in (tmp_path / "p.txt").read_text()
    assert debug.load_program(tmp_path / "p").run([np.array([2.0]), 1.0])[0] == 1
    with pytest.raises(ValueError, match="not in the text form"):
        debug.load_program(tmp_path / "p", is_text=True)


def test_so_does_a_model_with_every_bit_of_its_arrays(tmp_path):
    arrays = *ODD, np.asfortranarray([[1j, 2], [3, 4]], np.complex64), np.array([2**64 - 1]), np.ones((0, 2), bool)
    arrays += np.array(np.nan, np.float16), np.arange(20_000).reshape(2, -1).T
    save(lambda: [array.copy() for array in arrays], tmp_path / "m", [])
    text = debug.program_type_trans(tmp_path, "m")
    assert (tmp_path / debug.program_type_trans(tmp_path, text)).read_bytes() == (tmp_path / "m").read_bytes()
    assert [array.tobytes() for array in load(tmp_path / text)()] == [array.tobytes() for array in arrays]


def test_one_variable(tmp_path):
    debug.save_var(X, "file", [-1, 4], "float32", tmp_path / "var")
    np.testing.assert_array_equal(debug.load_var("file", [5, None], np.float32, tmp_path / "var"), X, strict=True)
    for name, shape, dtype, message in [
        ("other", [5, 4], "float32", "no array named 'other'"),
        ("file", [4, 5], "float32", r"should be float32\[4, 5\], but it is float32\[5, 4\]"),
        ("file", [5, 4], "int32", "should be int32"),
    ]:
        with pytest.raises(ValueError, match=f"var: .*{message}"):
            debug.load_var(name, shape, dtype, tmp_path / "var")
    with pytest.raises(ValueError, match=r"`x` should be float64\[5, 4\]"):
        debug.save_var(X, "x", [5, 4], "float64", tmp_path / "var")


@pytest.mark.filterwarnings("error")
def test_a_saved_model_runs_on_random_data_or_on_files(step, tmp_path):
    path = tmp_path / "model.d2s"
    save(step.model, path, [InputSpec(["batch", 4], name="x")])
    assert debug.check_saved_vars_try_dump(path, batch_size=7)[0].shape == (7, 1)
    np.savetxt(tmp_path / "x.txt", X)
    np.savez(tmp_path / "all.npz", x=X)
    for feed in ({"x": X}, {"x": tmp_path / "x.txt"}, tmp_path / "all.npz"):
        np.testing.assert_allclose(debug.check_saved_vars_try_dump(path, feed)[0], step.model(X).numpy(), 1e-5, 1e-6)
    hidden, bias = debug.check_saved_vars_try_dump(path, fetch=[name_of_result(load(path).program, "tanh"), "0.bias"])
    assert hidden.shape == (1, 3) and bias.tolist() == step.model[0].bias.numpy().tolist()


def test_training_is_pointed_out(step, tmp_path):
    save(step, tmp_path / "step.d2s")
    with pytest.warns(UserWarning) as caught:
        debug.check_saved_vars_try_dump(tmp_path / "step.d2s")
    gradients, updates = (str(each.message) for each in caught)
    assert "step.d2s" in gradients and "gradients" in gradients and "updates `0.weight`" in updates

    save(nn.Dropout(), tmp_path / "layer.d2s", [InputSpec([2])])
    with pytest.warns(UserWarning, match="training mode"):
        debug.check_saved_vars_try_dump(tmp_path / "layer.d2s")


def test_a_failure_on_random_data_says_that_it_was_random(tmp_path):
    save(lambda a: np.linalg.cholesky(-a), tmp_path / "model.d2s", [InputSpec([2, 2])])
    with pytest.raises(np.linalg.LinAlgError, match="`a` was random"):
        debug.check_saved_vars_try_dump(tmp_path / "model.d2s")
