"""Each optimisation happens where it is true, and changes nothing where it is not."""

import runpy

import numpy as np
import pytest

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.queries import is_array, is_static, name_of
from dy2static.ir.builder import Builder, constant
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import clone_program
from dy2static.ir.printer import format_program
from dy2static.ir.program import Block, Program, Value
from dy2static.ir.types import FLOAT64, PYTHON_BOOL, PYTHON_INT, array_type
from dy2static.ir.verification.verifier import verify
from tests.ir.passes_harness import assert_equivalent, names_in, names_in_loops, optimized, outcome, staged

X = np.array([0.5, -1.0, 2.0, 0.0, -3.0, 4.0, 1.5, -0.5, 2.5])
Y = np.linspace(-1, 3, 9)
SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e308, -2.0, 3.0])
ORDER = np.array([3, 1, 4, 1, 5, 0, 2, 6, 5])
N = np.int64(4)
CHECKS = {"check", "check_index"}


def optimize_and_compare(function, *samples, dims="shared", inputs_overlap=False):
    """The first sample gives the types."""
    program = staged(function, samples[0], dims)
    result = optimized(program, inputs_overlap=inputs_overlap)
    for arguments in samples:
        assert_equivalent(program, result, list(arguments))
    return result


def names_after(function, *samples, **options):
    return names_in(optimize_and_compare(function, *samples, **options).body)


