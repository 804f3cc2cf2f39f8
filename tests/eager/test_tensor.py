import copy
import math
import pickle
import threading

import numpy as np
import pytest
from scipy import special

from dy2static import ConversionError, InputSpec, Tensor, no_grad, to_tensor
from dy2static.eager.core.tape import recording
from tests.eager.judges import assert_gradients, leaf


def test_a_tensor_owns_a_copy_with_numpys_dtype():
    array = np.arange(3.0)
    tensor = to_tensor(array)
    array[0] = tensor.numpy()[1] = np.asarray(tensor)[2] = 9
    assert (tensor.tolist(), tensor.dtype, tensor.shape, tensor.stop_gradient) == ([0, 1, 2], float, (3,), True)
    assert to_tensor([1], "float32").dtype == np.float32
    assert InputSpec.from_tensor(tensor) == InputSpec([3], float, stop_gradient=True)


def test_bad_data_is_refused():
    with pytest.raises(TypeError, match="numbers or bools"):
        to_tensor(["a"])
    with pytest.raises(TypeError, match="real floats"):
        to_tensor([1], stop_gradient=False)


def test_results_are_tensors_and_python_values_stay_plain():
    x = leaf([[1, 2], [3, 4]])
    assert all(type(each) is Tensor for each in (x.sum(), x > 1, np.ones(2) @ x, np.zeros(2, like=x), *x))
    assert [type(each) for each in (x[0, 0].item(), np.shape(x), np.allclose(x, x))] == [float, tuple, bool]
    assert (float(x[1, 0]), int(x.argmax()), f"{x.sum():.1f}", len(x), 4 in x) == (3, 3, "10.0", 2, True)
    assert (x > 1).stop_gradient and x.astype(int).stop_gradient and not x.astype("float32").stop_gradient
    assert repr(x[0]) == "Tensor([1., 2.], dtype=float64, stop_gradient=False)"


def test_gradients_accumulate_until_cleared():
    x = to_tensor([1, 2], "float32", stop_gradient=False)
    assert x.grad is None
    for _ in range(2):
        (x * np.array([3.0, 4.0])).backward()
    assert x.grad.tolist() == [6, 8] and x.grad.dtype == np.float32
    x.grad *= 0.5
    assert x.grad.tolist() == [3, 4]
    x.clear_grad()
    assert x.grad is None


def test_backward_frees_the_tape_unless_asked():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        (y + x).backward()
    assert_gradients([x], [12.0])


def test_bad_calls_of_backward():
    with pytest.raises(RuntimeError, match="stop_gradient"):
        to_tensor(1.0).backward()
    with pytest.raises(ValueError, match="shape"):
        leaf([1, 2]).backward(np.ones(3))


def test_what_stops_a_gradient():
    x = leaf([1, 2])
    stopped = x * 2
    stopped.stop_gradient = True
    with no_grad():
        view, product = x[:], x * 2
    others = [stopped, view, product, x.detach(), no_grad()(np.exp)(x), no_grad(lambda y: y + 1)(x)]
    assert all(other.stop_gradient for other in others)
    sum(others, x).backward()
    assert_gradients([x], [np.ones(2)])


def test_no_grad_holds_for_one_thread():
    x, results = leaf(1), []
    with no_grad():
        thread = threading.Thread(target=lambda: results.append(x * 2))
        thread.start()
        thread.join()
    assert not results[0].stop_gradient


def test_later_writes_leave_a_gradient_alone():
    x, factor, index = leaf([1, 2]), np.array([3.0, 4.0]), np.array([0, 0])
    y = np.exp(x)
    total = (x * x * factor).sum() + (y * y).sum() + x[index].sum()
    expected = 2 * x.numpy() * factor + 2 * y.numpy() ** 2 + [2, 0]
    factor[:], index[:], y[:], np.from_dlpack(x)[:] = 0, 1, 0, 0
    total.backward()
    assert_gradients([x], [expected])


