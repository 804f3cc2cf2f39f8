"""Compiled code finds a Tensor among keys, and copies one, as eager code does."""

import copy

from dy2static import no_grad
from tests.eager.judges import as_eager, leaf


@as_eager
def test_tensors_are_found_among_keys(decorate):
    u, v = leaf([1, 2]), leaf([3, 4])
    rates, frozen = {u: 0.1, (v, "decay"): 0.2}, {v}
    look_up = decorate(lambda each: (rates.get(each, 1.0), rates.get((each, "decay")), each in frozen))
    return [look_up(each) for each in (leaf([5, 6]), u, v)]


@as_eager
def test_an_optimiser_that_keeps_its_state_by_parameter(decorate):
    u, v, velocities = leaf([1, 2]), leaf([3, 4]), {}

    @decorate
    def step():
        (u * v).sum().backward()
        with no_grad():
            for parameter in (u, v):
                velocities[parameter] = velocities.get(parameter, 0) * 0.9 + parameter.grad
                parameter -= 0.1 * velocities[parameter]
                parameter.clear_grad()
            for parameter, velocity in velocities.items():
                parameter += 0.01 * velocity

    for _ in range(3):
        step()
    return u, v, [key is u for key in velocities]


@as_eager
def test_a_key_that_is_returned_is_the_callers_tensor(decorate):
    doubled = decorate(lambda each: {each: each * 2})
    return [doubled(each)[each] for each in (leaf(1), leaf(2))]


@as_eager
def test_a_copy_has_no_history(decorate):
    @decorate
    def function(w):
        twin = copy.deepcopy(w)
        (copy.deepcopy(w * 2) * copy.copy(w * 3) * w * twin).sum().backward()
        return twin.grad

    w = leaf([1, 2])
    return function(w), function(w), w
