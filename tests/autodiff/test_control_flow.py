"""Gradients through branches, loops, lists and memory that has several names."""

import math

import numpy as np
import pytest

from dy2static import InputSpec
from tests.autodiff.differences import assert_gradients_agree

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def branches(x, w, s):
    if x[0] > s:
        x, s = np.sin(x) * s, s * s
    elif x[1] > s:
        return (w @ x).max()
    else:
        w = w.T
    return (w @ x).sum() * s


@case
def newton(x, w, s):
    root = s
    while abs(root * root - s - x[0]) > 1e-13:
        root -= (root * root - s - x[0]) / (2 * root)
    return root


@case
def power_iteration(x, w, s):
    while True:
        y = w @ x
        y /= np.linalg.norm(y)
        if np.abs(y - x).max() < 1e-12:
            return y[0] * s
        x = y


@case
def loop_that_may_not_run(x, w, s):
    while x[0] < s:
        x = x * 1.3 + w[0] / 10
    return (x**2).sum()


@case
def jumps(x, w, s):
    total = 0
    for i in range(40):
        if x[i % 4] < s:
            continue
        total = total * 0.9 + math.sin(w[i % 4, i % 3] * i)
        if total > 1.5:
            break
    else:
        total *= s
    return total


@case
def ragged_nest(x, w, s):
    total = s
    for i in range(int(x[0] * 10)):
        j = 0
        while j < i:
            if w[i % 4, j % 4] > s:
                total = np.tanh(total + x[: j + 1] @ w[i % 4, : j + 1])
            j += 1
    return total


@case
def accumulate_in_place(x, w, s):
    total = np.zeros(4)
    for i in range(30):
        total += np.tanh(w @ total + x * i)
        total *= s
    return total @ x


@case
def gauss_seidel(x, w, s):
    u = np.zeros(4)
    for _ in range(int(s * 10)):
        for i in range(4):
            u[i] += (x[i] - w[i] @ u - 3 * u[i]) / (w[i, i] + 3)
    return u @ u


@case
def elimination(x, w, s):
    w += np.eye(4) * s
    for k in range(3):
        pivot = k + np.argmax(abs(w[k:, k]))
        w[[k, pivot]] = w[[pivot, k]]
        x[k], x[pivot] = x[pivot], x[k]
        factors = w[k + 1 :, k] / w[k, k]
        w[k + 1 :] -= np.outer(factors, w[k])
        x[k + 1 :] -= factors * x[k]
    return x[3] / w[3, 3]


@case
def swapped_buffers(x, w, s):
    old, new = w, np.zeros_like(w)
    for _ in range(int(s * 10)):
        new[1:-1] = np.sin(old[2:] * old[:-2]) + x
        old, new = new, old
    return (old * new).sum() + w[1, 1] + np.repeat(old.reshape(-1), 2)[9]


@case
def write_through_a_choice(x, w, s):
    y = x * 2
    chosen = y if x[0] > s else w[1]
    chosen[1:] *= chosen[:-1] + s
    return y @ w[1] + chosen[2] ** 2