def test_a_write_without_a_gradient_stores_constants():
    x = leaf([1, 2, 3, 4])
    y = x * 2
    y.detach()[0] = 5
    with no_grad():
        y[[1]] = x[1]
    y.backward()
    assert_gradients([x], [np.array([0.0, 0, 2, 2])])


def test_writes_that_would_lose_a_gradient_raise():
    x, plain = leaf([1, 2]), np.zeros(2)
    with pytest.raises(RuntimeError, match="no_grad"):
        x[:1] += 1
    with pytest.raises(RuntimeError, match="detached"):
        (x * 2).detach()[:] = x
    with pytest.raises(TypeError, match="plain array"):
        plain += x
    assert x.tolist() == [1, 2] and not plain.any()


def stores_an_element(x):
    np.zeros(2)[0] = x[0]


def stores_a_slice(x):
    plain = np.zeros(2)
    plain[:] = x


def gathers_a_list(x):
    parts = [x, x]
    return np.mean(parts, axis=0)


@pytest.mark.parametrize(
    "function",
    [
        stores_an_element,
        stores_a_slice,
        gathers_a_list,
        lambda x: np.array([x[0], 1.0]),
        lambda x: np.full(2, x[0]),
        lambda x: np.eye(2).T.dot(x),
        lambda x: math.exp(x[0]),
        lambda x: special.logsumexp(x),
    ],
)
def test_a_conversion_that_would_lose_a_gradient_raises(function):
    with pytest.raises((TypeError, ValueError)) as raised:
        function(leaf([1, 2]))
    assert "would lose" in str(raised.value.__cause__ or raised.value)  # NumPy wraps what storing an element raises
    function(leaf([1, 2]).detach())
    no_grad(function)(leaf([1, 2]))


@pytest.mark.filterwarnings("error")
def test_a_conversion_that_may_be_meant_only_warns():
    x = leaf([1, 2])
    with pytest.warns(UserWarning, match="numpy") as caught:
        assert np.asarray(x).tolist() == [1, 2]
    assert caught[0].filename == __file__
    assert (float(x[0]), list(map(float, x)), math.isnan(x[0]), f"{x[1]:.0f}") == (1, [1, 2], False, "2")
    np.testing.assert_allclose(x, to_tensor([x[0], x[1]]))


def test_clone_and_set_value():
    x = leaf([1, 2])
    cloned = x.clone()
    x.set_value([3, 4])
    (cloned * x).backward()
    assert x.grad.tolist() == [4, 6]
    with pytest.raises(ValueError, match="shape"):
        x.set_value(1)


def test_a_call_without_a_rule_raises_at_its_line():
    x = leaf([1, 2])
    angles = np.unwrap(x)
    with pytest.raises(ConversionError, match=r"(?s)unwrap.*angles = "):
        (angles.sum() + x.sum()).backward()
    assert x.grad is None


def test_dlpack_shares_memory_that_has_no_history():
    x = leaf([1, 2])
    y = x * 1
    np.from_dlpack(x)[0] = np.from_dlpack(y)[0] = 7
    assert (x.tolist(), y.tolist()) == ([7, 2], [1, 2])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_leaf_is_a_leaf_of_its_own(duplicate):
    x = leaf([1, 2])
    other = duplicate(x)
    (other * other).backward()
    assert x.grad is None and other.grad.tolist() == [2, 4]


def test_a_long_tape_needs_no_recursion():
    x = y = leaf(1)
    for step in range(2000):
        y = y + step * 0.5
    y.backward()
    assert x.grad.item() == 1


def test_recording_lists_the_calls():
    x = to_tensor([1.0])
    with recording() as steps:
        y = np.tanh(x + 1)
    assert [step.name for step in steps] == ["add", "tanh"]
    assert steps[0].inputs[0] is x and steps[1].outputs[0] is y and steps[1].position.file == __file__
