"""Handlers that are reached by a failure at run time."""

import math
import sys

import numpy as np

VALUES = ([1.0, 2.0, 3.0, 4.0, 5.0], [-1.0, 5.0, -3.0, 0.0, 1.0], [4.0, 9.0, -9.0, 2.0, 1.0])


class DropError(Exception):
    def __init__(self, place, before):
        super().__init__(place)
        self.before = before


def on_each(fn):
    def outcome(x):
        try:
            return fn(x), x
        except BaseException as error:
            if type(error).__name__ == "ConversionError":
                raise
            return repr(error), repr(error.__cause__), repr(error.__context__), x

    return [outcome(np.array(values)) for values in VALUES]


def static_handlers_else_and_finally_in_a_loop(jit):
    @jit
    def f(x):
        roots, score = [], 0
        for value in x:
            try:
                root = math.sqrt(value)
                roots.append(root)
                root = 1 / root
            except ValueError:
                score += 1
                continue
            except ZeroDivisionError as error:
                print(error, root)
                break
            else:
                score += 10
            finally:
                score += 100
        return roots, score

    return on_each(f)


def static_exception_leaves_a_helpers_loops(jit):
    def raise_all(x):
        for i in range(len(x)):
            for j in range(i):
                x[j] += 0.5
                if x[i] < x[j] - 2:
                    raise DropError(i, x[:i])

    @jit
    def f(x):
        stage = 1
        try:
            raise_all(x)
            stage = 2
        except DropError as error:
            return error.args[0], error.before, stage
        return -1, x, stage

    return on_each(f)


def static_index_error_ends_a_loop(jit):
    @jit
    def f(x):
        place = 0
        try:
            while True:
                place += 1
                x[place] += x[place - 1]
        except IndexError as error:
            message = str(error)
        try:
            return place, message, x[x.astype(int) // 2]
        except IndexError as error:
            return place, str(error), x

    return on_each(f)


def static_raising_again_and_from_a_handler(jit):
    @jit
    def f(x):
        try:
            try:
                assert x[0] > 0, "not positive"
                if x[0] > 1:
                    raise KeyError(x[1])
            except AssertionError:
                x[1] = 0
                raise
        except AssertionError as error:
            raise RuntimeError("outer") from error
        except KeyError:
            sys.exit(3)

    return on_each(f)


def static_jitter_until_a_factorisation_succeeds(jit):
    @jit
    def f(x):
        jitter = 0.0
        while True:
            try:
                return jitter, np.linalg.cholesky(np.diag(x + jitter))
            except np.linalg.LinAlgError:
                jitter = 3 * jitter + 0.75

    return on_each(f)


def static_iterator_of_a_users_class(jit):
    class Halves:
        def __init__(self, x):
            self.x = x

        def __iter__(self):
            return self

        def __next__(self):
            if np.abs(self.x).sum() < 1:
                raise StopIteration
            self.x = self.x / 2
            return self.x

    return on_each(jit(lambda x: [y.sum() for y in Halves(x)]))


def static_interrupt_on_a_path_that_is_not_taken(jit):
    @jit
    def f(x):
        if x[0] < 0:
            raise KeyboardInterrupt
        return x

    return on_each(f)


def static_finally_between_a_failure_and_its_handler(jit):
    @jit
    def f(x):
        stage = 0
        try:
            try:
                assert x[0] > 0
            finally:
                stage = 5
        except AssertionError:
            return stage

    return on_each(f)