@case
def dynamic_programming(x, w, s):
    table = np.zeros((5, 5))
    for i in range(1, int(s * 100) // 100 + 5):
        above, here = table[i - 1], table[i]
        for j in range(1, 5):
            here[j] = max(above[j] * s, here[j - 1], above[j - 1] + w[i - 1, j - 1] * x[j - 1])
    return table[-1, -1]


@case
def shrinking_array(x, w, s):
    rest, total = w.ravel(), 0.0
    while rest.size:
        total += rest.prod() + rest[0] * s
        rest = rest[rest < rest[0] - 0.01] * 1.01
    return total


@case
def growing_array(x, w, s):
    while x.sum() < 8:
        x = np.concatenate([x, np.sin(x[-2:]) + s])
    return (x * x).sum()


@case
def first_pass_has_no_value(x, w, s):
    previous, total = None, 0.0
    for i in range(int(s * 10)):
        current = w[i % 4][w[i % 4] > 0.4] * x[0]
        if previous is not None:
            total += previous.sum() * current.sum()
        previous = current
    return total


@case
def search_with_early_return(x, w, s):
    def first_above(rows):
        for row in rows:
            if row[0] > s:
                return row[row > 0.3] ** 2
        return x[:1]

    return first_above(w).sum() + first_above(w.T * 0.5).sum()


@case
def list_of_arrays(x, w, s):
    states = [x]
    while len(states) < s * 10:
        states.append(np.tanh(w @ states[-1]) + states[len(states) // 2])
    return (np.stack(states, 1) ** 2).sum() + np.concatenate(states)[5] + np.array(states)[1, 1]


@case
def ragged_list(x, w, s):
    parts = []
    for i in range(int(s * 10)):
        parts.append(x[: i + 1] * s)
    return np.sin(np.hstack(parts)).sum()


@case
def stack_of_numbers(x, w, s):
    stack, total = [s], 0.0
    for i in range(int(x[0] * 30)):
        if w[i % 4, i % 3] > 0.45 or len(stack) < 2:
            stack.append(stack[-1] * x[i % 4] + 1)
        else:
            total += stack.pop() * stack[0]
            stack[-1] = stack[-1] ** 2
            stack.insert(0, total / 10)
    return total + sum(stack) + np.array(stack).max()


@case
def written_items_of_a_list(x, w, s):
    rows = []
    for i in range(int(s * 10)):
        rows.append(x * i if i % 2 else w[i % 4])
        rows[i // 2] *= np.cos(rows[-1])
    return np.stack(rows).sum() + (w * w).sum()


@case
def list_made_on_each_pass(x, w, s):
    for i in range(int(s * 10)):
        terms = [x * w[j % 4] for j in range(i + 1)]
        x = np.tanh(np.stack(terms).sum(0) + terms[0])
    return x.sum()


@case
def lists_that_replace_each_other(x, w, s):
    row, first = list(x), [s]
    while len(row) < s * 10 + 2:
        is_reused = len(row) == 4
        following = first if is_reused else [row.pop() * s]
        for number in row:
            following.append(np.sin(number + following[-1]))
        row = following if is_reused else [*following, w[0, 0]]
    return sum(row) + np.array(row).prod() + first[-1]


@case
def list_chosen_by_a_branch(x, w, s):
    def rows_until(limit):
        rows = [x * limit]
        for row in w:
            if row[0] > limit:
                return rows
            rows.append(row * rows[-1])
        return [row for row in rows if row[1] > 0.1]

    total = 0.0
    for i in range(int(s * 10)):
        rows = rows_until(x[i % 4] + 0.1)
        rows[0] *= np.stack(rows).sum(0)
        total += rows[0] @ rows[-1]
    return total


@case
def invariant_written_later(x, w, s):
    for _ in range(int(s * 10)):
        x = np.tanh(x @ (w.T * s) + np.linalg.inv(w + np.eye(4))[0] @ w)
    w[...] = 0
    return x.sum()


@case
def large_matrix_times_vectors(x, w, s):
    large, state = np.sin(np.kron(np.arange(120.0).reshape(10, 12), w)) / 8, np.tile(x, 12)
    for i in range(int(s * 10) - 3):
        state += np.tanh(large.T @ np.tanh(large @ state))
        if i % 2:
            state = (np.stack([state[:40], state[8:]]) @ large).prod(0)
    return state.sum() + large[0, 1]


@case
def counts_down(x, w, s):
    n, total = int(s * 10), s
    while n > 0 and total < 9:
        n -= 2
        total = np.sin(total * x[n % 4]) * n + w[0, 0] / (n + 3)
    return total


@case
def state_in_a_dict(x, w, s):
    state = {"position": x.copy(), "speed": np.zeros(4)}
    for _ in range(int(s * 10)):
        state["speed"] -= 0.1 * w @ state["position"]
        state["position"] = state["position"] + s * state["speed"]
    return state["position"] @ state["speed"]


@case
def grouped_by_the_data(x, w, s):
    groups = [{"total": s, "members": []} for _ in range(5)]
    for row in w:
        group = groups[row.argmax()]
        group["members"].append(row @ x)
        group["total"] = group["total"] * row[0] + s
    return sum(group["total"] * np.sin(member) for group in groups for member in group["members"])


@case
def singular_where_unused(x, w, s):
    for _ in range(int(s * 10)):
        x = np.where(x > 0.5, np.sqrt(x - 0.5) + x * np.log(x - 0.5) ** 2 / 50, x * s + 0.3)
    return x.sum() + (1 / (1 + np.exp(w * 5000))).sum()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_gradient_matches_differences(function, backend):
    rng = np.random.default_rng(0)
    specs = [InputSpec([None], "float64"), InputSpec([None, None], "float64")] if backend == "numpy" else None
    for s in (0.35, 0.55, 0.85) if backend == "numpy" else (0.65,):
        args = rng.uniform(0.2, 0.9, 4), rng.uniform(0.2, 0.9, (4, 4)), s
        assert_gradients_agree(function, args, backend, input_spec=specs)