def stencil(x):
    out = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        out[i] = x[i - 1] + x[i + 1] + x[len(x) - 1 - i] + x[-i] + x[i // 2] + x[(i + 7) % len(x)]
    return out


def triangle(x):
    total, count = 0.0, 0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            total += x[j] * x[j - i] + x[i:j].sum()
        if x[i] > 0:
            count += 1
    return total, count


def scan_while(x):
    i = 0
    while i < len(x) and x[i] < 3:
        i += 1
    return i


def compact(x):
    kept = 0
    for i in range(len(x)):
        if x[i] > 0:
            x[kept] = x[i]
            kept += 1
    return x[:kept]


def guarded(x):
    total = 0.0
    for i in range(len(x)):
        j = 3 * i - 4
        if 0 <= j < len(x):
            total += x[j] + x[min(i + 2, len(x) - 1)] + x[max(i - 2, 0)]
    return total


def strided(x):
    total = 0.0
    for i in range(0, len(x) - 1, 2):
        total += x[i] * x[i + 1]
    for i in reversed(range(len(x))):
        total -= x[i]
    return total


def insertion_sort(x):
    for i in range(1, len(x)):
        j = i - 1
        while j >= 0 and x[j] > x[j + 1]:
            x[j], x[j + 1] = x[j + 1], x[j]
            j -= 1


def sorted_worklist(x):
    order, total = np.argsort(x), 0.0
    for _ in range(len(x)):
        total += x[order].sum() + x[np.nonzero(x > total)[0]].sum() + x[np.arange(len(x) - 1) + 1].sum()
        order = order[1:]
    return total


@pytest.mark.parametrize(
    "function", [stencil, triangle, scan_while, compact, guarded, strided, insertion_sort, sorted_worklist]
)
def test_checks_that_cannot_fail_are_removed(function):
    assert CHECKS.isdisjoint(names_after(function, [X], [X[:4]], [X[:1]], [X[:0]]))


def one_too_far(x, n):
    for i in range(len(x)):
        x[i] = x[i + 1]


def grows_without_bound(x, n):
    total = int(n)
    for _ in range(len(x) * 10):
        total *= 2
    return total


def wraps_around(x, n):
    i = n + np.int64(2**63 - 5)
    return x[i + 1] if 0 <= i < 2**63 - 1 or i + 1 < 3 else x[0]


def stale_index(x, n):
    indices = np.arange(len(x))
    indices[n] = 100
    return x[indices]


@pytest.mark.parametrize("function", [one_too_far, grows_without_bound, wraps_around, stale_index])
def test_checks_that_can_fail_stay(function):
    failure = outcome(optimize_and_compare(function, [X, N]), [X, N])[0][0]
    assert issubclass(failure, Exception)


def test_an_earlier_check_makes_lengths_equal():
    def function(x, y):
        if len(x) != len(y):
            raise ValueError("the lengths differ")
        return x[1:] + y[:-1]

    names = names_after(function, [X, Y], [X, Y[:3]], [X[:1], Y[:1]], [X[:0], Y[:0]], dims="open")
    assert "broadcast" not in names
    assert names.count("check") == 1


def test_lengths_that_may_differ_still_broadcast():
    assert "broadcast" in names_after(lambda x, y: x + y, [X, Y], [X, Y[:1]], [X, Y[:2]], dims="open")


def test_equal_work_is_shared_until_memory_changes():
    def function(x, y):
        total = np.exp(x).sum() + np.exp(x).max()
        y[0] = 7
        return total + np.exp(x).min()

    assert names_after(function, [X, Y]).count("exp") == 1
    assert names_after(function, [X, Y], [X, X], inputs_overlap=True).count("exp") == 2


def test_arrays_that_are_written_or_returned_stay_distinct():
    def function(x):
        a, b, c = x + 1, x + 1, x + 1
        a[0] = 5
        return a.sum(), b, c, x.copy(), x * 1.0

    assert names_after(function, [X]).count("add") == 3


def test_only_copies_of_unwritten_memory_are_elided():
    def function(x, y):
        a, b = x.copy(), y.copy()
        y[0] = 9
        return a @ b

    assert names_after(function, [X, Y]).count("copy") == 1


def test_an_overwritten_temporary_becomes_a_value():
    def function(x):
        a, b = x + 1, x + 2
        view = b[1:]
        a *= 2
        b *= 2
        return a, view

    assert names_after(function, [X]).count("write") == 1


def masked_updates(x, y):
    mask = y > 0
    x[mask] = np.tanh(x[mask]) ** 2 + y[mask]
    x[~mask] += 1
    return x


def masked_iteration(x, y):
    active = y > 0
    step = x[active] * y[active]
    x[active] -= step
    active[active] = np.abs(step) > 1
    return active


def masked_reductions(x, y):
    mask = y > 0
    return x[mask].sum(), (x[mask] * y[mask]).mean(), x[mask].max(), len(x[y > 1])


@pytest.mark.parametrize("function", [masked_updates, masked_iteration, masked_reductions])
def test_masks_become_selections(function):
    assert "nonzero" not in names_after(function, [X, Y], [X, Y - 9], [np.where(Y > 0, X, np.nan), Y])
    assert "nonzero" not in names_after(function, [np.outer(X, Y), np.outer(Y, X)])


def test_a_mask_or_source_that_has_changed_is_not_read_again():
    def function(x, y):
        mask = y > 0
        picked, other = y[mask], x[mask]
        y[:] = 5
        x[mask] = picked
        mask[:] = False
        return other.sum()

    assert "nonzero" in names_after(function, [X, Y])


def test_gathers_compose():
    program = optimize_and_compare(lambda w, i: w[i][i > 2], [np.outer(X, Y), ORDER])
    assert sum(op.result.tensor.ndim == 2 for op in program.body.walk() if op.primitive is primitives.gather) == 1


def test_costly_invariants_leave_the_loop_and_cheap_ones_stay():
    def function(x, y, n):
        for _ in range(n):
            x += np.exp(y) * x[0] + (y + 1) * y.max()

    inside = names_in_loops(optimize_and_compare(function, [X, Y, N], [X[:0], Y[:0], N * 0]))
    assert "exp" not in inside
    assert inside.count("add") == 3


def test_a_failure_is_not_hoisted_past_an_effect_or_out_of_an_empty_loop():
    def function(x, y, n, k):
        for i in range(n):
            y[i] = 1.0
            y[i] += np.exp(x[k])

    assert "check_index" in names_in_loops(
        optimize_and_compare(function, [X, Y, N, N], [X, Y, N, N * 9], [X, Y, N * 0, N * 9])
    )


def test_work_on_memory_that_the_loop_writes_stays_in_it():
    def function(x, n):
        view = x[::-1]
        for _ in range(n):
            view += np.sin(x)

    assert "sin" in names_in_loops(optimize_and_compare(function, [X, N]))


def test_a_tiny_loop_is_unrolled_to_make_shapes_static():
    def function(x, w):
        for stage in range(1, 7):
            for _ in range(1):
                x[stage] = np.tanh(w[stage, :stage] @ x[:stage] + x[: 7 - stage][x[: 7 - stage] > 0].sum())
        return x

    program = optimize_and_compare(function, [X, np.outer(X, Y)], dims="static")
    assert all(is_static(value.tensor.shape) for op in program.body.walk() for value in op.results if is_array(value))


def test_a_stored_element_is_not_loaded_again():
    def function(x, y):
        for i in range(2, len(x)):
            x[i] = x[i - 1] * 0.5 + x[i - 2]
            y[0] += x[i]

    samples = [X, Y], [X[:2], Y[:2]], [X[:0], Y[:0]]
    assert names_in_loops(optimize_and_compare(function, *samples)).count("item") == 1
    assert names_in_loops(optimize_and_compare(function, [X, X], inputs_overlap=True)).count("item") == 3


def test_tiny_arrays_become_scalars():
    def function(x):
        pair = np.array([x[0], x[1], x[2]])[1:] * 2
        return pair[0] - pair[1]

    assert "pack" not in names_after(function, [X])


FLOAT_FORMULAS = [
    "x + 0.0",
    "x - 0.0",
    "x + -0.0",
    "x - -0.0",
    "x * 1",
    "x * 0",
    "x / 4",
    "x / 3",
    "x / 5e-324",
    "-(-x)",
]
FLOAT_FORMULAS += [f"np.power(x, {exponent})" for exponent in (1, 2, 3, 4, -1, 1.5, -0.5, -1.5)]


@pytest.mark.parametrize("formula", FLOAT_FORMULAS)
def test_float_rewrites_keep_special_values(formula, tmp_path):
    path = tmp_path / "formula.py"
    path.write_text(f"import numpy as np\nfunction = lambda x: {formula}")
    program = staged(runpy.run_path(str(path))["function"], [SPECIAL], "static")
    actual, expected = (outcome(each, [SPECIAL])[0][0] for each in (optimized(program), program))
    np.testing.assert_allclose(actual, expected, rtol=5e-16 if "power" in formula else 0)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_a_modulus_is_compared_without_its_root():
    def function(z):
        return abs(z) < 5, abs(z + 0) <= 5, abs(-z) > 5, abs(z.conj()) >= 5

    z = np.array([3 + 4j, 5, np.nextafter(5, 0), np.nextafter(5, 6), 1e200, 1e-200j, np.nan, complex(np.inf, np.nan)])
    assert "absolute" not in names_after(function, [z])


def test_the_carried_operand_of_a_minimum_goes_last():
    def function(x, y):
        best = x[0]
        for i in range(len(x)):
            best = min(best + 1, x[i], y[i])
        return best

    (body,) = optimize_and_compare(function, [ORDER, ORDER[::-1] * 2]).blocks[1:]
    assert "add" in [name_of(value.op) for value in body.yields[1].op.operands]


def test_python_numbers_and_numpy_scalars_keep_their_types():
    assert "add" not in names_after(lambda n: (int(n), n + 0, float(n), np.float64(n)), [N])


def program_of(*types):
    program = Program("test", Block([Value(each) for each in types]))
    return program, Builder(program)


def test_dead_code_goes_but_checks_and_endless_loops_stay():
    program, builder = program_of(array_type(FLOAT64, (3,)), PYTHON_BOOL)
    x, flag = program.body.params
    scratch = builder.emit(primitives.copy, x)
    for primitive, start, counter in (
        (primitives.for_, constant(9), [Value(PYTHON_INT)]),
        (primitives.while_, flag, []),
    ):
        with builder.inside(Block([*counter, Value(x.type)])) as body:
            builder.emit_all(primitives.write, scratch, x)
            body.yields = [flag, builder.emit(primitives.elementwise, body.params[-1], function="exp")]
        builder.append(primitive, [start, x], [x.type], [body])
    builder.emit_all(primitives.check, flag, error=ValueError, message="no")
    builder.emit_all(primitives.write, x, constant(1.0))
    remove_dead_code(program)
    verify(program)
    assert names_in(program.body) == ["while", "check", "write"]


def test_a_clone_shares_no_values_and_keeps_positions():
    program = staged(triangle, [X], "shared")
    next(program.body.walk()).intercepts = (IndexError,)
    clone = clone_program(program)
    assert format_program(clone) == format_program(program)
    assert next(clone.body.walk()).intercepts == (IndexError,)
    assert set(clone.body.walk()).isdisjoint(program.body.walk())


def test_aliases_follow_a_long_chain_of_joins():
    program, builder = program_of(array_type(FLOAT64, (3,)), PYTHON_BOOL)
    x, flag = program.body.params
    last = x
    for _ in range(5000):
        with builder.inside(Block()) as changed:
            changed.yields = [builder.emit(primitives.copy, last)]
        (last,) = builder.append(primitives.if_, [flag], [x.type], [changed, Block(yields=[last])])
    apart = builder.emit(primitives.copy, last)
    builder.emit_all(primitives.write, last, apart)
    aliases = Aliases(program)
    assert len(aliases.roots(last)) == len(aliases.written) == 5001
    assert aliases.may_share(x, last) and not aliases.may_share(apart, last)
    assert aliases.is_immutable(apart) and not aliases.is_immutable(x)


def test_a_loop_has_a_version_without_checks():
    def shifted(x, y, start, count):
        offset = int(start)
        for i in range(count):
            x[offset + i] += y[2 * i + 1] - y[offset - i]
        return x

    program = staged(shifted, (X, Y, N, N), "open")
    result = optimized(program, versions_loops=True)
    quick, careful = (op for op in result.body.walk() if op.primitive is primitives.for_)
    assert CHECKS.isdisjoint(names_in(quick.blocks[0]))
    assert CHECKS.issubset(names_in(careful.blocks[0]))
    for start, count in [(4, 4), (3, 4), (2, 4), (6, 4), (4, 5), (-3, 2), (4, 0), (2**63 - 1, 1), (4, 2**63 - 1)]:
        assert_equivalent(program, result, [X, Y, np.int64(start), np.int64(count)])


def test_a_loop_hands_on_a_result_that_its_branch_has_lost():
    def hands_on(x, n):
        is_more, size = n > 7, len(x)
        if x[0] > 0:
            x[1], step, goes_on = 0, size + 1 - 1, is_more & True
        else:
            x[2], step, goes_on = 0, size, is_more
        last = 0
        for i in range(n):
            x[i] += last
            last = step
            if not goes_on:
                break
        return last

    assert "for" in names_after(hands_on, (X, N), (-X, 2 * N))
